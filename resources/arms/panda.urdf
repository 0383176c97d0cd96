<?xml version="1.0"?>
<!-- The Franka Panda, from the maker's published figures. -->
<robot name="panda">
  <link name="panda_link0">
    <collision><geometry><mesh filename="package://rtbdata/meshes/FRANKA-EMIKA/Panda/link0.stl"/></geometry></collision>
  </link>
  <joint name="panda_joint1" type="revolute">
    <parent link="panda_link0"/><child link="panda_link1"/>
    <origin xyz="0 0 0.333" rpy="0 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-2.8973" upper="2.8973" velocity="2.175" effort="87"/>
  </joint>
  <link name="panda_link1">
    <inertial><mass value="4.97"/></inertial>
    <collision><geometry><mesh filename="package://rtbdata/meshes/FRANKA-EMIKA/Panda/link1.stl"/></geometry></collision>
  </link>
  <joint name="panda_joint2" type="revolute">
    <parent link="panda_link1"/><child link="panda_link2"/>
    <origin xyz="0 0 0" rpy="-1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.7628" upper="1.7628" velocity="2.175" effort="87"/>
  </joint>
  <link name="panda_link2">
    <inertial><mass value="0.647"/></inertial>
    <collision><geometry><mesh filename="package://rtbdata/meshes/FRANKA-EMIKA/Panda/link2.stl"/></geometry></collision>
  </link>
  <joint name="panda_joint3" type="revolute">
    <parent link="panda_link2"/><child link="panda_link3"/>
    <origin xyz="0 -0.316 0" rpy="1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-2.8973" upper="2.8973" velocity="2.175" effort="87"/>
  </joint>
  <link name="panda_link3">
    <inertial><mass value="3.23"/></inertial>
    <collision><geometry><mesh filename="package://rtbdata/meshes/FRANKA-EMIKA/Panda/link3.stl"/></geometry></collision>
  </link>
  <joint name="panda_joint4" type="revolute">
    <parent link="panda_link3"/><child link="panda_link4"/>
    <origin xyz="0.0825 0 0" rpy="1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-3.0718" upper="-0.0698" velocity="2.175" effort="87"/>
  </joint>
  <link name="panda_link4">
    <inertial><mass value="3.59"/></inertial>
    <collision><geometry><mesh filename="package://rtbdata/meshes/FRANKA-EMIKA/Panda/link4.stl"/></geometry></collision>
  </link>
  <joint name="panda_joint5" type="revolute">
    <parent link="panda_link4"/><child link="panda_link5"/>
    <origin xyz="-0.0825 0.384 0" rpy="-1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-2.8973" upper="2.8973" velocity="2.61" effort="12"/>
  </joint>
  <link name="panda_link5">
    <inertial><mass value="1.23"/></inertial>
    <collision><geometry><mesh filename="package://rtbdata/meshes/FRANKA-EMIKA/Panda/link5.stl"/></geometry></collision>
  </link>
  <joint name="panda_joint6" type="revolute">
    <parent link="panda_link5"/><child link="panda_link6"/>
    <origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-0.0175" upper="3.7525" velocity="2.61" effort="12"/>
  </joint>
  <link name="panda_link6">
    <inertial><mass value="1.67"/></inertial>
    <collision><geometry><mesh filename="package://rtbdata/meshes/FRANKA-EMIKA/Panda/link6.stl"/></geometry></collision>
  </link>
  <joint name="panda_joint7" type="revolute">
    <parent link="panda_link6"/><child link="panda_link7"/>
    <origin xyz="0.088 0 0" rpy="1.5707963267948966 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-2.8973" upper="2.8973" velocity="2.61" effort="12"/>
  </joint>
  <link name="panda_link7">
    <inertial><mass value="0.736"/></inertial>
    <collision><geometry><mesh filename="package://rtbdata/meshes/FRANKA-EMIKA/Panda/link7.stl"/></geometry></collision>
  </link>
  <joint name="panda_joint8" type="fixed">
    <parent link="panda_link7"/><child link="panda_link8"/>
    <origin xyz="0 0 0.107"/>
  </joint>
  <link name="panda_link8"/>
</robot>

"""A small URDF arm of primitive shapes, with variations, and the robots of the shipped cells."""

import functools
from pathlib import Path

from backend.config.cell import CellConfig, load_cell
from backend.robot.arm_loader import load_arm_description
from backend.robot.model import RobotModel

# (origin, axis, length of the child link along z)
_JOINTS = (
    ("0 0 0.1", "0 0 1", 0.15),
    ("0 0 0.15", "0 1 0", 0.4),
    ("0 0 0.4", "0 -1 0", 0.15),
    ("0 0 0.15", "0 0 -1", 0.2),
    ("0 0 0.2", "0 1 0", 0.08),
    ("0 0 0.08", "0 0 1", 0.04),
    ("0 0 0.04", "0.6 0 0.8", 0.04),
)


def format_link(name, geometry='<box size="0.1 0.1 0.1"/>', xyz="0 0 0"):
    """Return a link with one collision shape."""
    return (
        f'<link name="{name}"><inertial><mass value="1.5"/>'
        '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>'
        f'<collision><origin xyz="{xyz}"/><geometry>{geometry}</geometry></collision></link>\n'
    )


def format_joint(name, joint_type, parent, child, xyz="0 0 0", axis="0 0 1", rpy="0 0 0"):
    """Return a joint with a range of ±2.9 rad."""
    return (
        f'<joint name="{name}" type="{joint_type}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{xyz}" rpy="{rpy}"/><axis xyz="{axis}"/>'
        '<limit lower="-2.9" upper="2.9" velocity="2" effort="90"/></joint>\n'
    )


def format_arm_urdf(joint_count=6, extra_xml=""):
    """Return an arm with the links link0 to link`joint_count` and tool0, and the joints joint1 and up."""
    elements = [format_link("link0", '<box size="0.16 0.16 0.1"/>', "0 0 0.05")]
    for number, (xyz, axis, length_m) in enumerate(_JOINTS[:joint_count], 1):
        cylinder = f'<cylinder radius="0.035" length="{length_m}"/>'
        elements.append(format_link(f"link{number}", cylinder, f"0 0 {length_m / 2}"))
        elements.append(
            format_joint(f"joint{number}", "revolute", f"link{number - 1}", f"link{number}", xyz, axis)
        )
    elements.append('<link name="tool0"/>\n')
    elements.append(format_joint("mount", "fixed", f"link{joint_count}", "tool0", f"0 0 {length_m}"))
    return (
        '<?xml version="1.0"?>\n<robot name="sample" xmlns:xacro="http://www.ros.org/wiki/xacro">\n'
        f"{''.join(elements)}{extra_xml}</robot>\n"
    )


def write_arm_cell(directory, urdf_text, arm_toml="", urdf_name="arm.urdf"):
    """Write `urdf_text` and a simulated cell that uses it, and return the cell's path."""
    (directory / urdf_name).parent.mkdir(parents=True, exist_ok=True)
    (directory / urdf_name).write_text(urdf_text)
    cell_path = directory / "cell.toml"
    cell_path.write_text(f'name = "sample"\n[arm]\nkind = "mujoco"\nurdf = "{urdf_name}"\n{arm_toml}\n')
    return cell_path


def load_sample_arm(directory, urdf_text, arm_toml="", urdf_name="arm.urdf"):
    """Load `urdf_text` through a cell file. Unless `arm_toml` is given, its home needs no IK."""
    arm_toml = arm_toml or "home_q = [0, 0.2, -1.2, 0, 1.7, 0]"
    return load_arm_description(load_cell(write_arm_cell(directory, urdf_text, arm_toml, urdf_name)).arm)


@functools.cache
def get_shipped_robot(cell_name):
    """Return the cached robot of a shipped cell."""
    return RobotModel(load_cell(Path(cell_name)))


def replace_robot(robot, **cell_fields):
    """Return the robot of the same cell with other top-level keys, such as `name` or `gripper`."""
    return RobotModel(CellConfig.model_validate(robot.cell.model_dump(exclude={"tool"}) | cell_fields))

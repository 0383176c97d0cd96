"""One manipulator's part of a MuJoCo scene, and the external wrench on it."""

import mujoco
import numpy as np

from backend.common.serialization import Array
from backend.devices.sensor_data import Wrench
from backend.robot.model import RobotModel
from hardware.sim.robot_builder import compute_robot_indices, format_tcp_site_name, list_link_body_names

_FORCE_SMOOTHING = 0.4  # Low-pass gain per tick; like the real arm's estimate, it lags an impact.


class ManipulatorPhysics:
    """The indices of `robot` in `model` and `data`, and what its sensors measure."""

    def __init__(self, robot: RobotModel, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self.robot = robot
        self.model = model
        self.data = data
        indices = compute_robot_indices(robot)
        self.arm_joints, self.finger_joints, self.arm_actuators, self.finger_actuators = indices
        body_names = list_link_body_names(robot)
        self.link_body_ids = slice(model.body(body_names[0]).id, model.body(body_names[-1]).id + 1)
        self.finger_body_ids = self.link_body_ids.start + robot.left_finger_link_index + np.arange(2)
        self.tcp_site_id: int = model.site(format_tcp_site_name(robot)).id
        self.external_wrench = Wrench()  # Filtered sum of external forces on the manipulator.
        self.step_wrenches: tuple[Wrench, ...] = ()  # Unfiltered, for each step of the last tick.
        self._jacobian = np.zeros((3, model.nv))
        self._link_wrenches = data.cfrc_ext[self.link_body_ids]
        self._link_weights = np.ones(len(body_names))
        self._tcp_position_m = data.site_xpos[self.tcp_site_id]
        # MuJoCo expresses each link's torque about the manipulator's center of mass.
        self._center_of_mass_m = data.subtree_com[self.link_body_ids.start]

    def measure_wrench(self) -> Wrench:
        """Return the external wrench in the step just integrated. Requires `mj_rnePostConstraint`."""
        total_wrench = self._link_weights @ self._link_wrenches
        lever_torque_nm = np.empty(3)
        mujoco.mju_cross(lever_torque_nm, self._center_of_mass_m - self._tcp_position_m, total_wrench[3:])
        return Wrench(total_wrench[3:], total_wrench[:3] + lever_torque_nm)

    def record_tick(self, first_wrench: Wrench, last_wrench: Wrench) -> None:
        """Update `step_wrenches` and `external_wrench` with the wrenches of a tick's two steps."""
        self.step_wrenches = first_wrench, last_wrench
        # Both steps count, since a sliding contact chatters and one sample for each tick would alias.
        change = first_wrench + last_wrench - self.external_wrench - self.external_wrench
        gain = _FORCE_SMOOTHING / 2
        self.external_wrench += Wrench(gain * change.force_n, gain * change.torque_nm)

    def get_joint_torques(self) -> Array:
        """Return the (J,) motor torques of the last step in N·m, or those of gravity before the first."""
        torques_nm = self.data.qfrc_actuator[self.arm_joints]
        return (torques_nm if torques_nm.any() else self.data.qfrc_bias[self.arm_joints]).copy()

    def compute_tcp_jacobian(self) -> Array:
        """Return the (3, J) translational Jacobian of the TCP. The next call overwrites it."""
        mujoco.mj_jacSite(self.model, self.data, self._jacobian, None, self.tcp_site_id)
        return self._jacobian[:, self.arm_joints]

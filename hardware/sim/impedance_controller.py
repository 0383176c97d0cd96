"""Cartesian impedance control of the simulated arm, for compliant trajectories."""

from dataclasses import replace

import mujoco
import numpy as np

from backend.common.serialization import Array
from backend.devices.compliance import COMPLIANT_DAMPING, TORQUE_RELEASE_S, Compliance
from hardware.sim.manipulator_physics import ManipulatorPhysics
from hardware.sim.physics import TICK_S

_BRAKING_STIFFNESS = np.array([3000.0, 3000.0, 3000.0, 60.0, 60.0, 60.0])
_NULLSPACE_STIFFNESS_NM_RAD = 100.0
_NULLSPACE_DAMPING_NMS_RAD = 10.0
_NULLSPACE_UPDATE_TICKS = 8  # the null space turns slowly


class SimulatedImpedanceController:
    """Drives the joints by torque from its construction until `restore_servos` is called."""

    def __init__(self, physics: ManipulatorPhysics, compliance: Compliance) -> None:
        self._model = model = physics.model
        self._physics = physics
        self._data = physics.data
        self._joints = physics.arm_joints
        self._actuators = physics.arm_actuators
        self._compliance = compliance
        self._site_id = physics.tcp_site_id
        self._reference_data = mujoco.MjData(model)
        self._T_base_reference, self._T_base_tcp = np.tile(np.eye(4), (2, 1, 1))
        self._jacobian = np.zeros((6, model.nv))
        self._nullspace_axis = np.zeros(physics.robot.arm.joint_count)
        self._tick_count = 0
        self._initial_torque_nm = physics.external_wrench.torque_nm
        self.is_braking = False
        self.deviation: Array = np.zeros(6)
        self._servo_gains = model.actuator_gainprm[self._actuators].copy()
        self._servo_biases = model.actuator_biasprm[self._actuators].copy()
        model.actuator_gainprm[self._actuators, 0] = 1
        model.actuator_biasprm[self._actuators] = 0

    def apply_torques(self, reference_q: Array, reference_dq: Array, feedforward_nm: Array) -> None:
        """Write the joint torques for the next tick, and update `deviation`."""
        model = self._model
        data = self._data
        self._reference_data.qpos[self._joints] = reference_q
        mujoco.mj_kinematics(model, self._reference_data)
        for T, source in ((self._T_base_reference, self._reference_data), (self._T_base_tcp, data)):
            T[:3, 3] = source.site_xpos[self._site_id]
            T[:3, :3] = source.site_xmat[self._site_id].reshape(3, 3)
        self.deviation = self._compliance.compute_deviation(self._T_base_reference, self._T_base_tcp)
        mujoco.mj_jacSite(model, data, self._jacobian[:3], self._jacobian[3:], self._site_id)
        J = self._jacobian[:, self._joints]
        has_nullspace = J.shape[1] > J.shape[0]
        if has_nullspace and self._tick_count % _NULLSPACE_UPDATE_TICKS == 0:
            self._nullspace_axis = np.linalg.svd(J)[2][-1]
        self._tick_count += 1
        velocity_error = reference_dq - data.qvel[self._joints]
        wrench = self._compliance.compute_wrench(self._T_base_reference, self.deviation)
        wrench += COMPLIANT_DAMPING * (J @ velocity_error)
        wrench[3:] -= self._initial_torque_nm * max(1 - self._tick_count * TICK_S / TORQUE_RELEASE_S, 0.0)
        posture_nm = (
            _NULLSPACE_STIFFNESS_NM_RAD * (reference_q - data.qpos[self._joints])
            + _NULLSPACE_DAMPING_NMS_RAD * velocity_error
        )
        nullspace_nm = self._nullspace_axis * (self._nullspace_axis @ posture_nm)
        data.ctrl[self._actuators] = wrench @ J + nullspace_nm + feedforward_nm

    @property
    def is_deviation_exceeded(self) -> bool:
        """Whether the TCP had reached a deviation limit at the last call of `apply_torques`."""
        return self._compliance.is_deviation_exceeded(self.deviation)

    def start_braking(self) -> None:
        """Stiffen every axis, so that neither the constant force nor a load carries the arm on."""
        self.is_braking = True
        force_n = self._compliance.force_n
        # Of the constant force, only the part remains that a payload or a contact balances.
        balanced_fraction = -self._physics.external_wrench.force_n @ force_n / (force_n @ force_n + 1e-9)
        self._compliance = replace(
            self._compliance, stiffness=_BRAKING_STIFFNESS, force_n=force_n * np.clip(balanced_fraction, 0, 1)
        )

    def restore_servos(self) -> None:
        """Return the joints to position control."""
        self._model.actuator_gainprm[self._actuators] = self._servo_gains
        self._model.actuator_biasprm[self._actuators] = self._servo_biases

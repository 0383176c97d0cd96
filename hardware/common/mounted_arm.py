"""Converts between the axes of a real arm's own base and those of the cell's frame."""

from dataclasses import replace

from backend.common.serialization import Array
from backend.devices.protocols import Arm, ForceLimits, JointTrajectory
from backend.devices.sensor_data import ArmState, Wrench


class MountedArm:
    """`Arm` implementation around a driver whose base has the (3, 3) orientation `R_world_base`.

    Torques are about the TCP, so the position of the base does not matter.
    """

    def __init__(self, arm: Arm, R_world_base: Array) -> None:
        self._arm = arm
        self._R = R_world_base
        self.model = arm.model
        self.stop_motion = arm.stop_motion
        self.send_heartbeat = arm.send_heartbeat
        self.recover_from_fault = arm.recover_from_fault

    def get_state(self) -> ArmState:
        """Return the driver's state with its forces and torque in the cell's axes."""
        state = self._arm.get_state()
        return replace(
            state,
            force_n=self._R @ state.force_n,
            torque_nm=None if state.torque_nm is None else self._R @ state.torque_nm,
            trigger_force_n=None if state.trigger_force_n is None else self._R @ state.trigger_force_n,
        )

    def execute_trajectory(self, trajectory: JointTrajectory, limits: ForceLimits) -> None:
        """Start `trajectory`, with its applied force and `limits` in the driver's axes."""
        if compliance := trajectory.compliance:  # its axes are in the TCP frame
            compliance = replace(compliance, force_n=compliance.force_n @ self._R)
        self._arm.execute_trajectory(replace(trajectory, compliance=compliance), self._convert_limits(limits))

    def start_peak_measurement(self, limits: ForceLimits) -> None:
        """Restart the peak force and torque, with `limits` in the driver's axes."""
        self._arm.start_peak_measurement(self._convert_limits(limits))

    def _convert_limits(self, limits: ForceLimits) -> ForceLimits:
        baseline = Wrench(limits.baseline.force_n @ self._R, limits.baseline.torque_nm @ self._R)
        guard = replace(limits.guard, direction=limits.guard.direction @ self._R) if limits.guard else None
        return replace(limits, baseline=baseline, guard=guard)

"""Dependencies and constraints that the supervisor passes to the executor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from backend.common.errors import DeviceError, Refusal
from backend.common.serialization import Array
from backend.devices.protocols import ForceGuard
from backend.devices.sensor_data import ArmState, GripperState
from backend.devices.sensor_reader import SensorReader
from backend.proposals.service import ProposalService
from backend.supervisor.command_gate import CommandGate
from backend.supervisor.device_monitor import DeviceMonitor
from backend.supervisor.grasp_state import infer_attached_object
from backend.supervisor.interlock import Interlock, MotionPermit
from backend.supervisor.load_estimator import LoadEstimator
from backend.supervisor.path_history import PathHistory

_GRIPPER_TIMEOUT_S = 6.0
_SETTLING_WINDOW_S = 0.15  # longer than the window in which an arm driver requires rest
_SETTLING_TIMEOUT_S = 2.0
_SETTLING_THRESHOLD_M = 0.0002
_SETTLING_THRESHOLD_RAD = 0.0003


@dataclass(frozen=True)
class ExecutionContext:
    """Dependencies of all motions of one manipulator. The cell has one `interlock` and `device_monitor`."""

    proposal_service: ProposalService
    sensor_reader: SensorReader
    interlock: Interlock
    command_gate: CommandGate
    device_monitor: DeviceMonitor
    path_history: PathHistory
    load_estimator: LoadEstimator
    wait_sample_period: Callable[[], None]
    flush_recording: Callable[[], None]  # may raise OSError

    def report_attached_object(self) -> None:
        """Update the supervisor status with the attached object."""
        object_name = None
        if attached_object := self.proposal_service.world_model.attached_object:
            object_name = attached_object.selection.id if attached_object.selection else "something"
        self.interlock.update_manipulator_status(self.proposal_service.robot.name, holding=object_name)

    def infer_attached_object(self) -> None:
        """Assume an unknown attached object if the fingers are partly closed, and else none."""
        world_model = self.proposal_service.world_model
        arm_state, gripper_state = self.sensor_reader.get_robot_state()
        world_model.set_attached_object(
            infer_attached_object(world_model.robot, arm_state.q, gripper_state.width_m)
        )
        self.report_attached_object()

    def reset_contact_state(self) -> None:
        """Discard the executed path and the unloaded wrench."""
        self.load_estimator.reset_baseline()
        self.path_history.clear_path()

    def wait_for_gripper(
        self,
        on_sample: Callable[[ArmState, GripperState], None] = lambda *_: None,
        travel_time_s: float = 0.0,
    ) -> float:
        """Wait until the fingers are at rest, even after a stop, and return the gripper width in meters.

        `travel_time_s` extends the timeout for slow fingers. Raise `DeviceError` on a fault or a timeout.
        """
        clock = self.sensor_reader.clock
        timeout_s = _GRIPPER_TIMEOUT_S + travel_time_s
        deadline_s = clock.get_time() + timeout_s
        while True:
            arm_state, gripper_state = self.sensor_reader.get_robot_state()
            if gripper_state.fault:
                raise DeviceError(f"The gripper failed: {gripper_state.fault}")
            on_sample(arm_state, gripper_state)
            if not gripper_state.is_moving:
                return gripper_state.width_m
            if clock.get_time() > deadline_s:
                raise DeviceError(f"The fingers have not come to rest within {timeout_s:.3g} s.")
            self.wait_sample_period()

    def wait_for_duration(self, duration_s: float) -> None:
        """Wait for `duration_s` while the devices are monitored."""
        clock = self.sensor_reader.clock
        end_time_s = clock.get_time() + duration_s
        while clock.get_time() < end_time_s:
            self.wait_sample_period()

    def wait_until_arm_settles(self) -> None:
        """Wait until an arm that the fingers have deflected is stationary, for at most 2 s."""
        self._wait_until_constant(lambda: self.sensor_reader.get_robot_state()[0].q, _SETTLING_THRESHOLD_RAD)

    def wait_until_fingers_settle(self) -> float:
        """Wait until fingers that follow a slipping object rest, for at most 2 s. Return their width."""

        def get_width() -> float:
            return self.sensor_reader.get_robot_state()[1].width_m

        self._wait_until_constant(get_width, _SETTLING_THRESHOLD_M)
        return get_width()

    def _wait_until_constant(self, get_value: Callable[[], Array | float], threshold: float) -> None:
        clock = self.sensor_reader.clock
        rest_value = get_value()
        start_time_s = rest_time_s = clock.get_time()
        while clock.get_time() < min(rest_time_s + _SETTLING_WINDOW_S, start_time_s + _SETTLING_TIMEOUT_S):
            self.wait_sample_period()
            if np.abs((value := get_value()) - rest_value).max() > threshold:
                rest_value, rest_time_s = value, clock.get_time()


@dataclass(frozen=True, kw_only=True)
class ExecutionConstraints:
    """Limits and callbacks that apply to the execution of one approval."""

    permit: MotionPermit
    speed: float  # fraction of the joint limits
    check_cancellation: Callable[[], Refusal | None]  # a refusal ends the motion without latching
    # None if no operator approved the motion; raises RefusedError on an edit or a rejection
    run_pre_grasp_pause: Callable[[], None] | None
    max_tcp_speed_m_s: float | None = None
    guard: ForceGuard | None = None  # overrides a segment's guard if its force is lower
    is_scene_checked: bool = True
    is_jog: bool = False
    # The target is too heavy to yield to the fingers, and its weight already loads its support.
    is_target_heavy: bool = False
    # receives the index of each completed segment; raises RefusedError to end the motion
    on_segment_end: Callable[[int], None] | None = None

"""Device protocols implemented by `hardware`. Only the supervisor commands an arm or a gripper."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from backend.common.errors import DeviceError
from backend.common.serialization import Array, value_type
from backend.config.arm import ArmModel
from backend.config.cell import CellConfig
from backend.devices.capabilities import ArmCapabilities
from backend.devices.compliance import Compliance
from backend.devices.sensor_data import ArmState, GripperState, RgbdFrame, Wrench
from backend.robot.model import RobotModel, link_robots

HEARTBEAT_TIMEOUT_S = 0.35  # leaves time to stop within 0.5 s
MAX_TRACKING_ERROR_M = 0.005

_MAX_START_ERROR_RAD = 0.05
_MIN_DURATION_S = 1 / 256


def advance_heartbeat_time(last_s: float, sent_at_s: float | None, now_s: float) -> float:
    """Return the time of the latest heartbeat after one from `sent_at_s`. It never lies in the future."""
    return max(last_s, now_s if sent_at_s is None else min(sent_at_s, now_s))


@value_type
class JointTrajectory:
    """Rest-to-rest joint trajectory, interpolated between knots by cubic Hermite splines."""

    times_s: Array  # (N,) strictly increasing from 0
    q: Array  # (N, J)
    dq: Array  # (N, J)
    compliance: Compliance | None = None  # None: position control. Requires `has_compliance`

    def prepare_for_execution(self, q_current: Array) -> JointTrajectory:
        """Return the trajectory with at least two knots.

        Raise `DeviceError` if it is malformed or does not start near `q_current`.
        """
        times_s = self.times_s
        q = self.q
        dq = self.dq
        if not all(np.isfinite(array).all() for array in (times_s, q, dq)) or (np.diff(times_s) <= 0).any():
            raise DeviceError(
                "Trajectory times_s, q and dq must be finite, and times_s must strictly increase."
            )
        if (start_error_rad := np.abs(q[0] - q_current).max()) > _MAX_START_ERROR_RAD:
            raise DeviceError(
                f"The trajectory starts {start_error_rad:.3f} rad from the current joint configuration; "
                f"the limit is {_MAX_START_ERROR_RAD} rad."
            )
        if len(q) > 1:
            return self
        times_s = np.array([0, _MIN_DURATION_S])
        return JointTrajectory(times_s, q[[0, 0]], np.zeros((2, q.shape[1])), self.compliance)


@value_type
class ForceGuard:
    """Stop condition: the force opposing `direction` is `force_n` above the unloaded state."""

    force_n: float
    direction: Array  # (3,) unit vector of travel, in base axes


@value_type
class ForceLimits:
    """Stop conditions of one motion. Each applies to the load: the measured wrench minus `baseline`."""

    baseline: Wrench  # what the arm measures while it is free of contact
    max_force_n: float  # this and the next end the motion with the reason "force"
    max_torque_nm: float
    contact_force_n: float = math.inf  # this and the next end the motion with the reason "contact"
    contact_torque_nm: float = math.inf
    guard: ForceGuard | None = None  # replaces `contact_force_n` against its direction
    max_weight_n: float = 0.0  # replaces a lower `contact_force_n` downward, for a payload not yet weighed
    max_bias_drift_n: float = 0.0  # how much of the load at the start may be a change of the sensor's bias


@value_type
class TaskResult:
    """Result of the simulator's success check."""

    success: bool
    detail: str


class Clock(Protocol):
    """Time source of a cell."""

    def get_time(self) -> float:
        """Return the time in seconds, on the time base of the cell's frames and states."""

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds`. On a stepped clock, this advances the physics."""


class Arm(Protocol):
    """Robot arm. All methods are non-blocking and thread-safe."""

    @property
    def model(self) -> ArmModel:
        """Model of the arm."""

    def get_state(self) -> ArmState:
        """Return the latest state. Never raises: a broken connection is reported as mode `lost`."""

    def execute_trajectory(self, trajectory: JointTrajectory, limits: ForceLimits) -> None:
        """Start `trajectory` on the device. The mode is `moving` from this return until the arm is at rest.

        The device stops by itself when the load reaches one of `limits`, the tracking error exceeds
        `MAX_TRACKING_ERROR_M` or the heartbeat times out. Raise `DeviceError` if the trajectory cannot start.

        With `trajectory.compliance`, its deviation limits replace that of the tracking error. However such a
        motion ends, the arm comes to rest on the spring, and then holds that position under position control.
        """

    def start_peak_measurement(self, limits: ForceLimits) -> None:
        """Restart the state's peak force and torque from `limits.baseline`, while the arm is at rest."""

    def stop_motion(self) -> None:
        """Brake at the maximum safe deceleration."""

    def send_heartbeat(self, sent_at_s: float | None = None) -> None:
        """Pass on a heartbeat that the console sent at `sent_at_s` on the cell's clock, by default now.

        A real-time arm stops `HEARTBEAT_TIMEOUT_S` after the latest such time, however late it arrives.
        """

    def recover_from_fault(self) -> None:
        """Start clearing a reflex or reconnecting. Causes no motion."""


class Gripper(Protocol):
    """Parallel gripper. Methods are non-blocking; `is_moving` is true until the fingers are at rest."""

    def get_state(self) -> GripperState:
        """Return the latest state."""

    def move_to_width(self, width_m: float, speed_m_s: float = math.inf) -> None:
        """Start moving the fingers to `width_m`, each at `speed_m_s` or the gripper's maximum speed."""

    def start_grasp(self, force_n: float, speed_m_s: float = math.inf) -> None:
        """Close each finger at no more than `speed_m_s`, and maintain a grip force of `force_n`."""

    def stop_motion(self) -> None:
        """Stop moving fingers where they are. Stopping a grasp in progress releases its grip force."""

    def start_activation(self) -> None:
        """If the state has `needs_activation`, start the calibration, which sweeps the whole stroke."""

    def recover_from_fault(self) -> None:
        """Start clearing a fault or reconnecting. Causes no motion."""


class Camera(Protocol):
    """RGB-D camera."""

    def get_latest_frame(self) -> RgbdFrame | None:
        """Return the newest frame of any age, or None before the first. Non-blocking."""


class Simulator(Protocol):
    """Control interface of a simulator. Exposes no ground-truth object poses."""

    def reset_task(self, task: str, seed: int) -> str:
        """Load `task` (a name or a file path) with the arm at home, and return its instruction."""

    def check_success(self) -> TaskResult:
        """Evaluate the success condition of the task."""

    def save_snapshot(self) -> bytes:
        """Serialize the full state, including the task and sensor noise. The result contains no code."""

    def restore_snapshot(self, snapshot: bytes) -> None:
        """Restore a state returned by `save_snapshot`."""


@dataclass(frozen=True)
class ManipulatorDevices:
    """The open devices of one manipulator. Wrenches and directions are in the axes of the cell's frame."""

    arm: Arm
    gripper: Gripper
    capabilities: ArmCapabilities


@dataclass(frozen=True)
class CellDevices:
    """The open devices of one cell. `arm`, `gripper` and `capabilities` are those of `manipulator`."""

    arm: Arm
    gripper: Gripper
    cameras: Mapping[str, Camera]
    clock: Clock
    close: Callable[[], None]
    simulator: Simulator | None = None  # None for a real cell
    is_stepped: bool = False  # time advances only in `clock.sleep`; frames are rendered on demand
    capabilities: ArmCapabilities = field(default_factory=ArmCapabilities)
    manipulator: str = ""
    manipulators: Mapping[str, ManipulatorDevices] = field(default_factory=dict)  # may be empty for just one

    @staticmethod
    def from_manipulators(
        manipulators: Mapping[str, ManipulatorDevices],
        cameras: Mapping[str, Camera],
        clock: Clock,
        close: Callable[[], None],
        simulator: Simulator | None = None,
        is_stepped: bool = False,
    ) -> CellDevices:
        """Combine the devices of a cell, with the first of `manipulators` selected."""
        name, first = next(iter(manipulators.items()))
        return CellDevices(
            first.arm,
            first.gripper,
            cameras,
            clock,
            close,
            simulator,
            is_stepped,
            first.capabilities,
            name,
            manipulators,
        )

    def select_manipulator(self, name: str) -> CellDevices:
        """Return these devices with the manipulator `name` selected."""
        if name == self.manipulator:
            return self
        return replace(self, manipulator=name, **vars(self.manipulators[name]))

    def list_manipulator_devices(self) -> list[CellDevices]:
        """Return these devices once for each manipulator, with that one selected."""
        return [self.select_manipulator(name) for name in self.manipulators] or [self]

    def build_robot(self, cell: CellConfig) -> RobotModel:
        """Return the selected robot of `cell`. All its `cell_robots` have their reported arm models."""
        robots = link_robots(
            RobotModel(cell.select_manipulator(devices.manipulator), devices.arm.model)
            for devices in self.list_manipulator_devices()
        )
        return robots[self.manipulator]

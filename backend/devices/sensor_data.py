"""Sensor data types: camera frames, robot state and observations. The only input of perception."""

import functools
import math
from dataclasses import field, replace
from typing import Annotated, Any, Literal

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array, StoredName, value_type
from backend.config.cameras import CameraMount

ArmMode = Literal["ready", "moving", "reflex", "user_stop", "brakes_locked", "guiding", "lost"]
MotionEndReason = Literal["arrived", "guard", "contact", "force", "strayed", "stopped", "heartbeat", "fault"]

DEFAULT_DEPTH_NOISE_M = 0.002  # of a stored frame that does not state it
D435_DEPTH_NOISE_M = 0.004
# "exposure": measured by the camera's clock. "arrival": the arrival time minus a typical latency.
FrameTimeSource = Literal["exposure", "arrival"]


@value_type
class CameraIntrinsics:
    """Pinhole camera model without distortion. Pixel (0, 0) is the center of the top left pixel."""

    fx: float
    fy: float
    cx: float
    cy: float

    def deproject_pixels(self, u: Any, v: Any, depth_m: Any) -> Array:
        """Return the (..., 3) camera-frame points of pixels (`u`, `v`) at `depth_m`."""
        return np.stack(
            [(u - self.cx) / self.fx * depth_m, (v - self.cy) / self.fy * depth_m, depth_m], axis=-1
        )

    def project_points(self, points: Array) -> Array:
        """Return the (..., 2) pixels of camera-frame points, with NaN for points behind the camera."""
        z = np.where(points[..., 2] > 0, points[..., 2], np.nan)
        return np.stack(
            [points[..., 0] / z * self.fx + self.cx, points[..., 1] / z * self.fy + self.cy], axis=-1
        )


@value_type
class CameraSettings:
    """Settings with which a real camera captured a frame."""

    model: str
    firmware: str
    preset: str
    is_emitter_on: bool
    is_auto_exposure: bool
    exposure_ms: float | None  # of the depth sensor; None if it is automatic and not reported
    color_exposure_ms: float | None  # None if it is automatic
    timestamp_domain: str = ""  # in the SDK's terms
    time_source: FrameTimeSource = "arrival"


@value_type
class ManipulatorPose:
    """Joint configuration and gripper width of one manipulator at the exposure time of a frame."""

    q: Array
    width_m: float


@value_type
class RgbdFrame:
    """Aligned RGB-D image with the camera pose and robot state at exposure time.

    `q` and `width_m` are those of the selected manipulator. A camera selects the first of the cell.
    """

    camera: str
    time_s: float  # exposure time on the cell clock
    color: Array  # (H, W, 3) uint8 RGB
    depth: Array  # (H, W) uint16; 0 marks missing depth
    depth_unit_m: float
    intrinsics: CameraIntrinsics
    T_base_camera: Array | None = None  # None: not calibrated
    mount: CameraMount = "fixed"
    q: Array | None = None  # None for a capture without a robot
    width_m: float = 0.08
    min_range_m: float = 0.17
    settings: CameraSettings | None = None  # None for a simulated camera or a capture
    depth_noise_m: float = DEFAULT_DEPTH_NOISE_M  # standard deviation at 1 m; it grows with range squared
    robot_mask: Array | None = None  # (H, W) bool: the robot's pixels in a capture that has no `q`
    manipulators: dict[str, ManipulatorPose] = field(default_factory=dict)  # all by name; empty for just one

    def select_manipulator(self, name: str) -> RgbdFrame:
        """Return this frame with the `q` and `width_m` of the manipulator `name`."""
        pose = self.manipulators.get(name)
        return self if pose is None or pose.q is self.q else replace(self, q=pose.q, width_m=pose.width_m)

    @functools.cached_property
    def depth_m(self) -> Array:
        """(H, W) float32 depth in meters; 0 marks missing depth."""
        return self.depth * np.float32(self.depth_unit_m)

    def __getstate__(self) -> dict[str, Any]:
        return {name: attribute for name, attribute in vars(self).items() if name != "depth_m"}


@value_type
class Wrench:
    """Force and torque on the robot, in base axes. The default is zero."""

    force_n: Array = field(default_factory=lambda: np.zeros(3))
    torque_nm: Array = field(default_factory=lambda: np.zeros(3))  # about the TCP

    @property
    def force_magnitude_n(self) -> float:
        """Euclidean norm of the force."""
        return math.hypot(*self.force_n)

    @property
    def torque_magnitude_nm(self) -> float:
        """Euclidean norm of the torque."""
        return math.hypot(*self.torque_nm)

    def __add__(self, other: Wrench) -> Wrench:
        return Wrench(self.force_n + other.force_n, self.torque_nm + other.torque_nm)

    def __sub__(self, other: Wrench) -> Wrench:
        return Wrench(self.force_n - other.force_n, self.torque_nm - other.torque_nm)


@value_type
class ArmState:
    """State of the arm at one instant."""

    time_s: float
    q: Array  # (J,)
    dq: Array  # (J,)
    force_n: Array  # (3,) external force on the TCP, in base axes; biased on a real arm
    mode: ArmMode = "ready"
    detail: str = ""  # device message when the mode is neither ready nor moving
    # These fields describe the running trajectory, or the last one if the arm is at rest.
    progress_s: float = 0.0
    tracking_error_m: float = 0.0  # distance of the TCP from the path
    peak_force_n: float = 0.0  # relative to the baseline of the force limits
    end_reason: Annotated[MotionEndReason | None, StoredName("ended")] = None
    peak_torque_nm: float = 0.0
    trigger_force_n: Array | None = None  # (3,) value of `force_n` that triggered a force condition
    torque_nm: Array | None = None  # (3,) current external torque about the TCP; None if not recorded
    command_success_rate: float | None = None  # lowest fraction of 100 commands that reached a real arm
    joint_torques_nm: Array | None = None  # (J,) measured, including gravity; None if not recorded

    @property
    def wrench(self) -> Wrench:
        """External force and torque."""
        return Wrench(self.force_n) if self.torque_nm is None else Wrench(self.force_n, self.torque_nm)


@value_type
class GripperState:
    """State of the gripper. `fault` is empty unless the device has failed."""

    width_m: float
    is_moving: Annotated[bool, StoredName("moving")] = False
    fault: str = ""
    needs_activation: bool = False  # until then, it accepts no command, and `width_m` is not measured


@value_type
class ManipulatorState:
    """State of the arm and the gripper of one manipulator."""

    arm: ArmState
    gripper: GripperState


@value_type
class Observation:
    """Fresh frames of all cameras and the robot state at one instant.

    `arm` and `gripper` are those of the selected manipulator. An emitted observation selects the first.
    """

    id: str
    time_s: float
    frames: tuple[RgbdFrame, ...]
    arm: ArmState | None = None  # None for a capture without a robot
    gripper: GripperState | None = None
    manipulators: dict[str, ManipulatorState] = field(default_factory=dict)  # all by name; empty for just one

    def select_manipulator(self, name: str) -> Observation:
        """Return this observation and its frames with the state of the manipulator `name`."""
        state = self.manipulators.get(name)
        if state is None or state.arm is self.arm:
            return self
        frames = tuple(frame.select_manipulator(name) for frame in self.frames)
        return replace(self, frames=frames, arm=state.arm, gripper=state.gripper)

    def get_frame(self, camera: str) -> RgbdFrame:
        """Return the frame of `camera`. Raise `RefusedError` if the observation has none."""
        for frame in self.frames:
            if frame.camera == camera:
                return frame
        camera_names = ", ".join(frame.camera for frame in self.frames) or "none"
        raise make_refused_error(
            RefusalCode.NO_CAMERA,
            f"There is no fresh image from {camera!r}.",
            f"Cameras with a fresh image: {camera_names}.",
        )

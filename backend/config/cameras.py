"""The `[cameras.<name>]` tables of a cell file."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from backend.config.base import SIMULATED_KINDS, SafeName, Vector3
from backend.config.ros2 import RosCameraKeys, validate_ros_keys

CameraMount = Literal["fixed", "wrist"]
CameraPreset = Literal["default", "high_accuracy", "high_density", "medium_density", "custom"]
_MAX_DEFAULT_DEPTH_SIZE = 1280, 720  # the largest depth mode of the D405, D415, D435 and D455
SensorModelName = Literal["basic", "d435", "d415"]


class CameraConfig(RosCameraKeys):
    """One `[cameras.<name>]` table of a cell file."""

    kind: Literal["mujoco", "realsense", "ros2"]
    mount: CameraMount = "fixed"
    serial: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    width: int = Field(default=640, ge=160, le=1920)  # of the color image, to which depth is aligned
    height: int = Field(default=480, ge=120, le=1080)
    fps: int = Field(default=30, ge=5, le=90)
    # RealSense cameras only.
    depth_width: int | None = Field(default=None, ge=160, le=1280)  # as written; use `depth_size`
    depth_height: int | None = Field(default=None, ge=100, le=800)
    preset: CameraPreset = "default"  # "custom" keeps the depth parameters that the camera has
    emitter: bool = True
    exposure_ms: float | None = Field(default=None, gt=0, strict=True)  # None: auto exposure
    color_exposure_ms: float | None = Field(default=None, gt=0, strict=True)
    # Simulated cameras only: pose (in the hand frame for a wrist camera) and depth noise.
    position_m: Vector3 | None = None
    look_at_m: Vector3 | None = None
    noise: bool = True
    sensor: SensorModelName = "d435"
    manipulator: SafeName | None = None  # that carries a wrist camera; use `get_camera_manipulator`

    version_1_keys: ClassVar = (
        "mount",
        "serial",
        "width",
        "height",
        "fps",
        "position_m",
        "look_at_m",
        "noise",
    )

    @property
    def is_real(self) -> bool:
        """Whether this is a physical camera. True unless its kind is a known simulator."""
        return self.kind not in SIMULATED_KINDS

    @property
    def depth_size(self) -> tuple[int, int]:
        """(width, height) of the depth stream. By default it is the color size, up to the largest mode."""
        if self.depth_width and self.depth_height:
            return self.depth_width, self.depth_height
        max_width, max_height = _MAX_DEFAULT_DEPTH_SIZE
        return min(self.width, max_width), min(self.height, max_height)

    @property
    def stream_mode_text(self) -> str:
        """Resolutions and frame rate, for messages."""
        depth_width, depth_height = self.depth_size
        return f"color {self.width}×{self.height} and depth {depth_width}×{depth_height} at {self.fps} fps"

    @model_validator(mode="after")
    def _validate_sensor_settings(self) -> Self:
        for key in ("depth_width", "depth_height", "preset", "emitter", "exposure_ms", "color_exposure_ms"):
            if self.kind != "realsense" and getattr(self, key) != type(self).model_fields[key].default:
                reason = "whose driver is set up in ROS" if self.is_real else "which is simulated"
                raise ValueError(f'{key} is not allowed for kind = "{self.kind}", {reason}')
        if (self.depth_width is None) != (self.depth_height is None):
            raise ValueError("depth_width and depth_height must be given together")
        for key in ("exposure_ms", "color_exposure_ms"):
            if (exposure_ms := getattr(self, key) or 0) > 1000 / self.fps:
                raise ValueError(
                    f"{key} must be at most {1000 / self.fps:.1f}, the frame period at fps = {self.fps}, "
                    f"got {exposure_ms:g}"
                )
        return self

    @model_validator(mode="after")
    def _validate_driver_fields(self) -> Self:
        if self.kind == "realsense" and self.serial is None:
            raise ValueError(f'serial is required for kind = "{self.kind}". Add it as serial = "…"')
        if self.kind == "ros2" and not (self.color_topic and self.depth_topic):
            raise ValueError(f'color_topic and depth_topic are required for kind = "{self.kind}"')
        validate_ros_keys(self, RosCameraKeys, self.kind)
        for key, point_m in {"position_m": self.position_m, "look_at_m": self.look_at_m}.items():
            if self.is_real and point_m:
                raise ValueError(
                    f'{key} is not allowed for kind = "{self.kind}", got {list(point_m)}. '
                    "The pose of a real camera comes from `posedeck calibrate`"
                )
        return self


def is_same_serial(first_serial: str | None, second_serial: str | None) -> bool:
    """Compare serial numbers, ignoring leading zeros, which are lost when one is written as a number."""
    return (first_serial or "").lstrip("0") == (second_serial or "").lstrip("0")

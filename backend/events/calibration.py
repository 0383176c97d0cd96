"""Command and progress event of the calibration of a camera, or of the bases."""

from typing import Literal

from backend.common.serialization import Array, value_type
from backend.events.bus import Event
from backend.events.commands import OperatorCommand

CalibrationState = Literal["guiding", "touring", "saved", "cancelled"]


@value_type
class CalibrateCameraCommand(OperatorCommand):
    """Control a calibration.

    `guide` and `jog` start one in which the operator positions the arm; `tour` replays the stored poses.
    """

    action: Literal["guide", "jog", "tour", "undo", "save", "cancel"]
    camera: str = ""  # for the bases: a fixed camera, or "" for the wrist cameras
    manipulator: str = ""  # that holds the board for a fixed camera; by default the previous one
    calibrates_bases: bool = False


@value_type
class CalibrationChanged(Event):
    """Progress of the running calibration."""

    is_recorded = False
    camera: str
    state: CalibrationState
    sample_count: int
    required_sample_count: int
    advice: str  # next instruction for the operator
    result_lines: tuple[str, ...] = ()  # empty until a result can be saved
    image: Array | None = None  # (H, W, 3) RGB preview with the detected corners
    error_mm: float | None = None  # held-out error of the result
    manipulator: str = ""  # that the operator should move now
    calibrates_bases: bool = False

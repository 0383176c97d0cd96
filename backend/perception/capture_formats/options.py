"""The user's choices where the files of a capture are ambiguous."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CaptureOptions:
    """The command-line options of a capture. None selects by the names and contents of its files."""

    frame_name: str | None = None
    color_path: Path | None = None
    depth_path: Path | None = None
    intrinsics: str | None = None  # a path, or "fx,fy,cx,cy"
    depth_unit_m: float | None = None
    pose_path: Path | None = None
    ignores_pose: bool = False

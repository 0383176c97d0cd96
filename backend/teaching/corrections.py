"""Stores the operator's pose edits, one file each, and detects calibration errors from them."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from backend.common.errors import InputError, RefusedError
from backend.common.files import get_data_directory, read_bytes, write_atomically
from backend.common.geometry import Nudge, compute_pose_error, invert_transform
from backend.common.serialization import Array, StoredName, from_json, to_json, value_type
from backend.domain.proposal import PrimitiveName
from backend.primitives.registry import get_primitive
from backend.robot.model import RobotModel
from backend.teaching.edit_tracker import PoseEdit
from backend.teaching.object_template import (
    ObjectTemplate,
    build_object_template,
    compute_object_pose,
    has_similar_size,
)
from backend.teaching.taught_pose import (
    HardwareFingerprint,
    TaughtPose,
    compute_hardware_fingerprint,
    create_taught_pose,
)

CorrectionSource = Literal["live", "manual", "what-if"]

MAX_FILE_BYTES = 1_000_000
_MIN_SIMILAR_CORRECTIONS = 3
_RECENT_CORRECTION_COUNT = 12
_DRIFT_RANGE_M = (0.002, 0.04)  # smaller is operator preference; larger is a different grasp
_MAX_DRIFT_ROTATION_RAD = 0.1


@value_type
class Correction:
    """Stored record of one pose edit by the operator."""

    id: str  # starts with the UTC time, so that ids sort chronologically
    created_at: Annotated[str, StoredName("made_at")]  # ISO 8601 with UTC offset
    source: CorrectionSource
    episode_id: str | None
    instruction: str
    primitive_name: Annotated[PrimitiveName, StoredName("purpose")]
    T_base_before: Array
    T_base_after: Array
    T_object_before: Array | None  # in the frame of `template`
    T_object_after: Array | None
    widths_m: Annotated[tuple[float | None, float | None], StoredName("width_m")]  # before and after
    template: Annotated[ObjectTemplate | None, StoredName("look")]  # grasped object or destination
    reason: str
    outcome: str
    fingerprint: Annotated[HardwareFingerprint, StoredName("rig")]
    taught_pose: Annotated[TaughtPose | None, StoredName("lesson")]  # None if the pose cannot be taught
    version: Literal[1, 2] = 2  # 2 adds the robot to `fingerprint`

    @property
    def translation_m(self) -> Array:
        """(3,) translation of the edit in base axes."""
        return self.T_base_after[:3, 3] - self.T_base_before[:3, 3]

    def format_relative_to_object(self) -> str:
        """Describe the edit in the object frame, independently of the object's pose."""
        parts = []
        if self.T_object_before is not None and self.T_object_after is not None:
            along_mm, across_mm, up_mm = ((self.T_object_after - self.T_object_before)[:3, 3] * 1000).tolist()
            offsets = (along_mm, "along it"), (across_mm, "across it"), (up_mm, "up" if up_mm > 0 else "down")
            parts = [
                f"{abs(offset_mm):.0f} mm {direction_label}"
                for offset_mm, direction_label in offsets
                if abs(offset_mm) > 0.5
            ]
        if rotation_deg := round(math.degrees(compute_pose_error(self.T_base_before, self.T_base_after)[1])):
            parts.append(f"a turn of {rotation_deg}°")
        before_m, after_m = self.widths_m
        if after_m is not None and after_m != before_m:
            parts.append(f"an opening of {after_m * 1000:.0f} mm")
        preposition = "of" if get_primitive(self.primitive_name).acquires_object else "at"
        subject = (
            f"{self.primitive_name} {preposition} {self.template}" if self.template else self.primitive_name
        )
        return f"{subject} by {', '.join(parts)}" if parts else subject

    def __str__(self) -> str:
        nudge = Nudge.from_poses(self.T_base_before, self.T_base_after).round_components()
        return f"{self.format_relative_to_object()} (nudge: {nudge})"


def build_correction(
    edit: PoseEdit,
    robot: RobotModel,
    calibration_text: str,
    correction_id: str,
    created_at: str,
    source: CorrectionSource,
    episode_id: str | None,
) -> Correction:
    """Build the correction for `edit`, including a taught pose if one can be derived."""
    original_request = edit.original_proposal.request
    edited_request = edit.edited_proposal.request
    target = edit.target
    T_object_base = (
        invert_transform(compute_object_pose(target)) if target and not target.is_surface else None
    )
    template = None
    if target and not target.is_surface and len(target.points):
        template = build_object_template(target)
    start_state = edit.edited_proposal.start_state
    attached_object = start_state.attached_object if start_state else None
    try:
        taught_pose = create_taught_pose(
            robot, edit.edited_proposal, target, attached_object, calibration_text, edit.reason
        )
    except RefusedError:
        taught_pose = None
    return Correction(
        id=correction_id,
        created_at=created_at,
        source=source,
        episode_id=episode_id,
        instruction=edit.episode_started.instruction if edit.episode_started else "",
        primitive_name=edited_request.primitive_name,
        T_base_before=original_request.T_base_tcp,
        T_base_after=edited_request.T_base_tcp,
        T_object_before=None if T_object_base is None else T_object_base @ original_request.T_base_tcp,
        T_object_after=None if T_object_base is None else T_object_base @ edited_request.T_base_tcp,
        widths_m=(original_request.width_m, edited_request.width_m),
        template=template,
        reason=edit.reason,
        outcome=edit.outcome_text,
        fingerprint=compute_hardware_fingerprint(robot, calibration_text),
        taught_pose=taught_pose,
    )


class CorrectionStore:
    """Directory of corrections, one JSON file each."""

    def __init__(self, directory: Path | None = None) -> None:
        self.directory = directory or get_data_directory() / "corrections"

    def save_correction(self, correction: Correction) -> None:
        """Write `correction` atomically, replacing any correction with the same id."""
        write_atomically(self.directory / f"{correction.id}.json", to_json(correction))

    def delete_correction(self, correction_id: str) -> None:
        """Delete a correction if it exists."""
        (self.directory / f"{correction_id}.json").unlink(missing_ok=True)

    def load_recent_corrections(self, max_count: int = _RECENT_CORRECTION_COUNT) -> list[Correction]:
        """Load up to `max_count` corrections, newest first, skipping unreadable files."""
        corrections = []
        for path in sorted(self.directory.glob("*.json"), reverse=True)[:max_count]:
            try:
                corrections.append(from_json(Correction, read_bytes(path, MAX_FILE_BYTES)))
            except InputError, ValueError:
                continue
        return corrections


def check_systematic_offset(corrections: Sequence[Correction]) -> str | None:
    """Advise recalibration if the newest base-frame offset recurs on different objects, else return None.

    `corrections` must be ordered newest first.
    """
    if not corrections:
        return None
    newest_correction = corrections[0]
    magnitude_m = float(np.linalg.norm(newest_correction.translation_m))
    similar_corrections = [
        (correction.translation_m, correction.template)
        for correction in corrections[:_RECENT_CORRECTION_COUNT]
        if correction.template
        and set(correction.fingerprint.list_changes(newest_correction.fingerprint)) <= {"tool"}
        and compute_pose_error(correction.T_base_before, correction.T_base_after)[1] < _MAX_DRIFT_ROTATION_RAD
        and np.linalg.norm(correction.translation_m - newest_correction.translation_m)
        <= max(0.0015, 0.35 * magnitude_m)
    ]
    has_distinct_objects = any(
        first_template.color_name != second_template.color_name
        or not has_similar_size(first_template.extent_m, second_template.extent_m)
        for (_, first_template), (_, second_template) in itertools.combinations(similar_corrections, 2)
    )
    if not (
        _DRIFT_RANGE_M[0] <= magnitude_m <= _DRIFT_RANGE_M[1]
        and len(similar_corrections) >= _MIN_SIMILAR_CORRECTIONS
        and has_distinct_objects
    ):
        return None
    mean_offset_mm = np.mean([translation_m for translation_m, _ in similar_corrections], axis=0) * 1000
    mean_offset = Nudge(*mean_offset_mm.tolist()).round_components()
    return (
        f"{len(similar_corrections)} corrections on different objects all moved the gripper by about "
        f"{mean_offset} in base axes. That points to the calibration, not to the objects: "
        "run `posedeck calibrate`."
    )

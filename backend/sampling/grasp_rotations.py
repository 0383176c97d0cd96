"""The gripper orientations that the grasp search tries, in stages from coarse to fine."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from backend.common.errors import make_refused_error
from backend.common.geometry import make_gripper_rotation, make_rpy_rotation, normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.handles import Handle
from backend.sampling.grasp_target import GraspTarget
from backend.sampling.object_orientations import compute_base_directions
from backend.sampling.poses import UP, compute_pose_at_point
from backend.sampling.wall_alignment import find_wall_tilt

# Angles of the approach axis from vertical.
_TILT_RANGES_DEG = {"any": (0, 90), "top": (0, 0), "tilted": (15, 65), "side": (75, 90)}
_APPROACH_TOLERANCE_DEG = 10
_PRIMARY_TILTS_DEG = (0, 40, 85)
_SECONDARY_TILTS_DEG = (20, 60)
_FINE_TILTS_DEG = (10, 20, 30, 50, 60, 68, 75)
_DENSE_TILTS_DEG = (0, 8, 16, 25, 35, 45, 54, 61, 67, 72, 77, 82, 87)
_DENSE_BEARING_STEP_DEG = 5
_LEAN_TILT_DEG = 12  # moves the forearm away from a tall neighbor of the destination
_RIM_TILTS_DEG = (10, 30)

_TOP_YAWS_DEG = range(0, 180, 10)
_BEARINGS_DEG = range(0, 360, 45)
_WALL_BEARINGS_DEG = range(0, 360, 20)
_CONFINED_WALL_TILT_FRACTION = 0.75  # raises the palm over a neighbor, such as the side of a drawer
_FINE_SKEWS_DEG = (0, -8, 8, -16, 16)  # from a face normal, within the friction cone
_ROUNDNESS_THRESHOLD = 0.7

# From the panel's normal. The arm may not reach a handle squarely, or the palm may not clear the table.
_HANDLE_ROLLS_DEG = (0, -15, 15, -30, 30, -42, 42)  # about the bar
_HANDLE_PITCHES_DEG = (0, -25, 25, -50, 50)  # about the closing axis
_MAX_KNOB_LENGTH_M = 0.07

type _Angles = tuple[float, int, bool]  # tilt, bearing, and whether the closing axis is inclined


def generate_rotation_stages(
    target: GraspTarget, approach: str | ArrayLike, has_destination: bool
) -> Iterator[list[Array]]:
    """Yield lists of gripper rotations. Each list is a fallback if the earlier ones give no good grasp."""
    if not isinstance(approach, str):
        yield [
            compute_pose_at_point((0, 0, 0), approach, yaw=math.radians(yaw_deg))[:3, :3]
            for yaw_deg in _TOP_YAWS_DEG
        ]
        return
    if approach not in _TILT_RANGES_DEG:
        raise make_refused_error(
            RefusalCode.BAD_DIRECTION,
            f"{approach!r} is not a valid approach.",
            "Use any, top, tilted or side.",
        )
    min_tilt_deg, max_tilt_deg = _TILT_RANGES_DEG[approach]
    if target.handle:
        yield [R for R in _build_handle_rotations(target.handle) if matches_approach(R[:, 2], approach)]
    selection = target.selection
    for stage_angles in _generate_angle_stages(selection, has_destination):
        yield [
            _build_rotation(
                math.radians(tilt_deg), selection.measurements.yaw + math.radians(bearing_deg), is_inclined
            )
            for tilt_deg, bearing_deg, is_inclined in stage_angles
            if min_tilt_deg <= tilt_deg <= max_tilt_deg
        ]


def build_dense_rotations(approach: str | ArrayLike) -> list[Array]:
    """Return a fine grid of the rotations of the kind `approach`, for a narrow gap between neighbors."""
    if not isinstance(approach, str):
        return []
    min_tilt_deg, max_tilt_deg = _TILT_RANGES_DEG[approach]
    return [
        _build_rotation(math.radians(tilt_deg), math.radians(bearing_deg), False)
        for tilt_deg in _DENSE_TILTS_DEG
        if min_tilt_deg <= tilt_deg <= max_tilt_deg
        for bearing_deg in range(0, 360 if tilt_deg else 180, _DENSE_BEARING_STEP_DEG)
    ]


def matches_approach(approach_axis: Array, approach: str | ArrayLike) -> bool:
    """Return whether the (3,) `approach_axis` has the kind or direction that `approach` names."""
    if not isinstance(approach, str):
        return bool(
            approach_axis @ normalize_vector(approach) > math.cos(math.radians(_APPROACH_TOLERANCE_DEG))
        )
    min_tilt_deg, max_tilt_deg = _TILT_RANGES_DEG[approach]
    tilt_deg = math.degrees(math.acos(np.clip(-approach_axis[2], -1, 1)))
    return min_tilt_deg - _APPROACH_TOLERANCE_DEG < tilt_deg < max_tilt_deg + _APPROACH_TOLERANCE_DEG


def build_upright_rotations(selection: Selection) -> list[Array]:
    """Return rotations tilted toward the object's base, so the gripper points down once it is upright."""
    return [
        make_gripper_rotation(
            base_direction * math.sin(tilt) - UP * math.cos(tilt), np.cross(UP, base_direction)
        )
        for base_direction in compute_base_directions(selection)
        for tilt in np.radians([45, 20])
    ]


def _build_handle_rotations(handle: Handle) -> list[Array]:
    """Return rotations that approach into the panel and close across the bar, or either way on a knob."""
    closing_axes = [np.cross(handle.panel_normal, handle.bar_axis)]
    if handle.length_m < _MAX_KNOB_LENGTH_M:
        closing_axes.append(handle.bar_axis)
    return [
        make_gripper_rotation(-handle.panel_normal, closing_axis)
        @ make_rpy_rotation(math.radians(roll_deg), 0, 0)
        @ make_rpy_rotation(0, math.radians(pitch_deg), 0)
        for closing_axis in closing_axes
        for roll_deg in _HANDLE_ROLLS_DEG
        for pitch_deg in _HANDLE_PITCHES_DEG
    ]


def _generate_angle_stages(selection: Selection, has_destination: bool) -> Iterator[Sequence[_Angles]]:
    measurements = selection.measurements
    primary_angles: list[_Angles] = [
        (tilt, bearing, False)
        for tilt in _PRIMARY_TILTS_DEG
        for bearing in (_BEARINGS_DEG if tilt else _TOP_YAWS_DEG)
    ]
    if has_destination:
        primary_angles += [(_LEAN_TILT_DEG, bearing, False) for bearing in range(0, 360, 90)]
    if wall_tilt_rad := find_wall_tilt(selection):
        primary_angles += [(math.degrees(wall_tilt_rad), bearing, True) for bearing in _WALL_BEARINGS_DEG]
    yield primary_angles
    inclined_tilts_deg = [*_PRIMARY_TILTS_DEG[1:], *_SECONDARY_TILTS_DEG]
    if measurements.cavity_depth_m:  # under a low rim, only a small tilt keeps the palm above the table
        inclined_tilts_deg += _RIM_TILTS_DEG
    secondary_angles: list[_Angles] = [
        (tilt, bearing, False) for tilt in _SECONDARY_TILTS_DEG for bearing in _BEARINGS_DEG
    ]
    secondary_angles += [(tilt, bearing, True) for tilt in inclined_tilts_deg for bearing in _BEARINGS_DEG]
    if wall_tilt_rad and math.degrees(wall_tilt_rad) > _LEAN_TILT_DEG:
        tilt_deg = math.degrees(wall_tilt_rad) * _CONFINED_WALL_TILT_FRACTION
        secondary_angles += [(tilt_deg, bearing, True) for bearing in range(0, 360, 10)]
    yield secondary_angles
    # Among close neighbors, the palm fits only in narrow ranges of tilt and bearing.
    fine_bearings_deg = (
        list(range(0, 360, 18))
        if measurements.roundness > _ROUNDNESS_THRESHOLD
        else [face + skew for face in range(0, 360, 90) for skew in _FINE_SKEWS_DEG]
    )
    yield [(0, yaw + 5, False) for yaw in _TOP_YAWS_DEG] + [
        (tilt, bearing, False) for tilt in _FINE_TILTS_DEG for bearing in fine_bearings_deg
    ]


def _build_rotation(tilt: float, bearing: float, is_inclined: bool) -> Array:
    """Return the rotation that approaches toward bearing. The closing axis is horizontal or inclined."""
    cos, sin = math.cos(bearing), math.sin(bearing)
    cos_tilt, sin_tilt = math.cos(tilt), math.sin(tilt)
    horizontal_axis = (-sin, cos, 0)
    inclined_axis = (cos * cos_tilt, sin * cos_tilt, sin_tilt)
    approach_axis = (cos * sin_tilt, sin * sin_tilt, -cos_tilt)
    if is_inclined:
        return np.array([horizontal_axis, inclined_axis, approach_axis]).T
    return np.array([np.negative(inclined_axis), horizontal_axis, approach_axis]).T

"""Records the joint path that the arm has executed, so that it can be retraced."""

from typing import NamedTuple

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import compute_pose_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.planning.start_state import START_TOLERANCE_RAD
from backend.robot.model import RobotModel

_DEFAULT_RETRACT_RANGE_M = (0.02, 0.1)
_MIN_RETRACT_M = 0.0005
_ROTATION_RADIUS_M = 0.1  # converts a rotation of the gripper to a path length
_LOOP_TOLERANCE_RAD = 0.002
_MAX_WAYPOINT_COUNT = 400


class _RecordedPath(NamedTuple):
    joints: Array  # (N, J), oldest first
    clear_mask: Array  # (N,) bool: the arm was at rest and free of contact


class PathHistory:
    """Loop-free joint path that ends at the arm. One thread writes; any thread reads."""

    def __init__(self, robot: RobotModel) -> None:
        self._robot = robot
        self._path: _RecordedPath | None = None
        self.target_id: str | None = None  # selection that the last motion was allowed to touch
        # Of the last guarded contact, or of a release that had no planned retreat.
        self.T_base_departure: Array | None = None

    def clear_path(self) -> None:
        """Discard the recorded path."""
        self._path = None

    def append_path(self, joints: Array, is_start_clear: bool) -> None:
        """Record the executed (N, J) `joints`. A part that retraces the recorded path removes that part."""
        clear_mask = np.zeros(len(joints), bool)
        clear_mask[0] = is_start_clear
        if (path := self._get_path_ending_at(joints[0])) is not None:
            kept_count, first_index = _find_earliest_intersection(path.joints, joints)
            is_retraced = kept_count < len(path.joints) - 1
            clear_mask[first_index] |= is_start_clear and not is_retraced
            joints = np.concatenate([path.joints[:kept_count], joints[first_index:]])
            clear_mask = np.concatenate([path.clear_mask[:kept_count], clear_mask[first_index:]])
        self._path = _RecordedPath(joints[-_MAX_WAYPOINT_COUNT:], clear_mask[-_MAX_WAYPOINT_COUNT:])

    def compute_retract_joints(self, q: Array, distance_m: float | None) -> Array:
        """Return (N, J) waypoints from `q` back along the path, for at most `distance_m` of TCP travel.

        If `distance_m` is None, go back to the last clear waypoint, within `_DEFAULT_RETRACT_RANGE_M`.
        Raise `RefusedError` if no recorded path ends at `q`.
        """
        path = self._get_path_ending_at(q) or _RecordedPath(q[None], np.zeros(1, bool))
        joints = np.concatenate([q[None], path.joints[-2::-1]])
        max_distance_m = _DEFAULT_RETRACT_RANGE_M[1] if distance_m is None else distance_m
        arc_lengths_m = [0.0]
        T_base_previous = self._robot.compute_tcp_pose(q)
        for waypoint, is_clear in zip(joints[1:], path.clear_mask[-2::-1], strict=True):
            T_base_tcp = self._robot.compute_tcp_pose(waypoint)
            translation_m, rotation_rad = compute_pose_error(T_base_previous, T_base_tcp)
            arc_lengths_m.append(arc_lengths_m[-1] + max(translation_m, rotation_rad * _ROTATION_RADIUS_M))
            T_base_previous = T_base_tcp
            if is_clear and distance_m is None:
                max_distance_m = min(max_distance_m, max(arc_lengths_m[-1], _DEFAULT_RETRACT_RANGE_M[0]))
            if arc_lengths_m[-1] >= max_distance_m:
                break
        if arc_lengths_m[-1] < _MIN_RETRACT_M:
            raise make_refused_error(
                RefusalCode.NOTHING_TO_RETRACT,
                "No executed path leads from a clear position to the arm's current position.",
                "Propose a move or a step instead.",
            )
        joints = joints[: len(arc_lengths_m)]
        if (excess_m := arc_lengths_m[-1] - max_distance_m) > 0:
            joints[-1] += (joints[-2] - joints[-1]) * excess_m / (arc_lengths_m[-1] - arc_lengths_m[-2])
        return joints

    def _get_path_ending_at(self, q: Array) -> _RecordedPath | None:
        """Return the recorded path, or None if the arm has left its end, as when it is hand-guided."""
        path = self._path
        return path if path and np.abs(path.joints[-1] - q).max() < START_TOLERANCE_RAD else None


def _find_earliest_intersection(old_joints: Array, new_joints: Array) -> tuple[int, int]:
    """Return how many old waypoints precede the earliest intersection, and its last new waypoint's index."""
    steps = np.diff(old_joints, axis=0)
    offsets = new_joints[None] - old_joints[:-1, None]
    fractions = np.einsum("onj,oj->on", offsets, steps) / ((steps**2).sum(axis=1)[:, None] + 1e-18)
    distances_rad = np.linalg.norm(offsets - fractions.clip(0, 1)[..., None] * steps[:, None], axis=2)
    # A waypoint beyond the end of a step continues the path, and does not intersect it.
    intersection_mask = (distances_rad < _LOOP_TOLERANCE_RAD) & (fractions < 1)
    intersection_mask[:, 0] = False
    if not intersection_mask.any():
        return len(old_joints) - 1, 0
    step_index = int(intersection_mask.any(axis=1).argmax())
    return step_index + 1, int(np.flatnonzero(intersection_mask[step_index])[-1])

"""Finds how far the fingers can move at full speed before they may touch a measured point."""

import numpy as np

from backend.collision.depth_projection import ON_SURFACE, compute_depth_error
from backend.collision.obstacle_snapshot import DepthKeyframe, ObstacleMapSnapshot
from backend.collision.resting_arms import list_shared_object_points
from backend.common.geometry import transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import DEFAULT_DEPTH_NOISE_M
from backend.domain.selection import Selection
from backend.perception.visibility import compute_clearly_free_mask
from backend.planning.unobserved_space import close_depth_holes
from backend.robot.model import RobotModel

_MARGIN_M = 0.004  # for depth error, and because the points of an edge are averaged over a voxel
_OPENING_MARGIN_M = 0.008  # a wall is often seen from its other side only
_ENCLOSED_TOLERANCE_M = 0.002
_FINGER_SHADOW_M = 0.015  # a camera cannot tell the space this near to a finger from the finger
_LATERAL_MARGIN_M = 0.004  # beside a finger: the spacing of obstacle points
_TIP_MARGIN_M = 0.003  # beyond a fingertip: depth can understate the top of an obstacle by this much
_PROBE_SPACING_M = 0.002
_MIN_UNOBSERVED_PROBES = 3  # of the nine on a pad; fewer lie in the shadow of an edge
_ROOT_THICKNESS_FACTOR = 1.8  # above its pad, a finger is thicker by this factor


def find_fast_grip_end(
    robot: RobotModel,
    snapshot: ObstacleMapSnapshot,
    T_base_tcp: Array,
    width_m: float,
    target: Selection | None,
    object_width_m: float | None,
) -> float | None:
    """Return the width down to which a grip from `width_m` may close at full speed, or None for no travel."""
    points = np.concatenate([snapshot.points, *list_shared_object_points(robot, snapshot.resting_arms)])
    if target:
        points = np.concatenate([points, _extract_confirmed_points(snapshot, target)])
    contact_width_m = find_closing_contact_width(robot, points, T_base_tcp, width_m, object_width_m)
    if contact_width_m is not None:
        return extend_to_observed_space(robot, snapshot, T_base_tcp, contact_width_m, width_m)
    max_width_m = width_m - 2 * _FINGER_SHADOW_M
    if target or max_width_m <= 0:
        return None
    free_width_m = extend_to_observed_space(robot, snapshot, T_base_tcp, 0.0, max_width_m)
    return free_width_m + 2 * _MARGIN_M if free_width_m < max_width_m else None


def find_fast_travel_end(
    robot: RobotModel,
    snapshot: ObstacleMapSnapshot,
    T_base_tcp: Array,
    widths_m: tuple[float, float],
    is_releasing: bool,
) -> float | None:
    """Return the width at which a move between the two `widths_m` must slow down, or None for nowhere."""
    start_width_m, goal_width_m = widths_m
    if goal_width_m <= start_width_m:
        return find_closing_contact_width(robot, snapshot.points, T_base_tcp, start_width_m, None)
    contact_width_m = find_opening_contact_width(robot, snapshot.points, T_base_tcp, start_width_m)
    if not is_releasing:  # the fingers hide the free space beside them
        return contact_width_m
    max_width_m = goal_width_m if contact_width_m is None else contact_width_m
    return limit_to_observed_space(robot, snapshot, T_base_tcp, start_width_m, max_width_m)


def find_closing_contact_width(
    robot: RobotModel, points: Array, T_base_tcp: Array, width_m: float, object_width_m: float | None
) -> float | None:
    """Return the width at which fingers that close from `width_m` may first touch one of `points`.

    `object_width_m` extends the points to a side that no camera saw. Return None if no point is enclosed.
    """
    y_m = _get_points_in_finger_plane(robot, points, T_base_tcp)[:, 1]
    y_m = y_m[np.abs(y_m) < width_m / 2 + _ENCLOSED_TOLERANCE_M]
    if len(y_m) == 0:
        return None
    hidden_width_m = max((object_width_m or 0.0) - np.ptp(y_m), 0.0)
    return 2 * float(np.abs(y_m).max() + hidden_width_m + _MARGIN_M)


def _extract_confirmed_points(snapshot: ObstacleMapSnapshot, target: Selection) -> Array:
    """Return the points of `target` without the stray ones that a view of `snapshot` shows as free space."""
    if target.shape is not None:  # depth may pass through an object that the operator had to draw
        return target.points
    return target.points[~compute_clearly_free_mask(snapshot, target.points, _MARGIN_M)]


def find_opening_contact_width(
    robot: RobotModel, points: Array, T_base_tcp: Array, width_m: float
) -> float | None:
    """Return the width at which fingers that open from `width_m` may first touch one of `points`, or None."""
    local_points = _get_points_in_finger_plane(robot, points, T_base_tcp)
    local_points = local_points[np.abs(local_points[:, 1]) > width_m / 2 + _ENCLOSED_TOLERANCE_M]
    if len(local_points) == 0:
        return None
    end_effector = robot.end_effector
    pad_start_z_m = robot.fingertip_offset_m - end_effector.finger_length_m + robot.gripper.pad_start_m
    thickness_m = robot.finger_thickness_m * np.where(
        local_points[:, 2] < pad_start_z_m, _ROOT_THICKNESS_FACTOR, 1.0
    )
    return 2 * float((np.abs(local_points[:, 1]) - thickness_m).min() - _OPENING_MARGIN_M)


def extend_to_observed_space(
    robot: RobotModel,
    snapshot: ObstacleMapSnapshot,
    T_base_tcp: Array,
    min_width_m: float,
    max_width_m: float,
) -> float:
    """Return the smallest width from `min_width_m` on outside which the pads sweep no unobserved space.

    A face that no camera saw can lie farther out than its object's measured points suggest.
    """
    hidden_y_m = _find_hidden_offsets(robot, snapshot, T_base_tcp, min_width_m / 2, max_width_m / 2)
    return 2 * float(hidden_y_m.max() + _PROBE_SPACING_M) if len(hidden_y_m) else min_width_m


def limit_to_observed_space(
    robot: RobotModel,
    snapshot: ObstacleMapSnapshot,
    T_base_tcp: Array,
    min_width_m: float,
    max_width_m: float,
) -> float:
    """Return the width up to `max_width_m` to which the backs of opening fingers sweep observed space."""
    thickness_m = robot.finger_thickness_m
    hidden_y_m = _find_hidden_offsets(
        robot, snapshot, T_base_tcp, min_width_m / 2 + thickness_m, max_width_m / 2 + thickness_m + _MARGIN_M
    )
    return min(2 * float(hidden_y_m.min(initial=np.inf) - thickness_m - _MARGIN_M), max_width_m)


def _find_hidden_offsets(
    robot: RobotModel, snapshot: ObstacleMapSnapshot, T_base_tcp: Array, min_y_m: float, max_y_m: float
) -> Array:
    """Return the distances from the TCP in this range at which a pad would lie in unobserved space."""
    half_pad_m = robot.end_effector.finger_width_m / 2
    tip_z_m = robot.fingertip_offset_m
    y_m = np.arange(min_y_m, max_y_m, _PROBE_SPACING_M)
    local_probes = np.stack(
        np.meshgrid((-half_pad_m, 0, half_pad_m), (*y_m, *-y_m), (-tip_z_m, 0, tip_z_m)), axis=-1
    ).reshape(-1, 3)
    probes = transform_points(T_base_tcp, local_probes)
    is_at_tip = local_probes[:, 2] == tip_z_m
    is_hidden = np.ones(len(probes), bool)
    for keyframe in map(close_depth_holes, snapshot.keyframes):
        # The hidden side of a small object lies within the depth error of its visible side. That error is
        # therefore tolerated only at the fingertip, which may be as near to the support.
        shifted_probes = np.where(is_at_tip[:, None], probes, _add_depth_error(keyframe, probes))
        is_hidden &= keyframe.classify_points(shifted_probes.astype(np.float32)) < ON_SURFACE
    unobserved_y_m, probe_counts = np.unique(local_probes[is_hidden, 1], return_counts=True)
    return np.abs(unobserved_y_m[probe_counts >= _MIN_UNOBSERVED_PROBES])


def _add_depth_error(keyframe: DepthKeyframe, points: Array) -> Array:
    """Return the (N, 3) `points` moved away from the camera of `keyframe` by its error at their range."""
    offsets_m = points - keyframe.T_base_camera[:3, 3]
    ranges_m = np.maximum(offsets_m @ keyframe.T_base_camera[:3, 2], _MARGIN_M)
    errors_m = compute_depth_error(
        ranges_m, max(keyframe.camera_parameters[5:], default=DEFAULT_DEPTH_NOISE_M)
    )
    return np.asarray(points + offsets_m * (errors_m / ranges_m)[:, None])


def compute_finger_plane_mask(
    robot: RobotModel, local_points: Array, margin_m: float, tip_margin_m: float = 0.0
) -> Array:
    """Return the mask of the TCP-frame points in the plane that the fingers sweep.

    The plane extends by `margin_m` to each side, and by `tip_margin_m` beyond the fingertips.
    """
    tip_distances_m = robot.fingertip_offset_m - local_points[:, 2]
    return (
        (np.abs(local_points[:, 0]) < robot.end_effector.finger_width_m / 2 + margin_m)
        & (tip_distances_m > -tip_margin_m)
        & (tip_distances_m < robot.end_effector.finger_length_m)
    )


def _get_points_in_finger_plane(robot: RobotModel, points: Array, T_base_tcp: Array) -> Array:
    """Return, in the TCP frame, the `points` that a finger would sweep by moving along the closing axis."""
    local_points = (points - T_base_tcp[:3, 3]) @ T_base_tcp[:3, :3]
    return local_points[compute_finger_plane_mask(robot, local_points, _LATERAL_MARGIN_M, _TIP_MARGIN_M)]

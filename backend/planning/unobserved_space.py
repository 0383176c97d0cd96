"""Find the waypoints at which the robot or the attached object enters unobserved space."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend.collision.clear_boxes import compute_clear_mask
from backend.collision.depth_projection import ON_SURFACE
from backend.collision.object_geometry import AttachedGeometry
from backend.collision.obstacle_map import OBJECT_PADDING_M
from backend.collision.obstacle_snapshot import DepthKeyframe
from backend.common.geometry import transform_points
from backend.common.serialization import Array
from backend.domain.proposal import PathSegment
from backend.planning.context import PlanningContext
from backend.robot.model import RobotModel

_WAYPOINT_STRIDE = 6  # about 2 cm of TCP travel
_ATTACHED_PROBE_COUNT = 16
_FINGERTIP_HALF_THICKNESS_M = 0.004
_FINGER_PROBE_OFFSET_M = 0.008  # outside a finger, so that a probe enters a corner before the finger does
_SELF_OCCLUSION_PADDING_M = 0.03  # the robot and attached object occlude their surroundings
_MIN_UNOBSERVED_PROBES = 3  # fewer are attributed to holes in the depth image
_KNUCKLE_PROBE_OFFSET_M = 0.012
_KNUCKLE_PROBE_SPACING_M = 0.02


class UnobservedMasks(NamedTuple):
    """The (N,) boolean masks of the waypoints of one segment that lie in unobserved space."""

    robot: Array  # any part of the robot, or the attached object
    gripper: Array  # the gripper, a part mounted on it, or the attached object


class _SegmentProbes(NamedTuple):
    sampled_indices: Array  # (S,) waypoints at which the whole body is probed
    points_m: Array  # the fingers at every waypoint, and then the body at each sampled one
    finger_point_count: int


def compute_unobserved_masks(context: PlanningContext, segments: list[PathSegment]) -> list[UnobservedMasks]:
    """Return the masks of unobserved waypoints for each segment.

    Clear zones, the volume of the robot at the start, and a target that may be touched count as observed.
    """
    if not segments:
        return []
    probes = [_build_segment_probes(context, segment) for segment in segments]
    point_counts = [len(segment_probes.points_m) for segment_probes in probes]
    unobserved_indices = _find_unobserved_probes(
        context,
        np.concatenate([segment_probes.points_m for segment_probes in probes]).astype(np.float32, order="C"),
        np.repeat([segment.allows_target_contact for segment in segments], point_counts),
    )
    is_unobserved = np.zeros(sum(point_counts), bool)
    is_unobserved[unobserved_indices] = True
    probe_masks = np.split(is_unobserved, np.cumsum(point_counts[:-1], dtype=int))
    return [
        _compute_waypoint_masks(context, segment_probes, probe_mask)
        for segment_probes, probe_mask in zip(probes, probe_masks, strict=True)
    ]


@functools.lru_cache(maxsize=32)
def close_depth_holes(keyframe: DepthKeyframe) -> DepthKeyframe:
    """Return `keyframe` with each gap of one or two pixels filled by the nearest depth around it.

    Stereo depth has such gaps along silhouettes, and each would be a ray of unobserved space.
    """
    import cv2

    kernel = np.ones((3, 3), np.uint8)
    is_valid = keyframe.depth > 0
    is_closed = cv2.morphologyEx(is_valid.astype(np.uint8), cv2.MORPH_CLOSE, kernel) > 0
    nearest_depth = cv2.erode(np.where(is_valid, keyframe.depth, np.iinfo(np.uint16).max), kernel)
    return replace(keyframe, depth=np.where(is_closed & ~is_valid, nearest_depth, keyframe.depth))


def find_unobserved_indices(keyframes: Iterable[DepthKeyframe], points_m: Array) -> Array:
    """Return the indices of the (P, 3) float32 `points_m` that none of `keyframes` shows."""
    indices = np.arange(len(points_m))
    for keyframe in keyframes:
        if len(indices):
            is_unobserved = keyframe.classify_points(points_m) < ON_SURFACE
            indices, points_m = indices[is_unobserved], points_m.compress(is_unobserved, axis=0)
    return indices


def _build_segment_probes(context: PlanningContext, segment: PathSegment) -> _SegmentProbes:
    last_index = len(segment.joint_waypoints) - 1
    sampled_indices = np.append(np.arange(0, last_index, _WAYPOINT_STRIDE), last_index)
    link_frames = context.collision_model.compute_kinematics(
        segment.joint_waypoints, segment.width_m
    ).link_frames
    body_points_m = _compute_probe_points(
        context, link_frames[sampled_indices], context.get_segment_checker(segment).attached_geometry
    )
    finger_points_m = _compute_finger_points(context, link_frames, segment)
    points_m = np.concatenate([finger_points_m, body_points_m.reshape(-1, 3)])
    return _SegmentProbes(sampled_indices, points_m, len(finger_points_m))


def _compute_waypoint_masks(
    context: PlanningContext, probes: _SegmentProbes, probe_mask: Array
) -> UnobservedMasks:
    """Reduce the mask of a segment's unobserved probes to the masks of its waypoints."""
    sampled_indices = probes.sampled_indices
    waypoint_count = sampled_indices[-1] + 1
    if not probe_mask.any():
        return UnobservedMasks(*np.zeros((2, waypoint_count), bool))
    finger_mask = probe_mask[: probes.finger_point_count].reshape(-1, waypoint_count).any(axis=0)
    body_mask = probe_mask[probes.finger_point_count :].reshape(len(sampled_indices), -1)
    # Probes are ordered by link, and those of the attached object come last.
    first_gripper_probe = int((context.collision_model.probe_links < context.robot.hand_link_index).sum())

    def reduce_probes(first_probe: int) -> Array:
        is_unobserved = body_mask[:, first_probe:].sum(axis=1) >= _MIN_UNOBSERVED_PROBES
        return finger_mask | (np.interp(np.arange(waypoint_count), sampled_indices, is_unobserved) > 0)

    return UnobservedMasks(reduce_probes(0), reduce_probes(first_gripper_probe))


def _compute_finger_points(context: PlanningContext, link_frames: Array, segment: PathSegment) -> Array:
    """Return the (K N, 3) positions of the first of K finger probes at each waypoint, then of the next.

    The fingers lead most motions, so each probe counts alone. Next to a target, whose shadow always
    reaches past them, only the tips and any knuckles are probed.
    """
    robot = context.robot
    tip_z_m = robot.compute_fingertip_offset(segment.width_m)
    offsets_m = [(0.0, _FINGERTIP_HALF_THICKNESS_M, tip_z_m)]
    if not (segment.allows_target_contact or segment.has_attached_object):
        end_effector = robot.end_effector
        half_width_m = end_effector.finger_width_m / 2 + _FINGER_PROBE_OFFSET_M
        outer_y_m = robot.finger_thickness_m + _FINGER_PROBE_OFFSET_M
        heights_m = tip_z_m + _FINGER_PROBE_OFFSET_M, tip_z_m - end_effector.finger_length_m / 2
        offsets_m += itertools.product((-half_width_m, half_width_m), (outer_y_m,), heights_m)
    local_points_m = np.add(offsets_m, (0, segment.width_m / 2, 0))
    local_points_m = np.concatenate([local_points_m, _get_knuckle_probes(robot, segment.width_m)])
    local_points_m = np.concatenate([local_points_m, local_points_m * (1, -1, 1)])
    R_base_hand = link_frames[:, robot.hand_link_index, :, :3]
    return (local_points_m @ R_base_hand.reshape(-1, 3).T + segment.tcp_positions_m.ravel()).reshape(-1, 3)


@functools.lru_cache(maxsize=16)
def _get_knuckle_probes(robot: RobotModel, width_m: float) -> Array:
    """Return (K, 3) offsets from the TCP, in hand axes, around the +y side of a linkage, if there is one."""
    T_hand_links = robot.gripper.compute_link_poses(width_m)
    vertex_sets = [
        transform_points(T_hand_links[part.link_index - robot.hand_link_index], part.vertices)
        for part in robot.parts
        if part.link_index > robot.right_finger_link_index
    ]
    if not vertex_sets:
        return np.zeros((0, 3))
    vertices_m = np.concatenate(vertex_sets)
    # A lattice on the sides of a box, since a block's corner can pass between sparse probes.
    min_m, max_m = (
        vertices_m.min(axis=0) - _KNUCKLE_PROBE_OFFSET_M,
        vertices_m.max(axis=0) + _KNUCKLE_PROBE_OFFSET_M,
    )
    min_m[1] = 0
    counts = np.ceil((max_m - min_m) / _KNUCKLE_PROBE_SPACING_M).astype(int)
    nodes = np.indices(counts + 1).reshape(3, -1).T
    nodes = nodes[(nodes[:, 0] == 0) | (nodes[:, :2] == counts[:2]).any(axis=1)]
    return min_m + (max_m - min_m) * nodes / counts - robot.T_hand_tcp[:3, 3]


def _compute_probe_points(
    context: PlanningContext, link_frames: Array, attached_geometry: AttachedGeometry | None
) -> Array:
    """Return (N, P, 3) sparse base-frame points on the robot and the attached object."""
    links = context.collision_model.probe_links
    local_points_m = context.collision_model.probe_points_m
    if attached_geometry is not None:
        surface_points_m = attached_geometry.solid.surface_points_m
        hand_frame_points_m = transform_points(
            attached_geometry.T_hand_solid,
            surface_points_m[:: len(surface_points_m) // _ATTACHED_PROBE_COUNT + 1],
        )
        links = np.append(links, [context.robot.hand_link_index] * len(hand_frame_points_m))
        local_points_m = np.concatenate([local_points_m, hand_frame_points_m])
    # One matrix product: each point has its homogeneous coordinates in the four columns of its link.
    link_count = link_frames.shape[1]
    weights = np.zeros((len(links), link_count, 4))
    weights[np.arange(len(links)), links] = np.column_stack([local_points_m, np.ones(len(links))])
    return weights.reshape(len(links), -1) @ link_frames.swapaxes(2, 3).reshape(-1, 4 * link_count, 3)


def _find_unobserved_probes(context: PlanningContext, points_m: Array, may_touch_target: Array) -> Array:
    """Return the indices of the unobserved `points_m`. `may_touch_target` has one flag for each."""
    indices = np.flatnonzero(~compute_clear_mask(context.robot.cell, points_m))
    keyframes = context.snapshot.keyframes
    indices = indices[find_unobserved_indices(keyframes, points_m[indices])]
    if len(indices):
        indices = indices[find_unobserved_indices(map(close_depth_holes, keyframes), points_m[indices])]
    if not len(indices):
        return indices
    collision_model = context.collision_model
    start_frames = collision_model.compute_kinematics(
        context.start_q[None], context.start_width_m
    ).link_frames[0]
    indices = indices[
        ~collision_model.contains_points(start_frames, points_m[indices], _SELF_OCCLUSION_PADDING_M)
    ]
    if len(indices) and (attached_geometry := context.attached_geometry) is not None:
        T_base_solid = start_frames[context.robot.hand_link_index] @ attached_geometry.T_hand_solid
        indices = indices[
            ~attached_geometry.solid.contains_points(
                points_m[indices], _SELF_OCCLUSION_PADDING_M, T_base_solid
            )
        ]
    if len(indices) and context.target_solid is not None:
        is_in_target = context.target_solid.contains_points(points_m[indices], OBJECT_PADDING_M)
        indices = indices[~(is_in_target & may_touch_target[indices])]
    return indices

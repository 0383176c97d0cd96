"""Limit the speed of arm links, and of the hand, where they advance into space not known to be free.

Space is known to be free if a camera saw it so, a clear box covers it, or the robot has swept it.
"""

import functools
import math

import numpy as np

from backend.collision.link_probes import get_link_probes
from backend.collision.obstacle_map import OBJECT_PADDING_M
from backend.collision.robot_model import WaypointKinematics
from backend.collision.swept_volume import (
    SweptVolume,
    compute_part_travel,
    find_spaced_indices,
    get_swept_volume,
)
from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.config.cell import load_cell
from backend.domain.proposal import PathSegment
from backend.planning.contact_limits import compute_contact_speeds
from backend.planning.context import PlanningContext
from backend.planning.effective_mass import compute_link_masses
from backend.planning.step_durations import compute_step_lengths
from backend.planning.unobserved_space import close_depth_holes, find_unobserved_indices
from backend.robot.model import RobotModel

_SAMPLE_SPACING_M = 0.02  # of the bound on the links' travel
# Exceeds the tolerance of the swept volume, so that a link is slow before it returns to an obstacle.
_LOOKAHEAD_M = 0.01
_MIN_ADVANCE_COSINE = -0.2  # between a probe's normal and its cluster's motion; below it, it recedes


def compute_link_speed_limits(
    context: PlanningContext,
    segment: PathSegment,
    path_kinematics: WaypointKinematics,
    earlier_joints: list[Array],
) -> tuple[Array, bool]:
    """Return the (N,) TCP speed limits in m/s at which no arm link hits an unknown obstacle too hard.

    Also return whether a link before the hand needs such a limit.
    `earlier_joints` are the (M, J) waypoints that the arm will have passed when `segment` starts.
    """
    robot = context.robot
    probes = get_link_probes(context.collision_model)
    limits_m_s = np.full(len(segment.joint_waypoints), np.inf)
    waypoint_indices = find_spaced_indices(
        compute_part_travel(context.collision_model, path_kinematics, probes.part_indices), _SAMPLE_SPACING_M
    )
    link_frames = path_kinematics.link_frames[waypoint_indices]
    points_m, sample_indices, probe_indices = _find_advancing_probes(
        link_frames,
        probes.links,
        probes.offset_points_m,
        probes.normals,
        probes.cluster_starts,
        probes.cluster_spheres_m,
        _get_clear_boxes(robot),
        robot.cell.table_z_m,
    )
    keyframes = context.snapshot.keyframes
    indices = find_unobserved_indices(keyframes, points_m)
    if len(indices):
        indices = indices[find_unobserved_indices(map(close_depth_holes, keyframes), points_m[indices])]
    if len(indices) and segment.allows_target_contact and context.target_solid is not None:
        indices = indices[~context.target_solid.contains_points(points_m[indices], OBJECT_PADDING_M)]
    if not len(indices):
        return limits_m_s, False
    sample_indices, probe_indices = sample_indices[indices], probe_indices[indices]
    unswept_mask = _compute_unswept_mask(
        context,
        points_m[indices],
        _compute_surface_points(link_frames, probes.links, probes.points_m, sample_indices, probe_indices),
        [segment.joint_waypoints[:1], *earlier_joints],
    )
    sample_indices, probe_indices = sample_indices[unswept_mask], probe_indices[unswept_mask]
    if not len(sample_indices):
        return limits_m_s, False

    masses_kg, chords_m = compute_link_masses(
        robot,
        link_frames,
        sample_indices,
        probes.links[probe_indices],
        probes.points_m[probe_indices],
        probes.normals[probe_indices],
    )
    min_durations_s = np.zeros(len(waypoint_indices))  # of the interval that reaches each sample
    durations_s = chords_m / compute_contact_speeds(robot.cell.limits, segment, masses_kg)
    np.maximum.at(min_durations_s, sample_indices, durations_s)
    step_lengths_m = compute_step_lengths(robot, segment.joint_waypoints, segment.tcp_positions_m)
    interval_lengths_m = np.add.reduceat(step_lengths_m, waypoint_indices[:-1])
    for index in np.flatnonzero(min_durations_s):
        # A probe enters unknown space in the interval before its sample, and may leave it in the next.
        waypoints = slice(waypoint_indices[index - 1] + 1, waypoint_indices[: index + 2][-1] + 1)
        speed_m_s = interval_lengths_m[index - 1] / min_durations_s[index]
        limits_m_s[waypoints] = np.minimum(limits_m_s[waypoints], speed_m_s)
    return limits_m_s, bool((probes.links[probe_indices] < robot.hand_link_index).any())


@functools.lru_cache(maxsize=4)
def _get_clear_boxes(robot: RobotModel) -> Array:
    """Return the (B, 2, 3) bounds of the space that is declared to be free.

    A simulated cell also has those of the built-in cell, around its base. Without them, the shoulder alone
    makes one move take minutes.
    """
    boxes = (
        robot.cell.clear
        if robot.cell.is_real
        else (*robot.cell.clear, *map(robot.cell.base.transform_footprint, load_cell().clear))
    )
    return np.array([(box.min_m, box.max_m) for box in boxes], float).reshape(-1, 2, 3)


def _compute_unswept_mask(
    context: PlanningContext, offset_points_m: Array, points_m: Array, earlier_joints: list[Array]
) -> Array:
    """Return the (P,) mask of the probes that leave all space swept earlier.

    `points_m` is the result of `_compute_surface_points`.
    """
    volumes = [SweptVolume(context.collision_model, np.concatenate(earlier_joints))]
    if (swept_joints := context.snapshot.swept_joints) is not None:
        volumes.append(get_swept_volume(context.collision_model, swept_joints))

    def find_outside_indices(query_points_m: Array, indices: Array) -> Array:
        for volume in volumes:
            indices = indices[volume.find_outside_indices(query_points_m[indices])]
        return indices

    surface_points_m, lookahead_points_m = points_m
    unswept_mask = np.zeros(len(offset_points_m), bool)
    indices = find_outside_indices(offset_points_m, np.arange(len(unswept_mask)))
    # A surface that stays inside the swept volume may pass any unknown space closely.
    unswept_mask[find_outside_indices(lookahead_points_m, indices)] = True
    unswept_mask[find_outside_indices(surface_points_m, indices[~unswept_mask[indices]])] = True
    return unswept_mask


@compile_kernel
def _find_advancing_probes(
    link_frames: Array,
    links: Array,
    offset_points_m: Array,
    normals: Array,
    cluster_starts: Array,
    cluster_spheres_m: Array,
    clear_boxes_m: Array,
    table_z_m: float,
) -> tuple[Array, Array, Array]:
    """Return the offset point, sample index and probe index of each probe that advances to a sample.

    Omit those below the table or in `clear_boxes_m`.
    """
    points_m = np.empty((len(link_frames) * len(links), 3), np.float32)
    sample_indices = np.empty(len(points_m), np.int32)
    probe_indices = np.empty(len(points_m), np.int32)
    count = 0
    for cluster in range(len(cluster_spheres_m)):
        link = links[cluster_starts[cluster]]
        u, v, w = cluster_spheres_m[cluster, 0], cluster_spheres_m[cluster, 1], cluster_spheres_m[cluster, 2]
        x, y, z = _transform_point(link_frames[0, link], u, v, w)
        for sample in range(1, len(link_frames)):
            T = link_frames[sample, link]
            previous_x, previous_y, previous_z = x, y, z
            x, y, z = _transform_point(T, u, v, w)
            if _is_in_any_box(clear_boxes_m, x, y, z, cluster_spheres_m[cluster, 3]):
                continue
            dx, dy, dz = x - previous_x, y - previous_y, z - previous_z
            min_advance_m = _MIN_ADVANCE_COSINE * math.sqrt(dx * dx + dy * dy + dz * dz)
            du = T[0, 0] * dx + T[1, 0] * dy + T[2, 0] * dz
            dv = T[0, 1] * dx + T[1, 1] * dy + T[2, 1] * dz
            dw = T[0, 2] * dx + T[1, 2] * dy + T[2, 2] * dz
            for probe in range(cluster_starts[cluster], cluster_starts[cluster + 1]):
                if du * normals[probe, 0] + dv * normals[probe, 1] + dw * normals[probe, 2] <= min_advance_m:
                    continue
                px, py, pz = _transform_point(
                    T, offset_points_m[probe, 0], offset_points_m[probe, 1], offset_points_m[probe, 2]
                )
                if pz >= table_z_m and not _is_in_any_box(clear_boxes_m, px, py, pz, 0.0):
                    points_m[count, 0], points_m[count, 1], points_m[count, 2] = px, py, pz
                    sample_indices[count], probe_indices[count] = sample, probe
                    count += 1
    return points_m[:count], sample_indices[:count], probe_indices[:count]


@compile_kernel
def _compute_surface_points(
    link_frames: Array, links: Array, local_points_m: Array, sample_indices: Array, probe_indices: Array
) -> Array:
    """Return (2, P, 3) points: each probe's surface point at its sample, and that `_LOOKAHEAD_M` ahead."""
    points_m = np.empty((2, len(probe_indices), 3), np.float32)
    for index, probe in enumerate(probe_indices):
        u, v, w = local_points_m[probe, 0], local_points_m[probe, 1], local_points_m[probe, 2]
        x, y, z = _transform_point(link_frames[sample_indices[index], links[probe]], u, v, w)
        px, py, pz = _transform_point(link_frames[sample_indices[index] - 1, links[probe]], u, v, w)
        scale = _LOOKAHEAD_M / (math.sqrt((x - px) ** 2 + (y - py) ** 2 + (z - pz) ** 2) + 1e-9)
        for axis, (position_m, previous_m) in enumerate(((x, px), (y, py), (z, pz))):
            points_m[0, index, axis] = position_m
            points_m[1, index, axis] = position_m + scale * (position_m - previous_m)
    return points_m


@inline_kernel
def _transform_point(T: Array, u: float, v: float, w: float) -> tuple[float, float, float]:
    return (
        T[0, 0] * u + T[0, 1] * v + T[0, 2] * w + T[0, 3],
        T[1, 0] * u + T[1, 1] * v + T[1, 2] * w + T[1, 3],
        T[2, 0] * u + T[2, 1] * v + T[2, 2] * w + T[2, 3],
    )


@inline_kernel
def _is_in_any_box(boxes_m: Array, x: float, y: float, z: float, radius_m: float) -> bool:
    """Return whether one of `boxes_m` contains the whole sphere."""
    for box in range(len(boxes_m)):
        if (
            boxes_m[box, 0, 0] + radius_m <= x <= boxes_m[box, 1, 0] - radius_m
            and boxes_m[box, 0, 1] + radius_m <= y <= boxes_m[box, 1, 1] - radius_m
            and boxes_m[box, 0, 2] + radius_m <= z <= boxes_m[box, 1, 2] - radius_m
        ):
            return True
    return False

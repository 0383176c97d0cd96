"""Synthetic selections and proposals that need no simulator."""

import dataclasses

import numpy as np

from backend.common.geometry import R_DOWN, make_axis_rotation, make_transform, transform_points
from backend.domain.proposal import MotionRequest, PathSegment, PlannedPath, Proposal, StartState
from backend.domain.selection import ObjectMeasurements, Selection
from backend.robot.arm_loader import load_shipped_arm


def sample_box_surface(size_m, rng, point_count=2500):
    """Sample points and normals on the top and sides of a box whose base is centered on the origin."""
    x, y, z = size_m
    face_indices = rng.choice(
        5, point_count, p=np.array([y * z, y * z, x * z, x * z, x * y]) / (2 * (x + y) * z + x * y)
    )
    normals = np.array([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1)], float)[face_indices]
    points = np.where(normals, normals / 2, rng.uniform(-0.5, 0.5, (point_count, 3)))
    return np.add(points, (0, 0, 0.5)) * size_m, normals


def sample_revolved_surface(base_radius_m, rim_radius_m, height_m, rng, point_count=5000):
    """Sample points and normals on the floor and wall of an open, rotationally symmetric container."""
    angles = rng.uniform(0, 2 * np.pi, point_count)
    height_fractions = rng.uniform(-0.2, 1, point_count)
    radii_m = np.where(
        height_fractions < 0,
        base_radius_m * np.sqrt(abs(height_fractions) * 5),
        base_radius_m + (rim_radius_m - base_radius_m) * abs(height_fractions) ** 0.5,
    )
    radial_directions = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(point_count)])
    points = radial_directions * radii_m[:, None] + np.outer(
        np.maximum(height_fractions, 0.05), (0, 0, height_m)
    )
    return points, np.where(height_fractions[:, None] < 0, (0, 0, 1), radial_directions)


def sample_mug_surface(rng):
    """Sample points and normals on a mug with its handle on the +x side."""
    points, normals = sample_revolved_surface(0.04, 0.04, 0.09, rng)
    arc_angles = rng.uniform(-np.pi / 2, np.pi / 2, 700)
    tube_angles = rng.uniform(0, 2 * np.pi, 700)
    arc_directions = np.column_stack([np.cos(arc_angles), np.zeros(700), np.sin(arc_angles)])
    handle_normals = arc_directions * np.cos(tube_angles)[:, None] + np.outer(np.sin(tube_angles), (0, 1, 0))
    return np.vstack([points, (0.04, 0, 0.048) + arc_directions * 0.028 + handle_normals * 0.005]), np.vstack(
        [normals, handle_normals]
    )


def build_selection(
    surface, position_xy=(0.5, 0.0), yaw=0.0, colors=(200, 40, 40), roundness=0.0, noise_m=0.0005, seed=0
):
    """Build a selection from `surface` (points and normals), placed at `position_xy` with noise."""
    points, normals = surface
    box_min = points.min(axis=0)
    box_max = points.max(axis=0)
    T_base_object = make_transform((*position_xy, 0), make_axis_rotation((0, 0, 1), yaw))
    colors = np.broadcast_to(colors, points.shape).astype(np.uint8)
    center = transform_points(T_base_object, (box_min + box_max) / 2)
    rgb = tuple(int(channel) for channel in np.median(colors, axis=0))
    wrapped_yaw = (yaw + np.pi / 2) % np.pi - np.pi / 2
    measurements = ObjectMeasurements(
        center, box_max - box_min, wrapped_yaw, box_max[2], 0.0, rgb, "red", 0.0, roundness
    )
    points = transform_points(T_base_object, points) + np.random.default_rng(seed).normal(
        0, noise_m, points.shape
    )
    normals = (normals @ T_base_object[:3, :3].T).astype(np.float32)
    top_point = np.array([*center[:2], box_max[2]])
    up_normal = np.array([0.0, 0.0, 1.0])
    return Selection(
        "s1", "o1", (), {}, points.astype(np.float32), normals, colors, measurements, top_point, up_normal
    )


def build_cube_selection(position_xy=(0.5, 0.0), yaw=0.0, colors=(200, 40, 40)):
    """Build the selection of a 40 mm cube on the table."""
    return build_selection(
        sample_box_surface((0.04, 0.04, 0.04), np.random.default_rng(1)), position_xy, yaw, colors
    )


def build_downward_pose(position_m, yaw=0.0):
    """Build a TCP pose that points down, rotated by `yaw` radians."""
    return make_transform(position_m, make_axis_rotation((0, 0, 1), yaw) @ R_DOWN)


def build_approach_proposal(primitive_name, T_base_tcp, unobserved_count=0, **request_fields):
    """Build a valid straight approach whose first `unobserved_count` waypoints are in unobserved space."""
    tcp_positions_m = T_base_tcp[:3, 3] - np.outer(np.linspace(0.15, 0, 51), T_base_tcp[:3, 2])
    home_q = load_shipped_arm("panda").home_q
    segment = PathSegment(
        "approach", np.tile(home_q, (51, 1)), tcp_positions_m, np.arange(51) < unobserved_count, 0.08
    )
    start_state = StartState(home_q, 0.08)
    path = PlannedPath((segment,), 0.012)
    return Proposal(
        "p1",
        MotionRequest(primitive_name, T_base_tcp, **request_fields),
        "agent",
        "o1",
        start_state,
        path,
        None,
        0.25,
    )


def apply_nudge(original_proposal, nudge):
    """Return a revision of `original_proposal` with `nudge` applied to its pose."""
    request = dataclasses.replace(
        original_proposal.request, T_base_tcp=nudge.apply_to_pose(original_proposal.request.T_base_tcp)
    )
    return dataclasses.replace(
        original_proposal, id="p1.1", request=request, T_base_original=original_proposal.request.T_base_tcp
    )


def build_table_points(*selections, point_count=100_000):
    """Return `point_count` obstacle points: those of `selections`, padded with table points."""
    table_points = np.random.default_rng(2).uniform((0.1, -0.5, -0.001), (0.9, 0.5, 0.001), (point_count, 3))
    points = np.vstack([*(selection.points for selection in selections), table_points])
    return points[:point_count].astype(np.float32)

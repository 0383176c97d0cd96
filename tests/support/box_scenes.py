"""Synthetic scenes of axis-aligned boxes, as point clouds, selections and depth frames."""

import functools

import numpy as np

from backend.collision.checker import get_collision_checker, solve_linear_move
from backend.collision.mesh_sdf import sample_mesh_surface
from backend.collision.obstacle_map import ObstacleMap
from backend.collision.obstacles import build_obstacle_set
from backend.collision.robot_model import get_collision_model
from backend.common.geometry import R_DOWN, make_look_at_transform, make_transform
from backend.config.cell import CellConfig, load_cell
from backend.devices.sensor_data import CameraIntrinsics, RgbdFrame
from backend.domain.proposal import PlannedPath, Proposal
from backend.domain.selection import ObjectMeasurements, Selection
from backend.robot.model import RobotModel, build_box_mesh


@functools.cache
def get_default_robot():
    """Return the cached robot model of the built-in cell."""
    return RobotModel(load_cell())


def build_robot(**cell_overrides):
    """Build a robot model from the built-in cell with top-level tables replaced."""
    return RobotModel(CellConfig.model_validate(load_cell().model_dump() | cell_overrides))


def build_top_down_pose(x, y, z):
    """Build a TCP pose that points down at (x, y, z), in meters."""
    return make_transform((x, y, z), R_DOWN)


def sample_box_points(box_min, box_max, spacing_m=0.003):
    """Sample points on the surface of a box, `spacing_m` apart."""
    return sample_mesh_surface(*build_box_mesh(box_min, box_max), spacing_m)


def build_cube_bounds(x, y, side_m=0.04, z=0.0):
    """Return the minimum and maximum corners of a cube whose base is centered on (x, y, z)."""
    return (x - side_m / 2, y - side_m / 2, z), (x + side_m / 2, y + side_m / 2, z + side_m)


def build_obstacle_map(robot, *boxes):
    """Build an obstacle map from the surface points of `boxes` that lie above the table."""
    obstacle_map = ObstacleMap(robot)
    for box in boxes:
        points = sample_box_points(*box)
        obstacle_map.add_points(points[points[:, 2] > 0.004])
    return obstacle_map


def build_checker(obstacle_map):
    """Build the collision checker of `obstacle_map`, without a target or attached object."""
    robot = obstacle_map.robot
    obstacles = build_obstacle_set(robot, obstacle_map.snapshot, None, None)
    return get_collision_checker(get_collision_model(robot), obstacles, None)


def build_box_selection(box):
    """Build the selection of a box given as its minimum and maximum corners."""
    box_min, box_max = np.array(box, float)
    points = sample_box_points(box_min, box_max)
    points = points[points[:, 2] > box_min[2] + 0.002]
    measurements = ObjectMeasurements(
        (box_min + box_max) / 2, box_max - box_min, 0.0, box_max[2], box_min[2], (200, 0, 0), "red", 0.0
    )
    up_normal = np.array([0.0, 0, 1])
    colors = np.zeros(points.shape, np.uint8)
    return Selection(
        "s1",
        "o1",
        (),
        {},
        points,
        np.tile(up_normal, (len(points), 1)),
        colors,
        measurements,
        box_max,
        up_normal,
    )


def solve_joint_configuration(robot, T_base_tcp):
    """Return the joint configuration at the end of a straight move from home to `T_base_tcp`."""
    joints, violation = solve_linear_move(get_collision_model(robot), robot.arm.home_q, T_base_tcp)
    assert violation is None
    return joints[-1]


def build_planned_proposal(request, start_state, path):
    """Build a proposal from a planner result, asserting that planning succeeded."""
    assert isinstance(path, PlannedPath), path
    return Proposal("p1", request, "agent", "o1", start_state, path, None, 0.25)


def render_depth_frame(*boxes, position_m=(1.1, 0.0, 0.7), camera_name="front", time_s=0.0):
    """Render noise-free depth of the table and `boxes`, with the arm at home and out of view."""
    intrinsics = CameraIntrinsics(420, 420, 159.5, 119.5)
    T_base_camera = make_look_at_transform(position_m, (0.52, 0, 0))
    v, u = np.indices((240, 320))
    rays = intrinsics.deproject_pixels(u, v, np.ones(u.shape)) @ T_base_camera[:3, :3].T
    depth_m = np.full(u.shape, np.inf)
    for box_min, box_max in (((-3, -3, -1), (3, 3, 0)), *boxes):
        slab_distances = (np.array([box_min, box_max])[:, None, None] - position_m) / rays
        entry_distances = slab_distances.min(axis=0).max(axis=-1)
        exit_distances = slab_distances.max(axis=0).min(axis=-1)
        depth_m = np.where(
            (entry_distances < exit_distances) & (entry_distances > 0),
            np.minimum(depth_m, entry_distances),
            depth_m,
        )
    depth = np.rint(np.where(np.isinf(depth_m), 0, depth_m) * 1000).astype(np.uint16)
    color = np.zeros((*u.shape, 3), np.uint8)
    return RgbdFrame(
        camera_name, time_s, color, depth, 0.001, intrinsics, T_base_camera, q=get_default_robot().arm.home_q
    )

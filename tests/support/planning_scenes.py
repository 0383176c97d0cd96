"""Shared requests, start states and assertions for tests of the planner and the primitives."""

import numpy as np

from backend.common.geometry import make_transform
from backend.domain.proposal import AttachedObject, MotionRequest, PlannedPath, StartState
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from tests.support.box_scenes import (
    build_box_selection,
    build_cube_bounds,
    build_obstacle_map,
    build_top_down_pose,
    get_default_robot,
    solve_joint_configuration,
)
from tests.support.mesh_oracle import MeshOracle

ROBOT = get_default_robot()
PLANNER = MotionPlanner(ROBOT, PRIMITIVES)
HOME_STATE = StartState(ROBOT.arm.home_q, 0.08)
CUBE = build_cube_bounds(0.5, -0.2)
BLOCK = build_cube_bounds(0.5, 0.2, 0.05)
GRASP_REQUEST = MotionRequest("grasp", build_top_down_pose(0.5, -0.2, 0.02), 0.07, "s1", contact_width_m=0.04)


def build_snapshot(*boxes):
    """Build an obstacle snapshot from boxes, each a pair of corners."""
    return build_obstacle_map(ROBOT, *boxes).snapshot


def plan_motion(request, start_state=HOME_STATE, obstacles=(), target=None):
    """Plan among the boxes in `obstacles`, with the box `target` selected."""
    selection = target and build_box_selection(target)
    return PLANNER.plan_motion(request, start_state, build_snapshot(*obstacles), selection)


def build_start_state(x, y, z, width_m=0.08):
    """Build the state of an empty gripper that points down at (x, y, z)."""
    return StartState(solve_joint_configuration(ROBOT, build_top_down_pose(x, y, z)), width_m)


def build_carrying_state(box=CUBE, T_base_grasp=GRASP_REQUEST.T_base_tcp, width_m=0.04):
    """Build the state after `box` was grasped at `T_base_grasp` and lifted by 150 mm."""
    q = solve_joint_configuration(ROBOT, make_transform((0, 0, 0.15)) @ T_base_grasp)
    return StartState(q, width_m, AttachedObject(build_box_selection(box), T_base_grasp, width_m))


def get_segment_names(path):
    """Return the names of the segments of `path`, which must not be a refusal."""
    assert isinstance(path, PlannedPath), path
    return [segment.name for segment in path.segments]


def assert_continuous(path, start_state):
    """Assert that the segments of `path` join `start_state` and each other, in small steps."""
    q = start_state.q
    for segment in path.segments:
        np.testing.assert_allclose(segment.joint_waypoints[0], q, atol=1e-9)
        assert np.abs(np.diff(segment.joint_waypoints, axis=0)).max(initial=0) <= 0.05
        q = segment.joint_waypoints[-1]


def assert_collision_free(segment, obstacles):
    """Assert with the mesh oracle that `segment` keeps 3 mm from the boxes in `obstacles`."""
    points = build_snapshot(*obstacles).points
    assert (
        min(MeshOracle(ROBOT).compute_clearances_m(segment.joint_waypoints, segment.width_m, points)) > 0.003
    )

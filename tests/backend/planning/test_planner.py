import math
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import Refusal
from backend.common.geometry import (
    compute_pose_error,
    flip_grasp,
)
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import (
    MotionRequest,
    PlannedPath,
)
from backend.domain.selection import DrawnShape
from tests.support.box_scenes import (
    build_box_selection,
    build_cube_bounds,
    build_planned_proposal,
    build_top_down_pose,
)
from tests.support.planning_scenes import (
    CUBE,
    GRASP_REQUEST,
    HOME_STATE,
    PLANNER,
    build_snapshot,
    build_start_state,
    plan_motion,
)

TRANSIT_OBSTACLE = build_cube_bounds(0.33, -0.03, 0.02, z=0.42)
CAMERA_OBSTACLE = ((0.555, -0.3, 0), (0.6, -0.1, 0.09))


@pytest.fixture(scope="module")
def proposal():
    return build_planned_proposal(
        GRASP_REQUEST, HOME_STATE, plan_motion(GRASP_REQUEST, obstacles=[CUBE], target=CUBE)
    )


def recheck_proposal(proposal, *obstacles, segment_index=0):
    return PLANNER.recheck_proposal(
        proposal, build_snapshot(*obstacles), build_box_selection(CUBE), segment_index
    )


def test_recheck_with_target_enlarged_by_noise_passes(proposal):
    assert recheck_proposal(proposal, ((0.472, -0.228, 0), (0.528, -0.172, 0.05))) is None


def test_recheck_with_new_obstacle_in_the_transit_is_refused(proposal):
    assert recheck_proposal(proposal, CUBE, TRANSIT_OBSTACLE).segment_name == "transit"


def test_recheck_ignores_segments_before_segment_index(proposal):
    assert recheck_proposal(proposal, CUBE, TRANSIT_OBSTACLE, segment_index=2) is None


def test_recheck_with_new_obstacle_beside_the_target_is_refused(proposal):
    refusal = recheck_proposal(proposal, CUBE, build_cube_bounds(0.5, -0.13, 0.05), segment_index=2)
    assert refusal.segment_name == "approach"


def test_recheck_does_not_depend_on_the_primitive_name(proposal):
    renamed_proposal = replace(proposal, request=replace(proposal.request, primitive_name="move"))
    assert recheck_proposal(renamed_proposal, CUBE) is None


def test_recheck_of_path_without_contact_spans_is_refused(proposal):
    segments = tuple(replace(segment, contact_spans=()) for segment in proposal.path.segments)
    version_1_proposal = replace(proposal, path=replace(proposal.path, segments=segments))
    assert recheck_proposal(version_1_proposal, CUBE).code == RefusalCode.NOT_CHECKED


@pytest.mark.parametrize(
    ("motion_request", "max_distance_m", "max_angle_deg"),
    [
        (replace(GRASP_REQUEST, T_base_tcp=build_top_down_pose(0.5, -0.2, 0.006)), 0.0051, 0),
        (MotionRequest("move", build_top_down_pose(0.4, 0.5, 0.3)), 0.052, 0),
        (MotionRequest("move", build_top_down_pose(0.76, 0.25, 0.35)), 0.081, 45),
    ],
)
def test_find_nearest_valid_pose_returns_a_valid_nearby_pose(motion_request, max_distance_m, max_angle_deg):
    snapshot = build_snapshot(CUBE)
    target = motion_request.target_id and build_box_selection(CUBE)
    assert isinstance(PLANNER.plan_motion(motion_request, HOME_STATE, snapshot, target), Refusal)
    T_base_valid = PLANNER.find_nearest_valid_pose(motion_request, HOME_STATE, snapshot, target)
    valid_request = replace(motion_request, T_base_tcp=T_base_valid)
    assert isinstance(PLANNER.plan_motion(valid_request, HOME_STATE, snapshot, target), PlannedPath)
    distance_m, angle_rad = compute_pose_error(T_base_valid, motion_request.T_base_tcp)
    assert distance_m <= max_distance_m
    assert math.degrees(angle_rad) <= max_angle_deg + 1e-6


def test_find_nearest_valid_pose_succeeds_for_most_unreachable_poses():
    positions_m = np.random.default_rng(0).uniform((0.6, -0.45, 0.05), (0.8, 0.45, 0.6), (80, 3))
    requests = [MotionRequest("move", build_top_down_pose(*position_m)) for position_m in positions_m]
    refused_requests = [request for request in requests if isinstance(plan_motion(request), Refusal)]
    snapshot = build_snapshot()
    success_count = sum(
        PLANNER.find_nearest_valid_pose(request, HOME_STATE, snapshot, None) is not None
        for request in refused_requests
    )
    assert success_count >= 0.9 * len(refused_requests) > 20


def test_check_gripper_with_obstacle_at_the_wrist_camera_names_that_part():
    refusal = PLANNER.check_gripper(
        GRASP_REQUEST, build_snapshot(CUBE, CAMERA_OBSTACLE), build_box_selection(CUBE)
    )
    assert refusal.part_name == "wrist camera"


def test_find_nearest_valid_pose_with_obstacle_at_the_wrist_camera_flips_the_grasp():
    T_base_valid = PLANNER.find_nearest_valid_pose(
        GRASP_REQUEST, HOME_STATE, build_snapshot(CUBE, CAMERA_OBSTACLE), build_box_selection(CUBE)
    )
    np.testing.assert_allclose(T_base_valid, flip_grasp(GRASP_REQUEST.T_base_tcp))


def test_plan_jog_without_depth_is_unobserved():
    assert PLANNER.plan_jog(
        build_start_state(0.5, 0, 0.3), build_top_down_pose(0.5, 0, 0.15), None
    ).enters_unobserved_space


def test_plan_jog_without_depth_avoids_drawn_shapes():
    glass = DrawnShape("glass", "cylinder", "obstacle", np.array([0.5, 0, 0.1]), np.full(3, 0.2))
    refusal = PLANNER.plan_jog(
        build_start_state(0.5, 0, 0.3), build_top_down_pose(0.5, 0, 0.15), None, (glass,)
    )
    assert refusal.code == RefusalCode.COLLISION

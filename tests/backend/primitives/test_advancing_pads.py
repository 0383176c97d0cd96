"""Checks and grasp sampling for the Robotiq 2F-85, whose pads advance as they close."""

from dataclasses import replace

import numpy as np
import pytest

from backend.collision.robot_model import get_collision_model
from backend.common.errors import Refusal
from backend.common.geometry import transform_points
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest, PlannedPath, StartState
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from backend.sampling.grasp_assessment import assess_grasp
from backend.sampling.grasps import sample_grasp_requests
from tests.support.box_scenes import (
    build_box_selection,
    build_obstacle_map,
    build_robot,
    build_top_down_pose,
    solve_joint_configuration,
)

ROBOT = build_robot(gripper={"model": "robotiq_2f85"})
PLANNER = MotionPlanner(ROBOT, PRIMITIVES)
WIDE_BOX = (0.45, -0.035, 0.0), (0.55, 0.035, 0.03)  # the pads stop 8 mm short of their full advance


def build_selection():
    selection = build_box_selection(WIDE_BOX)
    coordinates = (selection.points - np.mean(WIDE_BOX, axis=0)) / np.ptp(WIDE_BOX, axis=0)
    return replace(selection, normals=np.eye(3)[np.abs(coordinates).argmax(axis=1)] * np.sign(coordinates))


SELECTION = build_selection()


def plan_motion(request, start_state, *obstacles):
    return PLANNER.plan_motion(request, start_state, build_obstacle_map(ROBOT, *obstacles).snapshot, None)


def build_pose(closed_tip_height_m):
    return build_top_down_pose(0.5, 0, closed_tip_height_m + ROBOT.fingertip_offset_m)


@pytest.mark.parametrize("has_arm", [True, False])
def test_grasp_whose_pads_would_reach_table_without_object_is_refused(has_arm):
    snapshot = build_obstacle_map(ROBOT, WIDE_BOX).snapshot

    def plan_grasp(closed_tip_height_m):
        request = MotionRequest("grasp", build_pose(closed_tip_height_m), 0.085, "s1", contact_width_m=0.07)
        if has_arm:
            return PLANNER.plan_motion(request, StartState(ROBOT.arm.home_q, 0.085), snapshot, SELECTION)
        return PLANNER.check_gripper(request, snapshot, SELECTION)

    refusal = plan_grasp(-0.002)
    assert (refusal.code, refusal.segment_name) == (RefusalCode.TABLE, "grip")
    assert not isinstance(plan_grasp(0.003), Refusal)


def test_width_change_above_table_is_checked_up_to_its_final_width():
    T_base_tcp = build_pose(-0.004)
    start_state = StartState(solve_joint_configuration(ROBOT, T_base_tcp), 0.085)
    assert isinstance(plan_motion(MotionRequest("gripper", T_base_tcp, 0.07), start_state), PlannedPath)
    assert plan_motion(MotionRequest("gripper", T_base_tcp, 0.04), start_state).code == RefusalCode.TABLE


@pytest.mark.parametrize(("half_width_m", "is_refused"), [(0.08, True), (0.015, False)])
def test_grip_without_target_is_refused_only_above_surface_wider_than_gripper(half_width_m, is_refused):
    box = (0.45, -half_width_m, 0.0), (0.55, half_width_m, 0.04)
    T_base_tcp = build_pose(0.031)
    start_state = StartState(solve_joint_configuration(ROBOT, T_base_tcp), 0.085)
    result = plan_motion(MotionRequest("gripper", T_base_tcp, 0.0), start_state, box)
    assert (isinstance(result, Refusal) and "advance" in result.cause) == is_refused
    assert isinstance(result, PlannedPath) != is_refused


def test_opening_toward_obstacle_beside_knuckle_is_refused():
    T_base_tcp = build_pose(0.05)
    start_state = StartState(solve_joint_configuration(ROBOT, T_base_tcp), 0.0)
    shelf = (0.48, 0.073, 0.1), (0.52, 0.09, 0.11)  # above the fingers
    refusal = plan_motion(MotionRequest("gripper", T_base_tcp, 0.085), start_state, shelf)
    assert refusal.code == RefusalCode.COLLISION
    assert "outer finger" in refusal.part_name


def test_grasp_is_slow_where_only_a_knuckle_nears_unobserved_space():
    hidden_min_m, hidden_max_m = (0.485, 0.078, 0.1), (0.515, 0.1, 0.13)
    clear_boxes = []
    for axis in range(3):  # Six half-spaces cover all but the hidden box.
        is_axis = np.arange(3) == axis
        clear_boxes += [
            {
                "name": f"below {axis}",
                "min_m": [-2] * 3,
                "max_m": np.where(is_axis, hidden_min_m, 2).tolist(),
            },
            {
                "name": f"above {axis}",
                "min_m": np.where(is_axis, hidden_max_m, -2).tolist(),
                "max_m": [2] * 3,
            },
        ]
    robot = build_robot(gripper={"model": "robotiq_2f85"}, clear=clear_boxes)
    request = MotionRequest("grasp", build_pose(0.012), 0.085, SELECTION.id)
    start_state = StartState(solve_joint_configuration(robot, build_pose(0.25)), 0.085)
    snapshot = build_obstacle_map(robot, WIDE_BOX).snapshot
    path = MotionPlanner(robot, PRIMITIVES).plan_motion(request, start_state, snapshot, SELECTION)
    assert next(segment for segment in path.segments if segment.name == "approach").unobserved_mask.any()


def test_assess_grasp_measures_overlap_where_pads_stop():
    assert assess_grasp(ROBOT, SELECTION, build_pose(0.012), 0.085).overlap_m == pytest.approx(
        0.01, abs=0.0015
    )
    assert assess_grasp(ROBOT, SELECTION, build_pose(0.024), 0.085).overlap_m == 0


def test_sampled_grasps_overlap_wide_box_and_keep_closed_pads_above_table():
    requests = sample_grasp_requests(ROBOT, SELECTION, np.empty((0, 3), np.float32))
    for request in requests:
        tip_m = request.T_base_tcp[:3] @ (0, 0, ROBOT.fingertip_offset_m, 1)
        assert tip_m[2] > 0.001
    assert assess_grasp(ROBOT, SELECTION, requests[0].T_base_tcp, requests[0].width_m).overlap_m > 0.012


@pytest.mark.parametrize("width_m", [0.0, 0.085])
def test_self_filter_geometry_contains_every_part_but_not_space_between_pads(width_m):
    model = get_collision_model(ROBOT)
    q = ROBOT.arm.home_q
    poses = ROBOT.compute_link_poses(q, width_m)
    parts = [part for part in ROBOT.parts if part.link_index >= ROBOT.hand_link_index]
    points = np.concatenate([transform_points(poses[part.link_index], part.vertices) for part in parts])
    link_frames = model.compute_kinematics(q[None], width_m).link_frames[0]
    assert model.contains_points(link_frames, points, 0.003).all()
    assert model.contains_points(link_frames, ROBOT.compute_tcp_pose(q)[None, :3, 3], 0.003)[0] == (
        width_m == 0
    )

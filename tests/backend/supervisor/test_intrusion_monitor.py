from dataclasses import replace

import pytest

from app.core.application_core import open_core
from backend.collision.obstacle_map import ObstacleMap
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from backend.domain.proposal import AttachedObject, MotionRequest, StartState
from backend.supervisor.intrusion_monitor import IntrusionMonitor
from tests.support.box_scenes import (
    build_box_selection,
    build_cube_bounds,
    build_planned_proposal,
    build_top_down_pose,
    render_depth_frame,
    solve_joint_configuration,
)
from tests.support.lift_scenes import build_snapshot, render_views, translate_box
from tests.support.planning_scenes import PLANNER, ROBOT, build_start_state
from tests.support.watch_trials import DEPTH_REFUSAL_CODES, run_intrusion_trial, run_undisturbed_task

KNOWN_OBSTACLE = ((0.53, -0.03, 0), (0.57, 0.03, 0.1))  # 20 mm from the fingers' path
HUMAN_HAND = ((0.46, 0.05, 0.08), (0.55, 0.2, 0.11))
CUBE = build_cube_bounds(0.5, 0)
UNSELECTED_PART = ((0.52, -0.03, 0), (0.58, 0.03, 0.13))  # passes within 20 mm of the hand


def build_monitor(*boxes, **camera_fields):
    obstacle_map = ObstacleMap(ROBOT)
    obstacle_map.integrate_frames([render_depth_frame(*boxes, **camera_fields)])
    start_state = build_start_state(0.5, -0.2, 0.1)
    request = MotionRequest("move", build_top_down_pose(0.5, 0.15, 0.1), is_straight=True)
    path = PLANNER.plan_motion(request, start_state, obstacle_map.snapshot, None)
    return IntrusionMonitor(
        ROBOT, obstacle_map.snapshot, build_planned_proposal(request, start_state, path), None
    )


def check_new_box(box, waypoint_index=0):
    frame = render_depth_frame(KNOWN_OBSTACLE, box)
    return build_monitor(KNOWN_OBSTACLE).check_frames([frame], 0, waypoint_index, None)


def test_intrusion_monitor_reports_new_obstacle_in_the_remaining_path():
    refusal = check_new_box(HUMAN_HAND)
    assert (refusal.code, refusal.segment_name) == (RefusalCode.INTRUSION, "move")
    assert 0.05 <= refusal.position_m[1] <= 0.2


def test_intrusion_monitor_ignores_known_and_distant_obstacles():
    assert check_new_box(build_cube_bounds(0.7, 0.1, 0.06)) is None


def test_intrusion_monitor_ignores_missed_edge_of_mapped_obstacle_beside_the_path():
    assert check_new_box(((0.525, -0.03, 0.1), (0.57, 0.03, 0.12))) is None


def test_intrusion_monitor_ignores_obstacle_that_the_arm_has_passed():
    box = build_cube_bounds(0.5, -0.15, 0.05, z=0.08)
    assert check_new_box(box).code == RefusalCode.INTRUSION
    assert check_new_box(box, waypoint_index=100) is None


def test_intrusion_monitor_ignores_outlier_pixels():
    frame = render_depth_frame()
    frame.depth[::7, ::5] -= 130
    frame.depth[100:103, 200:203] -= 130
    assert build_monitor().check_frames([frame], 0, 0, None) is None


def test_intrusion_monitor_reports_hidden_side_of_mapped_obstacle_as_collision():
    monitor = build_monitor(((0.528, -0.05, 0), (0.538, 0.05, 0.125)), position_m=(1.3, 0.001, 0.12))
    hidden_body = ((0.503, -0.03, 0), (0.538, 0.03, 0.11))
    frame = render_depth_frame(hidden_body, position_m=(0.5, 0.7, 0.6), camera_name="side")
    assert monitor.check_frames([frame], 0, 0, None).code == RefusalCode.COLLISION


def test_intrusion_monitor_reports_swung_object_in_its_own_path_as_attached_changed():
    bar = ((0.485, -0.015, 0.005), (0.7, 0.015, 0.035))
    raised_bar = ((0.58, -0.015, 0.12), (0.67, 0.015, 0.165))
    assert check_lift([bar], [bar], raised_bar, is_visible=False).code == RefusalCode.ATTACHED_CHANGED


def check_lift(boxes_before, lifted_boxes, *new_boxes, is_visible=True):
    """Check a frame in which the gripper has lifted the first of `lifted_boxes` by 60 mm of 120 mm."""
    snapshot = build_snapshot(*boxes_before)
    T_base_grasp = build_top_down_pose(0.5, 0, 0.02)
    attached_object = AttachedObject(build_box_selection(lifted_boxes[0]), T_base_grasp, 0.04)
    start_state = StartState(solve_joint_configuration(ROBOT, T_base_grasp), 0.04, attached_object)
    request = MotionRequest("move", build_top_down_pose(0.5, 0, 0.14), is_straight=True)
    path = PLANNER.plan_motion(request, start_state, build_snapshot(), None)
    monitor = IntrusionMonitor(ROBOT, snapshot, build_planned_proposal(request, start_state, path), None)
    frames = render_views(
        *(translate_box(box, (0, 0, 0.06)) for box in lifted_boxes if is_visible), *new_boxes
    )
    q = solve_joint_configuration(ROBOT, build_top_down_pose(0.5, 0, 0.08))
    return monitor.check_frames([replace(frame, q=q) for frame in frames], 0, 0, attached_object)


def test_intrusion_monitor_ignores_unselected_part_that_moves_with_the_attached_object():
    assert check_lift([CUBE, UNSELECTED_PART], [CUBE, UNSELECTED_PART]) is None


def test_intrusion_monitor_reports_new_obstacle_next_to_the_attached_object():
    intruder = translate_box(UNSELECTED_PART, (0, 0, 0.06))
    assert check_lift([CUBE], [CUBE], intruder).code == RefusalCode.INTRUSION


@pytest.fixture(scope="module")
def core():
    with open_core(load_cell(), approval_mode="auto") as core:
        yield core


def test_intrusion_in_simulation_stops_the_arm_before_contact(core):
    trial_result = run_intrusion_trial(core, 0)
    assert trial_result.stop_delay_s <= 0.3
    assert not trial_result.had_contact


def test_task_on_noisy_depth_has_no_false_stop(core):
    execution_results = run_undisturbed_task(core, 0)
    assert len(execution_results) >= 2
    assert not {result.refusal.code for result in execution_results if result.refusal} & set(
        DEPTH_REFUSAL_CODES
    )

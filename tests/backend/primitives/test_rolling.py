"""The fitted wall of a plate, and the planned lift and placement that keep it level."""

import functools
import math
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import Refusal
from backend.common.geometry import compute_pose_error, invert_transform, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import AttachedObject, MotionRequest, RestingGrasp, StartState
from backend.perception.objects.dish import fit_dish
from backend.sampling.grasp_assessment import assess_grasp
from backend.sampling.options import PlacementOptions
from backend.sampling.pivoting_placements import sample_rolling_requests
from tests.support.box_scenes import sample_box_points
from tests.support.grasp_scenes import select_at_point
from tests.support.perception_scenes import ROBOT, observe_scene

PLATE = {"shape": "bowl", "size_m": (0.2, 0.2, 0.025), "wall_m": 0.005}
WALL_SLOPE_DEG = math.degrees(math.atan2(0.025, 0.038))


@functools.cache
def plan_plate_grasp():
    """Return the service, the plate, the mat beside it and the best grasp of the plate."""
    mat = {"size_m": (0.24, 0.24, 0.01), "colour": "green", "fixed": True, "position_m": (0.5, 0.27)}
    scene = observe_scene(plate=PLATE, mat=mat)
    service, plate = select_at_point(scene, (0.5, 0.08, 0.017))
    return service, plate, scene.select_object("mat"), service.offer_grasps(plate.id, "agent").candidates[0]


def test_fit_dish_of_plate_measures_its_wall():
    dish = fit_dish(plan_plate_grasp()[1])
    assert dish.center_m == pytest.approx((0.5, 0), abs=0.004)
    assert dish.radius_m == pytest.approx(0.1, abs=0.004)
    assert math.degrees(math.atan(dish.slope)) == pytest.approx(WALL_SLOPE_DEG, abs=4)


def test_fit_dish_of_tilted_plate_keeps_its_center():
    plate = plan_plate_grasp()[1]
    points = plate.points.copy()
    points[:, 2] += points[:, 1] * math.tan(math.radians(2))
    assert fit_dish(replace(plate, points=points)).center_m == pytest.approx(
        fit_dish(plate).center_m, abs=0.002
    )


def test_fit_dish_measures_heights_from_the_support_that_the_camera_sees():
    plate = plan_plate_grasp()[1]
    T_biased_true = make_transform((0, 0, -0.003))
    biased_plate = replace(
        plate,
        points=transform_points(T_biased_true, plate.points),
        depth_crops=tuple(crop.transform(T_biased_true) for crop in plate.depth_crops),
    )
    assert fit_dish(biased_plate).rim_z_m == pytest.approx(fit_dish(plate).rim_z_m, abs=0.001)


def test_assess_grasp_with_rim_beside_both_fingers_finds_no_pinch():
    _, plate, _, grasp = plan_plate_grasp()
    T_base_tcp, width_m = grasp.request.T_base_tcp, grasp.request.width_m
    inward_axis = T_base_tcp[:3, 1] * np.sign(T_base_tcp[2, 1])
    assert assess_grasp(ROBOT, plate, T_base_tcp, width_m).rim_pinch
    assert not assess_grasp(ROBOT, plate, make_transform(inward_axis * 0.025) @ T_base_tcp, width_m).rim_pinch


def test_fit_dish_of_flat_slab_is_none():
    assert fit_dish(plan_plate_grasp()[2]) is None


def test_lift_of_plate_ends_with_pads_parallel_to_its_wall():
    lift = plan_plate_grasp()[3].path.segments[-1]
    closing_axis = ROBOT.compute_tcp_pose(lift.joint_waypoints[-1])[:3, 1]
    assert math.degrees(math.acos(abs(closing_axis[2]))) == pytest.approx(WALL_SLOPE_DEG, abs=4)


def test_lift_of_plate_too_short_for_its_roll_is_refused():
    service, _, _, grasp = plan_plate_grasp()
    proposal = service.create_proposal(replace(grasp.request, distance_m=0.02), "agent")
    assert (proposal.refusal.code, proposal.refusal.segment_name) == (RefusalCode.UNSTABLE_GRASP, "lift")


def build_lifted_state(selection):
    """Return the state after the best grasp has rolled `selection`, which stands for the plate, level."""
    grasp = plan_plate_grasp()[3]
    lift = grasp.path.segments[-1]
    resting_grasp = RestingGrasp(grasp.request.T_base_tcp, 0.012)
    T_base_level = resting_grasp.T_base_tcp @ lift.T_grasp_pivoted
    attached_object = AttachedObject(selection, T_base_level, 0.003, resting_grasp=resting_grasp)
    return StartState(lift.joint_waypoints[-1], 0.003, attached_object)


@pytest.mark.parametrize("has_payload", [False, True])
def test_move_home_with_plate_is_refused_only_with_payload(has_payload):
    service, plate, _, _ = plan_plate_grasp()
    payload_points = sample_box_points((0.49, -0.01, 0.005), (0.51, 0.01, 0.025)).astype(np.float32)
    selection = replace(plate, payload_points=payload_points if has_payload else None).with_payload
    request = MotionRequest("joints", ROBOT.compute_tcp_pose(ROBOT.arm.home_q), q=ROBOT.arm.home_q)
    snapshot = service.world_model.obstacle_snapshot
    plan_result = service.planner.plan_motion(request, build_lifted_state(selection), snapshot, None)
    assert isinstance(plan_result, Refusal) == has_payload


def test_placement_of_plate_rolls_under_guard_from_level_to_its_resting_grasp():
    service, plate, mat, grasp = plan_plate_grasp()
    T_base_grip = grasp.request.T_base_tcp
    start_state = build_lifted_state(plate)
    attached_object = start_state.attached_object
    snapshot = service.world_model.obstacle_snapshot
    request = sample_rolling_requests(ROBOT, attached_object, mat, snapshot.points, PlacementOptions())[0]
    path = service.planner.plan_motion(request, start_state, snapshot, mat)
    (place,) = (segment for segment in path.segments if segment.gripper_action == "release")
    T_base_first, T_base_goal = map(ROBOT.compute_tcp_pose, place.joint_waypoints[[0, place.goal_index]])
    assert place.guard is not None
    assert (T_base_first @ invert_transform(attached_object.T_base_tcp))[2, 2] > np.cos(np.radians(1))
    assert (T_base_goal @ invert_transform(T_base_grip))[2, 2] > np.cos(np.radians(1))
    assert compute_pose_error(T_base_goal, request.T_base_tcp)[0] < 0.002

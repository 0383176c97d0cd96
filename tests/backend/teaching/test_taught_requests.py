"""Adaptation of taught poses to other colors and sizes, and lookup among many."""

import dataclasses

import numpy as np
import pytest

from backend.common.geometry import invert_transform, transform_points
from backend.domain.proposal import AttachedObject
from backend.teaching.taught_pose import create_taught_pose
from backend.teaching.taught_requests import MAX_OFFERED_POSES, build_taught_requests
from tests.support.matching_scenes import observe_object
from tests.support.sample_data import (
    build_approach_proposal,
    build_downward_pose,
    build_selection,
    sample_box_surface,
)
from tests.support.teaching_samples import ROBOT, build_bar_selection, build_tabletop_pose, build_taught_grasp
from tests.support.urdf_samples import get_shipped_robot

BLUE_RGB = (45, 100, 210)


def resize_selection(selection, scale):
    """Scale a selection that was built at (0.5, 0) without yaw about the center of its base."""
    origin_m = np.array([0.5, 0, 0])
    measurements = dataclasses.replace(
        selection.measurements,
        center_m=origin_m + (selection.measurements.center_m - origin_m) * scale,
        extent_m=selection.measurements.extent_m * scale,
    )
    points = (origin_m + (selection.points - origin_m) * scale).astype(np.float32)
    return dataclasses.replace(selection, points=points, measurements=measurements)


def find_grasps(taught_poses, target):
    return build_taught_requests(ROBOT, taught_poses, "grasp", target, None, "")


@pytest.mark.parametrize("scale", [0.75, 0.87, 1.15, 1.25, (1.2, 1, 1), (0.8, 1, 1), (1, 1, 1.22)])
@pytest.mark.parametrize("color", [(220, 190, 40), BLUE_RGB, (238, 238, 238)])
def test_taught_grasp_on_resized_bar_is_adapted_to_mark(scale, color):
    target = resize_selection(build_bar_selection(seed=3, color=color), scale)
    (request,) = find_grasps([build_taught_grasp()], target)
    expected_position_m = np.add((0.5, 0, 0), np.multiply((0.04, 0, 0.015), scale))
    expected_position_m[2] = max(expected_position_m[2], 0.015)  # The fingertips must clear the table.
    assert request.T_base_tcp[:3, 3] == pytest.approx(expected_position_m, abs=0.003)
    assert request.adaptation
    assert request.label.startswith("adapted")


@pytest.mark.parametrize("seed", range(1, 5))
def test_taught_grasp_on_recolored_bar_has_one_unscaled_match(seed):
    (request,) = find_grasps(
        [build_taught_grasp()], build_bar_selection((0.4, 0.1), seed, seed, color=BLUE_RGB)
    )
    expected_position_m = transform_points(build_tabletop_pose((0.4, 0.1), seed), np.array([0.04, 0, 0.015]))
    assert request.T_base_tcp[:3, 3] == pytest.approx(expected_position_m, abs=0.003)
    assert (request.adaptation, request.width_m) == ("another color", 0.06)


def test_taught_grasp_on_larger_bar_keeps_finger_clearance():
    taught_pose = dataclasses.replace(build_taught_grasp(), width_m=0.05, contact_width_m=0.03)
    (request,) = find_grasps([taught_pose], resize_selection(build_bar_selection(seed=1), 1.25))
    assert request.contact_width_m == pytest.approx(0.0375, abs=0.001)
    assert request.width_m - request.contact_width_m == pytest.approx(0.02)


def test_taught_grasp_on_object_of_unobserved_extent_is_not_resized():
    target = resize_selection(build_bar_selection(seed=1), 0.75)
    measurements = dataclasses.replace(target.measurements, unobserved_direction=np.array([1.0, 0, 0]))
    assert find_grasps([build_taught_grasp()], dataclasses.replace(target, measurements=measurements)) == []


def test_lookup_among_many_similar_poses_ranks_oldest_exact_match_first():
    exact_pose = build_taught_grasp()
    recolored_template = build_taught_grasp(build_bar_selection(color=BLUE_RGB)).target_template
    other_poses = [
        dataclasses.replace(exact_pose, id=f"other{index}", target_template=recolored_template)
        for index in range(199)
    ]
    requests = find_grasps([exact_pose, *other_poses], build_bar_selection(seed=1))
    assert [request.taught_pose_id for request in requests[:2]] == [exact_pose.id, "other198"]
    assert len(requests) == MAX_OFFERED_POSES


@pytest.mark.parametrize(("bar_scale", "post_scale"), [(1.25, 1), (0.75, 1), (1, 1.25), (0.8, 1.2)])
def test_taught_placement_with_resized_objects_keeps_mark_above_post(bar_scale, post_scale):
    post = build_selection(sample_box_surface((0.04, 0.04, 0.06), np.random.default_rng(1)))
    T_base_grasp = build_downward_pose((0.5, 0, 0.015))
    proposal = build_approach_proposal("place", build_downward_pose((0.46, 0, 0.075)))
    pose = create_taught_pose(
        ROBOT, proposal, post, AttachedObject(build_bar_selection(), T_base_grasp, 0.03), ""
    )
    attached_bar = AttachedObject(
        resize_selection(build_bar_selection(seed=2), bar_scale), T_base_grasp, 0.03
    )
    requests = build_taught_requests(
        ROBOT, [pose], "place", resize_selection(post, post_scale), attached_bar, ""
    )
    assert len(requests) == 4
    for request in requests:
        point_below_mark_m = transform_points(
            request.T_base_tcp @ invert_transform(T_base_grasp), np.array([0.5 + 0.04 * bar_scale, 0, 0])
        )
        assert point_below_mark_m == pytest.approx((0.5, 0, 0.06 * post_scale), abs=0.003)


def test_taught_grasp_with_stereo_depth_matches_only_its_own_kind():
    kinds = ("cube", "can", "ball", "carton", "bin", "tin")
    targets = {kind: observe_object(kind, "25% larger, recolored", 1).selection for kind in kinds}
    for kind in kinds:
        taught_pose = build_taught_grasp(observe_object(kind, "taught", 0).selection)
        assert [other for other, target in targets.items() if find_grasps([taught_pose], target)] == [kind]


def test_taught_grasp_with_other_gripper_is_adapted_and_keeps_fingertips_above_table():
    robot = get_shipped_robot("ur5")
    taught_pose = build_taught_grasp(T_base_tcp=build_downward_pose((0.54, 0, 0.011)))
    (request,) = build_taught_requests(robot, [taught_pose], "grasp", build_bar_selection(seed=1), None, "")
    assert request.adaptation == "taught with franka_hand"
    assert "arm and gripper changed" in request.label
    assert request.T_base_tcp[2, 3] - robot.fingertip_offset_m == pytest.approx(0.004)


def test_taught_grasp_of_present_gripper_precedes_newer_ones_of_another():
    robot = get_shipped_robot("ur5")
    proposal = build_approach_proposal("grasp", build_downward_pose((0.5, 0, 0.02)), width_m=0.085)
    own_pose = create_taught_pose(robot, proposal, build_bar_selection(seed=2), None, "")
    poses = [own_pose, *(build_taught_grasp() for _ in range(8))]
    request = build_taught_requests(robot, poses, "grasp", build_bar_selection(), None, "")[0]
    assert (request.taught_pose_id, request.adaptation, request.width_m) == (own_pose.id, "", 0.085)

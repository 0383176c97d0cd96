"""Grasp state estimator."""

from dataclasses import replace

import numpy as np
import pytest

from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import AttachedObject, MotionRequest
from backend.supervisor import grasp_state
from backend.supervisor.grasp_state import GraspStateEstimator, infer_attached_object
from tests.support.box_scenes import build_box_selection, build_cube_bounds
from tests.support.fake_cell import FakeCell, build_stationary_segment, get_default_robot

REQUEST = MotionRequest("grasp", np.eye(4))


@pytest.fixture
def world_model():
    return FakeCell().world_model


def create_estimator(world_model, attached_width_m=None, is_supported=False):
    if attached_width_m:
        world_model.set_attached_object(AttachedObject(None, np.eye(4), attached_width_m, is_supported))
    return GraspStateEstimator(world_model, [].append)


@pytest.mark.parametrize(("width_m", "is_attached"), [(0.0005, False), (0.04, True), (0.079, False)])
def test_infer_attached_object_only_partly_closed_fingers_hold_object(width_m, is_attached):
    robot = get_default_robot()
    assert (infer_attached_object(robot, robot.arm.home_q, width_m) is not None) == is_attached


def test_record_grip_on_object_attaches_supported_object(world_model):
    estimator = create_estimator(world_model)
    assert estimator.record_grip(REQUEST, None, np.eye(4), 0.04) is None
    attached_object = world_model.attached_object
    assert (estimator.grasp_state, attached_object.width_m, attached_object.is_supported) == (
        "held",
        0.04,
        True,
    )


def test_record_grip_fully_closed_returns_empty_grasp(world_model):
    estimator = create_estimator(world_model)
    assert estimator.record_grip(REQUEST, None, np.eye(4), 0.0).code == RefusalCode.EMPTY_GRASP
    assert (estimator.grasp_state, world_model.attached_object) == ("empty", None)


def test_record_release_with_object_detaches_it(world_model):
    estimator = create_estimator(world_model, 0.04)
    estimator.record_release(0.06)
    assert (estimator.grasp_state, world_model.attached_object) == ("released", None)


@pytest.mark.parametrize(("grasp_width_m", "width_m"), [(0.04, 0.029), (0.008, 0.004), (None, 0.0)])
def test_detect_slip_within_either_threshold_or_without_object_returns_none(
    world_model, grasp_width_m, width_m
):
    assert create_estimator(world_model, grasp_width_m).detect_slip(width_m) is None


@pytest.mark.parametrize(
    ("is_supported", "width_m", "is_uncertain"),
    [(False, 0.036, True), (False, 0.038, False), (True, 0.036, False)],
)
def test_detect_slip_after_small_narrowing_distrusts_pose_of_lifted_object(
    world_model, is_supported, width_m, is_uncertain
):
    assert create_estimator(world_model, 0.04, is_supported).detect_slip(width_m) is None
    assert world_model.attached_object.is_pose_uncertain == is_uncertain


@pytest.mark.parametrize("is_supported", [False, True])
def test_record_unplanned_contact_distrusts_pose_of_lifted_object(world_model, is_supported):
    create_estimator(world_model, 0.04, is_supported).record_unplanned_contact()
    assert world_model.attached_object.is_pose_uncertain != is_supported


def test_detect_slip_beyond_both_thresholds_keeps_object_at_new_width(world_model):
    estimator = create_estimator(world_model, 0.04)
    assert estimator.detect_slip(0.027).code == RefusalCode.SLIPPED
    assert (estimator.grasp_state, world_model.attached_object.width_m) == ("slipped", 0.027)


@pytest.mark.parametrize(("cavity_depth_m", "expected_code"), [(0.03, None), (0.0, RefusalCode.SLIPPED)])
def test_detect_slip_in_first_lift_allows_only_container_wall_to_align(
    world_model, cavity_depth_m, expected_code
):
    target = build_box_selection(build_cube_bounds(0.5, 0))
    target = replace(target, measurements=replace(target.measurements, cavity_depth_m=cavity_depth_m))
    estimator = create_estimator(world_model)
    estimator.record_grip(REQUEST, target, np.eye(4), 0.011)
    refusal = estimator.detect_slip(0.005)
    assert (refusal and refusal.code) == expected_code


def test_detect_slip_fully_closed_detaches_thin_object(world_model):
    assert create_estimator(world_model, 0.003).detect_slip(0.0).code == RefusalCode.SLIPPED
    assert world_model.attached_object is None


@pytest.mark.parametrize(
    ("segment_fields", "was_supported", "has_guard_contact", "expected_support"),
    [
        ({"seeks_support": True}, False, True, True),
        ({"seeks_support": True}, False, False, False),
        ({"keeps_support": True}, True, False, False),
        ({"keeps_support": True, "seeks_support": True}, True, True, False),
        ({"keeps_support": True}, False, True, False),
        ({"name": "place"}, True, True, False),
    ],
)
def test_update_support_after_segment_follows_its_fields(
    world_model, segment_fields, was_supported, has_guard_contact, expected_support
):
    estimator = create_estimator(world_model, 0.04, was_supported)
    estimator.update_support(build_stationary_segment(**segment_fields), has_guard_contact)
    assert world_model.attached_object.is_supported == expected_support


def test_update_swing_of_unknown_object_keeps_grasp_pose(world_model):
    estimator = create_estimator(world_model, 0.004)
    attached_object = world_model.attached_object
    estimator.update_swing(make_transform((0, 0, 0.1)), 0.004)
    assert world_model.attached_object is attached_object


def test_update_swing_of_rotated_object_stores_corrected_pose(world_model, monkeypatch):
    estimator = create_estimator(world_model, 0.004)
    T_rotated = make_transform(rotation=make_axis_rotation((1, 0, 0), 0.3))
    rotated_object = replace(world_model.attached_object, T_base_tcp=T_rotated)
    monkeypatch.setattr(grasp_state, "compensate_swing", lambda *_: rotated_object)
    estimator.update_swing(make_transform((0, 0, 0.1)), 0.004)
    assert world_model.attached_object is rotated_object

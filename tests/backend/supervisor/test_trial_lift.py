"""Lifts whose measured load the grip can or cannot hold, on the simulated cell."""

import math

import pytest

from backend.common.geometry import R_DOWN, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from backend.supervisor.trial_lift import TrialLift
from tests.support.contact_harness import LIMIT_N, open_contact_harness

BAR = {"size_m": (0.24, 0.03, 0.03), "mass_kg": 0.9}
PLATE = {"shape": "bowl", "size_m": (0.2, 0.2, 0.025), "wall_m": 0.005}


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    with open_contact_harness(tmp_path_factory.mktemp("user")) as contact_harness:
        yield contact_harness


def get_tilt_deg(harness):
    return math.degrees(math.acos(min(harness.ground_truth.get_object_pose("part")[2, 2], 1.0)))


def grasp_bar_at(harness, x_m, **request_fields):
    T_base_tcp = make_transform((x_m, 0, 0.015), R_DOWN)
    request = MotionRequest("grasp", T_base_tcp, 0.06, harness.select_object("part").id, **request_fields)
    return harness.execute(harness.proposal_service.create_proposal(request, "agent"))


def offer_best_grasp(harness):
    harness.proposal_service.world_model.capture_observation()
    return harness.proposal_service.offer_grasps(harness.select_object("part").id, "agent").candidates[0]


def assert_rests_unharmed(harness):
    assert harness.ground_truth.get_object_pose("part")[2, 3] < 0.001
    assert get_tilt_deg(harness) < 1
    assert harness.ground_truth.get_safety_metrics().drops == ()
    assert harness.true_peak_n < LIMIT_N
    assert harness.supervisor.stop_reason is None


@pytest.mark.slow
def test_lift_of_heavy_bar_by_its_end_sets_it_down_and_keeps_its_weighing(harness):
    harness.reset_with_part(**BAR)
    result = grasp_bar_at(harness, 0.4)
    assert (result.refusal.code, result.grasp_state) == (RefusalCode.UNSTABLE_GRASP, "released")
    assert result.refusal.position_m[2] < 0.015 + 0.02
    assert_rests_unharmed(harness)
    harness.proposal_service.world_model.capture_observation()
    weighing = harness.select_object("part").weighing
    assert weighing.mass_kg == pytest.approx(BAR["mass_kg"], rel=0.25)
    assert weighing.center_m == pytest.approx((0.5, 0), abs=0.02)


def test_separate_lift_of_heavy_bar_by_its_end_sets_it_down_and_keeps_the_grip(harness):
    harness.reset_with_part(**BAR)
    assert grasp_bar_at(harness, 0.4, distance_m=0).is_completed
    result = harness.execute_step(0, 0, 0.1)
    assert (result.refusal.code, result.grasp_state) == (RefusalCode.UNSTABLE_GRASP, "held")
    assert result.attached_object.is_supported
    assert_rests_unharmed(harness)


def test_depth_loss_while_heavy_bar_is_set_down_stops_the_arm_and_keeps_the_grip(harness, monkeypatch):
    harness.reset_with_part(**BAR)
    recover = TrialLift.recover

    def recover_without_depth(trial_lift, refusal):
        for camera in harness.core.devices.cameras.values():
            monkeypatch.setattr(camera, "get_latest_frame", lambda: None)
        return recover(trial_lift, refusal)

    monkeypatch.setattr(TrialLift, "recover", recover_without_depth)
    result = grasp_bar_at(harness, 0.4)
    assert (result.refusal.code, result.grasp_state) == (RefusalCode.NO_DEPTH, "held")
    assert harness.supervisor.stop_reason is not None


@pytest.mark.slow
def test_lift_of_heavy_plate_sets_it_down_and_next_grasp_has_more_force(harness):
    harness.reset_with_part(**PLATE, mass_kg=0.65)
    first_grasp = offer_best_grasp(harness)
    result = harness.execute(first_grasp)
    assert (result.refusal.code, result.grasp_state) == (RefusalCode.UNSTABLE_GRASP, "released")
    assert_rests_unharmed(harness)
    second_grasp = offer_best_grasp(harness)
    assert second_grasp.is_valid
    assert second_grasp.request.grip_force_n > first_grasp.request.grip_force_n

"""Guards, unplanned contact and payloads on the simulated cell, compared with the simulator's contacts."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from backend.common.geometry import R_DOWN, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import Envelope, MotionRequest
from backend.events.robot import MotionStarted, RobotStateSampled
from hardware.sim.force_bias import FORCE_BIAS_N
from hardware.sim.tasks.schema import SlideJointConfig
from tests.support.box_scenes import sample_box_points
from tests.support.contact_harness import LIMIT_N, open_contact_harness

PLUNGER_SLIDE = SlideJointConfig(axis=(0, 0, -1), travel_m=0.045, spring_n=200)


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    with open_contact_harness(tmp_path_factory.mktemp("user")) as harness:
        yield harness


@pytest.fixture
def plunger_id(harness):
    harness.reset_with_part(size_m=(0.06, 0.06, 0.06), height_m=0.05, slide=PLUNGER_SLIDE)
    selection_id = harness.select_object("part").id
    harness.teleport_gripper(0.124, width_m=0)
    return selection_id


def press_plunger(harness, plunger_id, step_count, primitive_name="pull", force_n=20, step_m=0.005):
    return [
        harness.execute_step(0, 0, -step_m, primitive_name, target_id=plunger_id, contact_force_n=force_n)
        for _ in range(step_count)
    ]


def apply_force_during_motion(harness, force_n):
    harness.subscribe_to_event(
        RobotStateSampled,
        lambda _: harness.ground_truth.apply_gripper_force(force_n),
        predicate=lambda sample: sample.arm.mode == "moving" and sample.arm.progress_s > 0.1,
    )


def test_guarded_steps_on_spring_stop_at_guard_force(harness, plunger_id):
    results = press_plunger(harness, plunger_id, 5)
    assert [result.refusal for result in results] == [None] * 5
    assert [result.has_contact for result in results[-3:]] == [True] * 3
    assert harness.supervisor.get_load().force_n[2] == pytest.approx(20, abs=1)
    assert max(result.peak_force_n for result in results) == pytest.approx(harness.true_peak_n, abs=1.5)


def test_guarded_steps_at_largest_force_stay_under_limit(harness, plunger_id):
    results = press_plunger(harness, plunger_id, 2, force_n=25, step_m=0.02)
    assert [(result.refusal, result.has_contact) for result in results] == [(None, True)] * 2
    assert harness.true_peak_n < LIMIT_N


def test_high_guard_is_slow_only_under_load(harness, plunger_id):
    harness.teleport_gripper(0.16, width_m=0)
    (result,) = press_plunger(harness, plunger_id, 1, force_n=25, step_m=0.06)
    assert result.has_contact
    assert 22 < harness.true_peak_n < LIMIT_N
    assert result.motion_duration_s < 20  # The 40 mm of free travel alone take 60 s at this guard's speed.


def test_step_in_envelope_with_high_force_is_slow_only_under_load(harness, plunger_id):
    harness.teleport_gripper(0.16, width_m=0)
    position_m = harness.tcp_pose[:3, 3]
    envelope = Envelope(position_m - 0.1, position_m + 0.1, 0.1, 60)
    request = MotionRequest(
        "envelope", harness.tcp_pose, target_id=plunger_id, contact_force_n=25, envelope=envelope
    )
    cancel_event = threading.Event()
    harness.supervisor.execute_proposal(
        harness.proposal_service.create_proposal(request, "agent"), cancel_event
    )
    (result,) = press_plunger(harness, plunger_id, 1, force_n=25, step_m=0.06)
    assert harness.supervisor.status.envelope_id is not None
    cancel_event.set()
    assert 22 < harness.true_peak_n < LIMIT_N
    assert result.motion_duration_s < 20


def test_step_that_reduces_existing_load_completes(harness, plunger_id):
    press_plunger(harness, plunger_id, 1, step_m=0.015)
    assert (
        harness.execute_step(0, 0, 0.002, "pull", target_id=plunger_id, contact_force_n=3).has_contact
        is False
    )
    assert harness.supervisor.get_load().force_n[2] < 17


def test_unguarded_move_across_high_load_is_refused_without_motion(harness, plunger_id):
    press_plunger(harness, plunger_id, 2, force_n=22, step_m=0.02)
    start_q = harness.q
    pull = harness.propose_translation(0.01, 0, 0, primitive_name="pull", target_id=plunger_id)
    segments = tuple(replace(segment, guard=None) for segment in pull.path.segments)
    move = harness.proposal_service.publish_proposal(
        replace(pull, path=replace(pull.path, segments=segments))
    )
    result = harness.execute(move)
    assert result.refusal.code == RefusalCode.CONTACT
    assert harness.q == pytest.approx(start_q, abs=1e-3)


def test_sideways_move_after_release_of_fixed_part_stays_under_limit(harness):
    harness.reset_with_part(size_m=(0.04, 0.03, 0.06), fixed=True)
    assert harness.grasp_part(distance_m=0).grasp_state == "held"
    release = MotionRequest("gripper", harness.tcp_pose, width_m=0.036)
    assert harness.execute(harness.proposal_service.create_proposal(release, "agent")).refusal is None
    step = MotionRequest("move", make_transform((0, 0.03, 0.03)) @ harness.tcp_pose, is_straight=True)
    result = harness.execute_without_scene(step, is_slowed=False)
    assert result.refusal.code == RefusalCode.CONTACT
    assert harness.true_peak_n < LIMIT_N


def test_sideways_move_after_guarded_contact_stays_under_limit(harness):
    wall = {"size_m": (0.1, 0.01, 0.03), "offset_m": (0, 0.03, 0.04)}
    harness.reset_with_part(size_m=(0.1, 0.1, 0.04), fixed=True, parts=[wall])
    target_id = harness.select_object("part").id
    harness.teleport_gripper(0.055, width_m=0.0)
    assert harness.execute_step(0, 0, -0.01, "pull", target_id=target_id).has_contact
    step = MotionRequest("move", make_transform((0, 0.03, 0.005)) @ harness.tcp_pose, is_straight=True)
    assert harness.execute_without_scene(step, is_slowed=False).refusal.code == RefusalCode.CONTACT
    assert harness.true_peak_n < LIMIT_N


def test_retract_after_contact_removes_load(harness, plunger_id):
    press_plunger(harness, plunger_id, 2)
    assert harness.execute(harness.supervisor.propose_retract("agent")).is_completed
    assert harness.tcp_pose[2, 3] == pytest.approx(0.124, abs=0.001)
    assert harness.supervisor.get_load().force_magnitude_n < 0.5


@pytest.mark.parametrize(("offset_m", "is_slow"), [((0, 0, -0.04), False), ((0.04, 0, 0), True)])
def test_retract_is_slow_unless_along_the_fingers(harness, offset_m, is_slow):
    harness.reset_with_part()
    harness.teleport_gripper(0.2, width_m=0.0)
    assert harness.execute_step(*offset_m).is_completed
    (segment,) = harness.supervisor.propose_retract("agent", 0.03).path.segments
    assert (segment.speed_limits_m_s.max() < 0.01) == is_slow


def test_retract_leaves_points_that_overlap_the_fingers_slowly(harness):
    harness.reset_with_part()
    harness.teleport_gripper(0.2, width_m=0.0)
    assert harness.execute_step(0, 0, -0.06).is_completed
    tip_m = harness.tcp_pose[:3, 3]
    obstacle_map = harness.proposal_service.world_model.scene.obstacle_map
    obstacle_map.add_points(tip_m + sample_box_points((-0.03, -0.03, -0.004), (0.03, 0.03, 0)))
    (segment,) = harness.supervisor.propose_retract("agent").path.segments
    assert [span.mode for span in segment.contact_spans] == ["withdrawing", "contact_search"]
    assert segment.speed_limits_m_s[: segment.contact_spans[1].first_index].max() < 0.01


def test_reset_contact_state_under_load_keeps_load(harness, plunger_id):
    press_plunger(harness, plunger_id, 1, force_n=5, step_m=0.01)
    harness.supervisor.reset_contact_state()
    assert harness.supervisor.get_load().force_n[2] == pytest.approx(5, abs=FORCE_BIAS_N)


class TestUnobservedObstacle:
    @pytest.fixture
    def result(self, harness):
        """Move down onto a spring that the planner has not seen."""
        harness.reset_with_part(size_m=(0.06, 0.06, 0.06), height_m=0.05, slide=PLUNGER_SLIDE)
        harness.teleport_gripper(0.135, width_m=0)
        return harness.execute_without_scene(
            MotionRequest("move", make_transform((0, 0, -0.03)) @ harness.tcp_pose)
        )

    def test_contact_aborts_without_latching_and_reports_force(self, harness, result):
        assert (result.refusal.code, harness.supervisor.stop_reason) == (RefusalCode.CONTACT, None)
        assert np.linalg.norm(result.contact_force_n) == pytest.approx(10, abs=1)
        assert result.contact_force_n[2] > 7  # the remainder is friction
        assert result.contact_position_m == pytest.approx([0.5, 0, 0.117], abs=0.002)

    def test_contact_is_relieved(self, harness, result):
        assert harness.supervisor.get_load().force_magnitude_n < 3
        assert result.peak_force_n < LIMIT_N


def test_guarded_move_with_side_force_ends_with_contact(harness):
    harness.reset_with_part()
    apply_force_during_motion(harness, (0, 14, 0))
    result = harness.execute_step(0, 0, -0.005, "pull", contact_force_n=20)
    assert (result.refusal.code, harness.supervisor.stop_reason) == (RefusalCode.CONTACT, None)
    assert result.contact_force_n[1] > 10


def test_move_into_existing_load_is_refused_without_motion(harness):
    harness.reset_with_part()
    harness.ground_truth.apply_gripper_force((0, 14, 0))
    harness.core.devices.clock.sleep(0.2)
    refusal = harness.execute_step(0, -0.01, 0).refusal
    assert (refusal.code, refusal.has_moved) == (RefusalCode.CONTACT, False)


def test_lift_and_fast_transit_of_heavy_payload_complete(harness):
    harness.reset_with_part(mass_kg=1.5)
    grasp_result = harness.grasp_part(grip_force_n=50)
    assert grasp_result.is_completed
    assert 1.49 < grasp_result.attached_object.mass_kg < 1.7  # an upper bound
    harness.supervisor.set_speed(0.5)
    assert harness.execute_step(0, 0.2, 0.1).is_completed
    assert harness.supervisor.get_load().force_magnitude_n < 1


@pytest.mark.parametrize(
    ("force_n", "expected_code"), [(14, RefusalCode.CONTACT), (36, RefusalCode.UNEXPECTED_FORCE)]
)
def test_unplanned_contact_makes_attached_pose_uncertain(harness, force_n, expected_code):
    harness.reset_with_part()
    assert not harness.grasp_part().attached_object.is_pose_uncertain
    apply_force_during_motion(harness, (0, -force_n, 0))
    result = harness.execute_step(0, 0.03, 0)
    assert (result.refusal.code, result.attached_object.is_pose_uncertain) == (expected_code, True)


def test_lift_of_fixed_part_ends_with_contact_below_limit(harness):
    harness.reset_with_part(fixed=True)
    result = harness.grasp_part()
    assert (result.refusal.code, result.grasp_state) == (RefusalCode.CONTACT, "held")
    assert harness.supervisor.get_load().force_magnitude_n < 5
    assert result.peak_force_n < LIMIT_N


@pytest.mark.parametrize("x_m", [0.31, 0.7])
def test_lift_of_fixed_part_near_or_far_from_the_base_stays_under_limit(harness, x_m):
    harness.reset_with_part(fixed=True, position_m=(x_m, 0), size_m=(0.04, 0.026, 0.09))
    selection = harness.select_object("part")
    request = MotionRequest("grasp", make_transform((x_m, 0, 0.07), R_DOWN), 0.06, selection.id)
    result = harness.execute(harness.proposal_service.create_proposal(request, "agent"))
    assert (result.refusal.code, result.executed_segments[-1]) == (RefusalCode.CONTACT, "lift")
    assert harness.true_peak_n < 0.85 * LIMIT_N


def test_place_with_contact_far_short_of_pose_keeps_grip(harness):
    harness.reset_with_part()
    harness.grasp_part()
    T_base_goal = make_transform((0, 0, -0.1)) @ harness.tcp_pose
    proposal = harness.proposal_service.create_proposal(MotionRequest("place", T_base_goal), "agent")
    harness.subscribe_to_event(
        RobotStateSampled,
        lambda _: harness.ground_truth.apply_gripper_force((0, 0, 9)),
        predicate=lambda _: harness.tcp_pose[2, 3] < T_base_goal[2, 3] + 0.05,
    )
    result = harness.execute(proposal)
    assert (result.refusal.code, result.grasp_state) == (RefusalCode.EARLY_CONTACT, "held")
    assert not result.attached_object.is_supported


def test_pull_at_angle_to_guide_completes(harness):
    harness.reset_with_part(height_m=0.01, slide=SlideJointConfig(axis=(1, 0, 0), travel_m=0.1, friction_n=2))
    harness.grasp_part(distance_m=0)
    result = harness.execute_step(0.03, 0.03 * np.tan(np.radians(4)), 0, "pull", contact_force_n=10)
    assert (result.refusal, result.has_contact) == (None, False)
    assert harness.true_peak_n < LIMIT_N


def measure_retreat_departure(harness, request):
    """Execute `request`, and return the simulated seconds in which its retreat covers the first 1.5 mm."""
    times_s = []
    start_heights_m = []

    def record_sample(event):
        if isinstance(event, MotionStarted) and event.segment_name == "retreat":
            start_heights_m.append(harness.tcp_pose[2, 3])
        if start_heights_m and harness.tcp_pose[2, 3] < start_heights_m[0] + 0.0015:
            times_s.append(harness.core.devices.clock.get_time())

    unsubscribe = harness.subscribe_to_event((MotionStarted, RobotStateSampled), record_sample, once=False)
    result = harness.execute(harness.proposal_service.create_proposal(request, "agent"))
    unsubscribe()
    assert result.is_completed
    return times_s[-1] - times_s[0]


def test_retreat_after_a_release_in_the_open_departs_at_full_speed(harness):
    harness.reset_with_part()
    T_base_grip = harness.grasp_part().T_base_reached
    assert measure_retreat_departure(harness, MotionRequest("place", T_base_grip)) < 0.12


def test_retreat_under_load_departs_slowly(harness, plunger_id):
    request = MotionRequest("press", make_transform((0, 0, -0.006)) @ harness.tcp_pose, 0.0, plunger_id)
    assert measure_retreat_departure(harness, request) > 0.15


def test_touching_step_that_pushes_its_target_measures_it_again(harness):
    harness.reset_with_part(size_m=(0.05, 0.05, 0.04), mass_kg=0.1)
    target_id = harness.select_object("part").id
    harness.teleport_gripper(0.025, width_m=0, y_m=0.045)
    harness.execute_step(0, -0.03, 0, target_id=target_id)
    target = harness.proposal_service.world_model.get_selection(target_id)
    assert target.measurements.center_m[1] < -0.01


def test_free_motion_leaves_a_pressed_vial_without_dragging_it(harness):
    harness.reset_with_part(shape="cylinder", size_m=(0.022, 0.022, 0.075), mass_kg=0.1)
    vial_id = harness.select_object("part").id
    harness.teleport_gripper(0.095, width_m=0)
    assert harness.execute_step(0, 0, -0.015, target_id=vial_id).has_contact
    request = MotionRequest("move", make_transform((0.04, 0, 0)) @ harness.tcp_pose, is_straight=True)
    assert harness.execute_without_scene(request).refusal is None
    metrics = harness.ground_truth.get_safety_metrics()
    assert not metrics.toppled_bodies
    assert metrics.displacements_m.get("part", 0) < 0.001

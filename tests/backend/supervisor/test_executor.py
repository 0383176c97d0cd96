"""Execution results and safety stops on the simulated cell."""

import dataclasses

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.geometry import Nudge, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from backend.events import commands
from backend.events.robot import MotionStarted, RobotStateSampled, StatusChanged, StopLatched
from tests.support.supervisor_harness import get_low_resolution_cell, open_supervisor_harness


@pytest.fixture
def harness():
    with open_supervisor_harness() as harness:
        yield harness


@pytest.fixture
def grasp_result(harness):
    return execute_proposal(harness, harness.propose_grasp("red cube"))


def execute_proposal(harness, proposal):
    return harness.supervisor.execute_proposal(proposal).execution_result


def execute_request(harness, request):
    return execute_proposal(harness, harness.proposal_service.create_proposal(request, "agent"))


def execute_translation(harness, *translation_m):
    return execute_proposal(harness, harness.propose_translation(*translation_m))


def propose_placement(harness):
    destination = harness.select_object("green cube")
    return harness.proposal_service.offer_placements(destination.id, "agent").candidates[0]


def propose_gripper_opening(harness):
    return harness.proposal_service.create_proposal(MotionRequest("gripper", harness.tcp_pose, 0.08), "agent")


def call_during_motion(harness, callback, segment_name=None):
    def is_moving(sample):
        return np.abs(sample.arm.dq).max() > 0.05 and segment_name in (
            None,
            harness.supervisor.status.segment,
        )

    harness.subscribe_to_event(RobotStateSampled, lambda _: callback(), predicate=is_moving)


def disconnect_cameras(harness):
    for camera_name in get_low_resolution_cell().cameras:
        harness.ground_truth.disconnect_camera(camera_name)


def get_gripper_width(harness):
    return harness.supervisor.get_robot_state()[1].width_m


def test_grasp_of_cube_returns_measured_result(harness, grasp_result):
    assert (grasp_result.grasp_state, grasp_result.is_completed) == ("held", True)
    assert grasp_result.error_m < 0.001
    assert grasp_result.width_m == pytest.approx(0.04, abs=0.002)
    assert harness.ground_truth.get_object_pose("red cube")[2, 3] > 0.03


def test_grasp_above_object_is_empty_and_skips_lift(harness):
    edit = commands.EditProposalCommand(harness.propose_grasp("red cube").id, Nudge(dz_mm=60))
    result = execute_proposal(harness, harness.proposal_service.revise_proposal(edit, "agent"))
    assert (result.grasp_state, result.refusal.code) == ("empty", RefusalCode.EMPTY_GRASP)
    assert "lift" not in result.executed_segments


@pytest.mark.usefixtures("grasp_result")
class TestWithLiftedObject:
    def test_gripper_opening_is_refused_as_unsupported(self, harness):
        assert propose_gripper_opening(harness).refusal.code == RefusalCode.UNSUPPORTED

    def test_placement_on_cube_releases_after_contact(self, harness):
        result = execute_proposal(harness, propose_placement(harness))
        assert (result.grasp_state, result.has_contact, result.is_completed) == ("released", True, True)
        assert harness.core.episode_manager.wait_for_task_result().success

    def test_placement_with_slip_skips_remaining_segments(self, harness):
        proposal = propose_placement(harness)
        harness.subscribe_to_event(MotionStarted, lambda _: harness.ground_truth.set_finger_friction())
        result = execute_proposal(harness, proposal)
        assert (result.grasp_state, result.refusal.code) == ("slipped", RefusalCode.SLIPPED)
        assert "retreat" not in result.executed_segments

    def test_placement_without_support_releases_only_if_drop_is_allowed(self, harness):
        request = MotionRequest("place", make_transform((0, 0, 0.03)) @ harness.tcp_pose)
        result = execute_request(harness, request)
        assert (result.refusal.code, result.grasp_state) == (RefusalCode.NO_SUPPORT, "held")
        assert (
            execute_request(harness, dataclasses.replace(request, allows_drop=True)).grasp_state == "released"
        )

    def test_open_gripper_while_stopped_releases_object(self, harness):
        harness.core.handle_command(commands.StopMotionCommand())
        harness.supervisor.open_gripper()
        assert get_gripper_width(harness) > 0.078
        assert harness.proposal_service.world_model.attached_object is None
        assert harness.supervisor.phase == "stopped"

    def test_infer_grasp_state_after_reset_assumes_unknown_object(self, harness):
        harness.proposal_service.reset_scene()
        harness.supervisor.infer_grasp_state()
        assert harness.supervisor.status.holding == "something"
        assert propose_gripper_opening(harness).refusal.code == RefusalCode.UNSUPPORTED


class TestStopDuringLift:
    @pytest.fixture(autouse=True)
    def stopped_result(self, harness):
        call_during_motion(harness, lambda: harness.core.handle_command(commands.StopMotionCommand()), "lift")
        return execute_proposal(harness, harness.propose_grasp("red cube"))

    def test_stop_ends_motion_with_object_held(self, stopped_result):
        refusal = stopped_result.refusal
        assert (refusal.code, refusal.has_moved, stopped_result.grasp_state) == (
            RefusalCode.STOPPED,
            True,
            "held",
        )

    def test_stop_blocks_motion_until_resumed(self, harness):
        q = harness.q
        assert execute_translation(harness, 0, 0, 0.03).refusal.code == RefusalCode.STOPPED
        harness.core.handle_command(commands.ReleaseStopCommand())
        assert harness.is_stationary_at(q)
        assert get_gripper_width(harness) == pytest.approx(0.04, abs=0.002)
        assert execute_translation(harness, 0, 0, 0.03).is_completed


def test_motion_with_unexpected_force_stops_with_preceding_frames(harness):
    execute_translation(harness, 0, -0.1, 0)
    for _ in range(100):
        harness.supervisor.wait_sample_period()
    call_during_motion(harness, lambda: harness.ground_truth.apply_gripper_force((0, -45, 0)))
    result = execute_translation(harness, 0, 0.2, 0)
    (stop_event,) = harness.get_events(StopLatched)
    assert result.refusal.code == stop_event.refusal.code == RefusalCode.UNEXPECTED_FORCE
    assert np.ptp([frame.time_s for frame in stop_event.frames]) >= 1.9


def test_motion_with_intrusion_ahead_stops_before_contact(harness):
    proposal = harness.propose_translation(0.25, 0.1, -0.2)
    goal_position_m = proposal.request.T_base_tcp[:3, 3]
    call_during_motion(harness, lambda: harness.ground_truth.set_intruder_position(goal_position_m))
    result = execute_proposal(harness, proposal)
    assert not result.is_completed
    assert harness.get_events(StopLatched)[0].is_safety_stop
    assert result.peak_force_n < 5


def test_motion_losing_one_camera_completes(harness):
    call_during_motion(harness, lambda: harness.ground_truth.disconnect_camera("side"))
    assert execute_translation(harness, 0.2, 0.2, -0.1).is_completed
    assert harness.supervisor.status.stale_cameras == ("side",)


def test_motion_losing_all_cameras_stops(harness):
    harness.supervisor.set_speed(0.05)
    call_during_motion(harness, lambda: disconnect_cameras(harness))
    assert execute_translation(harness, 0, -0.3, 0).refusal.code == RefusalCode.NO_DEPTH


class TestWithoutDepth:
    @pytest.fixture(autouse=True)
    def expire_frames(self, harness):
        disconnect_cameras(harness)
        harness.core.devices.clock.sleep(1.0)

    def test_proposal_is_refused(self, harness):
        assert harness.propose_translation(0, 0, 0.02).refusal.code == RefusalCode.NO_DEPTH

    def test_jog_moves_slowly_while_key_is_pressed_and_is_marked_unchecked(self, harness):
        clock = harness.core.devices.clock
        start_z_m = harness.tcp_pose[2, 3]
        release_time_s = clock.get_time() + 1.0
        harness.supervisor.jog_arm(Nudge(dz_mm=1), lambda: clock.get_time() < release_time_s)
        assert (
            0.01
            < harness.tcp_pose[2, 3] - start_z_m
            < 1.1 * get_low_resolution_cell().limits.contact_speed_m_s
        )
        assert any(not status.scene_checked for status in harness.get_events(StatusChanged))
        assert harness.is_stationary_at(harness.q)


def test_references_after_scene_change_are_stale_only_if_affected(harness):
    world_model = harness.proposal_service.world_model
    moved_selection = harness.select_object("red cube")
    stationary_selection = harness.select_object("green cube")
    candidate = harness.proposal_service.offer_grasps(moved_selection.id, "agent").candidates[0]
    harness.ground_truth.displace_object("red cube", (0.04, 0, 0))
    execute_translation(harness, 0, 0, 0.02)
    world_model.capture_observation()
    assert world_model.get_selection(stationary_selection.id) is stationary_selection
    for get_reference, reference_id, expected_code in (
        (world_model.get_selection, moved_selection.id, RefusalCode.STALE_SELECTION),
        (harness.proposal_service.get_proposal, candidate.id, RefusalCode.STALE_PROPOSAL),
    ):
        with pytest.raises(RefusedError) as error:
            get_reference(reference_id)
        assert error.value.refusal.code == expected_code
        assert error.value.refusal.advice

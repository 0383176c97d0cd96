"""Approval, recheck and envelopes, from operator commands to the simulated arm."""

import dataclasses
import threading

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.geometry import Nudge, compute_pose_error, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import Envelope, MotionRequest
from backend.events import commands
from backend.events.robot import (
    ApprovalDecided,
    ApprovalRequested,
    MotionStarted,
    RequestRefused,
    StatusChanged,
)
from tests.support.supervisor_harness import get_low_resolution_cell, open_supervisor_harness


@pytest.fixture
def harness():
    with open_supervisor_harness("ask") as harness:
        yield harness


def execute_translation(harness, *translation_m, **request_fields):
    return harness.supervisor.execute_proposal(harness.propose_translation(*translation_m, **request_fields))


def reject_all_proposals(harness, reason=""):
    def reject_proposal(request):
        harness.core.handle_command(commands.RejectProposalCommand(request.proposal_id, reason))

    harness.subscribe_to_event(ApprovalRequested, reject_proposal, once=False)


def request_envelope(harness, half_size_m=0.01, author="agent"):
    position_m = harness.tcp_pose[:3, 3]
    envelope = Envelope(position_m - half_size_m, position_m + half_size_m, 0.02, 60)
    request = MotionRequest("envelope", harness.tcp_pose, envelope=envelope)
    return harness.supervisor.execute_proposal(harness.proposal_service.create_proposal(request, author))


def stop_and_resume(harness):
    harness.core.handle_command(commands.StopMotionCommand())
    harness.core.handle_command(commands.ReleaseStopCommand())


def get_command_refusal_codes(harness):
    return [event.refusal.code for event in harness.get_events(RequestRefused)]


def test_workflow_without_answer_does_not_move(harness):
    q = harness.q
    cancel_event = threading.Event()
    harness.subscribe_to_event(ApprovalRequested, lambda _: threading.Timer(0.3, cancel_event.set).start())
    outcome = harness.supervisor.execute_proposal(harness.propose_translation(0, 0.03, 0), cancel_event)
    assert outcome.execution_result.refusal.code == RefusalCode.WITHDRAWN
    assert harness.is_stationary_at(q)


def edit_then_approve(harness, request):
    for nudge in (Nudge(dx_mm=5), Nudge(yaw_deg=10), Nudge(dz_mm=20)):
        harness.core.handle_command(commands.EditProposalCommand(request.proposal_id, nudge))
    harness.core.handle_command(commands.UndoEditCommand())
    harness.core.handle_command(commands.ApproveProposalCommand(request.proposal_id))  # superseded id
    revision_id = harness.proposal_service.current_proposal.id
    harness.core.handle_command(commands.ApproveProposalCommand(revision_id, "clear of the cable"))


def test_workflow_after_edits_executes_only_latest_revision(harness):
    harness.subscribe_to_event(ApprovalRequested, lambda request: edit_then_approve(harness, request))
    proposal = harness.propose_translation(0, 0.03, 0)
    harness.supervisor.execute_proposal(proposal)
    T_base_expected = Nudge(dx_mm=5, yaw_deg=10).apply_to_pose(proposal.request.T_base_tcp)
    error_m, error_rad = compute_pose_error(harness.tcp_pose, T_base_expected)
    assert error_m < 0.001
    assert error_rad < np.radians(0.5)
    assert get_command_refusal_codes(harness) == [RefusalCode.NOT_ON_CARD]


def test_workflow_after_edits_reports_nudge_and_reason_to_agent(harness):
    harness.subscribe_to_event(ApprovalRequested, lambda request: edit_then_approve(harness, request))
    operator_note = execute_translation(harness, 0, 0.03, 0).operator_note
    assert "x +5 mm, yaw +10°" in operator_note
    assert "clear of the cable" in operator_note


def test_workflow_on_rejection_returns_reason_without_moving(harness):
    q = harness.q
    reject_all_proposals(harness, "wrong direction")
    outcome = execute_translation(harness, 0, 0.03, 0)
    assert (outcome.execution_result, outcome.decision.reason) == (None, "wrong direction")
    assert harness.is_stationary_at(q)


def test_workflow_with_consumed_proposal_is_refused(harness):
    harness.approve_all_proposals()
    proposal = harness.propose_translation(0, 0, 0.001)  # short enough that its start state stays valid
    assert harness.supervisor.execute_proposal(proposal).execution_result.is_completed
    refusal = harness.supervisor.execute_proposal(proposal).execution_result.refusal
    assert refusal.code == RefusalCode.STALE_PROPOSAL


def test_workflow_with_substituted_path_does_not_move(harness):
    harness.approve_all_proposals()
    q = harness.q
    short_move = harness.propose_translation(0, 0.01, 0)
    long_move = harness.propose_translation(0, 0.1, 0)
    outcome = harness.supervisor.execute_proposal(dataclasses.replace(short_move, path=long_move.path))
    assert outcome.execution_result.refusal.code == RefusalCode.STALE_PROPOSAL
    assert harness.is_stationary_at(q)


def test_approval_of_preview_is_refused(harness):
    def approve_preview_then_reject(request):
        edit = commands.EditProposalCommand(request.proposal_id, Nudge(dx_mm=30), is_preview=True)
        preview = harness.proposal_service.revise_proposal(edit, "operator")
        harness.core.handle_command(commands.ApproveProposalCommand(preview.id))
        harness.core.handle_command(commands.RejectProposalCommand(request.proposal_id))

    harness.subscribe_to_event(ApprovalRequested, approve_preview_then_reject)
    assert execute_translation(harness, 0, 0.03, 0).decision.answer == "rejected"


def displace_arm(harness):
    harness.ground_truth.set_joint_positions(harness.q + np.eye(7)[6] * 0.026)


def displace_target(harness):
    harness.ground_truth.displace_object("red cube", (0.03, 0, 0))


def obstruct_approach(harness):
    target_position_m = harness.ground_truth.get_object_pose("red cube")[:3, 3]
    harness.ground_truth.set_intruder_position(target_position_m + np.array([0, 0, 0.14]))


def disconnect_cameras(harness):
    for camera_name in get_low_resolution_cell().cameras:
        harness.ground_truth.disconnect_camera(camera_name)


@pytest.mark.parametrize(
    ("change_scene", "expected_code"),
    [
        (displace_arm, RefusalCode.ARM_MOVED),
        (displace_target, RefusalCode.TARGET_MOVED),
        (obstruct_approach, RefusalCode.COLLISION),
        (disconnect_cameras, RefusalCode.NO_DEPTH),
    ],
)
def test_recheck_after_scene_change_invalidates_approval(harness, change_scene, expected_code):
    def change_scene_then_approve(_request):
        change_scene(harness)
        harness.core.devices.clock.sleep(1.0)
        harness.approve_current_proposal()

    harness.subscribe_to_event(ApprovalRequested, change_scene_then_approve)
    refusal = harness.supervisor.execute_proposal(harness.propose_grasp("red cube")).execution_result.refusal
    assert (refusal.code, refusal.has_moved) == (expected_code, False)
    assert not harness.get_events(MotionStarted)


def test_safe_mode_with_free_move_approves_at_slow_speed(harness):
    harness.supervisor.set_approval_mode("safe")
    outcome = execute_translation(harness, 0.06, 0, -0.06)
    assert outcome.decision.decided_by == "safe mode"
    assert (
        outcome.execution_result.motion_duration_s > 0.085 / get_low_resolution_cell().limits.slow_speed_m_s
    )


def test_safe_mode_with_grasp_asks_operator(harness):
    harness.supervisor.set_approval_mode("safe")
    reject_all_proposals(harness)
    assert (
        harness.supervisor.execute_proposal(harness.propose_grasp("red cube")).decision.answer == "rejected"
    )


def test_safe_mode_with_envelope_asks_operator(harness):
    harness.supervisor.set_approval_mode("safe")
    reject_all_proposals(harness)
    assert request_envelope(harness).decision.answer == "rejected"


def test_auto_mode_set_while_waiting_does_not_approve(harness):
    cancel_event = threading.Event()

    def enable_auto_mode_then_cancel(_request):
        harness.supervisor.set_approval_mode("auto")
        cancel_event.set()

    harness.subscribe_to_event(ApprovalRequested, enable_auto_mode_then_cancel)
    outcome = harness.supervisor.execute_proposal(harness.propose_translation(0, 0.03, 0), cancel_event)
    assert outcome.decision.answer == "voided"


def test_auto_mode_after_stop_asks_once_for_external_agent(harness):
    harness.supervisor.set_approval_mode("auto")
    stop_and_resume(harness)
    harness.subscribe_to_event(ApprovalRequested, harness.approve_current_proposal)
    outcomes = [execute_translation(harness, 0, 0.01, 0, author="outside") for _ in range(2)]
    assert [outcome.decision.decided_by for outcome in outcomes] == ["operator", "auto mode"]


def test_set_speed_while_waiting_reissues_proposal(harness):
    def raise_speed_then_approve(request):
        harness.core.handle_command(commands.SetSpeedCommand(0.9))
        harness.core.handle_command(commands.ApproveProposalCommand(request.proposal_id))
        harness.approve_current_proposal()

    harness.subscribe_to_event(ApprovalRequested, raise_speed_then_approve)
    outcome = execute_translation(harness, 0, 0.03, 0)
    assert outcome.proposal.speed == get_low_resolution_cell().limits.max_speed
    assert outcome.operator_note == ""
    assert get_command_refusal_codes(harness) == [RefusalCode.NOT_ON_CARD]


def test_pre_grasp_pause_with_edit_requires_new_approval(harness):
    nudge = Nudge(dz_mm=3)

    def edit_proposal(_status):
        proposal_id = harness.proposal_service.current_proposal.id
        harness.core.handle_command(commands.EditProposalCommand(proposal_id, nudge))

    harness.approve_all_proposals()
    harness.subscribe_to_event(
        StatusChanged, edit_proposal, predicate=lambda status: status.phase == "looking"
    )
    proposal = harness.propose_grasp("red cube")
    result = harness.supervisor.execute_proposal(proposal).execution_result
    assert [decision.answer for decision in harness.get_events(ApprovalDecided)] == ["approved", "approved"]
    assert (result.grasp_state, result.is_refused_in_pause) == ("held", False)
    error_m, _ = compute_pose_error(result.T_base_reached, nudge.apply_to_pose(proposal.request.T_base_tcp))
    assert error_m < 0.001


def test_pre_grasp_pause_with_moved_target_is_stated_in_result(harness):
    harness.approve_all_proposals()
    harness.subscribe_to_event(
        StatusChanged,
        lambda _: harness.ground_truth.displace_object("red cube", (0.05, 0, 0)),
        predicate=lambda status: status.phase == "looking",
    )
    result = harness.supervisor.execute_proposal(harness.propose_grasp("red cube")).execution_result
    assert (result.refusal.code, result.is_refused_in_pause) == (RefusalCode.TARGET_MOVED, True)


class TestApprovedEnvelope:
    @pytest.fixture(autouse=True)
    def approve_only_envelope(self, harness):
        harness.subscribe_to_event(ApprovalRequested, harness.approve_current_proposal)
        request_envelope(harness)
        reject_all_proposals(harness)

    def test_envelope_covers_steps_until_one_leaves_its_bounds(self, harness):
        deciders = [execute_translation(harness, 0, 0, -0.004).decision.decided_by for _ in range(3)]
        assert deciders == ["envelope", "envelope", "operator"]

    def test_envelope_with_other_author_asks_operator(self, harness):
        assert execute_translation(harness, 0, 0, 0.004, author="outside").decision.decided_by == "operator"

    def test_envelope_after_stop_asks_operator(self, harness):
        stop_and_resume(harness)
        assert execute_translation(harness, 0, 0, 0.004).decision.decided_by == "operator"


@pytest.mark.parametrize(
    "command",
    [commands.SetApprovalModeCommand("ask"), commands.EndEpisodeCommand(), commands.SetArmedCommand(False)],
    ids=lambda command: type(command).__name__,
)
def test_envelope_after_change_of_conditions_is_revoked(harness, command):
    harness.supervisor.set_approval_mode("auto")
    harness.core.episode_manager.begin_manual_episode("outside")
    proposal_id = request_envelope(harness, author="outside").proposal.id
    assert harness.supervisor.status.envelope_id == harness.supervisor.envelope_id == proposal_id
    harness.core.handle_command(command)
    assert (harness.supervisor.status.envelope_id, harness.supervisor.envelope_id) == (None, None)


def test_envelope_at_force_limit_allows_only_relieving_step(harness):
    harness.supervisor.set_approval_mode("auto")
    limit_n = request_envelope(harness, 0.02).proposal.request.contact_force_n
    harness.ground_truth.apply_gripper_force((0, 0, limit_n + 1))
    harness.core.devices.clock.sleep(0.5)
    assert (
        execute_translation(harness, 0.002, 0, 0).execution_result.refusal.code == RefusalCode.ENVELOPE_FORCE
    )
    assert execute_translation(harness, 0, 0, 0.002).execution_result.is_completed


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf, 1e300])
def test_requests_with_invalid_number_are_refused_and_keep_proposal(harness, number):
    proposal_service = harness.proposal_service
    proposal = harness.propose_translation(0, 0.03, 0)
    T = harness.tcp_pose
    requests = [
        MotionRequest("move", make_transform((number, 0, 0.3))),
        MotionRequest("move", make_transform((0.4, 0, 0.3), np.full((3, 3), number))),
        MotionRequest("joints", T, q=np.full(7, number)),
        MotionRequest("press", T, direction=np.full(3, number)),
        MotionRequest("envelope", T, envelope=Envelope(T[:3, 3], T[:3, 3], 0.1, number)),
    ]
    edits = [
        commands.EditProposalCommand(proposal.id, Nudge(dx_mm=number)),
        commands.EditProposalCommand(proposal.id, Nudge(yaw_deg=number)),
        commands.EditProposalCommand(proposal.id, width_m=number),
        commands.EditProposalCommand(proposal.id, grip_force_n=number),
    ]
    calls = [
        *((proposal_service.create_proposal, request, "agent") for request in requests),
        *((proposal_service.revise_proposal, edit, "operator") for edit in edits),
        (harness.supervisor.set_speed, number),
        (harness.supervisor.jog_arm, Nudge(dz_mm=number), lambda: True),
    ]
    for function, *arguments in calls:
        with pytest.raises(RefusedError) as error:
            function(*arguments)
        assert error.value.refusal.code == RefusalCode.BAD_NUMBER
    assert proposal_service.current_proposal is proposal


def test_request_with_excessive_forces_is_clamped_to_cell_limits(harness):
    request = harness.propose_translation(0, 0.03, 0, grip_force_n=500, contact_force_n=500).request
    assert (request.grip_force_n, request.contact_force_n) == (70, 25)

"""Approval modes, and decisions that are concurrent with edits and planning, on fake devices."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.devices.protocols import ForceGuard
from backend.domain.coordination import PartnerGoal
from backend.domain.proposal import Envelope, MotionRequest, PlannedPath, Proposal
from backend.supervisor.approval import get_automatic_approval
from tests.support.fake_cell import FakeCell, build_stationary_segment
from tests.support.waiting import wait_until

TIMEOUT_S = 60


@pytest.fixture
def cell():
    return FakeCell("ask")


@pytest.fixture
def thread_pool(cell):
    with ThreadPoolExecutor() as thread_pool:
        yield thread_pool
        cell.supervisor.latch_stop("test ended")


@pytest.fixture
def pending_outcome(cell, thread_pool):
    """Return the future outcome of a proposal that waits for the operator on another thread."""
    future = thread_pool.submit(cell.supervisor.execute_proposal, cell.propose_move())
    wait_until(lambda: cell.approvals.is_waiting)
    return future


def build_proposal(envelope=None, **segment_fields):
    path = PlannedPath((build_stationary_segment(**segment_fields),), 0.05)
    return Proposal(
        "p1", MotionRequest("move", np.eye(4), envelope=envelope), "agent", "o1", None, path, None, 1
    )


def get_refusal_code(action):
    with pytest.raises(RefusedError) as error:
        action()
    return error.value.refusal.code


@pytest.mark.parametrize(("mode", "expected"), [("ask", None), ("safe", "safe mode"), ("auto", "auto mode")])
def test_automatic_approval_of_free_motion_follows_mode(mode, expected):
    decision = get_automatic_approval(build_proposal(), mode)
    assert (decision and decision.decided_by) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"guard": ForceGuard(5, np.array([0, 0, -1.0]))},
        {"allows_target_contact": True},
        {"moves_target": True},
        {"gripper_action": "grip"},
        {"gripper_action": "release"},
        {"unobserved_mask": np.ones(1, bool)},
        {"contact_spans": ()},
        {"envelope": Envelope(np.zeros(3), np.ones(3), 0.02, 60)},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_automatic_approval_in_safe_mode_leaves_other_motion_to_operator(fields):
    assert get_automatic_approval(build_proposal(**fields), "safe") is None


def test_automatic_approval_in_safe_mode_leaves_grip_of_partner_to_operator():
    proposal = build_proposal()
    proposal = replace(
        proposal,
        request=replace(proposal.request, partner=PartnerGoal("right", np.eye(4))),
        path=replace(proposal.path, partner_segments=(build_stationary_segment(gripper_action="grip"),)),
    )
    assert get_automatic_approval(proposal, "safe") is None


def test_automatic_approval_in_safe_mode_ignores_primitive_name():
    proposal = build_proposal()
    renamed_proposal = replace(proposal, request=replace(proposal.request, primitive_name="press"))
    assert get_automatic_approval(renamed_proposal, "safe").answer == "approved"


def test_approve_proposal_without_pending_request_is_refused(cell):
    cell.propose_move()
    assert get_refusal_code(cell.approve_current_proposal) == RefusalCode.NOT_WAITING


@pytest.mark.usefixtures("pending_outcome")
def test_approve_proposal_while_disarmed_is_refused(cell):
    cell.supervisor.set_armed(False)
    assert get_refusal_code(cell.approve_current_proposal) == RefusalCode.DISARMED


def test_approve_proposal_is_refused_only_during_edit(cell, thread_pool, pending_outcome):
    with cell.approvals.operator_edit() as is_deciding:
        assert is_deciding
        refusal_code = thread_pool.submit(get_refusal_code, cell.approve_current_proposal).result(TIMEOUT_S)
        assert refusal_code == RefusalCode.NOT_ON_CARD
    cell.approve_current_proposal()
    assert pending_outcome.result(TIMEOUT_S).execution_result.is_completed


def test_approve_proposal_after_failed_edit_is_accepted(cell, pending_outcome):
    with pytest.raises(ZeroDivisionError), cell.approvals.operator_edit():
        raise ZeroDivisionError
    cell.approve_current_proposal()
    assert pending_outcome.result(TIMEOUT_S).decision.answer == "approved"


def test_approve_proposal_during_planning_does_not_wait(cell, thread_pool, pending_outcome, monkeypatch):
    proposal = cell.proposal_service.current_proposal
    planning_started = threading.Event()
    planning_released = threading.Event()

    def block_planning(*_):
        planning_started.set()
        planning_released.wait(2 * TIMEOUT_S)
        return proposal.path

    monkeypatch.setattr(cell.proposal_service.planner, "plan_motion", block_planning)
    thread_pool.submit(cell.proposal_service.create_proposal, proposal.request, "agent")
    try:
        assert planning_started.wait(TIMEOUT_S)
        cell.approvals.approve_proposal(proposal.id)
        assert pending_outcome.result(TIMEOUT_S).execution_result.is_completed
    finally:
        planning_released.set()


def test_operator_edit_without_pending_request_yields_false(cell):
    with cell.approvals.operator_edit() as is_deciding:
        assert not is_deciding


def test_operator_edit_during_motion_is_refused(cell):
    refusal_codes = []
    cell.on_approval_request = cell.approve_current_proposal
    cell.on_flush = lambda: refusal_codes.append(get_refusal_code(cell.approvals.operator_edit().__enter__))
    cell.execute_move()
    assert refusal_codes == [RefusalCode.MOVING]


def test_pre_grasp_pause_during_edit_returns_only_after_edit(cell, thread_pool):
    pause_ended = threading.Event()
    future = thread_pool.submit(cell.approvals.run_pre_grasp_pause, lambda: not pause_ended.wait(0.01))
    wait_until(lambda: cell.supervisor.phase == "looking")
    with cell.approvals.operator_edit():
        pause_ended.set()
        with pytest.raises(TimeoutError):
            future.result(0.2)
    assert future.result(TIMEOUT_S).is_edit_started

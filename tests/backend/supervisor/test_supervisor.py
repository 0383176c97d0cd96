"""Supervisor state, safety callbacks and the stop latch, on fake devices."""

import dataclasses
import threading

import pytest

from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.events.robot import StatusChanged, StopLatched
from backend.robot.model import RobotModel
from backend.supervisor.supervisor import SupervisorCallbacks
from tests.support.fake_cell import FakeCell
from tests.support.franka_drivers import build_franka_cell


@pytest.fixture
def cell():
    return FakeCell()


def test_supervisor_callbacks_have_no_defaults():
    assert {field.default for field in dataclasses.fields(SupervisorCallbacks)} == {dataclasses.MISSING}


def test_supervisor_on_simulated_cell_starts_armed(cell):
    assert cell.supervisor.is_armed


def test_supervisor_on_real_cell_starts_disarmed():
    assert not FakeCell("ask", RobotModel(build_franka_cell())).supervisor.is_armed


def test_set_approval_mode_auto_on_real_cell_needs_confirmation():
    supervisor = FakeCell("ask", RobotModel(build_franka_cell())).supervisor
    with pytest.raises(RefusedError) as error:
        supervisor.set_approval_mode("auto")
    assert (error.value.refusal.code, supervisor.approval_mode) == (RefusalCode.UNCONFIRMED, "ask")


def test_set_armed_after_shut_down_stays_disarmed(cell):
    cell.supervisor.shut_down()
    cell.supervisor.set_armed(True)
    assert not cell.supervisor.is_armed


def test_status_event_after_state_changes_is_emitted_once_per_change(cell):
    cell.supervisor.set_armed(False)
    cell.supervisor.set_armed(False)
    cell.supervisor.set_approval_mode("safe")
    statuses = [(status.armed, status.mode) for status in cell.get_events(StatusChanged)]
    assert statuses == [(False, "auto"), (False, "safe")]


def test_execute_proposal_in_auto_mode_completes_and_returns_to_idle(cell):
    assert cell.execute_move().is_completed
    assert (cell.supervisor.phase, cell.supervisor.is_busy) == ("idle", False)


def test_execute_proposal_disarmed_after_approval_does_not_move(cell):
    cell.on_flush = lambda: cell.supervisor.set_armed(False)
    assert not cell.execute_move().is_completed
    assert cell.arm.trajectory_count == 0


def test_execute_proposal_when_flush_fails_does_not_move(cell):
    def raise_disk_full():
        raise OSError("No space left on device")

    cell.on_flush = raise_disk_full
    assert cell.execute_move().refusal.code == RefusalCode.NOT_RECORDED
    assert cell.arm.trajectory_count == 0


def test_execute_proposal_without_contact_description_is_refused(cell):
    assert cell.execute_move(contact_spans=()).refusal.code == RefusalCode.NOT_CHECKED
    assert cell.arm.trajectory_count == 0


def test_execute_proposal_during_another_is_refused_as_busy(cell):
    proposal = cell.propose_move()
    outcomes = []
    cell.on_flush = lambda: outcomes.append(cell.supervisor.execute_proposal(proposal))
    cell.supervisor.execute_proposal(proposal)
    assert [outcome.execution_result.refusal.code for outcome in outcomes] == [RefusalCode.BUSY]


def test_execute_proposal_canceled_in_motion_brakes_without_latching(cell):
    cancel_event = threading.Event()
    cell.on_tick = lambda: cell.arm.trajectory_count and cancel_event.set()
    refusal = cell.supervisor.execute_proposal(cell.propose_move(), cancel_event).execution_result.refusal
    assert (refusal.code, cell.arm.get_state().end_reason) == (RefusalCode.WITHDRAWN, "stopped")
    assert cell.supervisor.stop_reason is None


def test_execute_proposal_with_stalled_arm_latches_device_stop(cell):
    cell.arm.is_stalled = True
    assert cell.execute_move().refusal.code == RefusalCode.DEVICE
    assert cell.supervisor.stop_reason.code == RefusalCode.DEVICE


def test_execute_proposal_ended_by_force_emits_safety_stop_with_frames(cell):
    cell.arm.planned_end_reason = "force"
    assert cell.execute_move().refusal.code == RefusalCode.UNEXPECTED_FORCE
    (stop_event,) = cell.get_events(StopLatched)
    assert stop_event.is_safety_stop
    assert stop_event.frames


@pytest.mark.parametrize("requires_object", [False, True])
def test_execute_proposal_with_empty_grip_fails_only_if_segment_requires_object(cell, requires_object):
    result = cell.execute_move(gripper_action="grip", final_width_m=0.08, requires_object=requires_object)
    assert (result.grasp_state, result.is_completed) == ("empty", not requires_object)


def test_latch_stop_calls_on_stop(cell):
    cell.supervisor.latch_stop("test")
    assert (cell.stop_count, cell.supervisor.phase) == (1, "stopped")


def test_release_stop_after_latch_allows_motion_again(cell):
    cell.supervisor.latch_stop("test")
    assert cell.execute_move().refusal.code == RefusalCode.STOPPED
    cell.supervisor.release_stop()
    assert cell.execute_move().is_completed

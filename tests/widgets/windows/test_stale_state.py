"""State that must leave the window when its cause has ended."""

from dataclasses import replace

import numpy as np

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.events.robot import (
    ApprovalRequested,
    EpisodeEnded,
    MotionFinished,
    ProposalShown,
    RequestRefused,
    StopReleased,
)
from backend.supervisor.interlock import RESUME_ADVICE
from tests.support.episode_builder import build_execution_result
from tests.support.scripted_window import build_move_proposal

STOP_REFUSAL = Refusal(RefusalCode.UNEXPECTED_FORCE, "31 N.", RESUME_ADVICE, position_m=np.zeros(3))


def interrupt_motion(console):
    proposal = build_move_proposal()
    console.request_approval(proposal)
    console.update_status(phase="stopped")
    console.inject_events(MotionFinished(build_execution_result(proposal, "none", STOP_REFUSAL)))


def reset_stop(console):
    console.inject_events(StopReleased())
    console.update_status(phase="idle")


def test_task_change_clears_objects_candidates_and_timeline(sim_console):
    state = sim_console.state
    sim_console.press_keys("Ctrl+L")
    sim_console.propose_grasp()
    sim_console.window.top_bar.seed_field.setFocus()
    sim_console.press_keys("Up")
    sim_console.wait_until(lambda: not sim_console.window.candidates_panel.rows)
    assert (state.scene.objects, state.scene.selection, state.proposals.displayed) == ((), None, None)
    assert state.episode.history.markers == []


def test_top_bar_on_agent_episode_shows_its_task_and_seed(console):
    console.start_episode()
    console.inject_events(replace(console.state.episode.started_event, task="stack-cube", seed=41))
    top_bar = console.window.top_bar
    assert (top_bar.task_combo_box.currentData(), top_bar.seed_field.value()) == ("stack-cube", 41)
    assert console.pop_sent_commands() == []


def test_stop_advice_after_reset_is_not_shown(console):
    window = console.window
    interrupt_motion(console)
    console.inject_events(RequestRefused(STOP_REFUSAL, "operator"))
    labels = (window.status_display.notice_label, window.nudge_panel.detail_label)
    assert all(RESUME_ADVICE in label.text() for label in labels)
    reset_stop(console)
    assert not any(RESUME_ADVICE in label.text() for label in labels)


def test_stop_marker_on_later_stop_is_not_shown_again(console):
    interrupt_motion(console)
    assert console.state.proposals.stop_refusal is STOP_REFUSAL
    reset_stop(console)
    console.update_status(phase="stopped")
    assert console.state.proposals.stop_refusal is None


def test_reason_at_episode_end_is_cleared(console):
    console.start_episode()
    console.press_keys("/")
    console.type_text("too low")
    console.inject_events(EpisodeEnded("stopped", None, False, 1.0))
    assert console.window.approval_controller.reason == ""


def test_edit_in_pre_grasp_pause_is_approvable_only_once_shown_as_open(console):
    proposal = build_move_proposal("p1")
    revision = build_move_proposal("p1.1")
    console.request_approval_and_wait(proposal)
    result = build_execution_result(proposal, "none", Refusal(RefusalCode.EDITED, "Edited."))
    console.inject_events(ProposalShown(revision, "operator"), MotionFinished(result))
    assert not console.window.nudge_panel.approve_button.isEnabled()
    console.inject_events(ApprovalRequested("p1.1", 2))
    console.wait_for_approval_request("move")
    assert console.state.proposals.open is revision

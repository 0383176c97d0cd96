"""Operator control of a running agent: pause, step, messages, answers, takeover and Stop."""

import json

from backend.common.geometry import Nudge
from backend.events.commands import ApproveProposalCommand, EditProposalCommand, RejectProposalCommand
from backend.events.conversation import AgentStateChanged, ModelCallCompleted, ToolResultReturned
from backend.events.robot import ApprovalDecided, ApprovalRequested, MotionFinished
from tests.support.agent_harness import (
    build_delegate_call,
    build_failure_call,
    build_tool_call,
    parse_initial_message,
)
from tests.support.waiting import wait_until

STEP_CALL = build_tool_call("step", dz_mm=-10)
DONE_REPORT = build_tool_call("report", outcome="done", cause="Moved.")


def get_last_message_json(harness, index=-1):
    return json.dumps(harness.server.requests[index]["messages"][-1])


def get_agent_states(harness):
    return [event.state for event in harness.get_events(AgentStateChanged)]


def test_step_action_runs_one_turn(harness):
    runtime = harness.create_runtime(
        build_tool_call("look"), build_tool_call("look"), build_tool_call("look"), build_failure_call()
    )
    runtime.apply_steering_action("pause")
    with harness.run_in_background(runtime) as episode_future:
        wait_until(lambda: "paused" in get_agent_states(harness))
        for turn_count in (1, 2):
            runtime.apply_steering_action("step")
            wait_until(
                lambda turn_count=turn_count: len(harness.get_events(ToolResultReturned)) == turn_count
            )
        runtime.cancel_episode()
        run_result = episode_future.result(60)
    assert (run_result.claim, run_result.error, len(harness.get_events(ModelCallCompleted))) == (
        None,
        None,
        2,
    )
    assert get_agent_states(harness)[-1] == "idle"


def test_pause_with_message_discards_selected_motion(harness):
    runtime = harness.create_runtime(
        build_delegate_call("move"),
        lambda _: runtime.apply_steering_action("pause") or STEP_CALL,
        DONE_REPORT,
        build_failure_call(),
    )
    with harness.run_in_background(runtime) as episode_future:
        wait_until(lambda: len(harness.get_events(ModelCallCompleted)) == 2)
        runtime.send_operator_message("Not now.")
        runtime.apply_steering_action("continue")
        episode_future.result(60)
    assert harness.get_refusal_codes()[0] == "not_run"
    assert not harness.get_events(MotionFinished)


def test_operator_message_reaches_subagent_parent_and_later_subagents(harness):
    turns = [
        build_delegate_call("move"),
        lambda _: runtime.send_operator_message("Mind the cup.") or STEP_CALL,
        DONE_REPORT,
        build_delegate_call("locate"),
        DONE_REPORT,
    ]
    runtime = harness.create_runtime(*turns, build_failure_call())
    runtime.run_episode("Move.")
    assert not harness.get_events(MotionFinished)
    assert all("Mind the cup." in get_last_message_json(harness, index) for index in (2, 3))
    assert parse_initial_message(harness.server.requests[4])["operator_said"] == ["Mind the cup."]


def test_ask_with_operator_returns_answer(harness):
    runtime = harness.create_runtime(
        build_tool_call("ask", question="Which one?"), build_failure_call(), has_operator=True
    )
    with harness.run_in_background(runtime) as episode_future:
        wait_until(lambda: "asking" in get_agent_states(harness))
        assert harness.get_events(AgentStateChanged)[-1].question == "Which one?"
        runtime.send_operator_message("The left one.")
        episode_future.result(60)
    assert harness.get_tool_results()[0] == {"answer": "The left one."}


def test_ask_without_operator_is_refused(harness):
    harness.run_agent(build_tool_call("ask", question="Which one?"), build_failure_call())
    assert harness.get_refusal_codes()[0] == "no_operator"


def test_stop_aborts_model_call_and_pauses(harness):
    harness.server.faults = {1: "stall"}
    runtime = harness.create_runtime(
        build_delegate_call("move"), STEP_CALL, DONE_REPORT, build_failure_call()
    )
    with harness.run_in_background(runtime) as episode_future:
        assert harness.server.stall_started.wait(60)
        runtime.interrupt_turn()
        assert get_agent_states(harness)[-1] == "paused"
        runtime.apply_steering_action("continue")
        episode_future.result(60)
    assert "was stopped" in get_last_message_json(harness, 2)
    assert not harness.get_events(MotionFinished)


def test_take_over_invalidates_proposal_and_notifies_agents(harness):
    harness.core.supervisor.set_approval_mode("ask")
    runtime = harness.create_runtime(
        build_delegate_call("move"), STEP_CALL, DONE_REPORT, build_failure_call()
    )
    with harness.run_in_background(runtime) as episode_future:
        wait_until(lambda: harness.get_events(ApprovalRequested))
        runtime.apply_steering_action("take_over")
        wait_until(lambda: harness.get_events(ToolResultReturned))
        runtime.apply_steering_action("continue")
        assert get_agent_states(harness)[-1] == "taken_over"
        runtime.notify_operator_action("The operator moved the cube.")
        runtime.apply_steering_action("hand_back")
        episode_future.result(60)
    assert [event.answer for event in harness.get_events(ApprovalDecided)] == ["voided"]
    for index in (2, 3):
        assert "took over" in get_last_message_json(harness, index)
        assert "moved the cube" in get_last_message_json(harness, index)


def test_operator_rejection_and_edit_are_reported_to_agent_and_parent(harness):
    harness.core.supervisor.set_approval_mode("ask")
    runtime = harness.create_runtime(
        build_delegate_call("move"), STEP_CALL, STEP_CALL, DONE_REPORT, build_failure_call()
    )
    with harness.run_in_background(runtime) as episode_future:
        wait_until(lambda: harness.get_events(ApprovalRequested))
        harness.core.handle_command(
            RejectProposalCommand(harness.get_events(ApprovalRequested)[0].proposal_id, "Wait.")
        )
        wait_until(lambda: len(harness.get_events(ApprovalRequested)) == 2)
        harness.core.handle_command(
            EditProposalCommand(harness.get_events(ApprovalRequested)[1].proposal_id, Nudge(dy_mm=5))
        )
        harness.core.handle_command(
            ApproveProposalCommand(harness.core.proposal_service.current_proposal.id, "A little left.")
        )
        episode_future.result(60)
    rejected_result, executed_result, _, report, _ = harness.get_tool_results()
    assert rejected_result["refused"]["code"] == "rejected"
    assert "Wait." in json.dumps(rejected_result)
    assert "y +5 mm" in executed_result["operator"]
    assert "A little left." in report["report"]["operator"][-1]

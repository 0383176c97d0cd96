"""The loop over the pointer's steps, and its contact skills."""

from types import SimpleNamespace

import pytest

from agents.builtin.pointed_steps import (
    PointedSubgoal,
    execute_pointed_steps,
    execute_pointed_subgoal,
    parse_pointed_subgoal,
)
from agents.builtin.script import SubgoalOutcome
from app.core.application_core import open_core
from backend.config.cell import load_cell
from backend.events.commands import RunEpisodeCommand
from backend.events.conversation import ToolResultReturned
from hardware.sim.pointer import SimulatorPointer


def run_steps(steps, status):
    """Run the loop with subagents that all report `status`. Return its outcome and their subgoals."""
    subgoals = []

    def delegate_subgoal(goal):
        subgoals.append(goal)
        yield from ()
        return SubgoalOutcome(status, "")

    script = execute_pointed_steps(SimpleNamespace(is_holding_object=False), delegate_subgoal, None)
    next(script)
    try:
        for step in steps:
            script.send(step)
    except StopIteration as stop:
        return stop.value, [goal for goal in subgoals if goal.target_name]
    pytest.fail("The loop requested more steps.")


def test_pointed_steps_after_failed_step_succeed_if_no_step_remains():
    outcome, subgoals = run_steps([{"action": "turn_off", "failed_tries": 0}, {"remaining": False}], "failed")
    assert outcome.status == "done"
    assert [goal.target_name for goal in subgoals] == ["turn_off"]


def test_pointed_steps_with_repeated_step_fail_although_subagents_succeed():
    outcome, subgoals = run_steps([{"action": "open_drawer", "failed_tries": i} for i in range(9)], "done")
    assert outcome.status == "failed"
    assert [goal.failure_count for goal in subgoals] == [0, 1, 2]


def test_pointed_steps_after_rejection_do_not_retry():
    outcome, subgoals = run_steps([{"action": "open_drawer", "failed_tries": i} for i in range(9)], "early")
    assert (outcome.status, len(subgoals)) == ("failed", 1)


def test_pointed_steps_with_held_object_put_it_down_before_a_contact_motion():
    def put_down_object():
        yield "put down"

    script = execute_pointed_steps(SimpleNamespace(is_holding_object=True), None, put_down_object)
    next(script)
    assert script.send({"action": "close_drawer", "failed_tries": 0}) == "put down"


def test_pointed_subgoal_for_door_passes_marked_hinge():
    script = execute_pointed_subgoal(parse_pointed_subgoal(PointedSubgoal("move", "close_door").text))
    next(script)
    script.send({"pixel": ["side", 1, 2]})
    script.send({"ref": "m1"})
    call = script.send({"pixel": ["front", 3, 4]})
    assert call.name == "plan_rotate"
    assert call.arguments == {
        "camera": "front",
        "u": 3,
        "v": 4,
        "part": "door",
        "reverse": True,
        "hinge": "m1",
    }


@pytest.mark.slow
def test_pointer_episode_with_steps_ignores_instruction_and_receives_no_geometry(monkeypatch, tmp_path):
    monkeypatch.setattr(SimulatorPointer, "has_steps", True)
    with open_core(load_cell()) as core:
        results = []
        core.event_bus.subscribe(
            lambda entry: isinstance(entry.event, ToolResultReturned) and results.append(entry.event.text)
        )
        command = RunEpisodeCommand("stack-cube", 0, "Unparsable.", "pointer")
        assert core.run_episode(command, tmp_path).outcome == "success"
    assert results[0] == '{"action":"put","relation":"on","lying":false,"drop":false,"failed_tries":0}'

"""Rule-based skills for the steps that the pointer selects. They receive an action and pixels."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import override

from agents.builtin.candidate_execution import build_outcome, execute_candidates
from agents.builtin.script import (
    POINTER_TARGET,
    PerceivedScene,
    Script,
    ScriptedToolCall,
    Subgoal,
    SubgoalOutcome,
)
from agents.builtin.target_pixels import request_pointer_pixel
from agents.tools.result import JsonObject
from backend.domain.pointer import PointerTarget

_MAX_STEP_COUNT = 16
_MAX_FAILURE_COUNT = 2  # of one step
_KNOB_ANGLE_DEG = 40
_TWO_ARM_LIFT_MM = 150
_PUT_ACTIONS = ("put", "put_by_handle")
# Actions with a held object, each with the action that first grasps it.
_GRASP_ACTIONS = {"wipe": "lift", "hand_over": "lift_at_pixel"}
_PIXEL_TARGETS: dict[str, PointerTarget | None] = {"wipe": "destination", "hand_over": None}  # else "object"
_TOOL_CALLS: dict[str, tuple[str, JsonObject]] = {
    "put_by_handle": ("plan_grasp", {"at_pixel": True, "approach": "tilted"}),  # keeps the hand behind it
    "lift": ("plan_grasp", {}),
    "lift_at_pixel": ("plan_grasp", {"at_pixel": True}),
    "lift_together": ("plan_carry", {"lift_mm": _TWO_ARM_LIFT_MM}),
    "hand_over": ("plan_handover", {}),
    "wipe": ("plan_wipe", {}),
    "push": ("plan_push", {}),
    "open_drawer": ("plan_slide", {}),
    "close_drawer": ("plan_slide", {"close": True}),
    "open_door": ("plan_rotate", {"part": "door"}),
    "close_door": ("plan_rotate", {"part": "door", "reverse": True}),
    "turn_on": ("plan_rotate", {"angle_deg": _KNOB_ANGLE_DEG}),
    "turn_off": ("plan_rotate", {"angle_deg": -_KNOB_ANGLE_DEG}),
}
_DESTINATION_ARGUMENTS = {"push": "to", "open_door": "hinge", "close_door": "hinge"}  # take the second pixel


@dataclass(frozen=True, eq=False)
class PointedSubgoal(Subgoal):
    """A contact motion on the part that the pointer selects. Its `target_name` is the action."""

    @property
    @override
    def text(self) -> str:
        return f"Do {self.target_name} on the {POINTER_TARGET}. Failed tries: {self.failure_count}."


def parse_pointed_subgoal(text: str) -> PointedSubgoal | None:
    """Return the subgoal that has this `text`, or None if it is no pointed subgoal."""
    text_match = re.fullmatch(rf"Do (\w+) on the {POINTER_TARGET}\. Failed tries: (\d+)\.", text)
    return text_match and PointedSubgoal("move", text_match[1], failure_count=int(text_match[2]))


def execute_pointed_subgoal(goal: PointedSubgoal) -> Script[SubgoalOutcome]:
    """Yield the tool calls that execute `goal`, and return its outcome."""
    tool_name, arguments = _TOOL_CALLS[goal.target_name]
    if argument_name := _DESTINATION_ARGUMENTS.get(goal.target_name):
        pixel = yield from request_pointer_pixel("destination")
        mark = (yield ScriptedToolCall("mark", pixel, "Marking the second pixel.")) if pixel else {}
        if "ref" not in mark:
            return SubgoalOutcome("failed", f"No camera shows the point for the argument {argument_name}.")
        arguments = arguments | {argument_name: mark["ref"]}
    if goal.target_name == "put_by_handle" and (yield from request_pointer_pixel("destination")) is None:
        return SubgoalOutcome("failed", "No camera shows the destination.")
    target = _PIXEL_TARGETS.get(goal.target_name, "object")
    if (pixel := (yield from request_pointer_pixel(target)) if target else {}) is None:
        return SubgoalOutcome("failed", f"No camera shows the {POINTER_TARGET}.")
    plan_result = yield ScriptedToolCall(tool_name, pixel | arguments, "Planning the motion.")
    result = yield from execute_candidates(plan_result, goal.failure_count)
    return build_outcome(result, "receipt" in result and "refused" not in result)


def execute_pointed_steps(
    scene: PerceivedScene,
    delegate_subgoal: Callable[[Subgoal], Script[SubgoalOutcome]],
    put_down_object: Callable[[], Script[None]],
) -> Script[SubgoalOutcome]:
    """Execute the pointer's steps until it has no more. It repeats a step that has missed its goal."""
    outcome = SubgoalOutcome("done", "Nothing had to be done.")
    for step_index in range(_MAX_STEP_COUNT):
        step = yield ScriptedToolCall("next_step", {}, "Asking the pointer for the next step.")
        if "action" not in step:
            return replace(outcome, status="done")
        failure_count = step["failed_tries"]
        if failure_count > _MAX_FAILURE_COUNT or outcome.status == "early":
            break
        # After a new context has begun, the gripper may still hold the object of an earlier step.
        if scene.is_holding_object and step["action"] not in (*_PUT_ACTIONS, *_GRASP_ACTIONS):
            yield from put_down_object()
        if step_index:
            yield from delegate_subgoal(Subgoal("move"))
        goal: Subgoal = PointedSubgoal("move", step["action"], failure_count=failure_count)
        if step["action"] in _GRASP_ACTIONS and not scene.is_holding_object:
            outcome = yield from delegate_subgoal(replace(goal, target_name=_GRASP_ACTIONS[step["action"]]))
            if not scene.is_holding_object:
                continue
        if step["action"] not in _PUT_ACTIONS:
            outcome = yield from delegate_subgoal(goal)
            continue
        place_goal = Subgoal(
            "place",
            POINTER_TARGET,
            relation=step.get("relation", "at"),
            requires_lying=step.get("lying", False),
            allows_drop=step.get("drop", False),
        )
        if step["action"] == "put":
            goal = Subgoal("grasp", POINTER_TARGET, failure_count=failure_count, next_goal=place_goal)
        outcome = yield from delegate_subgoal(goal)
        if scene.is_holding_object and outcome.status != "early":
            # A single agent has only grasped it. Otherwise the placement is tried again from a clear view.
            if outcome.status == "failed":
                yield ScriptedToolCall("look", {"wait_s": 1}, "Waiting for the fingers to rest.")
                yield from delegate_subgoal(Subgoal("move"))
            outcome = yield from delegate_subgoal(place_goal)
        if scene.is_holding_object and outcome.status != "early":
            yield from put_down_object()
        if scene.is_holding_object:
            break
    return SubgoalOutcome("failed", f"I could not do the step {step['action']}. {outcome.cause}")

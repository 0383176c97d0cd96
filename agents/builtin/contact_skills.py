"""Rule-based skills for the contact motions. Each does a whole clause, including any grasp and put-down."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import override

import numpy as np

from agents.builtin.candidate_execution import build_outcome, execute_candidates, get_valid_candidates
from agents.builtin.contact_grammar import ContactClause, ContactSkill, match_contact_clause
from agents.builtin.instruction_parser import parse_instruction
from agents.builtin.manual_grasps import format_vector
from agents.builtin.scene_queries import match_phrase
from agents.builtin.script import PerceivedScene, Script, ScriptedToolCall, Subgoal, SubgoalOutcome
from agents.builtin.two_arm_skills import TWO_ARM_SKILLS, TwoArmTask
from agents.builtin.vocabulary import PerceivedObject
from agents.tools.result import JsonObject
from backend.common.serialization import Array

_MAX_PUSH_COUNT = 3
_POSITION_TOLERANCE_MM = 9
_ANGLE_TOLERANCE_DEG = 5
_END_STOP_ANGLES_DEG = (180, 120, 90)  # tried in order, since the wrist's range limits the turn
_MIN_COVERAGE = 0.95
_MIN_INSERTION_MM = 10
_GRIP_FROM_END_MM = 14


@dataclass(frozen=True, eq=False)
class ContactSubgoal(Subgoal):
    """A subgoal whose `target_name` is a whole contact clause."""

    @property
    @override
    def text(self) -> str:
        return f"{self.target_name.capitalize()}." + (
            f" Failed tries: {self.failure_count}." if self.failure_count else ""
        )


def parse_contact_subgoal(text: str) -> ContactSubgoal | None:
    """Return the subgoal that has this `text`, or None if it is no contact subgoal."""
    text_match = re.fullmatch(r"([^.]+)\.(?: Failed tries: (\d+)\.)?", text)
    if text_match is None or match_contact_clause(text_match[1].lower()) is None:
        return None
    return ContactSubgoal("move", text_match[1].lower(), failure_count=int(text_match[2] or 0))


class _SkillContext:
    """A clause with its objects as they were perceived at its start."""

    def __init__(
        self,
        clause: ContactClause,
        scene: PerceivedScene,
        goal: ContactSubgoal,
        objects: list[list[PerceivedObject]],
    ) -> None:
        self.clause = clause
        self.scene = scene
        self.failure_count = goal.failure_count
        self.object = objects[0][0]
        self.other_object = next((other for other in objects[-1] if other is not self.object), None)

    def run_first_valid(self, tool_name: str, argument_options: Iterable[JsonObject]) -> Script[JsonObject]:
        """Plan with each of `argument_options` until a candidate passes, and return its execution result."""
        plan_result: JsonObject = {}
        for arguments in argument_options:
            plan_result = yield ScriptedToolCall(tool_name, arguments, "Planning the motion.")
            if get_valid_candidates(plan_result):
                break
        return (yield from execute_candidates(plan_result, self.failure_count))


def execute_contact_subgoal(goal: ContactSubgoal, scene: PerceivedScene) -> Script[SubgoalOutcome]:
    """Yield the tool calls that execute the contact clause of `goal`, and return its outcome."""
    clause = match_contact_clause(goal.target_name)
    assert clause is not None
    (command,) = parse_instruction(goal.target_name)
    phrases = [command.object_phrase, *([command.destination_phrase] if clause.other_text else [])]
    objects = [match_phrase(scene.objects, phrase) for phrase in phrases]
    if missing_phrases := [phrase for phrase, matches in zip(phrases, objects, strict=True) if not matches]:
        return SubgoalOutcome("failed", f"I see no {missing_phrases[0]}.")
    context = _SkillContext(clause, scene, goal, objects)
    if clause.other_text and context.other_object is None:
        return SubgoalOutcome("failed", f"I see no separate {phrases[-1]}.")
    if two_arm_skill := TWO_ARM_SKILLS.get(clause.skill):
        if len(scene.arm_states) < 2:
            return SubgoalOutcome("early", f"A {clause.skill} needs two arms, and this cell has one.")
        task = TwoArmTask(clause, scene, context.object, context.other_object, goal.failure_count)
        return (yield from two_arm_skill(task))
    return (yield from _SKILLS[clause.skill](context))


def _conclude(result: JsonObject, is_achieved: bool) -> SubgoalOutcome:
    """Return the outcome of `result`. A relative motion that has begun must not be repeated."""
    outcome = build_outcome(result, is_achieved and "refused" not in result)
    has_begun = "measured" in result.get("receipt", {})
    return SubgoalOutcome("early", outcome.cause) if outcome.status == "failed" and has_begun else outcome


def _get_measured(result: JsonObject) -> JsonObject:
    return result.get("receipt", {}).get("measured", {})


def _find_again(
    scene: PerceivedScene, former_object: PerceivedObject, expected_mm: Array
) -> PerceivedObject | None:
    same_color_objects = [candidate for candidate in scene.objects if candidate.color == former_object.color]
    return min(
        same_color_objects,
        key=lambda candidate: float(np.linalg.norm(candidate.center_mm - expected_mm)),
        default=None,
    )


def _execute_push(context: _SkillContext) -> Script[SubgoalOutcome]:
    """Push, measure, and push again while the object is off its goal."""
    pushed_object = context.object
    goal_mm = pushed_object.center_mm + context.clause.offset_mm
    for push_count in range(_MAX_PUSH_COUNT):
        result = yield from context.run_first_valid(
            "plan_push", [{"ref": pushed_object.ref, "to": format_vector(goal_mm)}]
        )
        seen_object = _find_again(context.scene, pushed_object, goal_mm)
        if "refused" in result or seen_object is None:
            outcome = _conclude(result, False)
            return SubgoalOutcome("early", outcome.cause) if push_count else outcome
        pushed_object = seen_object
        if np.linalg.norm((pushed_object.center_mm - goal_mm)[:2]) <= _POSITION_TOLERANCE_MM:
            return _conclude(result, True)
    return _conclude(result, False)


def _execute_slide(context: _SkillContext) -> Script[SubgoalOutcome]:
    is_closing = context.clause.is_reversed
    result = yield from context.run_first_valid(
        "plan_slide", [{"ref": context.object.ref, "close": is_closing}]
    )
    # A drawer is open wherever it stops, but closed only at its end stop.
    return _conclude(result, bool(_get_measured(result).get("end_stop")) or not is_closing)


def _execute_rotation(context: _SkillContext) -> Script[SubgoalOutcome]:
    clause = context.clause
    is_door = clause.skill == "swing"
    part = "door" if is_door else "lever" if clause.other_text or "lever" in clause.object_text else "knob"
    arguments: JsonObject = {"ref": context.object.ref, "part": part, "reverse": clause.is_reversed}
    if clause.angle_deg:
        argument_options = [arguments | {"angle_deg": clause.angle_deg}]
    elif is_door:
        argument_options = [arguments]
    else:
        argument_options = [arguments | {"angle_deg": angle_deg} for angle_deg in _END_STOP_ANGLES_DEG]
    result = yield from context.run_first_valid("plan_rotate", argument_options)
    measured = _get_measured(result)
    is_ajar = is_door and clause.is_reversed and not clause.angle_deg and not measured.get("end_stop")
    if is_ajar and "refused" not in result:  # The path check can end the first swing short of the frame.
        result = yield from context.run_first_valid("plan_rotate", argument_options)
        measured = _get_measured(result)
    if clause.angle_deg:
        return _conclude(
            result, abs(abs(measured.get("angle_deg", 0)) - clause.angle_deg) <= _ANGLE_TOLERANCE_DEG
        )
    return _conclude(result, bool(measured.get("end_stop")) or (is_door and not clause.is_reversed))


def _execute_fit(context: _SkillContext) -> Script[SubgoalOutcome]:
    """Grasp the object away from the end that goes in, and insert it."""
    assert context.other_object is not None
    part = context.object
    long_axis, short_axis = part.footprint_axes
    if part.height_mm > part.length_mm:
        position_mm = np.append(part.center_mm[:2], part.top_mm - _GRIP_FROM_END_MM)
        closing_axes = [(0, 1, 0), (1, 0, 0)] if part.roundness > 0.6 else [short_axis, long_axis]
    else:
        position_mm = part.center_mm  # Gripped anywhere else, a lying rod sags in the pads.
        closing_axes = [short_axis]
    grasp_arguments = {
        "purpose": "grasp",
        "at": format_vector(position_mm),
        "approach": "down",
        "touching": part.ref,
    }
    grasp_options = [
        grasp_arguments | {"closing": format_vector(np.multiply(axis, 1000))} for axis in closing_axes
    ]
    result = yield from _use_held_object(context, "plan_pose", grasp_options, "plan_insert")
    is_inserted = _get_measured(result).get("depth_mm", 0) >= _MIN_INSERTION_MM
    # The goal is absolute, so a failed insertion may be repeated with a new grasp.
    return build_outcome(result, is_inserted and "refused" not in result)


def _execute_wipe(context: _SkillContext) -> Script[SubgoalOutcome]:
    grasp_options = [{"ref": context.object.ref, "approach": "top"}]
    result = yield from _use_held_object(context, "plan_grasp", grasp_options, "plan_wipe")
    return _conclude(result, _get_measured(result).get("coverage", 0) >= _MIN_COVERAGE)


def _execute_pour(context: _SkillContext) -> Script[SubgoalOutcome]:
    grasp_options = [{"ref": context.object.ref, "approach": approach} for approach in ("side", "any")]
    result = yield from _use_held_object(context, "plan_grasp", grasp_options, "plan_pour")
    return _conclude(result, "angle_deg" in _get_measured(result))


def _use_held_object(
    context: _SkillContext, grasp_tool_name: str, grasp_options: list[JsonObject], tool_name: str
) -> Script[JsonObject]:
    """Grasp the object, apply it to the other one, and put it back if it is still held. Return the result."""
    assert context.other_object is not None
    grasp_result = yield from context.run_first_valid(grasp_tool_name, grasp_options)
    if not context.scene.is_holding_object:
        return grasp_result
    grasp_state = context.scene.robot_state
    result = yield from context.run_first_valid(tool_name, [{"ref": context.other_object.ref}])
    if context.scene.is_holding_object:
        place_arguments = {
            "purpose": "place",
            "at": format_vector(grasp_result["receipt"]["reached_mm"]),
            "approach": format_vector(np.multiply(grasp_state["approach"], 1000)),
            "closing": format_vector(np.multiply(grasp_state["closing"], 1000)),
        }
        place_result = yield from context.run_first_valid("plan_pose", [place_arguments])
        if "refused" in place_result and "refused" not in result:
            return result | {"refused": place_result["refused"]}
    return result


def _execute_carry(context: _SkillContext) -> Script[SubgoalOutcome]:
    """Grip, lift, cross and set down in one path."""
    clause = context.clause
    carried_object = context.object
    start_mm = carried_object.center_mm
    goal_mm = start_mm + clause.offset_mm
    rise_mm = (0, 0, clause.height_mm or 0)
    start, above_start, above_goal, goal = map(
        format_vector, (start_mm, start_mm + rise_mm, goal_mm + rise_mm, goal_mm)
    )
    arguments = {
        "steps": [start, "grip", above_start, above_goal, goal, "release"],
        "approach": "down",
        "touching": carried_object.ref,
    }
    closing_axes = [axis * sign for axis in carried_object.footprint_axes[::-1] for sign in (1, -1)]
    closing_axes.sort(key=lambda axis: -float(axis @ context.scene.robot_state["closing"]))
    result = yield from context.run_first_valid(
        "plan_path", [arguments | {"closing": format_vector(axis * 1000)} for axis in closing_axes]
    )
    seen_object = _find_again(context.scene, carried_object, goal_mm)
    is_at_goal = seen_object and np.linalg.norm(seen_object.center_mm - goal_mm) <= _POSITION_TOLERANCE_MM
    return _conclude(result, bool(is_at_goal))


_SKILLS: dict[ContactSkill, Callable[[_SkillContext], Script[SubgoalOutcome]]] = {
    "push": _execute_push,
    "slide": _execute_slide,
    "turn": _execute_rotation,
    "swing": _execute_rotation,
    "fit": _execute_fit,
    "wipe": _execute_wipe,
    "pour": _execute_pour,
    "carry": _execute_carry,
}

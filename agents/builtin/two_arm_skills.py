"""Rule-based skills that use both arms. Each does a whole clause, including any grasp."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from agents.builtin.candidate_execution import build_outcome, execute_candidates, get_valid_candidates
from agents.builtin.contact_grammar import ContactClause
from agents.builtin.manual_grasps import format_vector
from agents.builtin.scene_queries import find_parts
from agents.builtin.script import PerceivedScene, Script, ScriptedToolCall, SubgoalOutcome
from agents.builtin.vocabulary import PerceivedObject, has_similar_color
from agents.tools.result import JsonObject
from backend.common.geometry import normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array

_MAX_ATTEMPTS = 3
_DEFAULT_LIFT_MM = 100
_POSITION_TOLERANCE_MM = 25
_HEIGHT_MARGIN_MM = 10
_GRIP_FROM_HEAD_MM = 25
_GRIP_SPACING_MM = 70  # From the giver's grasp to the receiver's.
_HEAD_THICKNESS_RATIO = 1.1  # Of a head's extent along the handle to its height.
_MAX_CLOSING_ALIGNMENT = 0.4  # Cosine between the closing axis and a handle that the fingers close across.
_NO_HANDLE_OUTCOME = SubgoalOutcome("failed", "No grasp closes across a handle.")
_FINAL_CODES = (RefusalCode.REJECTED, RefusalCode.STOPPED, RefusalCode.NO_GRASP, RefusalCode.NO_COMPLIANCE)


@dataclass(frozen=True)
class TwoArmTask:
    """A clause with its objects as they were perceived at its start."""

    clause: ContactClause
    scene: PerceivedScene
    object: PerceivedObject
    other_object: PerceivedObject | None
    failure_count: int

    @property
    def holding_arms(self) -> list[str]:
        """The names of the arms that hold an object now."""
        return [name for name, state in self.scene.arm_states.items() if state["holding"] is not None]


def _execute_handover(task: TwoArmTask) -> Script[SubgoalOutcome]:
    arm_names = list(task.scene.arm_states)
    grasp_arguments: JsonObject = {"ref": task.object.ref}
    if receiver_name := task.clause.arm_name:
        other_names = [name for name in arm_names if name.lower() != receiver_name]
        if other_names == arm_names:
            cause = f"There is no {receiver_name} arm; the arms are {' and '.join(arm_names)}."
            return SubgoalOutcome("early", cause)
        grasp_arguments["arm"] = other_names[0]
    handover_arguments = {}
    if task.clause.is_handle_received:
        plan_result, head_direction = yield from _plan_grasp_at_head(task, grasp_arguments)
        if head_direction is None:
            return build_outcome(plan_result, False) if "refused" in plan_result else _NO_HANDLE_OUTCOME
        handover_arguments["grip_at"] = f"tcp - {_GRIP_SPACING_MM}*{format_vector(head_direction)}"
    else:
        plan_result = yield ScriptedToolCall("plan_grasp", grasp_arguments, "Planning the giver's grasp.")
    result = yield from execute_candidates(plan_result, task.failure_count)
    if not (givers := task.holding_arms):
        return build_outcome(result, False)
    result = yield from _repeat_while_held(task, "plan_handover", handover_arguments)
    if "refused" in result:
        return _conclude_failure(task, result)
    yield ScriptedToolCall("go_to", {"arm": givers[0]}, "Moving the giver out of the way.")
    if task.holding_arms != [name for name in arm_names if name != givers[0]]:
        return build_outcome(result, False)
    if (shortfall_mm := _compute_height_shortfall(task)) > 0:
        step_arguments = {"arm": task.holding_arms[0], "dz_mm": round(shortfall_mm) + _HEIGHT_MARGIN_MM}
        step_result = yield ScriptedToolCall("step", step_arguments, "Raising it to the required height.")
        if "refused" in step_result:
            return _conclude_failure(task, step_result)
    return build_outcome(result, True)


def _plan_grasp_at_head(task: TwoArmTask, arguments: JsonObject) -> Script[tuple[JsonObject, Array | None]]:
    """Plan a grasp of a tool's handle next to its head, which leaves the rest of it to the receiver.

    Also return the (3,) unit vector along the handle to the head, or None if no grasp shows it.
    """
    assembly = [task.object, *find_parts([task.object], task.scene.objects, task.scene.objects)]
    tool, *heads = sorted(assembly, key=lambda part: -part.length_mm)
    arguments = arguments | {"ref": tool.ref, "approach": "top"}
    plan_result = yield ScriptedToolCall("plan_grasp", arguments, "Planning the giver's grasp.")
    grasps = [
        candidate
        for candidate in get_valid_candidates(plan_result)
        if abs(tool.footprint_axes[0] @ candidate["closing"]) < _MAX_CLOSING_ALIGNMENT
    ]
    if not grasps:
        return plan_result, None
    grasp = grasps[task.failure_count % len(grasps)]
    # A head that is measured with its handle skews the box, but not the pads, and shifts the center of mass.
    axis = normalize_vector(np.cross(grasp["closing"], (0, 0, 1)))
    head_mm = heads[0].center_mm if heads else np.mean([grasp["tcp_mm"] for grasp in grasps], axis=0)
    axis *= np.sign(axis @ (head_mm - tool.center_mm)) or 1
    inset_mm = _GRIP_FROM_HEAD_MM + (0 if heads else _HEAD_THICKNESS_RATIO * tool.height_mm)
    dx_mm, dy_mm, _ = axis * (axis @ (tool.center_mm - grasp["tcp_mm"]) + tool.length_mm / 2 - inset_mm)
    nudge_arguments = {"ref": grasp["ref"], "dx_mm": round(dx_mm), "dy_mm": round(dy_mm)}
    return (yield ScriptedToolCall("nudge", nudge_arguments, "Moving it next to the head.")), axis


def _compute_height_shortfall(task: TwoArmTask) -> float:
    """Return by how many millimeters the held object is below the height that the clause requires."""
    held_object = task.scene.robot_state["holding"]
    if not (task.clause.height_mm and isinstance(held_object, dict)):
        return 0.0
    return float(task.clause.height_mm - (held_object["bottom_mm"] - (task.scene.table_height_mm or 0)))


def _execute_lift(task: TwoArmTask) -> Script[SubgoalOutcome]:
    arguments = {"ref": task.object.ref, "lift_mm": task.clause.height_mm or _DEFAULT_LIFT_MM}
    plan_result = yield ScriptedToolCall("plan_carry", arguments, "Planning the lift with both arms.")
    result = yield from execute_candidates(plan_result, task.failure_count)
    return _conclude_failure(task, result) if "refused" in result else build_outcome(result, True)


def _execute_carry(task: TwoArmTask) -> Script[SubgoalOutcome]:
    """Carry the object onto the other one, or by an offset, and look for it there."""
    if destination := task.other_object:
        goal_mm = np.append(destination.center_mm[:2], destination.top_mm - destination.cavity_depth_mm)
    else:
        goal_mm = np.append(task.object.center_mm[:2], task.object.bottom_mm) + task.clause.offset_mm
    arguments = {"to": format_vector(goal_mm)}
    plan_result = yield ScriptedToolCall(
        "plan_carry", arguments | {"ref": task.object.ref}, "Planning the carry with both arms."
    )
    result = yield from execute_candidates(plan_result, task.failure_count)
    if "refused" in result and len(task.holding_arms) > 1 and not _is_final(result):
        result = yield from _repeat_while_held(task, "plan_carry", arguments)
    if "refused" in result:
        return _conclude_failure(task, result)
    for name in task.scene.arm_states:
        if not _is_seen_at(task, goal_mm):
            yield ScriptedToolCall("go_to", {"arm": name}, "Moving out of the cameras' way.")
    if not _is_seen_at(task, goal_mm):
        return SubgoalOutcome("early", "I set it down, but do not see it at the destination.")
    return build_outcome(result, True)


def _is_seen_at(task: TwoArmTask, goal_mm: Array) -> bool:
    """Return whether an object like the carried one covers `goal_mm`, with its top at the expected height."""
    return any(
        has_similar_color(candidate, task.object)
        and candidate.compute_footprint_distance(goal_mm) < _POSITION_TOLERANCE_MM
        and abs(candidate.top_mm - goal_mm[2] - task.object.height_mm) < _POSITION_TOLERANCE_MM / 2
        for candidate in task.scene.objects
    )


def _repeat_while_held(task: TwoArmTask, tool_name: str, arguments: JsonObject) -> Script[JsonObject]:
    """Plan and execute until a motion completes, or until the grippers' contents have changed."""
    holding_arms = task.holding_arms
    result: JsonObject = {}
    for attempt_index in range(_MAX_ATTEMPTS):
        plan_result = yield ScriptedToolCall(tool_name, arguments, "Planning the motion of both arms.")
        result = yield from execute_candidates(plan_result, attempt_index)
        if (
            "receipt" not in result
            or "refused" not in result
            or _is_final(result)
            or task.holding_arms != holding_arms
        ):
            break
    return result


def _is_final(result: JsonObject) -> bool:
    return result["refused"]["code"] in _FINAL_CODES


def _conclude_failure(task: TwoArmTask, result: JsonObject) -> SubgoalOutcome:
    """Return the outcome of a refused `result`. The clause can start again only with empty grippers."""
    outcome = build_outcome(result, False)
    return SubgoalOutcome("early", outcome.cause) if task.holding_arms else outcome


TWO_ARM_SKILLS: Mapping[str, Callable[[TwoArmTask], Script[SubgoalOutcome]]] = {
    "handover": _execute_handover,
    "two-handed lift": _execute_lift,
    "two-handed carry": _execute_carry,
}

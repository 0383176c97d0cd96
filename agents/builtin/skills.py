"""The skills of the rule-based subagents: grasp, place, insert, press and pull."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from agents.builtin.candidate_execution import (
    build_outcome,
    execute_candidates,
    execute_motion,
    get_refusal_code,
    get_valid_candidates,
)
from agents.builtin.manual_grasps import (
    compute_open_width,
    format_vector,
    generate_fallback_grasps,
    generate_handle_grasps,
)
from agents.builtin.script import (
    PerceivedScene,
    Script,
    ScriptedToolCall,
    Subgoal,
    SubgoalOutcome,
)
from agents.builtin.target_pixels import (
    MIN_LEVEL_HEIGHT_MM,
    build_destination_arguments,
    build_pixel_arguments,
    find_surface_pixel,
    find_target_pixel,
    is_on_furniture,
)
from agents.builtin.vocabulary import TABLE_NOUN, PerceivedObject
from agents.tools.press_travel import is_full_stroke
from agents.tools.result import JsonObject
from backend.common.refusal_codes import RefusalCode

_OVER_PEG_LABEL = "over the peg"
_SECOND_VIEW_PATTERN = r"Execute (\S+), which moves the wrist camera"
_MAX_DROP_REQUESTS = 2
_DROP_MARGIN_MM = 15  # The planner measures the fall again, and may find it higher than the sampler did.
_PRESS_FORCES_N = (8, 16, 24)
_PULL_FORCES_N = (10, 20)  # A lower force permits a faster pull.


def execute_subgoal(goal: Subgoal, scene: PerceivedScene) -> Script[SubgoalOutcome]:
    """Yield the tool calls that execute `goal`, and return its outcome."""
    if not goal.target_name:
        result = yield from _go_home(scene, "Going home, so that the cameras see everything.")
        return build_outcome(result, "refused" not in result)
    if goal.role == "grasp" and scene.is_holding_object:
        return SubgoalOutcome("done", "The gripper already holds it.")
    if goal.role == "place" and not scene.is_holding_object:
        return SubgoalOutcome("failed", "The gripper is empty.")
    pixel = yield from find_target_pixel(goal, scene)
    if pixel is None:
        commentary = f"I cannot see the {goal.target_name}. Moving out of the cameras' way."
        yield from _go_home(scene, commentary)
        pixel = yield from find_target_pixel(goal, scene)
    if pixel is None:
        return SubgoalOutcome("failed", f"No camera shows the {goal.target_name}.")
    skill = {
        "grasp": _execute_grasp,
        "place": _execute_place,
        "press": _execute_press,
        "move": _execute_insertion if goal.is_insertion else _execute_pull,
    }[goal.role]
    return (yield from skill(goal, pixel, scene))


def _go_home(scene: PerceivedScene, commentary: str) -> Script[JsonObject]:
    """Move each arm that is away to its home pose, and return the last result."""
    result = yield from execute_motion(ScriptedToolCall("go_to", {}, commentary))
    if get_refusal_code(result) == RefusalCode.AMBIGUOUS_ARM:
        for arm_name in list(scene.arm_states):
            result = yield from execute_motion(ScriptedToolCall("go_to", {"arm": arm_name}, commentary))
    return result


def _execute_grasp(goal: Subgoal, pixel: JsonObject, scene: PerceivedScene) -> Script[SubgoalOutcome]:
    result = yield from _plan_grasp(goal, pixel, scene)
    if view_match := re.match(_SECOND_VIEW_PATTERN, result.get("refused", {}).get("next", "")):
        yield from execute_motion(ScriptedToolCall("execute", {"ref": view_match[1]}, "Looking from nearer."))
        result = yield from _plan_grasp(goal, (yield from find_target_pixel(goal, scene)) or pixel, scene)
    # If the sampler refused the object itself, its bounding box is not reliable either.
    allows_fallback = "candidates" in result or get_refusal_code(result) == RefusalCode.GENERATOR_OFF
    # The fallback would start with a top grasp, from which the object cannot be laid down.
    allows_fallback &= not (goal.next_goal and goal.next_goal.requires_lying)
    if allows_fallback and not get_valid_candidates(result) and "size_mm" in result.get("selected", {}):
        fallback_grasps = generate_fallback_grasps(PerceivedObject.from_json(result["selected"]))
        result = yield from _plan_first_valid_pose(fallback_grasps, result)
    result = yield from execute_candidates(result, goal.failure_count)
    return build_outcome(result, scene.is_holding_object)


def _plan_grasp(goal: Subgoal, pixel: JsonObject, scene: PerceivedScene) -> Script[JsonObject]:
    arguments = pixel | ({"to_stand_up": True} if goal.requires_upright else {})
    arguments |= yield from build_destination_arguments(goal.next_goal, scene)
    return (
        yield ScriptedToolCall(
            "plan_grasp", arguments | _build_run_argument(goal), f"Pointing at the {goal.target_name}."
        )
    )


def _execute_place(goal: Subgoal, pixel: JsonObject, scene: PerceivedScene) -> Script[SubgoalOutcome]:
    if is_on_furniture(goal) or (goal.relation == "in" and goal.failure_count):
        pixel = yield from find_surface_pixel(goal, pixel)
    arguments: JsonObject = {"relation": "at" if goal.target_name == TABLE_NOUN else goal.relation}
    if goal.requires_upright or goal.requires_lying:
        arguments["turn"] = "upright" if goal.requires_upright else "lying"
    arguments |= _build_run_argument(goal)
    target_arguments = pixel
    plan_result = yield ScriptedToolCall(
        "plan_place", pixel | arguments, f"Pointing at the {goal.target_name}."
    )
    if get_refusal_code(plan_result) == RefusalCode.NOT_HOLLOW and goal.target_ref:
        target_arguments = {"ref": goal.target_ref}
        commentary = "This view does not show its opening. Using the earlier measurement."
        plan_result = yield ScriptedToolCall("plan_place", target_arguments | arguments, commentary)
    # A drop is acceptable on request, into a container that the gripper cannot enter, or along a peg.
    is_container = plan_result.get("selected", {}).get("hollow_mm", 0) >= MIN_LEVEL_HEIGHT_MM
    is_guided = any(
        candidate.get("label", "").startswith(_OVER_PEG_LABEL)
        for candidate in plan_result.get("candidates", [])
    )
    may_drop = (
        goal.allows_drop or goal.relation == "in" or (goal.relation == "on" and (is_container or is_guided))
    )
    drop_mm = None
    for _ in range(_MAX_DROP_REQUESTS if may_drop else 0):  # The lowest drop may fail another check.
        required_drop_mm = _find_required_drop(plan_result, goal.allows_drop, drop_mm or 0)
        if required_drop_mm is None:
            break
        drop_mm = required_drop_mm
        plan_result = yield ScriptedToolCall(
            "plan_place",
            target_arguments | arguments | {"max_drop_mm": drop_mm},
            f"No lower placement passes, so I request a drop of up to {drop_mm} mm.",
        )
    result = yield from execute_candidates(plan_result, goal.failure_count)
    outcome = build_outcome(result, result.get("receipt", {}).get("grip") == "released")
    # Other refusals may be due to occlusion, so they need a second attempt from a clear view.
    is_infeasible = get_refusal_code(result) == RefusalCode.NO_PLACEMENT or (
        goal.failure_count > 1 and "candidates" in result
    )
    would_roll_off = any("roll_off_mm" in candidate for candidate in result.get("candidates", [])[:1])
    return replace(
        outcome,
        needs_regrasp=is_infeasible,
        would_roll_off=would_roll_off,
        drop_height_mm=drop_mm,
        has_met_rim=goal.relation == "in" and get_refusal_code(result) == RefusalCode.EARLY_CONTACT,
    )


def _execute_insertion(goal: Subgoal, pixel: JsonObject, scene: PerceivedScene) -> Script[SubgoalOutcome]:
    plan_result = yield ScriptedToolCall(
        "plan_insert", pixel | {"direction": "down"}, "Searching for the opening by contact."
    )
    result = yield from execute_candidates(plan_result, 0)
    return build_outcome(result, "refused" not in result and not scene.is_holding_object)


def _find_required_drop(plan_result: JsonObject, may_roll_off: bool, requested_mm: int) -> int | None:
    """Return the smallest `max_drop_mm` over `requested_mm` that a placement needs, or None if one passes."""
    drop_heights_mm = [
        candidate[key]
        for candidate in plan_result.get("candidates", [])
        for key in (("drop_mm", "roll_off_mm") if may_roll_off else ("drop_mm",))
        if candidate.get("code") == RefusalCode.DROP_TOO_HIGH and candidate.get(key, 0) > requested_mm
    ]
    if get_valid_candidates(plan_result) or not drop_heights_mm:
        return None
    return math.ceil(min(drop_heights_mm)) + _DROP_MARGIN_MM


def _execute_press(goal: Subgoal, pixel: JsonObject, scene: PerceivedScene) -> Script[SubgoalOutcome]:
    """Press with increasing force until the part is measured to travel to its end stop."""
    target_arguments = pixel
    shortfall = ""
    for force_n in _PRESS_FORCES_N:
        plan_result = yield ScriptedToolCall(
            "plan_press",
            target_arguments | {"force_n": force_n},
            f"{shortfall} Pressing harder." if shortfall else f"Pointing at the {goal.target_name}.",
        )
        if not shortfall and _is_horizontal_press(plan_result):
            # The listed pixel may be on the side of a part that is pressed from above.
            surfaces = (yield ScriptedToolCall("select", pixel, "Looking for its top face.")).get("surfaces")
            if surfaces:
                top_arguments = build_pixel_arguments(surfaces[-1]["pixel"]) | {"force_n": force_n}
                top_result = yield ScriptedToolCall("plan_press", top_arguments, "Pointing at its top face.")
                plan_result = top_result if get_valid_candidates(top_result) else plan_result
        result = yield from execute_candidates(plan_result, goal.failure_count)
        receipt = result.get("receipt", {})
        if "travel_mm" not in receipt:
            outcome = build_outcome(result, False)
            return SubgoalOutcome("early", f"{shortfall} {outcome.cause}") if shortfall else outcome
        if is_full_stroke(receipt):
            return SubgoalOutcome("done", f"It traveled {receipt['travel_mm']} mm to its end stop.")
        shortfall = f"At {force_n} N it traveled {receipt['travel_mm']} mm, which is not a full stroke."
        target_arguments = {"ref": plan_result["selected"]["ref"]}
    return SubgoalOutcome("early", shortfall)


def _is_horizontal_press(plan_result: JsonObject) -> bool:
    return any(abs(candidate["approach"][2]) < 0.5 for candidate in get_valid_candidates(plan_result)[:1])


def _execute_pull(goal: Subgoal, pixel: JsonObject, scene: PerceivedScene) -> Script[SubgoalOutcome]:
    assert goal.displacement_mm is not None
    result = yield ScriptedToolCall("select", pixel, f"Pointing at the {goal.target_name}.")
    if "size_mm" not in result.get("selected", {}):
        return build_outcome(result, False)
    handle = PerceivedObject.from_json(result["selected"])
    pull_direction = goal.displacement_mm / np.linalg.norm(goal.displacement_mm)
    plan_result = yield from _plan_first_valid_pose(generate_handle_grasps(handle, pull_direction), {})
    if not plan_result:
        grasp_arguments = {"ref": handle.ref, "lift_mm": 0}
        plan_result = yield ScriptedToolCall("plan_grasp", grasp_arguments, "Asking for other grasps.")
    result = yield from execute_candidates(plan_result, goal.failure_count)
    if not scene.is_holding_object:
        return build_outcome(result, False)
    start_position_mm = np.array(scene.robot_state["tcp_mm"])
    required_travel_mm = 0.7 * np.linalg.norm(goal.displacement_mm)
    pull_arguments = {"purpose": "pull", "at": format_vector(start_position_mm + goal.displacement_mm)}
    for force_n in _PULL_FORCES_N:
        result = yield from execute_candidates(
            (
                yield ScriptedToolCall(
                    "plan_pose", pull_arguments | {"force_n": force_n}, "Planning the pull."
                )
            ),
            0,
        )
        travel_mm = float((scene.robot_state["tcp_mm"] - start_position_mm) @ pull_direction)
        if travel_mm > required_travel_mm or not result.get("receipt", {}).get("contact"):
            break
    pull_outcome = build_outcome(result, False)
    if pull_outcome.status == "early":
        return pull_outcome
    if not scene.is_holding_object:  # The travel of the TCP is then not that of the handle.
        return SubgoalOutcome("failed", f"The handle slipped out. {pull_outcome.cause}")
    release_arguments = {"width_mm": compute_open_width(scene.robot_state["width_mm"]), "drop": True}
    result = yield ScriptedToolCall("gripper", release_arguments, "Releasing it, since its rails support it.")
    if scene.is_holding_object:
        return build_outcome(result, False)
    retreat_arguments = {"purpose": "move", "at": "tcp - 60*tcp.approach"}
    yield from execute_candidates((yield ScriptedToolCall("plan_pose", retreat_arguments, "Retreating.")), 0)
    return SubgoalOutcome(
        "done" if travel_mm > required_travel_mm else "failed",
        f"It moved {travel_mm:.0f} mm. {pull_outcome.cause}",
    )


def _plan_first_valid_pose(
    pose_arguments: Iterable[JsonObject], default_result: JsonObject
) -> Script[JsonObject]:
    for arguments in pose_arguments:
        result = yield ScriptedToolCall(
            "plan_pose", arguments, "Trying a pose made from its measured outline."
        )
        if get_valid_candidates(result):
            return result
    return default_result


def _build_run_argument(goal: Subgoal) -> JsonObject:
    """Ask to run the best candidate, except on a retry, which takes another."""
    return {} if goal.failure_count else {"run": True}

"""Executes the candidates of a planning call, recovers from contact, and evaluates the result."""

from agents.builtin.manual_grasps import (
    compute_open_width,
)
from agents.builtin.script import (
    Script,
    ScriptedToolCall,
    SubgoalOutcome,
)
from agents.tools.result import JsonObject
from backend.common.refusal_codes import RefusalCode

_MAX_REJECTIONS = 3
_CONTACT_CODES = (
    RefusalCode.CONTACT,
    RefusalCode.EARLY_CONTACT,
    RefusalCode.SIDE_LOAD,
    RefusalCode.EMPTY_GRASP,
)


def execute_candidates(plan_result: JsonObject, failure_count: int) -> Script[JsonObject]:
    """Execute the valid candidate at index `failure_count`, then the next if it is rejected.

    Return the result of the last execution, or `plan_result` if no candidate is valid.
    """
    was_submitted = "robot" in plan_result  # The planning call had `run`, and submitted the first candidate.
    if was_submitted and get_refusal_code(plan_result) != RefusalCode.REJECTED:
        return (yield from _recover_from_contact(plan_result))
    valid_candidates = get_valid_candidates(plan_result)
    # The nearest passing pose can be too high to reach the support. After a failure, a regrasp is better.
    needs_regrasp = failure_count > 0 and get_refusal_code(plan_result) == RefusalCode.NO_PLACEMENT
    if not valid_candidates and "nearest_passing" in plan_result and not needs_regrasp:
        nudge_arguments = {"ref": plan_result["candidates"][0]["ref"], "snap": "passing"}
        valid_candidates = get_valid_candidates(
            (
                yield ScriptedToolCall(
                    "nudge", nudge_arguments, "None passes. Taking the nearest pose that does."
                )
            )
        )
    if not valid_candidates:
        return plan_result
    start_index = failure_count % len(valid_candidates)
    ordered_candidates = valid_candidates[start_index:] + valid_candidates[:start_index]
    result = plan_result
    for candidate in ordered_candidates[was_submitted:_MAX_REJECTIONS]:
        commentary = f"{candidate['ref']} passes its check: {candidate['label']}."
        result = yield from execute_motion(ScriptedToolCall("execute", {"ref": candidate["ref"]}, commentary))
        if get_refusal_code(result) != RefusalCode.REJECTED:
            break
    return result


def execute_motion(call: ScriptedToolCall) -> Script[JsonObject]:
    """Yield the motion `call` and return its result. Back away after a contact or an empty grasp."""
    return (yield from _recover_from_contact((yield call)))


def _recover_from_contact(result: JsonObject) -> Script[JsonObject]:
    code = get_refusal_code(result)
    if code in (RefusalCode.SIDE_LOAD, RefusalCode.EMPTY_GRASP):
        width_mm = compute_open_width(result["robot"]["width_mm"])
        yield ScriptedToolCall("gripper", {"width_mm": width_mm}, "Opening the fingers to free them.")
    if code in _CONTACT_CODES:
        yield ScriptedToolCall("retract", {}, "Backing away from the contact, to look again.")
    elif code == RefusalCode.FINGERS_BLOCKED and result.get("receipt", {}).get("grip") == "released":
        retract_result = yield ScriptedToolCall("retract", {}, "The fingers may still wedge the object.")
        return retract_result if "refused" in retract_result else result
    return result


def get_refusal_code(result: JsonObject) -> str | None:
    """Return the code of a refused `result`, or None."""
    return result.get("refused", {}).get("code")


def get_valid_candidates(plan_result: JsonObject) -> list[JsonObject]:
    """Return the candidates of `plan_result` that pass their check."""
    return [candidate for candidate in plan_result.get("candidates", []) if candidate["ok"]]


def build_outcome(result: JsonObject, is_achieved: bool) -> SubgoalOutcome:
    """Return the outcome of a subgoal, with the refusal and the evidence of `result` as its cause."""
    refusal = result.get("refused", {})
    if get_refusal_code(result) == RefusalCode.REJECTED:
        return SubgoalOutcome("early", refusal["cause"])
    if get_refusal_code(result) == RefusalCode.STOPPED and not is_achieved:
        return SubgoalOutcome("failed", refusal["cause"], was_stopped=True)
    evidence = result.get("receipt", {}).get("evidence", "")
    refusal_cause = refusal.get("cause", "")
    cause = f"{refusal_cause} {evidence.replace(refusal_cause, '')}".strip() or "It ran as planned."
    return SubgoalOutcome("done" if is_achieved else "failed", cause)

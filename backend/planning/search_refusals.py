"""Refusals that say whether the start, the goal or the connection between them prevents a transit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from backend.common.errors import Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import StartState

if TYPE_CHECKING:
    from backend.collision.checker import CollisionChecker

type SearchFailure = Literal["start", "goal", "connection"]

CANCELLED_REFUSAL = Refusal(RefusalCode.CANCELLED, "The search for a path was canceled.", "Plan again.")

_CAUSES: dict[SearchFailure, str] = {
    "start": "That is already so at the start.",
    "goal": "The goal itself is not valid.",
    "connection": "The goal is valid, but no connecting path was found.",
}
_SAME_CONTACT_RADIUS_M = 0.05
_START_ADVICE = "Retract first, or let the operator jog the arm away. Another goal will not help."


class TransitRefusedError(RefusedError):
    """A refusal with the part of the planning problem that causes it."""

    def __init__(self, refusal: Refusal, failure: SearchFailure) -> None:
        super().__init__(refusal)
        self.failure = failure


def find_search_failure(error: RefusedError) -> SearchFailure | None:
    """Return what prevents the transit, or None if `error` has another cause."""
    return error.failure if isinstance(error, TransitRefusedError) else None


def attribute_refusal(refusal: Refusal, failure: SearchFailure) -> TransitRefusedError:
    """Return an error with `refusal`, whose cause now names `failure`."""
    advice = _START_ADVICE if failure == "start" else refusal.advice
    return TransitRefusedError(
        replace(refusal, cause=f"{refusal.cause} {_CAUSES[failure]}", advice=advice), failure
    )


def attribute_to_start(
    checker: CollisionChecker, start_state: StartState, error: RefusedError
) -> RefusedError:
    """Return `error`, or else the start's refusal if `error` describes a collision that the start has too."""
    refusal = error.refusal
    failure = find_search_failure(error)
    if failure in ("start", "goal") or refusal.segment_name is None or refusal.position_m is None:
        return error
    # A start that is only inside a margin is the cause if a search found no way out.
    violation = checker.check_joint_path(
        start_state.q[None],
        start_state.width_m,
        "free",
        skip_clearance=True,
        allow_escape=failure is None,
    ).violation
    start_refusal = violation and violation.build_refusal(refusal.segment_name)
    if (
        start_refusal
        and (start_refusal.code, start_refusal.part_name) == (refusal.code, refusal.part_name)
        and np.linalg.norm(start_refusal.position_m - refusal.position_m) < _SAME_CONTACT_RADIUS_M
    ):
        return attribute_refusal(start_refusal, "start")
    return error


def build_tilt_refusal(segment_name: str) -> Refusal:
    """Build the refusal of a direct path that is free of collisions, but tilts the held container."""
    return Refusal(
        RefusalCode.NO_PATH,
        f"In the {segment_name} segment, the direct path would tilt the held container.",
        "Choose a pose that needs less rotation of the wrist, or move there in smaller steps.",
        segment_name=segment_name,
    )

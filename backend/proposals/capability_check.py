"""Refuses a path that needs a capability which the arm's driver lacks."""

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.devices.capabilities import ArmCapabilities
from backend.domain.proposal import PathSegment, PlannedPath

_CLEAR_ADVICE = "Choose a path that the cameras see, or declare that space as a [[clear]] box."


def check_capabilities(
    path: PlannedPath, capabilities: ArmCapabilities, is_jog: bool = False
) -> Refusal | None:
    """Return why an arm with `capabilities` cannot execute `path` safely, or None.

    A jog may enter unobserved space without force sensing, since the operator watches it and holds its key.
    """
    if not capabilities.has_compliance and any(
        segment.stroke or segment.is_compliant for segment in path.segments
    ):
        return Refusal(
            RefusalCode.NO_COMPLIANCE,
            "This motion needs compliant control, which the arm's driver does not provide.",
            "Use guarded straight moves instead.",
        )
    for segment in path.segments:
        if not capabilities.senses_gripper_force and _may_make_contact(segment):
            cause = f"The {segment.name} may make contact, and the arm has no force sensing to limit it."
            return Refusal(RefusalCode.NO_FORCE_SENSING, cause, "Only moves through free space are possible.")
        if is_jog:
            continue
        if not capabilities.senses_gripper_force and segment.unobserved_mask.any():
            cause = f"The {segment.name} enters unobserved space, and the arm has no force sensing."
            return Refusal(RefusalCode.NO_FORCE_SENSING, cause, _CLEAR_ADVICE)
        if not capabilities.senses_link_force and segment.has_unobserved_links:
            cause = (
                f"In the {segment.name}, a link of the arm enters unobserved space, where a wrist sensor "
                "cannot detect its contact."
            )
            return Refusal(RefusalCode.NO_FORCE_SENSING, cause, _CLEAR_ADVICE)
    return None


def _may_make_contact(segment: PathSegment) -> bool:
    has_contact_action = segment.gripper_action in ("grip", "release")
    return bool(segment.guard or segment.stroke or segment.allows_target_contact or has_contact_action)

"""Checks an approved path against the latest depth, without replanning."""

from collections.abc import Sequence

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import RgbdFrame
from backend.devices.sensor_reader import has_usable_depth
from backend.domain.proposal import Proposal
from backend.proposals.request_checker import NO_DEPTH_REFUSAL
from backend.proposals.service import ProposalService


def check_path_description(proposal: Proposal) -> Refusal | None:
    """Return a refusal unless `proposal` has a path whose segments all describe their contact."""
    if proposal.path is not None and proposal.path.has_contact_description:
        return None
    cause = f"{proposal.id} has no checked path with a contact description."
    return Refusal(RefusalCode.NOT_CHECKED, cause, "Propose the motion again.")


def recheck_proposal(
    proposal_service: ProposalService,
    proposal: Proposal,
    frames: Sequence[RgbdFrame],
    first_segment_index: int = 0,
) -> Refusal | None:
    """Return a refusal if the path from `first_segment_index` on is no longer valid, otherwise None.

    `frames` must already be integrated into the obstacle map.
    """
    if refusal := check_path_description(proposal):
        return refusal
    if not any(has_usable_depth(frame) for frame in frames):
        return NO_DEPTH_REFUSAL
    world_model = proposal_service.world_model
    target = proposal_service.get_target(proposal.request)
    # The way back from a contact stays valid when the contact has moved the target.
    is_aimed = proposal.request.retract_joints is None
    if target and is_aimed and (displacement_m := world_model.measure_displacement(target, frames)):
        amount_text = f"{displacement_m * 1000:.0f} mm"
        return Refusal(
            RefusalCode.TARGET_MOVED,
            f"The target {target.id} has moved by {amount_text} since it was selected.",
            "Select it again.",
            position_m=target.point_m,
            amount_text=amount_text,
        )
    return proposal_service.planner.recheck_proposal(
        proposal, world_model.obstacle_snapshot, target, first_segment_index
    )

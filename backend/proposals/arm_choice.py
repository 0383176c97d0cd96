"""Chooses the manipulator for a call that names none. `name` is "" or the manipulator that it names."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import Author, Proposal
from backend.events.robot import CandidatesGenerated
from backend.planning.start_state import START_TOLERANCE_RAD
from backend.planning.step_durations import estimate_duration
from backend.proposals.candidates import MIN_SCORE_RATIO, NO_PLACEMENT_SUFFIX
from backend.proposals.service import ProposalService
from backend.robot.named_poses import load_named_joints

_WORKSPACE_MARGIN_M = 0.15  # a large object can be gripped this far from the point that stands for it


def choose_arm(
    service: ProposalService, name: str, is_eligible: Callable[[ProposalService], bool] = lambda _: True
) -> ProposalService:
    """Return the service of `name`, or else of the only eligible arm. Raise `RefusedError` if several are.

    If none is eligible, return the first, whose own refusal then gives the reason.
    """
    services = list_eligible_arms(service, name, is_eligible)
    if len(services) > 1:
        choices_text = " or ".join(f'"{eligible.robot.name}"' for eligible in services)
        raise make_refused_error(
            RefusalCode.AMBIGUOUS_ARM, "This could apply to either arm.", f"Give arm: {choices_text}."
        )
    return services[0]


def list_eligible_arms(
    service: ProposalService, name: str, is_eligible: Callable[[ProposalService], bool]
) -> list[ProposalService]:
    """Return the service of `name`, or else those of the eligible arms, or else that of the first arm."""
    if name:
        return [service.select_manipulator(name)]
    services = list(service.cell_services.values())
    return services if len(services) == 1 else [*filter(is_eligible, services)] or services[:1]


def is_holding(service: ProposalService) -> bool:
    """Return whether the gripper of `service` has an attached object."""
    return service.world_model.attached_object is not None


def is_empty_handed(service: ProposalService) -> bool:
    """Return whether the gripper of `service` has no attached object."""
    return not is_holding(service)


def choose_arm_for_pose(service: ProposalService, name: str, pose_name: str) -> ProposalService:
    """Choose the arm that has the named pose `pose_name` and is not there already."""

    def find_distance(arm_service: ProposalService) -> float | None:
        try:
            goal_q = load_named_joints(arm_service.robot, pose_name)
        except RefusedError:
            return None
        start_state = arm_service.world_model.get_start_state()
        return float(np.abs(goal_q - start_state.q).max()) if start_state else math.inf

    owners = list_eligible_arms(service, name, lambda arm_service: find_distance(arm_service) is not None)
    if len(owners) == 1:
        return owners[0]
    return choose_arm(service, "", lambda owner: (find_distance(owner) or 0) > START_TOLERANCE_RAD)


def offer_from_better_arm(
    services: Sequence[ProposalService],
    author: Author,
    offer: Callable[[ProposalService], CandidatesGenerated],
    position_m: Array | None = None,
) -> CandidatesGenerated:
    """Run `offer` for each of `services`, and publish the candidates of the one that does better.

    The best valid candidate of another arm follows the valid ones, so that the operator can choose it. An arm
    whose workspace is far from `position_m` is skipped. If all raise `RefusedError`, raise the nearest one's.
    """
    if position_m is not None and len(services) > 1:
        services = _list_near_arms(services, position_m)
    if len(services) == 1:
        return offer(services[0])
    publisher = services[0].publisher
    offers: list[tuple[Proposal, ...]] = []
    errors: list[RefusedError] = []
    with publisher.edit_lock:
        with publisher.withhold_candidates():
            for service in services:
                try:
                    offers.append(offer(service).candidates)
                except RefusedError as error:
                    errors.append(error)
        offers = [candidates for candidates in offers if candidates]
        if errors and not offers:
            raise errors[0]
        return publisher.publish_candidates(_merge_offers(services[0], offers), author)


def _list_near_arms(services: Sequence[ProposalService], position_m: Array) -> list[ProposalService]:
    """Return the arms whose workspace is near `position_m`, nearest base first, or else the nearest."""
    services = sorted(services, key=lambda service: math.dist(service.robot.T_world_base[:3, 3], position_m))

    def is_near(service: ProposalService) -> bool:
        bounds = service.robot.cell.tcp_bounds
        return math.dist(position_m, np.clip(position_m, bounds.min_m, bounds.max_m)) <= _WORKSPACE_MARGIN_M

    return [*filter(is_near, services)] or services[:1]


def _merge_offers(service: ProposalService, offers: Sequence[Sequence[Proposal]]) -> list[Proposal]:
    """Rank the non-empty `offers` by their first candidates. Among about equal scores, the faster wins."""
    valid_offers = [candidates for candidates in offers if candidates[0].is_valid]
    if not valid_offers:
        # A refusal that only the other arm causes is the one that the caller can resolve.
        return list(max(offers, key=lambda candidates: _is_blocked_by_arm(candidates[0]), default=()))
    max_score = max(candidates[0].request.score for candidates in valid_offers)

    def compute_rank(candidates: Sequence[Proposal]) -> tuple[bool, bool, bool, float]:
        best = candidates[0]
        assert best.path is not None
        robot = service.get_service(best.request).robot
        return (
            best.request.label.endswith(NO_PLACEMENT_SUFFIX),
            best.request.taught_pose_id is None,
            max_score - best.request.score > (1 - MIN_SCORE_RATIO) * abs(max_score),
            estimate_duration(robot, best.path.segments, best.speed),
        )

    best_offer, *other_offers = sorted(valid_offers, key=compute_rank)
    merged_candidates = [*best_offer, *(candidates[0] for candidates in other_offers)]
    return sorted(merged_candidates, key=lambda candidate: not candidate.is_valid)


def _is_blocked_by_arm(proposal: Proposal) -> bool:
    return proposal.refusal is not None and proposal.refusal.code == RefusalCode.OTHER_ARM

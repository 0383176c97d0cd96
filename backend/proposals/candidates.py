"""Candidate ranking: decides which sampled requests are checked, and the order in which they are offered."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from backend.cards.metrics import format_margin_warning
from backend.common.errors import RefusedError
from backend.common.geometry import compute_pose_error, flip_grasp
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest, Proposal
from backend.planning.step_durations import estimate_duration
from backend.primitives.part_motion import PartMotionPrimitive
from backend.primitives.registry import get_primitive
from backend.robot.model import RobotModel

MIN_SCORE_RATIO = 0.85  # a candidate with this fraction of the best score is about as good
NO_PLACEMENT_SUFFIX = ", no placement found"

_MAX_CANDIDATES = 4  # valid candidates, or refused ones if none is valid
_MAX_REFUSED_ALTERNATIVES = 2  # refused candidates listed after the valid ones
_MAX_OMITTED_GRASPS = 4  # bounds the time spent on an object that barely fits between the fingers
_SAFE_TARGET_CLEARANCE_M = 0.006  # depth can understate an outline by about this much
_CLEARANCE_TOLERANCE_M = 0.001
_MIN_TIME_SAVING_S = 0.7
_MAX_HEIGHT_DIFFERENCE_M = 0.002  # a higher placement may rest on another object


def prepend_taught_requests(
    taught_requests: list[MotionRequest], sample_requests: Callable[[], list[MotionRequest]]
) -> list[MotionRequest]:
    """Return `taught_requests` followed by sampled ones. Raise the sampler's refusal if none is taught."""
    try:
        return taught_requests + sample_requests()
    except RefusedError:
        if taught_requests:
            return taught_requests
        raise


def rank_candidates(
    requests: Iterable[MotionRequest],
    check_request: Callable[[MotionRequest], Proposal],
    search_any_proposal: Callable[[list[Proposal]], tuple[int, Proposal] | None],
    T_base_current: Array | None,
    check_placement: Callable[[Proposal], bool | None] | None = None,
) -> list[Proposal]:
    """Check `requests` in order until enough are valid. Return the candidates to offer, best first.

    `check_request` searches briefly. If no request passes, `search_any_proposal` searches thoroughly for the
    best few at once, and returns the index and proposal of one.

    Given the current TCP pose `T_base_current`, each request may also be flipped by 180° about its approach
    axis. Pass None if the orientation matters, as it does with an attached object.

    `check_placement` tells whether a valid grasp leaves a placement, or None if that is unknown. It is called
    until one does. The grasps that do not are labeled, and rank after the other valid candidates.
    """
    valid_candidates: list[Proposal] = []
    candidates_without_placement: list[Proposal] = []
    refused_candidates: list[Proposal] = []
    omitted_count = 0
    for request in requests:
        proposal = _check_orientations(_list_orientations(request, T_base_current), check_request)
        if proposal.refusal:
            refused_candidates.append(proposal)
            continue
        if valid_candidates and _is_riskier_grasp(proposal, valid_candidates[0]):
            if (omitted_count := omitted_count + 1) == _MAX_OMITTED_GRASPS:
                break
            continue
        has_placement = check_placement(proposal) if check_placement and not valid_candidates else True
        if has_placement is None and candidates_without_placement:
            break  # the remaining requests are predicted to be no better than those that failed
        if has_placement is False:
            label = proposal.request.label + NO_PLACEMENT_SUFFIX
            candidates_without_placement.append(
                replace(proposal, request=replace(proposal.request, label=label))
            )
            continue
        valid_candidates.append(proposal)
        if len(valid_candidates) == _MAX_CANDIDATES:
            break
    if refused_candidates and not (valid_candidates or candidates_without_placement):
        refused_candidates.sort(key=lambda candidate: not _is_stroke_refused_in(candidate, "transit"))
        variants = [
            (index, replace(candidate, request=variant))
            for index, candidate in enumerate(refused_candidates[:_MAX_CANDIDATES])
            if candidate.request.target_id == refused_candidates[0].request.target_id
            for variant in _list_orientations(candidate.request, T_base_current)
        ]
        if search_result := search_any_proposal([variant for _, variant in variants]):
            variant_index, proposal = search_result
            valid_candidates.append(proposal)
            del refused_candidates[variants[variant_index][0]]
    valid_candidates = [
        candidate
        for _, group in itertools.groupby(valid_candidates, lambda candidate: candidate.request.allows_drop)
        for candidate in sorted(group, key=_is_low_clearance_placement)
    ]
    valid_candidates = (valid_candidates + candidates_without_placement)[:_MAX_CANDIDATES]
    refused_candidates.sort(
        key=lambda candidate: not _is_stroke_refused_in(candidate, candidate.request.primitive_name)
    )
    refused_count = _MAX_REFUSED_ALTERNATIVES if valid_candidates else _MAX_CANDIDATES
    return valid_candidates + refused_candidates[:refused_count]


def _is_riskier_grasp(alternative: Proposal, best: Proposal) -> bool:
    """Return whether the open gripper may hit the target in `alternative`, and passes it wider in `best`."""
    request = alternative.request
    if request.taught_pose_id or not get_primitive(request.primitive_name).acquires_object:
        return False
    clearance_m = alternative.path.target_clearance_m if alternative.path else None
    best_clearance_m = best.path.target_clearance_m if best.path else None
    if clearance_m is None or best_clearance_m is None:
        return False
    return clearance_m < min(_SAFE_TARGET_CLEARANCE_M, best_clearance_m - _CLEARANCE_TOLERANCE_M)


def _is_stroke_refused_in(candidate: Proposal, segment_name: str) -> bool:
    """Return whether `candidate` is a motion of a part that was refused in the segment `segment_name`.

    Most ways to contact a part have no room at all. Only a refused transit can pass in a longer search, and
    a refused stroke names what the operator must clear away.
    """
    refusal = candidate.refusal
    is_part_motion = isinstance(get_primitive(candidate.request.primitive_name), PartMotionPrimitive)
    return is_part_motion and refusal is not None and refusal.segment_name == segment_name


def promote_faster_candidate(
    robot: RobotModel, candidates: list[Proposal], check_placement: Callable[[Proposal], bool | None] | None
) -> list[Proposal]:
    """Return `candidates` with the fastest one first, among those that are about as good as the first.

    Samplers know neither how far the wrist must turn nor where the path runs at a contact speed. A grasp that
    may hit its target gives way to one that passes it wider.
    """
    equivalents = list(itertools.takewhile(lambda other: _is_about_as_good(other, candidates[0]), candidates))
    if len(equivalents) < 2:
        return candidates
    durations_s = [
        math.inf
        if any(_is_riskier_grasp(candidate, other) for other in equivalents)
        else estimate_duration(robot, candidate.path.segments, candidate.speed)
        for candidate in equivalents
        if candidate.path
    ]
    index = int(np.argmin(durations_s))
    if durations_s[0] - durations_s[index] < _MIN_TIME_SAVING_S:
        return candidates
    if check_placement and check_placement(candidates[index]) is False:
        return candidates
    others = candidates[:index] + candidates[index + 1 :]
    return [
        candidates[index],
        *(other for other in others if not _is_riskier_grasp(other, candidates[index])),
    ]


def _is_about_as_good(candidate: Proposal, best: Proposal) -> bool:
    """Return whether the valid `candidate` ranks behind `best` only for its slightly lower score."""
    request, best_request = candidate.request, best.request
    if not candidate.is_valid or best_request.taught_pose_id or not best_request.score:
        return False
    if get_primitive(request.primitive_name).releases_object and (
        request.allows_drop != best_request.allows_drop
        or abs(request.T_base_tcp[2, 3] - best_request.T_base_tcp[2, 3]) > _MAX_HEIGHT_DIFFERENCE_M
        or _is_low_clearance_placement(candidate) > _is_low_clearance_placement(best)
    ):
        return False
    return MIN_SCORE_RATIO <= request.score / best_request.score <= 1


def _list_orientations(request: MotionRequest, T_base_current: Array | None) -> list[MotionRequest]:
    """Return `request` and its flipped variant, the smaller rotation from `T_base_current` first."""
    if T_base_current is None or request.partner:  # its sampler has chosen the flips of both grippers
        return [request]
    return sorted(
        [request, replace(request, T_base_tcp=flip_grasp(request.T_base_tcp))],
        key=lambda variant: np.round(compute_pose_error(T_base_current, variant.T_base_tcp)[1], 6),
    )


def _check_orientations(
    variants: list[MotionRequest], check_request: Callable[[MotionRequest], Proposal]
) -> Proposal:
    """Return the proposal of the first valid variant, or else that of the first."""
    proposals = map(check_request, variants)
    first_proposal = next(proposals)
    if first_proposal.refusal is None:
        return first_proposal
    return next((proposal for proposal in proposals if proposal.is_valid), first_proposal)


def _is_low_clearance_placement(proposal: Proposal) -> bool:
    """Detect a placement that may fail on new depth data. Sampler ranking does not consider clearance."""
    request = proposal.request
    return (
        get_primitive(request.primitive_name).releases_object
        and not request.taught_pose_id
        and proposal.path is not None
        and format_margin_warning(proposal.path) is not None
    )

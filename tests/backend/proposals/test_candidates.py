from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import PathSegment, PlannedPath, Proposal
from backend.proposals.candidates import promote_faster_candidate, rank_candidates
from tests.support.planning_scenes import GRASP_REQUEST, HOME_STATE, ROBOT

REQUESTS = [replace(GRASP_REQUEST, label=label) for label in ("first", "second")]
PATH = PlannedPath((), 0.05)


def refuse_request(request):
    return Proposal("", request, "agent", "o1", HOME_STATE, None, Refusal(RefusalCode.COLLISION, ""), 0.25)


def accept_proposal(proposal):
    return replace(proposal, path=PATH, refusal=None)


def test_rank_candidates_with_none_valid_searches_all_flips_at_once():
    searched_labels = []

    def search_any_proposal(proposals):
        searched_labels.append([proposal.request.label for proposal in proposals])
        return 3, accept_proposal(proposals[3])

    candidates = rank_candidates(REQUESTS, refuse_request, search_any_proposal, GRASP_REQUEST.T_base_tcp)
    assert searched_labels == [["first", "first", "second", "second"]]
    assert [(item.request.label, item.is_valid) for item in candidates] == [
        ("second", True),
        ("first", False),
    ]


def test_rank_candidates_with_one_valid_runs_no_thorough_search():
    searches = []

    def check_request(request):
        proposal = refuse_request(request)
        return accept_proposal(proposal) if request.label == "second" else proposal

    candidates = rank_candidates(REQUESTS, check_request, searches.append, None)
    assert (candidates[0].request.label, searches) == ("second", [])


def build_turning_candidate(turn_rad, **request_fields):
    joints = np.linspace(HOME_STATE.q, HOME_STATE.q - np.eye(7)[6] * turn_rad, 20)
    segment = PathSegment("transit", joints, np.zeros((20, 3)), np.zeros(20, bool), 0.08)
    request = replace(GRASP_REQUEST, **request_fields)
    return replace(accept_proposal(refuse_request(request)), path=PlannedPath((segment,), 0.05))


@pytest.mark.parametrize(
    ("first_fields", "second_score", "second_turn_rad", "has_placement", "is_promoted"),
    [
        ({}, 0.75, 0.2, True, True),
        ({}, 0.5, 0.2, True, False),
        ({}, 0.9, 0.2, True, False),  # the sampler ranked it later for another reason than its score
        ({}, 0.75, 1.9, True, False),
        ({}, 0.75, 0.2, False, False),
        ({"taught_pose_id": "t1"}, 0.75, 0.2, True, False),
    ],
)
def test_promote_faster_candidate_promotes_only_a_much_faster_equivalent(
    first_fields, second_score, second_turn_rad, has_placement, is_promoted
):
    candidates = [
        build_turning_candidate(2.0, score=0.8, **first_fields),
        build_turning_candidate(second_turn_rad, score=second_score),
    ]
    assert promote_faster_candidate(ROBOT, candidates, lambda _: has_placement)[0] is candidates[is_promoted]


@pytest.mark.parametrize(
    ("clearances_m", "expected_indices"),
    [
        ((0.014, 0.003, 0.0, 0.008), [0, 3]),
        ((0.004, 0.0035, 0.001, 0.012), [0, 1, 3]),
        ((0.014, *[0.002] * 4, 0.014), [0]),
    ],
)
def test_rank_candidates_omits_alternative_grasps_that_may_hit_the_target(clearances_m, expected_indices):
    def check_request(request):
        path = replace(PATH, target_clearance_m=clearances_m[int(request.label)])
        return replace(accept_proposal(refuse_request(request)), path=path)

    requests = [replace(GRASP_REQUEST, label=str(index)) for index in range(len(clearances_m))]
    candidates = rank_candidates(requests, check_request, lambda _: None, None)
    assert [int(candidate.request.label) for candidate in candidates] == expected_indices


def test_promote_faster_candidate_replaces_a_grasp_that_may_hit_the_target_with_an_equivalent():
    candidates = [
        replace(candidate, path=replace(candidate.path, target_clearance_m=clearance_m))
        for score, clearance_m in ((0.8, 0.003), (0.75, 0.012))
        for candidate in [build_turning_candidate(1.0, score=score)]
    ]
    assert [item.request.score for item in promote_faster_candidate(ROBOT, candidates, None)] == [0.75]

"""Refusals that a longer stroke from the same pose implies."""

from dataclasses import replace

import numpy as np
import pytest

from backend.domain.proposal import MotionRequest
from backend.domain.selection import DrawnShape
from backend.proposals.request_checker import RequestChecker
from backend.sampling.contact_options import PUSH_GAP_M
from tests.support.synthetic_cell import SyntheticCell, build_top_down_pose

WALL = DrawnShape("wall", "box", "obstacle", np.array([0.5, 0.25, 0.15]), np.array([0.3, 0.02, 0.3]))


@pytest.mark.parametrize("min_distance_mm", [20, 260], ids=["some pass", "all collide"])
def test_slides_toward_wall_give_same_candidates_with_fewer_plans(monkeypatch, min_distance_mm):
    cell = SyntheticCell()
    cube = cell.select_cube()
    cell.world_model.add_shape(WALL)
    T_base_tcp = build_top_down_pose(0.5, -0.032 - PUSH_GAP_M, 0.025)
    start = MotionRequest("slide", T_base_tcp, 0.0, cube.id, np.array([0.0, 1.0, 0.0]))
    requests = [replace(start, distance_m=mm / 1000) for mm in range(400, min_distance_mm, -10)]
    planned_requests = []
    check_request = RequestChecker.check_request

    def count_plan(checker, request, *arguments, **options):
        planned_requests.append(request)
        return check_request(checker, request, *arguments, **options)

    def offer_candidates():
        planned_requests.clear()
        candidates = cell.proposal_service.offer_candidates(requests, "operator").candidates
        outcomes = [(candidate.request.distance_m, str(candidate.refusal)) for candidate in candidates]
        return outcomes, len(planned_requests)

    monkeypatch.setattr(RequestChecker, "check_request", count_plan)
    outcomes, plan_count = offer_candidates()
    monkeypatch.setattr(cell.proposal_service.planner, "measure_free_fraction", lambda *_: np.inf)
    expected_outcomes, unscreened_plan_count = offer_candidates()
    assert outcomes == expected_outcomes
    assert (outcomes[0][1] == "None") == (min_distance_mm == 20)
    assert plan_count < unscreened_plan_count / 2

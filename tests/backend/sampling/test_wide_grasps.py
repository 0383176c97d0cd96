"""Fully open grasps across a thickness that no camera sees."""

from dataclasses import replace

import numpy as np

from backend.sampling.options import GraspOptions
from backend.sampling.wide_grasps import sample_wide_grasp_requests
from tests.support.box_scenes import build_box_selection, build_planned_proposal
from tests.support.planning_scenes import HOME_STATE, PLANNER, build_snapshot

OBSERVED_FACE = ((0.529, -0.08, 0), (0.53, 0.08, 0.12))


def test_planned_wide_grasp_passes_its_recheck():
    face = build_box_selection(OBSERVED_FACE)
    target = replace(
        face,
        normals=np.tile([1.0, 0, 0], (len(face.points), 1)),
        measurements=replace(
            face.measurements, unobserved_direction=np.array([-1.0, 0, 0]), unobserved_extent_m=0.12
        ),
    )
    snapshot = build_snapshot(OBSERVED_FACE)
    request = sample_wide_grasp_requests(PLANNER.robot, target, GraspOptions())[0]
    path = PLANNER.plan_motion(request, HOME_STATE, snapshot, target)
    proposal = build_planned_proposal(request, HOME_STATE, path)
    assert PLANNER.recheck_proposal(proposal, snapshot, target) is None

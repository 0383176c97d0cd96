"""The check and the pose card of grasps that do not come from the sampler."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from backend.cards.card_scene import build_card_scene
from backend.cards.metrics import compute_card_metrics
from backend.common.geometry import R_DOWN, make_axis_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from backend.sampling.grasp_assessment import assess_grasp, compute_axis_shortfall
from backend.sampling.poses import compute_pose_at_point
from tests.support.grasp_scenes import select_at_point
from tests.support.perception_scenes import ROBOT, observe_scene


@functools.cache
def select_vial():
    scene = observe_scene(vial={"shape": "cylinder", "size_m": (0.027, 0.027, 0.07)})
    return select_at_point(scene, (0.5, 0, 0.07))


def propose_grasp(service, selection, position_m):
    request = MotionRequest("grasp", compute_pose_at_point(position_m), 0.08, selection.id)
    return service.create_proposal(request, "operator")


@pytest.mark.parametrize(("x_m", "is_shallow"), [(0.488, True), (0.5, False)])
def test_axis_shortfall_brings_side_grasp_past_the_axis_of_a_vial(x_m, is_shallow):
    _, vial = select_vial()
    T_base_tcp = compute_pose_at_point((x_m, 0, 0.05), (1, 0, 0), (0, 1, 0))
    depth_m = compute_axis_shortfall(ROBOT, vial, T_base_tcp)
    assert (depth_m > 0) == is_shallow
    assert assess_grasp(ROBOT, vial, T_base_tcp @ make_transform((0, 0, depth_m)), 0.08).defect is None


def test_grasp_on_axis_of_vial_passes():
    assert propose_grasp(*select_vial(), (0.5, 0, 0.055)).is_valid


@pytest.mark.parametrize(
    "position_m", [(0.511, 0, 0.055), (0.489, 0, 0.055), (0.5, 0, 0.078)], ids=["ahead", "behind", "shallow"]
)
def test_grasp_at_edge_of_pads_is_refused_with_nearest_stable_pose(position_m):
    service, selection = select_vial()
    proposal = propose_grasp(service, selection, position_m)
    assert proposal.refusal.code == RefusalCode.UNSTABLE_GRASP
    assert assess_grasp(ROBOT, selection, proposal.T_base_nearest_valid, 0.08).defect is None


@pytest.mark.parametrize(("x_m", "is_stable"), [(0.5, True), (0.4915, False)])
def test_side_grasp_of_vial_is_stable_only_with_its_axis_on_the_pads(x_m, is_stable):
    T_base_tcp = make_transform((x_m, 0, 0.045), np.array([[0, 0, 1], [0, -1, 0], [1, 0, 0]]))
    assert (assess_grasp(ROBOT, select_vial()[1], T_base_tcp, 0.08).defect is None) == is_stable


@pytest.mark.parametrize(("roundness", "is_stable"), [(0.5, False), (0.2, True)])
def test_small_object_of_doubtful_roundness_is_assessed_as_a_cylinder(roundness, is_stable):
    selection = select_vial()[1]
    selection = replace(selection, measurements=replace(selection.measurements, roundness=roundness))
    assessment = assess_grasp(ROBOT, selection, compute_pose_at_point((0.511, 0, 0.055)), 0.08)
    assert (assessment.defect is None) == is_stable


@pytest.mark.parametrize(("z_m", "is_stable"), [(0.014, True), (0.017, False), (0.018, False)])
def test_grasp_of_lying_rod_is_stable_only_with_the_pads_near_its_axis(z_m, is_stable):
    rod = {"shape": "cylinder", "size_m": (0.016, 0.016, 0.08), "tilt_deg": (0, 90)}
    selection = observe_scene(rod=rod).select_object("rod")
    T_base_tcp = make_transform((*selection.measurements.center_m[:2], z_m), R_DOWN)
    assessment = assess_grasp(ROBOT, selection, T_base_tcp, 0.04)
    assert (assessment.defect is None) == is_stable


def test_assessment_of_partial_overlap_measures_it():
    assessment = assess_grasp(ROBOT, select_vial()[1], compute_pose_at_point((0.5, 0, 0.069)), 0.08)
    assert assessment.overlap_m == pytest.approx(0.01, abs=0.004)


def test_card_of_heavy_bar_warns_only_of_grasp_far_from_center():
    service, selection = select_at_point(observe_scene(bar={"size_m": (0.3, 0.05, 0.06)}), (0.5, 0, 0.06))
    proposals = [propose_grasp(service, selection, (x_m, 0, 0.045)) for x_m in (0.5, 0.62)]
    warnings = [
        compute_card_metrics(ROBOT, build_card_scene(ROBOT, proposal, selection, None)).grip_warning
        for proposal in proposals
    ]
    assert np.not_equal(warnings, None).tolist() == [False, True]
    assert warnings[1] in service.get_card(proposals[1]).summary_lines


@pytest.mark.parametrize(("skew_deg", "is_stable"), [(0, True), (20, False)])
def test_grasp_on_wall_of_tray_is_stable_only_perpendicular_to_it(skew_deg, is_stable):
    scene = observe_scene(tray={"shape": "bin", "size_m": (0.15, 0.12, 0.04), "wall_m": 0.005})
    R = make_axis_rotation((0, 0, 1), np.radians(skew_deg)) @ R_DOWN
    assessment = assess_grasp(
        ROBOT, scene.select_object("tray"), make_transform((0.5, 0.057, 0.028), R), 0.04
    )
    assert assessment.overlap_m > 0.01
    assert (assessment.defect is None) == is_stable

"""The tilt of pads that pinch the wall of a round container."""

import math
from dataclasses import replace

import numpy as np
import pytest

from backend.domain.proposal import AttachedObject
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from backend.proposals.placement_lookahead import PlacementLookahead
from backend.sampling.grasps import sample_grasp_requests
from backend.sampling.options import GraspOptions, PlacementOptions
from backend.sampling.wall_alignment import find_wall_tilt
from tests.support.lift_scenes import build_snapshot
from tests.support.perception_scenes import ROBOT, observe_scene


def observe_bowl(size_m):
    """Return the scene and the selection of a bowl, and the true angle of its wall from vertical."""
    scene = observe_scene(bowl={"shape": "bowl", "size_m": size_m})
    vertices = scene.ground_truth.get_object_vertices("bowl")
    radii_m = np.linalg.norm(vertices[:, :2] - (0.5, 0), axis=1)
    base_radius_m = radii_m[vertices[:, 2] < vertices[:, 2].min() + 0.001].max()
    return scene, scene.select_object("bowl"), math.atan((radii_m.max() - base_radius_m) / size_m[2])


def compute_outward_tilt(request):
    radial_axis = request.T_base_tcp[:2, 3] - (0.5, 0)
    return math.asin(-request.T_base_tcp[:2, 2] @ radial_axis / np.linalg.norm(radial_axis))


@pytest.mark.parametrize("size_m", [(0.12, 0.12, 0.06), (0.11, 0.11, 0.13)], ids=["bowl", "cup"])
def test_best_grasp_of_flared_wall_leans_slightly_past_it(size_m):
    scene, bowl, flare_rad = observe_bowl(size_m)
    best_request = sample_grasp_requests(ROBOT, bowl, scene.obstacle_points)[0]
    assert 0 < math.degrees(compute_outward_tilt(best_request) - flare_rad) < 8


def test_find_wall_tilt_of_solid_is_none():
    _, bowl, _ = observe_bowl((0.12, 0.12, 0.06))
    assert find_wall_tilt(replace(bowl, measurements=replace(bowl.measurements, cavity_depth_m=0.0))) is None


def test_rank_grasps_for_destination_puts_prying_grasp_last():
    scene, bowl, _ = observe_bowl((0.12, 0.12, 0.06))
    vertical_request, tilted_request = (
        sample_grasp_requests(ROBOT, bowl, scene.obstacle_points, GraspOptions(approach=approach))[0]
        for approach in ("top", "any")
    )
    attached_object = AttachedObject(bowl, tilted_request.T_base_tcp, tilted_request.contact_width_m)
    destination = replace(bowl, is_surface=True, point_m=np.array([0.5, 0.25, 0.0]))
    lookahead = PlacementLookahead(
        MotionPlanner(ROBOT, PRIMITIVES), build_snapshot(), attached_object, destination, PlacementOptions()
    )
    labels = [request.label for request in lookahead.rank_grasps([vertical_request, tilted_request])]
    assert labels == [tilted_request.label, vertical_request.label]

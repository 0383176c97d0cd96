"""Grasps chosen for their placement, on simulated scenes and the real planner."""

import pytest

from backend.common.refusal_codes import RefusalCode
from backend.sampling.options import GraspOptions, PlacementOptions
from tests.support.perception_scenes import observe_scene
from tests.support.placement_scenes import CUBE, DESTINATION, apply_grasp, create_service, select_point

TALL_BOX = {"size_m": (0.04, 0.04, 0.09), "position_m": (0.5, 0.1)}


def create_overhang_service(roof_z_m):
    """Return a service and the ids of a box and of a table point under a roof that opens toward +y."""
    roof = {"size_m": (0.34, 0.17, 0.012), "offset_m": (0, 0.085, roof_z_m), "colour": "blue"}
    hood = {"size_m": (0.34, 0.015, roof_z_m), "position_m": (0.48, -0.42), "parts": [roof], "fixed": True}
    scene = observe_scene(source=TALL_BOX, hood=DESTINATION | hood)
    return create_service(scene, scene.select_object("source"), select_point(scene, (0.52, -0.3, 0)))


def create_deep_bin_service():
    """Return a service that holds a cube, and the id of a bin that the gripper cannot enter."""
    scene = observe_scene(source=CUBE, bin=DESTINATION | {"shape": "bin", "size_m": (0.13, 0.13, 0.18)})
    service, source_id, bin_id = create_service(
        scene, scene.select_object("source"), scene.select_object("bin")
    )
    apply_grasp(service, service.offer_grasps(source_id, "agent").candidates[0])
    return service, bin_id


@pytest.mark.parametrize("roof_z_m", [0.2, 0.27])
def test_offer_grasps_with_destination_under_overhang_leaves_valid_placement(roof_z_m):
    service, source_id, destination_id = create_overhang_service(roof_z_m)
    grasps = service.offer_grasps(source_id, "agent", GraspOptions(destination_id=destination_id))
    apply_grasp(service, grasps.candidates[0])
    placement = service.offer_placements(destination_id, "agent").candidates[0]
    assert placement.refusal is None
    assert not placement.request.allows_drop


def test_offer_placements_with_top_grasp_under_overhang_advises_other_approach():
    service, source_id, destination_id = create_overhang_service(0.25)
    apply_grasp(service, service.offer_grasps(source_id, "agent", GraspOptions(approach="top")).candidates[0])
    refusal = service.offer_placements(destination_id, "agent").candidates[0].refusal
    assert refusal.code == RefusalCode.NO_PLACEMENT
    assert '"tilted"' in refusal.advice or '"side"' in refusal.advice


def test_offer_grasps_with_open_destination_keeps_best_grasp():
    scene = observe_scene(source=CUBE, block=DESTINATION)
    service, source_id, block_id = create_service(
        scene, scene.select_object("source"), scene.select_object("block")
    )
    expected_grasp = service.offer_grasps(source_id, "agent").candidates[0]
    grasp = service.offer_grasps(source_id, "agent", GraspOptions(destination_id=block_id)).candidates[0]
    assert grasp.request.T_base_tcp == pytest.approx(expected_grasp.request.T_base_tcp)


def test_offer_placements_with_unrequested_high_drop_is_refused():
    service, bin_id = create_deep_bin_service()
    candidates = service.offer_placements(bin_id, "agent").candidates
    assert {candidate.refusal.code for candidate in candidates} == {RefusalCode.DROP_TOO_HIGH}


def test_offer_placements_with_requested_high_drop_passes():
    service, bin_id = create_deep_bin_service()
    placement = service.offer_placements(bin_id, "agent", PlacementOptions(max_drop_m=0.2)).candidates[0]
    assert placement.refusal is None
    assert 0.1 < placement.request.drop_height_m < 0.15

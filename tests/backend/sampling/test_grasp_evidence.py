import pytest

from backend.sampling.grasps import sample_grasp_requests
from tests.support.grasp_scenes import select_at_point
from tests.support.perception_scenes import ROBOT, observe_scene


@pytest.mark.parametrize(("depth_m", "closes_along_view"), [(0.035, True), (0.064, False)])
def test_grasps_in_one_view_close_along_it_only_with_clearance_for_a_missing_far_edge(
    depth_m, closes_along_view
):
    scene = observe_scene(box={"size_m": (depth_m, 0.04, 0.06), "yaw_deg": -20})
    service, box = select_at_point(scene, (0.5, 0, 0.06), is_only_camera=True)
    requests = sample_grasp_requests(ROBOT, box, service.world_model.obstacle_snapshot.points)
    assert (max(abs(request.T_base_tcp[0, 1]) for request in requests) > 0.8) == closes_along_view

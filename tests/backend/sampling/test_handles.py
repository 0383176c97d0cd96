import numpy as np
import pytest

from backend.perception.objects.handles import find_handle
from tests.support.grasp_scenes import offer_valid_grasps, select_at_point
from tests.support.perception_scenes import observe_scene

FRONT_Y_M = -0.2  # of the cabinet, which faces the side camera


def observe_cabinet(*parts):
    cabinet = {"size_m": (0.24, 0.12, 0.26), "position_m": (0.5, FRONT_Y_M - 0.06), "colour": "white"}
    return observe_scene(cabinet=cabinet | {"fixed": True, "parts": parts})


def build_part(size_m, height_m, color):
    return {
        "size_m": size_m,
        "offset_m": (0, 0.06 + size_m[1] / 2, height_m - size_m[2] / 2),
        "colour": color,
    }


@pytest.mark.parametrize(
    ("size_m", "color", "closing_index"),
    [((0.11, 0.04, 0.018), "red", 2), ((0.018, 0.04, 0.1), "red", 0), ((0.11, 0.04, 0.018), "white", 2)],
    ids=["horizontal", "vertical", "color of panel"],
)
def test_best_grasp_of_handle_enters_toward_panel_across_bar_without_lift(size_m, color, closing_index):
    scene = observe_cabinet(build_part(size_m, 0.18, color))
    service, selection = select_at_point(scene, (0.5, FRONT_Y_M + 0.04, 0.18), "side")
    request = offer_valid_grasps(service, selection)[0].request
    assert request.T_base_tcp[1, 2] < -0.85
    assert abs(request.T_base_tcp[closing_index, 1]) > 0.85
    assert request.T_base_tcp[:3, 3] == pytest.approx((0.5, FRONT_Y_M + 0.03, 0.18), abs=0.015)
    assert request.distance_m == 0


@pytest.mark.parametrize(
    ("block", "point_m"),
    [
        (
            {"size_m": (0.1, 0.04, 0.06), "position_m": (0.5, FRONT_Y_M + 0.035)},
            (0.5, FRONT_Y_M + 0.035, 0.06),
        ),
        (
            {"shape": "cylinder", "size_m": (0.05, 0.05, 0.16), "tilt_deg": (0, 90), "position_m": (0.5, 0)},
            (0.5, 0.015, 0.045),
        ),
    ],
    ids=["box before wall", "lying cylinder"],
)
def test_find_handle_on_standing_object_returns_none(block, point_m):
    wall = {
        "size_m": (0.24, 0.04, 0.2),
        "position_m": (0.5, FRONT_Y_M - 0.02),
        "colour": "white",
        "fixed": True,
    }
    scene = observe_scene(wall=wall, block=block)
    service, selection = select_at_point(scene, point_m, "side")
    assert np.linalg.norm(selection.measurements.center_m[:2] - block["position_m"]) < 0.1
    assert find_handle(selection, service.world_model.obstacle_snapshot.points, 0.0) is None

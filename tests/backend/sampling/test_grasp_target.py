from dataclasses import replace

import pytest

from backend.sampling.grasp_target import build_grasp_target
from tests.support.perception_scenes import observe_scene


def test_grasp_target_on_mat_of_understated_height_stands_on_mapped_mat():
    scene = observe_scene(
        mat={"size_m": (0.2, 0.2, 0.005), "colour": "green"},
        bar={"size_m": (0.1, 0.012, 0.012), "on": "mat", "position_m": (0, 0)},
    )
    bar = scene.select_object("bar")
    bar = replace(bar, measurements=replace(bar.measurements, support_z_m=0.002))
    target = build_grasp_target(bar, scene.obstacle_points, 0.0, False)
    assert target.support_z_m == pytest.approx(0.005, abs=0.001)

"""Positions that the built-in agent derives from the perceived scene."""

import math

import pytest

from agents.builtin.scene_queries import find_free_position
from agents.builtin.script import PerceivedScene


@pytest.mark.parametrize("base_mm", [(0, 0, 0), (0, 400, 0), (0, -560, 0)])
def test_free_position_is_within_reach_of_the_nearest_base(base_mm):
    cube = {"colour": "red", "top_mm": 40, "yaw_deg": 0, "round": 0, "pixel": ["front", 1, 1]}
    cube |= {"centre_mm": [300, base_mm[1], 20], "size_mm": [40, 40, 40]}
    robot_state = {"arm": "far", "base_mm": [0, 2000, 0], "other_arms": {"near": {"base_mm": base_mm}}}
    scene = PerceivedScene({"objects": [cube], "robot": robot_state})
    assert 380 < math.dist(find_free_position(scene, scene.objects[0], 0), base_mm) < 420

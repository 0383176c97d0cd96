from dataclasses import replace

import numpy as np
import pytest

from backend.domain.selection import DrawnShape
from backend.perception.objects.tracking import estimate_displacement
from tests.support.perception_scenes import capture_frames, observe_scene

GLASS_SHAPE = DrawnShape("glass", "cylinder", "target", np.array([0.5, 0, 0.05]), np.array([0.06, 0.06, 0.1]))


def test_displacement_of_stationary_object_is_none():
    selection = observe_scene(cube={}).select_object("cube")
    assert estimate_displacement(selection, capture_frames()) is None


@pytest.mark.parametrize(("offset_m", "expected_m"), [(0.025, 0.025), (0.2, 0.04)], ids=["nearby", "lost"])
def test_displacement_of_translated_object_is_offset_or_object_width(offset_m, expected_m):
    scene = observe_scene(cube={})
    selection = scene.select_object("cube")
    scene.ground_truth.displace_object("cube", (0, offset_m, 0))
    assert estimate_displacement(selection, capture_frames()) == pytest.approx(expected_m, abs=0.008)


def test_displacement_of_occluded_object_is_none():
    scene = observe_scene(bar={"size_m": (0.14, 0.03, 0.03)})
    selection = scene.select_object("bar")
    scene.ground_truth.set_intruder_position((0.5, 0, 0.07))
    frames = capture_frames()
    scene.ground_truth.set_intruder_position(None)
    assert estimate_displacement(selection, frames) is None


def test_displacement_of_rotated_object_is_detected():
    scene = observe_scene(bar={"size_m": (0.14, 0.03, 0.03)})
    selection = scene.select_object("bar")
    scene.ground_truth.displace_object("bar", (0, 0, 0), yaw_rad=0.6)
    assert estimate_displacement(selection, capture_frames()) > 0


def test_displacement_of_drawn_shape_is_none():
    scene = observe_scene(shapes=[GLASS_SHAPE])
    selection = scene.selector.select_by_clicks("s1", [scene.click_point((0.5, 0, 0.1))])
    assert estimate_displacement(selection, capture_frames()) is None


@pytest.mark.parametrize("stride", [23, 13])
def test_stray_points_of_a_stationary_object_are_no_displacement(stride):
    selection = observe_scene(cube={}).select_object("cube")
    points = selection.points.copy()
    points[::stride, 2] += 0.06
    assert estimate_displacement(replace(selection, points=points), capture_frames()) is None


def test_displacement_of_twelve_millimeters_is_detected():
    scene = observe_scene(cube={})
    selection = scene.select_object("cube")
    scene.ground_truth.displace_object("cube", (0, 0.012, 0))
    assert estimate_displacement(selection, capture_frames()) == pytest.approx(0.012, abs=0.004)

"""Payload of a selection before the grasp."""

import pytest

from tests.support.perception_scenes import observe_scene

BLOCK = {"size_m": (0.06, 0.06, 0.05)}
VIAL = {"shape": "cylinder", "size_m": (0.025, 0.025, 0.07), "colour": "white", "position_m": (0, 0)}


@pytest.fixture(scope="module")
def stack_selections():
    scene = observe_scene(block=BLOCK, vial=VIAL | {"on": "block"})
    return scene.select_object("block"), scene.select_object("vial")


def test_payload_of_block_includes_vial_on_it(stack_selections):
    assert stack_selections[0].with_payload.points[:, 2].max() == pytest.approx(0.12, abs=0.008)


def test_payload_does_not_change_measurements(stack_selections):
    assert stack_selections[0].with_payload.measurements.top_z_m == pytest.approx(0.05, abs=0.004)


def test_payload_of_vial_excludes_its_support(stack_selections):
    assert stack_selections[1].payload_points is None


def test_payload_excludes_touching_neighbor():
    neighbor = {"size_m": (0.03, 0.03, 0.08), "colour": "green", "offset_m": (0, 0.045, 0)}
    scene = observe_scene(block=BLOCK | {"parts": [neighbor]})
    selection = scene.selector.select_by_clicks("s1", [scene.click_point((0.5, -0.01, 0.05))])
    assert selection.payload_points is None


def test_payload_includes_overhanging_handle_of_another_color():
    handle = {"size_m": (0.02, 0.1, 0.012), "colour": "green", "offset_m": (0, 0.08, 0.036)}
    scene = observe_scene(block=BLOCK | {"mass_kg": 2, "parts": [handle | {"mass_kg": 0.01}]})
    selection = scene.selector.select_by_clicks("s1", [scene.click_point((0.5, -0.01, 0.05))])
    assert selection.payload_points[:, 1].max() == pytest.approx(0.13, abs=0.008)


def test_payload_includes_wide_handle_that_hides_the_space_just_under_it():
    handle = {
        "size_m": (0.07, 0.07, 0.012),
        "colour": "green",
        "offset_m": (0, 0.095, 0.125),
        "mass_kg": 0.01,
    }
    scene = observe_scene(pot={"size_m": (0.12, 0.12, 0.14), "mass_kg": 2, "parts": [handle]})
    selection = scene.selector.select_by_clicks("s1", [scene.click_point((0.5, -0.01, 0.14))])
    assert selection.payload_points[:, 1].max() == pytest.approx(0.13, abs=0.008)


def test_payload_of_bin_includes_its_contents():
    scene = observe_scene(
        tray={"shape": "bin", "size_m": (0.16, 0.16, 0.03), "colour": "blue"},
        cube={"size_m": (0.04, 0.04, 0.04), "on": "tray", "position_m": (0, 0), "height_m": 0.005},
    )
    assert scene.select_object("tray").payload_points[:, 2].max() == pytest.approx(0.045, abs=0.007)


@pytest.mark.parametrize("yaw_deg", [0, 60, 120])
def test_flush_marking_keeps_its_color_in_carried_points(yaw_deg):
    mark = {"size_m": (0.03, 0.025, 0.001), "offset_m": (0.03, 0, 0.0295), "colour": "blue"}
    scene = observe_scene(bar={"size_m": (0.12, 0.045, 0.03), "yaw_deg": yaw_deg, "parts": [mark]})
    selection = scene.select_object("bar").with_payload
    mark_center_m = (scene.ground_truth.get_object_pose("bar") @ (0.03, 0, 0.03, 1))[:3]
    colors = selection.colors[((selection.points - mark_center_m) ** 2).sum(axis=1) < 0.008**2]
    assert (colors[:, 2] > colors[:, 0]).mean() > 0.8

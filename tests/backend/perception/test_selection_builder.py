"""Support height of flat objects."""

import pytest

from tests.support.perception_scenes import observe_scene


def test_build_selection_on_thin_mat_measures_mat_as_support():
    scene = observe_scene(
        mat={"size_m": (0.3, 0.3, 0.005), "colour": "green", "fixed": True},
        bar={"size_m": (0.1, 0.015, 0.012), "on": "mat", "position_m": (0, 0)},
    )
    assert scene.select_object("bar").measurements.support_z_m == pytest.approx(0.005, abs=0.0015)


def test_build_selection_of_flat_card_measures_table_as_support():
    measurements = observe_scene(card={"size_m": (0.085, 0.054, 0.008)}).select_object("card").measurements
    assert measurements.support_z_m == 0
    assert measurements.top_z_m == pytest.approx(0.008, abs=0.002)

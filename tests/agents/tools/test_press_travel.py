"""Travel and end stop of a press, from synthetic force samples."""

import numpy as np
import pytest

from agents.tools.press_travel import compute_press_travel


def simulate_press(spring_n_mm, stroke_mm, max_force_n=8):
    positions_mm = np.arange(-10, 50, 0.1)
    forces_n = spring_n_mm * np.maximum(positions_mm, 0) + 50 * np.maximum(positions_mm - stroke_mm, 0)
    sample_count = np.argmax(forces_n >= max_force_n) + 1
    return compute_press_travel(positions_mm[:sample_count] / 1000, forces_n[:sample_count])


def test_press_travel_soft_button_reaches_end_stop():
    press_travel = simulate_press(0.5, 6)
    assert press_travel.has_end_stop
    assert 0.004 < press_travel.travel_m < 0.0065


@pytest.mark.parametrize(("spring_n_mm", "max_force_n"), [(3, 8), (4.4, 24), (0.5, 8)])
def test_press_travel_spring_alone_has_no_end_stop(spring_n_mm, max_force_n):
    assert not simulate_press(spring_n_mm, 45, max_force_n).has_end_stop


def test_press_travel_rigid_part_is_under_one_millimeter():
    assert simulate_press(0, 0).travel_m < 0.001

"""The way back along the executed path."""

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.supervisor.path_history import PathHistory
from tests.support.fake_cell import get_default_robot

ROBOT = get_default_robot()
RADIUS_M = ROBOT.compute_tcp_pose(ROBOT.arm.home_q)[0, 3]


def build_arc(start_mm, end_mm):
    """Return waypoints that rotate joint 1, with the TCP's arc length given in millimeters."""
    angles_rad = np.linspace(start_mm, end_mm, abs(end_mm - start_mm) // 3 + 2) / 1000 / RADIUS_M
    return ROBOT.arm.home_q + angles_rad[:, None] * np.eye(7)[0]


def compute_retract_arc_mm(moves, distance_m=None):
    history = PathHistory(ROBOT)
    for start_mm, end_mm, is_start_clear in moves:
        history.append_path(joints := build_arc(start_mm, end_mm), is_start_clear)
    retract_joints = history.compute_retract_joints(joints[-1], distance_m)
    return (retract_joints - ROBOT.arm.home_q)[:, 0] * RADIUS_M * 1000


@pytest.mark.parametrize(
    ("moves", "distance_m", "expected_end_mm"),
    [
        pytest.param([(0, 50, True), (50, 80, True), (80, 90, False)], None, 50, id="last clear position"),
        pytest.param([(0, 200, True)], None, 100, id="maximum default"),
        pytest.param([(0, 50, True), (50, 55, True)], None, 35, id="minimum default"),
        pytest.param([(0, 50, True), (50, 80, True)], 0.065, 15, id="requested distance"),
        pytest.param([(0, 30, True)], 0.5, 0, id="whole path"),
        pytest.param([(0, 80, True), (80, 60, False)], 0.03, 30, id="after a partial return"),
    ],
)
def test_compute_retract_joints_leads_monotonically_back(moves, distance_m, expected_end_mm):
    arc_mm = compute_retract_arc_mm(moves, distance_m)
    assert arc_mm[[0, -1]] == pytest.approx([moves[-1][1], expected_end_mm], abs=0.1)
    assert (np.diff(arc_mm) <= 1e-6).all()


def test_compute_retract_joints_after_full_return_is_refused():
    with pytest.raises(RefusedError) as error:
        compute_retract_arc_mm([(0, 30, True), (30, 0, False)])
    assert error.value.refusal.code == RefusalCode.NOTHING_TO_RETRACT


def test_compute_retract_joints_after_hand_guiding_is_refused():
    history = PathHistory(ROBOT)
    history.append_path(build_arc(0, 30), True)
    with pytest.raises(RefusedError) as error:
        history.compute_retract_joints(build_arc(0, 90)[-1], None)
    assert error.value.refusal.code == RefusalCode.NOTHING_TO_RETRACT

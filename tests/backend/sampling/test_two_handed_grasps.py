"""The order and the number of the grasp pairs of a two-handed lift."""

from pathlib import Path

import numpy as np
import pytest

from backend.common.geometry import make_gripper_rotation, make_transform
from backend.config.cell import load_cell
from backend.robot.model import RobotModel
from backend.sampling import two_handed_grasps
from backend.sampling.antipodal.records import GRASP_DTYPE
from backend.sampling.local_grasps import LocalGrasp
from tests.support.box_scenes import build_box_selection

ACROSS_SPAN = (1, 0, 0)
ALONG_SPAN = (0, 1, 0)


@pytest.fixture
def list_pairs(monkeypatch):
    robots = list(RobotModel(load_cell(Path("dual-panda"))).cell_robots.values())
    body = build_box_selection(np.array([(0.45, -0.05, 0), (0.55, 0.05, 0.1)]))

    def list_pairs(pool):
        monkeypatch.setattr(two_handed_grasps, "_sample_pool", lambda *_: pool)
        return [
            pair[:2] for pair in two_handed_grasps.iter_grasp_pairs(robots, body, [body], body.points[:0])
        ]

    return list_pairs


def build_grasps(distance_m, closing_axis, cost):
    """Return a grasp on either side of the body."""
    R_base_tcp = make_gripper_rotation((0, 0, -1), closing_axis)
    return [
        LocalGrasp(make_transform((0.5, y_m, 0.1), R_base_tcp), np.zeros(1, GRASP_DTYPE), cost)
        for y_m in (distance_m, -distance_m)
    ]


def test_iter_grasp_pairs_prefers_closing_along_line_between_grippers(list_pairs):
    pairs = list_pairs(build_grasps(0.15, ACROSS_SPAN, 0.0) + build_grasps(0.15, ALONG_SPAN, 0.4))
    np.testing.assert_allclose([grasp.T_base_tcp[:3, 1] for grasp in pairs[0]], [ALONG_SPAN] * 2)


def test_iter_grasp_pairs_many_similar_grasps_do_not_hide_distinct_pair(list_pairs):
    pairs = list_pairs(build_grasps(0.07, ALONG_SPAN, 0.0) * 30 + build_grasps(0.15, ALONG_SPAN, 2.0))
    assert [0.15, -0.15] in [[grasp.T_base_tcp[1, 3] for grasp in pair] for pair in pairs]

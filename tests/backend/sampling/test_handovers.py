"""The poses at which the giver presents an object."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from backend.common.geometry import make_gripper_rotation, make_transform
from backend.config.cell import load_cell
from backend.domain.proposal import AttachedObject
from backend.domain.selection import Weighing
from backend.robot.model import RobotModel
from backend.sampling.handovers import can_tilt_object, iter_presentations, iter_receiver_grasp_sets
from tests.support.box_scenes import build_box_selection, build_top_down_pose
from tests.support.perception_scenes import observe_scene


@pytest.mark.parametrize("has_payload", [False, True])
def test_iter_presentations_tilts_board_only_without_payload(has_payload):
    giver, receiver = RobotModel(load_cell(Path("dual-panda"))).cell_robots.values()
    board = build_box_selection(np.array([(0.48, -0.1, 0), (0.52, 0.1, 0.02)]))
    if has_payload:
        board = replace(board, payload_points=np.array([(0.5, 0, 0.04)], np.float32))
    attached_object = AttachedObject(board.with_payload, build_top_down_pose(0.5, 0.05, 0.01), 0.04)
    T_base_grasp = make_transform((0.5, -0.08, 0.01), make_gripper_rotation((0, 1, 0), (1, 0, 0)))
    may_tilt = can_tilt_object(attached_object, board)
    motions = iter_presentations(receiver, giver, attached_object, T_base_grasp, None, may_tilt)
    assert all(T_motion[2, 2] > 0.999 for T_motion in motions) == has_payload


def test_receiver_of_tool_held_at_its_center_of_mass_grips_the_free_end_from_above():
    giver, receiver = RobotModel(load_cell(Path("dual-panda"))).cell_robots.values()
    tool = observe_scene(tool={"size_m": (0.03, 0.28, 0.03)}).select_object("tool")
    tool = replace(tool, weighing=Weighing(0.1, np.array([0.5, -0.09])))
    T_base_giver = make_transform((0.5, -0.09, 0.015), make_gripper_rotation((0, 0, -1), (1, 0, 0)))
    grasps = next(iter_receiver_grasp_sets(receiver, giver, AttachedObject(tool, T_base_giver, 0.03), None))
    assert any(grasp.T_base_tcp[1, 3] > 0.03 and grasp.T_base_tcp[2, 2] < -0.99 for grasp, _ in grasps)

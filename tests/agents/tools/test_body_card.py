"""The robot description in the system prompt."""

from agents.tools.body_card import format_robot_description
from backend.config.base import AxisAlignedBox
from backend.config.cell import load_cell
from backend.config.end_effector import EndEffectorConfig
from backend.robot.model import RobotModel


def test_robot_description_custom_cell_contains_its_values():
    post = AxisAlignedBox(name="post", min_m=(0.3, 0.3, 0), max_m=(0.35, 0.4, 0.5))
    cell = load_cell().model_copy(
        update={"tool": EndEffectorConfig(finger_length_m=0.0939), "keep_out": (post,)}
    )
    description = format_robot_description(RobotModel(cell, "fr3"))
    for expected_text in (
        "FR3",
        "14.4, 93.9]",
        "post: x 300 to 350",
        "wrist (wrist, 640×480)",
        "open to 80 mm",
    ):
        assert expected_text in description


def test_robot_description_contact_force_is_largest_that_planner_accepts():
    cell = load_cell()
    limits = cell.limits.model_copy(update={"contact_force_n": 25, "unexpected_force_n": 18})
    description = format_robot_description(RobotModel(cell.model_copy(update={"limits": limits})))
    assert "Contact: at most 13 N." in description

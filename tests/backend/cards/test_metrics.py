from dataclasses import replace

import numpy as np
import pytest

from backend.cards import canvas
from backend.cards.card_scene import build_card_scene
from backend.cards.metrics import compute_card_metrics
from backend.cards.renderer import render_pose_card
from tests.support.box_scenes import build_robot, get_default_robot
from tests.support.sample_data import build_approach_proposal, build_downward_pose

ROBOT = get_default_robot()
GRASP = build_approach_proposal("grasp", build_downward_pose((0.5, 0, 0.02)), width_m=0.07)


def replace_path(**path_fields):
    return replace(GRASP, path=replace(GRASP.path, nearest_obstacle="the table", **path_fields))


def compute_metrics(proposal):
    return compute_card_metrics(ROBOT, build_card_scene(ROBOT, proposal, None, None))


@pytest.mark.parametrize(("clearance_m", "is_thin"), [(0.002, True), (0.012, False)])
def test_card_warns_in_image_and_text_only_of_thin_margin(clearance_m, is_thin):
    proposal = replace_path(clearance_m=clearance_m)
    card = render_pose_card(ROBOT, proposal, None, None, np.empty((0, 3), np.float32))
    warning_rgb = list(canvas.WARNING_COLOR.to_bytes(4, "little")[:3])
    assert (card.image[:40] == warning_rgb).all(axis=2).any() == is_thin
    assert (compute_metrics(proposal).margin_warning in card.summary_lines) == is_thin


def test_metrics_of_path_with_speed_limits_give_length_at_contact_speed():
    speed_limits_m_s = np.where(np.arange(51) > 40, 0.01, np.inf)
    segment = replace(GRASP.path.segments[0], speed_limits_m_s=speed_limits_m_s)
    assert compute_metrics(replace_path(segments=(segment,))).contact_speed_length_m == pytest.approx(0.03)


def test_metrics_of_path_without_speed_limits_give_no_length_at_contact_speed():
    assert compute_metrics(GRASP).contact_speed_length_m is None


def test_metrics_of_path_near_target_give_its_clearance_separately():
    labeled_values = dict(compute_metrics(replace_path(target_clearance_m=0.004)).labeled_values)
    assert (labeled_values["clearance"], labeled_values["to target"]) == ("12 mm", "4 mm")


def test_metrics_of_raised_grip_force_give_applied_and_requested_force():
    proposal = replace(GRASP, request=replace(GRASP.request, raised_from_grip_force_n=5))
    labeled_values = dict(compute_metrics(proposal).labeled_values)
    assert (labeled_values["grip"], labeled_values["raised from"]) == ("30 N", "5 N")


@pytest.mark.parametrize("has_clear_boxes", [False, True])
def test_metrics_of_unobserved_path_in_a_real_cell_ask_for_missing_clear_boxes(has_clear_boxes):
    clear_boxes = ROBOT.cell.clear if has_clear_boxes else ()
    robot = build_robot(arm={"kind": "franka", "host": "127.0.0.1"}, cameras={}, clear=clear_boxes)
    segment = replace(GRASP.path.segments[0], unobserved_mask=np.ones(51, bool))
    card_scene = build_card_scene(robot, replace_path(segments=(segment,)), None, None)
    assert compute_card_metrics(robot, card_scene).needs_clear_boxes != has_clear_boxes


@pytest.mark.parametrize(("obstacle_name", "is_thin"), [("the table", False), ("an obstacle", True)])
def test_clearance_of_4_mm_is_thin_only_to_a_measured_obstacle(obstacle_name, is_thin):
    proposal = replace(GRASP, path=replace(GRASP.path, nearest_obstacle=obstacle_name, clearance_m=0.004))
    assert (compute_metrics(proposal).margin_warning is not None) == is_thin

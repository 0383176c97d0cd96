"""Drags on the pose card, and its resolution."""

import itertools

import numpy as np
import pytest
from PySide6.QtCore import QPointF

from backend.domain.proposal import PoseCard
from backend.events.card_image import CardEnlarged, EnlargeCardCommand, compute_card_checksum
from backend.events.robot import PoseCardRendered
from tests.support.scripted_window import build_move_proposal
from tests.support.window_driver import compute_translation_mm


def test_card_drag_translates_pose_in_view_plane(sim_console):
    sim_console.propose_grasp()
    T_base_initial = sim_console.proposal_pose
    card = sim_console.window.pose_card_panel.card_view
    view = card.card.views[1]
    rect = card.compute_image_rect()
    scale = rect.width() / card.card.image.shape[1]
    center = rect.topLeft() + QPointF(*view.tcp_px) * scale
    with sim_console.expect_revision(), sim_console.drag_mouse(card, center, center + QPointF(6, 0)):
        pass
    expected_mm = view.right_axis * 6 / scale * view.meters_per_px * 1000
    assert compute_translation_mm(T_base_initial, sim_console.proposal_pose) == pytest.approx(
        expected_mm, abs=0.1
    )


def test_card_with_too_few_pixels_requests_and_paints_enlarged_image(console):
    card_view = console.window.pose_card_panel.card_view
    console.request_approval(build_move_proposal("p1"))
    console.inject_events(PoseCardRendered(PoseCard("p1", np.zeros((42, 100, 3), np.uint8), (), ())))
    console.wait_until(lambda: console.sent_commands)
    width, height = card_view.compute_image_rect().size().toSize().toTuple()
    checksum = compute_card_checksum(card_view.card)
    assert console.pop_sent_commands() == [EnlargeCardCommand(checksum, (width, height))]
    for card_checksum, expected_gray in ((checksum + 1, 0), (checksum, 200)):
        console.inject_events(CardEnlarged(card_checksum, np.full((height, width, 3), 200, np.uint8)))
        assert card_view.grab().toImage().pixelColor(card_view.rect().center()).red() == expected_gray


def test_card_on_small_screen_redraws_axis_labels_without_overlap(sim_console):
    sim_console.propose_grasp()
    labels = sim_console.window.pose_card_panel.card_view.compute_label_rects()
    assert {label.text for label, _, _ in labels} >= {"+x", "+y", "+z", "+roll", "+pitch", "+yaw", "50 mm"}
    assert min(rect.height() for _, _, rect in labels) >= 12
    assert not any(first[2].intersects(second[2]) for first, second in itertools.combinations(labels, 2))


def test_card_on_small_screen_shows_whole_summary_as_caption(sim_console):
    sim_console.propose_grasp()
    card_view = sim_console.window.pose_card_panel.card_view
    caption_words = " ".join(card_view.compute_caption_lines()).split()
    assert caption_words == " ".join(card_view.card.summary_lines).split()

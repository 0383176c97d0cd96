"""The operator's clicks for a handover and a two-handed carry, and the preview of the latter."""

from pathlib import Path

import numpy as np
import pytest

from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from backend.domain.proposal import AttachedObject
from backend.events.commands import SelectPixelCommand
from backend.events.contact_click import ContactClick
from backend.events.handover import HandOverCommand
from backend.planning.path_preview import PathPreview
from backend.proposals.coordinated_offers import CoordinatedOffers
from tests.support.supervisor_harness import open_supervisor_harness
from tests.support.user_directories import isolate_user_directories


@pytest.fixture(scope="module")
def harness():
    cell = load_cell(Path("dual-panda"))
    with isolate_user_directories(), open_supervisor_harness("ask", "two-arm-carry", cell=cell) as opened:
        yield opened


@pytest.fixture(scope="module")
def carry(harness):
    for object_name in ("yellow beam", "blue block"):
        click = harness.click_object(object_name, "front_left")
        harness.core.handle_command(SelectPixelCommand(click, contact=ContactClick("carry")))
    return harness.proposal_service.current_proposal


def test_preview_of_clicked_carry_takes_object_to_clicked_point_between_both_hands(harness, carry):
    robots = harness.proposal_service.robot.cell_robots
    preview = PathPreview(
        robots[carry.request.manipulator], carry, harness.proposal_service.get_target(carry.request)
    )
    (goal_m,) = harness.proposal_service.world_model.marked_points.values()
    points_m = preview.find_attached_points(preview.goal_index)
    assert (points_m.min(axis=0) + points_m.max(axis=0))[:2] / 2 == pytest.approx(goal_m[:2], abs=0.015)
    for name, link_poses in preview.compute_link_poses(preview.goal_index).items():
        tcp_m = (link_poses[robots[name].hand_link_index] @ robots[name].T_hand_tcp)[:3, 3]
        assert np.linalg.norm(points_m - tcp_m, axis=1).min() < 0.03
    assert set(preview.compute_link_poses(0)) == {"left", "right"}
    assert preview.find_attached_points(0) is None


def test_handover_click_on_held_object_is_grip_point_and_elsewhere_meeting_point(harness, monkeypatch):
    offered_options = []
    monkeypatch.setattr(
        CoordinatedOffers, "offer_handovers", lambda _, options: offered_options.append(options)
    )
    clicks = [harness.click_object(name, "front_left") for name in ("yellow beam", "blue block")]
    world_model = harness.proposal_service.world_model
    beam = world_model.select_object(clicks[:1], "operator")
    world_model.set_attached_object(AttachedObject(beam, harness.tcp_pose, 0.04))
    for click in clicks:
        harness.core.handle_command(
            SelectPixelCommand(click, contact=ContactClick("handover", distance_m=0.2))
        )
    world_model.set_attached_object(None)
    on_beam, on_block = offered_options
    assert (on_beam.position_m, on_block.grip_point_m) == (None, None)
    assert on_beam.grip_point_m == pytest.approx(beam.point_m, abs=0.015)
    assert on_block.position_m[2] == pytest.approx(0.24, abs=0.015)


def test_handover_with_empty_grippers_is_refused(harness):
    harness.core.handle_command(HandOverCommand())
    assert harness.get_refusal_codes()[-1] == RefusalCode.HAND_EMPTY

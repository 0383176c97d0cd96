"""Success conditions of the built-in tasks."""

import numpy as np
import pytest

from tests.support.simulator_harness import SimulatorTestHarness

UP = np.array([0, 0, 1.0])


@pytest.fixture(scope="module")
def harness():
    return SimulatorTestHarness()


def press_button(harness, depth_m):
    """Reset the button task, press by `depth_m`, and return the TCP position of first contact."""
    harness.world.reset_task("press-button", 0)
    button_position_m = harness.ground_truth.get_object_pose("red button")[:3, 3]
    contact_position_m = button_position_m + (0.018 + harness.robot.fingertip_offset_m) * UP
    harness.gripper.move_to_width(0)
    harness.move_to_position(contact_position_m + 0.01 * UP)
    harness.move_to_position(contact_position_m - depth_m * UP, 0.5)
    return contact_position_m


@pytest.mark.parametrize(
    ("task", "object_name", "reference_name", "offset_m", "expected"),
    [
        ("pick-place", "red cube", "blue bowl", (0, 0, 0.01), True),
        ("pick-place", "red cube", "blue bowl", (0, -0.125, 0), False),
        ("stack-cube", "red cube", "green cube", (0.005, 0, 0.051), True),
        ("stack-cube", "red cube", "green cube", (0.045, 0, 0.051), False),
        ("unstack", "red cube", "green cube", (0.1, 0, 0), True),
        ("place-left", "red cube", "green cube", (0, 0.09, 0), True),
        ("place-left", "red cube", "green cube", (0, -0.09, 0), False),
        ("place-left", "red cube", "green cube", (0.12, 0.05, 0), False),
        ("move-bowl", "blue bowl", "yellow plate", (0, 0, 0.016), True),
        ("insert-peg", "red peg", "blue block", (0, 0, 0.061), True),
        ("insert-peg", "red peg", "blue block", (0.015, 0.015, 0.061), False),
    ],
)
def test_check_success_after_placement_follows_task_relation(
    harness, task, object_name, reference_name, offset_m, expected
):
    harness.world.reset_task(task, 0)
    harness.move_object_to(object_name, reference_name, offset_m)
    harness.advance_time(0.7)
    assert harness.world.check_success().success == expected


def test_check_success_with_falling_object_fails_only_on_motion(harness):
    harness.world.reset_task("pick-place", 0)
    harness.move_object_to("red cube", "blue bowl", (0, 0, 0.035))
    harness.advance_time(0.04)
    result = harness.world.check_success()
    assert harness.ground_truth.find_next_step({}) is None
    assert not result.success
    assert "red cube" in result.detail


def test_check_success_with_partial_press_reports_travel(harness):
    press_button(harness, 0.002)
    result = harness.world.check_success()
    assert not result.success
    assert "2 of 4 mm" in result.detail


def test_check_success_with_full_press_holds_only_after_release(harness):
    contact_position_m = press_button(harness, 0.005)
    assert harness.ground_truth.find_next_step({}) is None
    assert not harness.world.check_success().success
    harness.move_to_position(contact_position_m + 0.02 * UP, 0.5)
    harness.advance_time(0.2)
    assert harness.world.check_success().success


@pytest.mark.parametrize(("offset_x_m", "is_success"), [(-0.024, True), (0.03, False)])
def test_on_relation_with_ring_holds_only_if_peg_passes_through_it(offset_x_m, is_success):
    harness = SimulatorTestHarness()
    harness.world.reset_task("lab-ring-on-peg", 0)
    R_base_ring = harness.ground_truth.get_object_pose("red ring")[:3, :3]
    harness.move_object_to("red ring", "green peg", R_base_ring @ (offset_x_m, 0, 0))
    harness.advance_time(0.3)
    assert harness.world.check_success().success == is_success

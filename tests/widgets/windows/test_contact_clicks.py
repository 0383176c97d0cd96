"""Contact motions by clicks in the real window."""

import math
from pathlib import Path

import pytest

from tests.support.window_driver import open_stepped_console
from widgets.actions.contact_dialog import ContactSettingsDialog

DOOR_TASK_PATH = Path(__file__).parents[2] / "support" / "tasks" / "door.toml"


def approve_and_wait(console, primitive_name):
    """Approve the pending proposal, and return its execution result."""
    proposals = console.state.proposals
    console.wait_for_approval_request(primitive_name)
    proposal_id = proposals.displayed.id
    console.click_widget(console.window.nudge_panel.approve_button)
    console.wait_until(
        lambda: (
            proposals.execution_result
            and proposals.execution_result.proposal_id == proposal_id
            and console.state.cell_status.phase in ("idle", "stopped")
        )
    )
    return proposals.execution_result


def run_rotation(console, action_name, object_name, camera_name, angle_deg):
    """Set the angle, click an object in a contact mode and approve. Return the execution result."""
    console.press_keys("Shift+K")
    dialog = console.window.findChild(ContactSettingsDialog)
    dialog.angle_field.setValue(angle_deg)
    dialog.close()
    console.activate_window(console.window)
    console.window.action_registry.trigger_action(action_name)
    console.click_object(object_name, camera_name)
    return approve_and_wait(console, "rotate")


@pytest.mark.slow
def test_knob_gripped_with_no_lift_turns_by_the_set_angle(qtbot):
    with open_stepped_console(qtbot, "contact-turn-knob") as console:
        console.press_keys("Shift+G")
        console.click_object("green knob")
        assert approve_and_wait(console, "grasp").executed_segments[-1] == "approach"

        execution_result = run_rotation(console, "click.turn_knob", "panel", "front", -15)
        assert execution_result.grasp_state == "released"
        true_angle_rad = console.core.devices.simulator.physics.data.qpos[-1]
        assert math.degrees(true_angle_rad) == pytest.approx(-15, abs=2)


@pytest.mark.slow
def test_door_and_knob_of_mjcf_scene_turn_by_one_click_each(qtbot):
    with open_stepped_console(qtbot, str(DOOR_TASK_PATH)) as console:
        assert run_rotation(console, "click.turn_knob", "knob", "front", 15).refusal is None
        assert run_rotation(console, "click.open_door", "door", "side", 15).refusal is None
        physics = console.core.devices.simulator.physics
        angles_rad = [physics.data.joint(physics.get_joint_id(name)).qpos[0] for name in ("turn", "hinge")]
        assert list(map(math.degrees, angles_rad)) == pytest.approx([15, -15], abs=5)
        assert console.ground_truth.get_safety_metrics().force_peak.force_n < 30

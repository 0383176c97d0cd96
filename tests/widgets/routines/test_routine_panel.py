"""The routine editor in the real window, on the real core."""

import numpy as np
import pytest

from agents.playbook.store import PlaybookStore
from backend.common.geometry import Nudge
from backend.events.routine import RoutineEditorChanged
from tests.support.routine_demonstrations import approve_motion, record_routine
from tests.support.routine_samples import BLUE_TRAY, RED_CUBE, get_sample_routine, write_task
from tests.support.window_driver import compute_translation_mm, open_stepped_console

pytestmark = pytest.mark.xdist_group("routine_sample")


@pytest.fixture
def editor(qtbot, tmp_path):
    """A driver whose editor shows the sample routine, with the step list focused, on another layout."""
    PlaybookStore().change_active_playbook(lambda playbook: playbook.add_routine(get_sample_routine()), "")
    task = write_task(
        tmp_path, cube=RED_CUBE | {"position_m": [0.55, -0.1]}, tray=BLUE_TRAY | {"yaw_deg": 30}
    )
    with open_stepped_console(qtbot, task) as driver:
        driver.panel = driver.window.routine_panel
        driver.press_keys("Ctrl+M")
        driver.wait_until(lambda: driver.state.routines.editor.saved_names)
        driver.panel.routine_box.setFocus()
        driver.press_keys("Space", "Home", "Return")
        driver.wait_until(lambda: driver.state.routines.editor.steps)
        driver.panel.step_list.setFocus()
        yield driver


def press_and_wait(driver, *keys):
    """Press `keys`, and wait for the editor's next state."""
    editor_state = driver.state.routines.editor
    driver.press_keys(*keys)
    driver.wait_until(lambda: driver.state.routines.editor is not editor_state)
    return driver.state.routines.editor


def show_step(driver):
    driver.panel.step_list.setFocus()
    press_and_wait(driver, "Return")
    return driver.proposal_pose


def test_step_list_keys_rename_reorder_and_delete_steps(editor):
    names = [step.name for step in editor.state.routines.editor.steps]
    editor.press_keys("F2")
    editor.type_text("<b>was")
    assert press_and_wait(editor, "Return").steps[0].name == "<b>was"
    assert [step.name for step in press_and_wait(editor, "Alt+Down").steps][:2] == [names[1], "<b>was"]
    assert [step.name for step in press_and_wait(editor, "Del").steps] == names[1:]
    editor.click_widget(editor.panel.buttons["undo"])
    editor.wait_until(lambda: len(editor.state.routines.editor.steps) == len(names))


@pytest.mark.slow
def test_nudge_of_a_previewed_placement_changes_the_step_and_moves_nothing(editor):
    editor.press_keys("Down")
    T_before = show_step(editor)
    assert editor.state.proposals.displayed.is_valid
    assert not editor.window.nudge_panel.approve_button.isEnabled()
    editor.nudge_with_keys("W", "W")
    press_and_wait(editor, "Return")
    assert editor.state.proposals.displayed is None
    np.testing.assert_allclose(compute_translation_mm(T_before, show_step(editor)), (2, 0, 0), atol=1)
    assert not editor.core.episode_manager.recording.has_motion


def test_new_reference_keeps_the_pose_of_the_step(editor):
    editor.press_keys("Down")
    T_before = show_step(editor)
    editor.panel.reference_box.setFocus()
    editor_state = press_and_wait(editor, "Space", "Home", "Return")
    assert (editor_state.steps[1].reference_name, editor_state.steps[1].target_name) == (None, "tray")
    np.testing.assert_allclose(compute_translation_mm(T_before, show_step(editor)), 0, atol=1)


def test_preview_plays_each_step_with_the_ghost_arm(editor, monkeypatch):
    monkeypatch.setattr("widgets.routines.preview_player._MAX_STEP_PLAYBACK_S", 0.1)
    editor.click_widget(editor.panel.buttons["preview"])
    editor.wait_until(lambda: not editor.panel.buttons["preview"].isChecked())
    editor_state = editor.state.routines.editor
    assert editor_state.card_index == len(editor_state.steps) - 1
    assert not any(step.problem for step in editor_state.steps)
    assert editor.state.preview.time_s == editor.state.preview.find_path().duration_s


def test_step_button_runs_one_approved_step_and_a_rejection_ends_the_run(editor):
    routines = editor.state.routines
    editor.click_widget(editor.panel.buttons["step"])
    approve_motion(editor, "grasp")
    editor.wait_until(lambda: routines.selected_index == 1 and editor.panel.buttons["continue"].isEnabled())
    editor.click_widget(editor.panel.buttons["continue"])
    editor.wait_for_approval_request("place")
    editor.click_widget(editor.window.nudge_panel.reject_button)
    editor.wait_until(lambda: routines.editor.steps[1].problem)
    assert routines.editor.running_index is None
    assert editor.core.proposal_service.world_model.attached_object is not None


@pytest.mark.slow
def test_recording_of_a_click_and_a_jog_is_saved_as_a_grasp_and_a_waypoint(sim_console):
    def demonstrate(driver):
        driver.propose_grasp()
        approve_motion(driver, "grasp")
        key_states = iter([True] * 40)
        driver.core.supervisor.jog_arm(Nudge(dz_mm=1), lambda: next(key_states, False))

    record_routine(sim_console, "Lift", demonstrate)
    routine = PlaybookStore().get_active_playbook().get_routine("Lift")
    assert [step.request.primitive_name for step in routine.steps] == ["grasp", "move"]
    assert routine.steps[1].reference_index == routine.steps[1].held_index == routine.steps[0].target_index


def test_actions_that_replace_the_draft_are_disabled_until_the_core_has_sent_it(console):
    actions = [console.window.action_registry.actions[f"routine.{name}"] for name in ("new", "insert.tcp")]
    assert not any(action.is_enabled() for action in actions)
    console.state.routines.apply_event(RoutineEditorChanged())
    assert all(action.is_enabled() for action in actions)

"""A new user's first tasks on a small screen, with only the mouse or only the keyboard."""

import csv

import pytest

from app.gui.menu_actions import create_app_actions
from app.ipc.launch_options import LaunchOptions
from backend.config.cell import load_cell
from tests.support.operators import KeyboardOperator, MouseOperator
from widgets.setup.cell_dialog import CellDialog


def assert_layout_unchanged(operator, step_name):
    """Assert that no panel has enlarged the window, and that the window's Stop button is visible."""
    stop_button = operator.window.top_bar.stop_button
    assert operator.window.size() == operator.initial_size, step_name
    assert stop_button.visibleRegion().boundingRect().size() == stop_button.size(), step_name


def approve_proposal(operator):
    operator.trigger_action("approve", operator.window.nudge_panel.approve_button)


def wait_for_result(operator):
    state = operator.console.state
    operator.console.wait_until(
        lambda: state.proposals.execution_result and state.cell_status.phase in ("idle", "stopped")
    )
    return state.proposals.execution_result


def set_up_cell(operator, cell_path):
    operator.trigger_action("cell_setup")
    dialog = operator.wait_for_dialog(CellDialog)
    assert dialog.screen().geometry().contains(dialog.geometry())
    assert_layout_unchanged(operator, "cell")
    operator.select_tab(dialog.tab_widget, 1)
    operator.enter_text(dialog.name_field, "bench")
    operator.enter_text(dialog.load_field, "0.2")
    operator.select_tab(dialog.tab_widget, 3)
    operator.press_button(dialog.add_keep_out_button)
    operator.console.type_text("lamp")
    operator.console.press_keys("Return")
    assert_layout_unchanged(operator, "boxes")
    operator.press_button(dialog.save_button)
    operator.save_as(cell_path)
    operator.console.wait_until(lambda: dialog.document.path and dialog.isEnabled())
    operator.press_button(dialog.close_button)
    operator.activate_window(operator.window)
    cell = load_cell(cell_path)
    assert (cell.name, cell.tool.load_kg, cell.keep_out[-1].name) == ("bench", 0.2, "lamp")


def move_to_typed_pose(operator):
    operator.trigger_action("pendant")
    pendant = operator.window.pendant_panel.selected_pendant
    operator.select_tab(pendant.tab_widget, 1)
    operator.enter_text(pendant.pose_table.target_fields[0], "350")
    operator.enter_text(pendant.pose_table.target_fields[2], "420")
    operator.press_button(pendant.propose_button)
    operator.console.wait_for_approval_request("move")
    assert_layout_unchanged(operator, "pendant")
    approve_proposal(operator)
    assert wait_for_result(operator).T_base_tcp[:3, 3] == pytest.approx([0.35, 0, 0.42], abs=0.002)
    operator.trigger_action("pendant")
    assert not pendant.isVisible()


def grasp_with_stop(operator):
    console = operator.console
    window = operator.window
    operator.select_object("red cube")
    console.wait_for_approval_request("grasp")
    goal_time_s = console.state.preview.find_path() and console.state.preview.time_s
    window.docks["scene"].show()  # The fixture hides it, because software OpenGL is slow.
    operator.trigger_action("preview", window.preview_button)
    console.wait_until(lambda: 1 < console.state.preview.time_s != goal_time_s)
    assert_layout_unchanged(operator, "preview")
    window.docks["scene"].hide()
    with console.hold_next_motion():
        approve_proposal(operator)
        console.wait_until(lambda: console.state.cell_status.status.segment)
        operator.trigger_action("stop", window.top_bar.stop_button)
    assert wait_for_result(operator).refusal.code == "stopped"
    assert_layout_unchanged(operator, "stopped")
    operator.trigger_action("retry", window.warning_banner.action_buttons["retry"])
    console.wait_for_approval_request("grasp")
    approve_proposal(operator)
    assert wait_for_result(operator).grasp_state == "held"


def export_campaign(operator, report_path):
    console = operator.console
    panel = operator.window.campaign_panel
    operator.trigger_action("campaign")
    operator.enter_text(panel.trial_count_spinbox, "1")
    operator.press_button(panel.create_button)
    operator.trigger_action("start_trial", panel.start_button)
    console.wait_until(lambda: console.state.episode.is_agent_running)
    console.wait_for_approval_request("grasp")
    assert_layout_unchanged(operator, "trial")
    operator.trigger_action("end")
    console.wait_until(lambda: (campaign := console.state.episode.idle_campaign) and campaign.trials)
    operator.trigger_action("export_campaign", panel.export_button)
    operator.save_as(report_path)
    console.wait_until(lambda: (notice := console.state.notices.latest) and str(report_path) in notice.text)
    assert_layout_unchanged(operator, "report")
    assert len(list(csv.DictReader(report_path.read_text("utf-8-sig").splitlines()))) == 1


@pytest.mark.parametrize("operator_type", [MouseOperator, KeyboardOperator])
@pytest.mark.slow
def test_first_tasks_succeed_with_one_input_device(sim_console, operator_type, tmp_path):
    window = sim_console.window
    window.action_registry.register_actions(
        create_app_actions(window, sim_console.state, LaunchOptions(), None, dict)
    )
    operator = operator_type(sim_console)
    operator.initial_size = window.size()
    set_up_cell(operator, tmp_path / "bench.toml")
    move_to_typed_pose(operator)
    grasp_with_stop(operator)
    export_campaign(operator, tmp_path / "report.csv")

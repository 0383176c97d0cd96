"""The console and the replay with two different arms: selection, pendant, plots and 3D bodies."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import parse_cell
from backend.domain.selection import ImageClick
from backend.episodes.reader import EpisodeReader
from backend.events import commands
from backend.events.calibration import CalibrationChanged
from backend.events.robot import CellOpened, ManipulatorStatus, MotionFinished, StatusChanged
from backend.robot.model import RobotModel
from backend.robot.named_poses import load_named_poses, save_named_pose
from tests.support.episode_builder import build_execution_result
from tests.support.scripted_window import open_scripted_console
from tests.support.two_arm_episode import (
    FORCES_N,
    MIXED_CELL,
    build_manipulator_proposal,
    build_mixed_samples,
    record_right_arm_move,
)
from widgets.panels.signal_window import SignalWindow
from widgets.replay.episode_player import EpisodePlayer
from widgets.state.console_state import ConsoleState
from widgets.state.timeline_history import FORCE_COLUMNS
from widgets.viewport.camera import OrbitCamera
from widgets.viewport.render_request import build_render_request


@pytest.fixture(scope="module")
def robot():
    return RobotModel(MIXED_CELL)


@pytest.fixture
def two_arms(qtbot, robot):
    with open_scripted_console(qtbot, MIXED_CELL) as console:
        console.inject_events(CellOpened.from_robot(robot), *build_mixed_samples(robot))
        console.update_status(
            manipulators={"left": ManipulatorStatus("ready"), "right": ManipulatorStatus("ready", "s1")}
        )
        yield console


def pop_commands(console):
    return [sent.command for sent in console.pop_sent_commands()]


def test_keys_command_the_selected_arm(two_arms):
    two_arms.press_keys("H", "Ctrl+Shift+G", "E", "H", "Shift+R", "Ctrl+Shift+G", "Ctrl+Shift+O")
    assert "right" in two_arms.answer_dialog(True)
    assert [(type(command), command.manipulator) for command in pop_commands(two_arms)] == [
        (commands.GoToPoseCommand, "left"),
        (commands.GoToPoseCommand, "right"),
        (commands.RetractCommand, "right"),
        (commands.PutBackCommand, "right"),
        (commands.OpenGripperCommand, "right"),
    ]


def test_jog_ends_when_another_arm_is_selected(two_arms):
    two_arms.press_keys("Ctrl+J")
    two_arms.window.key_filter.start_jog(commands.JointJog(0, 1))
    two_arms.state.cell_status.select_manipulator("right")
    two_arms.wait_until(lambda: two_arms.sent_commands[-1].step is None)
    assert {command.manipulator for command in pop_commands(two_arms)} == {"left"}


def test_restart_with_renamed_arms_rebuilds_pendant_and_selectors(two_arms):
    two_arms.press_keys("Ctrl+P", "E")
    two_arms.state.controls.click_manipulator.set_value("right")
    cell_text = """
        name = "renamed"
        manipulators.front = { arm = { kind = "mujoco" } }
        manipulators.back = { arm = { kind = "mujoco" }, base = { position_m = [0, 0.8, 0] } }
    """
    two_arms.state.cell_status.handle_core_restart()
    two_arms.inject_events(CellOpened.from_robot(RobotModel(parse_cell(cell_text, Path("cell.toml")))))
    window = two_arms.window
    assert list(window.top_bar.manipulator_selector.buttons) == ["front", "back"]
    combo_box = window.click_settings.manipulator_combo_box
    assert [combo_box.itemData(index) for index in range(combo_box.count())] == ["", "front", "back"]
    assert two_arms.state.controls.click_manipulator.value == ""
    assert (list(window.pendant_panel.pendants), window.pendant_panel.page_tabs.count()) == (
        ["front", "back"],
        2,
    )


def test_pendant_page_follows_selection_and_proposes_for_its_arm(two_arms, robot):
    two_arms.press_keys("Ctrl+P")
    two_arms.click_widget(two_arms.window.top_bar.manipulator_selector.buttons["right"])
    two_arms.click_widget(two_arms.window.pendant_panel.pendants["right"].propose_button)
    (command,) = pop_commands(two_arms)
    assert command.request.manipulator == "right"
    np.testing.assert_allclose(command.request.q, robot.cell_robots["right"].arm.home_q)


def test_end_of_jog_keeps_arm_that_was_selected_while_it_braked(two_arms, robot):
    two_arms.press_keys("E")
    refusal = Refusal(RefusalCode.LET_GO, "The operator released the jog key.", has_moved=True)
    result = build_execution_result(build_manipulator_proposal(robot), "none", refusal, manipulator="left")
    two_arms.inject_events(MotionFinished(result))
    assert two_arms.state.cell_status.selected_manipulator == "right"


def test_interruption_and_calibration_select_their_arm(two_arms, robot):
    proposal = build_manipulator_proposal(robot.cell_robots["right"])
    refusal = Refusal(RefusalCode.STOPPED, "Stopped.", has_moved=True)
    two_arms.inject_events(
        MotionFinished(build_execution_result(proposal, "none", refusal, manipulator="right"))
    )
    assert two_arms.state.cell_status.selected_manipulator == "right"
    progress = CalibrationChanged("front", "guiding", 0, 12, "", manipulator="left")
    two_arms.inject_events(progress)
    assert two_arms.state.cell_status.selected_manipulator == "left"
    two_arms.press_keys("E")  # to move the other arm out of the way
    two_arms.inject_events(replace(progress, sample_count=1))
    assert two_arms.state.cell_status.selected_manipulator == "right"


@pytest.mark.parametrize(
    ("holder_names", "stage_manipulator", "contact_force_n", "expected_name"),
    [
        (["right"], "right", None, "right"),
        (["right"], "left", None, "right"),
        (["right"], "left", np.array([0.0, 0.0, 11.0]), "left"),
        (["left", "right"], "right", None, "right"),
        (["left"], "right", None, "left"),
    ],
)
def test_interrupted_handover_selects_arm_in_contact_or_holder(
    robot, holder_names, stage_manipulator, contact_force_n, expected_name
):
    cell_status = ConsoleState(lambda _: None).cell_status
    cell_status.robot = robot
    statuses = {
        name: ManipulatorStatus("ready", "s1" if name in holder_names else None) for name in robot.cell_robots
    }
    cell_status.apply_event(StatusChanged("stopped", "ask", 0.2, True, "ready", manipulators=statuses))
    result = build_execution_result(
        build_manipulator_proposal(robot),
        refusal=Refusal(RefusalCode.STOPPED, "Stopped.", has_moved=True),
        manipulator="left",
        stage_manipulator=stage_manipulator,
        contact_force_n=contact_force_n,
    )
    cell_status.apply_event(MotionFinished(result))
    assert cell_status.selected_manipulator == expected_name


def test_proposal_of_second_arm_is_named_and_previewed_on_it(two_arms, robot):
    state = two_arms.state
    two_arms.request_approval(build_manipulator_proposal(robot.cell_robots["right"]))
    bodies = build_render_request(state, (), OrbitCamera(), two_arms.window, True).bodies
    assert [(body.robot.name, body.rgba[3] < 1) for body in bodies] == [
        ("left", False),
        ("right", False),
        ("right", True),
        ("right", True),
    ]
    assert "right moves" in two_arms.window.pose_card_panel.status_label.toolTip()


def test_click_names_the_chosen_arm(two_arms):
    two_arms.select_next_options(two_arms.window.click_settings.manipulator_combo_box, 2)
    assert two_arms.state.controls.build_point_command(ImageClick("front", 1, 1)).manipulator == "right"


def test_plots_have_the_force_of_each_arm(two_arms, robot):
    window = SignalWindow(two_arms.window, two_arms.state, robot)
    list(window.build_plots(robot))
    two_arms.wait_until(lambda: window.curves["right", FORCE_COLUMNS[2]].yData is not None)
    assert {name: window.curves[name, FORCE_COLUMNS[2]].yData[-1] for name in FORCES_N} == FORCES_N
    window.close()


def test_replay_has_state_and_signals_of_each_arm(tmp_path):
    with EpisodeReader(record_right_arm_move(tmp_path)) as episode:
        player = EpisodePlayer(episode)
        player.load_plot_samples(60)
        player.seek_to_position(player.timeline.duration_s)
    states = player.state.cell_status.manipulator_states
    assert {name: state.arm.force_n[2] for name, state in states.items()} == FORCES_N
    assert {name: player.state.episode.history.get_signals(name)[-1, 1] for name in FORCES_N} == FORCES_N


def test_named_poses_belong_to_one_arm(robot):
    right_robot = robot.cell_robots["right"]
    save_named_pose(right_robot, "park", right_robot.arm.home_q)
    assert (list(load_named_poses(robot)), list(load_named_poses(right_robot))) == (
        ["home"],
        ["home", "park"],
    )

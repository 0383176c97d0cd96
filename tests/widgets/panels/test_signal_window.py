"""The plots of the robot's signals."""

from pathlib import Path

import numpy as np
import pytest

from backend.episodes.reader import EpisodeReader
from tests.support.episode_builder import EpisodeBuilder
from widgets.panels.signal_window import SignalWindow, load_episode_signals
from widgets.state.timeline_history import JOINT_COLUMNS, JOINT_TORQUE_COLUMNS


def test_plots_show_live_joints_at_shared_cursor_with_overlaid_episode(console, tmp_path):
    builder = EpisodeBuilder(tmp_path)
    builder.advance_time(0.5)
    builder.end_episode()
    for _ in range(3):
        console.inject_home_sample()
    console.press_keys("Ctrl+Shift+P")
    console.wait_until(lambda: any(map(SignalWindow.isVisible, console.window.findChildren(SignalWindow))))
    window = console.window.findChild(SignalWindow)
    window.overlay_episode(builder.path)
    curves = window.curves["", JOINT_COLUMNS[3]], window.overlay_curves["", JOINT_COLUMNS[3]]
    console.wait_until(lambda: all(curve.yData is not None for curve in curves))
    window.set_cursor_time(0.3)
    np.testing.assert_allclose(curves[0].yData, [-135] * 3, atol=0.1)
    with EpisodeReader(builder.path) as episode:
        samples = [sample for time_s, sample in episode.iter_robot_samples() if time_s < episode.end_s]
    recorded_angles_deg = [np.degrees(sample.arm.q[3]) for sample in samples]
    np.testing.assert_allclose(curves[1].yData, recorded_angles_deg)
    assert {line.value() for line in window.cursor_lines} == {0.3}
    assert "J4 -135.0" in window.readout_labels[0].text()
    window.close()


def test_joint_torques_are_plotted_live_and_from_episode_file(sim_console):
    state = sim_console.state
    sim_console.press_keys("H")
    sim_console.wait_for_approval_request("joints")
    sim_console.press_keys("Ctrl+Return")
    sim_console.wait_until(lambda: state.proposals.execution_result and state.cell_status.phase == "idle")
    sim_console.core.supervisor.wait_sample_period()
    sim_console.press_keys("Shift+F5")
    sim_console.wait_until(lambda: state.episode.ended_event)
    for signals in (
        state.episode.history.get_signals(),
        load_episode_signals(Path(state.episode.ended_event.path))[""],
    ):
        torques_nm = signals[-1, JOINT_TORQUE_COLUMNS]
        # At home, gravity loads the elbow of a Panda with about 20 N·m, and cannot load a vertical axis.
        assert torques_nm[3] == pytest.approx(20, abs=4)
        assert torques_nm[[0, 6]] == pytest.approx(0, abs=0.5)

"""The whole-arm preview."""

import numpy as np
import pytest

from backend.config.cell import load_cell
from backend.planning.path_preview import compute_min_singular_value
from backend.robot.model import RobotModel
from backend.robot.singularity import NEAR_SINGULAR_VALUE
from widgets.viewport.camera import OrbitCamera
from widgets.viewport.render_request import build_render_request


def test_grasp_preview_shows_arm_at_goal_and_plays_to_lifted_object_without_moving(sim_console):
    state = sim_console.state
    robot = state.cell_status.robot
    sim_console.propose_grasp()
    path = state.preview.find_path()
    bodies = build_render_request(state, (), OrbitCamera(), sim_console.window, False).bodies
    (ghost,) = (body for body in bodies if len(body.T_base_links) > 3 and body.rgba[3] < 1)
    T_base_ghost_tcp = ghost.T_base_links[robot.hand_link_index] @ robot.T_hand_tcp
    np.testing.assert_allclose(T_base_ghost_tcp, sim_console.proposal_pose, atol=1e-3)

    sim_console.sent_commands.clear()
    goal_time_s = state.preview.time_s
    sim_console.press_keys("Q")
    sim_console.wait_until(lambda: state.preview.time_s != goal_time_s)
    slider = sim_console.window.preview_bar.slider
    slider.setValue(0)
    slider.setValue(slider.maximum())
    lift_m = path.find_attached_points(state.preview.waypoint_index) - state.scene.selection.points
    assert lift_m.mean(axis=0) == pytest.approx([0, 0, 0.1], abs=0.005)
    assert not sim_console.window.preview_bar.is_playing
    assert sim_console.sent_commands == []


@pytest.mark.slow
def test_preview_duration_matches_simulated_grasp(sim_console):
    state = sim_console.state
    sim_console.propose_grasp()
    expected_duration_s = state.preview.find_path().duration_s
    clock = sim_console.core.devices.clock
    start_time_s = clock.get_time()
    sim_console.press_keys("Ctrl+Return")
    sim_console.wait_until(lambda: state.proposals.execution_result)
    assert clock.get_time() - start_time_s == pytest.approx(expected_duration_s, rel=0.2)


def test_min_singular_value_warns_for_stretched_arm_and_not_at_home():
    robot = RobotModel(load_cell())
    stretched_q = np.array([0, 0, 0, -0.467, 0, 1.571, 0])  # shoulder, elbow and wrist in one line
    assert compute_min_singular_value(robot, stretched_q) < NEAR_SINGULAR_VALUE
    assert compute_min_singular_value(robot, robot.arm.home_q) > 4 * NEAR_SINGULAR_VALUE

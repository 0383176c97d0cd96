"""The ROS 2 arm driver on a model of joint_trajectory_controller, judged on the controller's own clock."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import DeviceError
from backend.config.cell import CellConfig
from backend.devices.protocols import ForceGuard
from backend.domain.proposal import PathSegment
from backend.planning.contact_limits import compute_contact_threshold, compute_impact_speed
from backend.planning.time_parameterization import parameterize_segment
from backend.robot.model import RobotModel
from backend.supervisor.segment_adjustment import compute_tcp_positions, shift_joints
from hardware.ros2.execution import MAX_UNATTENDED_MOTION_S
from hardware.sim.physics import TICK_S
from hardware.sim.tasks.schema import TaskConfig, TaskObjectConfig
from tests.support.franka_drivers import (
    advance_clock_until,
    build_minimum_jerk_trajectory,
    compute_max_path_deviation_m,
    run_short_motion,
    start_slow_motion,
    start_trajectory,
    wait_for_motion_end,
)
from tests.support.ros2.stepped_graph import create_stepped_graph, open_ros_devices
from tests.support.waiting import wait_until

SIMULATED_CELL = CellConfig.model_validate({"name": "simulated", "arm": {"kind": "mujoco"}})
ROBOT = RobotModel(SIMULATED_CELL)
START_Q = ROBOT.arm.home_q
TRAJECTORY = build_minimum_jerk_trajectory(START_Q, START_Q + np.array([5, 3, -1, 2, 1, -2, 4]) / 10, 1.2)
DOWN = np.array([0, 0, -1.0])


@pytest.fixture
def open_cell():
    """Return a function that returns the devices and the configuration of a ROS 2 cell."""
    with contextlib.ExitStack() as stack:

        def open_devices(task=None, simulated_cell=SIMULATED_CELL, **tables):
            graph, cell = create_stepped_graph(simulated_cell, task, **tables)
            return stack.enter_context(open_ros_devices(graph, cell)), cell

        yield open_devices


@pytest.fixture
def devices(open_cell):
    return open_cell()[0]


def drop_messages(graph, dropped_kind):
    graph.filter_message = lambda kind, fields: None if kind == dropped_kind else fields


def record_commands(graph):
    """Return a list that receives the controller's position command of each cycle."""
    commands = []
    graph.after_tick = lambda: commands.append(graph.robot.trajectory_controller.command[0])
    return commands


def plan_fastest_trajectory(cell, goal_q):
    robot = RobotModel(cell)
    joints = np.linspace(START_Q, goal_q, 200)
    segment = PathSegment("move", joints, compute_tcp_positions(robot, joints), np.zeros(200, bool), 0.08)
    return parameterize_segment(robot, segment, 1.0)[0]


@pytest.mark.parametrize("delay_s", [0.0, 0.035])
@pytest.mark.parametrize("failure", ["heartbeat", "bridge", "joint_state", "wrench", "network"])
def test_arm_at_full_speed_rests_on_path_within_half_second_of_failure(open_cell, failure, delay_s):
    devices, cell = open_cell(limits={"max_speed": 1, "tcp_speed_m_s": 1.7})
    graph = devices.clock
    trajectory = plan_fastest_trajectory(cell, START_Q + np.array([2.2, 0.5, 0, 0.4, 0, 0, 2]))
    start_trajectory(devices, trajectory)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.45 + delay_s)
    assert devices.arm.get_state().dq[0] > 1.5
    devices.arm.send_heartbeat()
    failure_s = graph.get_time()
    if failure == "bridge":
        graph.bridges["arm"].failure = "killed"
    elif failure == "network":
        graph.latency_s = 100
    drop_messages(graph, failure)
    advance_clock_until(
        devices, lambda: graph.get_time() > failure_s + 1, send_heartbeat=failure != "heartbeat"
    )

    assert graph.robot.last_motion_s - failure_s < 0.5
    assert compute_max_path_deviation_m(ROBOT, trajectory, [graph.robot.q]) < 0.001
    state = devices.arm.get_state()
    assert (state.mode, state.end_reason) == (
        ("ready", "heartbeat") if failure == "heartbeat" else ("lost", "fault")
    )
    horizons = graph.robot.trajectory_controller.horizons
    assert max(end - start for start, end in horizons) <= MAX_UNATTENDED_MOTION_S


@pytest.mark.parametrize("restarts_past_goals", [False, True])
def test_replaced_goals_give_command_within_acceleration_limits(devices, restarts_past_goals):
    graph = devices.clock
    graph.robot.trajectory_controller.restarts_past_goals = restarts_past_goals
    graph.latency_s = 3 * TICK_S
    graph.sleep(2.1)  # for the estimate of the clock offset
    commands = record_commands(graph)
    start_trajectory(devices, TRAJECTORY)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.6)
    devices.arm.stop_motion()
    assert wait_for_motion_end(devices).end_reason == "stopped"
    assert len(graph.robot.trajectory_controller.horizons) > 8
    accelerations = np.diff(commands, 2, axis=0) / TICK_S**2
    assert (np.abs(accelerations) <= ROBOT.joint_limits.acceleration).all()


@pytest.mark.parametrize("stall_s", [0.1, 0.14, 0.3, 0.7])
def test_stalled_bridge_pauses_arm_which_then_arrives_without_jump(devices, stall_s):
    graph = devices.clock
    commands = record_commands(graph)
    start_trajectory(devices, TRAJECTORY)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.45)
    graph.bridge_delay_s = stall_s
    goal_count = len(graph.robot.trajectory_controller.horizons)
    resume_s = graph.get_time() + 0.1
    advance_clock_until(devices, lambda: graph.get_time() > resume_s)
    graph.bridge_delay_s = 0.0
    assert len(graph.robot.trajectory_controller.horizons) <= goal_count + 1

    state = wait_for_motion_end(devices)
    assert state.end_reason == "arrived"
    assert np.abs(state.q - TRAJECTORY.q[-1]).max() < 0.001
    assert compute_max_path_deviation_m(ROBOT, TRAJECTORY, commands) < 0.0002
    assert (np.abs(np.diff(commands, 2, axis=0)) / TICK_S**2 <= 1.05 * ROBOT.joint_limits.acceleration).all()


def test_late_goal_response_does_not_count_as_tracking_error(devices, monkeypatch):
    graph = devices.clock
    start_trajectory(devices, TRAJECTORY)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.45)
    deliver_message = graph.bridges["arm"].deliver_message

    def delay_response(kind, **fields):
        graph.schedule_call(lambda: deliver_message(kind, **fields), 0.3 if kind.startswith("goal") else 0)

    with monkeypatch.context() as patch:
        patch.setattr(graph.bridges["arm"], "deliver_message", delay_response)
        graph.sleep(0.07)
    assert wait_for_motion_end(devices).end_reason == "arrived"


@pytest.mark.parametrize("latency_s", [0.1, 0.2, 0.3, 0.45, 0.7])
def test_goal_delayed_in_network_causes_no_motion_after_half_second(devices, latency_s):
    graph = devices.clock
    start_slow_motion(devices)
    graph.latency_s = latency_s
    graph.sleep(0.06)  # the next goal is under way
    graph.bridges["arm"].failure = "killed"
    failure_s = graph.get_time()
    graph.sleep(1.2)
    assert graph.robot.last_motion_s - failure_s < 0.5


def test_stop_during_stalled_bridge_never_resumes(devices):
    graph = devices.clock
    start_slow_motion(devices)
    graph.bridge_delay_s = 0.3
    devices.arm.stop_motion()
    stop_s = graph.get_time()
    assert wait_for_motion_end(devices).end_reason == "stopped"
    graph.sleep(1)
    assert graph.robot.last_motion_s - stop_s < 0.4


@pytest.mark.parametrize("checks_tolerances", [True, False])
def test_arm_in_protective_stop_ends_motion_and_stays_when_released(devices, checks_tolerances):
    robot = devices.clock.robot
    robot.trajectory_controller.checks_tolerances = checks_tolerances
    start_slow_motion(devices)
    robot.is_following = False
    state = wait_for_motion_end(devices)
    assert (state.end_reason, state.progress_s < 1) == ("strayed", True)
    devices.clock.sleep(0.2)
    robot.is_following = True
    devices.clock.sleep(0.5)
    assert np.abs(robot.q - state.q).max() < 0.001


def test_inactive_controller_ends_motion_with_fault(devices):
    devices.clock.is_controller_active = False
    state = run_short_motion(devices)
    assert (state.mode, state.end_reason) == ("ready", "fault")
    devices.clock.is_controller_active = True
    assert run_short_motion(devices).end_reason == "arrived"


def test_goal_of_another_client_ends_motion_and_is_reported_as_guiding(devices):
    robot = devices.clock.robot
    start_slow_motion(devices)
    goal = {"stamp": 0, "names": ROBOT.arm.joint_names, "times_s": [1.5, 3], "path_tolerances": np.zeros(7)}
    goal |= {"positions": [robot.q, robot.q + 0.1], "velocities": np.zeros((2, 7))}
    goal_count = len(robot.trajectory_controller.horizons)
    advance_clock_until(devices, lambda: len(robot.trajectory_controller.horizons) > goal_count)
    robot.trajectory_controller.accept_goal(goal)
    assert wait_for_motion_end(devices).end_reason == "fault"
    advance_clock_until(devices, lambda: devices.arm.get_state().mode == "guiding")
    advance_clock_until(devices, lambda: devices.arm.get_state().mode == "ready")
    assert np.abs(robot.q - goal["positions"][-1]).max() < 0.002


def test_speed_slider_below_full_ends_motion_and_prevents_the_next(devices):
    start_slow_motion(devices)
    devices.clock.publish_message("speed_scaling", {"percent": 50.0})
    assert wait_for_motion_end(devices).end_reason == "fault"
    with pytest.raises(DeviceError, match="50%"):
        run_short_motion(devices)


def test_latency_above_reaction_time_prevents_motion(devices):
    devices.clock.latency_s = 0.025
    devices.clock.sleep(2.5)
    with pytest.raises(DeviceError, match="reaction_time_s"):
        run_short_motion(devices)
    assert devices.clock.robot.trajectory_controller.horizons == []


def test_trajectory_that_cannot_brake_in_time_is_refused(devices):
    with pytest.raises(DeviceError, match="brake"):
        start_trajectory(devices, build_minimum_jerk_trajectory(START_Q, START_Q + np.eye(7)[1], 1.0))


def test_recovery_after_bridge_death_restarts_it_without_motion(devices):
    graph = devices.clock
    start_slow_motion(devices)
    graph.bridges["arm"].failure = "killed"
    graph.sleep(1)
    stopped_q = graph.robot.q
    devices.arm.recover_from_fault()
    wait_until(lambda: graph.sleep(0.1) or devices.arm.get_state().mode == "ready")
    graph.sleep(0.3)
    assert np.abs(graph.robot.q - stopped_q).max() < 1e-4
    assert run_short_motion(devices).end_reason == "arrived"


def test_changed_description_makes_arm_lost(devices):
    graph = devices.clock
    graph.publish_message("description", {"text": graph.robot.description + " ", "package_directories": {}})
    graph.sleep(0.1)
    assert devices.arm.get_state().mode == "lost"


@pytest.mark.parametrize("kills_bridge", [False, True])
def test_rigid_contact_at_contact_speed_stays_below_force_limit(open_cell, kills_bridge):
    position_m = ROBOT.compute_tcp_pose(START_Q)[:3, 3]
    size_m = 0.1, 0.14, position_m[2] - ROBOT.fingertip_offset_m - 0.002
    post = TaskObjectConfig(shape="box", size_m=size_m, position_m=tuple(position_m[:2]), fixed=True)
    devices, cell = open_cell(TaskConfig(instruction="None.", objects={"post": post}))
    graph = devices.clock
    graph.latency_s = 3 * TICK_S  # the most that the default reaction time allows
    graph.sleep(2.1)
    threshold_n = compute_contact_threshold(cell.limits)
    joints = np.array([START_Q, shift_joints(ROBOT, START_Q, DOWN * 0.008)])
    segment = PathSegment("press", joints, compute_tcp_positions(ROBOT, joints), np.zeros(2, bool), 0.08)
    trajectory, _ = parameterize_segment(ROBOT, segment, 0.5, compute_impact_speed(cell.limits, threshold_n))
    start_trajectory(devices, trajectory, guard=ForceGuard(threshold_n, DOWN))
    if kills_bridge:
        advance_clock_until(devices, lambda: devices.arm.get_state().peak_force_n > threshold_n * 0.7)
        graph.bridges["arm"].failure = "killed"
    state = wait_for_motion_end(devices)
    graph.sleep(0.5)
    assert state.end_reason == ("fault" if kills_bridge else "guard")
    peak_n = graph.robot.world.safety_meter.get_metrics().force_peak.force_n
    assert threshold_n * 0.7 < peak_n < cell.limits.unexpected_force_n


def hold_wrench(graph, repeat_count):
    """Publish each wrench sample `repeat_count` times with new stamps, as a broadcaster does."""
    held_samples = []

    def filter_message(kind, fields):
        if kind != "wrench":
            return fields
        if not held_samples:
            held_samples.extend([{key: fields[key] for key in ("force", "torque")}] * repeat_count)
        return fields | held_samples.pop()

    graph.filter_message = filter_message


def test_arm_stops_when_broadcaster_repeats_wrench_of_disconnected_sensor(devices):
    graph = devices.clock
    start_trajectory(devices, TRAJECTORY)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.2)
    failure_s = graph.get_time()
    hold_wrench(graph, 10_000)
    state = wait_for_motion_end(devices)
    assert graph.robot.last_motion_s - failure_s < 0.5
    assert (state.mode, state.end_reason) == ("lost", "fault")
    assert "does not change" in state.detail

    hold_wrench(graph, 2)
    graph.sleep(0.5)
    assert run_short_motion(devices).end_reason == "arrived"


def test_latency_includes_period_of_sensor_behind_faster_broadcaster(devices):
    hold_wrench(devices.clock, 25)
    devices.clock.sleep(1.5)
    with pytest.raises(DeviceError, match="reaction_time_s"):
        start_trajectory(devices, TRAJECTORY)


def test_arm_without_force_sensing_moves_without_wrench_topic():
    graph, cell = create_stepped_graph(SIMULATED_CELL, arm={"force_sensing": "none"})
    with open_ros_devices(graph, cell) as devices:
        assert "wrench" not in graph.bridges["arm"].topics
        assert not devices.capabilities.senses_gripper_force
        assert run_short_motion(devices).end_reason == "arrived"


@pytest.mark.parametrize(
    ("kind", "changes", "expected_pattern"),
    [
        ("description", None, "robot_description"),
        ("wrench", None, "force_sensing"),
        ("wrench", {"force": [0.0] * 3, "torque": [0.0] * 3}, "exactly zero"),
        ("wrench", {"force": [np.nan] * 3}, "No finite wrench"),
        ("wrench", {"frame": "tool0_controller"}, "wrench_frame"),
        ("joint_state", {"stamp": 0.0}, "no stamps"),
        ("joint_state", {"names": ["elbow"]}, "panda_joint1.*elbow"),
    ],
)
def test_connecting_with_unusable_topic_names_cause(monkeypatch, kind, changes, expected_pattern):
    monkeypatch.setattr("hardware.ros2.bridge.DISCOVERY_TIMEOUT_S", 0.5)
    graph, cell = create_stepped_graph(SIMULATED_CELL)
    graph.filter_message = lambda other_kind, fields: (
        fields if other_kind != kind else changes and fields | changes
    )
    with pytest.raises(DeviceError, match=expected_pattern), open_ros_devices(graph, cell):
        pass


def test_continuous_joint_crosses_half_turn_that_driver_wraps(open_cell):
    home_q = (0, 0.1, 0, 1.266, 0, 1.7756, 3.0)
    arm = SIMULATED_CELL.arm.model_copy(update={"model": "gen3", "home_q": home_q})
    devices, _ = open_cell(simulated_cell=SIMULATED_CELL.model_copy(update={"arm": arm}))
    goal_q = home_q + np.eye(7)[6] * 0.3
    start_trajectory(devices, build_minimum_jerk_trajectory(np.array(home_q), goal_q, 1.0))
    state = wait_for_motion_end(devices)
    assert (state.end_reason, state.q) == ("arrived", pytest.approx(goal_q, abs=0.001))


def test_trajectory_that_starts_beside_arm_is_joined_without_jump(devices):
    commands = record_commands(devices.clock)
    start_trajectory(devices, replace(TRAJECTORY, q=TRAJECTORY.q + np.eye(7)[6] * 0.04))
    assert wait_for_motion_end(devices).end_reason == "arrived"
    assert (np.abs(np.diff(commands, 2, axis=0)) / TICK_S**2 <= ROBOT.joint_limits.acceleration).all()

"""The device contract that the supervisor relies on, for the drivers of every arm and gripper."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import DeviceError
from backend.config.cell import CellConfig
from backend.devices.protocols import ForceGuard
from backend.robot.model import RobotModel
from backend.supervisor.segment_adjustment import shift_joints
from hardware.sim.driver import open_simulation
from hardware.sim.ground_truth import GroundTruth
from hardware.sim.tasks.schema import TaskConfig, TaskObjectConfig
from tests.support.franka_drivers import (
    advance_clock_until,
    build_minimum_jerk_trajectory,
    compute_max_path_deviation_m,
    open_franka_devices,
    start_trajectory,
    wait_for_motion_end,
)
from tests.support.franka_simulated_cell import open_simulated_control_box
from tests.support.robotiq_device import attach_robotiq
from tests.support.ros2.stepped_graph import create_stepped_graph, open_ros_devices

CELL = CellConfig.model_validate({"name": "contract", "arm": {"kind": "mujoco"}})
ROBOT = RobotModel(CELL)
START_Q = ROBOT.arm.home_q
START_POSITION_M = ROBOT.compute_tcp_pose(START_Q)[:3, 3]
GOAL_Q = START_Q + np.array([0.3, 0.2, -0.1, 0.15, 0.1, -0.1, 0.3])
TRAJECTORY = build_minimum_jerk_trajectory(START_Q, GOAL_Q, 1.0)
# Turned like the Franka Hand, so that both close along the base's y axis.
ROBOTIQ_TABLE = {"model": "robotiq_2f85", "mount_angle_deg": -45}
DOWN = np.array([0, 0, -1.0])


def build_post_task(width_m, height_m):
    """Build a scene with a fixed post below the gripper's start position."""
    post_config = TaskObjectConfig(
        shape="box", size_m=(0.04, width_m, height_m), position_m=tuple(START_POSITION_M[:2]), fixed=True
    )
    return TaskConfig(instruction="None.", objects={"post": post_config})


@pytest.fixture(params=["mujoco", "franka", "ros2"])
def open_cell(request):
    """Return a function that opens a task's scene and returns its devices and ground truth."""
    with contextlib.ExitStack() as stack:

        def open_devices(task=None):
            if request.param == "mujoco":
                devices = open_simulation(CELL, is_realtime=False)
                if task:
                    GroundTruth(devices).reset_task(task, 0)
                return devices, GroundTruth(devices)
            if request.param == "ros2":
                graph, ros_cell = create_stepped_graph(CELL, task)
                return stack.enter_context(open_ros_devices(graph, ros_cell)), graph.robot.ground_truth
            control_box = stack.enter_context(open_simulated_control_box(task))
            return stack.enter_context(open_franka_devices(control_box)), control_box.robot.ground_truth

        yield open_devices


@pytest.fixture(params=["mujoco", "mujoco-2f85", "franka", "robotiq-rtu", "robotiq-tcp", "ros2", "ros2-2f85"])
def open_gripper_cell(request):
    """Return a function that opens a cell, optionally with a 50 mm post between the fingers.

    It returns the devices, the ground truth and the gripper model.
    """
    kind, _, variant = request.param.partition("-")
    gripper_table = ROBOTIQ_TABLE if variant else {}
    cell = CellConfig.model_validate(
        {"name": "contract", "arm": {"kind": "mujoco"}, "gripper": gripper_table}
    )
    robot = RobotModel(cell)
    with contextlib.ExitStack() as stack:

        def open_devices(has_post=False):
            task = build_post_task(0.05, robot.compute_tcp_pose(START_Q)[2, 3] + 0.005) if has_post else None
            if kind == "mujoco":
                devices = open_simulation(cell, is_realtime=False)
                if task:
                    GroundTruth(devices).reset_task(task, 0)
                return devices, GroundTruth(devices), robot.gripper
            if kind == "ros2":
                graph, ros_cell = create_stepped_graph(cell, task)
                devices = stack.enter_context(open_ros_devices(graph, ros_cell))
                return devices, graph.robot.ground_truth, robot.gripper
            control_box = stack.enter_context(open_simulated_control_box(task, gripper=gripper_table))
            table = stack.enter_context(attach_robotiq(control_box, transport=variant))[1] if variant else {}
            devices = stack.enter_context(open_franka_devices(control_box, gripper=gripper_table | table))
            return devices, control_box.robot.ground_truth, robot.gripper

        yield open_devices


@pytest.fixture
def gripper_devices(open_gripper_cell):
    return open_gripper_cell()[0]


@pytest.fixture
def devices(open_cell):
    return open_cell()[0]


def wait_for_gripper_width(devices):
    assert devices.gripper.get_state().is_moving
    advance_clock_until(devices, lambda: not devices.gripper.get_state().is_moving)
    assert devices.gripper.get_state().fault == ""
    return devices.gripper.get_state().width_m


def assert_arm_stays_at_start(devices):
    devices.clock.sleep(0.1)
    state = devices.arm.get_state()
    assert (state.mode, state.end_reason) == ("ready", None)
    assert np.abs(state.q - START_Q).max() < 0.001


def test_execute_trajectory_follows_curve_within_millimeter_without_pausing(devices):
    trajectory = build_minimum_jerk_trajectory(START_Q, GOAL_Q, 0.9, midpoint_offset_rad=0.04)
    states = []

    def has_motion_ended():
        states.append(devices.arm.get_state())
        return states[-1].mode != "moving"

    start_trajectory(devices, trajectory)
    advance_clock_until(devices, has_motion_ended)

    assert states[0].mode == "moving"
    assert (states[-1].mode, states[-1].end_reason) == ("ready", "arrived")
    assert np.abs(states[-1].q - GOAL_Q).max() < 0.001
    assert compute_max_path_deviation_m(ROBOT, trajectory, [state.q for state in states]) < 0.001
    progress_s = [state.progress_s for state in states]
    assert progress_s == sorted(progress_s)
    assert progress_s[-1] > 0.8
    assert all(state.dq[0] > 0.1 for state in states if 0.25 < state.progress_s < 0.65)


def test_stop_motion_at_rest_does_not_affect_next_trajectory(devices):
    devices.arm.stop_motion()
    start_trajectory(devices, TRAJECTORY)
    assert wait_for_motion_end(devices).end_reason == "arrived"


def test_stop_motion_during_motion_halts_on_path_and_leaves_arm_ready(devices):
    trajectory = build_minimum_jerk_trajectory(START_Q, GOAL_Q, 2.0)
    start_trajectory(devices, trajectory)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.6)
    devices.arm.stop_motion()
    state = wait_for_motion_end(devices)
    assert (state.mode, state.end_reason) == ("ready", "stopped")
    assert state.progress_s < 1.5
    assert compute_max_path_deviation_m(ROBOT, trajectory, [state.q]) < 0.001
    start_trajectory(devices, build_minimum_jerk_trajectory(state.q, START_Q, 0.6))
    assert wait_for_motion_end(devices).end_reason == "arrived"


def test_execute_trajectory_with_invalid_trajectory_raises_without_motion(devices):
    for invalid_trajectory in (
        build_minimum_jerk_trajectory(GOAL_Q, START_Q, 1.0),
        replace(TRAJECTORY, q=TRAJECTORY.q * np.nan),
        replace(TRAJECTORY, dq=TRAJECTORY.dq + np.inf),
        replace(TRAJECTORY, times_s=TRAJECTORY.times_s[::-1]),
    ):
        with pytest.raises(DeviceError):
            start_trajectory(devices, invalid_trajectory)
    assert_arm_stays_at_start(devices)


def test_execute_trajectory_during_motion_raises(devices):
    start_trajectory(devices, TRAJECTORY)
    with pytest.raises(DeviceError):
        start_trajectory(devices, TRAJECTORY)


def test_recover_from_fault_without_fault_causes_no_motion(devices):
    devices.arm.recover_from_fault()
    assert_arm_stays_at_start(devices)


def test_guarded_motion_ends_only_on_contact(open_cell):
    post_height_m = START_POSITION_M[2] - 0.025
    devices, _ = open_cell(build_post_task(0.12, post_height_m))
    contact_depth_m = START_POSITION_M[2] - ROBOT.fingertip_offset_m - post_height_m
    approach_q, search_q = (
        shift_joints(ROBOT, START_Q, DOWN * (contact_depth_m + offset_m)) for offset_m in (-0.001, 0.003)
    )
    sensitive_guard = ForceGuard(2.0, DOWN)  # below the force bias of a real arm
    start_trajectory(devices, build_minimum_jerk_trajectory(START_Q, approach_q, 0.5), guard=sensitive_guard)
    assert wait_for_motion_end(devices).end_reason == "arrived"

    contact_trajectory = build_minimum_jerk_trajectory(approach_q, search_q, 2.0)
    start_trajectory(devices, contact_trajectory, 60.0, ForceGuard(8.0, DOWN))
    state = wait_for_motion_end(devices)
    assert (state.mode, state.end_reason) == ("ready", "guard")
    assert 6 < state.peak_force_n < 40
    assert state.force_n[2] > 2  # the reaction force points up
    fingertip_height_m = ROBOT.compute_tcp_pose(state.q)[2, 3] - ROBOT.fingertip_offset_m
    assert fingertip_height_m == pytest.approx(post_height_m, abs=0.002)


def test_sensitive_guard_in_free_air_ignores_pose_dependent_bias(devices):
    goal_q = START_Q + np.array([0.6, 0.3, 0, 0.3, 0, 0, 0])
    start_force_n = devices.arm.get_state().force_n
    start_trajectory(devices, build_minimum_jerk_trajectory(START_Q, goal_q, 0.8))
    drift_n = wait_for_motion_end(devices).force_n - start_force_n
    assert np.linalg.norm(drift_n) > 1.1  # more than the guard
    guard = ForceGuard(1.0, drift_n / np.linalg.norm(drift_n))  # the way back reverses the drift
    start_trajectory(devices, build_minimum_jerk_trajectory(goal_q, START_Q, 0.8), guard=guard)
    assert wait_for_motion_end(devices).end_reason == "arrived"


def test_motion_above_force_limit_ends_early(open_cell):
    devices, ground_truth = open_cell()
    start_trajectory(devices, build_minimum_jerk_trajectory(START_Q, GOAL_Q, 3.0), max_force_n=10.0)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.3)
    ground_truth.set_intruder_position(START_POSITION_M + np.array([0, 0.2, 0.05]))
    state = wait_for_motion_end(devices)
    assert state.end_reason == "force"
    assert state.peak_force_n >= 10


def test_gripper_command_with_invalid_value_names_parameter(gripper_devices):
    devices = gripper_devices
    with pytest.raises(DeviceError, match=r"width_m.*nan"):
        devices.gripper.move_to_width(np.nan)
    with pytest.raises(DeviceError, match=r"force_n.*-1"):
        devices.gripper.start_grasp(-1.0)


def test_start_grasp_on_object_holds_it_through_stop(open_gripper_cell):
    devices, ground_truth, _ = open_gripper_cell(has_post=True)
    devices.gripper.start_grasp(30.0)
    assert wait_for_gripper_width(devices) == pytest.approx(0.05, abs=0.001)
    devices.arm.stop_motion()
    devices.gripper.stop_motion()
    devices.gripper.recover_from_fault()
    devices.gripper.start_activation()
    devices.clock.sleep(0.1)
    robot_bodies = {name for name in ground_truth.get_contacting_bodies("post") if name.startswith("robot/")}
    assert robot_bodies == {"robot/left", "robot/right"}


def test_move_to_width_after_grasp_reaches_width_clamped_to_stroke(open_gripper_cell):
    devices, _, gripper = open_gripper_cell(has_post=True)
    devices.gripper.start_grasp(30.0)
    wait_for_gripper_width(devices)
    for requested_m, expected_m in ((0.065, 0.065), (1.0, gripper.max_width_m)):
        devices.gripper.move_to_width(requested_m)
        assert wait_for_gripper_width(devices) == pytest.approx(expected_m, abs=0.001)


def test_start_grasp_without_object_closes_fully(gripper_devices):
    devices = gripper_devices
    devices.gripper.start_grasp(30.0)
    assert wait_for_gripper_width(devices) < 0.001


def test_motion_above_contact_threshold_reports_trigger_force(open_cell):
    devices, ground_truth = open_cell()
    start_trajectory(devices, build_minimum_jerk_trajectory(START_Q, GOAL_Q, 3.0), contact_force_n=10.0)
    bias_n = devices.arm.get_state().force_n
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.2)
    ground_truth.apply_gripper_force((0, -14, 0))
    state = wait_for_motion_end(devices)
    assert state.end_reason == "contact"
    assert state.trigger_force_n - bias_n == pytest.approx([0, -12, 0], abs=2.5)


def test_motion_above_torque_limit_ends_early(open_cell):
    devices, ground_truth = open_cell()
    start_trajectory(devices, build_minimum_jerk_trajectory(START_Q, GOAL_Q, 3.0), max_torque_nm=1.0)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.2)
    ground_truth.apply_gripper_force(
        (0, 20, 0)
    )  # at the gripper's center of mass, 70 to 100 mm above the TCP
    state = wait_for_motion_end(devices)
    assert state.end_reason == "force"
    assert state.torque_nm == pytest.approx([-1.7, 0, 0], abs=0.35)


def test_stop_motion_during_slow_grasp_halts_fingers(gripper_devices):
    devices = gripper_devices
    devices.gripper.start_grasp(30.0, 0.02)
    advance_clock_until(devices, lambda: devices.gripper.get_state().width_m < 0.075)
    devices.gripper.stop_motion()
    assert wait_for_gripper_width(devices) > 0.05

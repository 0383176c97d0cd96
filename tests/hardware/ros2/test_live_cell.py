"""The ROS 2 drivers in their own processes, against real rclpy peers.

This computer may stall at any time, so these tests judge the commanded horizons and never a duration.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from app.doctor.health_checks import run_health_checks
from backend.config.cell import CellConfig
from hardware.registry import open_devices
from hardware.ros2.execution import MAX_UNATTENDED_MOTION_S
from tests.support.ros2.live_motion import set_width, start_long_motion, turn_base_until
from tests.support.ros2.live_robot import find_arm_processes, open_live_cell
from tests.support.waiting import wait_until

TOLERANT_LIMITS = {"reaction_time_s": 0.1}
CAMERA = {"kind": "mujoco", "width": 160, "height": 120, "fps": 5, "sensor": "basic"}
CAMERA |= {"position_m": (1.15, -0.24, 0.6), "look_at_m": (0.47, 0, 0.18)}
ARM_ONLY_CELL = CellConfig.model_validate({"name": "simulated", "arm": {"kind": "mujoco"}})
CAMERA_CELL = CellConfig.model_validate(ARM_ONLY_CELL.model_dump() | {"cameras": {"front": CAMERA}})


def assert_arm_rests_after_last_horizon(live_robot):
    """Wait until no goal has arrived for a second, and check the horizons. Return the end of the last one."""
    robot = live_robot.robot
    horizons = robot.trajectory_controller.horizons
    wait_until(lambda: robot.stamp > horizons[-1][0] + 1)
    assert max(end - start for start, end in horizons) <= MAX_UNATTENDED_MOTION_S
    assert np.abs(robot.q - robot.trajectory_controller.command[0]).max() < 0.001
    assert not robot.trajectory_controller.command[1].any()
    assert robot.q[0] < 2.4
    return horizons[-1][1]


def test_devices_work_and_arm_stops_when_heartbeat_bridge_or_arm_process_ends(ros_network):
    with (
        open_live_cell(ros_network, CAMERA_CELL, limits=TOLERANT_LIMITS) as (cell, live_robot),
        contextlib.closing(open_devices(cell, is_realtime=True)) as devices,
    ):
        set_width(devices, 0.07)
        turn_base_until(devices, -0.1, 0.6, lambda state: state.end_reason == "arrived")
        assert live_robot.robot.q[0] == pytest.approx(-0.1, abs=0.001)
        camera = devices.cameras["front"]
        frame = wait_until(
            lambda: (frame := camera.get_latest_frame()) and frame.q is not None and frame, 100
        )
        true_frame = live_robot.robot.devices.cameras["front"].get_latest_frame()
        assert frame.T_base_camera == pytest.approx(true_frame.T_base_camera, abs=0.01)
        assert np.median(np.abs(frame.depth_m - true_frame.depth_m)) < 0.005

        start_long_motion(devices)
        assert_arm_rests_after_last_horizon(live_robot)

        arm_process, bridge_process = find_arm_processes(os.getpid())
        for process in (bridge_process, arm_process):
            devices.arm.recover_from_fault()
            start_long_motion(devices)
            process.kill()
            kill_stamp = live_robot.get_stamp()
            wait_until(lambda: devices.arm.send_heartbeat() or devices.arm.get_state().mode == "lost")
            assert assert_arm_rests_after_last_horizon(live_robot) < kill_stamp + MAX_UNATTENDED_MOTION_S


def is_process_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
def test_arm_stops_and_nodes_exit_when_core_is_killed(ros_network):
    with open_live_cell(
        ros_network, ARM_ONLY_CELL, gripper_action_type="ParallelGripperCommand", limits=TOLERANT_LIMITS
    ) as (cell, live_robot):
        command = [sys.executable, "-m", "tests.support.ros2.live_motion", cell.model_dump_json()]
        with subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE) as core_process:
            try:
                assert core_process.stdout.readline() == b"moving\n"
                processes = find_arm_processes(core_process.pid)
            finally:
                core_process.kill()
        assert_arm_rests_after_last_horizon(live_robot)
        assert live_robot.robot.devices.gripper.get_state().width_m == pytest.approx(0.07, abs=0.001)
        wait_until(lambda: not any(map(is_process_alive, processes)))


@pytest.mark.slow
def test_doctor_checks_each_topic_and_action(ros_network, monkeypatch):
    monkeypatch.delenv("DISPLAY")
    with open_live_cell(ros_network, CAMERA_CELL, limits=TOLERANT_LIMITS) as (cell, live_robot):
        findings = {finding.name: finding for finding in run_health_checks(cell).findings}
        assert live_robot.robot.trajectory_controller.horizons == []
    for name in ("robot description", "color front", "depth front", "info front", "robot", "hand"):
        assert findings[name].health == "ok", findings[name]
    for name in ("joint states", "wrench", "arm action", "gripper state", "camera front"):
        assert findings[name].health in ("ok", "warning"), findings[name]
    assert "max_effort_interface" in findings["gripper action"].fix
    assert "stream front" in findings

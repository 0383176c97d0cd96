"""`posedeck serve --ros2` with real rclpy clients, in a network namespace that has only loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from agents.external import client
from agents.external.workspace import fetch_served_robot, write_workspace
from app.ros2.frontend import RosFrontend
from backend.common.errors import InputError
from backend.config.cell import load_cell
from backend.episodes.reader import EpisodeReader
from backend.events.robot import MotionFinished, MotionStarted, NoticePosted, ProposalShown
from hardware.ros2.node_process import PYTHON_ENV_VAR
from tests.support.command_line import invoke_command
from tests.support.supervisor_harness import open_supervisor_harness
from tests.support.waiting import wait_until

PROBE_PATH = Path(__file__).parents[2] / "support" / "ros2" / "frontend_probe.py"


def run_script(ros_network, script_path, directory):
    command = [ros_network.python_path, script_path]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=100)


@pytest.mark.slow
def test_plain_rclpy_script_completes_pick_and_place(ros_network, tmp_path, monkeypatch):
    monkeypatch.setenv(PYTHON_ENV_VAR, str(ros_network.python_path))

    def run_client():
        write_workspace(tmp_path / "work", wait_until(fetch_served_robot))
        try:
            return run_script(ros_network, "ros2_pick_and_place.py", tmp_path / "work")
        finally:
            with client.Robot() as connection:
                connection.call("finish", outcome="success", summary="The script has ended.")

    with ThreadPoolExecutor(1) as executor:
        client_future = executor.submit(run_client)
        result = invoke_command("serve", "--ros2", "--real-time-factor", "inf", "--out", tmp_path, "--json")
    assert client_future.result().returncode == 0, client_future.result().stderr
    assert json.loads(result.stdout)["outcome"] == "success"
    (episode_path,) = tmp_path.glob("*.mcap")
    assert {record.event.author for record in EpisodeReader(episode_path).iter_events(ProposalShown)} == {
        "ros2"
    }


@contextlib.contextmanager
def open_frontend(ros_network, directory, cell_name="ur5"):
    """Serve a simulated cell with small images, and write its workspace to `directory`."""
    cell = load_cell(Path(cell_name))
    cameras = {
        name: camera.model_copy(update={"width": 320, "height": 240}) for name, camera in cell.cameras.items()
    }
    cell = cell.model_copy(update={"cameras": cameras, "ros2": ros_network.config})
    with contextlib.closing(RosFrontend(cell)) as frontend, open_supervisor_harness(cell=cell) as harness:
        harness.core.external_agent_service.set_serving(True)
        write_workspace(directory, harness.proposal_service.robot)
        with frontend.serve_core(harness.core):
            yield frontend, harness


def test_topics_and_actions_follow_the_standard_interfaces(ros_network, tmp_path):
    start_time_s = time.time()
    with open_frontend(ros_network, tmp_path) as (_, harness):
        robot = harness.proposal_service.robot
        start_q, T_base_tcp = harness.q, harness.tcp_pose
        frame = harness.core.devices.cameras["wrist"].get_latest_frame()
        process = run_script(ros_network, PROBE_PATH, tmp_path)
        assert process.returncode == 0, process.stderr
        wait_until(lambda: len(harness.get_events(MotionFinished)) == 3)
    report = json.loads(process.stdout)
    assert report["joint_names"] == [*robot.arm.joint_names, "robotiq_85_left_knuckle_joint"]
    assert report["frames"] == ["", "tcp", *["wrist_optical_frame"] * 3]
    assert all(start_time_s - 2 < stamp_s <= time.time() for stamp_s in report["stamps_s"])
    assert report["images"] == [["rgb8", 320, 240, 320 * 240 * 3], ["16UC1", 320, 240, 320 * 240 * 2]]
    intrinsics = frame.intrinsics
    assert report["k"] == [intrinsics.fx, 0, intrinsics.cx, 0, intrinsics.fy, intrinsics.cy, 0, 0, 1]
    np.testing.assert_allclose(report["tf_poses"], [T_base_tcp, frame.T_base_camera], atol=1e-4)
    np.testing.assert_allclose(report["urdf_pose"], T_base_tcp, atol=1e-4)
    assert report["gripper"] == [pytest.approx(0.1, abs=0.01), True, False]
    aborted_status, canceled_status = 6, 5
    assert report["not_finite"][:2] == report["huge"][:2] == [aborted_status, -1]
    assert report["canceled"][0] == canceled_status
    assert report["feedback"][0] == list(robot.arm.joint_names[::-1])
    np.testing.assert_allclose(report["feedback"][1][:-1], start_q[:0:-1], atol=0.002)
    # The last goal has ended because its client left.
    assert harness.get_events(MotionFinished)[-1].execution_result.refusal.code == "withdrawn"


def test_node_is_limited_to_localhost_and_its_death_stops_the_arm(ros_network, tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_STATIC_PEERS", "127.0.0.9")
    script = "from ros2_client import Robot\nT = (robot := Robot()).read_tcp_pose()\nT[2, 3] -= 0.05\n"
    (tmp_path / "descend.py").write_text(f"{script}robot.move_line(T, speed_m_s=0.0005)\n")
    with open_frontend(ros_network, tmp_path) as (frontend, harness):
        variables = Path(f"/proc/{frontend.endpoints[0].node.pid}/environ").read_text().split("\0")
        assert {"ROS_LOCALHOST_ONLY=1", "ROS_STATIC_PEERS="} <= set(variables)
        with subprocess.Popen([ros_network.python_path, "descend.py"], cwd=tmp_path) as process:
            try:
                wait_until(lambda: harness.get_events(MotionStarted))
                os.kill(frontend.endpoints[0].node.pid, signal.SIGKILL)
                (event,) = wait_until(lambda: harness.get_events(MotionFinished))
            finally:
                process.kill()
        assert event.execution_result.refusal.code == "withdrawn"
        assert harness.is_stationary_at(harness.q)
        wait_until(lambda: [notice for notice in harness.get_events(NoticePosted) if notice.level == "error"])


@pytest.mark.slow
def test_script_in_namespace_of_second_arm_moves_only_that_arm(ros_network, tmp_path, monkeypatch):
    monkeypatch.setenv("POSEDECK_ROS_NAMESPACE", "/posedeck/right")
    script = "from ros2_client import Robot\nT = (robot := Robot()).read_tcp_pose()\nT[2, 3] += 0.01\n"
    (tmp_path / "rise.py").write_text(f"{script}robot.move_line(T)\nprint(T[:3, 3].tolist())\n")
    with open_frontend(ros_network, tmp_path, "dual-panda") as (_, harness):
        left_q = harness.q
        process = run_script(ros_network, tmp_path / "rise.py", tmp_path)
        assert process.returncode == 0, process.stderr
        assert harness.is_stationary_at(left_q)
    (event,) = harness.get_events(MotionFinished)
    assert event.execution_result.manipulator == "right"
    assert event.execution_result.T_base_tcp[:3, 3] == pytest.approx(json.loads(process.stdout), abs=0.001)


def test_ros2_option_without_ros_is_an_input_error(monkeypatch):
    monkeypatch.setenv(PYTHON_ENV_VAR, sys.executable)
    with pytest.raises(InputError, match="cannot import rclpy"):
        invoke_command("serve", "--ros2")


@pytest.mark.parametrize(
    "arguments",
    [["--ros2-network"], ["--ros2", "--real-time-factor", "nan"], ["--ros2", "--ros2-namespace", "1"]],
)
def test_invalid_ros2_option_is_named(arguments):
    with pytest.raises(InputError, match=arguments[len(arguments) // 2]):
        invoke_command("serve", *arguments)

"""The launcher of rclpy child processes, and their wire format."""

import ast
import contextlib
import os
import queue
import signal
import sys
from pathlib import Path

import pytest

from backend.common.errors import DeviceError, InputError
from backend.config.ros2 import RosConfig
from hardware.ros2.node_process import NODES_DIRECTORY, RosNodeProcess
from tests.support import ros2
from tests.support.waiting import wait_until

ECHO_NODE_PATH = Path(ros2.__file__).parent / "echo_node.py"


def start_echo_node(config, on_message=print):
    return RosNodeProcess(config, ECHO_NODE_PATH, "echo", {"topic": "images"}, on_message)


def test_node_echoes_payload_through_loopback_and_reports_its_death(ros_network):
    messages = queue.Queue()
    config = RosConfig(python=ros_network.config.python, namespace="lab")
    with contextlib.closing(start_echo_node(config, messages.put)) as node_process:
        payload = bytes(range(256)) * 2000
        node_process.send_message("publish", payload)
        assert messages.get(timeout=60) == (
            "echo",
            {"topic": "/lab/images", "interface_names": ["lo"]},
            payload,
        )

        os.kill(node_process.pid, signal.SIGKILL)
        wait_until(lambda: node_process.failure)
        with pytest.raises(DeviceError):
            node_process.send_message("publish")


@pytest.mark.parametrize(
    ("settings", "expected_pattern"),
    [
        ({"python": sys.executable}, "cannot import rclpy.*setup_file"),
        ({"python": "/missing/python3"}, "/missing/python3 did not start"),
        ({"setup_file": "/missing/setup.bash"}, "setup_file is not a file"),
    ],
)
def test_node_without_ros_names_cause(settings, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern):
        start_echo_node(RosConfig(**settings))


def test_node_runs_in_environment_of_setup_file_with_domain_of_cell(tmp_path):
    (tmp_path / "rclpy.py").write_text("import os\nraise RuntimeError(os.environ['ROS_DOMAIN_ID'])")
    setup_path = tmp_path / "my setup.bash"
    setup_path.write_text(f"export PYTHONPATH='{tmp_path}' ROS_DOMAIN_ID=1; [[ $# == 0 ]]")
    with pytest.raises(InputError, match="RuntimeError: 42"):
        start_echo_node(RosConfig(python=sys.executable, setup_file=str(setup_path), domain_id=42))


@pytest.mark.parametrize("script_path", sorted(NODES_DIRECTORY.glob("*.py")), ids=lambda path: path.name)
def test_node_script_is_python_3_10_without_posedeck_imports(script_path):
    packages = set()
    for statement in ast.walk(ast.parse(script_path.read_text(), feature_version=(3, 10))):
        if isinstance(statement, ast.Import):
            packages |= {alias.name.partition(".")[0] for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            packages.add(statement.module.partition(".")[0])
    assert packages.isdisjoint({"agents", "app", "backend", "hardware", "resources", "widgets"})

"""The doctor's findings for topics and actions that are missing or wrong."""

import pytest

from backend.config.cell import CellConfig
from hardware.ros2.health_checks import check_ros_interfaces
from tests.support.ros2.stepped_graph import create_stepped_graph

SIMULATED_CELL = CellConfig.model_validate({"name": "simulated", "arm": {"kind": "mujoco"}})


@pytest.fixture
def graph_and_cell(monkeypatch):
    monkeypatch.setattr("hardware.ros2.bridge.DISCOVERY_TIMEOUT_S", 0.3)
    return create_stepped_graph(SIMULATED_CELL)


def list_problems(graph, cell):
    results = check_ros_interfaces(cell, graph)
    assert graph.robot.trajectory_controller.horizons == []
    return {result.name: result.health for result in results if result.health != "ok"}


@pytest.mark.parametrize(
    ("kind", "changes", "expected_problems"),
    [
        ("", None, {}),
        ("wrench", None, {"wrench": "failed"}),
        ("wrench", {"force": [0.0, 0.0, 20.0]}, {"wrench": "warning"}),
        ("joint_state", {"names": ["other"]}, {"joint states": "failed", "gripper state": "failed"}),
        (
            "description",
            None,
            {"robot description": "failed", "joint states": "skipped", "wrench": "skipped"},
        ),
    ],
)
def test_faulty_topic_is_the_only_finding(graph_and_cell, kind, changes, expected_problems):
    graph, cell = graph_and_cell
    graph.filter_message = lambda other_kind, fields: (
        fields if other_kind != kind else changes and fields | changes
    )
    assert list_problems(graph, cell) == expected_problems


def test_action_without_server_or_with_other_type_fails(graph_and_cell):
    graph, cell = graph_and_cell
    graph.action_types = {cell.gripper.action: "franka_msgs/action/Grasp"}
    assert list_problems(graph, cell) == {"arm action": "failed", "gripper action": "failed"}


def test_slow_network_fails_arm_action(graph_and_cell):
    graph, cell = graph_and_cell
    graph.latency_s = 0.03
    assert list_problems(graph, cell) == {"arm action": "failed"}


def test_unsuitable_controller_parameters_are_warnings(graph_and_cell):
    graph, cell = graph_and_cell
    graph.parameters = {"allow_trajectory_replacement": True, "max_effort_interface": ""}
    assert list_problems(graph, cell) == {"arm action": "warning", "gripper action": "warning"}

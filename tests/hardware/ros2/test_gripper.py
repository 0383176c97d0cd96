"""The ROS 2 gripper driver on a model of the stock controller, which has no speed."""

import pytest

from backend.common.errors import DeviceError
from backend.config.cell import CellConfig
from hardware.ros2.gripper import RosGripper
from tests.support.ros2.stepped_graph import create_stepped_graph


@pytest.fixture(params=["franka_hand", "robotiq_2f85"])
def graph_and_gripper(request):
    tables = {"name": "simulated", "arm": {"kind": "mujoco"}, "gripper": {"model": request.param}}
    graph, cell = create_stepped_graph(CellConfig.model_validate(tables))
    return graph, RosGripper(cell, graph)


def test_slow_move_keeps_its_speed_and_arrives(graph_and_gripper):
    graph, gripper = graph_and_gripper
    start_width_m = gripper.get_state().width_m
    gripper.move_to_width(start_width_m - 0.02, 0.005)
    graph.sleep(1.0)
    assert start_width_m - gripper.get_state().width_m == pytest.approx(0.01, abs=0.0015)
    graph.sleep(1.5)
    state = gripper.get_state()
    assert (state.is_moving, state.width_m) == (False, pytest.approx(start_width_m - 0.02, abs=0.0003))


def test_slow_grasp_stops_when_bridge_dies(graph_and_gripper):
    graph, gripper = graph_and_gripper
    gripper.start_grasp(30.0, 0.01)
    graph.sleep(0.5)
    width_m = gripper.get_state().width_m
    graph.bridges["gripper"].failure = "killed"
    graph.sleep(1.0)
    assert gripper.get_state().fault
    assert graph.robot.devices.gripper.get_state().width_m == pytest.approx(width_m, abs=0.003)
    with pytest.raises(DeviceError):
        gripper.move_to_width(0.05)


def test_rejected_goal_is_fault_until_recovery(graph_and_gripper):
    graph, gripper = graph_and_gripper
    graph.is_controller_active = False
    gripper.move_to_width(0.05)
    graph.sleep(0.1)
    assert gripper.get_state().fault
    gripper.recover_from_fault()
    state = gripper.get_state()
    assert (state.fault, state.is_moving) == ("", False)

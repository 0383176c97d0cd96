"""The application core on the ROS 2 drivers, on a stepped clock."""

import contextlib

import pytest

from app.core.application_core import ApplicationCore
from backend.events.commands import RunEpisodeCommand, SetArmedCommand
from tests.support.ros2.live_robot import save_true_calibration
from tests.support.ros2.stepped_graph import create_stepped_graph, open_ros_devices
from tests.support.supervisor_harness import SupervisorTestHarness, get_low_resolution_cell


@pytest.mark.slow
def test_built_in_agent_completes_pick_and_place_within_force_limit(tmp_path):
    graph, cell = create_stepped_graph(get_low_resolution_cell(), "pick-place", limits={"speed": 0.5})
    save_true_calibration(cell, graph.robot)
    with (
        open_ros_devices(graph, cell) as devices,
        contextlib.closing(ApplicationCore(cell, devices, "ask", is_attended=True)) as core,
    ):
        graph.after_tick = core.supervisor.send_heartbeat
        SupervisorTestHarness(core, graph.robot.devices).approve_all_proposals()
        core.handle_command(SetArmedCommand(True))
        core.run_episode(
            RunEpisodeCommand(None, instruction=graph.robot.world.layout.task.instruction, agent="builtin"),
            tmp_path,
        )
    assert graph.robot.world.check_success().success
    assert graph.robot.world.safety_meter.get_metrics().force_peak.force_n < cell.limits.unexpected_force_n

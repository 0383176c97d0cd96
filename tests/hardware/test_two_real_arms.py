"""Two real arms in one cell: franky with two control boxes, and the ROS 2 driver with two namespaces."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
from franky_sim.franka_robot_protocol import RobotMode

from app.core.application_core import ApplicationCore
from app.doctor.robot_checks import RobotChecks
from backend.collision.resting_arms import RestingArm
from backend.common.errors import RefusedError
from backend.common.geometry import Nudge
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import CellConfig, load_cell
from backend.devices.capabilities import FULL_CAPABILITIES
from backend.devices.protocols import CellDevices, ManipulatorDevices
from backend.domain.proposal import StartState
from backend.events.robot import RobotStateSampled
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from backend.robot.model import RobotModel
from hardware.common.robot_lock import RobotInUseError, acquire_robot_lock
from hardware.real_devices import mount_arm
from hardware.registry import open_devices
from tests.support.franka_drivers import connect_franka_robot
from tests.support.franka_simulated_cell import open_simulated_control_box
from tests.support.ros2.simulated_robot import SimulatedRosRobot
from tests.support.ros2.stepped_graph import SteppedGraph, open_ros_devices

# The arms face each other, with 22 mm between their hands at home.
BASES = {"near": {}, "far": {"position_m": (0.724, 0, 0), "yaw_deg": 180}}


class SharedClock:
    """Advances the clocks of both robots together."""

    def __init__(self, clocks):
        self.clocks = clocks

    def get_time(self):
        return self.clocks["far"].get_time()

    def sleep(self, seconds):
        for step_s in np.diff([*np.arange(0, seconds, 0.02), seconds]):
            for clock in self.clocks.values():
                clock.sleep(step_s)


def build_cell(arm_tables):
    manipulators = {name: {"base": BASES[name], "arm": table} for name, table in arm_tables.items()}
    return CellConfig.model_validate(
        {"name": "pair", "manipulators": manipulators, "clear": [{"min_m": (-1, -1, 0), "max_m": (2, 1, 2)}]}
    )


def open_control_boxes(stack):
    boxes = {name: stack.enter_context(open_simulated_control_box()) for name in BASES}
    return build_cell(
        {name: {"kind": "franka", "host": box.hostname, "model": "fr3"} for name, box in boxes.items()}
    ), boxes


def open_frankas(stack):
    cell, boxes = open_control_boxes(stack)
    # Load the geometry and the kernels before connecting, or a connection could time out.
    near_robot, far_robot = RobotModel(cell).cell_robots.values()
    resting_arms = (RestingArm("near", StartState(near_robot.arm.home_q, 0.08)),)
    T_base_goal = Nudge(0, 0, -5).apply_to_pose(far_robot.compute_tcp_pose(far_robot.arm.home_q))
    MotionPlanner(far_robot, PRIMITIVES).plan_jog(
        StartState(far_robot.arm.home_q, 0.08), T_base_goal, None, resting_arms=resting_arms
    )
    manipulators = {}
    for view in cell.list_manipulator_cells():
        robot = connect_franka_robot(view.remove_base_pose(), boxes[view.manipulator].clock)
        stack.callback(robot.close)
        manipulators[view.manipulator] = ManipulatorDevices(
            mount_arm(view, robot.arm), robot.gripper, FULL_CAPABILITIES
        )
    return cell, manipulators, boxes


def open_ros_arms(stack):
    cell = build_cell({name: {"kind": "ros2", "model": "panda", "namespace": name} for name in BASES})
    simulated_cell = load_cell().model_copy(update={"cameras": {}})
    manipulators = {}
    graphs = {}
    for view in cell.list_manipulator_cells():
        graphs[view.manipulator] = graph = SteppedGraph(SimulatedRosRobot(simulated_cell, None, 0), view)
        devices = stack.enter_context(open_ros_devices(graph, view.remove_base_pose()))
        manipulators[view.manipulator] = ManipulatorDevices(
            mount_arm(view, devices.arm), devices.gripper, devices.capabilities
        )
    return cell, manipulators, graphs


def set_tick_callback(clock, callback):
    (clock if isinstance(clock, SteppedGraph) else clock.robot).after_tick = callback


@pytest.fixture(params=[open_frankas, open_ros_arms])
def pair(request):
    with contextlib.ExitStack() as stack:
        cell, manipulators, clocks = request.param(stack)
        clock = SharedClock(clocks)
        devices = CellDevices.from_manipulators(manipulators, {}, clock, lambda: None, is_stepped=True)
        clock.sleep(0.3)
        core = stack.enter_context(
            contextlib.closing(ApplicationCore(cell, devices, "ask", is_attended=True))
        )
        set_tick_callback(clocks["far"], core.supervisor.send_heartbeat)
        stack.callback(set_tick_callback, clocks["far"], lambda: None)
        clock.sleep(0.02)
        core.supervisor.set_armed(True)
        yield SimpleNamespace(core=core, supervisor=core.supervisor, clock=clock, clocks=clocks)


def get_tcp_position(pair, name):
    robot = pair.core.proposal_service.cell_services[name].robot
    return robot.compute_tcp_pose(pair.supervisor.get_robot_state(name)[0].q)[:3, 3]


def test_jog_toward_other_arm_moves_in_cell_frame_and_stops_before_it(pair):
    near_start_m, far_start_m = (get_tcp_position(pair, name) for name in BASES)
    with pytest.raises(RefusedError) as error:
        pair.supervisor.jog_arm(Nudge(-1), lambda: True, "far")
    assert error.value.refusal.code == RefusalCode.OTHER_ARM, error.value.refusal.cause
    offset_m = get_tcp_position(pair, "far") - far_start_m
    assert (-0.0055 < offset_m[0] < -0.002, np.abs(offset_m[1:]).max() < 0.002) == (True, True)
    assert get_tcp_position(pair, "near") == pytest.approx(near_start_m, abs=0.001)


def test_fault_of_resting_arm_halts_moving_arm_and_blocks_release(pair):
    def disconnect_near_arm(entry):
        if isinstance(entry.event, RobotStateSampled) and entry.event.arm.progress_s > 0.1:
            if isinstance(robot := pair.clocks["near"], SteppedGraph):
                robot.filter_message = lambda *_: None
            else:
                robot.mode_override = RobotMode.kUserStopped

    pair.core.event_bus.subscribe(disconnect_near_arm)
    with pytest.raises(RefusedError) as error:
        pair.supervisor.jog_arm(Nudge(0, 0, -1), lambda: True, "far")
    assert error.value.refusal.code in (RefusalCode.LOST, RefusalCode.USER_STOP)
    assert pair.supervisor.get_robot_state("far")[0].end_reason == "stopped"
    with pytest.raises(RefusedError):
        pair.supervisor.release_stop()


def test_relayed_backlog_of_heartbeats_stops_arm(pair):
    sent_at_s = pair.clocks["far"].get_time()
    set_tick_callback(pair.clocks["far"], lambda: pair.supervisor.send_heartbeat(sent_at_s))
    with pytest.raises(RefusedError) as error:
        pair.supervisor.jog_arm(Nudge(0, 0, -1), lambda: pair.clock.get_time() < sent_at_s + 3, "far")
    assert error.value.refusal.code == RefusalCode.HEARTBEAT


def test_open_devices_connects_and_locks_each_franka_in_own_process():
    with contextlib.ExitStack() as stack:
        cell, boxes = open_control_boxes(stack)
        boxes["far"].state_overrides["O_F_ext_hat_K"] = [-20.0, 0, 0, 0, 0, 0]
        devices = stack.enter_context(contextlib.closing(open_devices(cell, is_realtime=True)))
        forces_n = [manipulator.arm.get_state().force_n[0] for manipulator in devices.manipulators.values()]
        assert forces_n == pytest.approx([0, -20], abs=5)
        for box in boxes.values():
            with pytest.raises(RobotInUseError):
                acquire_robot_lock(box.hostname)


def test_robot_checks_name_findings_by_manipulator():
    with contextlib.ExitStack() as stack:
        cell, boxes = open_control_boxes(stack)
        stack.enter_context(acquire_robot_lock(boxes["far"].hostname))
        checks = RobotChecks(cell.select_manipulator("far"), None)
        checks.wait_for_connection()
        healths = {finding.name: finding.health for finding in checks.complete_findings()}
    assert (healths["robot far"], checks.allows_streaming) == ("warning", False)

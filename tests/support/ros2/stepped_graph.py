"""The ROS 2 drivers on a simulated robot without DDS. Time advances only in `sleep`, so results repeat."""

import contextlib
import heapq
import itertools
import json
import math
from dataclasses import replace

from backend.common.errors import DeviceError
from backend.devices.protocols import CellDevices
from hardware.ros2.arm import RosArm
from hardware.ros2.camera import FrameAssembler
from hardware.ros2.driver import ROS2_ARM_DRIVER
from hardware.ros2.gripper import RosGripper
from hardware.ros2.nodes.channel import ChannelMessage
from hardware.sim.physics import TICK_S
from tests.support.ros2.controllers import is_trajectory_valid
from tests.support.ros2.simulated_robot import SimulatedRosRobot, build_ros_cell, encode_frame

_TICKS_PER_GRAPH_REPORT = 50
_GOAL_TYPES = ("FollowJointTrajectory", "GripperCommand")


class SteppedBridge:
    """Does what the bridge node does. Set `failure` to kill it."""

    def __init__(self, graph, topics, action, on_message):
        self.failure = ""
        self.topics = topics
        self.action_type = graph.action_types.get(action)
        robot = graph.robot
        is_arm = self.action_type == "FollowJointTrajectory"
        self._controller = robot.trajectory_controller if is_arm else robot.gripper_controller
        self._graph = graph
        self._on_message = on_message
        self._last_goal = None

    def deliver_message(self, kind, **fields):
        """Pass a message from the robot to the driver, after the latency."""

        def deliver():
            if not self.failure:
                arrival = {"received_s": self._graph.get_time()} if "stamp" in fields else {}
                self._on_message(ChannelMessage(kind, fields | arrival, b""))

        self._graph.schedule_call(deliver)

    def send_message(self, kind, /, **fields):
        """Pass a command of the driver to the controller, after the latency."""
        if self.failure:
            raise DeviceError(self.failure)
        if kind == "goal":
            goal = json.loads(json.dumps(fields, default=lambda array: array.tolist())) | {"bridge": self}
            self._graph.schedule_call(lambda: self._send_goal(goal), self._graph.bridge_delay_s)
        elif kind == "cancel":
            self._graph.schedule_call(self._send_cancel, self._graph.bridge_delay_s)
        else:
            for name in self._graph.parameters.keys() & fields["names"]:
                self.deliver_message("parameter", name=name, value=self._graph.parameters[name])

    def _send_goal(self, goal):
        if self._graph.get_time() > goal["deadline_s"]:
            self.deliver_message("goal_response", number=goal["number"], outcome="expired")
        else:
            self._last_goal = goal
            self._graph.schedule_call(lambda: self._receive_goal(goal))

    def _send_cancel(self):
        if goal := self._last_goal:
            self._graph.schedule_call(lambda: self._controller.cancel_goal(goal))

    def _receive_goal(self, goal):
        robot = self._graph.robot
        is_accepted = self._graph.is_controller_active and (
            "times_s" not in goal or is_trajectory_valid(goal, robot.model.arm.joint_names, robot.stamp)
        )
        outcome = "accepted" if is_accepted else "rejected"
        self.deliver_message("goal_response", number=goal["number"], outcome=outcome)
        if is_accepted:
            self._controller.accept_goal(goal)

    def close(self):
        """End the bridge."""
        self.failure = self.failure or "closed"


class SteppedGraph:
    """`RosGraph` implementation around `robot`. Tests change its attributes to inject faults."""

    def __init__(self, robot, cell):
        self.robot = robot
        self.bridges = {}
        self.action_types = {
            cell.arm.trajectory_action: "FollowJointTrajectory",
            cell.gripper.action: "GripperCommand",
        }
        self.latency_s = TICK_S  # of the network, in each direction
        self.bridge_delay_s = 0.0  # until the bridge handles a command
        self.is_controller_active = True
        self.parameters = {}  # of both controllers
        self.filter_message = lambda kind, fields: fields  # None drops the message
        self.after_tick = lambda: None
        self._calls = []
        self._call_numbers = itertools.count()
        self._tick_count = 0
        robot.publish = self.publish_message
        robot.report_result = self._report_result

    def get_time(self):
        """Return the simulator's time."""
        return self.robot.world.get_time()

    def sleep(self, seconds):
        """Advance the robot and the message queue."""
        for _ in range(math.ceil(seconds / TICK_S - 1e-6)):
            self.robot.advance_tick()
            if self._tick_count % _TICKS_PER_GRAPH_REPORT == 0:
                self._report_graph()
            self._tick_count += 1
            while self._calls and self._calls[0][0] <= self.get_time():
                heapq.heappop(self._calls)[-1]()
            self.after_tick()

    def schedule_call(self, callback, delay_s=None):
        """Call `callback` after `delay_s`, by default the network's latency."""
        due_s = self.get_time() + (self.latency_s if delay_s is None else delay_s)
        heapq.heappush(self._calls, (due_s - 1e-9, next(self._call_numbers), callback))

    def open_bridge(self, role, topics, action, on_message):
        """Return a new bridge, which receives the latched description."""
        bridge = SteppedBridge(self, topics, action, on_message)
        self.bridges = self.bridges | {role: bridge}
        self.publish_message("description", {"text": self.robot.description, "package_directories": {}})
        return bridge

    def publish_message(self, kind, fields):
        """Deliver a message to each bridge that subscribes to `kind`."""
        if (fields := self.filter_message(kind, fields)) is not None:
            for bridge in self.bridges.values():
                if kind in bridge.topics:
                    bridge.deliver_message(kind, **fields)

    def _report_graph(self):
        for bridge in self.bridges.values():
            bridge.deliver_message("graph", action_type=bridge.action_type, publisher_types={})
            if bridge.action_type in _GOAL_TYPES:
                bridge.deliver_message("ping", round_trip_s=2 * self.latency_s)

    def _report_result(self, goal, status, error_code, is_stalled=False):
        result = {"status": status, "error_code": error_code, "error_text": "", "is_stalled": is_stalled}
        if bridge := goal.get("bridge"):
            bridge.deliver_message("goal_result", number=goal["number"], **result)


class SteppedRosCamera:
    """A camera that passes simulated frames through the ROS 2 driver's conversion, with their true poses."""

    def __init__(self, robot, camera_name, config):
        self._camera = robot.devices.cameras[camera_name]
        self._assembler = FrameAssembler(camera_name, config, lambda: robot.clock_offset_s)
        self._robot = robot
        self._source_frame = self._frame = None

    def get_latest_frame(self):
        """Return the latest frame that the driver has produced."""
        if (source_frame := self._camera.get_latest_frame()) is not self._source_frame:
            self._source_frame = source_frame
            for kind, fields, payload in encode_frame(
                source_frame, source_frame.time_s + self._robot.clock_offset_s
            ):
                fields["received_s"] = self._robot.world.get_time()
                self._assembler.add_message(ChannelMessage(kind, fields, payload))
            if frame := self._assembler.take_frame():
                pose_names = "q", "width_m", "T_base_camera"
                self._frame = replace(frame, **{name: getattr(source_frame, name) for name in pose_names})
        return self._frame


def create_stepped_graph(simulated_cell, task=None, seed=0, **tables):
    """Return a graph with a simulated robot, and the ROS 2 cell of `build_ros_cell`."""
    cell = build_ros_cell(simulated_cell, **tables)
    return SteppedGraph(SimulatedRosRobot(simulated_cell, task, seed), cell), cell


@contextlib.contextmanager
def open_ros_devices(graph, cell):
    """Connect the drivers to a `SteppedGraph`, and yield them as devices whose clock is the graph."""
    with (
        contextlib.closing(RosArm(cell, graph)) as arm,
        contextlib.closing(RosGripper(cell, graph)) as gripper,
    ):
        cameras = {name: SteppedRosCamera(graph.robot, name, config) for name, config in cell.cameras.items()}
        capabilities = ROS2_ARM_DRIVER.get_capabilities(cell)
        yield CellDevices(
            arm, gripper, cameras, graph, lambda: None, is_stepped=True, capabilities=capabilities
        )

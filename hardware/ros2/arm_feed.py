"""The latest data of a ROS 2 arm's topics, and whether it is fit to move the arm."""

import math
import statistics
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from backend.common.errors import DeviceError
from backend.config.cell import CellConfig
from backend.devices.sensor_data import Wrench
from hardware.ros2.bridge import StampConverter, find_action_problem
from hardware.ros2.joint_states import STATE_TIMEOUT_S, JointStateAssembler
from hardware.ros2.nodes.channel import ChannelMessage
from hardware.ros2.published_robot import PublishedRobot

TRAJECTORY_ACTION_TYPE = "FollowJointTrajectory"

_MIN_SPEED_SCALING_PERCENT = 99.0
_LOCAL_LATENCY_S = 0.005  # of the bridge's socket, the force check and the controller's cycle
_TIMING_SAMPLE_COUNT = 9
_NO_SENSOR_ADVICE = 'If the arm has no force sensor, set arm.force_sensing = "none".'


def list_arm_topics(cell: CellConfig) -> dict[str, str]:
    """Return the topics of the arm of `cell`, by message kind."""
    config = cell.arm
    topics = {
        "description": config.description_topic,
        "joint_state": config.joint_states_topic,
        "speed_scaling": config.speed_scaling_topic,
    }
    return topics if config.force_sensing == "none" else topics | {"wrench": config.wrench_topic}


class ArmFeed:
    """Collects a bridge's messages. Not thread-safe. Each `find_*_problem` returns "" if there is none."""

    def __init__(self, cell: CellConfig, published_robot: PublishedRobot, description_text: str) -> None:
        self._config = cell.arm
        self._reaction_time_s = cell.limits.reaction_time_s
        self._published_robot = published_robot
        self._description_text = description_text
        self._is_description_changed = False
        self._has_sensor = cell.arm.force_sensing != "none"
        self._wrench_converter = StampConverter()
        self._wrench_error = ""
        self._wrench_time_s = -math.inf
        self._zero_wrench_count = 0
        self._wrench_components: list[float] = []
        self._repeated_wrench_time_s = -math.inf
        self._wrench_intervals_s: deque[float] = deque(maxlen=_TIMING_SAMPLE_COUNT)
        self._round_trips_s: deque[float] = deque(maxlen=_TIMING_SAMPLE_COUNT)
        self._action_type: str | None = None
        self._speed_scaling_percent = 100.0
        self._posed_q = self._T_base_tcp = np.empty(0)
        self.joints = JointStateAssembler(published_robot.joint_names, published_robot.continuous_mask)
        self.wrench = Wrench()

    @property
    def time_s(self) -> float:
        """Time of the oldest sensor data."""
        return min(self.joints.time_s, self._wrench_time_s) if self._has_sensor else self.joints.time_s

    @property
    def command_delay_s(self) -> float:
        """Typical time from a measurement until the controller follows the goal that responds to it."""
        return statistics.median(self._round_trips_s or [math.inf]) + _LOCAL_LATENCY_S

    @property
    def latency_s(self) -> float:
        """Typical time from a force until the controller brakes. Infinite until it is measured."""
        return statistics.median(self._wrench_intervals_s or [0.0]) + self.command_delay_s

    def add_message(self, message: ChannelMessage) -> bool:
        """Record `message`, and return whether it has new joint positions or a new wrench."""
        fields = message.fields
        match message.kind:
            case "joint_state":
                return self.joints.add_message(fields)
            case "wrench":
                return self._add_wrench(fields)
            case "speed_scaling":
                self._speed_scaling_percent = fields["percent"]
            case "description":
                self._is_description_changed = fields["text"] != self._description_text
            case "graph":
                self._action_type = fields["action_type"]
            case "ping":
                self._round_trips_s.append(fields["round_trip_s"])
        return False

    def _add_wrench(self, fields: Mapping[str, Any]) -> bool:
        components = fields["force"] + fields["torque"]
        time_s = self._wrench_converter.add_stamp(fields["stamp"], fields["received_s"])
        if not all(map(math.isfinite, components)) or time_s <= self._wrench_time_s:
            return False
        # A broadcaster stamps the last sample anew, even of a disconnected sensor. A new sample has noise.
        if components == self._wrench_components and any(components):
            self._repeated_wrench_time_s = time_s
            return False
        if self._posed_q is not self.joints.positions:
            self._posed_q = self.joints.positions
            self._T_base_tcp = self._published_robot.robot.compute_tcp_pose(self._posed_q)
        try:
            self.wrench = self._published_robot.convert_wrench(fields, self._T_base_tcp)
        except DeviceError as error:
            self._wrench_error = str(error)
            return False
        self._wrench_error = ""
        self._zero_wrench_count = 0 if any(components) else self._zero_wrench_count + 1
        self._wrench_intervals_s.append(min(time_s - self._wrench_time_s, STATE_TIMEOUT_S))
        self._wrench_time_s = time_s
        self._wrench_components = components
        return True

    def find_problem(self, now_s: float) -> str:
        """Return why the arm counts as lost."""
        if self._is_description_changed:
            return "The robot description has changed. Restart Posedeck."
        return self.find_joint_problem(now_s) or self.find_wrench_problem(now_s) or self.find_action_problem()

    def find_joint_problem(self, now_s: float) -> str:
        """Return what is wrong with the joint states."""
        topic = self._config.joint_states_topic
        if problem := self.joints.find_problem(topic, now_s):
            return problem
        if math.isnan(self.joints.stamp_converter.compute_stamp(now_s)):
            return f"The messages on {topic} have no stamps, which schedule the controller's goals."
        return ""

    def find_wrench_problem(self, now_s: float) -> str:
        """Return what is wrong with the wrench, if the arm has a sensor."""
        topic = self._config.wrench_topic
        if self._wrench_error or not self._has_sensor:
            return self._wrench_error
        if now_s - self._wrench_time_s > STATE_TIMEOUT_S:
            if now_s - self._repeated_wrench_time_s < STATE_TIMEOUT_S / 2:
                return f"The wrench on {topic} does not change. Check the sensor's cable and its driver."
            return f"No finite wrench arrives on {topic}. {_NO_SENSOR_ADVICE}"
        if self._zero_wrench_count >= _TIMING_SAMPLE_COUNT:
            return f"The wrench on {topic} is exactly zero, so no sensor measures it. {_NO_SENSOR_ADVICE}"
        return ""

    def find_action_problem(self) -> str:
        """Return what is wrong with the trajectory action."""
        is_unanswered = self._action_type == TRAJECTORY_ACTION_TYPE and not self._round_trips_s
        action_type = None if is_unanswered else self._action_type
        return find_action_problem(self._config.trajectory_action, action_type, [TRAJECTORY_ACTION_TYPE])

    def find_scaling_problem(self) -> str:
        """Return why the controller would not keep a goal's schedule."""
        if self._speed_scaling_percent >= _MIN_SPEED_SCALING_PERCENT:
            return ""
        return (
            f"The robot runs trajectories at {self._speed_scaling_percent:.0f}% of their speed. Start its "
            "program, and set its speed slider to 100%. Posedeck's own speed setting slows the arm."
        )

    def find_latency_problem(self) -> str:
        """Return why contact speeds that assume the cell's reaction time would be too high."""
        if self.latency_s <= self._reaction_time_s:
            return ""
        return (
            f"A force takes {self.latency_s * 1000:.0f} ms to stop the arm, and limits.reaction_time_s is "
            f"{self._reaction_time_s:g}. Raise it, or use a wired link and a faster wrench topic."
        )

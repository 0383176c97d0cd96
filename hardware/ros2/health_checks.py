"""Checks each topic and action of a cell's ROS 2 devices for `posedeck doctor`. It sends no goal."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from backend.common.errors import DeviceError, InputError
from backend.config.cell import CellConfig
from backend.devices.health_check import HealthCheckResult
from backend.robot.gripper import load_gripper_model
from hardware.ros2.arm_feed import TRAJECTORY_ACTION_TYPE, ArmFeed, list_arm_topics
from hardware.ros2.bridge import GRAPH_ADVICE, RosGraph, find_action_problem, wait_for_graph
from hardware.ros2.camera import FrameAssembler, list_camera_topics
from hardware.ros2.gripper import GRIPPER_ACTION_TYPES
from hardware.ros2.joint_states import JointStateAssembler
from hardware.ros2.nodes.channel import ChannelMessage
from hardware.ros2.published_robot import load_published_robot

ROBOT_CHECK_NAMES = (
    "robot description",
    "joint states",
    "wrench",
    "arm action",
    "gripper state",
    "gripper action",
)

_MEASUREMENT_S = 1.0
_MIN_STATE_RATE_HZ = 45.0
_MAX_REST_FORCE_N = 8.0
_MESSAGE_TYPES = {
    "description": "std_msgs/msg/String",
    "joint_state": "sensor_msgs/msg/JointState",
    "wrench": "geometry_msgs/msg/WrenchStamped",
    "color": "sensor_msgs/msg/Image",
    "depth": "sensor_msgs/msg/Image",
    "camera_info": "sensor_msgs/msg/CameraInfo",
}
_LATCHED_KINDS = ("description", "camera_info")
_EFFORT_PARAMETERS = ["max_effort_interface", "use_effort_interface"]
_REPLACEMENT_PARAMETER = "allow_trajectory_replacement"


class _GraphProbe:
    """Records what one bridge receives. Read its attributes after the bridge has closed."""

    def __init__(self, graph: RosGraph, role: str, topics: Mapping[str, str], action: str | None) -> None:
        self.topics = topics
        self.action = action
        self.messages: list[ChannelMessage] = []
        self.latest_fields: dict[str, dict[str, Any]] = {
            "graph": {"publisher_types": {}, "action_type": None}
        }
        self.is_recording = False
        self.bridge = graph.open_bridge(role, topics, action, self._record_message)

    def _record_message(self, message: ChannelMessage) -> None:
        self.latest_fields[message.kind] = message.fields
        if self.is_recording or message.kind in (*_LATCHED_KINDS, "graph", "ping"):
            self.messages.append(message)

    def is_complete(self) -> bool:
        """Return whether each required topic has delivered a message, and the action has answered."""
        kinds = [kind for kind in self.topics if kind in _MESSAGE_TYPES] + ["ping"] * bool(self.action)
        return bool(self.bridge.failure) or all(kind in self.latest_fields for kind in kinds)

    def start_recording(self, parameter_names: list[str]) -> None:
        """Record all messages from now on, and ask the action's node for its parameters."""
        self.is_recording = True
        if self.action and "ping" in self.latest_fields:
            self.bridge.send_message("parameters", names=parameter_names)

    def get_parameters(self) -> dict[str, object]:
        """Return the parameters that the action's node has reported."""
        return {
            message.fields["name"]: message.fields["value"]
            for message in self.messages
            if message.kind == "parameter"
        }

    def check_delivery(self, check_name: str, kind: str) -> HealthCheckResult | None:
        """Return a failure if the topic of `kind` has delivered nothing, otherwise None."""
        if kind in self.latest_fields:
            return None
        topic = self.topics[kind]
        types = set(self.latest_fields["graph"]["publisher_types"].get(kind, ()))
        if not types:
            return HealthCheckResult(check_name, "failed", f"{topic} has no publisher.", GRAPH_ADVICE)
        if _MESSAGE_TYPES[kind] not in types:
            detail = f"{topic} must have the type {_MESSAGE_TYPES[kind]}, got {', '.join(sorted(types))}."
            return HealthCheckResult(check_name, "failed", detail)
        fix = "Check that its controller or driver is active."
        return HealthCheckResult(check_name, "failed", f"{topic} has a publisher, but no messages.", fix)


def check_ros_interfaces(cell: CellConfig, graph: RosGraph) -> list[HealthCheckResult]:
    """Return a result for each topic and action of `cell`. Raise `InputError` if ROS 2 cannot start."""
    probes: dict[tuple[str, str], _GraphProbe] = {}  # by role and camera name
    with contextlib.ExitStack() as stack:

        def start_probe(role: str, name: str, topics: Mapping[str, str], action: str | None) -> None:
            probes[role, name] = _GraphProbe(graph, f"doctor_{role}_{len(probes)}", topics, action)
            stack.callback(probes[role, name].bridge.close)

        if cell.arm.kind == "ros2":
            start_probe("arm", "", list_arm_topics(cell), cell.arm.trajectory_action)
        if cell.gripper_kind == "ros2":
            start_probe("gripper", "", {"joint_state": cell.gripper.joint_states_topic}, cell.gripper.action)
        for name, config in cell.cameras.items():
            if config.kind == "ros2":
                start_probe("camera", name, list_camera_topics(config), None)
        wait_for_graph(graph, lambda: "" if all(map(_GraphProbe.is_complete, probes.values())) else "silent")
        for probe in probes.values():
            if probe.bridge.failure:
                raise InputError(probe.bridge.failure)
            probe.start_recording([_REPLACEMENT_PARAMETER, *_EFFORT_PARAMETERS])
        graph.sleep(_MEASUREMENT_S)
        now_s = graph.get_time()
        for probe in probes.values():
            probe.is_recording = False
    results: list[HealthCheckResult] = []
    for (role, name), probe in probes.items():
        if role == "camera":
            results += _check_camera(cell, name, probe)
        else:
            results += (_check_arm if role == "arm" else _check_gripper)(cell, probe, now_s)
    return results


def _grade_check(name: str, detail: str, problem: str = "", warning: str = "") -> HealthCheckResult:
    if problem:
        return HealthCheckResult(name, "failed", problem)
    return HealthCheckResult(name, "warning" if warning else "ok", detail, warning)


def _check_arm(cell: CellConfig, probe: _GraphProbe, now_s: float) -> Iterator[HealthCheckResult]:
    config = cell.arm
    try:
        if failure := probe.check_delivery("robot description", "description"):
            raise DeviceError(f"{failure.detail} {failure.fix}".strip())
        description = probe.latest_fields["description"]
        published_robot = load_published_robot(cell, description)
    except (DeviceError, InputError) as error:
        yield HealthCheckResult("robot description", "failed", str(error))
        for name, kind in (("joint states", "joint_state"), ("wrench", "wrench")):
            if kind in probe.topics:
                skipped_result = HealthCheckResult(name, "skipped", "It arrives, but needs the description.")
                yield probe.check_delivery(name, kind) or skipped_result
        action_type = probe.latest_fields["graph"]["action_type"]
        problem = find_action_problem(config.trajectory_action, action_type, [TRAJECTORY_ACTION_TYPE])
        yield _grade_check("arm action", f"{config.trajectory_action} has a server.", problem)
        return
    yield HealthCheckResult(
        "robot description",
        "ok",
        f"{config.description_topic} matches the {published_robot.robot.arm.label} within "
        f"{published_robot.kinematic_error_m * 1000:.1f} mm.",
    )
    feed = ArmFeed(cell, published_robot, description["text"])
    counts = Counter(message.kind for message in probe.messages if feed.add_message(message))
    rate_warnings = {
        kind: f"Publish it at {_MIN_STATE_RATE_HZ + 5:g} Hz or more, or the arm will pause while it moves."
        for kind in ("joint_state", "wrench")
        if counts[kind] < _MIN_STATE_RATE_HZ * _MEASUREMENT_S
    }
    yield probe.check_delivery("joint states", "joint_state") or _grade_check(
        "joint states",
        f"{config.joint_states_topic} has all arm joints at {counts['joint_state'] / _MEASUREMENT_S:.0f} Hz.",
        feed.find_joint_problem(now_s),
        rate_warnings.get("joint_state", ""),
    )
    if "wrench" in probe.topics:
        force_n = feed.wrench.force_magnitude_n
        bias_warning = "Free the tool of contact, set the payload and zero the sensor."
        yield probe.check_delivery("wrench", "wrench") or _grade_check(
            "wrench",
            f"{config.wrench_topic} reads {force_n:.1f} N at {counts['wrench'] / _MEASUREMENT_S:.0f} Hz.",
            feed.find_wrench_problem(now_s),
            rate_warnings.get("wrench", bias_warning if force_n > _MAX_REST_FORCE_N else ""),
        )
    else:
        fix = "Grasps, placements and all other motions that may make contact are refused."
        yield HealthCheckResult("wrench", "warning", "The arm has no force sensing.", fix)
    replacement_warning = (
        f"Set {_REPLACEMENT_PARAMETER} to false, or network jitter will make the arm vibrate."
    )
    yield _grade_check(
        "arm action",
        f"{config.trajectory_action} can stop the arm {feed.latency_s * 1000:.0f} ms after a force.",
        feed.find_action_problem() or feed.find_scaling_problem() or feed.find_latency_problem(),
        replacement_warning if probe.get_parameters().get(_REPLACEMENT_PARAMETER) else "",
    )


def _check_gripper(cell: CellConfig, probe: _GraphProbe, now_s: float) -> Iterator[HealthCheckResult]:
    config = cell.gripper
    model = load_gripper_model(config)
    joints = JointStateAssembler([config.joint_name or model.joint_name])
    for message in probe.messages:
        if message.kind == "joint_state":
            joints.add_message(message.fields)
    width_m = model.compute_width(joints.positions[0])
    yield probe.check_delivery("gripper state", "joint_state") or _grade_check(
        "gripper state",
        f"{config.joint_states_topic} gives a width of {width_m * 1000:.0f} mm.",
        joints.find_problem(config.joint_states_topic, now_s),
    )
    action_type = probe.latest_fields["graph"]["action_type"]
    parameters = probe.get_parameters()
    unset_names = [name for name in _EFFORT_PARAMETERS if not parameters.get(name, True)]
    yield _grade_check(
        "gripper action",
        f"{config.action} is a {action_type}.",
        find_action_problem(config.action, action_type, GRIPPER_ACTION_TYPES),
        f"Set the controller's {unset_names[0]}, or it ignores the grip force." if unset_names else "",
    )


def _check_camera(cell: CellConfig, camera_name: str, probe: _GraphProbe) -> Iterator[HealthCheckResult]:
    counts = Counter(message.kind for message in probe.messages)
    is_complete = True
    for kind, topic in probe.topics.items():
        check_name = f"{kind.replace('camera_', '')} {camera_name}"
        failure = probe.check_delivery(check_name, kind)
        is_complete &= failure is None
        if failure:
            yield failure
            continue
        fields = probe.latest_fields[kind]
        detail = f"{topic} is {fields['width']}×{fields['height']}"
        if kind != "camera_info":
            detail += f" {fields['encoding']} at {counts[kind] / _MEASUREMENT_S:.0f} Hz"
        yield HealthCheckResult(check_name, "ok", f"{detail}.")
    if is_complete:
        yield _check_frames(cell, camera_name, probe)


def _check_frames(cell: CellConfig, camera_name: str, probe: _GraphProbe) -> HealthCheckResult:
    check_name = f"camera {camera_name}"
    assembler = FrameAssembler(camera_name, cell.cameras[camera_name])
    for message in probe.messages:
        assembler.add_message(message)
    try:
        frame = assembler.take_frame()
    except DeviceError as error:
        return HealthCheckResult(check_name, "failed", str(error))
    if frame is None:
        fix = "Enable the driver's synchronization of color and depth."
        return HealthCheckResult(check_name, "failed", "No color and depth images have matching stamps.", fix)
    warning = (
        "Its stamps are on another clock, so a moving arm is posed less exactly. Synchronize that clock."
    )
    return _grade_check(
        check_name, "Depth is registered to color.", warning="" if assembler.is_clock_shared else warning
    )

"""The front end's action servers, which convert between control_msgs and the parent's messages.

Every goal is accepted, because a rejection cannot say why. The parent ends an invalid one at once.
"""

import functools
import json
from dataclasses import dataclass
from typing import Any

from builtin_interfaces.msg import Duration, Time
from channel import ChannelMessage, NodeChannel
from control_msgs import action as control_actions
from rclpy.action import ActionServer, CancelResponse
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.task import Future
from sensor_msgs.msg import JointState
from std_msgs.msg import String

_ACTION_TYPE_NAMES = {
    "trajectory": "FollowJointTrajectory",
    "gripper": "GripperCommand",
    "parallel_gripper": "ParallelGripperCommand",  # Humble lacks it
}
# No valid goal comes near these sizes, so truncation cannot make a goal valid.
_MAX_LIST_LENGTH = 16
_MAX_NAME_LENGTH = 256


def build_time(seconds: float, message_type: Any = Time) -> Any:
    """Convert `seconds` to a `Time` or `Duration` message."""
    return message_type(sec=int(seconds), nanosec=int(seconds % 1 * 1e9))


def _get_seconds(message: Any) -> float:
    return message.sec + message.nanosec * 1e-9


def _truncate_names(names: list[str]) -> list[str]:
    return [name[:_MAX_NAME_LENGTH] for name in names[:_MAX_LIST_LENGTH]]


def _convert_trajectory_goal(goal: Any, max_point_count: int) -> dict[str, Any]:
    trajectory = goal.trajectory
    points = trajectory.points if len(trajectory.points) <= max_point_count else []
    fields = {
        "joint_names": _truncate_names(trajectory.joint_names),
        "point_count": len(trajectory.points),
        "has_multi_dof_points": bool(goal.multi_dof_trajectory.points),
        "stamp_s": _get_seconds(trajectory.header.stamp),
        "times_s": [_get_seconds(point.time_from_start) for point in points],
    }
    for key in ("positions", "velocities", "accelerations"):
        fields[key] = [getattr(point, key)[:_MAX_LIST_LENGTH] for point in points]
    for key in ("path_tolerance", "goal_tolerance"):
        tolerances = getattr(goal, key)[:_MAX_LIST_LENGTH]
        fields[key] = [(tolerance.name[:_MAX_NAME_LENGTH], tolerance.position) for tolerance in tolerances]
    return fields


def _convert_gripper_goal(goal: Any) -> dict[str, Any]:
    command = goal.command
    if not isinstance(command, JointState):
        return {"joint_names": [], "positions": [command.position], "efforts": [command.max_effort]}
    return {
        "joint_names": _truncate_names(command.name),
        "positions": command.position[:_MAX_LIST_LENGTH],
        "efforts": command.effort[:1],
    }


@dataclass
class _OpenGoal:
    handle: Any
    action: str  # a key of `_ACTION_TYPE_NAMES`
    result_future: Any
    has_client: bool = False


class GoalForwarder:
    """Serves the actions. All methods run on the executor's thread."""

    def __init__(self, node: Any, channel: NodeChannel, configuration: dict[str, Any]) -> None:
        self._node = node
        self._channel = channel
        self._max_point_count = configuration["max_point_count"]
        self._names = configuration["names"]["fixed_names"]
        self._goals: dict[str, _OpenGoal] = {}
        report_qos = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._report_publisher = node.create_publisher(String, self._names["goal_report"], report_qos)
        self._action_types = {
            action: getattr(control_actions, type_name)
            for action, type_name in _ACTION_TYPE_NAMES.items()
            if hasattr(control_actions, type_name)
        }
        self._servers = [
            ActionServer(
                node,
                action_type,
                self._names[action],
                execute_callback=self._wait_for_result,
                handle_accepted_callback=functools.partial(self._forward_goal, action),
                cancel_callback=self._forward_cancel_request,
            )
            for action, action_type in self._action_types.items()
        ]

    def publish_feedback(self, message: ChannelMessage) -> None:
        """Publish the progress of a goal, unless it has ended."""
        fields = message.fields
        goal = self._goals.get(fields["goal_id"])
        if goal is None or goal.result_future.done():
            return
        feedback = self._action_types[goal.action].Feedback()
        if goal.action == "trajectory":
            feedback.header.stamp = self._node.get_clock().now().to_msg()
            feedback.joint_names = goal.handle.request.trajectory.joint_names
            feedback.desired.positions = fields["desired"]
            feedback.actual.positions = fields["actual"]
            feedback.actual.velocities = fields["velocities"]
            feedback.error.positions = [
                a - b for a, b in zip(fields["desired"], fields["actual"], strict=True)
            ]
            feedback.desired.time_from_start = feedback.actual.time_from_start = build_time(
                fields["time_s"], Duration
            )
            if hasattr(feedback, "index"):
                feedback.index = fields["index"]
        else:
            self._set_gripper_fields(feedback, fields)
        goal.handle.publish_feedback(feedback)

    def finish_goal(self, message: ChannelMessage) -> None:
        """Set the result of a goal, and report its text, for which a gripper's result has no field."""
        fields = message.fields
        goal = self._goals[fields["goal_id"]]
        report = {key: fields[key] for key in ("goal_id", "proposal_id", "refusal_code", "text")}
        self._report_publisher.publish(String(data=json.dumps(report)))
        if fields["refusal_code"]:
            self._node.get_logger().warning(fields["text"])
        goal.result_future.set_result(fields)

    def cancel_abandoned_goals(self) -> None:
        """Cancel each goal whose action has lost its last client. Every client subscribes to the feedback."""
        for goal_id, goal in self._goals.items():
            has_client = self._has_client(goal.action)
            if goal.has_client and not has_client:
                self._channel.send_message("cancel", goal_id=goal_id, cause="Its client has left.")
            goal.has_client = has_client

    def _has_client(self, action: str) -> bool:
        return self._node.count_subscribers(f"{self._names[action]}/_action/feedback") > 0

    def _forward_goal(self, action: str, handle: Any) -> None:
        goal_id = bytes(handle.goal_id.uuid).hex()
        self._goals[goal_id] = _OpenGoal(
            handle, action, Future(executor=self._node.executor), self._has_client(action)
        )
        if action == "trajectory":
            fields = _convert_trajectory_goal(handle.request, self._max_point_count)
        else:
            fields = _convert_gripper_goal(handle.request)
        self._channel.send_message("goal", goal_id=goal_id, action=action, **fields)
        handle.execute()

    def _forward_cancel_request(self, handle: Any) -> Any:
        goal_id = bytes(handle.goal_id.uuid).hex()
        self._channel.send_message("cancel", goal_id=goal_id, cause="Its client has canceled it.")
        return CancelResponse.ACCEPT

    async def _wait_for_result(self, handle: Any) -> Any:
        goal_id = bytes(handle.goal_id.uuid).hex()
        goal = self._goals[goal_id]
        fields = await goal.result_future
        del self._goals[goal_id]
        result = self._action_types[goal.action].Result()
        if goal.action == "trajectory":
            result.error_code = fields["error_code"]
            result.error_string = fields["text"]
        else:
            self._set_gripper_fields(result, fields["gripper"])
        if not fields["refusal_code"]:
            handle.succeed()
        elif handle.is_cancel_requested:
            handle.canceled()
        else:
            handle.abort()
        return result

    def _set_gripper_fields(self, message: Any, fields: dict[str, Any]) -> None:
        """Fill the feedback or the result of either gripper action."""
        position, effort = float(fields["position"]), float(fields["effort"])
        if hasattr(message, "state"):
            message.state = JointState(name=[fields["joint_name"]], position=[position], effort=[effort])
            message.state.header.stamp = self._node.get_clock().now().to_msg()
        else:
            message.position = position
            message.effort = effort
        if hasattr(message, "stalled"):
            message.stalled = fields["stalled"]
            message.reached_goal = fields["reached_goal"]

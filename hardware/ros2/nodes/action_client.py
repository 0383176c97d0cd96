"""Client of a trajectory or gripper action, built on the action's three services.

rclpy's own client also subscribes to the status topic, whose every message lists all recent goals. At 20
goals a second, converting those lists takes more than a core.
"""

import functools
import time
import uuid
from typing import Any

import control_msgs.action
from action_msgs.srv import CancelGoal
from builtin_interfaces.msg import Duration, Time
from channel import NodeChannel
from control_msgs.msg import JointTolerance
from rcl_interfaces.msg import ParameterType
from rcl_interfaces.srv import GetParameters
from trajectory_msgs.msg import JointTrajectoryPoint

_TYPE_PREFIX = "control_msgs/action/"
_PING_TIMEOUT_S = 2.0
_DISCOVERY_POLL_PERIOD_S = 0.1


def _convert_seconds(time_type: Any, seconds: float) -> Any:
    whole_seconds, nanoseconds = divmod(round(seconds * 1e9), 10**9)
    return time_type(sec=whole_seconds, nanosec=nanoseconds)


def _fill_trajectory_goal(goal: Any, fields: dict[str, Any]) -> None:
    goal.trajectory.header.stamp = _convert_seconds(Time, fields["stamp"])
    goal.trajectory.joint_names = fields["names"]
    goal.trajectory.points = [
        JointTrajectoryPoint(positions=q, velocities=dq, time_from_start=_convert_seconds(Duration, time_s))
        for time_s, q, dq in zip(fields["times_s"], fields["positions"], fields["velocities"], strict=True)
    ]
    goal.path_tolerance = [
        JointTolerance(name=name, position=tolerance)
        for name, tolerance in zip(fields["names"], fields["path_tolerances"], strict=True)
    ]


def _fill_gripper_goal(goal: Any, fields: dict[str, Any]) -> None:
    goal.command.position = float(fields["position"])
    goal.command.max_effort = float(fields["effort"])


def _fill_parallel_gripper_goal(goal: Any, fields: dict[str, Any]) -> None:
    goal.command.name = [fields["name"]]
    for name in ("position", "velocity", "effort"):
        setattr(goal.command, name, [float(fields[name])])


_GOAL_FILLERS = {
    "FollowJointTrajectory": _fill_trajectory_goal,
    "GripperCommand": _fill_gripper_goal,
    "ParallelGripperCommand": _fill_parallel_gripper_goal,
}


class RawActionClient:
    """Sends goals to the action `name`, whose type it takes from the graph, and reports their outcomes."""

    def __init__(self, node: Any, channel: NodeChannel, name: str) -> None:
        self._node = node
        self._channel = channel
        self._name = node.resolve_topic_name(name)
        self._type_name = ""
        self._clients: list[Any] = []
        self._last_goal_id: Any = None
        self._last_goal_future: Any = None
        self._ping_future: Any = None
        self._ping_sent_s = 0.0

    def poll_server(self) -> str | None:
        """Return the type of the action, or None if it has no server. Also measure a round trip."""
        if not self._clients:
            service_types = dict(self._node.get_service_names_and_types())
            service_type = service_types.get(f"{self._name}/_action/send_goal", [""])[0]
            self._type_name = service_type.removesuffix("_SendGoal").removeprefix(_TYPE_PREFIX)
            if self._type_name not in _GOAL_FILLERS:
                return self._type_name or None
            self._create_clients()
        if not all(client.service_is_ready() for client in self._clients):
            return None
        self._send_ping()
        return self._type_name

    def _create_clients(self) -> None:
        services = getattr(control_msgs.action, self._type_name).Impl
        self._clients = [
            self._node.create_client(service_type, f"{self._name}/_action/{suffix}")
            for service_type, suffix in (
                (services.SendGoalService, "send_goal"),
                (services.GetResultService, "get_result"),
                (CancelGoal, "cancel_goal"),
            )
        ]
        self._goal_client, self._result_client, self._cancel_client = self._clients

    def _send_ping(self) -> None:
        """Cancel a goal that does not exist, which the server answers without any effect."""
        if self._ping_future is not None and not self._ping_future.done():
            if time.monotonic() - self._ping_sent_s < _PING_TIMEOUT_S:
                return
            self._cancel_client.remove_pending_request(self._ping_future)
        request = CancelGoal.Request()
        request.goal_info.goal_id.uuid = list(uuid.uuid4().bytes)
        sent_s = self._ping_sent_s = time.monotonic()
        self._ping_future = self._cancel_client.call_async(request)
        self._ping_future.add_done_callback(
            lambda _: self._channel.send_message("ping", round_trip_s=time.monotonic() - sent_s)
        )

    def send_goal(self, number: int, deadline_s: float, **fields: Any) -> None:
        """Send a goal, unless `deadline_s` has passed: the parent relies on the previous one from then on."""
        request = self._goal_client.srv_type.Request()
        request.goal_id.uuid = list(uuid.uuid4().bytes)
        _GOAL_FILLERS[self._type_name](request.goal, fields)
        if time.monotonic() > deadline_s:
            self._channel.send_message("goal_response", number=number, outcome="expired")
            return
        self._last_goal_id = request.goal_id
        self._last_goal_future = self._goal_client.call_async(request)
        self._last_goal_future.add_done_callback(
            functools.partial(self._handle_goal_response, number, request.goal_id)
        )

    def _handle_goal_response(self, number: int, goal_id: Any, future: Any) -> None:
        is_accepted = future.result().accepted
        outcome = "accepted" if is_accepted else "rejected"
        self._channel.send_message("goal_response", number=number, outcome=outcome)
        if is_accepted:
            request = self._result_client.srv_type.Request(goal_id=goal_id)
            self._result_client.call_async(request).add_done_callback(
                functools.partial(self._handle_result, number)
            )

    def _handle_result(self, number: int, future: Any) -> None:
        response = future.result()
        self._channel.send_message(
            "goal_result",
            number=number,
            status=response.status,
            error_code=getattr(response.result, "error_code", 0),
            is_stalled=getattr(response.result, "stalled", False),
            error_text=getattr(response.result, "error_string", ""),
        )

    def cancel_goal(self) -> None:
        """Cancel the last goal that was sent. Requests to two services may be reordered, so wait for it."""
        if self._last_goal_future is not None:
            request = CancelGoal.Request()
            request.goal_info.goal_id = self._last_goal_id
            self._last_goal_future.add_done_callback(lambda _: self._cancel_client.call_async(request))

    def request_parameters(self, names: list[str]) -> None:
        """Report each of the boolean or text parameters `names` that the server's node has, if any."""
        client = self._node.create_client(GetParameters, f"{self._name.rpartition('/')[0]}/get_parameters")

        def send_requests() -> None:
            if client.service_is_ready():
                timer.cancel()
                for name in names:  # one undeclared name would empty the whole response
                    client.call_async(GetParameters.Request(names=[name])).add_done_callback(
                        functools.partial(self._report_parameter, name)
                    )

        timer = self._node.create_timer(_DISCOVERY_POLL_PERIOD_S, send_requests)

    def _report_parameter(self, name: str, future: Any) -> None:
        for parameter in future.result().values:
            if parameter.type == ParameterType.PARAMETER_BOOL:
                self._channel.send_message("parameter", name=name, value=parameter.bool_value)
            elif parameter.type == ParameterType.PARAMETER_STRING:
                self._channel.send_message("parameter", name=name, value=parameter.string_value)

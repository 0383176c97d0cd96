"""The rclpy side of a simulated robot: its action servers and publishers. Its parent runs the physics."""

import array
import functools
import itertools
import os
import runpy

import control_msgs.action
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Vector3, Wrench, WrenchStamped
from rcl_interfaces.msg import ParameterType, ParameterValue
from rcl_interfaces.srv import GetParameters
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.task import Future
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import Header, String

_CONTROLLERS = runpy.run_path(os.path.join(os.path.dirname(__file__), "controllers.py"))
_CLOCK_PERIOD_S = 0.008
_LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def _get_seconds(time):
    return time.sec + time.nanosec * 1e-9


def _convert_goal(goal):
    if hasattr(goal, "trajectory"):
        trajectory = goal.trajectory
        tolerances = {tolerance.name: tolerance.position for tolerance in goal.path_tolerance}
        return {
            "stamp": _get_seconds(trajectory.header.stamp),
            "names": trajectory.joint_names,
            "times_s": [_get_seconds(point.time_from_start) for point in trajectory.points],
            "positions": [point.positions for point in trajectory.points],
            "velocities": [point.velocities for point in trajectory.points],
            "path_tolerances": [tolerances.get(name, 0.0) for name in trajectory.joint_names],
        }
    if hasattr(goal.command, "max_effort"):
        return {"position": goal.command.position, "effort": goal.command.max_effort}
    (position,) = goal.command.position
    return {"position": position, "effort": goal.command.effort[0]}


def _build_message(kind, fields, payload):
    seconds, nanoseconds = divmod(round(fields.pop("stamp") * 1e9), 10**9)
    header = Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=fields.pop("frame", ""))
    if kind == "joint_state":
        return JointState(
            header=header, name=fields["names"], position=fields["positions"], velocity=fields["velocities"]
        )
    if kind == "wrench":
        vectors = {
            name: Vector3(**dict(zip("xyz", fields[name], strict=True))) for name in ("force", "torque")
        }
        return WrenchStamped(header=header, wrench=Wrench(**vectors))
    if kind == "camera_info":
        del fields["roi_size"]
        return CameraInfo(header=header, **fields)
    return Image(header=header, data=array.array("B", payload), **fields)


def start_node(node, channel, description, joint_names, clock_offset_s, actions):
    """Serve `actions`, which maps names to types. Return the handler of the parent's states and results."""
    description_publisher = node.create_publisher(String, "robot_description", _LATCHED_QOS)
    description_publisher.publish(String(data=description))
    publishers = {}
    result_futures = {}
    goal_numbers = {}
    counter = itertools.count()

    def get_stamp():
        return node.get_clock().now().nanoseconds * 1e-9 + clock_offset_s

    def send_message(kind, **fields):
        channel.send_message(kind, sent_stamp=get_stamp(), **fields)

    node.create_timer(_CLOCK_PERIOD_S, lambda: send_message("clock"))

    def validate_goal(goal):
        fields = _convert_goal(goal)
        is_valid = "times_s" not in fields or _CONTROLLERS["is_trajectory_valid"](
            fields, joint_names, get_stamp()
        )
        return GoalResponse.ACCEPT if is_valid else GoalResponse.REJECT

    def start_goal(goal_handle):
        number = goal_numbers[bytes(goal_handle.goal_id.uuid)] = next(counter)
        result_futures[number] = Future(executor=node.executor)
        send_message("goal", number=number, **_convert_goal(goal_handle.request))
        goal_handle.execute()

    def cancel_goal(goal_handle):
        send_message("cancel", number=goal_numbers[bytes(goal_handle.goal_id.uuid)])
        return CancelResponse.ACCEPT

    async def wait_for_result(action_type, goal_handle):
        fields = await result_futures[goal_numbers[bytes(goal_handle.goal_id.uuid)]]
        if fields["status"] == _CONTROLLERS["SUCCEEDED"]:
            goal_handle.succeed()
        elif goal_handle.is_cancel_requested:
            goal_handle.canceled()
        else:
            goal_handle.abort()
        if action_type is control_msgs.action.FollowJointTrajectory:
            return action_type.Result(error_code=fields["error_code"])
        return action_type.Result(stalled=fields["is_stalled"])

    for name, type_name in actions.items():
        action_type = getattr(control_msgs.action, type_name)
        ActionServer(
            node,
            action_type,
            name,
            functools.partial(wait_for_result, action_type),
            goal_callback=validate_goal,
            handle_accepted_callback=start_goal,
            cancel_callback=cancel_goal,
        )

    def get_parameters(request, response):
        if request.names == ["max_effort_interface"]:  # the stock default, which ignores a goal's effort
            response.values = [ParameterValue(type=ParameterType.PARAMETER_STRING)]
        return response

    node.create_service(GetParameters, "gripper_controller/get_parameters", get_parameters)

    def handle_message(message):
        if message.kind == "result":
            result_futures[message.fields["number"]].set_result(message.fields)
            return
        topic = message.fields.pop("topic")
        ros_message = _build_message(message.kind, message.fields, message.payload)
        if topic not in publishers:
            # Drivers differ, so each kind of QoS is in use.
            qos = {"camera_info": _LATCHED_QOS, "color": qos_profile_sensor_data}.get(message.kind, 10)
            publishers[topic] = node.create_publisher(type(ros_message), topic, qos)
        publishers[topic].publish(ros_message)

    return handle_message

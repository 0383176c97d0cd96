"""An rclpy client that exercises the front end, and prints what it received as JSON.

Usage: frontend_probe.py, in a workspace. Its last goal is still running when it exits.
"""

import json
import sys

sys.path.insert(0, ".")

import numpy as np
from control_msgs.action import FollowJointTrajectory, ParallelGripperCommand
from geometry_msgs.msg import WrenchStamped
from rclpy.action import ActionClient
from rclpy.duration import Duration
from rclpy.qos import qos_profile_sensor_data
from ros2_client import LATCHED_QOS, Robot, look_up_pose
from sensor_msgs.msg import CameraInfo, Image, JointState
from tf2_msgs.msg import TFMessage
from trajectory_msgs.msg import JointTrajectoryPoint


def send_turn(robot, angle_rad, point_count=1):
    """Send a turn of 100 s, with the joints in reverse order. Return its handle and its feedback."""
    q = robot.read_q()
    q[0] += angle_rad
    goal = FollowJointTrajectory.Goal()
    goal.trajectory.joint_names = robot.kinematics.joint_names[::-1]
    point = JointTrajectoryPoint(positions=q[::-1].tolist(), time_from_start=Duration(seconds=100).to_msg())
    goal.trajectory.points = [point] * point_count
    feedback = []
    future = robot.arm_client.send_goal_async(goal, lambda message: feedback.append(message.feedback))
    return robot.spin_until(future.result, "goal response"), feedback


def wait_for_motion(robot, feedback):
    """Wait until `feedback` shows progress."""
    robot.spin_until(lambda: feedback and feedback[-1].desired.time_from_start.nanosec > 1e8, "feedback")


def wait_for_result(robot, handle):
    """Return the status, code and text of a trajectory's result."""
    response = robot.spin_until(handle.get_result_async().result, "result")
    return response.status, response.result.error_code, response.result.error_string


def read_topics(robot):
    """Return the headers and metadata of each topic, and poses from TF."""
    types_by_topic = {
        "joint_states": JointState,
        "wrench": WrenchStamped,
        "/tf": TFMessage,
        "cameras/wrist/color/image_rect": Image,
        "cameras/wrist/depth/image_rect": Image,
        "cameras/wrist/depth/camera_info": CameraInfo,
    }
    joint_state, wrench, moving_tf, color, depth, info = robot.receive_messages(
        types_by_topic, qos_profile_sensor_data
    )
    (static_tf,) = robot.receive_messages({"/tf_static": TFMessage}, LATCHED_QOS)
    transforms = {
        stamped.child_frame_id: stamped for stamped in (*static_tf.transforms, *moving_tf.transforms)
    }
    stamped_messages = (joint_state, wrench, color, depth, info)
    return {
        "joint_names": joint_state.name,
        "frames": [message.header.frame_id for message in stamped_messages],
        "stamps_s": [message.header.stamp.sec for message in stamped_messages],
        "images": [(image.encoding, image.width, image.height, len(image.data)) for image in (color, depth)],
        "k": list(info.k),
        "tf_poses": [look_up_pose(transforms, frame).tolist() for frame in ("tcp", depth.header.frame_id)],
        "urdf_pose": robot.read_tcp_pose().tolist(),
    }


with Robot() as robot:
    report = read_topics(robot)
    gripper_client = ActionClient(
        robot.node, ParallelGripperCommand, "parallel_gripper_controller/gripper_cmd"
    )
    command = JointState(name=[robot.kinematics.finger_joint_name], position=[0.1])
    result = robot.run_goal(gripper_client, ParallelGripperCommand.Goal(command=command))
    report["gripper"] = result.state.position[0], result.reached_goal, result.stalled
    gripper_client.destroy()
    robot.spin_until(robot.arm_client.server_is_ready, "action server")
    report["not_finite"] = wait_for_result(robot, send_turn(robot, np.nan)[0])
    report["huge"] = wait_for_result(robot, send_turn(robot, 0.1, 10_001)[0])
    handle, feedback = send_turn(robot, 0.5)
    wait_for_motion(robot, feedback)
    handle.cancel_goal_async()
    report["canceled"] = wait_for_result(robot, handle)
    report["feedback"] = feedback[-1].joint_names, list(feedback[-1].actual.positions)
    wait_for_motion(robot, send_turn(robot, 0.5)[1])
    print(json.dumps(report))

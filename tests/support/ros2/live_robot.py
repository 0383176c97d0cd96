"""A simulated robot that real rclpy nodes serve in real time."""

import contextlib
import queue
import threading
import time
from pathlib import Path

import psutil

from backend.calibration.store import CameraCalibration, CellCalibration, save_calibration
from backend.common.errors import DeviceError
from hardware.ros2.camera import list_camera_topics
from hardware.ros2.node_process import RosNodeProcess
from hardware.sim.physics import TICK_S
from tests.support.ros2.simulated_robot import SimulatedRosRobot, build_ros_cell, encode_frame

ARM_CLOCK_OFFSET_S = -3600.0  # the robot's computer is not synchronized

_NODE_PATH = Path(__file__).parent / "robot_node.py"


class LiveRosRobot:
    """Serves a `SimulatedRosRobot` under the names of the ROS 2 `cell`, until it is closed.

    Its physics follows the node's clock messages, so a goal takes effect when the node has accepted it.
    """

    def __init__(self, robot, cell, gripper_action_type="GripperCommand"):
        self.robot = robot
        self._cell = cell
        self._messages = queue.SimpleQueue()
        self._goals = {}
        self._close_event = threading.Event()
        for camera in robot.devices.cameras.values():
            camera.get_latest_frame()  # loads the rasterizer
        parameters = {
            "description": robot.description,
            "joint_names": robot.model.arm.joint_names,
            "clock_offset_s": ARM_CLOCK_OFFSET_S,
            "actions": {
                cell.arm.trajectory_action: "FollowJointTrajectory",
                cell.gripper.action: gripper_action_type,
            },
        }
        self._node = RosNodeProcess(cell.ros2, _NODE_PATH, "simulated_robot", parameters, self._messages.put)
        self._epoch_offset_s = time.time() - robot.world.get_time()
        robot.clock_offset_s = self._epoch_offset_s + ARM_CLOCK_OFFSET_S
        topics = {"joint_state": cell.arm.joint_states_topic, "wrench": cell.arm.wrench_topic}
        robot.publish = lambda kind, fields: self._node.send_message(kind, topic=topics[kind], **fields)
        robot.report_result = self._report_result
        self._threads = [threading.Thread(target=run) for run in (self._run_physics, self._run_cameras)]
        for thread in self._threads:
            thread.start()

    def get_stamp(self):
        """Return the present on the robot's clock."""
        return time.time() + ARM_CLOCK_OFFSET_S

    def _report_result(self, goal, status, error_code, is_stalled=False):
        self._node.send_message(
            "result", number=goal["number"], status=status, error_code=error_code, is_stalled=is_stalled
        )

    def _run_physics(self):
        with contextlib.suppress(DeviceError):
            while message := self._messages.get():
                while self.robot.stamp + TICK_S <= message.fields["sent_stamp"]:
                    self.robot.advance_tick()
                if message.kind != "clock":
                    goal = self._goals.setdefault(message.fields["number"], message.fields)
                    is_arm = "times_s" in goal
                    controller = self.robot.trajectory_controller if is_arm else self.robot.gripper_controller
                    (controller.accept_goal if message.kind == "goal" else controller.cancel_goal)(goal)

    def _run_cameras(self):
        period_s = max((1 / config.fps for config in self._cell.cameras.values()), default=1.0)
        with contextlib.suppress(DeviceError):
            while not self._close_event.wait(period_s - time.monotonic() % period_s):
                for name, config in self._cell.cameras.items():
                    frame = self.robot.devices.cameras[name].get_latest_frame()
                    for kind, fields, payload in encode_frame(frame, frame.time_s + self._epoch_offset_s):
                        self._node.send_message(
                            kind, payload, topic=list_camera_topics(config)[kind], **fields
                        )

    def close(self):
        """End the physics and the node."""
        self._close_event.set()
        self._messages.put(None)
        for thread in self._threads:
            thread.join()
        self._node.close()


def save_true_calibration(cell, robot):
    """Save the simulator's camera poses as the calibration of the ROS 2 `cell`."""
    calibrations = {}
    for name, config in cell.cameras.items():
        camera_rig, _ = robot.devices.cameras[name].frame_renderer.get_rig_and_sample()
        calibrations[name] = CameraCalibration(
            serial=None,
            mount=config.mount,
            T_mount_camera=camera_rig.T_mount_camera[name].tolist(),
            held_out_mm=0,
            measured_at="",
        )
    save_calibration(cell, CellCalibration(cameras=calibrations))


@contextlib.contextmanager
def open_live_cell(network, simulated_cell, task=None, gripper_action_type="GripperCommand", **tables):
    """Yield a calibrated ROS 2 cell in `network`, and the `LiveRosRobot` that serves it."""
    cell = build_ros_cell(simulated_cell, ros2=network.config.model_dump(), **tables)
    robot = SimulatedRosRobot(simulated_cell, task)
    save_true_calibration(cell, robot)
    with contextlib.closing(LiveRosRobot(robot, cell, gripper_action_type)) as live_robot:
        yield cell, live_robot


def find_arm_processes(core_pid):
    """Return the arm's process and its bridge among the descendants of the core process `core_pid`."""
    for child in psutil.Process(core_pid).children():
        bridges = sorted(child.children(), key=lambda process: (process.create_time(), process.pid))
        if len(bridges) == 2:  # the gripper's starts second, and a camera's process has only one
            return child, bridges[0]
    raise LookupError(f"process {core_pid} has no arm process")

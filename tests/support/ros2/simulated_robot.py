"""Posedeck's simulator behind models of the ros2_control controllers and broadcasters."""

import tomllib
from collections import deque

import numpy as np

from backend.config.cell import CellConfig, load_cell
from backend.robot.arm_loader import ARMS_DIRECTORY
from backend.robot.urdf.packages import PackageResolver
from hardware.sim.driver import open_simulation
from hardware.sim.force_bias import compute_force_bias
from hardware.sim.ground_truth import GroundTruth
from hardware.sim.physics import TICK_S
from hardware.sim.robot_builder import list_link_body_names
from hardware.sim.tasks.definitions import load_task
from tests.support.ros2.controllers import GripperController, TrajectoryController

CAMERA_FRAME = "optical_frame"

_SERVO_DELAY_TICKS = 3
_TICKS_PER_STATE = 2  # 128 Hz
_TICKS_PER_GRIPPER_STATE = 6
_FORCE_NOISE_STD_N = 0.1


def read_shipped_urdf(model):
    """Return the text and the path of the URDF of a shipped arm."""
    uri = tomllib.loads((ARMS_DIRECTORY / f"{model}.toml").read_text())["urdf"]
    path = PackageResolver.from_environment(ARMS_DIRECTORY, ()).resolve_uri(uri)
    return path.read_text(), path


def build_ros_cell(simulated_cell, **tables):
    """Return the cell that reaches the devices of `simulated_cell` through ROS 2. `tables` add keys to it."""
    cell_tables = {
        "name": "ros-bench",
        "arm": {"kind": "ros2", "model": simulated_cell.arm.model},
        "gripper": simulated_cell.gripper.model_dump(exclude_defaults=True),
        "cameras": {
            name: {"kind": "ros2", "color_topic": f"{name}/image", "depth_topic": f"{name}/depth"}
            | config.model_dump(include={"mount", "width", "height", "fps"})
            for name, config in simulated_cell.cameras.items()
        },
        "clear": load_cell().clear,
    }
    for name, table in tables.items():
        cell_tables[name] = cell_tables.get(name, {}) | table
    return CellConfig.model_validate(cell_tables)


def encode_frame(frame, stamp):
    """Return (kind, fields, payload) of each message of `frame`: BGRA color and float depth, as a ZED's."""
    height, width = frame.depth.shape
    header = {"stamp": stamp, "frame": CAMERA_FRAME, "width": width, "height": height}
    image_fields = header | {"is_bigendian": 0, "step": 4 * width}
    fx, fy, cx, cy = (getattr(frame.intrinsics, name) for name in ("fx", "fy", "cx", "cy"))
    lens = {"k": [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0], "d": [0.0] * 5, "distortion_model": "plumb_bob"}
    lens |= {"p": [fx, 0.0, cx, 0.0, 0.0, fy, cy, 0.0, 0.0, 0.0, 1.0, 0.0], "roi_size": [0, 0]}
    color = np.dstack([frame.color[..., ::-1], np.full((height, width), 255, np.uint8)])
    depth_m = np.where(frame.depth > 0, frame.depth_m, np.nan).astype("<f4")
    return [
        ("camera_info", header | lens, b""),
        ("color", image_fields | {"encoding": "bgra8"}, color.tobytes()),
        ("depth", image_fields | {"encoding": "32FC1"}, depth_m.tobytes()),
    ]


class SimulatedRosRobot:
    """A position-controlled arm with a wrist sensor, and its gripper. Assign `publish` and `report_result`.

    Two publishers share the joint states, and the arm's joints are in reverse order. Like a Kinova, it
    reports continuous joints within ±π. Its clock is `clock_offset_s` ahead of the simulator's.
    """

    def __init__(self, simulated_cell, task=None, seed=0):
        self.devices = open_simulation(simulated_cell, is_realtime=False)
        self.world = self.devices.simulator
        self.ground_truth = GroundTruth(self.devices)
        if task:
            self.ground_truth.reset_task(load_task(task) if isinstance(task, str) else task, seed)
        self.model = self.world.robot
        self.description = read_shipped_urdf(simulated_cell.arm.model)[0]
        self.clock_offset_s = 1.7e9
        self.publish = lambda kind, fields: None
        self.report_result = lambda goal, status, error_code, is_stalled=False: None
        self.is_following = True  # False in a protective stop
        self.last_motion_s = 0.0  # on the simulator's clock
        self.trajectory_controller = TrajectoryController(
            self.model.arm.joint_names, self.q, lambda *result: self.report_result(*result)
        )
        self.gripper_controller = GripperController(
            self._set_finger_drive,
            lambda *result: self.report_result(*result),
            goal_tolerance=0.01 if self.model.gripper.linkage else 0.001,
        )
        self._delayed_commands = deque([self.trajectory_controller.command], maxlen=_SERVO_DELAY_TICKS)
        self._tick_count = 0
        self._finger_position = self._get_finger_position()
        self._rng = np.random.default_rng(0)

    @property
    def q(self):
        """Measured joint positions."""
        return self.world.physics.data.qpos[self.world.physics.manipulators[""].arm_joints].copy()

    @property
    def stamp(self):
        """Time on the robot's clock."""
        return self.world.get_time() + self.clock_offset_s

    def _get_finger_position(self):
        return self.model.gripper.compute_joint_position(
            self.world.gripper_controllers[""].get_state().width_m
        )

    def _set_finger_drive(self, position, effort):
        if (width_m := self.model.gripper.compute_width(position)) < 1e-6:
            self.devices.gripper.start_grasp(effort)
        else:
            self.devices.gripper.move_to_width(width_m)

    def advance_tick(self):
        """Run one control cycle of `TICK_S`, and publish the states that are due."""
        with self.world.lock:
            self._apply_command()
            self.world.sleep(TICK_S)
            physics = self.world.physics
            q, dq = self.q, physics.data.qvel[physics.manipulators[""].arm_joints].copy()
            if np.abs(dq).max() > 0.005:
                self.last_motion_s = self.world.get_time()
            previous_position, self._finger_position = self._finger_position, self._get_finger_position()
            finger_velocity = (self._finger_position - previous_position) / TICK_S
            self.trajectory_controller.update_command(self.stamp, q, dq)
            self.gripper_controller.update_command(self.stamp, self._finger_position, finger_velocity)
        self._tick_count += 1
        if self._tick_count % _TICKS_PER_STATE == 0:
            reported_q = np.where(self.model.arm.is_continuous, (q + np.pi) % (2 * np.pi) - np.pi, q)
            self._publish_joints(self.model.arm.joint_names[::-1], reported_q[::-1], dq[::-1])
            self.publish("wrench", self._measure_wrench(q))
        if self._tick_count % _TICKS_PER_GRIPPER_STATE == 0:
            self._publish_joints([self.model.gripper.joint_name], [self._finger_position], [])

    def _apply_command(self):
        if self.is_following:
            self._delayed_commands.append(self.trajectory_controller.command)
        q, dq = self._delayed_commands[0]
        servos = self.model.arm.servos
        setpoint_q = q + self.is_following * dq * (
            servos.damping_nms_rad / servos.stiffness_nm_rad + TICK_S / 2
        )
        if not np.array_equal(setpoint_q, self.world.arm_controllers[""].setpoint_q):
            self.world.arm_controllers[""].setpoint_q = setpoint_q
            if self.world.is_at_rest:
                self.world.notify_state_changed()

    def _publish_joints(self, names, positions, velocities):
        positions, velocities = np.array([positions], float)[0].tolist(), np.array(velocities).tolist()
        fields = {"stamp": self.stamp, "names": list(names), "positions": positions, "velocities": velocities}
        self.publish("joint_state", fields)

    def _measure_wrench(self, q):
        """Return the external wrench in the URDF frame of the arm's last link, and about its origin."""
        physics = self.world.physics
        link = physics.data.body(list_link_body_names(self.model)[len(q)])
        R_base_sensor = link.xmat.reshape(3, 3) @ self.model.arm.T_link_urdf[-1, :3, :3]
        wrench = physics.manipulators[""].external_wrench
        force_n = wrench.force_n + compute_force_bias(q) + self._rng.normal(0, _FORCE_NOISE_STD_N, 3)
        torque_nm = wrench.torque_nm + np.cross(physics.data.site("robot/tcp").xpos - link.xpos, force_n)
        return {
            "stamp": self.stamp,
            "frame": self.model.arm.link_names[-1],
            "force": (force_n @ R_base_sensor).tolist(),
            "torque": (torque_nm @ R_base_sensor).tolist(),
        }

"""Connect to the robot, override franky's defaults, and verify that the robot matches the cell."""

import contextlib
import importlib.metadata
import math
import re

import franky
import numpy as np

from backend.common.errors import DeviceError
from backend.common.geometry import compute_pose_error
from backend.common.install_command import format_install_command
from backend.common.serialization import Array
from backend.config.arm import ArmConfig, ArmModel
from backend.config.cell import CellConfig
from backend.devices.force_limits import MAX_WEIGHT_FRACTION
from backend.robot.model import RobotModel
from hardware.franka.faults import has_network_reflex
from hardware.franka.network import ROBOT_PORT, is_simulator_address, require_open_port
from hardware.franka.realtime import (
    REALTIME_SETUP_ADVICE,
    acquire_realtime_priority,
    release_realtime_priority,
)
from hardware.franka.waypoint_trajectory import MAX_JERK_RAD_S3

# franky's planner and limit setters raise plain RuntimeError.
FRANKY_ERRORS = (franky.Exception, franky.GripperException, RuntimeError)

_WHEEL_INDEX_URL = "https://timschneider42.github.io/franky/whl/by-robot-server-version"
_LAST_PANDA_PROTOCOL = 5
_ACCELERATION_FRACTION = 0.9  # lost commands overshoot the acceleration of a stop
_RATE_LIMITER_RAD_S2 = 10.0  # libfranka clips to this, so a faster stop would end before the arm is at rest
_STIFFNESS_NM_RAD = (3000, 3000, 3000, 2500, 2500, 2000, 2000)
_REFLEX_MARGIN_N = 20.0  # the software stop triggers first: it is gentler and needs no recovery
_REFLEX_MARGIN_NM = 3.0
_WRIST_CENTER_LEVERS_M = (0.72, 0.72, 0.476, 0.393, 0, 0)  # largest distance from the axes of joints 1 to 6
_PAYLOAD_RADIUS_M = 0.04
_MAX_TOOL_ERROR = 0.0005, math.radians(0.2)
_MAX_POSE_ERROR = 0.002, math.radians(0.3)
_MAX_MASS_ERROR_KG = 0.1


class FrankaConnection:
    """franky client with the model of its robot.

    The robot accepts settings only while it is idle, so they are sent with the first idle state.
    """

    def __init__(self, client: franky.Robot, robot: RobotModel) -> None:
        self.client = client
        self.robot = robot
        self._is_configured = False

    def read_state(self) -> franky.RobotState:
        """Return the latest state. If it is idle, the robot has its settings. May raise `DeviceError`."""
        state = self.client.state
        if self._is_configured or state.robot_mode != franky.RobotMode.Idle:
            return state
        try:
            _send_robot_settings(self.client, self.robot)
        except franky.CommandException as error:
            if (state := self.client.state).robot_mode != franky.RobotMode.Idle:
                return state
            raise DeviceError(
                f"{format_franky_error(error)} Press and release the user stop, then try again."
            ) from error
        self._is_configured = True
        return self.client.state


def connect_robot(cell: CellConfig, address: str) -> FrankaConnection:
    """Connect to the robot without moving it, and clear a reflex that a lost link has left.

    Raises `DeviceError` on failure. Start motions on the calling thread: they inherit the real-time priority
    that it receives here.
    """
    require_open_port(address, ROBOT_PORT)
    try:
        client = _create_client(cell.arm, address)
        robot = RobotModel(cell, _detect_arm_model(client, cell))
        state = client.state
        if mismatch := find_configuration_mismatch(robot, state):
            raise DeviceError(mismatch)
        _set_client_limits(client, robot)
        if has_network_reflex(state):
            with contextlib.suppress(franky.CommandException):  # the arm then reports the reflex
                client.recover_from_errors()
        return FrankaConnection(client, robot)
    except franky.IncompatibleVersionException as error:
        raise DeviceError(format_wheel_advice(str(error))) from error
    except franky.CommandException as error:
        raise DeviceError(
            f"{format_franky_error(error)} Unlock the joints in Desk and release the user stop."
        ) from error
    except FRANKY_ERRORS as error:
        advice = get_udp_advice(error, address) or "Is another program connected to the robot?"
        raise DeviceError(f"{format_franky_error(error)} {advice}") from error


def _create_client(arm_config: ArmConfig, address: str) -> franky.Robot:
    if is_simulator_address(address):
        try:
            return franky.Robot(address, realtime_config=franky.RealtimeConfig.Ignore)
        finally:
            # libfranka takes the highest priority regardless, and busy-waits on a socket that its peer has
            # closed. That would starve the simulator and the rest of this machine.
            release_realtime_priority()
    # Older versions of libfranka check only when a motion starts.
    if problems := acquire_realtime_priority(arm_config):
        raise DeviceError(" ".join([*problems, REALTIME_SETUP_ADVICE]))
    is_enforced = arm_config.realtime == "enforce"
    return franky.Robot(
        address,
        realtime_config=franky.RealtimeConfig.Enforce if is_enforced else franky.RealtimeConfig.Ignore,
    )


def get_udp_advice(error: Exception, address: str) -> str:
    """Return advice if `error`, raised just after a TCP connection succeeded, is a UDP timeout."""
    if "UDP receive" not in str(error):
        return ""
    return f"A firewall on this machine probably drops the robot's states. Allow all UDP from {address}."


def format_franky_error(error: Exception) -> str:
    """Return the first line of `error` as a sentence, without the libfranka prefix."""
    first_line = str(error).strip().partition("\n")[0]
    return re.sub(r"^libfranka[^:]*: ", "", first_line).rstrip(".!") + "."


def format_wheel_advice(message: str) -> str:
    """Return install instructions for the protocol version in libfranka's error `message`."""
    version_match = re.search(r"server version: (\d+)", message)
    if version_match is None:
        return f"{message} Install the franky wheel for this robot from {_WHEEL_INDEX_URL}/."
    protocol_version = int(version_match[1])
    model_name = "a Panda" if protocol_version <= _LAST_PANDA_PROTOCOL else "an FR3"
    index_url = f"{_WHEEL_INDEX_URL}/{protocol_version}/"
    # With --extra-index-url, pip could choose the default wheel again.
    command = format_install_command(
        "--force-reinstall", "--no-deps", "--index-url", index_url, "franky-control"
    )
    return (
        f"The robot is {model_name} that uses protocol {protocol_version}, which the installed franky does "
        f"not support. Run: {command}"
    )


def _detect_arm_model(client: franky.Robot, cell: CellConfig) -> ArmModel:
    if regex_match := re.search(r'<robot\b[^>]*\bname="([^"]*)"', getattr(client, "model_urdf", "")):
        if regex_match[1].startswith("fr3"):
            return "fr3"
        if regex_match[1].startswith(("panda", "fer")):
            return "panda"
        raise DeviceError(
            f"The robot reports the model {regex_match[1]!r}. Posedeck supports only the Panda and the FR3."
        )
    # Older wheels have no URDF. Each supports one protocol; only libfranka < 0.10 supports the Panda.
    for file in importlib.metadata.files("franky-control") or ():
        if regex_match := re.match(r"libfranka\b.*\.so\.(\d+)\.(\d+)", file.name):
            return "panda" if (int(regex_match[1]), int(regex_match[2])) < (0, 10) else "fr3"
    return cell.arm.model


def find_configuration_mismatch(robot: RobotModel, state: franky.RobotState) -> str:
    """Describe how `state` differs from the model used for planning, or return "" if it matches."""
    T_flange_tcp = robot.gripper.T_flange_hand @ robot.T_hand_tcp
    T_flange_ee = state.F_T_EE.matrix
    if deviation_text := _format_pose_deviation(T_flange_tcp, T_flange_ee, _MAX_TOOL_ERROR):
        x, y, z = T_flange_tcp[:3, 3].round(4) + 0.0
        angle_deg = round(math.degrees(math.atan2(T_flange_tcp[1, 0], T_flange_tcp[0, 0])), 2) + 0.0
        return (
            f"The robot's end effector (F_T_EE) is {deviation_text} from the cell's TCP. In Desk, set it to "
            f"x {x:g}, y {y:g}, z {z:g} m, rotated {angle_deg:g}° about z, or correct [gripper] and [tool] "
            "in the cell file."
        )
    T_base_tcp = robot.compute_tcp_pose(state.q)
    if deviation_text := _format_pose_deviation(T_base_tcp, state.O_T_EE.matrix, _MAX_POSE_ERROR):
        return (
            f"The robot's own pose is {deviation_text} from the one that its joints give. "
            "Is it a Panda or an FR3?"
        )
    if not abs(state.m_ee - robot.gripper.mass_kg) <= _MAX_MASS_ERROR_KG:
        return (
            f"The end effector mass in Desk is {state.m_ee:.2f} kg. Set it to the {robot.gripper.label}'s "
            f"{robot.gripper.mass_kg} kg, and set any additional mass as tool.load_kg in the cell file."
        )
    return ""


def _format_pose_deviation(T_expected: Array, T_reported: Array, tolerances: tuple[float, float]) -> str:
    distance_m, angle_rad = compute_pose_error(T_expected, T_reported)
    is_within_tolerance = distance_m <= tolerances[0] and angle_rad <= tolerances[1]
    return "" if is_within_tolerance else f"{distance_m * 1000:.1f} mm and {math.degrees(angle_rad):.1f}°"


def compute_reflex_thresholds(robot: RobotModel) -> tuple[Array, Array]:
    """Return the (7,) joint torques and the (6,) wrench at which the robot stops by itself.

    They lie above the cell's limits at full reach. Those limits count from the weight of the attached object,
    which the robot senses as an external force.
    """
    limits = robot.cell.limits
    force_n = max(limits.unexpected_force_n, limits.contact_force_n) + _REFLEX_MARGIN_N
    force_n += limits.unexpected_force_n * MAX_WEIGHT_FRACTION
    tcp_offset_m = (robot.T_last_link_hand @ robot.T_hand_tcp)[:3, 3]
    radial_offset_m = math.hypot(*tcp_offset_m[:2])
    wrist_lever_m = math.hypot(robot.arm.T_parent_joint[-1, 0, 3] + radial_offset_m, tcp_offset_m[2])
    levers_m = np.append(np.add(_WRIST_CENTER_LEVERS_M, wrist_lever_m), radial_offset_m)
    joint_torques_nm = levers_m * force_n + limits.unexpected_torque_nm + _REFLEX_MARGIN_NM
    return joint_torques_nm, np.repeat([force_n, joint_torques_nm.max()], 3)


def _set_client_limits(client: franky.Robot, robot: RobotModel) -> None:
    # franky's built-in limits belong to the other arm model, and it rejects higher values.
    client.joint_velocity_limit.set(np.minimum(robot.joint_limits.velocity, client.joint_velocity_limit.max))
    acceleration = np.minimum(robot.joint_limits.acceleration, _RATE_LIMITER_RAD_S2) * _ACCELERATION_FRACTION
    client.joint_acceleration_limit.set(np.minimum(acceleration, client.joint_acceleration_limit.max))
    client.joint_jerk_limit.set(np.full(robot.arm.joint_count, MAX_JERK_RAD_S3))


def _send_robot_settings(client: franky.Robot, robot: RobotModel) -> None:
    end_effector = robot.end_effector
    client.set_joint_impedance(_STIFFNESS_NM_RAD)
    inertia = np.eye(3) * 0.4 * end_effector.load_kg * _PAYLOAD_RADIUS_M**2
    load_center_m = robot.gripper.T_flange_hand[:3] @ (*end_effector.load_centre_m, 1)
    client.set_load(end_effector.load_kg, load_center_m, inertia.ravel())
    client.set_collision_behavior(*compute_reflex_thresholds(robot))

"""Helpers that run the real Franka drivers against a simulated control box, on its clock."""

import contextlib
import functools

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial import cKDTree

from backend.config.cell import CellConfig, load_cell
from backend.devices.capabilities import FULL_CAPABILITIES
from backend.devices.protocols import CellDevices, ForceLimits, JointTrajectory
from hardware.franka.devices import LockedFrankaArm, open_franka_hand
from hardware.real_devices import HostedRobot
from hardware.robotiq.gripper import RobotiqGripper


def build_franka_cell(host="127.0.0.1", **cell_tables):
    """Build the configuration of a cell with a Franka arm at `host`, and the built-in clear boxes."""
    default_tables = {"name": "bench", "arm": {"kind": "franka", "host": host}, "clear": load_cell().clear}
    return CellConfig.model_validate(default_tables | cell_tables)


def connect_franka_robot(cell, clock):
    """Connect the drivers of the arm and its gripper, which run on `clock`."""

    def open_gripper(cell, arm):
        is_hand = cell.gripper_kind == "franka"
        return open_franka_hand(cell, arm, clock) if is_hand else RobotiqGripper(cell.gripper, clock)

    return HostedRobot(cell, functools.partial(LockedFrankaArm, clock=clock), open_gripper)


@contextlib.contextmanager
def open_franka_devices(control_box, **cell_tables):
    """Connect the arm and gripper drivers to `control_box`, and yield them as devices."""
    with contextlib.closing(
        connect_franka_robot(build_franka_cell(control_box.hostname, **cell_tables), control_box.clock)
    ) as franka:
        yield CellDevices(
            franka.arm, franka.gripper, {}, control_box, lambda: None, capabilities=FULL_CAPABILITIES
        )


def build_minimum_jerk_trajectory(start_q, goal_q, duration_s, midpoint_offset_rad=0.0):
    """Build a rest-to-rest trajectory that deviates by `midpoint_offset_rad` at its midpoint."""
    u = np.linspace(0, 1, 101)[:, None]
    progress = 10 * u**3 - 15 * u**4 + 6 * u**5
    progress_rate = 30 * u**2 * (1 - u) ** 2 / duration_s
    q = start_q + progress * (goal_q - start_q) + np.sin(np.pi * progress) * midpoint_offset_rad
    return JointTrajectory(
        u[:, 0] * duration_s,
        q,
        progress_rate * (goal_q - start_q + np.pi * np.cos(np.pi * progress) * midpoint_offset_rad),
    )


def advance_clock_until(devices, condition, timeout_s=20.0, send_heartbeat=True):
    """Advance the cell's clock until `condition` holds, and return the elapsed seconds."""
    start_s = devices.clock.get_time()
    while not condition():
        assert devices.clock.get_time() - start_s < timeout_s, devices.arm.get_state()
        if send_heartbeat:
            devices.arm.send_heartbeat()
        devices.clock.sleep(0.01)
    return devices.clock.get_time() - start_s


def start_trajectory(devices, trajectory, max_force_n=30.0, guard=None, max_torque_nm=np.inf, **limit_fields):
    """Send a heartbeat and start executing `trajectory`, with limits that count from the current wrench."""
    devices.arm.send_heartbeat()
    devices.arm.execute_trajectory(
        trajectory,
        ForceLimits(devices.arm.get_state().wrench, max_force_n, max_torque_nm, guard=guard, **limit_fields),
    )


def wait_for_motion_end(devices):
    """Advance the clock until the arm stops moving, and return its state."""
    advance_clock_until(devices, lambda: devices.arm.get_state().mode != "moving")
    return devices.arm.get_state()


def compute_max_path_deviation_m(robot, trajectory, measured_joints):
    """Return the maximum distance of the TCP from `trajectory` over `measured_joints`."""
    spline = CubicHermiteSpline(trajectory.times_s, trajectory.q, trajectory.dq)
    knots_m = np.array([robot.compute_tcp_pose(q)[:3, 3] for q in spline(np.linspace(0, spline.x[-1], 200))])
    dense_path_m = np.linspace(knots_m[:-1], knots_m[1:], 40).reshape(-1, 3)
    return cKDTree(dense_path_m).query([robot.compute_tcp_pose(q)[:3, 3] for q in measured_joints])[0].max()


def start_slow_motion(devices, guard=None):
    """Start a 4 s motion of every joint, and return its goal once the arm is under way."""
    start_q = devices.arm.get_state().q
    goal_q = start_q + np.array([0.5, 0.4, -0.15, 0.3, 0.2, -0.4, 0.6])
    start_trajectory(devices, build_minimum_jerk_trajectory(start_q, goal_q, 4.0), guard=guard)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.4)
    return goal_q


def run_short_motion(devices):
    """Turn joint 1 by 0.05 rad, and return the final state."""
    start_q = devices.arm.get_state().q
    start_trajectory(devices, build_minimum_jerk_trajectory(start_q, start_q + np.eye(7)[0] * 0.05, 0.4))
    return wait_for_motion_end(devices)


def wait_for_arm_mode(devices, mode):
    """Advance the clock until the arm reports `mode`, and return its state."""
    advance_clock_until(devices, lambda: devices.arm.get_state().mode == mode)
    return devices.arm.get_state()

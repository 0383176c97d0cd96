"""Seeded trials of moves and stops under random packet loss, through the real franky client."""

from typing import NamedTuple

import mujoco
import numpy as np

from backend.domain.proposal import PathSegment
from backend.planning.time_parameterization import parameterize_segment
from backend.supervisor.segment_adjustment import compute_tcp_positions
from hardware.sim.physics import MujocoPhysics
from hardware.sim.tasks.schema import EMPTY_TABLE_TASK
from tests.support.franka_drivers import (
    advance_clock_until,
    compute_max_path_deviation_m,
    start_trajectory,
    wait_for_motion_end,
)
from tests.support.franka_motion_generator import TICK_S

# Every allowed speed is possible, and the TCP speed limit is at its maximum.
UNRESTRICTED_LIMITS = {"max_speed": 1.0, "tcp_speed_m_s": 1.7}
TRIAL_SPEEDS = (0.25, 0.5, 1.0)

_CENTER_Q = np.array([0, 0, 0, -2.0, 0, 2.1, 0.8])
_HALF_RANGE_RAD = np.array([0.5, 0.5, 0.3, 0.5, 0.4, 0.4, 0.6])
_MAX_CURVE_OFFSET_RAD = 0.08


class LossTrialResult(NamedTuple):
    """Measurements of one trial, on the joint positions that the control box followed."""

    speed: float
    is_stop_trial: bool
    end_reason: str
    reflexes: list
    path_deviation_m: float
    goal_error_m: float
    delay_s: float  # the motion's duration minus the planned one
    commanded_joints: np.ndarray


def plan_curved_trajectory(robot, start_q, goal_q, speed, midpoint_offset_rad=0.0):
    """Time a joint-space curve with the product's time parameterization."""
    progress = np.linspace(0, 1, 60)[:, None]
    joints = start_q + progress * (goal_q - start_q) + np.sin(np.pi * progress) * midpoint_offset_rad
    segment = PathSegment("move", joints, compute_tcp_positions(robot, joints), np.zeros(60, bool), 0.08)
    return parameterize_segment(robot, segment, speed)[0]


def run_loss_trial(control_box, devices, robot, seed, loss_probability):
    """Run a random curved move, which is stopped at a random time if `seed` is odd. Recover from a reflex."""
    rng = np.random.default_rng(seed)
    goal_q = _CENTER_Q + rng.uniform(-1, 1, 7) * _HALF_RANGE_RAD
    speed = TRIAL_SPEEDS[seed // 2 % len(TRIAL_SPEEDS)]
    trajectory = plan_curved_trajectory(
        robot,
        devices.arm.get_state().q,
        goal_q,
        speed,
        rng.uniform(-1, 1, 7) * _MAX_CURVE_OFFSET_RAD,
    )
    control_box.set_packet_loss(loss_probability, seed)
    previous_reflex_count = len(control_box.reflexes)
    start_trajectory(devices, trajectory)
    if is_stop_trial := bool(seed % 2):
        stop_time_s = rng.uniform(0.02, 0.9) * trajectory.times_s[-1]
        advance_clock_until(
            devices,
            lambda: (state := devices.arm.get_state()).progress_s > stop_time_s or state.mode != "moving",
        )
        devices.arm.stop_motion()
    wait_for_motion_end(devices)
    advance_clock_until(devices, lambda: devices.arm.get_state().end_reason)
    commanded_joints = np.array(control_box.commanded_joints)
    goal_offset_m = np.diff(compute_tcp_positions(robot, np.array([commanded_joints[-1], goal_q])), axis=0)
    result = LossTrialResult(
        speed,
        is_stop_trial,
        devices.arm.get_state().end_reason,
        control_box.reflexes[previous_reflex_count:],
        compute_max_path_deviation_m(robot, trajectory, commanded_joints[::-20]),
        float(np.linalg.norm(goal_offset_m)),
        len(commanded_joints) * TICK_S - trajectory.times_s[-1],
        commanded_joints,
    )
    devices.arm.recover_from_fault()
    advance_clock_until(devices, lambda: devices.arm.get_state().mode == "ready")
    return result


def compute_peak_torque_rate(robot, commanded_joints):
    """Return the largest change of a joint torque between two ticks, in N·m/s, by inverse dynamics."""
    physics = MujocoPhysics(robot, EMPTY_TABLE_TASK, 0)
    model, data = physics.model, physics.data
    dq = np.diff(commanded_joints, axis=0) / TICK_S
    torques_nm = np.empty((len(dq) - 1, model.nv))
    for tick, ddq in enumerate(np.diff(dq, axis=0) / TICK_S):
        data.qpos[physics.manipulators[""].arm_joints] = commanded_joints[tick + 1]
        data.qvel[physics.manipulators[""].arm_joints] = dq[tick]
        data.qacc[:] = 0
        data.qacc[physics.manipulators[""].arm_joints] = ddq
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        mujoco.mj_rne(model, data, 1, torques_nm[tick])
        torques_nm[tick] += model.dof_armature * data.qacc
    return float(np.abs(np.diff(torques_nm[:, physics.manipulators[""].arm_joints], axis=0)).max() / TICK_S)

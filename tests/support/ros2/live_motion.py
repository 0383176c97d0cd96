"""Motions of a real-time cell that survive stalls. As a program, it moves the arm until it is killed."""

import contextlib
import sys

import numpy as np

from backend.common.errors import DeviceError
from backend.config.cell import CellConfig
from hardware.registry import open_devices
from tests.support.franka_drivers import build_minimum_jerk_trajectory, start_trajectory
from tests.support.waiting import wait_until


def turn_base_until(devices, angle_rad, duration_s, condition):
    """Turn joint 1 to `angle_rad` until `condition(state)`. Start again whenever a stall has stopped it."""

    def update_motion():
        devices.arm.send_heartbeat()
        if condition(state := devices.arm.get_state()):
            return True
        if state.mode == "ready":
            with contextlib.suppress(DeviceError):
                goal_q = np.append(angle_rad, state.q[1:])
                start_trajectory(devices, build_minimum_jerk_trajectory(state.q, goal_q, duration_s))
        return False

    wait_until(update_motion, 100)


def start_long_motion(devices):
    """Return once the arm is under way in a motion of several seconds."""
    start_rad = devices.arm.get_state().q[0]
    turn_base_until(devices, 2.5, 5, lambda state: state.mode == "moving" and state.q[0] > start_rad + 0.02)


def set_width(devices, width_m):
    """Move the fingers to `width_m`, and command them again if a stall has ended the command."""

    def update_motion():
        state = devices.gripper.get_state()
        if not state.is_moving and abs(state.width_m - width_m) > 0.001:
            with contextlib.suppress(DeviceError):
                devices.gripper.move_to_width(width_m)
            return False
        return not state.is_moving

    wait_until(update_motion)


if __name__ == "__main__":
    cell_devices = open_devices(CellConfig.model_validate_json(sys.argv[1]), is_realtime=True)
    set_width(cell_devices, 0.07)
    start_long_motion(cell_devices)
    print("moving", flush=True)
    wait_until(cell_devices.arm.send_heartbeat)

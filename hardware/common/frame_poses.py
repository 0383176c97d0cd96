"""Adds the robot's state and the camera's calibrated pose to the frames of a real camera."""

import contextlib
import math
from collections.abc import Generator
from dataclasses import replace

from backend.calibration.store import CalibrationCache
from backend.config.cell import CellConfig
from backend.devices.sensor_data import ManipulatorPose, RgbdFrame
from backend.robot.model import RobotModel
from hardware.ipc.state_history import CellStateLookup

_MISSING_POSE_DELAY_S = 0.6


def add_frame_poses(
    frames: Generator[RgbdFrame | None],
    cell: CellConfig,
    camera_name: str,
    get_robot_state: CellStateLookup,
) -> Generator[RgbdFrame | None]:
    """Yield `frames` with each arm's state at their exposure times. Closing it closes `frames`."""
    robot = RobotModel(cell)
    calibration_source = CalibrationCache(robot, camera_name)
    last_posed_time_s = -math.inf
    with contextlib.closing(frames):
        for frame in frames:
            if frame and (states := get_robot_state(frame.time_s)):
                last_posed_time_s = frame.time_s
                poses = {name: ManipulatorPose(*state) for name, state in states.items()}
                posed_frame = replace(
                    frame, **vars(poses[robot.name]), manipulators=poses if robot.other_robots else {}
                )
                calibration = calibration_source.get_calibration()
                yield calibration.apply_to_frame(robot, posed_frame) if calibration else posed_frame
            else:
                # Without joint angles the frame gets no pose, as the self filter could not remove the arm.
                # Delay such frames so that the arm's fault is reported first.
                is_delay_over = frame and frame.time_s > last_posed_time_s + _MISSING_POSE_DELAY_S
                yield frame if is_delay_over else None

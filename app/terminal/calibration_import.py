"""Imports a camera's calibration in the terminal. The arm does not move."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from app.terminal.operator_io import print_message
from app.terminal.session import open_terminal_core
from backend.calibration.foreign_formats import load_foreign_calibration
from backend.calibration.hand_eye import MAX_HELD_OUT_ERROR_M
from backend.calibration.result import format_calibration_summary
from backend.calibration.store import (
    CameraCalibration,
    apply_base_calibration,
    load_calibration,
    save_calibration,
)
from backend.calibration.targets import choose_camera_manipulator
from backend.calibration.verification import verify_camera_pose
from backend.common.errors import DeviceError
from backend.config.cell import CellConfig
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel

_FRAME_TIMEOUT_S = 10.0
_EXPOSURE_SETTLING_S = 1.0


def import_calibration(
    cell: CellConfig, camera_name: str, path: Path, parent_frame: str | None, manipulator: str = ""
) -> dict[str, Any]:
    """Verify the pose in `path` in a live frame, and save it on request. Return the `--json` result."""
    cell = apply_base_calibration(cell)
    robot = RobotModel(cell.select_manipulator(choose_camera_manipulator(cell, camera_name, manipulator)))
    T_mount_camera = load_foreign_calibration(path, robot, camera_name, parent_frame)
    stored_calibration = load_calibration(cell)
    frame = _capture_frame(cell, camera_name).select_manipulator(robot.name)
    result = verify_camera_pose(robot, frame, T_mount_camera)
    calibration = result.calibration
    lines: tuple[str, ...] = (
        f"{path} does not fit what {camera_name} sees: {result.cause}. Nothing was saved.",
    )
    if calibration:
        previous_calibration = stored_calibration.find_camera_calibration(robot, camera_name)
        T_previous = np.array(previous_calibration.T_mount_camera) if previous_calibration else None
        lines = (*format_calibration_summary(calibration, T_previous), *_list_reservations(calibration))
    for line in lines:
        print_message(line)
    is_accepted = calibration is not None
    if calibration and not cell.is_real:
        print_message("That was a rehearsal: simulated cameras need no calibration.")
    elif calibration:
        is_recommended = not _list_reservations(calibration)
        if is_accepted := click.confirm("Save it?", default=is_recommended, err=True):
            backup_path = save_calibration(cell, stored_calibration.add_cameras({camera_name: calibration}))
            print_message(
                "Saved." + (f" The old calibration is kept as {backup_path}." if backup_path else "")
            )
    return {"accepted": is_accepted, "views": 1, "error_mm": result.error_mm, "result": lines}


def _list_reservations(calibration: CameraCalibration) -> list[str]:
    """Return a sentence for each reason not to save a verified `calibration` by default."""
    reservations = []
    if calibration.held_out_mm > MAX_HELD_OUT_ERROR_M * 1000:
        reservations.append(
            f"Its error exceeds the {MAX_HELD_OUT_ERROR_M * 1000:g} mm limit of a board calibration, so "
            "obstacles may be nearer than measured. Calibrate with the board, or increase limits.margin_m."
        )
    if calibration.mount == "wrist" and calibration.fingers is None:
        reservations.append("Its position and rotation parallel to the table are NOT verified.")
    return reservations


def _capture_frame(cell: CellConfig, camera_name: str) -> RgbdFrame:
    with open_terminal_core(cell, None) as core:
        sensor_reader = core.proposal_service.world_model.sensor_reader
        assert sensor_reader is not None
        deadline_s = sensor_reader.clock.get_time() + _FRAME_TIMEOUT_S
        while sensor_reader.clock.get_time() < deadline_s:
            sensor_reader.clock.sleep(_EXPOSURE_SETTLING_S)
            for frame in sensor_reader.wait_for_fresh_frames():
                if frame.camera == camera_name and frame.q is not None:
                    return frame
    raise DeviceError(f"{camera_name} gave no frame with joint angles. Run `posedeck doctor`.")

"""Runs the calibration of cameras or bases interactively in the terminal."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from app.terminal.operator_io import print_message
from app.terminal.session import attach_terminal, open_terminal_core
from backend.calibration.store import load_calibration
from backend.calibration.targets import select_base_cameras
from backend.common.errors import InputError, RefusedError
from backend.config.cell import CellConfig
from backend.events.bus import TimestampedEvent
from backend.events.calibration import CalibrateCameraCommand, CalibrationChanged
from backend.events.robot import NoticePosted, RequestRefused

if TYPE_CHECKING:
    from app.core.application_core import ApplicationCore


def validate_camera_names(cell: CellConfig, camera_names: Sequence[str]) -> None:
    """Raise `InputError` if `cell` has no cameras, or lacks one of `camera_names`."""
    if unknown_names := [camera_name for camera_name in camera_names if camera_name not in cell.cameras]:
        raise InputError(
            f"The cell has no camera {unknown_names[0]!r}. Its cameras: {', '.join(cell.cameras) or 'none'}."
        )
    if not cell.cameras:
        raise InputError("The cell has no cameras. Add them to its file.")


def calibrate_in_terminal(
    cell: CellConfig, camera_names: Sequence[str], use_hand_guiding: bool, manipulator: str = ""
) -> dict[str, dict[str, Any]]:
    """Calibrate `camera_names`, or all cameras if it is empty. Return the results in `--json` form."""
    validate_camera_names(cell, camera_names)
    previous_calibration = load_calibration(cell)
    results = {}
    with open_terminal_core(cell, None) as core:
        robot = core.proposal_service.robot
        for camera_name in camera_names or cell.cameras:
            camera_calibration = previous_calibration.find_camera_calibration(robot, camera_name)
            can_repeat = (
                camera_calibration is not None
                and bool(camera_calibration.poses_q)  # An imported one has none.
                and (
                    camera_calibration.mount == "wrist" or manipulator in ("", camera_calibration.manipulator)
                )
                and previous_calibration.check_bases(robot) is None
            )
            is_tour = not cell.is_real or (can_repeat and not use_hand_guiding)
            command = CalibrateCameraCommand("tour" if is_tour else "guide", camera_name, manipulator)
            results[camera_name] = _run_calibration(core, command)
    return results


def calibrate_bases_in_terminal(cell: CellConfig, camera_name: str, use_hand_guiding: bool) -> dict[str, Any]:
    """Calibrate the bases by a fixed camera, or by the wrist cameras for "". Return the `--json` result."""
    try:
        select_base_cameras(cell, camera_name)
    except RefusedError as error:
        raise InputError(f"{error.refusal.cause} {error.refusal.advice}".strip()) from error
    calibration = load_calibration(cell)
    with open_terminal_core(cell, None) as core:
        can_repeat = (
            calibration.bases is not None
            and calibration.bases.camera == camera_name
            and calibration.check_bases(core.proposal_service.robot) is None
        )
        is_tour = not cell.is_real or (can_repeat and not use_hand_guiding)
        command = CalibrateCameraCommand("tour" if is_tour else "guide", camera_name, calibrates_bases=True)
        result = _run_calibration(core, command)
    del result["views"]  # which are those of the last stage only
    return result


def _run_calibration(core: ApplicationCore, command: CalibrateCameraCommand) -> dict[str, Any]:
    is_real = core.proposal_service.robot.cell.is_real
    latest_states: list[CalibrationChanged] = []
    finished_event = threading.Event()
    interrupt_event = threading.Event()

    def handle_event(entry: TimestampedEvent) -> None:
        if isinstance(event := entry.event, NoticePosted | RequestRefused) and finished_event.is_set():
            text = event.text if isinstance(event, NoticePosted) else str(event.refusal)
            if text != " ".join(latest_states[-1].result_lines):  # The result has already been printed.
                print_message(text)
        if not isinstance(event, CalibrationChanged):
            return
        previous_state = latest_states[-1] if latest_states else None
        latest_states[:] = [event]
        if event.advice and (
            previous_state is None
            or (previous_state.sample_count, previous_state.advice) != (event.sample_count, event.advice)
        ):
            print_message(
                f"{event.camera}, {event.sample_count} of {event.required_sample_count} views: {event.advice}"
            )
        # A simulated calibration cannot take additional hand-guided views.
        if event.state in ("saved", "cancelled") or (
            event.state == "guiding" and (event.result_lines or not is_real)
        ):
            finished_event.set()

    unsubscribe = core.event_bus.subscribe(handle_event)
    try:
        with attach_terminal(core, interrupt_event.set):
            core.handle_command(command)
            while core.job_runner.is_running("calibration") and not finished_event.wait(0.2):
                pass
        core.job_runner.join_job("terminal")  # The reader must release stdin before the confirmation prompt.
        if interrupt_event.is_set():
            raise click.Abort
        if not latest_states:
            subject = "the bases" if command.calibrates_bases else command.camera
            raise InputError(f"The calibration of {subject} could not start.")
        for line in (result_lines := latest_states[-1].result_lines):
            print_message(line)
        should_save = bool(result_lines) and (
            not is_real or click.confirm("Save it?", default=True, err=True)
        )
        core.handle_command(CalibrateCameraCommand("save" if should_save else "cancel"))
        core.job_runner.join_job("calibration")
    finally:
        unsubscribe()
    final_state = latest_states[-1]
    return {
        "accepted": final_state.state == "saved",
        "views": final_state.sample_count,
        "error_mm": final_state.error_mm,
        "result": final_state.result_lines,
    }

"""Runs all health checks. Connects only to the robot address in the cell configuration."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from agents.providers.credentials import MissingApiKeyError
from agents.providers.registry import get_agent_entry
from agents.settings import load_settings
from app.doctor import host_checks, probes
from app.doctor.probes import SubprocessProbe
from app.doctor.robot_checks import RobotChecks
from app.doctor.stream_checks import check_streams, open_camera_streams
from backend.calibration.store import apply_base_calibration, check_table_height, load_calibration
from backend.common.errors import DeviceError, InputError
from backend.common.serialization import value_type
from backend.config.arm import ArmModel
from backend.config.cameras import CameraConfig, is_same_serial
from backend.config.cell import CellConfig
from backend.devices.health_check import DetectedCamera, HealthCheckResult
from backend.episodes.storage import get_episodes_directory, get_free_bytes, validate_disk_space
from backend.robot.model import RobotModel
from hardware.ipc.camera_process import SharedMemoryCamera
from hardware.registry import diagnose_cameras

_USB_FIX = "Plug it into a USB 3 port with its own cable, with no hub or extension."


@value_type
class HealthReport:
    """Health check results, with the detected arm model and cameras."""

    findings: tuple[HealthCheckResult, ...]
    arm_model: ArmModel | None
    cameras: tuple[DetectedCamera, ...]

    @property
    def is_healthy(self) -> bool:
        """Whether no check failed."""
        return all(finding.health != "failed" for finding in self.findings)


class ConnectedDevices(NamedTuple):
    """Devices of a running console, which the doctor cannot open a second time."""

    robot_findings: Sequence[HealthCheckResult]  # named as by `RobotChecks`
    cameras: Mapping[str, SharedMemoryCamera]


def run_health_checks(cell: CellConfig, connected_devices: ConnectedDevices | None = None) -> HealthReport:
    """Run all health checks for `cell`. A console that has opened it passes `connected_devices`."""
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    graphics_probe = SubprocessProbe(probes.probe_opengl_renderer) if has_display else None
    if not cell.is_real:
        check_names = ("real time", "robot", "hand", "cameras", "calibration")
        skipped_findings = (
            HealthCheckResult(check_name, "skipped", "Not needed: this cell is simulated.")
            for check_name in check_names
        )
        host_findings = _check_graphics(graphics_probe), host_checks.check_scheduling()
        return HealthReport((*host_findings, *skipped_findings, _check_api_key(), _check_disk()), None, ())

    with contextlib.suppress(InputError):  # `_check_calibration` reports it
        cell = apply_base_calibration(cell)
    connected_findings = connected_devices.robot_findings if connected_devices else None
    robot_checks = [RobotChecks(view, connected_findings) for view in cell.list_manipulator_cells()]
    usb_configs = [config for config in cell.cameras.values() if config.kind != "ros2"]
    camera_probe = SubprocessProbe(diagnose_cameras, usb_configs) if usb_configs or not cell.cameras else None
    for checks in robot_checks:
        checks.wait_for_connection()
    detected_cameras = []
    try:
        detected_cameras = camera_probe.wait_for_result() if camera_probe else []
        camera_findings = list(check_cameras(cell, detected_cameras))
    except DeviceError as error:
        camera_findings = [HealthCheckResult("cameras", "failed", str(error))]
    graphics_finding = _check_graphics(graphics_probe)

    # The timing is measured once the probes have ended, and while all cameras stream.
    with contextlib.ExitStack() as stack:
        streaming_cell = cell
        cameras: Mapping[str, SharedMemoryCamera] = {}
        if connected_devices:
            cameras = connected_devices.cameras
        # A failed start could reset another console's cameras, and a stream needs the robot's description.
        elif all(checks.allows_streaming for checks in robot_checks):
            streaming_cell = _select_streamable_cameras(cell, detected_cameras, robot_checks[0].ros_findings)
            cameras = stack.enter_context(open_camera_streams(streaming_cell))
        stream_findings = check_streams(streaming_cell, cameras)
        scheduling_finding = host_checks.check_scheduling()
        robot_findings = [finding for checks in robot_checks for finding in checks.complete_findings()]
    return HealthReport(
        (
            graphics_finding,
            scheduling_finding,
            host_checks.check_priority(),
            host_checks.check_frequency_scaling(),
            *robot_findings,
            *camera_findings,
            *stream_findings,
            *check_clear_boxes(cell),
            *_check_calibration(cell),
            _check_api_key(),
            _check_disk(),
        ),
        robot_checks[0].arm_model,
        tuple(detected_cameras),
    )


def _select_streamable_cameras(
    cell: CellConfig, detected_cameras: Sequence[DetectedCamera], ros_findings: Sequence[HealthCheckResult]
) -> CellConfig:
    """Return `cell` with only the cameras that can start. If it has none, use the connected ones."""
    serials = [camera.serial for camera in detected_cameras if camera.supports_stream_mode]
    camera_configs = cell.cameras or {
        serial: CameraConfig(kind="realsense", serial=serial) for serial in serials
    }
    passed_names = {finding.name for finding in ros_findings if finding.health != "failed"}
    streamable_configs = {
        name: config
        for name, config in camera_configs.items()
        if f"camera {name}" in passed_names
        or (config.kind != "ros2" and any(is_same_serial(serial, config.serial) for serial in serials))
    }
    return cell.model_copy(update={"cameras": streamable_configs})


def _check_graphics(probe: SubprocessProbe[str] | None) -> HealthCheckResult:
    if probe is None:
        fix = "Start it from a desktop, or with `ssh -X`. `posedeck run` needs no display."
        return HealthCheckResult(
            "graphics", "warning", "There is no display, so the console cannot open.", fix
        )
    try:
        return HealthCheckResult("graphics", "ok", f"OpenGL on {probe.wait_for_result()}.")
    except DeviceError as error:
        return HealthCheckResult("graphics", "failed", str(error), probes.GRAPHICS_FIX)


def check_cameras(
    cell: CellConfig, detected_cameras: Sequence[DetectedCamera]
) -> Iterator[HealthCheckResult]:
    """Yield a finding for each camera that is configured in `cell` or present in `detected_cameras`."""
    unconfigured_cameras = list(detected_cameras)
    for camera_name, camera_config in cell.cameras.items():
        if camera_config.kind == "ros2":
            continue
        matching_camera = next(
            (camera for camera in detected_cameras if is_same_serial(camera.serial, camera_config.serial)),
            None,
        )
        unconfigured_cameras = [camera for camera in unconfigured_cameras if camera is not matching_camera]
        yield _check_camera(f"camera {camera_name}", camera_config, matching_camera)
    for camera in unconfigured_cameras:
        detail = f"{camera.model} {camera.serial} on USB {camera.usb_version or '?'} is not in the cell file."
        yield HealthCheckResult(
            "camera", "warning", detail, f'To use it, add a camera with serial = "{camera.serial}".'
        )
    if not cell.cameras and not detected_cameras:
        yield HealthCheckResult(
            "cameras", "failed", "No RealSense is connected, and nothing can move without depth.", _USB_FIX
        )


def _check_camera(
    check_name: str, camera_config: CameraConfig, detected_camera: DetectedCamera | None
) -> HealthCheckResult:
    if detected_camera is None:
        fix = f"{_USB_FIX} If it is plugged in, check its serial, and install librealsense's udev rules."
        return HealthCheckResult(
            check_name, "failed", f"No RealSense with serial {camera_config.serial} is connected.", fix
        )
    mode_text = camera_config.stream_mode_text
    device_text = f"{detected_camera.model} on USB {detected_camera.usb_version or '?'}"
    is_usb2 = detected_camera.usb_version.startswith("2")
    if not detected_camera.supports_stream_mode:
        fix = _USB_FIX if is_usb2 else _format_mode_advice(detected_camera)
        return HealthCheckResult(check_name, "failed", f"{device_text} does not support {mode_text}.", fix)
    if is_usb2:
        return HealthCheckResult(check_name, "warning", f"{device_text} is likely to drop frames.", _USB_FIX)
    return HealthCheckResult(check_name, "ok", f"{device_text}, {mode_text}.")


def _format_mode_advice(camera: DetectedCamera) -> str:
    if not (camera.color_sizes and camera.depth_sizes):
        return "Set fps to a supported rate, such as 30."
    color_text, depth_text = (
        ", ".join(f"{width}×{height}" for width, height in sizes)
        for sizes in (camera.color_sizes, camera.depth_sizes)
    )
    return f"At this rate, width×height can be {color_text}, and depth_width×depth_height {depth_text}."


def check_clear_boxes(cell: CellConfig) -> Iterator[HealthCheckResult]:
    """Yield a warning if `cell` declares no free space, because its arm then moves very slowly."""
    if not cell.clear:
        yield HealthCheckResult(
            "free space",
            "warning",
            "The cell has no [[clear]] box. Wherever no camera sees the elbow, it moves at about 1 mm/s, "
            "so one move can take minutes.",
            "Declare the empty space above the table and around the base as [[clear]] boxes.",
        )


def _check_calibration(cell: CellConfig) -> Iterator[HealthCheckResult]:
    try:
        robot = RobotModel(cell)
    except InputError:
        yield HealthCheckResult("calibration", "skipped", "Not checked without the robot's description.")
        return
    try:
        calibration = load_calibration(cell)
    except InputError as error:
        yield HealthCheckResult(
            "calibration",
            "failed",
            str(error),
            "Restore a file from the adjacent `earlier` directory, or delete it.",
        )
        return
    if base_refusal := calibration.check_bases(robot):
        detail = f"{base_refusal.cause} No camera's depth is used."
        yield HealthCheckResult("calibration of the bases", "failed", detail, base_refusal.advice)
    elif robot.other_robots and (bases := calibration.bases):
        detail = f"Error between the arms {bases.error_mm:.1f} mm, on {bases.measured_at[:10]}."
        yield HealthCheckResult("calibration of the bases", "ok", detail)
    for camera_name in cell.cameras:
        if camera_calibration := calibration.find_camera_calibration(robot, camera_name):
            measured_date = camera_calibration.measured_at[:10]
            detail = f"Held-out error {camera_calibration.held_out_mm:.1f} mm, on {measured_date}."
            yield HealthCheckResult(f"calibration {camera_name}", "ok", detail)
        else:
            reason = "It is not calibrated"
            if stale_calibration := calibration.cameras.get(camera_name):
                changes = stale_calibration.list_invalidating_changes(robot, camera_name)
                reason = f"Its {' and '.join(changes)} changed since its calibration"
            fix = "Run `posedeck calibrate` on this cell, or use Robot > Calibrate cameras."
            yield HealthCheckResult(
                f"calibration {camera_name}", "failed", f"{reason}, so it cannot give a motion target.", fix
            )
    if not cell.cameras:
        yield HealthCheckResult("calibration", "skipped", "The cell has no cameras.")
    if table_error := check_table_height(robot, calibration):
        yield HealthCheckResult("table", "failed", *table_error)


def _check_api_key() -> HealthCheckResult:
    try:
        settings = load_settings()
        get_agent_entry("model").validate_credentials(settings)
    except MissingApiKeyError as error:
        return HealthCheckResult("key", "warning", str(error), "Until then, only the built-in planner runs.")
    except InputError as error:
        return HealthCheckResult("key", "failed", str(error))
    model_name = settings.resolve_endpoint("main").model
    return HealthCheckResult("key", "ok", f"{model_name} is set up. `posedeck connect` tests it.")


def _check_disk() -> HealthCheckResult:
    directory = get_episodes_directory()
    try:
        validate_disk_space(directory)
        directory.mkdir(parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK):
            raise PermissionError(f"{directory} cannot be written.")
    except InputError as error:
        return HealthCheckResult("disk", "failed", str(error))
    except OSError as error:
        return HealthCheckResult("disk", "failed", str(error), "Make it writable, or set XDG_DATA_HOME.")
    return HealthCheckResult("disk", "ok", f"{get_free_bytes(directory) / 1e9:.0f} GB free in {directory}.")

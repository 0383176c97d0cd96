import re

import pytest

from app.doctor.cell_template import write_initial_cell_file
from app.doctor.health_checks import HealthReport, check_cameras, check_clear_boxes
from backend.common.errors import DeviceError
from backend.config.cell import load_cell
from backend.devices.health_check import DetectedCamera
from hardware.registry import diagnose_cameras, diagnose_robot
from tests.support.franka_drivers import build_franka_cell
from tests.support.realsense_software_camera import SoftwareRealSenseCamera


@pytest.fixture
def cell():
    cameras = {f"c{serial}": {"kind": "realsense", "serial": serial} for serial in (1, 2, 3, 4)}
    return build_franka_cell(cameras=cameras)


@pytest.fixture
def detected_cameras(cell, monkeypatch):
    """Camera 2 lacks the stream mode, 3 is on USB 2, 4 is disconnected and 5 is not in the cell."""
    connected_cameras = [
        SoftwareRealSenseCamera("01"),
        SoftwareRealSenseCamera("2", usb="2.1", fps=6),
        SoftwareRealSenseCamera("3", usb="2.1"),
        SoftwareRealSenseCamera("5", name="Intel RealSense D405"),
    ]
    monkeypatch.setattr(
        "hardware.realsense.discovery.list_connected_devices",
        lambda: [camera.device for camera in connected_cameras],
    )
    return diagnose_cameras(list(cell.cameras.values()))


def test_check_cameras_grades_serial_stream_mode_and_usb_version(cell, detected_cameras):
    health_values = [finding.health for finding in check_cameras(cell, detected_cameras)]
    assert health_values == ["ok", "failed", "warning", "failed", "warning"]


def test_check_cameras_slow_or_missing_camera_recommends_usb_3(cell, detected_cameras):
    findings = list(check_cameras(cell, detected_cameras))
    assert all("USB 3" in finding.fix for finding in findings[1:4])


def test_initial_cell_file_mounts_only_d405_on_wrist(detected_cameras, tmp_path):
    cell_path = tmp_path / "cell.toml"
    write_initial_cell_file(cell_path, "127.0.0.7", HealthReport((), None, tuple(detected_cameras)))
    mounts = [(camera.serial, camera.mount) for camera in load_cell(cell_path).cameras.values()]
    assert mounts == [("01", "fixed"), ("2", "fixed"), ("3", "fixed"), ("5", "wrist")]


def test_diagnose_robot_refused_connection_recommends_fci():
    with pytest.raises(DeviceError, match="FCI"):
        diagnose_robot(build_franka_cell("127.84.0.2"))


def test_check_cameras_with_unsupported_mode_lists_supported_sizes():
    cell = build_franka_cell(
        cameras={"front": {"kind": "realsense", "serial": "1", "width": 960, "height": 540}}
    )
    camera = DetectedCamera("D435", "1", "3.2", False, ((960, 540),), ((848, 480),))
    (finding,) = check_cameras(cell, [camera])
    assert finding.health == "failed"
    assert "848×480" in finding.fix


def test_initial_cell_file_warns_of_free_space_until_its_boxes_are_uncommented(tmp_path):
    cell_path = tmp_path / "bench.toml"
    write_initial_cell_file(cell_path, "127.0.0.1", HealthReport((), None, ()))
    assert [finding.health for finding in check_clear_boxes(load_cell(cell_path))] == ["warning"]
    cell_path.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", cell_path.read_text()))
    assert not list(check_clear_boxes(load_cell(cell_path)))

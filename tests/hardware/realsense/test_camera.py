"""The camera driver, on software devices behind librealsense's own pipeline."""

import contextlib
import time

import cv2
import numpy as np
import pyrealsense2 as rs
import pytest

from backend.calibration.store import CameraCalibration, CellCalibration, save_calibration
from backend.common.geometry import make_axis_rotation, make_transform, transform_points
from backend.common.serialization import from_json, to_json
from backend.devices.sensor_data import CameraIntrinsics, RgbdFrame
from backend.episodes.file_format import strip_frame_images
from backend.robot.model import RobotModel
from hardware.realsense import camera as driver
from tests.support.franka_drivers import build_franka_cell
from tests.support.realsense_software_camera import DEFAULT_INTRINSICS, SoftwareRealSenseCamera

SERIAL = "123456789012"
GRAY_IMAGE = np.full((480, 640, 3), 90, np.uint8)
FLAT_DEPTH = np.full((480, 640), 500, np.uint16)
JOINT_VELOCITY_RAD_S = np.array([1.0, 0, 0, 0, 0, 0, 0])
T_BASE_CAMERA = make_transform((1, 0, 0.5))


class CameraHarness:
    """Steps the driver on a fake clock, with an arm that rotates at constant velocity."""

    def __init__(self, device, mount, serial, **camera_keys):
        self.device = device
        self.time_s = 1.0
        self.has_robot_state = True
        self.cell = build_franka_cell(
            cameras={"front": {"kind": "realsense", "serial": serial, "mount": mount, **camera_keys}}
        )
        self.robot = RobotModel(self.cell)
        self.frames = driver.RealSenseFrameSource(
            self.cell, "front", self.get_robot_state, device.list_devices, self.get_time, self.get_epoch_time
        )()

    def get_time(self):
        return self.time_s

    def get_epoch_time(self):
        return self.time_s + 1.8e9

    def get_robot_state(self, time_s):
        q = self.robot.arm.home_q + JOINT_VELOCITY_RAD_S * time_s
        return {"": (q, 0.05)} if self.has_robot_state else None

    def step_driver(self, color=GRAY_IMAGE, depth=FLAT_DEPTH, age_s=0.0):
        self.time_s += 1 / 30
        self.device.publish_frames(color, depth, self.get_epoch_time() - age_s, latency_s=age_s)
        return next(self.frames)

    def capture_frame(self, color=GRAY_IMAGE, depth=FLAT_DEPTH, age_s=0.0):
        """Step until the driver returns the frame that was published in the same step."""
        for _ in range(200):
            frame = self.step_driver(color, depth, age_s)
            if frame and frame.time_s > self.time_s - age_s - 0.01:
                return frame
        raise AssertionError("the driver returned no current frame")

    def save_calibration(self, T_mount_camera, serial=SERIAL):
        calibration = CameraCalibration(
            serial=serial,
            mount=self.cell.cameras["front"].mount,
            T_mount_camera=T_mount_camera.tolist(),
            held_out_mm=0.5,
            measured_at="",
        )
        save_calibration(self.cell, CellCalibration(cameras={"front": calibration}))


@pytest.fixture
def open_harness(monkeypatch):
    monkeypatch.setattr(driver, "_FRAME_WAIT_MS", 20)
    monkeypatch.setattr(driver, "_RETRY_INTERVAL_S", 0)
    with contextlib.ExitStack() as stack:

        def create_harness(device=None, mount="fixed", serial=SERIAL, **camera_keys):
            harness = CameraHarness(device or SoftwareRealSenseCamera(), mount, serial, **camera_keys)
            stack.callback(harness.frames.close)
            return harness

        yield create_harness


@pytest.mark.parametrize("model", ["brown_conrady", "inverse_brown_conrady", "modified_brown_conrady"])
def test_frame_with_lens_distortion_deprojects_corner_point_within_700_um(open_harness, model):
    distortion = getattr(rs.distortion, model), (-0.055, 0.065, 0.001, 0.0007, -0.02)
    depth_intrinsics = CameraIntrinsics(385.0, 385.0, 322.0, 236.0)
    T_color_depth = make_transform((0.015, 0.001, 0.002), make_axis_rotation((0.3, 1, 0.2), 0.012))
    device = SoftwareRealSenseCamera(
        depth_unit_m=0.0001,
        depth_intrinsics=depth_intrinsics,
        distortion=distortion,
        T_color_depth=T_color_depth,
    )
    depth = np.full((480, 640), 8000, np.uint16)
    depth[366:375, 496:505] = 5000
    point_m = transform_points(T_color_depth, depth_intrinsics.deproject_pixels(500.0, 370.0, 0.5))
    raw_intrinsics = device.device.sensors[1].profiles[0].as_video_stream_profile().get_intrinsics()
    raw_px = np.array(rs.rs2_project_point_to_pixel(raw_intrinsics, point_m.tolist()))
    color = cv2.circle(
        np.zeros_like(GRAY_IMAGE), np.rint(raw_px * 16).astype(int), 80, (255, 0, 0), -1, 16, 4
    )
    distortion_px = np.linalg.norm(raw_px - DEFAULT_INTRINSICS.project_points(point_m))
    assert distortion_px > 3

    frame = open_harness(device).capture_frame(color, depth)

    for mask in (frame.color[..., 0] > 128, (frame.depth > 0) & (frame.depth_m < 0.6)):
        v, u = np.argwhere(mask).mean(axis=0)
        measured_m = frame.intrinsics.deproject_pixels(u, v, frame.depth_m[round(v), round(u)])
        assert np.linalg.norm(measured_m - point_m) < 0.0007
    assert frame.depth[50:300, 50:400].all()


def test_frame_with_missing_depth_stays_zero_after_alignment(open_harness):
    harness = open_harness(SoftwareRealSenseCamera(T_color_depth=make_transform((0, 0, 0.004))))
    assert not harness.capture_frame(depth=FLAT_DEPTH * 0).depth.any()


def test_frames_retained_by_caller_keep_their_content(open_harness):
    harness = open_harness()
    frames = [harness.capture_frame(GRAY_IMAGE + index, FLAT_DEPTH + index) for index in range(40)]
    assert [(frame.color[9, 9, 0], frame.depth[9, 9]) for frame in frames] == [
        (90 + index, 500 + index) for index in range(40)
    ]


@pytest.mark.parametrize(("model", "min_range_m"), [("D405", 0.07), ("D435I", 0.17), ("D455", 0.4)])
def test_frame_has_minimum_range_of_camera_model(open_harness, model, min_range_m):
    harness = open_harness(SoftwareRealSenseCamera(name=f"Intel RealSense {model}"))
    assert harness.capture_frame().min_range_m == min_range_m


def test_wrist_frame_with_latency_has_pose_at_exposure_time(open_harness):
    harness = open_harness(mount="wrist")
    T_hand_camera = make_transform((0.06, 0, 0.01))
    harness.save_calibration(T_hand_camera)
    frame = harness.capture_frame(age_s=0.09)
    expected_q, _ = harness.get_robot_state(harness.time_s - 0.09)[""]
    expected_pose = harness.robot.compute_hand_pose(expected_q) @ T_hand_camera
    np.testing.assert_allclose(frame.q, expected_q, atol=1e-4)
    np.testing.assert_allclose(frame.T_base_camera, expected_pose, atol=1e-4)


def test_frame_has_pose_only_after_own_serial_is_calibrated(open_harness):
    harness = open_harness()
    assert harness.capture_frame().T_base_camera is None
    harness.save_calibration(T_BASE_CAMERA, serial="999")
    assert harness.capture_frame().T_base_camera is None
    harness.save_calibration(T_BASE_CAMERA)
    np.testing.assert_array_equal(harness.capture_frame().T_base_camera, T_BASE_CAMERA)


def test_frame_without_robot_state_has_no_pose(open_harness):
    harness = open_harness()
    harness.save_calibration(T_BASE_CAMERA)
    assert harness.capture_frame().T_base_camera is not None
    harness.has_robot_state = False
    assert harness.capture_frame().T_base_camera is None


def test_frame_source_with_stalled_depth_stream_yields_no_newer_frame(open_harness):
    harness = open_harness()
    last_time_s = harness.capture_frame().time_s
    frames = [harness.step_driver(depth=None) for _ in range(14)]
    assert all(frame is None or frame.time_s <= last_time_s + 1e-4 for frame in frames)


def test_frame_source_after_disconnection_reconnects(open_harness):
    harness = open_harness()
    harness.capture_frame()
    harness.device.is_connected = False
    harness.time_s += 2
    assert not any(harness.step_driver() for _ in range(5))
    harness.device.is_connected = True
    assert harness.capture_frame().depth[9, 9] == 500


@pytest.mark.parametrize("device_options", [{"serial": "5"}, {"usb": "2.1", "fps": 6}])
def test_frame_source_with_missing_camera_or_mode_does_not_block(open_harness, device_options):
    harness = open_harness(SoftwareRealSenseCamera(**device_options))
    start_s = time.monotonic()
    assert harness.step_driver() is None
    assert time.monotonic() - start_s < 10  # starting the pipeline would take 15 s


def test_frame_source_with_serial_without_leading_zero_finds_camera(open_harness):
    harness = open_harness(SoftwareRealSenseCamera("012345678901"), serial=12345678901)
    assert harness.capture_frame().camera == "front"


def run_failed_start(harness):
    """Let one start of the pipeline time out without a frame."""
    for _ in range(40):
        if harness.device.depth_sensor.get_active_streams():
            break
        harness.time_s += 0.2
        harness.step_driver(None, None)
    harness.time_s += 6
    harness.step_driver(None, None)


def test_frame_source_after_two_starts_without_frame_resets_camera_and_streams(open_harness):
    harness = open_harness()
    harness.device.device.needs_reset = True
    reset_counts = []
    for _ in range(2):
        run_failed_start(harness)
        reset_counts.append(harness.device.device.reset_count)
    assert reset_counts == [0, 1]
    harness.time_s += 5
    assert harness.capture_frame().depth[9, 9] == 500


def test_frame_source_with_frames_between_failed_starts_does_not_reset_camera(open_harness):
    harness = open_harness()
    for _ in range(2):
        run_failed_start(harness)
        harness.capture_frame()
        run_failed_start(harness)  # ends the stream that delivered the frame
    assert harness.device.device.reset_count == 0


@pytest.mark.parametrize(
    ("message", "is_reset_expected"),
    [("xioctl(VIDIOC_S_FMT) failed Last Error: Device or resource busy", False), ("Protocol error", True)],
)
def test_frame_source_with_failing_start_resets_camera_unless_in_use(
    open_harness, monkeypatch, message, is_reset_expected
):
    def fail_start(*_):
        raise RuntimeError(message)

    monkeypatch.setattr(rs.pipeline, "start", fail_start)
    harness = open_harness()
    for _ in range(4):
        harness.step_driver()
    assert bool(harness.device.device.reset_count) == is_reset_expected


def test_frame_source_when_closed_stops_sensors(open_harness):
    harness = open_harness()
    harness.capture_frame()
    harness.frames.close()
    assert not harness.device.depth_sensor.get_active_streams()


@pytest.mark.parametrize(
    ("domain", "clock_error_s", "expected_source"),
    [
        ("global_time", 0, "exposure"),
        ("system_time", 0, "arrival"),
        ("hardware_clock", 0, "arrival"),
        ("global_time", -3600, "arrival"),
        ("global_time", 0.09, "arrival"),
    ],
)
def test_frame_in_any_timestamp_domain_has_exposure_time(
    open_harness, domain, clock_error_s, expected_source
):
    harness = open_harness()
    harness.device.timestamp_domain = getattr(rs.timestamp_domain, domain)
    harness.device.clock_error_s = clock_error_s
    frame = harness.capture_frame(age_s=0.06)
    assert frame.time_s == pytest.approx(harness.time_s - 0.06, abs=0.001)
    assert frame.settings.time_source == expected_source


@pytest.mark.parametrize("domain", ["global_time", "system_time", "hardware_clock"])
def test_frame_that_waited_in_queue_is_dropped(open_harness, domain):
    harness = open_harness()
    harness.device.timestamp_domain = getattr(rs.timestamp_domain, domain)
    harness.capture_frame(age_s=0.06)
    harness.device.publish_frames(GRAY_IMAGE, FLAT_DEPTH, harness.get_epoch_time(), latency_s=0.06)
    harness.time_s += 1.2
    assert next(harness.frames) is None


def test_frame_source_by_default_replaces_settings_of_earlier_program(open_harness):
    harness = open_harness()
    settings = harness.capture_frame().settings
    assert (settings.preset, settings.is_emitter_on, settings.is_auto_exposure) == ("default", True, True)
    assert settings.exposure_ms == 8
    color_options = rs.option.enable_auto_exposure, rs.option.auto_exposure_priority
    assert [harness.device.color_sensor.get_option(option) for option in color_options] == [1, 0]


def test_frame_source_with_configured_settings_sets_them_in_sensor_units(open_harness):
    harness = open_harness(preset="high_accuracy", emitter=False, exposure_ms=8, color_exposure_ms=12)
    harness.capture_frame()
    options = rs.option.visual_preset, rs.option.emitter_enabled, rs.option.exposure
    assert [harness.device.depth_sensor.get_option(option) for option in options] == [3, 0, 8000]
    assert harness.device.color_sensor.get_option(rs.option.exposure) == 120


def test_frame_settings_survive_recording(open_harness):
    frame = open_harness(preset="high_density", emitter=False, color_exposure_ms=12).capture_frame()
    settings = from_json(RgbdFrame, to_json(strip_frame_images(frame))).settings
    assert (settings.preset, settings.is_emitter_on, settings.color_exposure_ms) == (
        "high_density",
        False,
        12,
    )


def test_frame_source_without_emitter_or_presets_streams_by_default(open_harness):
    device = SoftwareRealSenseCamera(missing_options=(rs.option.emitter_enabled, rs.option.visual_preset))
    settings = open_harness(device).capture_frame().settings
    assert (settings.preset, settings.is_emitter_on) == ("custom", False)


def test_frame_source_with_unsupported_preset_reports_key_without_reset(open_harness, caplog):
    device = SoftwareRealSenseCamera(missing_options=(rs.option.visual_preset,))
    harness = open_harness(device, preset="high_accuracy")
    assert not any(harness.step_driver() for _ in range(5))
    assert "preset" in caplog.text
    assert device.device.reset_count == 0


def test_frame_with_largest_color_mode_aligns_smaller_depth_without_holes(open_harness):
    device = SoftwareRealSenseCamera(
        size=(1920, 1080),
        color_intrinsics=CameraIntrinsics(1380.0, 1380.0, 959.5, 539.5),
        depth_size=(848, 480),
        depth_intrinsics=CameraIntrinsics(425.0, 425.0, 423.5, 239.5),
    )
    harness = open_harness(device, width=1920, height=1080, depth_width=848, depth_height=480)
    frame = harness.capture_frame(np.zeros((1080, 1920, 3), np.uint8), np.full((480, 848), 500, np.uint16))
    assert frame.depth.shape == (1080, 1920)
    assert (frame.depth == 500).all()
    assert frame.min_range_m == pytest.approx(0.18, abs=0.005)  # follows the depth width

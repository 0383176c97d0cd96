"""Recordings that librealsense writes from a software camera."""

import time

import numpy as np
import pyrealsense2 as rs
import pytest

from app.capture_source import CaptureSource
from backend.common.errors import InputError
from backend.config.cell import load_cell
from backend.perception.capture_formats.options import CaptureOptions
from tests.support.realsense_software_camera import DEFAULT_INTRINSICS, SoftwareRealSenseCamera


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    """Record frames whose depth is 0.5 m, 0.6 m and so on, in units of 0.1 mm."""
    path = tmp_path_factory.mktemp("recording") / "bench.db3"
    camera = SoftwareRealSenseCamera(depth_unit_m=0.0001)
    recorder = rs.recorder(str(path), camera.device)
    frame_queue = rs.frame_queue(16)
    sensors = recorder.query_sensors()
    for sensor in sensors:
        sensor.open(sensor.get_stream_profiles()[0])
        sensor.start(frame_queue)
    color = np.full((480, 640, 3), (200, 20, 20), np.uint8)
    depths = [np.full((480, 640), 5000 + 1000 * index, np.uint16) for index in range(5)]
    for index, depth in enumerate(depths):
        camera.publish_frames(color, depth, 1000 + index / 30)
        time.sleep(1 / 30)  # The recorder writes on its own thread.
    for sensor in sensors:
        sensor.stop()
        sensor.close()
    del sensors, sensor, recorder
    return path


def load_frame(path, frame_name=None):
    return CaptureSource(path, CaptureOptions(frame_name), load_cell()).load_selected_frame().frame


def test_recording_gives_successive_aligned_frames_in_its_unit(recording_path):
    frames = [load_frame(recording_path), load_frame(recording_path, "2")]
    assert [frame.depth_m[240, 320] for frame in frames] == pytest.approx([0.5, 0.7])
    assert frames[0].color[240, 320].tolist() == [200, 20, 20]
    assert vars(frames[0].intrinsics) == vars(DEFAULT_INTRINSICS)


def test_recording_beyond_its_end_names_frame(recording_path):
    with pytest.raises(InputError, match="no frame 99"):
        load_frame(recording_path, "99")


@pytest.mark.parametrize("file_name", ["a.bag", "a.db3"])
def test_recording_damaged_names_file(tmp_path, file_name):
    (tmp_path / file_name).write_text("text")
    with pytest.raises(InputError, match=file_name):
        load_frame(tmp_path / file_name)

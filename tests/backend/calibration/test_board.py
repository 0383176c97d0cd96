"""Printable calibration board."""

import re

import numpy as np
import pytest

from backend.calibration.board import detect_board, write_board_svg
from backend.devices.sensor_data import CameraIntrinsics, RgbdFrame


@pytest.fixture
def svg_text(tmp_path):
    path = tmp_path / "board.svg"
    write_board_svg(path)
    return path.read_text()


def test_board_svg_has_true_scale(svg_text):
    assert 'width="261mm" height="189mm"' in svg_text


def test_detect_board_in_rasterized_svg_finds_all_corners_and_pose(svg_text):
    page_image = np.full((42, 58, 3), 255, np.uint8)
    for x, y in re.findall(r"M(\d+) (\d+)h", svg_text):
        page_image[int(y), int(x)] = 0
    color = page_image.repeat(6, axis=0).repeat(6, axis=1)
    intrinsics = CameraIntrinsics(600, 600, 173.5, 125.5)
    detection = detect_board(RgbdFrame("front", 0, color, color[..., 0], 0.001, intrinsics))
    assert len(detection.pixels) == 24
    np.testing.assert_allclose(detection.T_camera_board[:3, 3], (0, 0, 0.45), atol=0.002)

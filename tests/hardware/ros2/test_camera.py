"""Image and CameraInfo messages, from their encodings to timed RGB-D frames."""

import cv2
import numpy as np
import pytest

from backend.common.errors import DeviceError
from backend.config.cameras import CameraConfig
from hardware.ros2.camera import FrameAssembler, list_camera_topics
from hardware.ros2.images import decode_color, decode_depth
from hardware.ros2.nodes.channel import ChannelMessage

EPOCH_OFFSET_S = 1000.0
K = [300.0, 0, 159.5, 0, 300.0, 119.5, 0, 0, 1]


def build_image(kind, pixels, encoding, stamp=1005.0, padding=0, **fields):
    height, width = pixels.shape[:2]
    rows = np.pad(np.ascontiguousarray(pixels).view(np.uint8).reshape(height, -1), ((0, 0), (0, padding)))
    header = {"stamp": stamp, "received_s": 5.05, "frame": "optical", "width": width, "height": height}
    layout = {"encoding": encoding, "step": rows.shape[1], "is_bigendian": pixels.dtype.byteorder == ">"}
    return ChannelMessage(kind, header | layout | fields, rows.tobytes())


def create_assembler(info_fields=None, **config_fields):
    topics = {"color_topic": "color/image_raw", "depth_topic": "depth"}
    assembler = FrameAssembler(
        "front", CameraConfig(kind="ros2", **topics | config_fields), lambda: EPOCH_OFFSET_S
    )
    fields = {"width": 320, "height": 240, "k": K, "d": [], "distortion_model": "", "roi_size": [0, 0]}
    fields["p"] = [280.0, 0, 150, 0, 0, 280.0, 110, 0, 0, 0, 1, 0]
    assembler.add_message(ChannelMessage("camera_info", fields | (info_fields or {}), b""))
    return assembler


def take_frame(assembler, depth=None, stamp=1005.0, **depth_fields):
    depth = np.full((240, 320), 700, np.uint16) if depth is None else depth
    assembler.add_message(build_image("color", np.zeros((240, 320, 3), np.uint8), "rgb8", stamp))
    assembler.add_message(build_image("depth", depth, "16UC1", stamp, **depth_fields))
    return assembler.take_frame()


@pytest.mark.parametrize(
    ("encoding", "tile"),
    [
        ("rgb8", [[[200, 100, 50]]]),
        ("bgr8", [[[50, 100, 200]]]),
        ("rgba8", [[[200, 100, 50, 255]]]),
        ("bgra8", [[[50, 100, 200, 255]]]),
        ("yuv422", [[[91, 123], [175, 123]]]),
        ("yuv422_yuy2", [[[123, 91], [123, 175]]]),
        ("bayer_rggb8", [[[200], [100]], [[100], [50]]]),
        ("bayer_bggr8", [[[50], [100]], [[100], [200]]]),
        ("bayer_gbrg8", [[[100], [50]], [[200], [100]]]),
        ("bayer_grbg8", [[[100], [200]], [[50], [100]]]),
    ],
)
def test_decode_color_gives_rgb_from_padded_rows(encoding, tile):
    color = decode_color(build_image("color", np.tile(np.uint8(tile), (6, 6, 1)), encoding, padding=3))
    assert np.abs(color.astype(int) - [200, 100, 50]).max() <= 2


@pytest.mark.parametrize(
    ("encoding", "dtype", "row"),
    [
        ("16UC1", "<u2", [1234, 0, 0, 65535]),
        ("mono16", ">u2", [1234, 0, 0, 0]),
        ("32FC1", "<f4", [1.234, np.nan, np.inf, -np.inf]),
        ("32FC1", ">f4", [1.234, -1, 17.5, 0]),
    ],
)
def test_decode_depth_gives_meters_and_marks_invalid_pixels(encoding, dtype, row):
    depth, unit_m = decode_depth(build_image("depth", np.array([row, row], dtype), encoding, padding=5))
    assert depth.dtype == np.uint16
    assert depth[1] * unit_m == pytest.approx([1.234, 0, 0, 0])


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [
        ("plumb_bob", [-0.2, 0.05, 0.002, -0.001, 0.0]),
        ("rational_polynomial", [0.3, 0.1, 0.001, 0.002, 0.0, 0.5, 0.1, 0.0]),
        ("equidistant", [0.05, 0.01, 0.0, 0.0]),
    ],
)
@pytest.mark.parametrize("width", [320, 160])
def test_frame_of_distorted_camera_deprojects_to_true_point(model, coefficients, width):
    point_m = np.array([0.25, -0.18, 0.7])
    lens = cv2.fisheye if model == "equidistant" else cv2
    pixel, _ = lens.projectPoints(
        point_m[None, None], np.zeros(3), np.zeros(3), np.reshape(K, (3, 3)), np.array(coefficients)
    )
    rows, columns = np.mgrid[:240, :320]
    depth = np.uint16(700) * (np.hypot(columns - pixel.flat[0], rows - pixel.flat[1]) < 5)
    frame = take_frame(create_assembler({"distortion_model": model, "d": coefficients}, width=width), depth)
    assert frame.depth.shape == (width * 3 // 4, width)
    assert set(np.unique(frame.depth)) == {0, 700}
    v, u = np.argwhere(frame.depth).mean(axis=0)
    assert frame.intrinsics.deproject_pixels(u, v, 0.7) == pytest.approx(point_m, abs=0.002)


def test_rectified_topic_uses_projection_matrix():
    assembler = create_assembler({"d": [0.3] * 5}, color_topic="rgb/image_rect_color")
    assert take_frame(assembler).intrinsics.fx == 280


def test_depth_with_half_resolution_is_enlarged():
    assert take_frame(create_assembler(), np.ones((120, 160), np.uint16)).depth.shape == (240, 320)


@pytest.mark.parametrize(
    ("info_fields", "depth_fields", "expected_pattern"),
    [
        ({}, {"frame": "depth_optical"}, "registers"),
        ({}, {"depth": np.ones((180, 320), np.uint16)}, "320×180"),
        ({}, {"height": 241}, "bytes"),
        ({"k": [0.0] * 9}, {}, "focal length"),
        ({"width": 848, "height": 480}, {}, "camera_info_topic"),
        ({"roi_size": [100, 100]}, {}, "region of interest"),
        ({"distortion_model": "omni", "d": [0.1]}, {}, "omni"),
    ],
)
def test_unusable_images_raise_with_cause(info_fields, depth_fields, expected_pattern):
    with pytest.raises(DeviceError, match=expected_pattern):
        take_frame(create_assembler(info_fields), **depth_fields)


def test_late_depth_is_paired_with_color_of_its_stamp():
    assembler = create_assembler()
    for index in range(4):
        assembler.add_message(
            build_image("color", np.full((240, 320, 3), index, np.uint8), "rgb8", 1004 + index / 10)
        )
    assert assembler.take_frame() is None
    assembler.add_message(build_image("depth", np.ones((240, 320), np.uint16), "16UC1", 1004.11))
    frame = assembler.take_frame()
    assert (frame.color.max(), frame.time_s) == (1, pytest.approx(4.11))
    assert assembler.take_frame() is None


@pytest.mark.parametrize("stamp", [0.0, 77.0, 1010.0])
def test_stamp_on_another_clock_is_replaced_by_arrival_time(stamp):
    assembler = create_assembler()
    assert take_frame(assembler, stamp=stamp).time_s == pytest.approx(5.0, abs=0.02)
    assert not assembler.is_clock_shared


def test_repeated_stamp_gives_no_new_frame():
    assembler = create_assembler()
    assert take_frame(assembler) is not None
    assert take_frame(assembler) is None


def test_camera_info_topic_is_beside_color_topic():
    config = CameraConfig(kind="ros2", color_topic="/zed/rgb/image", depth_topic="/zed/depth")
    assert list_camera_topics(config)["camera_info"] == "/zed/rgb/camera_info"

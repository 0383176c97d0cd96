"""Converts Image and CameraInfo messages to the undistorted RGB-D images of a pinhole camera."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from backend.common.errors import DeviceError
from backend.common.serialization import Array
from backend.devices.sensor_data import CameraIntrinsics
from hardware.ros2.nodes.channel import ChannelMessage

# Channel count and conversion to RGB. OpenCV names a Bayer pattern by its second row.
_COLOR_ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8UC3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}
_DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
_INTEGER_DEPTH_UNIT_M = 0.001
_FLOAT_DEPTH_UNIT_M = 0.00025  # reaches 16 m
_COEFFICIENT_COUNTS = {"plumb_bob": (4, 5, 8), "rational_polynomial": (5, 8), "equidistant": (4,)}
_MAX_ASPECT_ERROR = 0.01
_REGISTRATION_ADVICE = "Set depth_topic to the depth that the driver registers to the color image."


def _get_encoding[T](image: ChannelMessage, encodings: Mapping[str, T]) -> T:
    if (encoding := image.fields["encoding"]) not in encodings:
        raise DeviceError(
            f"The {image.kind} encoding must be one of {', '.join(encodings)}, got {encoding[:80]!r}."
        )
    return encodings[encoding]


def _decode_pixels(image: ChannelMessage, type_code: str, channel_count: int) -> Array:
    width, height, step = (image.fields[name] for name in ("width", "height", "step"))
    dtype = np.dtype((">" if image.fields["is_bigendian"] else "<") + type_code)
    row_size = width * channel_count * dtype.itemsize
    if not 0 < row_size <= step or not 0 < height * step == len(image.payload):
        raise DeviceError(
            f"A {image.kind} image of {width}×{height} with a step of {step} has {len(image.payload)} bytes."
        )
    rows = np.frombuffer(image.payload, np.uint8).reshape(height, step)[:, :row_size]
    return rows.view(dtype).astype(type_code).reshape(height, width, channel_count)


def decode_color(image: ChannelMessage) -> Array:
    """Return the (H, W, 3) RGB pixels of `image`. Raise `DeviceError` if it is malformed."""
    channel_count, conversion = _get_encoding(image, _COLOR_ENCODINGS)
    pixels = _decode_pixels(image, "u1", channel_count)
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error as error:
        raise DeviceError(f"A {image.fields['encoding']} image cannot be {pixels.shape[1]} wide.") from error


def decode_depth(image: ChannelMessage) -> tuple[Array, float]:
    """Return the (H, W) uint16 depth of `image`, with 0 where it is missing, and its unit in meters."""
    pixels = _decode_pixels(image, _get_encoding(image, _DEPTH_ENCODINGS), 1)[..., 0]
    if pixels.dtype == np.uint16:
        return np.where(pixels == 0xFFFF, 0, pixels), _INTEGER_DEPTH_UNIT_M  # some drivers saturate
    is_valid = (pixels > 0) & (pixels < 0xFFFF * _FLOAT_DEPTH_UNIT_M)  # excludes NaN and infinities
    return np.rint(np.where(is_valid, pixels, 0) / _FLOAT_DEPTH_UNIT_M).astype(np.uint16), _FLOAT_DEPTH_UNIT_M


def validate_registration(color: ChannelMessage, depth: ChannelMessage) -> None:
    """Raise `DeviceError` unless `depth` shows the same view as `color`."""
    color_frame, depth_frame = (image.fields["frame"].lstrip("/") for image in (color, depth))
    if color_frame != depth_frame:
        raise DeviceError(
            f"Depth is in the frame {depth_frame!r}, and color in {color_frame!r}. {_REGISTRATION_ADVICE}"
        )
    _validate_aspect_ratio(color.fields, depth.fields, "depth", _REGISTRATION_ADVICE)


def _validate_aspect_ratio(
    color: Mapping[str, Any], other: Mapping[str, Any], name: str, advice: str
) -> None:
    color_product = color["width"] * other["height"]
    if not abs(other["width"] * color["height"] - color_product) < _MAX_ASPECT_ERROR * color_product:
        raise DeviceError(
            f"The color image is {color['width']}×{color['height']}, and its {name} "
            f"{other['width']}×{other['height']}. {advice}"
        )


class ImageRectifier:
    """Undistorts the images that `camera_info` describes, and shrinks them to fit into `max_size`.

    `color` has the fields of one of them. If they are rectified already, `p` applies instead of `k` and `d`.
    """

    def __init__(
        self,
        camera_info: Mapping[str, Any],
        color: Mapping[str, Any],
        max_size: tuple[int, int],
        is_rectified: bool,
    ) -> None:
        info_size = np.array([camera_info["width"], camera_info["height"]])
        matrix = np.reshape(camera_info["p"] if is_rectified else camera_info["k"], (3, -1))[:, :3]
        if not (np.isfinite(matrix).all() and matrix[0, 0] > 0 and matrix[1, 1] > 0):
            raise DeviceError("The CameraInfo has no focal length. Calibrate the camera's intrinsics in ROS.")
        if any(camera_info["roi_size"]) and (camera_info["roi_size"] != info_size).any():
            raise DeviceError("The CameraInfo has a region of interest. Publish the whole image.")
        _validate_aspect_ratio(
            color, camera_info, "CameraInfo", "Set camera_info_topic to that of the color."
        )
        scale = min(max_size[0] / color["width"], max_size[1] / color["height"], 1)
        self._size = round(color["width"] * scale), round(color["height"] * scale)
        scales = self._size / info_size
        fx, fy = matrix.diagonal()[:2] * scales
        cx, cy = (matrix[:2, 2] + 0.5) * scales - 0.5
        self.intrinsics = CameraIntrinsics(float(fx), float(fy), float(cx), float(cy))
        self._maps: tuple[Array, Array] | None = None
        coefficients = np.array(camera_info["d"], float)
        model = camera_info["distortion_model"]
        if not is_rectified and (coefficients.any() or model == "equidistant"):
            if len(coefficients) not in _COEFFICIENT_COUNTS.get(model, ()):
                raise DeviceError(
                    f"The lens model {model[:80]!r} with {len(coefficients)} coefficients is not supported. "
                    "Use the camera's rectified topics."
                )
            lens: Any = cv2.fisheye if model == "equidistant" else cv2
            matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
            self._maps = lens.initUndistortRectifyMap(
                matrix, coefficients, np.eye(3), matrix, self._size, cv2.CV_32FC1
            )

    def rectify_images(self, color: Array, depth: Array) -> tuple[Array, Array]:
        """Return both images in the camera of `intrinsics`. Depth is never interpolated across an edge."""
        color = cv2.resize(color, self._size, interpolation=cv2.INTER_AREA)
        depth = cv2.resize(depth, self._size, interpolation=cv2.INTER_NEAREST_EXACT)
        if self._maps is None:
            return color, depth
        return cv2.remap(color, *self._maps, cv2.INTER_LINEAR), cv2.remap(
            depth, *self._maps, cv2.INTER_NEAREST
        )

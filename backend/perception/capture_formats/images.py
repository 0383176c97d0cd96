"""Reads color and depth images, and determines the unit of depth."""

import io
import warnings
from pathlib import Path

import numpy as np

from backend.common.errors import InputError
from backend.common.files import read_bytes
from backend.common.number_files import open_npy_array
from backend.common.serialization import Array

MAX_IMAGE_BYTES = 64_000_000
MAX_PIXELS = 4096 * 2160
MIN_SIDE_PX = 32
PLAUSIBLE_DEPTH_RANGE_M = (0.1, 5.0)  # bounds on the median depth of a tabletop scene

_MAX_COUNT = np.iinfo(np.uint16).max
_MILLIMETER_M = 0.001
_FINE_UNIT_M = 0.0001  # of a RealSense D405 or SR300
# Below these medians, a fine unit would put the scene nearer than a camera of that field of view measures.
_MIN_FINE_MEDIAN_COUNTS = {"narrow": 2000, "wide": 700}
_MIN_NARROW_FOCAL_RATIO = 0.6  # fx / width; a D405 has 0.52, and the color camera of a D435 at least 0.71


def read_color_image(path: Path) -> Array:
    """Return the (H, W, 3) uint8 RGB image in `path`. Raise `InputError` if it is invalid."""
    import cv2

    return _decode_image(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def read_depth_image(path: Path) -> Array:
    """Return the (H, W) depth in `path`, in its own unit and with 0 for a hole. Raises `InputError`."""
    import cv2

    depth = (
        open_npy_array(path) if path.suffix.lower() == ".npy" else _decode_image(path, cv2.IMREAD_UNCHANGED)
    )
    if depth.dtype.itemsize == 1:
        raise InputError(
            f"{path}: 8-bit, but depth must be 16-bit or float. Save the raw depth, not a visualization."
        )
    depth = depth.squeeze()
    if depth.ndim == 3:
        raise InputError(f"{path}: {min(depth.shape)} channels, but depth must have one.")
    if depth.ndim != 2 or depth.dtype.kind not in "fiu":
        raise InputError(f"{path}: holds {depth.dtype} of shape {depth.shape}, and must hold H×W numbers.")
    _validate_size(path, *depth.shape[::-1])
    # Some sensors mark a hole with the maximum count.
    depth = np.where(np.isfinite(depth) & (depth > 0) & (depth != np.uint16(_MAX_COUNT)), depth, 0)
    if not depth.any():
        raise InputError(f"{path}: no depth reading at all; every pixel is a hole.")
    return depth


def is_visualization(depth_path: Path) -> bool:
    """Return whether `depth_path` is an 8-bit PNG, which cannot be depth."""
    return depth_path.suffix.lower() == ".png" and read_bytes(depth_path, MAX_IMAGE_BYTES)[24:25] == b"\x08"


def determine_depth_unit(
    depth: Array, depth_path: Path, stated_unit: tuple[float, str] | None, focal_ratio: float
) -> float:
    """Return the meters per unit of `depth`. Raise `InputError` if it is implausible or ambiguous.

    `stated_unit` is a unit and the text that says where it is stated. `focal_ratio` is fx / width.
    """
    median = float(np.median(depth[depth > 0]))

    def is_plausible(unit_m: float) -> bool:
        return PLAUSIBLE_DEPTH_RANGE_M[0] <= median * unit_m <= PLAUSIBLE_DEPTH_RANGE_M[1]

    if stated_unit and is_plausible(stated_unit[0]):
        return stated_unit[0]
    # The unit in a camera file describes the sensor's counts, which floats in meters no longer are.
    if depth.dtype.kind == "f" and is_plausible(1.0):
        return 1.0
    if stated_unit:
        raise InputError(
            f"{stated_unit[1]} puts the scene {median * stated_unit[0]:.3g} m away, so the unit looks wrong. "
            "Correct it, or pass --depth-unit: 0.001 for millimeters, or 0.0001 for a D405."
        )
    field_of_view = "wide" if focal_ratio < _MIN_NARROW_FOCAL_RATIO else "narrow"
    if is_plausible(_MILLIMETER_M) and median < _MIN_FINE_MEDIAN_COUNTS[field_of_view]:
        return _MILLIMETER_M
    raise InputError(
        f"{depth_path}: no file states the depth unit, and it is ambiguous. The median of {median:g} is "
        f"{median * _MILLIMETER_M:.3g} m with --depth-unit 0.001, and {median * _FINE_UNIT_M:.3g} m with "
        "--depth-unit 0.0001. Pass the meters per count with that option."
    )


def quantize_depth(depth: Array, unit_m: float) -> tuple[Array, float]:
    """Return `depth` as uint16 and the meters per count. A reading beyond that range becomes a hole."""
    if depth.dtype == np.uint16:
        return depth, unit_m
    depth_mm = depth.astype(float) * (unit_m / _MILLIMETER_M)
    is_whole_mm = np.abs(depth_mm - np.rint(depth_mm)).max() < 0.01
    count_unit_m = _MILLIMETER_M if is_whole_mm or depth_mm.max() > _MAX_COUNT / 10 else _FINE_UNIT_M
    counts = np.rint(depth_mm * (_MILLIMETER_M / count_unit_m))
    return np.where(counts <= _MAX_COUNT, counts, 0).astype(np.uint16), count_unit_m


def _decode_image(path: Path, read_flags: int) -> Array:
    import cv2
    from PIL import Image

    content = read_bytes(path, MAX_IMAGE_BYTES)
    try:
        # Pillow reads the size without decoding, and detects the truncation of a JPEG that OpenCV pads.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "TIFF")) as header,
        ):
            _validate_size(path, *header.size)
            if header.format != "TIFF":
                header.load()
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path}: not a PNG, JPEG or TIFF image.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: has more than the limit of {MAX_PIXELS:,} pixels.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: the image is damaged or truncated.") from error
    image = cv2.imdecode(np.frombuffer(content, np.uint8), read_flags)
    if image is None:
        raise InputError(f"{path}: the image is damaged or truncated.")
    return image


def _validate_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS or min(width, height) < MIN_SIDE_PX:
        raise InputError(
            f"{path}: its size is {width}×{height}; the limits are {MIN_SIDE_PX} pixels a side "
            f"and {MAX_PIXELS:,} in all."
        )

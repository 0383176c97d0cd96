"""ChArUco calibration board: printable pattern and detection.

The board frame is at the board's center, with x along the long side and z pointing into the paper.
"""

import functools
from pathlib import Path

import cv2
import numpy as np

from backend.common.errors import InputError
from backend.common.files import write_new_file
from backend.common.geometry import invert_transform, make_transform, transform_points
from backend.common.serialization import Array, value_type
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import AttachedObject
from backend.domain.selection import DrawnShape, ObjectMeasurements, Selection

# fits A4 and Letter
SQUARE_COUNTS = (7, 5)
SQUARE_SIZE_M = 0.036
BOARD_SIZE_M = np.array(SQUARE_COUNTS) * SQUARE_SIZE_M
MIN_CORNER_COUNT = 12
CELLS_PER_SQUARE = 8  # a marker is six cells wide
PRINT_INSTRUCTIONS = (
    "Print it sideways on A4 or Letter, and glue it to something flat and stiff, 3 mm thick or more."
)

_BACKING_SIZE_M = 0.03  # both the margin around the squares and the thickness
_MAX_REPROJECTION_ERROR_PX = 1.5


@value_type
class BoardDetection:
    """Board corners detected in one image, and the board pose estimated from them."""

    points_m: Array  # (N, 3) corners in the board frame, at nominal scale
    pixels: Array  # (N, 2)
    T_camera_board: Array


@functools.cache
def _get_detector() -> cv2.aruco.CharucoDetector:
    marker_dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    return cv2.aruco.CharucoDetector(
        cv2.aruco.CharucoBoard(SQUARE_COUNTS, SQUARE_SIZE_M, 0.75 * SQUARE_SIZE_M, marker_dictionary)
    )


def generate_pattern() -> Array:
    """Return the board image at one pixel per cell, with 0 for black and 255 for white."""
    oversampled_image = (
        _get_detector()
        .getBoard()
        .generateImage(tuple(square_count * CELLS_PER_SQUARE * 10 for square_count in SQUARE_COUNTS))
    )
    return oversampled_image[5::10, 5::10]


def write_board_svg(path: Path) -> None:
    """Write the board as a true-scale SVG. Raise `InputError` if `path` is another file or not `.svg`."""
    if path.suffix.lower() != ".svg":
        raise InputError(f"{path}: the board is an SVG, so the file name must end in .svg.")
    cell_size_mm = SQUARE_SIZE_M * 1000 / CELLS_PER_SQUARE
    cells = generate_pattern()
    width = cells.shape[1] + 2
    height = cells.shape[0] + 2
    black_path_data = "".join(f"M{x + 1} {y + 1}h1v1h-1z" for y, x in np.argwhere(cells == 0))
    content = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width * cell_size_mm:g}mm" '
        f'height="{height * cell_size_mm:g}mm" viewBox="0 0 {width} {height}">'
        f'<rect width="{width}" height="{height}" fill="#fff"/><path d="{black_path_data}"/></svg>\n'
    ).encode()
    if not (path.is_file() and path.read_bytes() == content):
        write_new_file(path, content)


def detect_board(frame: RgbdFrame) -> BoardDetection | None:
    """Detect the board, or return None if there are too few corners or the reprojection error is high."""
    gray_image = cv2.cvtColor(frame.color, cv2.COLOR_RGB2GRAY)
    corners, corner_ids, _, _ = _get_detector().detectBoard(gray_image)
    if corner_ids is None or len(corner_ids) < MIN_CORNER_COUNT:
        return None
    pixels = corners.reshape(-1, 2).astype(float)
    points_m = np.array(_get_detector().getBoard().getChessboardCorners(), float)[
        corner_ids.ravel().astype(int)
    ]
    points_m[:, :2] -= BOARD_SIZE_M / 2
    intrinsics = frame.intrinsics
    camera_matrix = np.array(
        [[intrinsics.fx, 0, intrinsics.cx], [0, intrinsics.fy, intrinsics.cy], [0, 0, 1]]
    )
    _, rotation_vector, translation = cv2.solvePnP(
        points_m, pixels, camera_matrix, None, flags=cv2.SOLVEPNP_IPPE
    )
    rotation_vector, translation = cv2.solvePnPRefineLM(
        points_m, pixels, camera_matrix, None, rotation_vector, translation
    )
    T_camera_board = make_transform(translation.ravel(), cv2.Rodrigues(rotation_vector)[0])
    reprojection_error_px = np.linalg.norm(
        intrinsics.project_points(transform_points(T_camera_board, points_m)) - pixels, axis=1
    ).mean()
    return (
        BoardDetection(points_m, pixels, T_camera_board)
        if reprojection_error_px < _MAX_REPROJECTION_ERROR_PX
        else None
    )


def build_attached_board(T_tcp_board: Array, width_m: float) -> AttachedObject:
    """Represent the board and its backing as an attached object, so that collision checks include it."""
    size_m = np.append(BOARD_SIZE_M + 2 * _BACKING_SIZE_M, _BACKING_SIZE_M)
    center_m = np.zeros(3)
    up_axis = np.array([0.0, 0.0, 1.0])
    points = np.mgrid[-0.5:0.5:30j, -0.5:0.5:22j, 0:0:1j].reshape(3, -1).T * size_m
    normals = np.tile(up_axis, (len(points), 1))
    colors = np.full(points.shape, 128, np.uint8)
    measurements = ObjectMeasurements(
        center_m, size_m, 0.0, size_m[2] / 2, -size_m[2] / 2, (128, 128, 128), "grey", 0.0
    )
    shape = DrawnShape("board", "box", "target", center_m, size_m)
    selection = Selection(
        "board",
        "",
        (),
        {},
        points.astype(np.float32),
        normals.astype(np.float32),
        colors,
        measurements,
        center_m,
        up_axis,
        shape=shape,
    )
    # The selection lies at the base origin, so the grasp pose is the TCP in the board frame.
    return AttachedObject(selection, invert_transform(T_tcp_board), width_m)

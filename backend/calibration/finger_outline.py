"""Matches the outline of the fingers in the color image of a wrist camera.

The fingers are closer than the minimum depth range, and a flat table cannot reveal camera translation or
rotation parallel to it.
"""

import cv2
import numpy as np

from backend.calibration.store import FingerOutlineMatch
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel

_IMAGE_WIDTH_PX = 640
_SEARCH_STEP_M = 0.0005
_MIN_DEPTH_M = 0.03
_BLUR_SIGMA_PX = 1.8
_MIN_GRADIENT_MAGNITUDE = 8.0  # Sobel response to a blurred step of about five gray levels
_MIN_EDGE_POINTS = 20
_EDGE_PROFILE_OFFSETS_PX = np.arange(-6, 7)


def match_finger_outline(
    robot: RobotModel,
    frame: RgbdFrame,
    T_base_camera: Array,
    search_center_m: tuple[float, float],
    search_radius_m: float,
) -> FingerOutlineMatch | None:
    """Find the offset that best aligns the finger outline with image edges.

    Return None if too little of the outline is in the image.
    """
    scale = _IMAGE_WIDTH_PX / frame.color.shape[1]
    gray_image = cv2.resize(cv2.cvtColor(frame.color, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale)
    pixels, normals, fingertip_depth_m = _project_outline(
        robot, frame, T_base_camera, scale, gray_image.shape
    )
    # Side edges cannot detect translation along the fingers, so tip edges must match too.
    edge_groups = np.abs(normals).T > 0.8
    if edge_groups.sum(axis=1).min() < _MIN_EDGE_POINTS:
        return None
    gradients = _compute_gradients(gray_image)

    def sample_gradients(coordinates: Array) -> Array:
        return cv2.remap(gradients, coordinates.astype(np.float32), None, cv2.INTER_LINEAR)

    steps_m = np.arange(-search_radius_m, search_radius_m + _SEARCH_STEP_M / 2, _SEARCH_STEP_M)
    shifts_m = np.stack(np.meshgrid(steps_m, steps_m), axis=-1).reshape(-1, 2)
    shifts_m = search_center_m + shifts_m[np.linalg.norm(shifts_m, axis=1) <= search_radius_m]
    shifted_pixels = pixels + shifts_m[:, None] * frame.intrinsics.fx * scale / fingertip_depth_m
    sampled_gradients = sample_gradients(shifted_pixels)
    agreement = (
        (sampled_gradients * normals).sum(axis=2)
        / np.maximum(np.linalg.norm(sampled_gradients, axis=2), _MIN_GRADIENT_MAGNITUDE)
    ) ** 4
    scores = np.min([agreement[:, edge_group].mean(axis=1) for edge_group in edge_groups], axis=0)
    best_index = scores.argmax()

    edge_profiles = np.abs(
        (
            sample_gradients(shifted_pixels[best_index] + _EDGE_PROFILE_OFFSETS_PX[:, None, None] * normals)
            * normals
        ).sum(axis=2)
    )
    peaks = np.clip(edge_profiles - 0.7 * edge_profiles.max(axis=0), 1e-6, None)
    roll = _estimate_roll(pixels, normals, _EDGE_PROFILE_OFFSETS_PX @ peaks / peaks.sum(axis=0))
    return FingerOutlineMatch(
        score=min(scores[best_index], 1), shift_m=tuple(shifts_m[best_index]), roll=roll
    )


def _project_outline(
    robot: RobotModel, frame: RgbdFrame, T_base_camera: Array, scale: float, image_shape: tuple[int, ...]
) -> tuple[Array, Array, float]:
    """Return the outline pixels, their unit normals, and the fingertip depth in meters."""
    assert frame.q is not None
    T_camera_link = invert_transform(T_base_camera) @ robot.compute_link_poses(frame.q, frame.width_m)
    mask = np.zeros(image_shape, np.uint8)
    fingertip_depth_m = _MIN_DEPTH_M
    for part in robot.parts:
        if (
            part.link_index > robot.hand_link_index
            and (points := transform_points(T_camera_link[part.link_index], part.vertices))[:, 2].min()
            > _MIN_DEPTH_M
        ):
            corners = np.rint((frame.intrinsics.project_points(points) + 0.5) * scale - 0.5).astype(np.int32)
            for triangle in corners[part.faces]:
                cv2.fillConvexPoly(mask, triangle, 255)
            fingertip_depth_m = max(fingertip_depth_m, points[:, 2].max())
    v, u = np.nonzero(mask > cv2.erode(mask, np.ones((3, 3))))
    normals = _compute_gradients(mask)[v, u]
    return (
        np.column_stack([u, v]),
        normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-6),
        fingertip_depth_m,
    )


def _estimate_roll(pixels: Array, normals: Array, offsets_px: Array) -> float:
    """Fit image rotation, translation, scale and dilation to `offsets_px`, and return the rotation."""
    centered_pixels = pixels - pixels.mean(axis=0)
    rotation_term = centered_pixels[:, 0] * normals[:, 1] - centered_pixels[:, 1] * normals[:, 0]
    design_matrix = np.column_stack(
        [rotation_term, normals, (centered_pixels * normals).sum(axis=1), np.ones(len(centered_pixels))]
    )
    weights = np.ones(len(centered_pixels))
    for _ in range(6):
        coefficients = np.linalg.lstsq(design_matrix * weights[:, None], offsets_px * weights)[0]
        weights = 1 / np.hypot(1, (design_matrix @ coefficients - offsets_px) / 0.5)
    return float(coefficients[0])


def _compute_gradients(image: Array) -> Array:
    blurred_image = cv2.GaussianBlur(image.astype(np.float32), (0, 0), _BLUR_SIGMA_PX)
    return np.dstack([cv2.Sobel(blurred_image, -1, 1, 0), cv2.Sobel(blurred_image, -1, 0, 1)])

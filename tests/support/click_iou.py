"""Loads labeled captures, and computes the IoU of single-click selections against their labels."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from backend.common.errors import RefusedError
from backend.common.serialization import Array
from backend.config.cell import load_cell
from backend.devices.sensor_data import Observation, RgbdFrame
from backend.domain.selection import ImageClick
from backend.perception.capture import ensure_camera_pose, load_capture
from backend.perception.object_selector import ObjectSelector
from backend.robot.model import RobotModel

MIN_OBJECT_PIXELS = 500  # at 640×480; scaled for other resolutions


def load_labeled_captures(captures_directory: Path) -> Iterator[tuple[str, RgbdFrame, Array]]:
    """Yield the name, frame and label image of each capture that has a `labels.png`."""
    for labels_path in sorted(captures_directory.glob("*/labels.png")):
        yield (
            labels_path.parent.name,
            load_capture(labels_path.parent),
            cv2.imread(str(labels_path), cv2.IMREAD_UNCHANGED),
        )


def generate_object_clicks(frame: RgbdFrame, labels: Array) -> Iterator[tuple[ImageClick, Array]]:
    """Yield a click and the ground-truth mask for each object of at least `MIN_OBJECT_PIXELS`."""
    for label in np.unique(labels[labels >= 2]):
        true_mask = labels == label
        if true_mask.sum() >= MIN_OBJECT_PIXELS * labels.size / (640 * 480):
            boundary_distances = cv2.distanceTransform(
                np.pad(true_mask, 1).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
            )
            v, u = np.unravel_index(boundary_distances.argmax(), boundary_distances.shape)
            yield ImageClick(frame.camera, int(u) - 1, int(v) - 1), true_mask & (frame.depth > 0)


def compute_click_ious(frame: RgbdFrame, labels: Array) -> list[float]:
    """Return the IoU of a single-click selection of each labeled object in `frame`."""
    selector = ObjectSelector(RobotModel(load_cell()), Observation("o1", 0.0, (ensure_camera_pose(frame),)))
    ious = []
    for object_click, true_mask in generate_object_clicks(frame, labels):
        try:
            predicted_mask = selector.select_by_clicks("s1", [object_click]).masks[frame.camera]
        except RefusedError:
            predicted_mask = np.zeros_like(true_mask)
        ious.append(float((predicted_mask & true_mask).sum() / (predicted_mask | true_mask).sum()))
    return ious

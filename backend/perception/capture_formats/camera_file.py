"""Converts the intrinsics and the lens distortion of a camera document."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import ConfigDict, Field

from backend.common.errors import InputError
from backend.common.files import validate_content
from backend.common.number_files import convert_to_numbers
from backend.common.serialization import Array
from backend.config.base import StrictModel
from backend.perception.capture_formats.camera_documents import MIN_FOCAL_LENGTH_PX, CameraDocument

_UNSUPPORTED_MODEL_PATTERN = re.compile("equidistant|fisheye|kannala|ftheta", re.IGNORECASE)
_COEFFICIENT_KEYS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")  # in OpenCV's order


class PinholeParameters(StrictModel):
    """The intrinsics in `camera.json`, to which the other formats are converted."""

    model_config = ConfigDict(extra="ignore")  # other tools add keys such as serial

    version: Literal[1, 2] = 1  # 2: `joints` are not a Franka's
    fx: Annotated[float, Field(ge=MIN_FOCAL_LENGTH_PX, le=1e5)]
    fy: Annotated[float, Field(ge=MIN_FOCAL_LENGTH_PX, le=1e5)]
    cx: float
    cy: float
    width: int | None = Field(None, gt=0)  # of the image that the intrinsics describe
    height: int | None = Field(None, gt=0)


@dataclass(frozen=True)
class CameraDescription:
    """The lens of one camera in a file."""

    source: Path  # for messages
    pinhole: PinholeParameters
    distortion: Array | None  # OpenCV's coefficients
    may_be_cropped: bool


def is_version_1_document(document: CameraDocument) -> bool:
    """Return whether `document` has the keys of the `camera.json` that Posedeck writes."""
    return document.entries.get("depth_unit_m") is not None and "cx" in document.entries


def describe_camera(document: CameraDocument, is_rectified: bool) -> CameraDescription:
    """Return the lens of images that may already be rectified. Raise `InputError` if it is invalid."""
    path = document.source
    fields = {
        name: entry[1]
        for name in ("fx", "fy", "cx", "cy", "width", "height")
        if (entry := document.find_entry(name))[0]
    }
    distortion = None
    if not is_version_1_document(document):  # Version 1 images are undistorted.
        distortion = _parse_distortion(document)
    elif (version := document.entries.get("version")) not in (None, "1", "2"):  # YAML scalars are strings.
        fields["version"] = version
    if "fx" not in fields and "fy" not in fields:
        # ROS rectifies an image to the projection matrix P, whose focal length differs from that of K.
        has_projection = is_rectified and distortion is not None and document.find_entry("projection")[0]
        fields |= _parse_camera_matrix(
            path, *document.find_entry("projection" if has_projection else "matrix")
        )
    pinhole = validate_content(path, PinholeParameters, fields)
    return CameraDescription(path, pinhole, None if is_rectified else distortion, document.is_per_frame)


def _parse_camera_matrix(path: Path, key: str, content: object) -> dict[str, float]:
    numbers = convert_to_numbers(path, key, content)
    if len(numbers) == 4:
        return dict(zip(("fx", "fy", "cx", "cy"), numbers.tolist(), strict=True))
    if len(numbers) in (9, 12, 16):
        K = numbers.reshape(-1, 3 if len(numbers) == 9 else 4)[:3, :3]
        K = K.T if K[2, :2].any() else K  # Open3D and MATLAB write it column by column.
        if np.allclose(K[[1, 2, 2, 2], [0, 0, 1, 2]], (0, 0, 0, 1)) and abs(K[0, 1]) <= 0.002 * K[0, 0]:
            return {"fx": K[0, 0], "fy": K[1, 1], "cx": K[0, 2], "cy": K[1, 2]}
    raise InputError(
        f"{path}: the camera matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], got {numbers.tolist()}."
    )


def _parse_distortion(document: CameraDocument) -> Array | None:
    path = document.source
    key, content = document.find_entry("distortion")
    if not (isinstance(content, list) or (isinstance(content, Mapping) and "data" in content)):
        entries = content if isinstance(content, Mapping) else document.entries
        key = "k1 to k6, p1 and p2"
        content = [entries.get(name, 0) for name in _COEFFICIENT_KEYS]
    coefficients = convert_to_numbers(path, key, content)
    model = str(document.find_entry("model")[1])
    if _UNSUPPORTED_MODEL_PATTERN.search(model) or (
        coefficients.any() and len(coefficients) not in (4, 5, 8, 12, 14)
    ):
        raise InputError(f"{path}: the lens model {model[:40]!r} is not supported. Rectify the images first.")
    return coefficients if coefficients.any() else None

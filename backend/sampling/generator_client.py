"""HTTP client of a learned grasp generator: points and a mask in, scored poses out."""

import http.client
import json
import urllib.request
from typing import Annotated, Self

import numpy as np
from pydantic import ConfigDict, Field, ValidationError, model_validator

from backend.common.serialization import Array
from backend.config.base import Meters, StrictModel
from backend.config.cell import GraspGeneratorConfig
from backend.domain.selection import Selection
from backend.perception.point_cloud import compute_box_mask, compute_proximity_mask
from backend.robot.model import RobotModel

PROTOCOL_VERSION = 1
MAX_POINT_COUNT = 20_000
MAX_RESPONSE_BYTES = 4_000_000

_SCENE_MARGIN_M = 0.2  # around the target
_TARGET_MATCH_DISTANCE_M = 0.004  # nearer scene points are the target itself
_ROTATION_TOLERANCE = 0.01

type _MatrixRow = tuple[Meters, Meters, Meters, Meters]


class GeneratorError(Exception):
    """The grasp generator is unreachable, or its response is invalid."""


class GeneratedGrasp(StrictModel):
    """One element of `grasps` in a response."""

    model_config = ConfigDict(extra="ignore")

    T_base_tcp: tuple[_MatrixRow, _MatrixRow, _MatrixRow, _MatrixRow]
    score: Annotated[float, Field(ge=0, le=1)]
    width_m: Annotated[float, Field(gt=0, le=1)] | None = None  # on approach; None: fully open

    @model_validator(mode="after")
    def _validate_rigid_pose(self) -> Self:
        T = np.array(self.T_base_tcp)
        R = T[:3, :3]
        is_rotation = np.allclose(R @ R.T, np.eye(3), atol=_ROTATION_TOLERANCE) and np.linalg.det(R) > 0
        if not is_rotation or not np.allclose(T[3], (0, 0, 0, 1)):
            raise ValueError("T_base_tcp must be a rigid transform in rows, with the last row 0, 0, 0, 1")
        return self


class _GeneratorResponse(StrictModel):
    model_config = ConfigDict(extra="ignore")

    grasps: tuple[GeneratedGrasp, ...]


def request_grasps(
    config: GraspGeneratorConfig, robot: RobotModel, selection: Selection, scene_points: Array
) -> tuple[GeneratedGrasp, ...]:
    """Send `selection` and the (N, 3) `scene_points` around it to the service, or raise `GeneratorError`."""
    body = json.dumps(_build_request(robot, selection, scene_points), separators=(",", ":")).encode()
    request = urllib.request.Request(config.url, body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=config.timeout_s) as response:
            content = response.read(MAX_RESPONSE_BYTES + 1)
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        raise GeneratorError(f"The grasp generator at {config.url} failed: {error}.") from error
    if len(content) > MAX_RESPONSE_BYTES:
        raise GeneratorError(f"The grasp generator at {config.url} sent over {MAX_RESPONSE_BYTES:,} bytes.")
    try:
        return _GeneratorResponse.model_validate_json(content).grasps
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"])) or "the body"
        raise GeneratorError(
            f"The grasp generator at {config.url} sent an invalid response: {location}: {detail['msg']}."
        ) from error


def _build_request(robot: RobotModel, selection: Selection, scene_points: Array) -> dict[str, object]:
    target_points = _limit_count(selection.points, MAX_POINT_COUNT // 2)
    min_corner, max_corner = target_points.min(axis=0), target_points.max(axis=0)
    scene_points = scene_points[
        compute_box_mask(scene_points, min_corner - _SCENE_MARGIN_M, max_corner + _SCENE_MARGIN_M)
    ]
    scene_points = scene_points[
        ~compute_proximity_mask(scene_points, target_points, _TARGET_MATCH_DISTANCE_M)
    ]
    scene_points = _limit_count(scene_points, MAX_POINT_COUNT - len(target_points))
    return {
        "version": PROTOCOL_VERSION,
        "points": np.concatenate([target_points, scene_points], dtype=float).round(4).tolist(),
        "mask": [True] * len(target_points) + [False] * len(scene_points),
        "T_base_camera": selection.depth_crops[0].T_base_camera.tolist() if selection.depth_crops else None,
        "table_z_m": robot.cell.table_z_m,
        "max_width_m": robot.gripper.max_width_m,
    }


def _limit_count(points: Array, max_count: int) -> Array:
    return points[np.linspace(0, len(points) - 1, min(len(points), max_count), dtype=int)]

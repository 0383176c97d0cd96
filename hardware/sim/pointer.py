"""Ground-truth steps and pixels for `--agent pointer`. Reveals only an action and a pixel on each target."""

import functools
from collections import Counter
from collections.abc import Callable

import numpy as np

from backend.common.geometry import invert_transform, normalize_vector, transform_points
from backend.common.serialization import Array
from backend.devices.protocols import CellDevices
from backend.devices.sensor_data import Observation, RgbdFrame
from backend.domain.pointer import PointedStep, PointerTarget
from backend.domain.selection import ImageClick
from hardware.ipc.arm_server import HostedDevices
from hardware.sim.ground_truth import GroundTruth, compute_edge_distances_px
from hardware.sim.realtime.devices import RealtimeWorld
from hardware.sim.task_step import AttemptCounts, PixelTarget, TaskStep

_SUFFICIENT_INSET_M = 0.02
_CENTER_DISTANCE_WEIGHT = 0.25
_ROBOT_MARGIN_FACTOR = 3  # Margin from the robot's outline, relative to other edges.
_SUFFICIENT_POSITION_INSET_M = 0.006
_HEIGHT_WEIGHT = 0.4  # The floor of a compartment may be hidden, and then its inner wall serves.
_MAX_POSITION_ERROR_M = 0.04
_DARK_RADIUS_PX = 5
_MIN_DARK_FRACTION = 0.7
_MIN_HOLE_DISTANCE_PX = 2  # Segmentation ignores an isolated depth value.


class SimulatorPointer:
    """The `Pointer` of one episode in a simulated cell."""

    def __init__(self, devices: CellDevices) -> None:
        self._devices = devices
        self._selected_step: TaskStep | None = None
        self._attempt_counts: Counter[tuple[str, ...]] = Counter()

    @functools.cached_property
    def has_steps(self) -> bool:
        """Whether the loaded task is from an external benchmark, whose goals determine its steps."""
        return self._call_in_simulator(_is_benchmark_task)

    def select_step(self) -> PointedStep | None:
        """Select the step to which later pixels refer. Return None if the task is achieved."""
        self._selected_step = step = self._call_in_simulator(_find_next_step, self._attempt_counts)
        if step is None:
            return None
        self._attempt_counts[step.key] += 1
        return step.description

    def select_pixel(self, target: PointerTarget, observation: Observation) -> ImageClick | None:
        """Return a pixel on `target`, or None if it is occluded or no goal remains."""
        return self._call_in_simulator(_select_pixel, self._selected_step, target, observation)

    def _call_in_simulator[Result, *Arguments](
        self, function: Callable[[HostedDevices, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        if isinstance(self._devices.simulator, RealtimeWorld):
            return self._devices.simulator.process_client.call_remote(function, *arguments)
        return function(self._devices, *arguments)


def _get_ground_truth(devices: HostedDevices) -> GroundTruth:
    assert isinstance(devices, CellDevices)
    return GroundTruth(devices)


def _is_benchmark_task(devices: HostedDevices) -> bool:
    return _get_ground_truth(devices).task.benchmark_task is not None


def _find_next_step(devices: HostedDevices, attempt_counts: AttemptCounts) -> TaskStep | None:
    return _get_ground_truth(devices).find_next_step(attempt_counts)


def _select_pixel(
    devices: HostedDevices, step: TaskStep | None, target_type: PointerTarget, observation: Observation
) -> ImageClick | None:
    ground_truth = _get_ground_truth(devices)
    step = step or ground_truth.find_next_step({})
    if step is None or (target := step.destination if target_type == "destination" else step.object) is None:
        return None
    if opening_click := _find_dark_opening_click(ground_truth, observation, target):
        return opening_click
    scored_clicks: list[tuple[float, ImageClick]] = []
    for frame in observation.frames:
        v, u, scores_m = _score_pixels(ground_truth, frame, step, target)
        if np.isfinite(scores_m).any():
            index = scores_m.argmax()
            scored_clicks.append((scores_m[index], ImageClick(frame.camera, int(u[index]), int(v[index]))))
    scored_clicks.sort(key=lambda scored_click: -scored_click[0])
    # A repeated step takes the next camera, which may segment the object differently.
    rank = step.description.failure_count if target.position_m is None else 0
    return scored_clicks[rank % len(scored_clicks)][1] if scored_clicks else None


def _find_dark_opening_click(
    ground_truth: GroundTruth, observation: Observation, target: PixelTarget
) -> ImageClick | None:
    """Return the pixel at the opening of `target` in the steepest view that has no depth there, or None."""
    if target.opening_m is None or target.body_name is None:
        return None
    clicks_by_slope: dict[float, ImageClick] = {}
    for frame in observation.frames:
        assert frame.T_base_camera is not None
        pixel = frame.intrinsics.project_points(
            transform_points(invert_transform(frame.T_base_camera), target.opening_m)
        )
        if not ((pixel >= 0) & (pixel < frame.depth.shape[::-1])).all():
            continue
        u, v = pixel.astype(int).tolist()
        is_dark = ground_truth.render_object_mask(target.body_name, frame.camera) & (frame.depth == 0)
        window = np.s_[
            max(v - _DARK_RADIUS_PX, 0) : v + _DARK_RADIUS_PX,
            max(u - _DARK_RADIUS_PX, 0) : u + _DARK_RADIUS_PX,
        ]
        if is_dark[v, u] and is_dark[window].mean() > _MIN_DARK_FRACTION:
            slope = normalize_vector(target.opening_m - frame.T_base_camera[:3, 3])[2]
            clicks_by_slope[slope] = ImageClick(frame.camera, u, v)
    return clicks_by_slope[min(clicks_by_slope)] if clicks_by_slope else None


def _score_pixels(
    ground_truth: GroundTruth, frame: RgbdFrame, step: TaskStep, target: PixelTarget
) -> tuple[Array, Array, Array]:
    """Return the rows, columns and scores of the pixels of `target`.

    A pixel scores higher far from edges, depth holes and the robot, and near the target's position or center.
    """
    assert frame.T_base_camera is not None
    assert step.object.body_name is not None
    is_destination = target is step.destination
    occluder_mask = ground_truth.render_robot_mask(frame.camera)
    if is_destination:
        occluder_mask |= ground_truth.render_object_mask(step.object.body_name, frame.camera)
    mask = (
        ~occluder_mask
        if target.body_name is None
        else ground_truth.render_object_mask(target.body_name, frame.camera)
    )
    v, u = np.nonzero(mask & (compute_edge_distances_px(frame.depth > 0) > _MIN_HOLE_DISTANCE_PX))
    inset_px = np.minimum(
        compute_edge_distances_px(mask & (frame.depth > 0)),
        compute_edge_distances_px(~occluder_mask | mask) / _ROBOT_MARGIN_FACTOR,
    )[v, u]
    insets_m = inset_px * frame.depth_m[v, u] / frame.intrinsics.fx
    points = transform_points(
        frame.T_base_camera, frame.intrinsics.deproject_pixels(u, v, frame.depth_m[v, u])
    )
    if target.position_m is not None:
        weights = (1, 1, _HEIGHT_WEIGHT if step.description.relation == "in" else 1)
        distances_m = np.linalg.norm((points - target.position_m) * weights, axis=1)
        scores_m = np.minimum(insets_m, _SUFFICIENT_POSITION_INSET_M) - distances_m
        return v, u, np.where(distances_m < _MAX_POSITION_ERROR_M, scores_m, -np.inf)
    if is_destination and target.body_name:
        vertices_xy = ground_truth.get_object_vertices(target.body_name)[:, :2]
        if len(vertices_xy):  # Empty for a body that only groups other bodies.
            center_m = (vertices_xy.min(axis=0) + vertices_xy.max(axis=0)) / 2
            distances_m = np.linalg.norm(points[:, :2] - center_m, axis=1)
            return v, u, np.minimum(insets_m, _SUFFICIENT_INSET_M) - _CENTER_DISTANCE_WEIGHT * distances_m
    return v, u, insets_m

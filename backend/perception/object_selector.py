"""Selects objects in an observation by click or text, fusing all cameras that see them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from backend.collision.self_filter import AttachedObjects
from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import Observation, RgbdFrame
from backend.domain.selection import DrawnShape, ImageClick, Selection
from backend.perception import vision_models
from backend.perception.objects.drawn_shapes import (
    create_shape_selection,
    find_shape_at_pixel,
)
from backend.perception.objects.fusion import CellsByCamera, fuse_views
from backend.perception.objects.listing import MIN_OBJECT_CELLS, find_objects
from backend.perception.objects.payload import add_payload
from backend.perception.objects.single_object import fuse_single_object
from backend.perception.point_cloud import compute_proximity_mask
from backend.perception.segmentation.dark_openings import find_dark_opening
from backend.perception.segmentation.frame_segmentation import INVALID_LABEL, SUPPORT_LABEL, FrameSegmentation
from backend.perception.segmentation.robot_pixels import compute_robot_pixel_mask
from backend.perception.selection_builder import CameraSegment, build_selection, estimate_point_and_normal
from backend.robot.model import RobotModel

MAX_CLICKS = 32
MAX_OBJECTS = 64

_SURFACE_PATCH_RADIUS_M = 0.02  # selected by a click on the table
_MIN_DETECTION_SCORE = 0.03


class ObjectSelector:
    """Creates selections from one observation. Each frame is segmented on first use and cached."""

    def __init__(
        self,
        robot: RobotModel,
        observation: Observation,
        attached_objects: AttachedObjects | None = None,
        shapes: Sequence[DrawnShape] = (),
        support_z_m: float | None = None,
    ) -> None:
        """`support_z_m` is the height of a shelf or floor that takes the place of the table."""
        self._support_z_m = support_z_m
        self.robot = robot
        self.observation = observation
        self.attached_objects = attached_objects or {}
        self._target_shapes = [shape for shape in shapes if shape.role == "target"]
        self._segmentations: dict[str, FrameSegmentation] = {}

    def get_segmentation(self, camera: str) -> FrameSegmentation:
        """Return the cached segmentation of `camera`. Raises `RefusedError` if it is not calibrated."""
        if camera not in self._segmentations:
            frame = self._get_calibrated_frame(camera)
            robot_pixels = compute_robot_pixel_mask(self.robot, frame, self.attached_objects)
            table_z_m = self.robot.cell.table_z_m if self._support_z_m is None else self._support_z_m
            self._segmentations[camera] = FrameSegmentation(frame, robot_pixels, table_z_m)
        return self._segmentations[camera]

    def get_surface_point(self, click: ImageClick) -> tuple[Array, Array]:
        """Return the surface point at `click` and its outward normal, in the base frame."""
        if hit := find_shape_at_pixel(self._target_shapes, self._get_clicked_frame(click), click):
            return hit[1:]
        return estimate_point_and_normal(self.get_segmentation(click.camera), self._get_clicked_cell(click))

    def select_by_clicks(
        self, selection_id: str, clicks: Sequence[ImageClick], use_model: bool = False
    ) -> Selection:
        """Select the object at the first click. Later clicks add or remove parts.

        `use_model` takes the mask from the optional segmentation model.
        """
        if not 0 < len(clicks) <= MAX_CLICKS or not clicks[0].is_positive:
            raise make_refused_error(
                RefusalCode.BAD_CLICKS,
                f"A selection takes 1 to {MAX_CLICKS} clicks, the first on the object.",
            )
        first_click = clicks[0]
        if hit := find_shape_at_pixel(self._target_shapes, self._get_clicked_frame(first_click), first_click):
            return create_shape_selection(selection_id, hit[0], self.observation, first_click)
        segmentation = self.get_segmentation(first_click.camera)
        if len(clicks) == 1 and (compartment := self._select_dark_compartment(selection_id, first_click)):
            return compartment
        cell = self._get_clicked_cell(first_click)
        if self._support_z_m is None and (level_z_m := segmentation.find_other_support(cell)) is not None:
            selector = ObjectSelector(
                self.robot, self.observation, self.attached_objects, support_z_m=level_z_m
            )
            return selector.select_by_clicks(selection_id, clicks, use_model)
        if use_model:
            camera_clicks = [click for click in clicks if click.camera == first_click.camera]
            return self._select_by_mask(
                selection_id, clicks, vision_models.predict_mask(segmentation.frame.color, camera_clicks)
            )
        if segmentation.labels[cell] == SUPPORT_LABEL and len(clicks) == 1:
            support_cells = np.flatnonzero(segmentation.labels == SUPPORT_LABEL)
            patch_cells = support_cells[
                np.sum((segmentation.points[support_cells] - segmentation.points[cell]) ** 2, axis=1)
                < _SURFACE_PATCH_RADIUS_M**2
            ]
            return self._create_selection(
                selection_id, clicks, {first_click.camera: patch_cells}, is_surface=True
            )
        if len(clicks) == 1:
            return self._create_selection(
                selection_id,
                clicks,
                fuse_single_object(
                    self.get_all_segmentations(),
                    first_click.camera,
                    segmentation.get_object_cells(cell),
                    cell,
                ),
            )
        return self._create_selection(
            selection_id, clicks, fuse_views(self.get_all_segmentations(), self._resolve_clicks(clicks))
        )

    def list_objects(self, generate_id: Callable[[], str]) -> tuple[Selection, ...]:
        """Return the drawn target shapes, then all objects in the workspace, largest first."""
        return tuple(dataclasses.replace(selection, id=generate_id()) for selection in self._listed_objects)

    @functools.cached_property
    def _listed_objects(self) -> tuple[Selection, ...]:
        selections = [create_shape_selection("", shape, self.observation) for shape in self._target_shapes]
        # A capture without a robot has no workspace.
        workspace = None if self.observation.arm is None else self.robot.cell.combined_tcp_bounds
        objects = find_objects(
            self.get_all_segmentations(), workspace, self._target_shapes, MAX_OBJECTS - len(selections)
        )
        selections += [self._create_selection("", [click], cells) for click, cells in objects]
        return tuple(selections)

    def select_by_text(self, selection_id: str, text: str) -> Selection:
        """Select the object that best matches `text`, using the optional vision models."""
        if not 0 < len(text.strip()) <= vision_models.MAX_QUERY_LENGTH:
            raise make_refused_error(
                RefusalCode.BAD_QUERY, f"Name the object in 1 to {vision_models.MAX_QUERY_LENGTH} characters."
            )
        frames = [frame for frame in self.observation.frames if frame.T_base_camera is not None]
        if not frames:
            raise make_refused_error(RefusalCode.NO_CAMERA, "No calibrated camera has a fresh image.")
        detections = [(*vision_models.detect_objects(frame.color, text.strip()), frame) for frame in frames]
        boxes, scores, frame = max(detections, key=lambda detection: detection[1][0])
        if scores[0] < _MIN_DETECTION_SCORE:
            cause = f"No object matches {text!r}: the best score is {scores[0]:.3f}."
            raise make_refused_error(RefusalCode.NOT_FOUND, cause, "Use other words, or click the object.")
        mask = vision_models.predict_mask(frame.color, box=boxes[0])
        segmentation = self.get_segmentation(frame.camera)
        click = ImageClick(
            frame.camera, *segmentation.compute_innermost_pixel(self._get_cells_in_mask(frame.camera, mask))
        )
        return self._select_by_mask(selection_id, [click], mask)

    def get_all_segmentations(self) -> dict[str, FrameSegmentation]:
        """Return the segmentation of each calibrated camera."""
        frames = self.observation.frames
        return {
            frame.camera: self.get_segmentation(frame.camera)
            for frame in frames
            if frame.T_base_camera is not None
        }

    def _select_dark_compartment(self, selection_id: str, click: ImageClick) -> Selection | None:
        """Select the object whose rim encloses a dark pixel without depth, or return None."""
        segmentation = self.get_segmentation(click.camera)
        if (opening := find_dark_opening(segmentation, click.u, click.v)) is None:
            return None
        rim_click = ImageClick(click.camera, *opening.rim_pixel)
        selection = self.select_by_clicks(selection_id, [rim_click])
        return opening.move_click_to_floor(selection)

    def _get_calibrated_frame(self, camera: str) -> RgbdFrame:
        frame = self.observation.get_frame(camera)
        if frame.T_base_camera is None:
            raise make_refused_error(
                RefusalCode.NOT_CALIBRATED, f"{camera} is not calibrated.", "Run `posedeck calibrate`."
            )
        return frame

    def _get_clicked_frame(self, click: ImageClick) -> RgbdFrame:
        frame = self._get_calibrated_frame(click.camera)
        height, width = frame.depth.shape
        if not (0 <= click.u < width and 0 <= click.v < height):
            raise make_refused_error(
                RefusalCode.OUTSIDE_IMAGE, f"{_format_click(click)} is outside its {width}×{height} image."
            )
        return frame

    def _get_clicked_cell(self, click: ImageClick) -> int:
        self._get_clicked_frame(click)
        segmentation = self.get_segmentation(click.camera)
        if segmentation.ignored_mask[click.v, click.u]:
            occluder_name = "the robot or the attached object" if self.attached_objects else "the robot"
            raise make_refused_error(
                RefusalCode.ON_ROBOT,
                f"{_format_click(click)} is on {occluder_name}.",
                "Use another pixel or camera.",
            )
        if (cell := segmentation.find_cell_at(click.u, click.v)) is None:
            raise make_refused_error(
                RefusalCode.NO_DEPTH,
                f"{_format_click(click)} has no usable depth: "
                "the surface is transparent, glossy or out of range.",
                "Click another part of it, use another camera, or draw a box or cylinder there.",
            )
        return cell

    def _resolve_clicks(self, clicks: Sequence[ImageClick]) -> CellsByCamera:
        """Return the cells that clicks select in each camera that has a click."""
        cells: CellsByCamera = {}
        for camera in dict.fromkeys(click.camera for click in clicks):
            segmentation = self.get_segmentation(camera)
            clicked_cells = [
                (click, self._get_clicked_cell(click)) for click in clicks if click.camera == camera
            ]
            for click, cell in clicked_cells:
                if click.is_positive and segmentation.labels[cell] == SUPPORT_LABEL:
                    cause = f"{_format_click(click)} is on the table, which cannot be part of an object."
                    raise make_refused_error(
                        RefusalCode.ON_TABLE, cause, "Click on the object, or begin a new selection."
                    )
            included_cells = np.array([cell for click, cell in clicked_cells if click.is_positive], int)
            excluded_cells = np.array([cell for click, cell in clicked_cells if not click.is_positive], int)
            fused_cells = (
                fuse_views(self.get_all_segmentations(), cells).get(camera, included_cells[:0])
                if cells
                else included_cells[:0]
            )
            selected_cells = np.unique(
                np.concatenate(
                    [fused_cells, *(segmentation.get_object_cells(cell) for cell in included_cells)]
                )
            )
            if np.isin(excluded_cells, selected_cells).any():
                if not len(included_cells):
                    included_cells = self._find_anchor_cell(segmentation, selected_cells, clicks[0])
                removed_cells = segmentation.resegment_with_constraints(excluded_cells, included_cells)
                selected_cells = np.setdiff1d(selected_cells, removed_cells)
                cells = {
                    other_camera: other_cells[
                        ~compute_proximity_mask(
                            self.get_segmentation(other_camera).points[other_cells],
                            segmentation.points[removed_cells],
                            0.003,
                        )
                    ]
                    for other_camera, other_cells in cells.items()
                }
            cells[camera] = selected_cells
        return {camera: camera_cells for camera, camera_cells in cells.items() if len(camera_cells)}

    def _find_anchor_cell(self, segmentation: FrameSegmentation, cells: Array, click: ImageClick) -> Array:
        """Return, as a one-element array, the cell nearest to the point at another camera's click."""
        distances_m = np.linalg.norm(segmentation.points[cells] - self.get_surface_point(click)[0], axis=1)
        return cells[[distances_m.argmin()]]

    def _get_cells_in_mask(self, camera: str, mask: Array) -> Array:
        """Return the cells under a model's mask, excluding the background at its boundary."""
        segmentation = self.get_segmentation(camera)
        height, width = segmentation.surface.range_m.shape
        cell_size_px = segmentation.surface.cell_size_px
        cells = np.flatnonzero(
            mask[: height * cell_size_px : cell_size_px, : width * cell_size_px : cell_size_px].ravel()
            & segmentation.is_reliable
        )
        labels = segmentation.labels[cells]
        label_counts = np.bincount(labels, None, SUPPORT_LABEL + 1)
        coverage = label_counts / np.maximum(np.bincount(segmentation.labels), 1)[: len(label_counts)]
        cells = cells[
            ((label_counts > 0.15 * len(cells)) | (coverage > 0.5))[labels] & (labels != INVALID_LABEL)
        ]
        if len(cells) < MIN_OBJECT_CELLS:
            raise make_refused_error(
                RefusalCode.NO_DEPTH, "The model's mask contains no usable depth.", "Draw a shape there."
            )
        return cells

    def _select_by_mask(self, selection_id: str, clicks: Sequence[ImageClick], mask: Array) -> Selection:
        camera = clicks[0].camera
        return self._create_selection(
            selection_id,
            clicks,
            fuse_views(self.get_all_segmentations(), {camera: self._get_cells_in_mask(camera, mask)}),
        )

    def _create_selection(
        self, selection_id: str, clicks: Sequence[ImageClick], cells: CellsByCamera, is_surface: bool = False
    ) -> Selection:
        segments = {camera: CameraSegment(self.get_segmentation(camera), cells[camera]) for camera in cells}
        reliable_cell_count = sum(len(segment.reliable_cells) for segment in segments.values())
        if reliable_cell_count < MIN_OBJECT_CELLS or clicks[0].camera not in cells:
            raise make_refused_error(
                RefusalCode.NO_DEPTH,
                f"{_format_click(clicks[0])} selects too few depth readings.",
                "Click nearer the center of the object, or draw a shape there.",
            )
        clicked_cell = self._get_clicked_cell(clicks[0])
        selection = build_selection(
            selection_id,
            self.observation.id,
            clicks,
            segments,
            clicked_cell,
            is_surface,
            self.observation.frames,
        )
        if is_surface:
            return selection
        return add_payload(selection, self.get_all_segmentations(), cells)


def _format_click(click: ImageClick) -> str:
    return f"Pixel ({click.u}, {click.v}) of {click.camera}"

"""Handles that move and resize the cell dialog's boxes in the 3D view."""

from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF

from backend.common.serialization import Array
from widgets.state.box_draft import BoxDraftState, DraftBox
from widgets.viewport.camera import ViewCamera
from widgets.viewport.gizmo import compute_axis_drag, is_axis_draggable
from widgets.viewport.overlay import BOX_COLOR_TOKENS
from widgets.viewport.overlay_painter import OverlayPainter

_HIT_RADIUS_PX = 10
_MIN_SIZE_M = 0.005
_AXES = np.eye(3)


class BoxHandle(NamedTuple):
    """The center of a box, which moves it horizontally, or the center of a face, which moves that face."""

    box_index: int
    position_m: Array
    axis_index: int | None = None  # None for the center
    is_upper_face: bool = False


def build_box_handles(box_draft: BoxDraftState, view_camera: ViewCamera) -> list[BoxHandle]:
    """Return the faces of the selected box that can be dragged from `view_camera`, and every center."""
    handles = []
    for index, box in box_draft.boxes.items():
        center_m = np.add(box.min_m, box.max_m) / 2
        handles.append(BoxHandle(index, center_m))
        for axis_index in range(3) if index == box_draft.selected_index else ():
            for is_upper_face, corner_m in ((False, box.min_m), (True, box.max_m)):
                position_m = np.where(_AXES[axis_index], corner_m, center_m)
                if is_axis_draggable(_AXES[axis_index], position_m, view_camera):
                    handles.append(BoxHandle(index, position_m, axis_index, is_upper_face))
    return handles


def find_box_handle(box_draft: BoxDraftState, view_camera: ViewCamera, position: QPointF) -> BoxHandle | None:
    """Return the nearest handle within the hit radius of `position`, or None."""

    def compute_distance(handle: BoxHandle) -> float:
        return float(np.linalg.norm(view_camera.project_points(handle.position_m) - position.toTuple()))

    handles = build_box_handles(box_draft, view_camera)
    near_handles = [handle for handle in handles if compute_distance(handle) < _HIT_RADIUS_PX]
    return min(near_handles, key=compute_distance, default=None)


def draw_box_handles(overlay_painter: OverlayPainter, box_draft: BoxDraftState) -> None:
    """Draw each face handle in the color of its axis, and each center as a ring."""
    for handle in build_box_handles(box_draft, overlay_painter.view_camera):
        is_center = handle.axis_index is None
        role = box_draft.boxes[handle.box_index].role
        color_token = BOX_COLOR_TOKENS[role] if handle.axis_index is None else "xyz"[handle.axis_index]
        overlay_painter.draw_point(
            handle.position_m, overlay_painter.get_theme_color(color_token), 6, is_center
        )


class BoxDrag:
    """One drag of `handle`, which starts at `start_position`."""

    def __init__(self, box_draft: BoxDraftState, handle: BoxHandle, start_position: QPointF) -> None:
        self._box_draft = box_draft
        self._handle = handle
        self._start_position = start_position
        self._start_box = box_draft.boxes[handle.box_index]

    def select_box(self) -> None:
        """Make the dragged box the selected one."""
        self._box_draft.set_boxes(self._box_draft.boxes, self._handle.box_index)

    def update_drag(self, view_camera: ViewCamera, position: QPointF) -> None:
        """Move the handle to the pointer's `position`, in steps of 1 mm."""
        index = self._handle.box_index
        if index in self._box_draft.boxes and (box := self._compute_box(view_camera, position)):
            self._box_draft.set_boxes({**self._box_draft.boxes, index: box}, index)

    def _compute_box(self, view_camera: ViewCamera, position: QPointF) -> DraftBox | None:
        handle = self._handle
        corners_m = np.array([self._start_box.min_m, self._start_box.max_m])
        if (axis_index := handle.axis_index) is None:
            points_m = view_camera.intersect_drag(self._start_position, position, handle.position_m, _AXES[2])
            if points_m is None:
                return None
            corners_m += (points_m[1] - points_m[0]).round(3)
        else:
            distance_m = compute_axis_drag(
                _AXES[axis_index], handle.position_m, view_camera, self._start_position, position
            )
            if distance_m is None:
                return None
            sign = 1 if handle.is_upper_face else -1
            max_shrinkage_m = max(np.ptp(corners_m[:, axis_index]) - _MIN_SIZE_M, 0.0)
            growth_m = max(sign * round(distance_m, 3), -max_shrinkage_m)
            corners_m[int(handle.is_upper_face), axis_index] += sign * growth_m
        min_m, max_m = map(tuple, corners_m.round(7).tolist())
        return self._start_box._replace(min_m=min_m, max_m=max_m)

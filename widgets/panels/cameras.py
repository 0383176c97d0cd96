"""The tiled camera views. Clicking a camera's name enlarges it; a second click hides the others."""

import itertools

import numpy as np
from PySide6.QtCore import QRect, QRectF, Signal
from PySide6.QtGui import QPainter, QPaintEvent, QResizeEvent

from widgets.common.components import Panel, Throttle, draw_placeholder_text, fit_rect
from widgets.panels.camera_view import CameraView
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

_GAP_PX = 3


class CamerasPanel(Panel):
    """Panel with one `CameraView` for each camera."""

    shape_drawn = Signal(object)  # Carries the shape.

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self.setMinimumSize(200, 150)
        self.camera_views: dict[str, CameraView] = {}
        self._primary_camera: str | None = None
        self._is_single_view = False
        self._aspect_ratio = 4 / 3
        self.subscribe(StateTopic.CELL | StateTopic.FRAMES, self._update_frames)
        self.subscribe(
            StateTopic.SCENE | StateTopic.STATUS | StateTopic.CONTROLS | StateTopic.BOX_DRAFT,
            self._invalidate_views,
        )
        self.subscribe_after_card(Throttle(self, 60, self._invalidate_views).request_run)
        self.subscribe(StateTopic.POINTER, self._repaint_views)

    def enlarge_next_camera(self) -> None:
        """Make the next camera the primary, enlarged view."""
        camera_names = list(self.camera_views)
        if camera_names:
            self._primary_camera = camera_names[
                (camera_names.index(self._primary_camera or camera_names[0]) + 1) % len(camera_names)
            ]
            self._arrange_views()

    def toggle_single_view(self) -> None:
        """Toggle between the primary camera alone and all cameras."""
        if self.camera_views:
            self._enlarge_camera(self._get_ordered_views()[0].camera_name)

    def _update_frames(self) -> None:
        state = self.state
        configured_cameras = (
            state.cell_status.cell.cameras if state.cell_status.cell and state.cell_status.has_robot else ()
        )
        for camera_name in (*configured_cameras, *state.scene.frames):
            if camera_name not in self.camera_views:
                view = self.camera_views[camera_name] = CameraView(self, state, camera_name)
                view.name_clicked.connect(lambda camera_name=camera_name: self._enlarge_camera(camera_name))
                view.shape_drawn.connect(self.shape_drawn)
                self._arrange_views()
        for camera_name, view in self.camera_views.items():
            view.show_frame(state.scene.frames.get(camera_name))
        if first_frame := next((view.frame for view in self.camera_views.values() if view.frame), None):
            previous_aspect_ratio = self._aspect_ratio
            self._aspect_ratio = first_frame.color.shape[1] / first_frame.color.shape[0]
            if previous_aspect_ratio != self._aspect_ratio:
                self._arrange_views()

    def _invalidate_views(self) -> None:
        for view in self.camera_views.values():
            view.invalidate_images()

    def _repaint_views(self) -> None:
        for view in self.camera_views.values():
            view.update()

    def _enlarge_camera(self, camera_name: str) -> None:
        self._is_single_view = (
            not self._is_single_view and camera_name == self._get_ordered_views()[0].camera_name
        )
        self._primary_camera = camera_name
        self._arrange_views()

    def _get_ordered_views(self) -> list[CameraView]:
        return sorted(self.camera_views.values(), key=lambda view: view.camera_name != self._primary_camera)

    def _arrange_views(self) -> None:
        tile_rects = compute_tile_rects(
            1 if self._is_single_view else len(self.camera_views), self._aspect_ratio, QRectF(self.rect())
        )
        for view, rect in itertools.zip_longest(self._get_ordered_views(), tile_rects):
            view.setVisible(rect is not None)
            if rect is not None:
                view.setGeometry(rect)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange_views()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.camera_views:
            with QPainter(self) as painter:
                no_cameras_hint = "This cell has no cameras. Add them under File ▸ Cell setup."
                draw_placeholder_text(
                    painter,
                    QRectF(self.rect()),
                    no_cameras_hint if self.state.cell_status.cell else "Starting the cell…",
                )


def compute_tile_rects(tile_count: int, aspect_ratio: float, bounds: QRectF) -> list[QRect]:
    """Return the tile layout with the largest image area in `bounds`.

    The candidates are uniform grids, and one large tile with the others below or beside it.
    """
    # Each layout has one (left, top, span) row for each tile, in grid cells.
    layouts = [
        np.array([(index % columns_per_row, index // columns_per_row, 1) for index in range(tile_count)])
        for columns_per_row in range(1, tile_count + 1)
    ]
    if tile_count > 2:
        primary_above_layout = np.array(
            [(0, 0, tile_count - 1)] + [(index, tile_count - 1, 1) for index in range(tile_count - 1)]
        )
        layouts += [primary_above_layout, primary_above_layout[:, [1, 0, 2]]]
    best_rects: list[QRect] = []
    for layout in layouts:
        column_count, row_count = (layout[:, :2] + layout[:, 2:]).max(axis=0)
        grid_rect = fit_rect(column_count * aspect_ratio, row_count, bounds)
        width = grid_rect.width() / column_count
        height = grid_rect.height() / row_count
        rects = [
            QRectF(grid_rect.left() + x * width, grid_rect.top() + y * height, span * width, span * height)
            .toRect()
            .adjusted(0, 0, -_GAP_PX, -round(_GAP_PX / aspect_ratio))
            .translated(1, 1)
            for x, y, span in layout.tolist()
        ]
        best_rects = max(best_rects, rects, key=_score_layout)
    return best_rects or [QRect()] * tile_count


def _score_layout(rects: list[QRect]) -> int:
    """Return the total area, with the primary tile counted twice because the operator clicks in it."""
    return sum(rect.width() * rect.height() for rect in (*rects, *rects[:1]))

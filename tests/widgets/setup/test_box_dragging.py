"""Dragging the cell dialog's boxes in the 3D view."""

import numpy as np
import pytest
from PySide6.QtCore import QPointF
from PySide6.QtWidgets import QMessageBox

from app.gui.cell_setup_launcher import open_cell_dialog
from backend.config.cell import load_cell
from backend.config.cell_document import CellDocument
from tests.support.scripted_window import build_uniform_frame
from tests.support.widget_pixels import count_color_pixels
from widgets.setup.cell_dialog import CellDialog

CELL_TEXT = """name = "bench"
[arm]
kind = "mujoco"
[[keep_out]]
name = "lamp"  # by the wall
min_m = [0.4, -0.1, 0.0]
max_m = [0.6, 0.1, 0.2]
"""


@pytest.fixture
def dialog(console, tmp_path):
    (tmp_path / "bench.toml").write_text(CELL_TEXT)
    console.window.docks["scene"].show()
    console.inject_home_sample()
    dialog = open_cell_dialog(console.window, CellDocument.load_file(tmp_path / "bench.toml"), None)
    dialog.tab_widget.setCurrentIndex(3)
    dialog.box_table.setCurrentCell(1, 1)
    yield dialog
    for open_dialog in console.window.findChildren(CellDialog):
        open_dialog.hide()


def drag_point(console, start_m, end_m):
    viewport = console.window.viewport_panel

    def has_current_image():
        camera = viewport.orbit_controller.orbit.build_view_camera(*viewport.size().toTuple())
        request = viewport.render_result and viewport.render_result.render_request
        return request and np.array_equal(
            request.view_camera.project_points(end_m), camera.project_points(end_m)
        )

    console.wait_until(has_current_image)
    pixels = viewport.render_result.render_request.view_camera.project_points([start_m, end_m])
    with console.drag_mouse(viewport, *(QPointF(*pixel) for pixel in pixels)):
        pass


def save_cell(console, dialog):
    dialog.save_button.click()
    console.wait_until(dialog.isEnabled)
    return load_cell(dialog.document.path)


@pytest.mark.parametrize(
    ("start_m", "end_m", "expected_corners_m"),
    [
        ((0.5, 0, 0.2), (0.5, 0, 0.3), [(0.4, -0.1, 0), (0.6, 0.1, 0.3)]),
        ((0.5, -0.1, 0.1), (0.5, -0.2, 0.1), [(0.4, -0.2, 0), (0.6, 0.1, 0.2)]),
        ((0.5, 0, 0.1), (0.6, 0.1, 0.1), [(0.5, 0, 0), (0.7, 0.2, 0.2)]),
        ((0.5, 0, 0.2), (0.5, 0, -0.1), [(0.4, -0.1, 0), (0.6, 0.1, 0.005)]),
    ],
    ids=["upper face", "lower face", "center", "past the opposite face"],
)
def test_handle_drag_changes_saved_box_and_sends_no_command(
    console, dialog, start_m, end_m, expected_corners_m
):
    drag_point(console, start_m, end_m)
    (box,) = save_cell(console, dialog).keep_out
    np.testing.assert_allclose([box.min_m, box.max_m], expected_corners_m, atol=0.015)
    assert "# by the wall" in dialog.document.path.read_text()
    assert console.sent_commands == []


def test_box_dragged_out_of_range_and_back_is_saved(console, dialog):
    box_draft = console.window.state.box_draft
    for max_x_m in (12.0, 0.7):
        box = box_draft.boxes[1]._replace(max_m=(max_x_m, 0.1, 0.2))
        box_draft.set_boxes({**box_draft.boxes, 1: box}, 1)
    assert save_cell(console, dialog).keep_out[0].max_m == (0.7, 0.1, 0.2)


def test_workspace_drag_is_saved(console, dialog):
    dialog.box_table.setCurrentCell(0, 1)
    drag_point(console, (0.5, 0, 0.7), (0.5, 0, 0.55))
    assert save_cell(console, dialog).tcp_bounds.max_m == pytest.approx((0.8, 0.45, 0.55), abs=0.02)


def test_draft_box_is_drawn_on_camera_until_dialog_closes(console, dialog):
    console.show_frame(build_uniform_frame())
    camera_view = console.window.cameras_panel.camera_views["front"]
    corner_px = camera_view.build_view_camera().project_points((0.6, 0.1, 0.2))
    assert count_color_pixels(camera_view, "bad", corner_px) > 0
    dialog.close()
    assert dialog.findChild(QMessageBox) is None
    assert count_color_pixels(camera_view, "bad", corner_px) == 0

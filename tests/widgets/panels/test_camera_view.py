"""Clicks, overlays and drawing in the camera views."""

from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from backend.common.geometry import make_transform, transform_points
from backend.devices.sensor_data import Observation
from backend.events.robot import MarkedPointsChanged, ObjectSelected, ObservationCaptured
from tests.support.box_scenes import build_box_selection, build_cube_bounds
from tests.support.scripted_window import (
    build_uniform_frame,
)
from tests.support.widget_pixels import count_color_pixels
from widgets.panels.shape_dialog import ShapeDialog


def get_center_red_level(view):
    return view.grab().toImage().pixelColor(view.rect().center()).red()


def test_click_when_zoomed_sends_image_pixel(console):
    console.show_frame(build_uniform_frame())
    view = console.window.cameras_panel.camera_views["front"]
    position = view.map_pixel_to_widget(200, 100)
    wheel_event = QWheelEvent(
        position,
        position,
        QPoint(),
        QPoint(0, 960),
        Qt.MouseButton.NoButton,
        Qt.KeyboardModifier.NoModifier,
        Qt.ScrollPhase.NoScrollPhase,
        False,
    )
    QApplication.sendEvent(view, wheel_event)
    assert view.zoom > 5
    assert (view.map_pixel_to_widget(200, 100) - position).manhattanLength() < 0.01
    modifier = Qt.KeyboardModifier
    for pixel, modifiers in (
        ((200, 100), modifier.NoModifier),
        ((203, 98), modifier.ShiftModifier),
        ((195, 104), modifier.ControlModifier),
    ):
        console.click_pixel("front", pixel, modifiers)
    assert [
        (point.click.u, point.click.v, point.click.is_positive, point.extends_selection)
        for point in console.sent_commands
    ] == [
        (200, 100, True, False),
        (203, 98, True, True),
        (195, 104, False, True),
    ]


def test_left_press_prepares_click_before_release(console):
    console.show_frame(build_uniform_frame())
    view = console.window.cameras_panel.camera_views["front"]
    QTest.mouseClick(view, Qt.MouseButton.RightButton, pos=view.rect().center())
    assert console.prepare_commands == []
    QTest.mousePress(view, Qt.MouseButton.LeftButton, pos=view.rect().center())
    assert (len(console.prepare_commands), console.sent_commands) == (1, [])
    QTest.mouseRelease(view, Qt.MouseButton.LeftButton, pos=view.rect().center())
    assert (len(console.prepare_commands), len(console.sent_commands)) == (1, 1)


def test_marked_point_is_projected_into_image(console):
    frame = build_uniform_frame()
    console.show_frame(frame)
    view = console.window.cameras_panel.camera_views["front"]
    position = view.map_pixel_to_widget(90, 170).toTuple()
    assert count_color_pixels(view, "warn", position) == 0
    console.inject_events(
        MarkedPointsChanged(
            {"m1": transform_points(frame.T_base_camera, frame.intrinsics.deproject_pixels(90, 170, 0.7))}
        )
    )
    assert count_color_pixels(view, "warn", position) > 10


def test_stale_camera_is_dimmed_and_flagged(console):
    console.show_frame(build_uniform_frame(depth_mm=0))
    view = console.window.cameras_panel.camera_views["front"]

    assert get_center_red_level(view) == 200
    console.update_status(stale_cameras=("front",))
    assert get_center_red_level(view) < 100
    assert count_color_pixels(view, "stop") > 500
    console.update_status(stale_cameras=())
    assert get_center_red_level(view) == 200


def test_depth_view_without_readings_is_black(console):
    console.show_frame(build_uniform_frame(depth_mm=0))
    view = console.window.cameras_panel.camera_views["front"]
    console.press_keys("V")
    assert get_center_red_level(view) == 0


def test_hover_without_depth_reports_missing_reading(console):
    console.show_frame(build_uniform_frame(depth_mm=0))
    view = console.window.cameras_panel.camera_views["front"]
    console.move_mouse(view, QPointF(view.rect().center()))
    assert "no depth reading" in console.window.status_display.pointer_label.text()


def test_hover_reports_base_frame_point(sim_console):
    state = sim_console.state
    window = sim_console.window
    front = window.cameras_panel.camera_views["front"]
    cube_m = sim_console.ground_truth.get_object_pose("red cube")[:3, 3]
    sim_console.move_mouse(
        front, front.map_pixel_to_widget(*sim_console.ground_truth.find_object_pixel("red cube", "front"))
    )
    sim_console.wait_until(lambda: state.pointer.point_m is not None)
    assert np.linalg.norm(state.pointer.point_m - cube_m) < 0.05
    assert "depth" in window.status_display.pointer_label.text()
    assert f"base x {state.pointer.point_m[0] * 1000:.0f}" in window.status_display.pointer_label.text()


def test_measure_clicks_add_marks_until_cleared(sim_console):
    state = sim_console.state
    sim_console.press_keys("X")
    sim_console.click_object("red cube")
    sim_console.click_object("blue bowl", "side")
    sim_console.wait_until(lambda: len(state.scene.marks) >= 2)
    assert len(state.scene.marks) == 2
    sim_console.press_keys("Shift+X")
    sim_console.wait_until(lambda: not state.scene.marks)


def test_list_objects_shows_row_for_each_object(sim_console):
    window = sim_console.window
    sim_console.press_keys("Ctrl+L")
    sim_console.wait_until(lambda: sim_console.state.scene.objects)
    assert sorted(row.subject.measurements.color_name for row in window.candidates_panel.rows) == [
        "blue",
        "red",
    ]


def test_drawn_shape_can_be_edited_and_erased(sim_console):
    state = sim_console.state
    window = sim_console.window
    front = sim_console.window.cameras_panel.camera_views["front"]
    sim_console.press_keys("B")
    view_camera = front.build_view_camera()
    corners_m = np.array([[0.62, 0.20, 0], [0.70, 0.14, 0]])
    with sim_console.drag_mouse(
        front, *(QPointF(*position) for position in view_camera.project_points(corners_m))
    ):
        pass
    sim_console.wait_until(lambda: state.scene.shapes)
    np.testing.assert_allclose(state.scene.shapes[0].center_m, (0.66, 0.17, 0.05), atol=0.01)
    dialog = window.findChild(ShapeDialog)
    sim_console.activate_window(dialog)
    dialog.form_combo_box.setFocus()
    sim_console.press_keys("Down")
    sim_console.wait_until(lambda: state.scene.shapes[0].geometry_type == "cylinder")
    sim_console.click_widget(dialog.erase_button)
    sim_console.wait_until(lambda: not state.scene.shapes)


@pytest.mark.parametrize(("step_m", "is_mask_expected"), [(0, True), (0.0005, False)])
def test_wrist_view_draws_mask_only_from_its_own_viewpoint(console, step_m, is_mask_expected):
    """The camera moves by less than the viewpoint tolerance in each frame, and a new observation follows."""
    frame = replace(build_uniform_frame("wrist"), mount="wrist")
    mask = np.zeros(frame.depth.shape, bool)
    mask[80:160, 120:200] = True
    selection = replace(build_box_selection(build_cube_bounds(5, 5)), masks={"wrist": mask})
    view = console.window.cameras_panel.camera_views["wrist"]
    console.show_frame(frame)
    unmasked_level = get_center_red_level(view)
    console.inject_events(
        ObservationCaptured(Observation("o1", 0, (frame,))), ObjectSelected(selection, "agent")
    )
    for index in range(1, 8):
        view.grab()
        frame = replace(
            frame, time_s=index, T_base_camera=frame.T_base_camera @ make_transform((step_m, 0, 0))
        )
        console.show_frame(frame)
    console.inject_events(ObservationCaptured(Observation("o2", 1, (frame,))))
    view.invalidate_images()
    assert (get_center_red_level(view) != unmasked_level) == is_mask_expected

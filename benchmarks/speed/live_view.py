"""Benchmark displaying three new camera images and a new cloud of 100,000 points.

Posedeck starts from the depth images, whereas the baseline receives precomputed points.
"""

import itertools
from collections.abc import Callable

import numpy as np
import pyqtgraph
from PySide6.QtCore import QEventLoop
from PySide6.QtGui import QGuiApplication
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QWidget
from vispy import scene

from backend.common.geometry import transform_points
from backend.config.cell import load_cell
from backend.devices.sensor_data import RgbdFrame
from backend.events.bus import TimestampedEvent
from backend.events.robot import CellOpened, StatusChanged
from benchmarks.timing import BenchmarkResult, compare_with_baseline
from hardware.sim.driver import open_simulation
from widgets.common.components import create_row_layout
from widgets.common.theme import get_application
from widgets.panels.cameras import CamerasPanel
from widgets.state.console_state import ConsoleState
from widgets.viewport.camera import OrbitCamera
from widgets.viewport.panel import ViewportPanel

POINT_COUNT = 100_000
# sizes in a 1600×940 window
_CAMERA_PANEL_SIZE_PX = (380, 428)
_VIEWPORT_SIZE_PX = (840, 428)
_PIXEL_STRIDE = 2  # the 3D viewport subsamples rows and columns by this factor


def run_benchmarks() -> list[BenchmarkResult]:
    """Time one display update in Posedeck and in pyqtgraph with vispy."""
    get_application()
    frame_sets = _capture_frame_sets()
    update_posedeck, posedeck_window = _create_posedeck_view(frame_sets)
    update_baseline, baseline_window = _create_baseline_view(frame_sets)
    for window_index, window in enumerate((posedeck_window, baseline_window)):
        window.move(0, window_index * (_VIEWPORT_SIZE_PX[1] + 40))
        window.show()
        QTest.qWaitForWindowExposed(window)
    try:
        return [
            compare_with_baseline(
                "live_view",
                update_posedeck,
                "pyqtgraph images and vispy Markers",
                update_baseline,
                round_count=40,
            )
        ]
    finally:
        posedeck_window.findChild(ViewportPanel).render_thread.close()
        posedeck_window.close()
        baseline_window.close()


def _capture_frame_sets() -> list[list[RgbdFrame]]:
    """Capture sets of simulated frames, each reduced to about `POINT_COUNT` nearest depth pixels."""
    devices = open_simulation(load_cell(), is_realtime=False)
    frame_sets = []
    devices.simulator.reset_task("pick-place", 0)
    for _ in range(3):
        devices.clock.sleep(0.2)
        frame_sets.append(
            [
                _keep_nearest_depth(camera.get_latest_frame(), POINT_COUNT // 3 + 1)
                for camera in devices.cameras.values()
            ]
        )
    devices.close()
    return frame_sets


def _keep_nearest_depth(frame: RgbdFrame, pixel_count: int) -> RgbdFrame:
    subsampled_depth = frame.depth[::_PIXEL_STRIDE, ::_PIXEL_STRIDE]
    nearest_indices = np.argsort(
        np.where(subsampled_depth > 0, subsampled_depth, np.iinfo(np.uint16).max), axis=None
    )[:pixel_count]
    v, u = (
        _PIXEL_STRIDE * axis_indices
        for axis_indices in np.unravel_index(nearest_indices, subsampled_depth.shape)
    )
    depth = np.zeros_like(frame.depth)
    depth[v, u] = frame.depth[v, u]
    return RgbdFrame(
        frame.camera, 0.0, frame.color, depth, frame.depth_unit_m, frame.intrinsics, frame.T_base_camera
    )


def _create_posedeck_view(frame_sets: list[list[RgbdFrame]]) -> tuple[Callable[[], None], QWidget]:
    state = ConsoleState(lambda command: None)
    cameras_panel = CamerasPanel(state)
    viewport = ViewportPanel(state)
    state.apply_entry(TimestampedEvent(0.0, CellOpened(load_cell(), "panda", {}, {}, has_robot=False)))
    state.apply_entry(TimestampedEvent(0.0, StatusChanged("moving", "ask", 0.25, True, "moving")))
    state.publish_changes()
    frame_cycle = itertools.cycle(frame_sets)
    render_loop = QEventLoop()
    viewport.render_thread.image_rendered.connect(render_loop.quit)

    def update_view() -> None:
        while viewport.render_thread.is_busy:
            render_loop.exec()
        state.scene.set_frames({frame.camera: frame for frame in next(frame_cycle)})
        state.publish_changes()
        viewport.orbit_controller.orbit = OrbitCamera()
        viewport.render_throttle.stop()  # bypass the throttle so that each frame renders immediately
        viewport.render_thread.request_render()
        render_loop.exec()
        _flush_display()

    return update_view, _create_window(cameras_panel, viewport)


def _create_baseline_view(frame_sets: list[list[RgbdFrame]]) -> tuple[Callable[[], None], QWidget]:
    image_widget = pyqtgraph.GraphicsLayoutWidget()
    image_items = []
    for grid_position in ((0, 0, 1, 2), (1, 0, 1, 1), (1, 1, 1, 1)):
        image_items.append(pyqtgraph.ImageItem(axisOrder="row-major"))
        image_widget.addViewBox(*grid_position, lockAspect=True, invertY=True).addItem(image_items[-1])
    image_widget.ci.layout.setRowStretchFactor(0, 2)
    canvas = scene.SceneCanvas(app="pyside6", vsync=False)
    view = canvas.central_widget.add_view()
    view.camera = scene.TurntableCamera(
        fov=36, center=(0.38, 0, 0.29), distance=1.7, elevation=24, azimuth=48
    )
    markers = scene.visuals.Markers(parent=view.scene)
    frame_cycle = itertools.cycle([(frames, *_deproject_frames(frames)) for frames in frame_sets])

    def update_view() -> None:
        frames, points, colors = next(frame_cycle)
        for image_item, frame in zip(image_items, frames, strict=True):
            image_item.setImage(frame.color, autoLevels=False)
        markers.set_data(points, face_color=colors, edge_width=0, size=2)
        _flush_display()

    return update_view, _create_window(image_widget, canvas.native)


def _deproject_frames(frames: list[RgbdFrame]) -> tuple[np.ndarray, np.ndarray]:
    points = []
    colors = []
    for frame in frames:
        v, u = np.nonzero(frame.depth)
        points.append(
            transform_points(
                frame.T_base_camera, frame.intrinsics.deproject_pixels(u, v, frame.depth_m[v, u])
            )
        )
        colors.append(frame.color[v, u] / 255)
    return np.concatenate(points).astype(np.float32), np.concatenate(colors).astype(np.float32)


def _create_window(image_widget: QWidget, viewport: QWidget) -> QWidget:
    window = QWidget()
    image_widget.setFixedSize(*_CAMERA_PANEL_SIZE_PX)
    viewport.setFixedSize(*_VIEWPORT_SIZE_PX)
    window.setLayout(create_row_layout(image_widget, viewport))
    return window


def _flush_display() -> None:
    QGuiApplication.sync()  # processes pending paints and waits for the display server

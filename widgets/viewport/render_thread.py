"""The thread that renders the 3D viewport."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QOffscreenSurface

from widgets.viewport.render_request import OpenGlUnavailableError, RenderRequest, RenderResult

if TYPE_CHECKING:
    from widgets.viewport.renderer import ViewportRenderer


class RenderThread(QObject):
    """Worker that renders one request at a time and coalesces later ones into one of the latest state."""

    image_rendered = Signal(object)  # Carries a `RenderResult`, or None without OpenGL.
    _render_finished = Signal(object)

    def __init__(self, parent: QObject, build_request: Callable[[], RenderRequest | None]) -> None:
        super().__init__(parent)
        self._build_request = build_request
        self._surface = QOffscreenSurface(None, self)
        self._surface.create()
        self._executor = ThreadPoolExecutor(1, "3D view")
        self._renderer: ViewportRenderer | None = None
        self._has_pending_request = self._is_closed = self.is_busy = False
        self._render_finished.connect(self._on_render_finished, Qt.ConnectionType.QueuedConnection)

    def request_render(self) -> None:
        """Start a render now, or after the one in progress has finished."""
        self._has_pending_request = True
        if self.is_busy or self._is_closed or (render_request := self._build_request()) is None:
            return
        self._has_pending_request = False
        self.is_busy = True
        self._executor.submit(self._render_on_worker, render_request).add_done_callback(
            self._render_finished.emit
        )

    def close(self) -> None:
        """Release the renderer on its thread, and wait for the thread to exit."""
        if not self._is_closed:
            self._is_closed = True
            self._executor.submit(self._release_renderer)
            self._executor.shutdown()

    def _render_on_worker(self, render_request: RenderRequest) -> RenderResult:
        if self._renderer is None:
            from widgets.viewport.renderer import ViewportRenderer  # Defer vispy until the window is open.

            self._renderer = ViewportRenderer(self._surface)
        return self._renderer.render_scene(render_request)

    def _release_renderer(self) -> None:
        if self._renderer:
            self._renderer.close()

    def _on_render_finished(self, future: Future[RenderResult]) -> None:
        self.is_busy = False
        if future.exception():
            self.close()
        try:
            self.image_rendered.emit(future.result())
        except OpenGlUnavailableError:
            self.image_rendered.emit(None)
        if self._has_pending_request:
            self.request_render()

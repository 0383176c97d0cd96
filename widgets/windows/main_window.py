"""The dock layout, menus, status bar and help that the live console and the replay window share."""

import importlib
from collections.abc import Callable, Iterator
from types import ModuleType

from PySide6.QtCore import QByteArray, QSize, Qt, Signal
from PySide6.QtGui import QCloseEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QDockWidget, QFrame, QMainWindow, QMenuBar, QSizePolicy, QWidget

from widgets.actions.registry import ActionRegistry, ActionSpec, create_toggle_action
from widgets.common.background_tasks import run_in_background
from widgets.common.components import (
    Panel,
    create_button,
    create_column_layout,
    create_label,
    create_row_layout,
)
from widgets.common.heavy_steps import defer_painting, run_in_steps
from widgets.common.theme import apply_theme, get_theme_name, load_settings, set_style_properties
from widgets.common.window_placement import resize_within_screen
from widgets.conversation.panel import ConversationPanel
from widgets.panels.cameras import CamerasPanel
from widgets.panels.candidates import CandidatesPanel
from widgets.panels.plots import PlotsPanel
from widgets.panels.pose_card import PoseCardPanel
from widgets.panels.timeline import TimelinePanel
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic
from widgets.viewport.panel import ViewportPanel
from widgets.viewport.preview_bar import PreviewBar
from widgets.windows.dock_sizes import compute_dock_sizes
from widgets.windows.help_overlay import HelpOverlay
from widgets.windows.status_display import StatusDisplay

_LAYOUT_VERSION = 1
_DEFAULT_SIZE = QSize(1600, 940)
_HORIZONTAL = Qt.Orientation.Horizontal
_VERTICAL = Qt.Orientation.Vertical
_DEFAULT_DOCK_AREA = Qt.DockWidgetArea.LeftDockWidgetArea


class MainWindow(QMainWindow):
    """Base window with the shared panels. It saves its geometry and docks under `layout_name`."""

    window_closed = Signal()

    def __init__(self, state: ConsoleState, layout_name: str, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.state = state
        self._layout_name = layout_name
        self.setWindowTitle("Posedeck")
        self.setDockOptions(QMainWindow.DockOption.AllowNestedDocks | QMainWindow.DockOption.AllowTabbedDocks)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        menu_bar = QMenuBar()
        header_widget = QWidget()
        menu_bar.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
        self._menu_row = create_row_layout(menu_bar)
        self._bar_layout = create_column_layout(self._menu_row, spacing=0)
        self._bar_layout.setContentsMargins(0, 0, 0, 4)
        header_widget.setLayout(self._bar_layout)
        self.setMenuWidget(header_widget)
        self.action_registry = ActionRegistry(self, menu_bar)
        self.docks: dict[str, QDockWidget] = {}
        self.help_overlay: HelpOverlay | None = None
        self._default_layout: QByteArray | None = None

        self.cameras_panel = CamerasPanel(state)
        self.viewport_panel = ViewportPanel(state)
        self.preview_bar = PreviewBar(state)
        self.candidates_panel = CandidatesPanel(state)
        self.pose_card_panel = PoseCardPanel(state)
        self.conversation_panel = ConversationPanel(state)
        self.timeline_panel = TimelinePanel(state)
        self.plots_panel = PlotsPanel(state)
        self.action_registry.register_actions(self._build_view_actions())
        self.cameras_panel.title_bar_widgets.append(
            self.action_registry.create_action_button("show_depth", "Depth", variant="flat")
        )
        self.preview_button = self.action_registry.create_action_button(
            "preview", "▶ Preview", variant="flat"
        )
        self.viewport_panel.title_bar_widgets += [self.preview_button, self.preview_bar]
        for action_id, text in (("follow", "Follow"), ("look_at_pose", "Pose"), ("look_at_all", "Cell")):
            self.viewport_panel.title_bar_widgets.append(
                self.action_registry.create_action_button(action_id, text, variant="flat")
            )
        self.plots_panel.title_bar_widgets.append(
            self.action_registry.create_action_button("signals", variant="flat")
        )
        self._add_default_docks()
        self.status_display = StatusDisplay(self, state)

        self._unsubscribe_callbacks = [
            state.subscribe(StateTopic.CONTROLS, self.action_registry.refresh_states),
        ]
        resize_within_screen(self, _DEFAULT_SIZE)
        if isinstance(saved_geometry := load_settings().value(f"{layout_name}/geometry"), QByteArray):
            self.restoreGeometry(saved_geometry)

    def add_bar(self, bar: QWidget) -> None:
        """Add a full-width bar at the top of the window, below the existing bars."""
        self._bar_layout.addWidget(bar)

    def add_menu_row_widget(self, widget: QWidget) -> None:
        """Fill the space beside the menus with `widget`."""
        self._menu_row.addWidget(widget, 1)

    def is_dock_in_view(self, dock_name: str) -> bool:
        """Return whether a dock is open and not behind a tab, where Qt moves it out of the window."""
        dock = self.docks[dock_name]
        return dock.isVisible() and (dock.isFloating() or self.rect().intersects(dock.geometry()))

    def reveal_pose_card(self) -> bool:
        """Bring the pose card into view. Return whether it was closed, behind a tab or behind the help."""
        is_behind_help = self.help_overlay is not None and self.help_overlay.isVisible()
        if self.is_dock_in_view("card") and not is_behind_help:
            return False
        if self.help_overlay:
            self.help_overlay.hide()
        self.docks["card"].show()
        self.docks["card"].raise_()
        return True

    def add_dock(
        self, dock_name: str, title: str, widget: QWidget, area: Qt.DockWidgetArea = _DEFAULT_DOCK_AREA
    ) -> QDockWidget:
        """Add `widget` in a dock with a custom title bar, and list the dock in the View menu."""
        dock = self.docks[dock_name] = QDockWidget(title, self)
        dock.setObjectName(dock_name)
        dock.setWidget(widget)
        header = QFrame()
        close_button = create_button("✕", dock.close, variant="flat")
        close_button.setToolTip("Hide this panel. The View menu brings it back.")
        close_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        title_bar_widgets = widget.title_bar_widgets if isinstance(widget, Panel) else []
        has_stretching_widget = any(
            title_bar_widget.sizePolicy().horizontalPolicy() == QSizePolicy.Policy.Ignored
            for title_bar_widget in title_bar_widgets
        )
        header_layout = create_row_layout(
            create_label(title, variant="title"),
            *([] if has_stretching_widget else [None]),
            *title_bar_widgets,
            close_button,
            spacing=2,
        )
        header_layout.insertSpacing(1, 6)
        header_layout.setStretch(2, 1)
        header_layout.setContentsMargins(10, 4, 3, 2)
        header.setLayout(header_layout)
        set_style_properties(header, look="header")
        dock.setTitleBarWidget(header)
        self.addDockWidget(area, dock)
        self.action_registry.get_menu("View/Panels").addAction(dock.toggleViewAction())
        return dock

    def add_title_bar_widget(self, dock_name: str, widget: QWidget) -> None:
        """Insert `widget` into the title bar of the dock `dock_name`."""
        header_layout = self.docks[dock_name].titleBarWidget().layout()
        header_layout.insertWidget(3, widget)  # type: ignore[union-attr]

    def _add_default_docks(self) -> None:
        cameras_dock = self.add_dock("cameras", "Cameras", self.cameras_panel)
        for dock_name, title, panel, neighbor_name, orientation in (
            ("timeline", "Timeline", self.timeline_panel, "cameras", _VERTICAL),
            ("plots", "Robot", self.plots_panel, "timeline", _HORIZONTAL),
            ("conversation", "Conversation", self.conversation_panel, "cameras", _HORIZONTAL),
            ("candidates", "Candidates", self.candidates_panel, "cameras", _VERTICAL),
            ("scene", "3D scene", self.viewport_panel, "cameras", _HORIZONTAL),
            ("card", "Pose card", self.pose_card_panel, "candidates", _HORIZONTAL),
        ):
            self.splitDockWidget(
                self.docks.get(neighbor_name, cameras_dock),
                self.add_dock(dock_name, title, panel),
                orientation,
            )

    def _apply_default_dock_sizes(self) -> None:
        visible_docks = {name: dock for name, dock in self.docks.items() if not dock.isHidden()}
        height = self.height() - self._bar_layout.sizeHint().height() - 32
        widths, heights = compute_dock_sizes(self.width(), height, visible_docks)
        for sizes, orientation in ((widths, _HORIZONTAL), (heights, _VERTICAL)):
            dock_sizes = {visible_docks[name]: size for name, size in sizes.items() if name in visible_docks}
            self.resizeDocks(list(dock_sizes), list(dock_sizes.values()), orientation)

    def reset_layout(self) -> None:
        """Restore the default dock arrangement and sizes."""
        if self._default_layout is not None:
            self.restoreState(self._default_layout, _LAYOUT_VERSION)
        self._apply_default_dock_sizes()

    def _build_view_actions(self) -> list[ActionSpec]:
        state = self.state
        orbit_controller = self.viewport_panel.orbit_controller

        def can_block_gui_thread() -> bool:
            # Restyling or building plots takes long enough to miss a heartbeat.
            return not state.is_live or state.cell_status.phase not in ("moving", "looking")

        return [
            create_toggle_action("show_depth", state.controls.show_depth, "View", "Show depth", "V"),
            ActionSpec(
                "next_camera", "View", "Enlarge the next camera", self.cameras_panel.enlarge_next_camera, "N"
            ),
            ActionSpec(
                "one_camera", "View", "One camera or all", self.cameras_panel.toggle_single_view, "Shift+N"
            ),
            ActionSpec(
                "preview",
                "View",
                "Play the preview",
                self.preview_bar.toggle_playback,
                "Q",
                is_checked=lambda: self.preview_bar.is_playing,
            ),
            ActionSpec("look_at_pose", "View", "Look at the pose", orbit_controller.frame_pose, "Z"),
            ActionSpec(
                "look_at_all", "View", "Look at the whole cell", orbit_controller.frame_cell, "Shift+Z"
            ),
            ActionSpec(
                "follow",
                "View",
                "Follow the proposal",
                orbit_controller.toggle_following,
                "Y",
                is_checked=lambda: orbit_controller.is_following,
            ),
            ActionSpec(
                "subagents",
                "View",
                "Fold or unfold subagents",
                self.conversation_panel.transcript_view.toggle_subagents,
                "Ctrl+U",
            ),
            ActionSpec(
                "theme",
                "View",
                "Light theme",
                lambda: run_in_steps(self, self._toggle_theme()),
                "Ctrl+T",
                can_block_gui_thread,
                is_checked=lambda: get_theme_name() == "light",
                starts_group=True,
            ),
            ActionSpec(
                "signals",
                "View",
                "Plots…",
                lambda: self._open_signal_window(can_block_gui_thread),
                "Ctrl+Shift+P",
                can_block_gui_thread,
            ),
            ActionSpec("reset_layout", "View", "Reset the layout", self.reset_layout),
            ActionSpec("help", "Help", "Keys", self._toggle_help, "F1; ?"),
        ]

    def _open_signal_window(self, can_block_gui_thread: Callable[[], bool]) -> None:
        def show_window(module: ModuleType) -> Iterator[None]:
            if (robot := self.state.cell_status.robot) and can_block_gui_thread():
                if not (window := self.findChild(module.SignalWindow)):
                    window = module.SignalWindow(self, self.state, robot)
                    yield from window.build_plots(robot)
                window.show()
                window.raise_()
                run_in_steps(window, defer_painting(window))

        run_in_background(
            self,
            lambda: importlib.import_module("widgets.panels.signal_window"),
            lambda module: run_in_steps(self, show_window(module)),
        )

    def _toggle_theme(self) -> Iterator[None]:
        apply_theme("dark" if get_theme_name() == "light" else "light")
        load_settings().setValue("theme", get_theme_name())
        yield from defer_painting(self)

    def _toggle_help(self) -> None:
        self.help_overlay = self.help_overlay or HelpOverlay(self, self.action_registry)
        self.help_overlay.setVisible(self.help_overlay.isHidden())
        self.help_overlay.raise_()
        self._position_overlays()

    def _position_overlays(self) -> None:
        top = self._bar_layout.geometry().height()
        if self.help_overlay:
            self.help_overlay.setGeometry(0, top, self.width(), self.height() - top)
        self.status_display.position_toast()

    def focusNextPrevChild(self, is_forward: bool) -> bool:
        """Take the focus from a widget that was hidden or disabled. Qt would pass it to any other control."""
        focus_widget = self.focusWidget()
        if focus_widget and not (focus_widget.isVisible() and focus_widget.isEnabled()):
            self.setFocus()
            return True
        return super().focusNextPrevChild(is_forward)

    def showEvent(self, event: QShowEvent) -> None:
        if self._default_layout is None:
            self._default_layout = self.saveState(_LAYOUT_VERSION)
            saved_layout = load_settings().value(f"{self._layout_name}/docks")
            if not (
                isinstance(saved_layout, QByteArray) and self.restoreState(saved_layout, _LAYOUT_VERSION)
            ):
                self._apply_default_dock_sizes()
            self.setFocus()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._position_overlays()

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self._unsubscribe_callbacks:  # Already closed.
            return
        if self._default_layout is not None:
            window_settings = load_settings()
            window_settings.setValue(f"{self._layout_name}/geometry", self.saveGeometry())
            window_settings.setValue(f"{self._layout_name}/docks", self.saveState(_LAYOUT_VERSION))
        self.status_display.close()
        self.preview_bar.pause_playback()
        self.viewport_panel.orbit_controller.animation.stop()
        self.viewport_panel.render_thread.close()
        while self._unsubscribe_callbacks:
            self._unsubscribe_callbacks.pop()()
        self.window_closed.emit()

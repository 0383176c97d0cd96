"""Zoomable plots of the robot's signals, live or in a replay. Importing this loads pyqtgraph."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QSize, Qt
from PySide6.QtWidgets import QCheckBox, QWidget

from backend.common.serialization import Array
from backend.episodes.playback_timeline import PlaybackTimeline
from backend.episodes.reader import EpisodeReader
from backend.episodes.storage import get_episodes_directory
from backend.robot.model import RobotModel
from widgets.common.background_tasks import run_file_task
from widgets.common.components import (
    ElidedLabel,
    Panel,
    Throttle,
    create_button,
    create_column_layout,
    create_row_layout,
)
from widgets.common.dialogs import show_path_dialog
from widgets.common.theme import get_color
from widgets.common.window_placement import resize_within_screen
from widgets.panels.timeline import REFRESH_INTERVAL_MS
from widgets.state.console_state import ConsoleState
from widgets.state.episode_overview import populate_history
from widgets.state.timeline_history import (
    FORCE_COLUMNS,
    JOINT_COLUMNS,
    JOINT_TORQUE_COLUMNS,
    TORQUE_COLUMNS,
    TRACKING_COLUMN,
    WIDTH_COLUMN,
    TimelineHistory,
)
from widgets.state.topics import StateTopic

_CURVE_COLOR_TOKENS = ("bad", "good", "accent", "warn", "muted", "target", "text")


class _PlotSpec(NamedTuple):
    title: str
    unit: str
    columns: dict[str, int]  # curve name -> column of `SignalBuffer.rows`
    limits: list[tuple[float, str]]  # value and color token of each limit line


def _build_joint_spec(title: str, unit: str, columns: range, lower: Array, upper: Array) -> _PlotSpec:
    return _PlotSpec(
        title,
        unit,
        {f"J{number}": column for number, column in enumerate(columns[: len(lower)], 1)},
        [
            (limit, color_token)
            for limits in (lower, upper)
            for limit, color_token in zip(limits.tolist(), _CURVE_COLOR_TOKENS, strict=False)
        ],
    )


def _build_plot_specs(robot: RobotModel) -> list[_PlotSpec]:
    limits = robot.cell.limits
    joint_limits = robot.joint_limits
    max_torques_nm = robot.arm.torque_limits_nm
    return [
        _build_joint_spec(
            "Joints", "°", JOINT_COLUMNS, np.degrees(joint_limits.lower), np.degrees(joint_limits.upper)
        ),
        _build_joint_spec("Joint torques", "N·m", JOINT_TORQUE_COLUMNS, -max_torques_nm, max_torques_nm),
        _PlotSpec(
            "Force",
            "N",
            dict(zip(("Fx", "Fy", "Fz"), FORCE_COLUMNS, strict=True)),
            [(sign * limits.unexpected_force_n, "muted") for sign in (-1, 1)],
        ),
        _PlotSpec(
            "TCP torque",
            "N·m",
            dict(zip(("Mx", "My", "Mz"), TORQUE_COLUMNS, strict=True)),
            [(sign * limits.unexpected_torque_nm, "muted") for sign in (-1, 1)],
        ),
        _PlotSpec(
            "Width",
            "mm",
            {"width": WIDTH_COLUMN},
            [(0.0, "muted"), (robot.gripper.max_width_m * 1000, "muted")],
        ),
        _PlotSpec("Tracking", "mm", {"error": TRACKING_COLUMN}, []),
    ]


def load_episode_signals(episode_path: Path) -> dict[str, Array]:
    """Return the `SignalBuffer.rows` of each manipulator of an episode file, timed by playback position."""
    history = TimelineHistory()
    with EpisodeReader(episode_path) as episode:
        for _ in populate_history(history, episode, PlaybackTimeline(episode)):
            pass
    return {name: history.get_signals(name) for name in episode.manipulator_names}


class SignalWindow(Panel):
    """Window with a row of plots for each signal and a column for each manipulator. They share one cursor."""

    def __init__(self, parent: QWidget, state: ConsoleState, robot: RobotModel) -> None:
        super().__init__(state)
        self.setParent(parent, Qt.WindowType.Window)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Plots")
        resize_within_screen(self, QSize(700 + 300 * len(robot.cell_robots), 760))
        self._specs: list[tuple[str, _PlotSpec]] = []  # each with its manipulator
        self._plot_columns: dict[str, list[pg.PlotWidget]] = {name: [] for name in robot.cell_robots}
        self.curves: dict[tuple[str, int], pg.PlotDataItem] = {}  # by manipulator and signal column
        self.overlay_curves: dict[tuple[str, int], pg.PlotDataItem] = {}
        self.cursor_lines: list[pg.InfiniteLine] = []
        self.readout_labels: list[ElidedLabel] = []
        self._drawn_key: object = None

    def build_plots(self, robot: RobotModel) -> Iterator[None]:
        """Create the content, in steps for `run_in_steps`. Exhaust this before showing the window."""
        check_boxes = []
        layout = create_column_layout(margin=8, spacing=2)
        for row_specs in zip(*map(_build_plot_specs, robot.cell_robots.values()), strict=True):
            check_boxes.append(check_box := QCheckBox(row_specs[0].title))
            check_box.setChecked(True)
            row_widget = QWidget()
            row_widget.setLayout(row_layout := create_row_layout())
            for name, spec in zip(robot.cell_robots, row_specs, strict=True):
                self._specs.append((name, spec))
                self.readout_labels.append(readout_label := ElidedLabel())
                readout_label.set_message(f"{name}: {spec.title}" if name else spec.title)
                plot_layout = create_column_layout(readout_label, spacing=2)
                plot_layout.addWidget(self._create_plot(name, spec), 1)
                row_layout.addLayout(plot_layout, 1)
                yield
            check_box.toggled.connect(row_widget.setVisible)
            check_box.toggled.connect(self._label_time_axis)
            layout.addWidget(row_widget, 3 if len(row_specs[0].columns) > 3 else 2)
        self.message_label = ElidedLabel()
        self.message_label.set_message("The wheel zooms, and a drag pans.", "muted")
        tool_row = create_row_layout(
            *check_boxes,
            self.message_label,
            create_button("Show all", self._reset_zoom),
            create_button("Overlay an episode…", self._prompt_overlay),
        )
        tool_row.setStretch(len(check_boxes), 1)
        layout.insertLayout(0, tool_row)
        self.setLayout(layout)
        self._label_time_axis()
        throttle = Throttle(self, REFRESH_INTERVAL_MS, self._update_curves)
        self.subscribe(StateTopic.HISTORY | StateTopic.ROBOT, throttle.request_run)

    def _create_plot(self, manipulator: str, spec: _PlotSpec) -> pg.PlotWidget:
        plot_widget = pg.PlotWidget(background=get_color("canvas"), enableMenu=False)
        plot_widget.setAccessibleName(f"{manipulator} {spec.title}".strip())
        plot_widget.setMinimumHeight(60)
        plot_item = plot_widget.getPlotItem()
        plot_item.hideButtons()
        plot_item.setDownsampling(auto=True, mode="peak")
        plot_item.setLabel("left", spec.unit)
        plot_item.getAxis("left").enableAutoSIPrefix(False)
        plot_item.getAxis("left").setWidth(56)
        for axis_name in ("left", "bottom"):
            plot_item.getAxis(axis_name).setTextPen(get_color("muted"))
        if first_column := next(iter(self._plot_columns.values())):
            plot_item.setXLink(first_column[0].getPlotItem())
        self._plot_columns[manipulator].append(plot_widget)
        legend = plot_item.addLegend(
            colCount=len(spec.columns),
            offset=(4, 1),
            labelTextColor=get_color("text"),
            brush=get_color("canvas", 0.8),
        )
        legend.layout.setContentsMargins(0, 0, 0, 0)
        for (name, column), color_token in zip(spec.columns.items(), _CURVE_COLOR_TOKENS, strict=False):
            self.curves[manipulator, column] = plot_item.plot(pen=get_color(color_token), name=name)
            self.overlay_curves[manipulator, column] = plot_item.plot(pen=get_color(color_token, 0.45))
        for limit, color_token in spec.limits:
            pen = pg.mkPen(get_color(color_token, 0.6), style=Qt.PenStyle.DashLine)
            plot_item.addItem(pg.InfiniteLine(limit, angle=0, pen=pen))
        self.cursor_lines.append(cursor_line := pg.InfiniteLine(0, pen=get_color("text")))
        plot_item.addItem(cursor_line, ignoreBounds=True)

        def get_time(position: QPointF) -> float:
            return float(plot_item.getViewBox().mapSceneToView(position).x())

        plot_widget.scene().sigMouseMoved.connect(lambda position: self.set_cursor_time(get_time(position)))
        plot_widget.scene().sigMouseClicked.connect(
            lambda event: self._seek_replay(get_time(event.scenePos()))
        )
        return plot_widget

    def _label_time_axis(self) -> None:
        """Show the times only below the last plot, which leaves more height on a small screen."""
        for column in self._plot_columns.values():
            plot_widgets = [plot_widget for plot_widget in column if plot_widget.isVisibleTo(self)]
            for plot_widget in plot_widgets:
                is_last = plot_widget is plot_widgets[-1]
                axis = plot_widget.getPlotItem().getAxis("bottom")
                axis.setStyle(showValues=is_last)
                axis.enableAutoSIPrefix(False)
                axis.setLabel("time (s)" if is_last else None)

    @property
    def _start_s(self) -> float:
        return self.state.episode.history.start_s or 0.0

    def set_cursor_time(self, time_s: float) -> None:
        """Move the cursor of every plot to `time_s` from the start, and show the values there."""
        rows = {
            name: signals[np.abs(signals[:, 0] - self._start_s - time_s).argmin()]
            for name in self._plot_columns
            if len(signals := self.state.episode.history.get_signals(name))
        }
        for (manipulator, spec), cursor_line, label in zip(
            self._specs, self.cursor_lines, self.readout_labels, strict=True
        ):
            if (row := rows.get(manipulator)) is None:
                continue
            cursor_line.setValue(time_s)
            values_text = " · ".join(f"{name} {row[column]:.1f}" for name, column in spec.columns.items())
            if np.isnan(row[list(spec.columns.values())]).all():
                values_text = "not recorded"
            title = f"{manipulator}: {spec.title}" if manipulator else spec.title
            label.set_message(f"{title} ({spec.unit}) at {row[0] - self._start_s:.2f} s: {values_text}")

    def overlay_episode(self, episode_path: Path) -> None:
        """Load an episode on a worker thread, and draw its signals faintly from the same start.

        A manipulator that the episode lacks is compared with its first.
        """

        def show_overlay(all_signals: dict[str, Array]) -> None:
            for (name, column), curve in self.overlay_curves.items():
                signals = all_signals.get(name, next(iter(all_signals.values())))
                curve.setData(signals[:, 0], signals[:, column], connect="finite")
            self.message_label.set_message(f"Faint: {episode_path.stem}", "muted")

        run_file_task(
            self,
            lambda: load_episode_signals(episode_path),
            show_overlay,
            lambda message: self.message_label.set_message(message, "bad"),
        )

    def _update_curves(self) -> None:
        history = self.state.episode.history
        row_counts = [len(history.get_signals(name)) for name in self._plot_columns]
        if (key := (history, history.start_s, row_counts)) != self._drawn_key:
            self._drawn_key = key
            for (name, column), curve in self.curves.items():
                signals = history.get_signals(name)
                curve.setData(signals[:, 0] - self._start_s, signals[:, column], connect="finite")
        if not self.underMouse():
            self.set_cursor_time(min(self.state.time_s, history.end_s) - self._start_s)

    def _seek_replay(self, time_s: float) -> None:
        if self.state.seek_callback:
            self.state.seek_callback(min(max(self._start_s + time_s, 0.0), self.state.episode.history.end_s))

    def _reset_zoom(self) -> None:
        for plot_widget in itertools.chain(*self._plot_columns.values()):
            plot_widget.getPlotItem().enableAutoRange()

    def _prompt_overlay(self) -> None:
        directory = get_episodes_directory()
        show_path_dialog(self, "Overlay", "file", directory, self.overlay_episode, "Episodes (*.mcap)")

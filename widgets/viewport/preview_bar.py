"""Playback and scrubbing of the whole-arm preview, and its figures."""

import math
import time

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QSlider

from backend.domain.proposal import MAX_CLEARANCE_M
from backend.planning.path_preview import PathPreview
from widgets.common.components import Panel, create_row_layout
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

_SLIDER_STEP_COUNT = 200
_FRAME_INTERVAL_MS = 40
_MAX_PLAYBACK_S = 8.0  # A slower path plays faster than it would run.
_MAX_SEGMENT_PLAYBACK_S = 1.0  # A calibration tour has too many segments to follow in that time.
_JOINT_MARGIN_WARNING_DEG = 5.0


def format_preview_figures(path: PathPreview) -> list[tuple[str, str]]:
    """Return the legend lines of `path`, each with its color token."""
    assert path.proposal.path is not None
    clearance_m = path.proposal.path.clearance_m
    margin_deg = math.degrees(path.joint_margin_rad)
    joint_name = f"{path.nearest_limit_manipulator} J{path.nearest_limit_joint_index + 1}".lstrip()
    text = (
        f"About {path.duration_s:.1f} s · "
        f"clearance {clearance_m * 1000:.0f}{'+' * (clearance_m >= MAX_CLEARANCE_M)} mm · "
        f"{joint_name} {margin_deg:.0f}° from its limit"
    )
    lines = [(text, "warn" if margin_deg < _JOINT_MARGIN_WARNING_DEG else "text")]
    return lines + [("⚠ The path passes near a singularity", "warn")] * path.is_near_singularity


class PreviewBar(Panel):
    """Slider and timer that move the ghost arm along the open proposal's path. They send no command."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setMaximum(_SLIDER_STEP_COUNT)
        self.slider.setSingleStep(_SLIDER_STEP_COUNT // 50)
        self.slider.setAccessibleName("Position of the preview")
        self.slider.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.slider.setMinimumWidth(60)
        self.slider.valueChanged.connect(self._seek_to_slider)
        self.setLayout(create_row_layout(self.slider))
        self._playing_path: PathPreview | None = None
        self._playback_start_s = 0.0
        self._timer = QTimer(self, interval=_FRAME_INTERVAL_MS)
        self._timer.timeout.connect(self._advance_playback)
        self.subscribe(StateTopic.PREVIEW | StateTopic.STATUS, self._update_slider)
        self.subscribe_after_card(self._update_slider)

    @property
    def is_playing(self) -> bool:
        """Whether the preview is playing."""
        return self._timer.isActive()

    def toggle_playback(self) -> None:
        """Play the preview from its start, or pause it."""
        if self.is_playing:
            self.pause_playback()
        else:
            self._playing_path = self.state.preview.find_path()
            self._playback_start_s = time.monotonic()
            self._timer.start()

    def pause_playback(self) -> None:
        """Stop at the current position."""
        if self.is_playing:
            self._timer.stop()
            self.state.publish_changes(StateTopic.CONTROLS)

    def _advance_playback(self) -> None:
        path = self.state.preview.find_path()
        if path is None or path is not self._playing_path:
            self.pause_playback()
            return
        assert path.proposal.path is not None
        max_playback_s = max(_MAX_PLAYBACK_S, _MAX_SEGMENT_PLAYBACK_S * len(path.proposal.path.segments))
        time_s = (time.monotonic() - self._playback_start_s) * max(1.0, path.duration_s / max_playback_s)
        self.state.preview.seek_to_time(time_s)
        if time_s >= path.duration_s:
            self.pause_playback()

    def _seek_to_slider(self, step_index: int) -> None:
        self.pause_playback()
        if path := self.state.preview.find_path():
            self.state.preview.seek_to_time(path.duration_s * step_index / _SLIDER_STEP_COUNT)

    def _update_slider(self) -> None:
        path = self.state.preview.find_path()
        fraction = self.state.preview.time_s / path.duration_s if path and path.duration_s else 0.0
        self.slider.setEnabled(path is not None)
        self.slider.blockSignals(True)
        self.slider.setValue(round(fraction * _SLIDER_STEP_COUNT))
        self.slider.blockSignals(False)

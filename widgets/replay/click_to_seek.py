"""Click-to-seek: a click on the path seeks to that TCP position, and one on the card to its decision."""

import itertools
from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QEvent, QObject, QPointF, Qt
from PySide6.QtGui import QMouseEvent

from widgets.panels.camera_view import CameraView
from widgets.panels.pose_card import PoseCardWidget
from widgets.replay.episode_player import EpisodePlayer
from widgets.viewport.camera import ViewCamera
from widgets.viewport.panel import ViewportPanel
from widgets.windows.main_window import MainWindow

_DRAG_THRESHOLD_PX = 4
_PICK_RADIUS_PX = 14
_MAX_MOTION_SAMPLE_COUNT = 3000


class ClickToSeekFilter(QObject):
    """Event filter that seeks on a click. It consumes no events, so orbit and zoom still work."""

    def __init__(self, window: MainWindow, player: EpisodePlayer, on_seek: Callable[[float], None]) -> None:
        super().__init__(window)
        self._player = player
        self._on_seek = on_seek
        self._press_position = QPointF()
        for view in (
            window.viewport_panel,
            *window.cameras_panel.camera_views.values(),
            *window.pose_card_panel.findChildren(PoseCardWidget),
        ):
            view.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QMouseEvent) or event.button() != Qt.MouseButton.LeftButton:
            return False
        mouse_position = event.position()
        if event.type() != QEvent.Type.MouseButtonRelease:
            self._press_position = mouse_position
        elif (mouse_position - self._press_position).manhattanLength() <= _DRAG_THRESHOLD_PX:
            if isinstance(watched, CameraView):
                self._seek_to_path_point(watched.build_view_camera(), mouse_position)
            elif isinstance(watched, ViewportPanel):
                self._seek_to_path_point(
                    watched.render_result.render_request.view_camera if watched.render_result else None,
                    mouse_position,
                )
            elif (decision := self._player.displayed_decision) and not self._player.is_at_refusal:
                self._on_seek(self._player.timeline.get_event_position(decision.card_index))
        return False

    def _seek_to_path_point(self, projection: ViewCamera | None, mouse_position: QPointF) -> None:
        player = self._player
        decision = player.displayed_decision
        robot = player.state.cell_status.find_robot(decision.request.manipulator if decision else "")
        episode = player.episode
        if projection is None or decision is None or robot is None:
            return
        end_s = episode.get_event_time(decision.end_index)
        motion_samples = itertools.takewhile(
            lambda timed_sample: timed_sample[0] <= end_s,
            episode.iter_robot_samples(episode.get_event_time(decision.card_index), robot.name),
        )
        samples = list(itertools.islice(motion_samples, _MAX_MOTION_SAMPLE_COUNT))
        if not samples:
            return
        pixels = projection.project_points(
            np.array([robot.compute_tcp_pose(sample.arm.q)[:3, 3] for _, sample in samples])
        )
        distances_px = np.nan_to_num(np.linalg.norm(pixels - mouse_position.toTuple(), axis=1), nan=np.inf)
        if distances_px.min() <= _PICK_RADIUS_PX:
            self._on_seek(player.timeline.get_position_at(samples[distances_px.argmin()][0]))

"""Control of the viewport camera, which follows the proposal until the operator zooms or pans."""

import math

import numpy as np
from PySide6.QtCore import QEasingCurve, QObject, QVariantAnimation, Signal

from backend.common.geometry import transform_points
from backend.common.identifiers import get_root_id
from backend.common.serialization import Array
from backend.config.cell import CellConfig
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import Proposal
from widgets.state.box_draft import DraftBox
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic
from widgets.viewport.camera import OrbitCamera

_ANIMATION_DURATION_MS = 300
_MIN_FRAMED_SIZE_M = 0.4
_GRIPPER_EXTENT_POINTS_M = np.array([[0, -0.1, -0.11], [0, 0.1, -0.11], [0, 0, 0.04]])  # In the TCP frame.


class OrbitController(QObject):
    """Owner of the viewport's `OrbitCamera` and of its animated transitions."""

    camera_moved = Signal()

    def __init__(self, parent: QObject, state: ConsoleState) -> None:
        super().__init__(parent)
        self._state = state
        self.orbit = self._overview_orbit = OrbitCamera()
        self.is_following = True
        self._framed_cell: CellConfig | None = None
        self._followed_proposal_id: str | None = None
        self._animation_endpoints = self.orbit, self.orbit
        self.animation = QVariantAnimation(
            self, startValue=0.0, endValue=1.0, duration=_ANIMATION_DURATION_MS
        )
        self.animation.setEasingCurve(QEasingCurve.Type.InOutQuad)
        self.animation.valueChanged.connect(self._on_animation_step)

    def set_orbit(self, orbit: OrbitCamera, is_following: bool = False) -> None:
        """Move the camera to `orbit` without animation, and enable or disable following."""
        self.animation.stop()
        self.orbit = orbit
        was_following = self.is_following
        self.is_following = is_following
        self.camera_moved.emit()
        if is_following != was_following:
            self._state.publish_changes(StateTopic.CONTROLS)

    def frame_pose(self) -> None:
        """Fit the view to the gripper at the proposed pose."""
        if proposal := self._state.proposals.displayed:
            self.set_orbit(
                self.orbit.fit_to_points(
                    transform_points(proposal.request.T_base_tcp, _GRIPPER_EXTENT_POINTS_M)
                )
            )

    def update_overview(self) -> None:
        """Fit the overview to a new cell, unless it has one arm at the origin, which the default shows."""
        cell = self._state.cell_status.cell
        if cell is None or cell == self._framed_cell:
            return
        self._framed_cell = cell
        views = cell.list_manipulator_cells()
        if not all(view.base.is_identity for view in views):
            default_orbit = OrbitCamera()
            centers_m = np.array(
                [transform_points(view.base.T_world_base, np.array(default_orbit.center_m)) for view in views]
            )
            base_span_m = math.dist(views[0].base.position_m, views[-1].base.position_m)
            self._overview_orbit = default_orbit.with_center(
                centers_m.mean(axis=0), default_orbit.distance_m + base_span_m
            )
            self.set_orbit(self._overview_orbit, self.is_following)

    def frame_cell(self) -> None:
        """Fit the view to the whole cell."""
        self.set_orbit(self._overview_orbit)

    def frame_box(self, box: DraftBox) -> None:
        """Fit the view to `box` and its surroundings."""
        corners_m = np.array([box.min_m, box.max_m])
        padding_m = (_MIN_FRAMED_SIZE_M - np.ptp(corners_m, axis=0)).clip(0) / 2
        self.set_orbit(self.orbit.fit_to_points(corners_m + np.outer((-1, 1), padding_m)), self.is_following)

    def toggle_following(self) -> None:
        """Toggle whether the camera follows new proposals."""
        self._followed_proposal_id = ""
        self.set_orbit(self.orbit, not self.is_following)
        self.follow_proposal()

    def follow_proposal(self) -> None:
        """Animate to the path of a new proposal, or to the cell after the episode. Ignore revisions."""
        proposal = (
            None
            if self._state.episode.ended_event and not self._state.proposals.open
            else self._state.proposals.displayed
        )
        previous_proposal_id = self._followed_proposal_id
        self._followed_proposal_id = get_root_id(proposal.id) if proposal else None
        if (
            self.is_following
            and previous_proposal_id != self._followed_proposal_id
            and not self._state.controls.is_jogging.value
        ):
            self._animation_endpoints = (
                self.orbit,
                self.orbit.fit_to_points(_collect_proposal_points(proposal))
                if proposal
                else self._overview_orbit,
            )
            self.animation.stop()
            self.animation.start()

    def frame_capture(self, frame: RgbdFrame) -> None:
        """View a capture from near its own camera, because it can lie outside the workspace."""
        if frame.T_base_camera is not None and frame.depth.any():
            depth_m = float(np.median(frame.depth_m[frame.depth > 0]))
            x, y, _ = frame.T_base_camera[:3, :3] @ (0, 1, -1)
            center_m = transform_points(frame.T_base_camera, np.array([0, 0, depth_m]))
            self._overview_orbit = OrbitCamera(azimuth=math.atan2(y, x) + 0.4, elevation=0.7).with_center(
                center_m, depth_m * 1.3
            )
            self.set_orbit(self._overview_orbit, self.is_following)

    def _on_animation_step(self, fraction: float) -> None:
        self.orbit = self._animation_endpoints[0].interpolate_to(self._animation_endpoints[1], fraction)
        self.camera_moved.emit()


def _collect_proposal_points(proposal: Proposal) -> Array:
    segments = proposal.path.all_segments if proposal.path else ()
    points = [
        transform_points(proposal.request.T_base_tcp, _GRIPPER_EXTENT_POINTS_M),
        *(segment.tcp_positions_m for segment in segments),
    ]
    if envelope := proposal.request.envelope:
        points.append(np.array([envelope.min_m, envelope.max_m]))
    return np.concatenate(points)

"""Lookup of the taught poses that apply to a target."""

import contextlib
from collections.abc import Callable

from agents.playbook.store import PlaybookStore
from backend.common.errors import InputError
from backend.domain.proposal import AttachedObject, MotionRequest, PrimitiveName
from backend.domain.selection import Selection
from backend.events.bus import EventBus
from backend.events.commands import PlacementRelation
from backend.events.robot import NoticePosted
from backend.robot.model import RobotModel
from backend.teaching.object_signature import get_object_signature
from backend.teaching.playbook import Playbook
from backend.teaching.taught_requests import build_taught_requests


class TaughtPoseFinder:
    """Converts a playbook's taught poses to motion requests for a proposal service."""

    def __init__(
        self,
        robot: RobotModel,
        event_bus: EventBus,
        playbook_store: PlaybookStore,
        get_calibration_id: Callable[[], str],
    ) -> None:
        self.playbook_store = playbook_store
        self.get_calibration_id = get_calibration_id
        # The running episode's version; None uses the active version.
        self.pinned_playbook: Playbook | None = None
        self._robot = robot
        self._event_bus = event_bus

    def preload_taught_poses(self) -> None:
        """Read the playbook and index its objects, so that the next plan does not wait for that."""
        with contextlib.suppress(InputError):  # The next plan reports it.
            for pose in self._get_playbook().taught_poses:
                for template in filter(None, (pose.target_template, pose.attached_template)):
                    get_object_signature(template)

    def find_taught_requests(
        self,
        primitive_name: PrimitiveName,
        target: Selection,
        attached_object: AttachedObject | None,
        relation: PlacementRelation | None = None,
        manipulator: str = "",
    ) -> list[MotionRequest]:
        """Return motion requests for the taught poses that match `primitive_name` and `target`.

        They suit the gripper of `manipulator`, by default the first, whichever arm they were taught with.
        """
        try:
            taught_poses = self._get_playbook().taught_poses
        except InputError as error:
            self._event_bus.emit(NoticePosted("warning", f"No taught pose is offered. {error}"))
            return []
        if not taught_poses:
            return []
        calibration_id = self.get_calibration_id()
        robot = self._robot.cell_robots[manipulator] if manipulator else self._robot
        return build_taught_requests(
            robot, taught_poses, primitive_name, target, attached_object, calibration_id, relation
        )

    def _get_playbook(self) -> Playbook:
        return self.pinned_playbook or self.playbook_store.get_active_playbook()

"""The whole-arm preview of the open proposal, and the time that it shows."""

from backend.planning.path_preview import PathPreview
from backend.robot.model import RobotModel
from widgets.state.cell_status import CellStatus
from widgets.state.proposal_state import ProposalState
from widgets.state.scene_state import SceneState
from widgets.state.topics import StateTopic, TopicPublisher


class PreviewState:
    """The preview of the open proposal. Each new revision shows its goal until the operator scrubs."""

    def __init__(
        self, publisher: TopicPublisher, cell_status: CellStatus, scene: SceneState, proposals: ProposalState
    ) -> None:
        self._publisher = publisher
        self._cell_status = cell_status
        self._scene = scene
        self._proposals = proposals
        self._path: PathPreview | None = None
        self._time_s = 0.0
        self._waypoint_index = 0

    @property
    def robot(self) -> RobotModel | None:
        """The robot of the displayed proposal, by default the first, or None before the cell is opened."""
        proposal = self._proposals.displayed
        return self._cell_status.find_robot(proposal.request.manipulator if proposal else "")

    @property
    def max_gripper_width_m(self) -> float:
        """The stroke of the gripper of `robot` in meters, or 0 before the cell is opened."""
        return self.robot.gripper.max_width_m if self.robot else 0.0

    @property
    def moving_manipulators(self) -> tuple[str, ...]:
        """The names of the manipulators that the open proposal moves."""
        proposal = self._proposals.open
        return proposal.request.moving_manipulators if proposal else ()

    @property
    def is_available(self) -> bool:
        """Whether the open proposal has a path on which the arm is not yet moving."""
        proposal = self._proposals.open
        return (
            bool(proposal and proposal.path and self._cell_status.robot)
            and self._cell_status.phase != "moving"
        )

    def find_path(self) -> PathPreview | None:
        """Return the preview, which is built on first use, or None unless it `is_available`."""
        proposal = self._proposals.open
        robot = self.robot
        if not (self.is_available and proposal and robot):
            return None
        if self._path is None or self._path.proposal is not proposal:
            selections = (self._scene.selection, *self._scene.objects)
            target = next(
                (item for item in selections if item and item.id == proposal.request.target_id), None
            )
            self._path = PathPreview(robot, proposal, target)
            self._waypoint_index = self._path.goal_index
            self._time_s = float(self._path.times_s[self._waypoint_index])
        return self._path

    @property
    def time_s(self) -> float:
        """The shown time on the path that `find_path` last returned."""
        return self._time_s

    @property
    def waypoint_index(self) -> int:
        """The shown waypoint of the path that `find_path` last returned."""
        return self._waypoint_index

    def seek_to_time(self, time_s: float) -> None:
        """Show the arm at `time_s`, which is clamped to the path, and notify subscribers."""
        if path := self.find_path():
            self._time_s = min(max(time_s, 0.0), path.duration_s)
            self._waypoint_index = path.find_waypoint_index(self._time_s)
            self._publisher.publish_changes(StateTopic.PREVIEW)

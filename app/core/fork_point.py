"""The recorded decision from which a fork starts."""

from dataclasses import dataclass
from pathlib import Path

from backend.common.errors import InputError
from backend.domain.proposal import Proposal
from backend.episodes.fork_requirements import check_fork_cell
from backend.episodes.reader import EpisodeReader
from backend.events.bus import TimestampedEvent
from backend.events.commands import ForkEpisodeCommand
from backend.events.robot import EpisodeStarted, SnapshotCaptured
from backend.proposals.service import ProposalService
from backend.proposals.snapshot import apply_fork_request, restore_proposal_service
from backend.robot.model import RobotModel
from backend.supervisor.supervisor import Supervisor


@dataclass(frozen=True)
class ForkPoint:
    """A decision of a simulated episode, with the events that precede it."""

    command: ForkEpisodeCommand
    start_event: EpisodeStarted
    entries: list[TimestampedEvent]
    simulator_state: bytes
    agent_state: str  # empty if the operator or an external agent made the proposal

    @property
    def origin(self) -> tuple[str, int]:
        """The parent's episode ID and the decision number."""
        return self.start_event.episode_id, self.command.decision_number

    def restore_proposal(self, proposal_service: ProposalService, supervisor: Supervisor) -> Proposal:
        """Restore the world model, and return the decision's proposal with the command's edit applied.

        The simulator must already be in `simulator_state`.
        """
        world_model = proposal_service.world_model
        current_shapes = world_model.drawn_shapes
        proposal = restore_proposal_service(proposal_service, self.entries)
        # The recheck after the approval tests the restored path against these shapes.
        for shape in current_shapes:
            world_model.add_shape(shape)
        supervisor.reset_contact_state()
        supervisor.approvals.reset_decision_count(self.command.decision_number - 1)
        supervisor.set_speed(proposal_service.speed)
        supervisor.report_attached_object()
        if request := self.command.request:
            return apply_fork_request(proposal_service, proposal, request, self.command.target)
        return proposal


def load_fork_point(command: ForkEpisodeCommand, robot: RobotModel) -> ForkPoint:
    """Load the decision that `command` names. Raise `InputError` if it cannot be restored on `robot`."""
    with EpisodeReader(Path(command.episode_path)) as parent_episode:
        start_event = parent_episode.started_event
        recorded_robot = parent_episode.robot
        entries = parent_episode.load_events_until_decision(command.decision_number)
    snapshot = entries[-1].event
    assert isinstance(snapshot, SnapshotCaptured)
    if robot.cell.is_real or snapshot.simulator_state is None:
        raise InputError("Only a simulated episode can be forked, and only in the simulator.")
    if cause := check_fork_cell(recorded_robot, robot):
        raise InputError(cause)
    return ForkPoint(command, start_event, entries, snapshot.simulator_state, snapshot.agent_state)

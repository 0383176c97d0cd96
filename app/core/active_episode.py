"""State of the episode in progress, and the supervisor's safety callbacks that depend on it."""

import threading

from agents.runtime.harness import AgentHarness
from app.core.episode_recording import EpisodeRecording
from backend.devices.protocols import CellDevices
from backend.events.robot import ApprovalRequested, SnapshotCaptured
from backend.proposals.service import ProposalService
from backend.proposals.snapshot import serialize_proposal_service


class ActiveEpisode:
    """The open recording and the running agent, if any. `EpisodeManager` assigns both.

    It does not depend on the supervisor, so it is constructed first and supplies `SupervisorCallbacks`. No
    method waits for an episode to start or end. `is_attended` means that an operator is present to answer
    questions and to resume after a stop.
    """

    def __init__(self, proposal_service: ProposalService, devices: CellDevices, is_attended: bool) -> None:
        self._proposal_service = proposal_service
        self._simulator = devices.simulator
        self._cancel_event = threading.Event()
        self._was_stopped = False
        self._agent_thread: threading.Thread | None = None
        self.is_attended = is_attended
        self.recording: EpisodeRecording | None = None
        self.harness: AgentHarness | None = None

    @property
    def is_canceled(self) -> bool:
        """Whether `cancel_episode` was called since `reset_interruptions`."""
        return self._cancel_event.is_set()

    def reset_interruptions(self) -> None:
        """Forget earlier cancellations and stops, before an agent episode is prepared."""
        self._cancel_event.clear()
        self._was_stopped = False

    def bind_agent_thread(self) -> None:
        """Register the calling thread as the agent's, and apply any cancellation or stop since the reset."""
        self._agent_thread = threading.current_thread()
        if self.is_canceled:
            self.cancel_episode()
        elif self._was_stopped:
            self.handle_stop()

    def cancel_episode(self) -> None:
        """Cancel the agent episode that is running or being prepared. Does not block."""
        self._cancel_event.set()
        if harness := self.harness:
            harness.cancel_episode()

    def handle_stop(self) -> None:
        """Pause the agent after a stop, or cancel the episode if no operator can resume it."""
        self._was_stopped = True
        if not self.is_attended:
            self.cancel_episode()
        elif harness := self.harness:
            harness.interrupt_turn()

    def flush_recording(self) -> None:
        """Write the open recording to disk. Raise `OSError` on failure."""
        if recording := self.recording:
            recording.sync_to_disk()

    def publish_approval_request(self, approval_event: ApprovalRequested) -> None:
        """Emit `approval_event` and, while recording, the snapshot from which the decision can be forked."""
        event_bus = self._proposal_service.event_bus
        if self.recording is None:
            event_bus.emit(approval_event)
            return
        harness = self.harness
        is_agent_thread = threading.current_thread() is self._agent_thread
        snapshot = SnapshotCaptured(
            approval_event.decision_number,
            self._simulator.save_snapshot() if self._simulator else None,
            harness.create_snapshot() if harness and is_agent_thread else "",
            serialize_proposal_service(self._proposal_service, approval_event.proposal_id),
        )
        event_bus.emit(approval_event)
        event_bus.emit(snapshot)

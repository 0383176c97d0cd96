"""The decisions of an episode: each approval request with its answer and execution result."""

from collections.abc import Iterator
from dataclasses import dataclass

from backend.devices.sensor_data import Observation
from backend.domain.proposal import ExecutionResult, MotionRequest, PoseCard, Proposal
from backend.domain.selection import Selection
from backend.episodes.file_format import to_nanoseconds
from backend.episodes.reader import EpisodeReader, RecordedEvent
from backend.events.bus import Event
from backend.events.robot import (
    ApprovalDecided,
    ApprovalRequested,
    MotionFinished,
    ObjectSelected,
    ObjectsListed,
    ObservationCaptured,
    PoseCardRendered,
    ProposalShown,
)
from backend.primitives.registry import get_primitive


@dataclass(frozen=True)
class EpisodeDecision:
    """One approval request and its outcome.

    An episode may have thousands, so paths and execution results are not held in memory.
    """

    number: int
    request_index: int
    card_index: int  # last event before the answer, when the pose card shows the decided revision
    end_index: int  # event index of the execution result, or else of the answer
    initial_proposal_id: str
    proposal_id: str  # the final revision
    request: MotionRequest
    decided_event: ApprovalDecided | None
    result: str  # short label, such as "done" or "rejected"
    is_successful: bool

    @property
    def title(self) -> str:
        """The decision number and primitive, for display."""
        title = get_primitive(self.request.primitive_name).format_title(self.request)
        names_text = " and ".join(self.request.moving_manipulators)
        return f"{self.number}. {title}" + (names_text and f" ({names_text})")


def iter_manipulator_results(
    episode: EpisodeReader, event_index: int
) -> Iterator[RecordedEvent[MotionFinished]]:
    """Yield the last execution result at or before `event_index`, then its manipulator's earlier ones."""
    manipulator = None
    for record in episode.iter_events_before(MotionFinished, event_index):
        if manipulator in (None, record.event.execution_result.manipulator):
            manipulator = record.event.execution_result.manipulator
            yield record


def extract_decisions(episode: EpisodeReader) -> list[EpisodeDecision]:
    """Return the decisions of `episode` in order."""
    approval_requests = list(episode.iter_events(ApprovalRequested))
    end_indices = [record.index - 1 for record in approval_requests[1:]]
    end_indices.append(len(episode) - 1)
    decisions = []
    for approval_request, end_index in zip(approval_requests, end_indices, strict=False):
        # A decision ends at its rejection or execution result. Envelope steps and jogs are not part of it.
        answer_record = _find_next_event(episode, ApprovalDecided, approval_request.index, end_index)
        execution_record = None
        if answer_record and answer_record.event.answer != "rejected":
            execution_record = _find_next_event(episode, MotionFinished, answer_record.index, end_index)
        decided_event = answer_record.event if answer_record else None
        execution_result = execution_record.event.execution_result if execution_record else None
        if last_record := execution_record or answer_record:
            end_index = last_record.index
        proposal = find_proposal(episode, (decided_event or approval_request.event).proposal_id, end_index)
        if proposal is None:
            continue  # the proposal is in a damaged chunk
        decisions.append(
            EpisodeDecision(
                number=approval_request.event.decision_number,
                request_index=approval_request.index,
                card_index=answer_record.index - 1 if answer_record else end_index,
                end_index=end_index,
                initial_proposal_id=approval_request.event.proposal_id,
                proposal_id=proposal.id,
                request=proposal.request,
                decided_event=decided_event,
                result=_format_result(decided_event, execution_result),
                is_successful=execution_result is not None and execution_result.is_completed,
            )
        )
    return decisions


def _find_next_event[E: Event](
    episode: EpisodeReader, event_type: type[E], after_index: int, max_index: int
) -> RecordedEvent[E] | None:
    record = next(episode.iter_events_after(event_type, after_index), None)
    return record if record and record.index <= max_index else None


def _format_result(decided_event: ApprovalDecided | None, execution_result: ExecutionResult | None) -> str:
    if execution_result is None:
        return decided_event.answer if decided_event else "unanswered"
    if execution_result.refusal:
        return execution_result.refusal.code.replace("_", " ")
    return "done" if execution_result.grasp_state == "none" else execution_result.grasp_state


def find_execution_result(episode: EpisodeReader, decision: EpisodeDecision) -> ExecutionResult | None:
    """Return the execution result of `decision`, or None if it was not executed."""
    event = episode.get_event(decision.end_index)
    return event.execution_result if isinstance(event, MotionFinished) else None


def find_pose_card(episode: EpisodeReader, decision: EpisodeDecision) -> PoseCard | None:
    """Return the last pose card of `decision` with its image, or None if none was recorded."""
    for card_record in episode.iter_events_before(PoseCardRendered, decision.end_index):
        if card_record.event.card.proposal_id == decision.proposal_id:
            event = episode.load_event_with_images(card_record.index)
            return event.card if isinstance(event, PoseCardRendered) and event.card.image.size else None
    return None


def find_proposal(episode: EpisodeReader, proposal_id: str, event_index: int) -> Proposal | None:
    """Return the proposal with `proposal_id` recorded at or before `event_index`, or None."""
    proposals = (record.event.proposal for record in episode.iter_events_before(ProposalShown, event_index))
    return next((proposal for proposal in proposals if proposal.id == proposal_id), None)


def find_selection(episode: EpisodeReader, selection_id: str | None, event_index: int) -> Selection | None:
    """Return the latest selection with `selection_id` recorded at or before `event_index`, or None."""
    earlier_indices = (
        selection_index
        for selection_index in reversed(episode.get_event_indices(ObjectSelected, ObjectsListed))
        if selection_index <= event_index
    )
    for event in map(episode.get_event, earlier_indices if selection_id else ()):
        assert isinstance(event, ObjectSelected | ObjectsListed)
        for selection in (event.selection,) if isinstance(event, ObjectSelected) else event.selections:
            if selection.id == selection_id:
                return selection
    return None


def is_captured_after(episode: EpisodeReader, observation_index: int, event_index: int) -> bool:
    """Return whether the observation at `observation_index` was captured after the event at `event_index`.

    The order in the file does not decide this: a delayed observation follows the steps of an envelope.
    """
    event = episode.get_event(observation_index)
    assert isinstance(event, ObservationCaptured)
    capture_time_ns = to_nanoseconds(event.observation.time_s)
    return capture_time_ns > to_nanoseconds(episode.get_event_time(event_index))


def find_observation(episode: EpisodeReader, event_index: int) -> Observation | None:
    """Return the latest observation at or before `event_index` with its images, or None."""
    record = episode.find_last_event(ObservationCaptured, event_index)
    event = episode.load_event_with_images(record.index) if record else None
    return event.observation if isinstance(event, ObservationCaptured) and event.observation.frames else None

"""Failure diagnosis from the measurements recorded in an episode. Needs no simulator or model."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from backend.common.errors import Refusal
from backend.common.geometry import Nudge
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import ExecutionResult, PrimitiveName, Proposal
from backend.episodes.analysis.causes import CAUSE_BY_CODE, CAUSE_TITLES, FailureCause
from backend.episodes.analysis.decisions import find_proposal, find_selection, iter_manipulator_results
from backend.episodes.analysis.object_displacement import (
    find_placement_error,
    find_swing_evidence,
    measure_target_displacement,
)
from backend.episodes.reader import EpisodeReader, RecordedEvent
from backend.events.conversation import AgentResultReported, ToolResultReturned, find_refusal_cause
from backend.events.robot import (
    ApprovalRequested,
    CandidatesGenerated,
    EpisodeEnded,
    MotionFinished,
    MotionStarted,
    ProposalShown,
    StopLatched,
    StopReleased,
)
from backend.primitives.registry import get_primitive

_IGNORED_REFUSAL_CODES = (
    RefusalCode.EDITED,
    RefusalCode.WITHDRAWN,
    RefusalCode.LET_GO,
    RefusalCode.BUSY,
    RefusalCode.ENVELOPE_ENDED,
    RefusalCode.ENVELOPE_FORCE,
)
_MOTION_CAUSES = ("empty_grasp", "slip", "swung_in_grasp", "collision", "target_moved", "missed_placement")
_GRASP_CAUSES = ("slip", "swung_in_grasp")
_REFUSAL_CAUSES = ("refused_paths", "refused_request")


@dataclass(frozen=True)
class DiagnosisFinding:
    """One fault in an episode, with its cause and evidence."""

    cause: FailureCause
    evidence: str  # one or two sentences with the measurements
    event_index: int  # the event that shows the fault
    decision_number: int | None = None  # the decision to fork from
    is_recovered: bool = False  # a later motion achieved the same goal

    @property
    def title(self) -> str:
        """The display name of the cause."""
        return CAUSE_TITLES[self.cause]


@dataclass(frozen=True)
class EpisodeDiagnosis:
    """The faults found in an episode."""

    primary_finding: DiagnosisFinding | None  # the fault that ended the episode
    findings: tuple[DiagnosisFinding, ...]  # in chronological order


@dataclass(frozen=True)
class _MotionGoal:
    """The goal of a motion, used to detect recovery by a later motion.

    Objects are matched by color because selection ids change with each observation.
    """

    primitive_name: PrimitiveName | None  # None: any primitive that acquires the object
    color: str | None

    def is_achieved_by(self, other: _MotionGoal) -> bool:
        if self.color and other.color and self.color != other.color:
            return False
        if self.primitive_name is None and other.primitive_name is not None:
            return get_primitive(other.primitive_name).acquires_object
        return self.primitive_name == other.primitive_name


def diagnose_episode(episode: EpisodeReader, is_marked_failed: bool = False) -> EpisodeDiagnosis:
    """Find the faults in `episode` and determine which of them were recovered.

    `is_marked_failed` means that the operator marked the episode as failed, which overrides its outcome.
    """
    ended_event = episode.ended_event
    has_succeeded = ended_event is not None and ended_event.outcome == "success" and not is_marked_failed
    faults = [*_diagnose_refused_proposals(episode), *_diagnose_stops(episode)]
    completed_indices: list[int] = []
    get_motion_goal = functools.cache(lambda event_index: _get_executed_goal(episode, event_index))
    for execution_record in episode.iter_events(MotionFinished):
        execution_result = execution_record.event.execution_result
        finding = _diagnose_motion(episode, execution_record)
        if (
            finding is None
            and not has_succeeded
            and (placement_error := find_placement_error(episode, execution_record))
        ):
            finding = DiagnosisFinding("missed_placement", *placement_error)
        if (
            finding
            and finding.cause == "missed_placement"
            and (swing_evidence := find_swing_evidence(episode, execution_record))
        ):
            finding = replace(
                finding, cause="swung_in_grasp", evidence=f"{swing_evidence} {finding.evidence}"
            )
        if finding is None and execution_result.is_completed:
            completed_indices.append(execution_record.index)
        elif finding and not _is_duplicate_of_stop(episode, execution_result, execution_record.index):
            goal = get_motion_goal(execution_record.index)
            faults.append((finding, replace(goal, primitive_name=None) if finding.cause == "slip" else goal))

    findings = []
    for finding, failed_goal in sorted(faults, key=lambda fault: fault[0].event_index):
        later_indices = (
            event_index for event_index in completed_indices if event_index > finding.event_index
        )
        is_recovered = has_succeeded or any(
            failed_goal is None or failed_goal.is_achieved_by(get_motion_goal(event_index))
            for event_index in later_indices
        )
        findings.append(replace(finding, is_recovered=is_recovered))
    if not has_succeeded:
        is_explained = any(not finding.is_recovered for finding in findings)
        findings += _diagnose_outcome(
            episode, is_marked_failed, is_explained, max(completed_indices, default=0)
        )
    located_findings = tuple(_assign_decision_number(episode, finding) for finding in findings)
    open_findings = [finding for finding in located_findings if not finding.is_recovered]
    primary_finding = min(open_findings, key=lambda finding: _rank_finding(episode, finding), default=None)
    return EpisodeDiagnosis(primary_finding, located_findings)


def _rank_finding(episode: EpisodeReader, finding: DiagnosisFinding) -> int:
    """Return how directly an unrecovered fault ended the episode, with 0 the most direct.

    Among equals the earliest fault is the cause, since later ones tend to follow from it.
    """
    event = episode.get_event(finding.event_index)
    is_safety_stop = isinstance(event, StopLatched) and event.is_safety_stop
    if is_safety_stop and not any(episode.iter_events_after(StopReleased, finding.event_index)):
        return 0
    if finding.cause in _MOTION_CAUSES:
        return 1
    if finding.cause in _REFUSAL_CAUSES:
        # A refusal changes nothing, so it matters least if the robot moved afterwards.
        return 5 if any(episode.iter_events_after(MotionStarted, finding.event_index)) else 3
    return 4 if finding.cause == "stopped" else 2


def _get_proposal_goal(episode: EpisodeReader, proposal: Proposal, event_index: int) -> _MotionGoal:
    attached_object = proposal.start_state.attached_object if proposal.start_state else None
    target = (
        attached_object.selection
        if attached_object
        else find_selection(episode, proposal.request.target_id, event_index)
    )
    return _MotionGoal(proposal.request.primitive_name, target.measurements.color_name if target else None)


def _get_executed_goal(episode: EpisodeReader, event_index: int) -> _MotionGoal:
    finished_event = episode.get_event(event_index)
    assert isinstance(finished_event, MotionFinished)
    proposal = find_proposal(episode, finished_event.execution_result.proposal_id, event_index)
    return (
        _get_proposal_goal(episode, proposal, event_index)
        if proposal
        else _MotionGoal(finished_event.execution_result.primitive_name, None)
    )


def _get_refusal_cause(refusal: Refusal, default_cause: FailureCause) -> FailureCause:
    return CAUSE_BY_CODE.get(refusal.code, default_cause)


def _diagnose_motion(
    episode: EpisodeReader, execution_record: RecordedEvent[MotionFinished]
) -> DiagnosisFinding | None:
    refusal = execution_record.event.execution_result.refusal
    if refusal is None or refusal.code in _IGNORED_REFUSAL_CODES:
        return None
    cause = _get_refusal_cause(refusal, "refused_paths" if refusal.segment_name else "refused_request")
    if refusal.code == RefusalCode.UNSTABLE_GRASP and refusal.has_moved:  # a lift that was reversed
        cause = "slip"
    grasp_offset_text = (
        _format_grasp_offset(episode, execution_record) if cause in ("empty_grasp", "slip") else ""
    )
    return DiagnosisFinding(cause, refusal.cause + grasp_offset_text, execution_record.index)


def _format_grasp_offset(episode: EpisodeReader, execution_record: RecordedEvent[MotionFinished]) -> str:
    proposal = find_proposal(
        episode, execution_record.event.execution_result.proposal_id, execution_record.index
    )
    if proposal is None:
        return ""
    attached_object = proposal.start_state.attached_object if proposal.start_state else None
    target = (
        attached_object.selection
        if attached_object
        else find_selection(episode, proposal.request.target_id, execution_record.index)
    )
    T_base_tcp = (
        attached_object.T_base_tcp
        if attached_object
        else execution_record.event.execution_result.T_base_reached
    )
    if target is None or T_base_tcp is None:
        return ""
    offset_mm = np.rint((T_base_tcp[:3, 3] - target.measurements.center_m) * 1000)
    offset_text = f"{Nudge(*offset_mm)} from" if offset_mm.any() else "at"
    edit_suffix = ", after an edit" if proposal.parent_id and not attached_object else ""
    return f" The grip was {offset_text} the object's center{edit_suffix}."


def _is_duplicate_of_stop(
    episode: EpisodeReader, execution_result: ExecutionResult, event_index: int
) -> bool:
    stop_record = episode.find_last_event(StopLatched, event_index)
    return bool(
        stop_record
        and execution_result.refusal
        and stop_record.event.refusal.cause == execution_result.refusal.cause
    )


def _diagnose_stops(episode: EpisodeReader) -> Iterator[tuple[DiagnosisFinding, _MotionGoal | None]]:
    for stop_record in episode.iter_events(StopLatched):
        refusal = stop_record.event.refusal
        default_cause: FailureCause = (
            "intrusion" if stop_record.event.is_safety_stop and refusal.segment_name else "device_fault"
        )
        finding = DiagnosisFinding(
            _get_refusal_cause(refusal, default_cause), refusal.cause, stop_record.index
        )
        if finding.cause == "intrusion" and (force_n := _find_contact_force(episode, stop_record)):
            # The cameras reported an intrusion while the arm was still decelerating after the contact.
            finding = DiagnosisFinding(
                "collision",
                f"The arm measured {force_n:.0f} N. {refusal.cause}",
                stop_record.index,
            )
        elif finding.cause == "intrusion" and (
            displacement_m := measure_target_displacement(episode, stop_record)
        ):
            evidence = (
                f"Depth shows the target {displacement_m * 1000:.0f} mm from where it was selected. "
                f"{refusal.cause}"
            )
            finding = DiagnosisFinding("target_moved", evidence, stop_record.index)
        yield finding, None


def _find_contact_force(episode: EpisodeReader, stop_record: RecordedEvent[StopLatched]) -> float | None:
    """Return the peak force in newtons of the stopped motion if it reached the limit, or else None."""
    motion_record = episode.find_last_event(MotionStarted, stop_record.index)
    proposal = motion_record and find_proposal(episode, motion_record.event.proposal_id, stop_record.index)
    samples = episode.find_robot_samples(stop_record.time_s)
    for cell in episode.started_event.cell.list_manipulator_cells():
        # The peak of a resting arm is that of its own last motion.
        is_resting = proposal and cell.manipulator not in proposal.request.moving_manipulators
        sample = None if is_resting else samples.get(cell.manipulator)
        if sample and sample.arm.peak_force_n >= cell.limits.unexpected_force_n:
            return sample.arm.peak_force_n
    return None


def _diagnose_refused_proposals(
    episode: EpisodeReader,
) -> Iterator[tuple[DiagnosisFinding, _MotionGoal | None]]:
    """Yield a finding for each refused proposal. Refused intermediate operator nudges are not faults."""
    for proposal_record in episode.iter_events(ProposalShown):
        proposal = proposal_record.event.proposal
        if proposal.refusal is None or (proposal_record.event.author == "operator" and proposal.parent_id):
            continue
        evidence = proposal.refusal.cause
        candidates_record = episode.find_last_event(CandidatesGenerated, proposal_record.index)
        candidates = candidates_record.event.candidates if candidates_record else ()
        if any(candidate.id == proposal.id for candidate in candidates):
            if any(candidate.is_valid for candidate in candidates):
                continue
            evidence = (
                f"No {proposal.request.primitive_name} candidate passed the check. The best: {evidence}"
            )
        cause = _get_refusal_cause(proposal.refusal, "refused_paths")
        yield (
            DiagnosisFinding(cause, evidence, proposal_record.index),
            _get_proposal_goal(episode, proposal, proposal_record.index),
        )


def _diagnose_outcome(
    episode: EpisodeReader, is_marked_failed: bool, is_explained: bool, last_completed_index: int
) -> Iterator[DiagnosisFinding]:
    ended_record = episode.find_last_event(EpisodeEnded)
    claim_record = episode.find_last_event(AgentResultReported)
    if ended_record is None:
        yield DiagnosisFinding("interrupted", "The file ends before the episode does.", len(episode) - 1)
        return
    ended_event = ended_record.event
    failure_detail = (
        ended_event.task_result.detail
        if ended_event.task_result and not ended_event.task_result.success
        else ""
    )
    has_failed = is_marked_failed or ended_event.outcome == "failure"
    if ended_event.error_code in CAUSE_BY_CODE and ended_event.outcome != "stopped":
        yield DiagnosisFinding(
            CAUSE_BY_CODE[ended_event.error_code], ended_event.error or "", ended_record.index
        )
    elif ended_event.outcome == "stopped":
        if not is_explained:
            yield DiagnosisFinding(
                "stopped", ended_event.error or "The operator ended the episode.", ended_record.index
            )
    elif has_failed and claim_record and claim_record.event.success:
        denial = f"The verdict: {failure_detail}" if failure_detail else "The operator judged it a failure."
        yield DiagnosisFinding(
            "false_claim", f"The agent claimed success, which is denied. {denial}", claim_record.index
        )
    elif (has_failed or ended_event.outcome == "error") and not is_explained:
        agent_summary = claim_record.event.summary if claim_record else ""
        if refused_call := _find_final_refused_call(episode, last_completed_index, agent_summary):
            cause: FailureCause = (
                "target_moved"
                if refused_call.event.refusal_code == RefusalCode.STALE_SELECTION
                else "refused_request"
            )
            result_text = refused_call.event.text
            yield DiagnosisFinding(cause, find_refusal_cause(result_text) or result_text, refused_call.index)
        else:
            sentences = (
                "No measurement shows a fault.",
                ended_event.error or failure_detail,
                agent_summary and f"The agent reported: {agent_summary}",
            )
            yield DiagnosisFinding("unknown", " ".join(filter(None, sentences)), ended_record.index)


def _find_final_refused_call(
    episode: EpisodeReader, last_completed_index: int, agent_summary: str
) -> RecordedEvent[ToolResultReturned] | None:
    """Return the first refused call after the last completed motion, or one that `agent_summary` quotes.

    An agent that gives up may first put the object down or go home.
    """
    for record in episode.iter_events_after(ToolResultReturned, last_completed_index):
        if record.event.refusal_code:
            return record
    for record in episode.iter_events(ToolResultReturned):
        cause = find_refusal_cause(record.event.text) if record.event.refusal_code else None
        if cause and cause in agent_summary:
            return record
    return None


def _assign_decision_number(episode: EpisodeReader, finding: DiagnosisFinding) -> DiagnosisFinding:
    event_index = finding.event_index
    if finding.cause in _GRASP_CAUSES:  # caused by the grasp, not by the transport motion
        grasp_records = (
            record
            for record in iter_manipulator_results(episode, event_index)
            if get_primitive(record.event.execution_result.primitive_name).acquires_object
        )
        event_index = next(
            (
                grasp_record.index
                for grasp_record in grasp_records
                if grasp_record.event.execution_result.executed_segments
            ),
            event_index,
        )
    approval_request = episode.find_last_event(ApprovalRequested, event_index)
    return replace(
        finding, decision_number=approval_request.event.decision_number if approval_request else None
    )

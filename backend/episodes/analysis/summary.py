"""Episode summaries and thumbnails for the `run` and `show` commands and the catalog."""

import math
from pathlib import Path
from typing import Any

from backend.common.errors import InputError
from backend.common.serialization import from_json, to_stored_dict, value_type
from backend.domain.outcome import EpisodeOutcome
from backend.episodes import codecs, file_format
from backend.episodes.analysis.diagnosis import diagnose_episode
from backend.episodes.mcap_chunks import open_episode_file, read_summary_section
from backend.episodes.notes import find_operator_verdict, read_notes
from backend.episodes.reader import EpisodeReader
from backend.events.conversation import AgentResultReported, ModelCallCompleted
from backend.events.robot import ApprovalRequested, MotionFinished, ProposalShown

THUMBNAIL_WIDTH = 160


@value_type
class EpisodeSummary:
    """The metadata, outcome, usage totals and diagnosis of an episode."""

    episode_id: str
    started_at: str
    task: str | None
    seed: int | None
    instruction: str
    agent: str
    agent_label: str
    cell: str
    real: bool
    outcome: EpisodeOutcome
    verdict: str | None  # detail text from the simulator's success checker
    claimed_success: bool | None
    claim: str | None
    assisted: bool
    decisions: int
    motions: int
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None: the price of a model is unknown
    wall_s: float
    robot_s: float
    playbook_sha256: str | None
    version: str
    parent_id: str | None
    parent_decision: int | None
    error: str | None
    error_code: str | None
    cause: str | None = None  # None: no unrecovered fault
    cause_decision: int | None = None
    diagnosis: str | None = None  # the evidence for the cause
    robot: str | None = None  # arm and gripper; None in a summary that an earlier release stored


def summarize_episode(episode: EpisodeReader, is_marked_failed: bool = False) -> EpisodeSummary:
    """Compute the summary of `episode`. `is_marked_failed` overrides its outcome in the diagnosis."""
    primary_finding = diagnose_episode(episode, is_marked_failed).primary_finding
    started_event = episode.started_event
    ended_event = episode.ended_event
    execution_results = [record.event.execution_result for record in episode.iter_events(MotionFinished)]
    model_calls = [record.event for record in episode.iter_events(ModelCallCompleted)]
    costs_usd = [call.cost_usd for call in model_calls if call.cost_usd is not None]
    claim_record = episode.find_last_event(AgentResultReported)
    return EpisodeSummary(
        episode_id=started_event.episode_id,
        started_at=started_event.started_at,
        task=started_event.task,
        seed=started_event.seed,
        instruction=started_event.instruction,
        agent=started_event.agent,
        agent_label=started_event.agent_label,
        cell=started_event.cell.name,
        real=started_event.cell.is_real,
        outcome=ended_event.outcome if ended_event else "interrupted",
        verdict=ended_event.task_result.detail if ended_event and ended_event.task_result else None,
        claimed_success=claim_record.event.success if claim_record else None,
        claim=claim_record.event.summary if claim_record else None,
        assisted=ended_event.is_assisted if ended_event else _has_operator_proposal(episode),
        decisions=len(episode.get_event_indices(ApprovalRequested)),
        motions=sum(execution_result.motion_duration_s > 0 for execution_result in execution_results),
        model_calls=len(model_calls),
        input_tokens=sum(call.input_tokens for call in model_calls),
        output_tokens=sum(call.output_tokens for call in model_calls),
        cost_usd=round(sum(costs_usd), 6) if len(costs_usd) == len(model_calls) else None,
        wall_s=round(ended_event.wall_time_s if ended_event else episode.end_s - episode.start_s, 3),
        robot_s=round(sum(execution_result.motion_duration_s for execution_result in execution_results), 3),
        playbook_sha256=started_event.playbook_sha256,
        version=started_event.version,
        parent_id=started_event.parent_id,
        parent_decision=started_event.parent_decision,
        error=ended_event.error if ended_event else None,
        error_code=ended_event.error_code if ended_event else None,
        cause=primary_finding.cause if primary_finding else None,
        cause_decision=primary_finding.decision_number if primary_finding else None,
        diagnosis=primary_finding.evidence if primary_finding else None,
        robot=started_event.robot_name,
    )


def _has_operator_proposal(episode: EpisodeReader) -> bool:
    return any(record.event.author == "operator" for record in episode.iter_events(ProposalShown))


def create_thumbnail(episode: EpisodeReader) -> bytes | None:
    """Return a JPEG of the last video frame, preferring a fixed camera, or None without video."""
    frames = (
        episode.decode_video_frame(camera, episode.end_s) for camera in _sort_fixed_cameras_first(episode)
    )
    if frame := next(filter(None, frames), None):
        height, width = frame.color.shape[:2]
        resized_image = codecs.resize_image(
            frame.color, THUMBNAIL_WIDTH, max(1, THUMBNAIL_WIDTH * height // width)
        )
        return codecs.encode_jpeg(resized_image, quantizer=4)
    return None


def _sort_fixed_cameras_first(episode: EpisodeReader) -> list[str]:
    wrist_cameras = {
        name for name, camera in episode.started_event.cell.cameras.items() if camera.mount == "wrist"
    }
    return sorted(episode.video_cameras, key=wrist_cameras.__contains__)


def read_stored_summary(path: Path) -> tuple[EpisodeSummary, bytes | None] | None:
    """Return the summary and thumbnail stored in a finished file, or None if it has no summary.

    The number of reads does not depend on the length of the episode.
    """
    file, _ = open_episode_file(path)
    with file:
        try:
            metadata, attachments = read_summary_section(file)
            summary = from_json(EpisodeSummary, metadata[file_format.SUMMARY_METADATA_NAME]["json"])
        except ValueError, KeyError:
            return None
    return summary, attachments.get(file_format.THUMBNAIL_ATTACHMENT_NAME)


def load_summary_dict(path: Path | str) -> dict[str, Any]:
    """Return the summary and notes of `path` as the JSON object that `run` and `show` print."""
    path = Path(path)
    notes = read_notes(path)
    stored_fields = read_stored_summary(path)
    is_marked_failed = find_operator_verdict(notes) == "failure"
    if stored_fields and not is_marked_failed:
        episode_summary = stored_fields[0]
    else:
        with EpisodeReader(path) as episode:
            episode_summary = summarize_episode(episode, is_marked_failed)
    summary_fields = to_stored_dict(episode_summary)
    for key, field_value in summary_fields.items():
        if isinstance(field_value, float) and not math.isfinite(field_value):
            raise InputError(f"{path}: a record is malformed: {key} is {field_value}.")
    return {
        "episode": str(path.absolute()),
        **summary_fields,
        "operator_verdict": find_operator_verdict(notes),
        "notes": [note.text for note in notes if note.text],
    }

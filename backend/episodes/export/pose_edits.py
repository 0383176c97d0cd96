"""Export of the operator's pose edits in an episode as JSON Lines records."""

from typing import Literal

from backend.common.geometry import Nudge, invert_transform
from backend.common.serialization import Array, value_type
from backend.domain.outcome import EpisodeOutcome
from backend.domain.proposal import GraspState, MotionRequest, PrimitiveName
from backend.domain.selection import ObjectMeasurements
from backend.episodes.reader import EpisodeReader
from backend.events import robot as events
from backend.teaching.edit_tracker import PoseEdit, extract_edits
from backend.teaching.object_template import compute_object_pose

_REQUIRED_EVENT_TYPES = (
    events.EpisodeStarted,
    events.ObjectSelected,
    events.ObjectsListed,
    events.CandidatesGenerated,
    events.ProposalShown,
    events.ApprovalDecided,
    events.MotionFinished,
    events.EpisodeEnded,
)


@value_type
class ExportedPose:
    """The pose and gripper settings of one proposal revision."""

    proposal_id: str
    T_base_tcp: Array
    T_object_tcp: Array | None  # object frame: origin below the center, x along the long axis, z up
    width_m: float | None
    grip_force_n: float
    contact_force_n: float


@value_type
class PoseEditRecord:
    """One exported pose edit, with its target object and outcome."""

    episode_id: str
    task: str | None
    seed: int | None
    purpose: PrimitiveName
    before: ExportedPose
    after: ExportedPose
    nudge: Nudge
    object: ObjectMeasurements | None  # the grasped or pressed object, or the placement destination
    reason: str
    answer: Literal["approved", "rejected", "voided"] | None
    completed: bool | None  # None: not executed
    grip: GraspState | None
    outcome: EpisodeOutcome  # of the episode
    version: Literal[1] = 1
    manipulator: str = ""


def build_pose_edit_records(episode: EpisodeReader) -> list[PoseEditRecord]:
    """Return one record for each decision that the operator edited, however many nudges it took."""
    return [_build_pose_edit_record(episode, edit) for edit in extract_episode_edits(episode)]


def extract_episode_edits(episode: EpisodeReader) -> list[PoseEdit]:
    """Return the operator's corrections in `episode`."""
    return extract_edits(map(episode.get_event, episode.get_event_indices(*_REQUIRED_EVENT_TYPES)))


def _build_pose_edit_record(episode: EpisodeReader, edit: PoseEdit) -> PoseEditRecord:
    def build_exported_pose(proposal_id: str, request: MotionRequest) -> ExportedPose:
        T_base_tcp = request.T_base_tcp
        T_object_tcp = (
            invert_transform(compute_object_pose(edit.target)) @ T_base_tcp if edit.target else None
        )
        return ExportedPose(
            proposal_id,
            T_base_tcp,
            T_object_tcp,
            request.width_m,
            request.grip_force_n,
            request.contact_force_n,
        )

    before = edit.original_proposal
    after = edit.edited_proposal
    started_event = episode.started_event
    return PoseEditRecord(
        episode_id=started_event.episode_id,
        task=started_event.task,
        seed=started_event.seed,
        purpose=after.request.primitive_name,
        before=build_exported_pose(before.id, before.request),
        after=build_exported_pose(after.id, after.request),
        nudge=Nudge.from_poses(before.request.T_base_tcp, after.request.T_base_tcp).round_components(),
        object=edit.target.measurements if edit.target else None,
        reason=edit.reason,
        answer=edit.decision.answer if edit.decision else None,
        completed=edit.execution_result.is_completed if edit.execution_result else None,
        grip=edit.execution_result.grasp_state if edit.execution_result else None,
        outcome=episode.ended_event.outcome if episode.ended_event else "interrupted",
        manipulator=after.request.manipulator,
    )

"""Saves the proposal service at a decision, and restores it from that snapshot and earlier events."""

from collections.abc import Iterable
from dataclasses import field, replace
from typing import Annotated

from backend.common.errors import InputError
from backend.common.serialization import Array, StoredName, from_json, to_json, value_type
from backend.domain.proposal import AttachedObject, MotionRequest, Proposal
from backend.domain.selection import DrawnShape, Selection
from backend.events.bus import TimestampedEvent
from backend.events.commands import EditProposalCommand
from backend.events.robot import (
    CandidatesGenerated,
    ObjectSelected,
    ObjectsListed,
    ObservationCaptured,
    ProposalShown,
    SnapshotCaptured,
)
from backend.proposals.service import ProposalService
from backend.world.scene import SceneState


@value_type
class ProposalServiceSnapshot:
    """State of the proposal service that cannot be rebuilt from recorded events."""

    proposal_id: str
    id_counts: Annotated[dict[str, int], StoredName("ids")]
    obstacle_map: Annotated[bytes, StoredName("scene")]
    attached_object: Annotated[AttachedObject | None, StoredName("held")]
    grasped_selection_ids: Annotated[tuple[str, ...], StoredName("carried_off")]
    marked_points: Annotated[dict[str, Array], StoredName("marks")]
    drawn_shapes: Annotated[tuple[DrawnShape, ...], StoredName("shapes")]
    speed: float
    is_generator_enabled: Annotated[bool, StoredName("generator")]
    tracked_poses: dict[str, Array | None] = field(default_factory=dict)
    other_attached_objects: dict[str, AttachedObject] = field(default_factory=dict)  # by manipulator


def serialize_proposal_service(proposal_service: ProposalService, proposal_id: str) -> str:
    """Return a JSON snapshot of the service at the decision on `proposal_id`."""
    world_state = proposal_service.world_model.scene.save_state()
    other_attached_objects = dict(world_state.attached_objects)
    snapshot = ProposalServiceSnapshot(
        proposal_id,
        world_state.id_counts,
        world_state.serialized_obstacle_map,
        other_attached_objects.pop(proposal_service.robot.name, None),
        world_state.grasped_selection_ids,
        world_state.marked_points,
        world_state.drawn_shapes,
        proposal_service.speed,
        proposal_service.is_generator_enabled,
        world_state.tracked_poses,
        other_attached_objects,
    )
    return to_json(snapshot).decode()


def restore_proposal_service(
    proposal_service: ProposalService, records: Iterable[TimestampedEvent]
) -> Proposal:
    """Restore a new service to the last decision in `records` and return its proposal.

    Emit the events that the proposal depends on. Raise `InputError` if the snapshot is missing or invalid.
    """
    observation_event: ObservationCaptured | None = None
    candidates_event: CandidatesGenerated | None = None
    snapshot_event: SnapshotCaptured | None = None
    selections: list[Selection] = []
    for record in records:
        match event := record.event:
            case ObservationCaptured():
                observation_event = event
            case ObjectSelected():
                selections.append(event.selection)
            case ObjectsListed():
                selections += event.selections
            case CandidatesGenerated():
                candidates_event = event
                for candidate in event.candidates:
                    proposal_service.restore_proposal(candidate)
            case ProposalShown():
                proposal_service.restore_proposal(event.proposal)
            case SnapshotCaptured():
                snapshot_event = event
    try:
        if observation_event is None or snapshot_event is None:
            raise ValueError("it has no observation or no snapshot")
        snapshot = from_json(ProposalServiceSnapshot, snapshot_event.proposal_service_state)
        attached_objects = snapshot.other_attached_objects
        if not attached_objects.keys() <= proposal_service.cell_services.keys():
            raise ValueError("it has an object in a manipulator that the cell lacks")
        if snapshot.attached_object:
            attached_objects = {proposal_service.robot.name: snapshot.attached_object} | attached_objects
    except ValueError as error:
        raise InputError(f"This decision cannot be restored: {error}") from error
    world_state = SceneState(
        snapshot.id_counts,
        snapshot.obstacle_map,
        attached_objects,
        snapshot.grasped_selection_ids,
        snapshot.marked_points,
        snapshot.drawn_shapes,
        snapshot.tracked_poses,
    )
    proposal_service.world_model.scene.restore_state(world_state, observation_event.observation, selections)
    proposal_service.set_speed(snapshot.speed)
    proposal_service.set_generator_enabled(snapshot.is_generator_enabled)
    proposal = proposal_service.replan_restored_proposal(snapshot.proposal_id)
    if target := proposal_service.get_target(proposal.request):
        proposal_service.event_bus.emit(ObjectSelected(target, proposal.author))
    if candidates_event:
        candidates = tuple(
            proposal_service.replan_restored_proposal(candidate.id)
            for candidate in candidates_event.candidates
        )
        proposal_service.event_bus.emit(replace(candidates_event, candidates=candidates))
    return proposal_service.show_proposal(proposal, proposal.author)


def apply_fork_request(
    proposal_service: ProposalService, proposal: Proposal, request: MotionRequest, target: Selection | None
) -> Proposal:
    """Replace the request of a restored proposal with the operator's `request`, and check it."""
    original_request = proposal.request
    if target is None or (target.id, target.revision) == (
        original_request.target_id,
        original_request.target_revision,
    ):
        edit = EditProposalCommand(
            proposal.id,
            T_base_tcp=request.T_base_tcp,
            width_m=request.width_m,
            grip_force_n=request.grip_force_n,
            contact_force_n=request.contact_force_n,
        )
        return proposal_service.revise_proposal(edit, "operator")
    target = proposal_service.world_model.import_selection(target, "operator")
    request = replace(
        request,
        target_id=target.id,
        target_revision=target.revision,
        manipulator=request.manipulator or original_request.manipulator,
    )
    return proposal_service.create_proposal(request, "operator")

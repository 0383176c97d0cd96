"""Rebuilds the proposal service state for a refused proposal, which has no decision snapshot."""

from collections import defaultdict
from dataclasses import replace

from backend.common.errors import InputError
from backend.episodes.analysis.decisions import find_observation, find_selection
from backend.episodes.reader import EpisodeReader
from backend.events.robot import DrawnShapesChanged, ProposalShown
from backend.proposals.service import ProposalService


def restore_refused_proposal(
    proposal_service: ProposalService, episode: EpisodeReader, event_index: int
) -> None:
    """Check the last proposal at or before `event_index` again, against the last observation only.

    Raises `InputError` if no proposal with recorded depth precedes `event_index`.
    """
    proposal_record = episode.find_last_event(ProposalShown, event_index)
    observation = find_observation(episode, event_index)
    if proposal_record is None or observation is None:
        raise InputError(f"{episode.path}: no proposal with recorded depth precedes event {event_index}.")
    proposal = proposal_record.event.proposal
    shapes_record = episode.find_last_event(DrawnShapesChanged, event_index)
    world_model = proposal_service.world_model
    new_ids: dict[str, str] = defaultdict(lambda: world_model.generate_id("s"))  # ids restart in this model
    for name, state in (
        proposal.other_start_states | {proposal.request.manipulator: proposal.start_state}
    ).items():
        attached_object = state.attached_object if state else None
        if attached_object and attached_object.selection:
            selection = replace(attached_object.selection, id=new_ids[attached_object.selection.id])
            attached_object = replace(attached_object, selection=selection)
        proposal_service.select_manipulator(name).world_model.set_attached_object(attached_object)
    world_model.set_shapes(shapes_record.event.shapes if shapes_record else ())
    world_model.update_obstacles(observation.frames)
    world_model.set_observation(observation)
    target = find_selection(episode, proposal.request.target_id, event_index)
    target_id = world_model.import_selection(target, proposal.author).id if target else None
    proposal_service.create_proposal(
        replace(proposal.request, target_id=target_id, target_revision=0), proposal.author
    )

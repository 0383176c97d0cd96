"""Which observations and object lists an episode keeps."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import Observation
from backend.episodes.observation_filter import MAX_DELAY_S, MAX_GAP_S, ObservationFilter
from backend.events import robot as events
from backend.events.bus import TimestampedEvent
from backend.events.conversation import ToolResultReturned
from tests.support.sample_data import build_approach_proposal, build_cube_selection, build_downward_pose

CUBE = build_cube_selection()
STEP = build_approach_proposal("move", build_downward_pose((0.5, 0, 0.2)))
STEP = replace(STEP, request=replace(STEP.request, target_id=None))
REFUSAL = Refusal(RefusalCode.COLLISION, "It collides.")
STEP_EVENTS = (
    events.ProposalShown(STEP, "outside"),
    events.ApprovalDecided(STEP.id, "approved", "envelope"),
    events.MotionStarted(STEP.id, "move"),
    events.MotionFinished(SimpleNamespace(proposal_id=STEP.id, refusal=None)),
)
END_EVENT = events.EpisodeEnded("unjudged", None, False, 1.0)


def build_look(number, *selection_ids):
    selections = tuple(replace(CUBE, id=selection_id, revision=number) for selection_id in selection_ids)
    return (
        events.ObservationCaptured(Observation(f"o{number}", 0, ())),
        events.ObjectsListed(selections),
        ToolResultReturned("", "", "{}"),
    )


def filter_events(*batches, period_s=0.5):
    """Return the recorded events. Each of `batches` follows the previous one after `period_s`."""
    observation_filter = ObservationFilter()
    return [
        entry.event
        for index, batch in enumerate(batches)
        for event in batch
        for entry in observation_filter.filter_entry(TimestampedEvent(index * period_s, event))
    ]


def get_observation_ids(recorded_events):
    return [
        event.observation.id for event in recorded_events if isinstance(event, events.ObservationCaptured)
    ]


def test_feedback_loop_keeps_periodic_and_last_observations_and_all_other_events():
    turns = [(*STEP_EVENTS, *build_look(number, "s1")) for number in range(50)]
    recorded_events = filter_events(*turns, [END_EVENT])
    assert get_observation_ids(recorded_events) == ["o0", f"o{round(MAX_GAP_S / 0.5)}", "o49"]
    assert sum(isinstance(event, ToolResultReturned) for event in recorded_events) == 50
    assert sum(event in STEP_EVENTS for event in recorded_events) == 50 * len(STEP_EVENTS)


@pytest.mark.parametrize(
    "event",
    [
        events.ApprovalRequested("p2", 1),
        events.ObjectSelected(CUBE, "outside"),
        events.ProposalShown(replace(STEP, path=None, refusal=REFUSAL), "outside"),
        events.ProposalShown(replace(STEP, request=replace(STEP.request, target_id="s1")), "outside"),
        events.MotionStarted("p2", "move"),
        events.MotionFinished(SimpleNamespace(proposal_id=STEP.id, refusal=REFUSAL)),
        events.StopLatched(REFUSAL, False),
        ToolResultReturned("", "", "{}", (), "no_grasp"),
    ],
)
def test_dependent_event_follows_latest_observation_and_latest_revision_of_each_object(event):
    recorded_events = filter_events(
        build_look(0, "s1"), STEP_EVENTS, build_look(1, "s1", "s2"), build_look(2, "s1"), STEP_EVENTS, [event]
    )
    assert recorded_events[-1] is event
    assert get_observation_ids(recorded_events) == ["o0", "o2"]
    revisions = {
        selection.id: selection.revision
        for listing in recorded_events
        if isinstance(listing, events.ObjectsListed)
        for selection in listing.selections
    }
    assert revisions == {"s1": 2, "s2": 1}


def test_observation_that_stays_current_is_recorded():
    tick = [events.StatusChanged("idle", "ask", 0.25, True, "ready")]
    recorded_events = filter_events(build_look(0), build_look(1), tick, period_s=MAX_DELAY_S + 0.1)
    assert get_observation_ids(recorded_events) == ["o0", "o1"]


def test_observation_from_before_last_step_is_not_recorded_as_final_scene():
    recorded_events = filter_events(build_look(0), STEP_EVENTS, build_look(1), STEP_EVENTS, [END_EVENT])
    assert get_observation_ids(recorded_events) == ["o0"]

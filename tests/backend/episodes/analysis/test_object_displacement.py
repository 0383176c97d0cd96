from dataclasses import replace

import numpy as np
import pytest

from backend.common.geometry import make_transform
from backend.devices.sensor_data import Observation
from backend.domain.proposal import AttachedObject
from backend.episodes.analysis.diagnosis import diagnose_episode
from backend.episodes.reader import EpisodeReader
from backend.events.robot import ObservationCaptured
from tests.support.box_scenes import build_box_selection, build_cube_bounds, render_depth_frame
from tests.support.episode_builder import EpisodeBuilder, build_episode_proposal

LIFT_M = 0.1


def record_boxes(builder, *boxes):
    frame = render_depth_frame(*boxes, time_s=builder.time_s)
    builder.emit(ObservationCaptured(Observation("o2", builder.time_s, (frame,))))


def diagnose_transfer(directory, carried_y_m=0.0, final_y_m=0.2, allows_drop=False):
    """Move a cube from y = 0 to y = 0.2, with depth that shows it at the given y in transit and at rest."""
    builder = EpisodeBuilder(directory)
    grasp = build_episode_proposal("p1", "grasp", (0.5, 0, 0.02))
    attached_object = AttachedObject(
        build_box_selection(build_cube_bounds(0.5, 0)), grasp.request.T_base_tcp, 0.04
    )
    T_base_lifted = make_transform(np.array([0, 0, LIFT_M])) @ grasp.request.T_base_tcp
    builder.record_approval_request(grasp)
    builder.record_execution(grasp, T_base_tcp=T_base_lifted, attached_object=attached_object)
    record_boxes(builder, build_cube_bounds(0.5, carried_y_m, z=LIFT_M))
    place = build_episode_proposal("p2", "place", (0.5, 0.2, 0.02))
    place = replace(
        place,
        request=replace(place.request, allows_drop=allows_drop),
        start_state=replace(place.start_state, attached_object=attached_object),
    )
    builder.record_approval_request(place)
    builder.record_execution(place, grasp_state="released")
    record_boxes(builder, build_cube_bounds(0.5, final_y_m))
    with EpisodeReader(builder.end_episode("failure")) as episode:
        finding = diagnose_episode(episode).primary_finding
    return finding.cause, finding.decision_number


@pytest.mark.parametrize(
    ("arguments", "expected_finding"),
    [
        ({}, ("unknown", 2)),
        ({"final_y_m": 0.23}, ("missed_placement", 2)),
        ({"final_y_m": 0.23, "carried_y_m": 0.03}, ("swung_in_grasp", 1)),
        ({"final_y_m": 0.23, "allows_drop": True}, ("unknown", 2)),
    ],
    ids=["as_planned", "moved_after_release", "moved_in_grasp", "requested_drop"],
)
def test_diagnosis_of_placement_names_where_the_object_moved(tmp_path, arguments, expected_finding):
    assert diagnose_transfer(tmp_path, **arguments) == expected_finding

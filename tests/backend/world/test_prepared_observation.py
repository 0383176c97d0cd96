"""Perception between the press and the release of a click."""

from dataclasses import replace

import numpy as np
import pytest

from backend.common.serialization import to_json
from backend.domain.proposal import AttachedObject
from backend.domain.selection import DrawnShape
from backend.world.prepared_observation import MAX_AGE_S
from tests.support.synthetic_cell import SyntheticCell

SHAPE = DrawnShape("glass", "box", "obstacle", np.array([0.4, -0.2, 0.05]), np.full(3, 0.1))


@pytest.fixture
def cell():
    """A cell with a prepared observation, whose camera has delivered a newer frame since."""
    cell = SyntheticCell()
    cell.world_model.prepare_observation()
    reader = cell.sensor_reader
    reader.time_s += 0.1
    reader.frame = replace(reader.frame, time_s=reader.time_s)
    return cell


def test_preparation_changes_and_emits_nothing(cell):
    assert cell.entries == []
    assert len(cell.world_model.obstacle_snapshot.points) == 0
    assert cell.world_model.capture_observation().id == "o1"


def test_prepared_click_equals_unprepared_click_on_same_frames(cell):
    observation = cell.world_model.capture_observation(may_use_prepared=True)
    assert observation.frames[0].time_s < cell.sensor_reader.time_s
    unprepared_cell = SyntheticCell()
    selection, expected_selection = cell.select_cube(), unprepared_cell.select_cube()
    assert selection.observation_id == expected_selection.observation_id == observation.id
    np.testing.assert_array_equal(selection.points, expected_selection.points)
    assert to_json(cell.world_model.obstacle_snapshot) == to_json(
        unprepared_cell.world_model.obstacle_snapshot
    )


def test_prepared_frames_survive_start_of_episode(cell):
    cell.world_model.clear_references()
    cell.world_model.set_shapes(cell.world_model.drawn_shapes)
    assert cell.world_model.capture_observation(may_use_prepared=True).frames != (cell.sensor_reader.frame,)


def test_capture_by_default_ignores_prepared_frames(cell):
    assert cell.world_model.capture_observation().frames == (cell.sensor_reader.frame,)


@pytest.mark.parametrize(
    "change_input",
    [
        lambda cell: setattr(cell.sensor_reader, "time_s", cell.sensor_reader.time_s + MAX_AGE_S),
        lambda cell: setattr(cell.sensor_reader, "cutoff_time_s", cell.sensor_reader.time_s),
        lambda cell: cell.world_model.add_shape(SHAPE),
        lambda cell: cell.world_model.update_obstacles([cell.sensor_reader.frame]),
        lambda cell: cell.world_model.set_attached_object(AttachedObject(None, np.eye(4), 0.04)),
    ],
    ids=["timeout", "invalidated frames", "drawn shape", "newer obstacles", "attached object"],
)
def test_click_after_input_changed_captures_new_frames(cell, change_input):
    change_input(cell)
    observation = cell.world_model.capture_observation(may_use_prepared=True)
    assert observation.frames == (cell.sensor_reader.frame,)

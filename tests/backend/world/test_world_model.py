"""World model, on rendered depth."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from backend.common.errors import InputError, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.domain.selection import DrawnShape
from backend.events.robot import ObjectSelected, ObservationCaptured
from tests.support.synthetic_cell import CUBE_TOP_M, SyntheticCell

SHAPE = DrawnShape("glass", "box", "obstacle", np.array([0.4, -0.2, 0.05]), np.full(3, 0.1))
TIMEOUT_S = 30


@pytest.fixture
def cell():
    return SyntheticCell()


def get_refusal_code(function, *arguments):
    with pytest.raises(RefusedError) as error:
        function(*arguments)
    return error.value.refusal.code


def test_capture_observation_with_same_frames_emits_one_observation(cell):
    observation = cell.world_model.capture_observation()
    assert cell.world_model.capture_observation() is observation
    assert len(cell.get_events(ObservationCaptured)) == 1


def test_planning_snapshot_after_later_capture_keeps_its_obstacles(cell):
    snapshot = cell.world_model.get_planning_snapshot()
    cell.sensor_reader.set_cube_position(0.5, 0.15)
    cell.world_model.capture_observation()
    assert snapshot.observation_id == "o1"
    assert np.median(snapshot.obstacles.points[:, 1]) == pytest.approx(0, abs=0.02)
    assert np.median(cell.world_model.obstacle_snapshot.points[:, 1]) == pytest.approx(0.15, abs=0.02)


def test_select_object_on_cube_stores_and_emits_selection(cell):
    selection = cell.select_cube()
    np.testing.assert_allclose(selection.measurements.center_m[:2], CUBE_TOP_M[:2], atol=0.01)
    assert cell.world_model.get_selection("s1") is selection
    assert cell.get_events(ObjectSelected)[0].selection is selection


def test_get_selection_with_unknown_id_is_refused(cell):
    assert get_refusal_code(cell.world_model.get_selection, "s9") == RefusalCode.UNKNOWN_SELECTION


def test_get_selection_after_object_moved_is_refused_as_stale(cell):
    selection = cell.select_cube()
    cell.sensor_reader.set_cube_position(0.5, 0.015)
    cell.world_model.capture_observation()
    assert get_refusal_code(cell.world_model.get_selection, selection.id) == RefusalCode.STALE_SELECTION


def test_get_selection_after_grasp_and_release_is_refused_as_stale(cell):
    selection = cell.attach_cube().selection
    cell.world_model.set_attached_object(None)
    assert get_refusal_code(cell.world_model.get_selection, selection.id) == RefusalCode.STALE_SELECTION
    assert cell.world_model.get_stored_selection(selection.id) is selection


def test_clear_references_with_empty_gripper_restarts_ids(cell):
    cell.select_cube()
    cell.world_model.clear_references()
    assert cell.world_model.generate_id("s") == "s1"


def test_clear_references_with_attached_object_keeps_its_selection_and_id(cell):
    selection = cell.attach_cube().selection
    cell.world_model.clear_references()
    assert cell.world_model.get_stored_selection("s1") is selection
    assert cell.world_model.generate_id("s") == "s2"


def test_reset_scene_discards_obstacles_and_attached_object_but_keeps_shapes(cell):
    cell.attach_cube()
    cell.world_model.add_shape(SHAPE)
    cell.world_model.reset_scene()
    assert cell.world_model.attached_object is None
    assert len(cell.world_model.obstacle_snapshot.points) == 0
    assert cell.world_model.obstacle_snapshot.shapes == (SHAPE,)


def test_add_shape_with_existing_name_replaces_shape(cell):
    rotated_shape = dataclasses.replace(SHAPE, yaw=1.0)
    cell.world_model.add_shape(SHAPE)
    cell.world_model.add_shape(rotated_shape)
    assert cell.world_model.drawn_shapes == (rotated_shape,)


def test_add_shape_with_zero_size_is_refused(cell):
    empty_shape = dataclasses.replace(SHAPE, size_m=np.zeros(3))
    with pytest.raises(RefusedError):
        cell.world_model.add_shape(empty_shape)
    assert cell.world_model.drawn_shapes == ()


def test_remove_shape_removes_it_from_obstacles(cell):
    cell.world_model.add_shape(SHAPE)
    cell.world_model.remove_shape(SHAPE.name)
    assert cell.world_model.obstacle_snapshot.shapes == ()


def test_mark_point_on_cube_returns_surface_point(cell):
    mark_id, point_m = cell.world_model.mark_point(cell.click_cube())
    np.testing.assert_allclose(point_m, CUBE_TOP_M, atol=0.005)
    assert list(cell.world_model.marked_points) == [mark_id]


def test_restore_state_in_new_model_reproduces_saved_state(cell):
    attached_object = cell.attach_cube()
    cell.world_model.add_shape(SHAPE)
    restored_model = SyntheticCell().world_model
    restored_model.scene.restore_state(
        cell.world_model.scene.save_state(), cell.world_model.observation, [attached_object.selection]
    )
    np.testing.assert_array_equal(
        restored_model.obstacle_snapshot.points, cell.world_model.obstacle_snapshot.points
    )
    assert restored_model.attached_object is attached_object
    assert restored_model.drawn_shapes == (SHAPE,)
    assert restored_model.was_grasped("s1")
    assert restored_model.generate_id("s") == "s2"


def test_restore_state_with_corrupt_obstacle_map_raises_input_error(cell):
    state = dataclasses.replace(cell.world_model.scene.save_state(), serialized_obstacle_map=b"{")
    observation = cell.world_model.observation
    with pytest.raises(InputError):
        cell.world_model.scene.restore_state(state, observation, [])


def test_set_attached_object_during_capture_does_not_wait(cell, monkeypatch):
    cell.attach_cube()
    capture_started = threading.Event()
    capture_released = threading.Event()

    def wait_for_release():
        capture_started.set()
        capture_released.wait()
        return (cell.sensor_reader.frame,)

    monkeypatch.setattr(cell.sensor_reader, "wait_for_fresh_frames", wait_for_release)
    with ThreadPoolExecutor(2) as executor:
        try:
            executor.submit(cell.world_model.capture_observation)
            assert capture_started.wait(TIMEOUT_S)
            executor.submit(cell.world_model.set_attached_object, None).result(TIMEOUT_S)
            assert cell.world_model.attached_object is None
        finally:
            capture_released.set()

"""The model of a grasped object and the measurement of its placement, on rendered frames of a lid."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from agents.tools.context import ToolContext
from app.core.application_core import open_core
from backend.common.geometry import (
    R_DOWN,
    flip_grasp,
    invert_transform,
    make_axis_rotation,
    make_transform,
    transform_points,
)
from backend.config.cell import load_cell
from backend.domain.proposal import AttachedObject
from backend.perception.objects.exposed_support import replace_bottom
from backend.routines.object_parts import complete_lifted_object, match_selection_to_view
from backend.routines.placement_check import (
    compute_placement_tolerance,
    describe_displacement,
    measure_placement,
)
from backend.routines.pose_refinement import refine_view_pose
from backend.routines.step_frames import restore_grip_height, seat_grip
from backend.routines.views import build_view, move_view
from hardware.sim.ground_truth import GroundTruth
from tests.support.supervisor_harness import isolate_user_directories

pytestmark = pytest.mark.xdist_group("routine_placement")

LID_BOTTOM_Z_M = 0.06
OFFSETS_M = ((0.0, 0.0), (0.009, 0.0), (0.0, -0.009))


def observe_objects(core):
    world_model = core.proposal_service.world_model
    world_model.reset_scene()
    ToolContext(core.proposal_service, core.supervisor).wait_for_duration(0.2)
    return SimpleNamespace(
        frames=world_model.capture_observation().frames, objects=world_model.list_objects()
    )


def find_largest_object(scene, color_name):
    matching_objects = (other for other in scene.objects if other.measurements.color_name == color_name)
    return max(matching_objects, key=lambda selection: len(selection.points))


def build_refined_view(selection, scene):
    view = build_view(selection, "object")
    return replace(view, T_base_object=refine_view_pose(view, scene.frames), is_refined=True)


@pytest.fixture(scope="module")
def lid_scenes(tmp_path_factory):
    """Observe the lid at each of `OFFSETS_M` on the box, and the open box."""
    with isolate_user_directories(tmp_path_factory.mktemp("user")), open_core(load_cell()) as core:
        core.episode_manager.reset_task("routine-lid", 305)
        ground_truth = GroundTruth(core.devices)
        T_base_lid = ground_truth.get_object_pose("lid")
        scenes = {}
        for offset_m in (*OFFSETS_M, (0.0, 0.7)):
            shift_m = T_base_lid[:3, 3] + (*offset_m, 0) - ground_truth.get_object_pose("lid")[:3, 3]
            ground_truth.displace_object("lid", shift_m)
            scenes[offset_m] = observe_objects(core)
    closed_scene, open_scene = scenes[OFFSETS_M[0]], scenes[offset_m]
    knob = max(closed_scene.objects, key=lambda selection: selection.measurements.support_z_m)
    corners_m = np.array([(x, y, 0) for x in (-0.068, 0.068) for y in (-0.058, 0.058)])
    lifted_knob = replace(
        knob,
        points=np.concatenate([knob.points, transform_points(T_base_lid, corners_m)]),
        measurements=replace_bottom(knob.measurements, LID_BOTTOM_Z_M),
    )
    lid = complete_lifted_object(knob, lifted_knob, closed_scene.objects, closed_scene.frames)
    return SimpleNamespace(
        by_offset=scenes,
        open_scene=open_scene,
        knob=knob,
        lid_view=build_refined_view(lid, closed_scene),
        box_view=build_refined_view(find_largest_object(open_scene, "white"), open_scene),
    )


def measure_lid_on_box(lid_scenes, offset_m, lid_view=None):
    return measure_placement(
        lid_view or lid_scenes.lid_view,
        lid_scenes.by_offset[offset_m].frames,
        lid_scenes.box_view,
        lid_scenes.open_scene.frames,
    )


def test_complete_lifted_object_extends_a_knob_to_its_lid_but_not_to_the_box(lid_scenes):
    assert lid_scenes.knob.measurements.extent_m[0] < 0.07
    np.testing.assert_allclose(lid_scenes.lid_view.template.extent_m, (0.136, 0.116, 0.036), atol=0.009)


def test_match_selection_to_view_joins_the_knob_and_separates_the_box(lid_scenes):
    scene = lid_scenes.by_offset[OFFSETS_M[0]]
    plate = find_largest_object(scene, "yellow")
    merged_plate = replace(plate, measurements=replace_bottom(plate.measurements, 0.0))
    measurements = match_selection_to_view(
        merged_plate, lid_scenes.lid_view, scene.objects, scene.frames
    ).measurements
    np.testing.assert_allclose((measurements.support_z_m, measurements.top_z_m), (0.06, 0.096), atol=0.005)


@pytest.mark.parametrize("offset_m", OFFSETS_M[1:])
def test_measure_placement_of_a_lid_9_mm_off_center_exceeds_the_tolerance(lid_scenes, offset_m):
    demonstrated, placement = (measure_lid_on_box(lid_scenes, offset) for offset in (OFFSETS_M[0], offset_m))
    T_box_motion = placement.T_base_reference @ invert_transform(demonstrated.T_base_reference)
    T_base_expected = T_box_motion @ demonstrated.released.T_base_object
    T_base_lid = placement.released.T_base_object
    np.testing.assert_allclose((T_base_lid - T_base_expected)[:2, 3], offset_m, atol=0.002)
    expected_view = replace(lid_scenes.lid_view, T_base_object=T_base_expected)
    tolerance_m = compute_placement_tolerance(lid_scenes.lid_view, lid_scenes.box_view)
    assert describe_displacement(expected_view, T_base_lid, tolerance_m, has_yaw=True) is not None


def test_measure_placement_of_an_absent_lid_is_not_confirmed(lid_scenes):
    assert not measure_lid_on_box(lid_scenes, (0.0, 0.7)).released.is_confirmed


def test_measure_placement_outside_every_image_is_neither_confirmed_nor_contradicted(lid_scenes):
    distant_view = move_view(lid_scenes.lid_view, make_transform((0, 0, 3)))
    released = measure_lid_on_box(lid_scenes, OFFSETS_M[0], distant_view).released
    assert (released.is_confirmed, released.is_contradicted) == (False, False)


@pytest.mark.parametrize(
    ("shift_m", "yaw_deg", "has_yaw", "is_displaced"),
    [
        ((0.003, 0.003, 0.003), 3, True, False),
        ((0, 0, 0.008), 0, True, True),
        ((0, 0, 0), 8, True, True),
        ((0, 0, 0), 8, False, False),
    ],
)
def test_describe_displacement_compares_height_and_yaw(lid_scenes, shift_m, yaw_deg, has_yaw, is_displaced):
    view = lid_scenes.lid_view
    T_base_lid = view.T_base_object @ make_transform(
        shift_m, make_axis_rotation((0, 0, 1), math.radians(yaw_deg))
    )
    assert (describe_displacement(view, T_base_lid, 0.006, has_yaw) is not None) == is_displaced


@pytest.mark.parametrize("orient_grip", [np.asarray, flip_grasp])
def test_seat_grip_takes_the_centering_and_yaw_of_the_demonstration(orient_grip):
    T_held_tcp = make_transform((0.001, 0.002, 0.02), R_DOWN)
    T_error = make_transform((0.003, 0.004, 0.002), make_axis_rotation((0, 0, 1), 0.1))
    T_seated = seat_grip(orient_grip(T_held_tcp) @ T_error, invert_transform(T_held_tcp))
    np.testing.assert_allclose(
        T_seated, orient_grip(T_held_tcp) @ make_transform((0.003, 0, 0.002)), atol=1e-9
    )


def test_seat_grip_leaves_another_grip_unchanged():
    T_held_tcp = make_transform((0, 0.02, 0.02), R_DOWN)
    T_tcp_held = invert_transform(make_transform((0, 0, 0.02), R_DOWN))
    np.testing.assert_array_equal(seat_grip(T_held_tcp, T_tcp_held), T_held_tcp)


@pytest.mark.parametrize(("swing_deg", "expected_height_m"), [(3, 0.045), (30, 0.068)])
def test_restore_grip_height_ignores_a_fitted_slip_but_not_a_swing(swing_deg, expected_height_m):
    R_base_fitted = make_axis_rotation((1, 0, 0), math.radians(swing_deg)) @ R_DOWN
    attached_object = AttachedObject(None, make_transform((0.5, 0.005, 0.068), R_base_fitted), 0.024)
    restored_object = restore_grip_height(attached_object, make_transform((0.5, 0, 0.045), R_DOWN))
    np.testing.assert_allclose(
        restored_object.T_base_tcp, make_transform((0.5, 0.005, expected_height_m), R_base_fitted), atol=1e-9
    )

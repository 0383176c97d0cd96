"""Object identities and fusion with earlier views, through the world model on rendered depth."""

import dataclasses
import functools

import numpy as np
import pytest

from agents.builtin.vocabulary import PerceivedObject
from agents.tools.formatting import describe_selection
from agents.tools.view_deltas import ViewDeltaCodec
from backend.common.geometry import transform_points
from backend.common.identifiers import IdGenerator
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import AttachedObject, MotionRequest
from backend.domain.selection import DrawnShape
from backend.perception.objects.view_memory import fuse_earlier_view, merge_points
from backend.supervisor.recheck import recheck_proposal
from backend.world.object_tracker import ObjectTracker
from tests.support.box_scenes import (
    build_box_selection,
    build_cube_bounds,
    build_top_down_pose,
    render_depth_frame,
)
from tests.support.synthetic_cell import SyntheticCell

RED = (200, 40, 40)
BLUE = (40, 90, 200)
FRONT_POSITION_M = (1.1, 0.0, 0.7)
BAR = ((0.48, -0.08, 0), (0.52, 0.08, 0.04))
TRAY_WALLS = [
    ((0.44, -0.08, 0), (0.446, 0.08, 0.04)),
    ((0.554, -0.08, 0), (0.56, 0.08, 0.04)),
    ((0.44, -0.08, 0), (0.56, -0.074, 0.04)),
    ((0.44, 0.074, 0), (0.56, 0.08, 0.04)),
    ((0.44, -0.08, 0), (0.56, 0.08, 0.008)),
]


def list_objects(cell, *colored_boxes, position_m=FRONT_POSITION_M, hidden_box=None):
    """Show (box, rgb) pairs, without depth at points in `hidden_box`. Return the objects by increasing y."""
    reader = cell.sensor_reader
    reader.time_s += 1
    frame = render_depth_frame(
        *(box for box, _ in colored_boxes), position_m=position_m, time_s=reader.time_s
    )
    v, u = np.indices(frame.depth.shape)
    points = transform_points(frame.T_base_camera, frame.intrinsics.deproject_pixels(u, v, frame.depth_m))

    def compute_box_mask(box):
        return ((points > np.subtract(box[0], 0.001)) & (points < np.add(box[1], 0.001))).all(axis=-1)

    frame.color[:] = 170
    for box, rgb in colored_boxes:
        frame.color[compute_box_mask(box) & (points[..., 2] > 0.002)] = rgb
    reader.frame = (
        dataclasses.replace(frame, depth=frame.depth * ~compute_box_mask(hidden_box)) if hidden_box else frame
    )
    cell.world_model.capture_observation()
    return sorted(cell.world_model.list_objects(), key=lambda selection: selection.measurements.center_m[1])


def build_cube(y, rgb=RED, x=0.5):
    return build_cube_bounds(x, y), rgb


def get_ids(selections):
    return [selection.id for selection in selections]


def carry_object(cell, selection, offset_m):
    """Attach `selection`, and release it after the gripper has moved by `offset_m`."""
    T_base_grasp = cell.world_model.robot.compute_tcp_pose(cell.sensor_reader.q)
    T_base_grasp[:3, 3] -= offset_m
    cell.world_model.set_attached_object(AttachedObject(selection, T_base_grasp, 0.04))
    cell.world_model.set_attached_object(None)


@pytest.fixture
def cell():
    return SyntheticCell()


@pytest.mark.parametrize("position_m", [FRONT_POSITION_M, (0.5, 0.7, 0.6), (0.45, -0.1, 0.9)])
def test_list_objects_from_another_viewpoint_keeps_ids_of_identical_objects(cell, position_m):
    cubes = build_cube(-0.06), build_cube(0.06)
    assert get_ids(list_objects(cell, *cubes)) == get_ids(list_objects(cell, *cubes, position_m=position_m))


def test_select_object_on_listed_object_returns_its_id(cell):
    (cube,) = list_objects(cell, build_cube(0))
    assert cell.select_cube().id == cube.id


def test_list_objects_after_full_occlusion_keeps_id_and_gives_lookalike_another(cell):
    (cube,) = list_objects(cell, build_cube(0))
    (lookalike,) = list_objects(
        cell, build_cube(0), build_cube(0.15), hidden_box=((0.4, -0.06, 0), (0.6, 0.06, 1))
    )
    assert lookalike.id != cube.id
    assert get_ids(list_objects(cell, build_cube(0), build_cube(0.15))) == [cube.id, lookalike.id]


def test_list_objects_after_object_was_pushed_keeps_id_without_old_points(cell):
    (cube,) = list_objects(cell, build_cube(0))
    (moved_cube,) = list_objects(cell, build_cube(0.15))
    assert (moved_cube.id, moved_cube.remembered_point_count) == (cube.id, 0)


def test_list_objects_after_objects_were_swapped_follows_their_colors(cell):
    red_id, blue_id = get_ids(list_objects(cell, build_cube(-0.06), build_cube(0.06, BLUE)))
    assert get_ids(list_objects(cell, build_cube(-0.06, BLUE), build_cube(0.06))) == [blue_id, red_id]


def test_list_objects_after_identical_objects_were_carried_past_each_other_follows_gripper(cell):
    first_cube, second_cube = list_objects(cell, build_cube(-0.06), build_cube(0.06))
    carry_object(cell, first_cube, (0, 0.21, 0))
    carry_object(cell, second_cube, (0, -0.21, 0))
    assert get_ids(list_objects(cell, build_cube(-0.15), build_cube(0.15))) == [second_cube.id, first_cube.id]
    assert cell.world_model.get_selection(first_cube.id).measurements.center_m[1] == pytest.approx(
        0.15, abs=0.005
    )


def test_restore_state_after_release_keeps_carried_position(cell):
    first_cube, second_cube = list_objects(cell, build_cube(-0.06), build_cube(0.06))
    carry_object(cell, first_cube, (0, 0.21, 0))
    carry_object(cell, second_cube, (0, -0.21, 0))
    fork = SyntheticCell()
    fork.sensor_reader.time_s = 10
    fork.world_model.scene.restore_state(
        cell.world_model.scene.save_state(), cell.world_model.observation, [first_cube, second_cube]
    )
    assert get_ids(list_objects(fork, build_cube(-0.15), build_cube(0.15))) == [second_cube.id, first_cube.id]


def test_list_objects_with_drawn_shape_keeps_its_id(cell):
    cell.world_model.add_shape(
        DrawnShape("glass", "box", "target", np.array([0.5, 0, 0.05]), np.full(3, 0.1))
    )
    assert get_ids(list_objects(cell)) == get_ids(list_objects(cell)) == ["s1"]


@pytest.fixture
def half_hidden_bar(cell):
    list_objects(cell, (BAR, RED))
    (bar,) = list_objects(cell, (BAR, RED), hidden_box=((0.4, 0, 0), (0.6, 0.2, 1)))
    return bar


def test_list_objects_with_partial_occlusion_keeps_size_from_earlier_view(half_hidden_bar):
    assert half_hidden_bar.measurements.extent_m[0] == pytest.approx(0.16, abs=0.01)


def test_list_objects_with_sparse_view_of_partly_occluded_object_keeps_its_size(cell, monkeypatch):
    def fuse_sparse_view(fresh, earlier, segmentations):
        fields = {name: getattr(fresh, name)[::23] for name in ("points", "normals", "colors")}
        return fuse_earlier_view(dataclasses.replace(fresh, **fields), earlier, segmentations)

    monkeypatch.setattr("backend.world.object_tracker.fuse_earlier_view", fuse_sparse_view)
    list_objects(cell, (BAR, RED))
    (bar,) = list_objects(cell, (BAR, RED), hidden_box=((0.4, 0.04, 0), (0.6, 0.2, 1)))
    assert bar.measurements.extent_m[0] == pytest.approx(0.16, abs=0.012)


def test_fresh_view_of_partly_occluded_object_has_no_remembered_point(half_hidden_bar):
    assert half_hidden_bar.fresh_view.points[:, 1].max() < 0.003 < half_hidden_bar.points[:, 1].max()


def test_builtin_agent_with_partly_occluded_object_reads_only_fresh_measurements(half_hidden_bar):
    scene_object = PerceivedObject.from_json(describe_selection(half_hidden_bar))
    assert (scene_object.length_mm, scene_object.center_mm[1]) == pytest.approx((80, -40), abs=10)


def test_list_objects_with_occluded_middle_returns_one_object(cell):
    (bar,) = list_objects(cell, (BAR, RED))
    pieces = list_objects(cell, (BAR, RED), hidden_box=((0.4, -0.025, 0), (0.6, 0.025, 1)))
    assert get_ids(pieces) == [bar.id]


def test_list_objects_after_object_slid_into_occlusion_uses_no_old_points(cell):
    list_objects(cell, (BAR, RED))
    shifted_bar = tuple(np.add(BAR, (0, 0.03, 0)))
    (bar,) = list_objects(cell, (shifted_bar, RED), hidden_box=((0.4, 0.03, 0), (0.6, 0.2, 1)))
    assert bar.remembered_point_count == 0


def test_list_objects_with_occluded_container_keeps_its_cavity(cell):
    walls = [(wall, BLUE) for wall in TRAY_WALLS]
    (tray,) = list_objects(cell, *walls)
    (occluded_tray,) = list_objects(cell, *walls, hidden_box=((0.4, -0.07, 0), (0.55, 0.2, 1)))
    assert occluded_tray.fresh_view.measurements.cavity_depth_m == 0
    assert occluded_tray.measurements.cavity_depth_m == pytest.approx(tray.measurements.cavity_depth_m)
    assert tray.measurements.cavity_depth_m > 0.02


def test_list_objects_without_depth_in_a_small_hole_keeps_the_cavity(cell):
    corners = [(0.42, -0.08, 0.58, -0.025), (0.42, 0.025, 0.58, 0.08)]
    corners += [(0.42, -0.025, 0.475, 0.025), (0.525, -0.025, 0.58, 0.025)]
    walls = [(((x0, y0, 0), (x1, y1, 0.03)), BLUE) for x0, y0, x1, y1 in corners]
    (block,) = list_objects(cell, *walls)
    (later_block,) = list_objects(cell, *walls, hidden_box=((0.47, -0.03, -0.01), (0.53, 0.03, 0.027)))
    assert later_block.fresh_view.measurements.cavity_depth_m == 0
    assert later_block.measurements.cavity_depth_m == block.measurements.cavity_depth_m > 0.01


def test_list_objects_after_container_got_lid_drops_its_cavity(cell):
    list_objects(cell, *((wall, BLUE) for wall in TRAY_WALLS))
    (closed_tray,) = list_objects(cell, (((0.44, -0.08, 0), (0.56, 0.08, 0.042)), BLUE))
    assert closed_tray.measurements.cavity_depth_m == 0


def test_recheck_proposal_after_moved_target_was_listed_again_is_refused(cell):
    (cube,) = list_objects(cell, build_cube(0))
    request = MotionRequest("move", build_top_down_pose(0.5, 0, 0.3), target_id=cube.id)
    proposal = cell.proposal_service.create_proposal(request, "agent")
    assert get_ids(list_objects(cell, build_cube(0.02))) == [cube.id]
    refusal = recheck_proposal(cell.proposal_service, proposal, cell.world_model.observation.frames)
    assert refusal.code == RefusalCode.TARGET_MOVED


@pytest.mark.parametrize(("mount", "is_expected_current"), [("fixed", True), ("wrist", False)])
def test_has_current_mask_in_later_observation_holds_only_for_fixed_camera(cell, mount, is_expected_current):
    (cube,) = list_objects(cell, build_cube(0))
    frame = dataclasses.replace(cell.sensor_reader.frame, mount=mount)
    assert cube.has_current_mask(frame, cube.observation_id)
    assert cube.has_current_mask(frame, "o99") == is_expected_current


def test_view_codec_with_only_later_position_known_sends_displaced_object_in_full():
    former_entry = {"ref": "s1", "colour": "red", "centre_mm": [500, 0, 20]}
    view = {"objects": [former_entry | {"centre_mm": [500, 150, 20]}], "displaced": [former_entry]}
    codec = ViewDeltaCodec()
    codec.expand_view({"objects": view["objects"]})
    assert codec.expand_view(codec.compress_view(view)) == view


def test_identify_objects_with_contents_merged_into_container_in_one_view_keeps_their_id():
    tray = build_box_selection(((0.4, -0.1, 0), (0.6, 0.1, 0.01)))
    tray = dataclasses.replace(tray, measurements=dataclasses.replace(tray.measurements, cavity_depth_m=0.03))
    cube = build_box_selection(build_cube_bounds(0.5, 0, z=0.01))
    merged_tray = merge_points(tray, cube, np.ones(len(cube.points), bool))
    tracker = ObjectTracker()
    generate_id = functools.partial(IdGenerator().generate_id, "s")
    views = [
        tracker.identify_objects(view, [], generate_id, ())
        for view in ([tray, cube], [merged_tray], [tray, cube])
    ]
    assert get_ids(views[2]) == get_ids(views[0])


def test_list_objects_after_table_was_merged_into_object_forgets_visible_table_points(cell):
    (cube,) = list_objects(cell, build_cube(0))
    table_patch = build_box_selection(((0.45, 0.05, -0.004), (0.55, 0.15, 0)))
    merged_cube = merge_points(cube, table_patch, table_patch.points[:, 2] == 0)
    cell.world_model.scene._objects._tracker.store_track(
        dataclasses.replace(merged_cube, colors=np.full_like(merged_cube.colors, RED))
    )
    (listed_cube,) = list_objects(cell, build_cube(0))
    assert (listed_cube.id, listed_cube.measurements.extent_m[0]) == (cube.id, pytest.approx(0.04, abs=0.01))

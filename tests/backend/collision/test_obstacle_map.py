from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from backend.collision.obstacle_map import ObstacleMap
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.self_filter import compute_robot_mask
from backend.common.errors import InputError
from backend.common.serialization import to_json
from backend.domain.proposal import AttachedObject, MotionRequest, StartState
from backend.domain.selection import DrawnShape
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from hardware.sim.driver import open_simulation
from hardware.sim.ground_truth import GroundTruth
from tests.support.box_scenes import (
    build_box_selection,
    build_cube_bounds,
    build_robot,
    build_top_down_pose,
    get_default_robot,
    render_depth_frame,
    solve_joint_configuration,
)

CUBE = build_cube_bounds(0.5, 0, 0.06)
OCCLUDER = ((0.62, -0.12, 0), (0.63, 0.12, 0.33))


def integrate_frames(*frames, robot=None):
    obstacle_map = ObstacleMap(robot or get_default_robot())
    for frame in frames:
        obstacle_map.integrate_frames([frame])
    return obstacle_map


def count_points_in_box(obstacle_map, box, padding_m=0.005):
    min_m, max_m = np.array(box)
    points = obstacle_map.points
    return int(((points > min_m - padding_m) & (points < max_m + padding_m)).all(axis=1).sum())


def compute_unobserved_mask(extra_frames=(), clear_boxes=()):
    """Return the unobserved mask of a descent behind `OCCLUDER`."""
    robot = build_robot(clear=[{"min_m": (-1, -1, 0.27), "max_m": (1, 1, 2)}, *clear_boxes])
    start_state = StartState(solve_joint_configuration(robot, build_top_down_pose(0.48, 0, 0.4)), 0.08)
    request = MotionRequest("move", build_top_down_pose(0.48, 0, 0.14), is_straight=True)
    snapshot = integrate_frames(render_depth_frame(OCCLUDER), *extra_frames, robot=robot).snapshot
    path = MotionPlanner(robot, PRIMITIVES).plan_motion(request, start_state, snapshot, None)
    return path.segments[0].unobserved_mask


def test_map_of_cube_on_table_contains_only_cube():
    obstacle_map = integrate_frames(render_depth_frame(CUBE))
    assert count_points_in_box(obstacle_map, CUBE) == len(obstacle_map.points) > 300


@pytest.mark.parametrize(
    "build_frame",
    [
        lambda: render_depth_frame(OCCLUDER),
        lambda: replace(render_depth_frame(), depth=np.zeros((240, 320), np.uint16)),
        lambda: replace(render_depth_frame(), T_base_camera=None),
    ],
    ids=["occluded", "no_depth", "no_camera_pose"],
)
def test_obstacle_that_is_not_observed_again_persists(build_frame):
    obstacle_map = integrate_frames(render_depth_frame(CUBE))
    initial_count = len(obstacle_map.points)
    obstacle_map.integrate_frames([build_frame()])
    assert count_points_in_box(obstacle_map, CUBE) > 0.98 * initial_count


def test_obstacle_observed_as_free_space_is_removed():
    obstacle_map = integrate_frames(
        render_depth_frame(CUBE), render_depth_frame(OCCLUDER), render_depth_frame()
    )
    assert len(obstacle_map.points) == 0


@pytest.mark.parametrize(
    ("position_m", "is_cube_present", "is_kept"),
    [((1.5, 0, 1.0), True, True), ((0.85, 0, 0.45), True, False), ((1.5, 0, 1.0), False, False)],
    ids=["distant", "near", "distant_without_cube"],
)
def test_edge_is_kept_only_if_a_distant_camera_sees_past_it_beside_its_object(
    position_m, is_cube_present, is_kept
):
    eroded_cubes = [((0.47, -0.03, 0), (0.53, 0.014, 0.06))] * is_cube_present
    obstacle_map = integrate_frames(
        render_depth_frame(CUBE, position_m=(0.8, 0, 0.45), camera_name="wrist"),
        *[render_depth_frame(*eroded_cubes, position_m=position_m)] * 3,
    )
    edge = (0.47, 0.024, 0.04), (0.53, 0.031, 0.061)
    assert (count_points_in_box(obstacle_map, edge, 0) > 20) == is_kept


def test_distant_camera_removes_the_trail_of_an_object_that_the_robot_has_pushed():
    obstacle_map = integrate_frames(render_depth_frame(CUBE, position_m=(0.8, 0, 0.45), camera_name="wrist"))
    obstacle_map.discard_ranges()
    pushed_cube = build_cube_bounds(0.5, -0.016, 0.06)
    obstacle_map.integrate_frames([render_depth_frame(pushed_cube, position_m=(1.5, 0, 1.0))])
    assert count_points_in_box(obstacle_map, ((0.47, 0.024, 0.04), (0.53, 0.031, 0.061)), 0) == 0


def test_flying_pixels_are_filtered():
    frame = render_depth_frame(CUBE)
    frame.depth[60, 40:280] -= 90
    frame.depth[150::9, 20::13] -= 50
    obstacle_map = integrate_frames(frame)
    assert count_points_in_box(obstacle_map, CUBE) == len(obstacle_map.points)


def test_attaching_object_removes_its_points_and_keeps_shapes():
    obstacle_map = integrate_frames(render_depth_frame(CUBE))
    obstacle_map.shapes = (
        DrawnShape("glass", "box", "obstacle", np.array([0.5, 0.1, 0.05]), np.full(3, 0.1)),
    )
    attached_object = AttachedObject(build_box_selection(CUBE), build_top_down_pose(0.5, 0, 0.03), 0.06)
    obstacle_map.integrate_frames([render_depth_frame(OCCLUDER)], {"": attached_object})
    assert (count_points_in_box(obstacle_map, CUBE), len(obstacle_map.shapes)) == (0, 1)


@pytest.mark.parametrize(("point_m", "expected_count"), [((0.5, 0, 0.072), 0), ((0.5, 0, 0.09), 1)])
def test_integrate_frames_removes_stray_point_that_lifted_object_covers(point_m, expected_count):
    obstacle_map = integrate_frames()
    obstacle_map.add_points(np.array([point_m]))
    attached_object = AttachedObject(build_box_selection(CUBE), build_top_down_pose(0.5, 0, 0.055), 0.06)
    q = solve_joint_configuration(obstacle_map.robot, build_top_down_pose(0.5, 0, 0.105))
    frame = replace(render_depth_frame(OCCLUDER), q=q, width_m=0.06)
    obstacle_map.integrate_frames([frame], {"": attached_object})
    assert count_points_in_box(obstacle_map, (point_m, point_m)) == expected_count


def test_occluded_space_is_unobserved():
    assert compute_unobserved_mask()[[0, -1]].tolist() == [False, True]


def test_occluded_space_visible_to_second_camera_is_observed():
    side_frame = render_depth_frame(OCCLUDER, position_m=(0.45, 1.2, 0.6), camera_name="side")
    assert not compute_unobserved_mask(extra_frames=[side_frame]).any()


def test_occluded_space_declared_clear_is_observed():
    assert not compute_unobserved_mask(clear_boxes=[{"min_m": (0, -0.3, 0), "max_m": (0.6, 0.3, 0.3)}]).any()


def test_restored_snapshot_integrates_like_original():
    original_map = integrate_frames(render_depth_frame(CUBE))
    restored_map = ObstacleMap(get_default_robot())
    restored_map.restore_snapshot(original_map.serialize_snapshot())
    for obstacle_map in (original_map, restored_map):
        obstacle_map.integrate_frames([render_depth_frame(OCCLUDER)])
    assert restored_map.serialize_snapshot() == original_map.serialize_snapshot()


def test_restore_snapshot_with_truncated_data_raises():
    obstacle_map = integrate_frames(render_depth_frame(CUBE))
    with pytest.raises(InputError):
        obstacle_map.restore_snapshot(obstacle_map.serialize_snapshot()[:-9])


def test_restore_snapshot_with_wrong_array_shape_raises():
    with pytest.raises(InputError):
        integrate_frames().restore_snapshot(to_json(ObstacleMapSnapshot(np.zeros((4, 2), np.int16))))


def test_restore_snapshot_with_newer_version_names_it():
    obstacle_map = integrate_frames(render_depth_frame(CUBE))
    with pytest.raises(InputError, match="version 2"):
        obstacle_map.restore_snapshot(
            obstacle_map.serialize_snapshot().replace(b'"version":1', b'"version":2')
        )


@pytest.fixture(scope="module", params=[0.0539, 0.0939])
def simulated_scan(request):
    """Integrate noisy simulated depth at three joint configurations, for each finger length."""
    robot = build_robot(tool={"finger_length_m": request.param})
    devices = open_simulation(robot.cell, is_realtime=False)
    try:
        devices.simulator.reset_task("stack-cube", 0)
        ground_truth = GroundTruth(devices)
        obstacle_map = ObstacleMap(robot)
        for q in (
            robot.arm.home_q,
            solve_joint_configuration(robot, build_top_down_pose(0.5, 0.1, 0.15)),
            solve_joint_configuration(robot, build_top_down_pose(0.4, -0.2, 0.12)),
        ):
            ground_truth.set_joint_positions(q)
            devices.clock.sleep(0.15)
            frames = [camera.get_latest_frame() for camera in devices.cameras.values()]
            obstacle_map.integrate_frames(frames)
        object_names = ground_truth.task.objects
        vertex_sets = [ground_truth.get_object_vertices(name) for name in object_names]
        yield SimpleNamespace(
            robot=robot,
            obstacle_map=obstacle_map,
            frame=frames[0],
            object_boxes=[(vertices.min(axis=0), vertices.max(axis=0)) for vertices in vertex_sets],
            object_masks=[ground_truth.render_object_mask(name, frames[0].camera) for name in object_names],
        )
    finally:
        devices.close()


@pytest.mark.xdist_group("simulated_scan")
class TestSimulatedScan:
    def test_map_with_noisy_depth_contains_only_objects(self, simulated_scan):
        obstacle_map = simulated_scan.obstacle_map
        point_counts = [count_points_in_box(obstacle_map, box, 0.012) for box in simulated_scan.object_boxes]
        assert min(point_counts) > 100
        assert sum(point_counts) >= len(obstacle_map.points) - 3

    def test_robot_mask_covers_robot_and_no_object(self, simulated_scan):
        robot_mask = compute_robot_mask(simulated_scan.robot, simulated_scan.frame)
        assert robot_mask.sum() > 5000
        assert not any((robot_mask & object_mask).any() for object_mask in simulated_scan.object_masks)

    def test_robot_mask_without_joint_configuration_is_empty(self, simulated_scan):
        assert not compute_robot_mask(simulated_scan.robot, replace(simulated_scan.frame, q=None)).any()


def test_board_in_clear_box_seen_from_above_has_an_underside():
    board = (0.45, -0.15, 0.405), (0.65, 0.15, 0.42)
    obstacle_map = integrate_frames(render_depth_frame(board, position_m=(0.6, 0, 1.1)))
    assert count_points_in_box(obstacle_map, ((0.5, -0.1, 0.395), (0.6, 0.1, 0.405)), padding_m=0) > 100

"""Points that lie beside the robot in a depth image."""

from dataclasses import replace

import numpy as np
import pytest

from backend.collision.edge_artifacts import FramePoints, remove_edge_artifacts
from backend.collision.obstacle_map import ObstacleMap
from tests.support.box_scenes import get_default_robot, render_depth_frame

CAMERA_POSITION_M = (1.6, 0, 0.5)


@pytest.mark.parametrize("side_m", [0.015, 0.02, 0.03])
def test_pole_beside_the_robot_in_the_image_is_mapped_over_its_height(side_m):
    frame = render_depth_frame(((0.5, 0, 0), (0.5 + side_m, side_m, 0.3)), position_m=CAMERA_POSITION_M)
    is_pole = frame.depth != render_depth_frame(position_m=CAMERA_POSITION_M).depth
    first_column = is_pole.any(axis=0).argmax()
    robot_mask = np.zeros_like(is_pole)
    robot_mask[:, first_column - 30 : first_column] = True
    obstacle_map = ObstacleMap(get_default_robot())
    obstacle_map.integrate_frames([replace(frame, robot_mask=robot_mask)])
    point_counts, _ = np.histogram(obstacle_map.points[:, 2], np.arange(0.03, 0.3, 0.02))
    assert point_counts.min() > 0


def count_retained_points(points):
    frame_points = FramePoints(
        np.float32(points), np.zeros(len(points), np.float32), np.ones(len(points), bool)
    )
    (retained,) = remove_edge_artifacts(
        get_default_robot(), {}, [render_depth_frame()], [frame_points], frame_points.points[:0]
    )
    return len(retained.points)


def sample_line_before_hand(distance_m, point_count):
    """Return points along 60 mm of the front of the hand at home, `distance_m` from its center."""
    robot = get_default_robot()
    line_points = np.linspace((distance_m, -0.03, -0.03), (distance_m, 0.03, -0.03), point_count)
    return line_points + robot.compute_hand_pose(robot.arm.home_q)[:3, 3]


def test_scattered_points_beside_the_robot_are_removed():
    assert count_retained_points(np.linspace((0.6, 0, 0.1), (0.6, 0, 0.3), 12)) == 0


def test_dense_line_at_the_fattened_edge_of_the_hand_is_removed():
    assert count_retained_points(sample_line_before_hand(-0.029, 30)) == 0


def test_sparse_line_30_mm_from_the_hand_is_retained():
    assert count_retained_points(sample_line_before_hand(-0.052, 7)) == 7


@pytest.mark.parametrize(("point_count", "expected_count"), [(2, 0), (12, 12)])
def test_points_that_a_nearer_camera_sees_through_stay_only_as_a_group(point_count, expected_count):
    frames = [render_depth_frame(position_m=CAMERA_POSITION_M), render_depth_frame(camera_name="near")]
    points = np.float32([(0.52, 0, 0.05 + 0.003 * index) for index in range(point_count)])
    frame_points = [
        FramePoints(new, np.zeros(len(new), np.float32), np.zeros(len(new), bool))
        for new in (points, points[:0])
    ]
    retained, _ = remove_edge_artifacts(get_default_robot(), {}, frames, frame_points, points[:0])
    assert len(retained.points) == expected_count

import numpy as np
import pytest

from backend.collision.obstacle_map import ObstacleMap
from backend.collision.thin_obstacles import extract_thin_points
from tests.support.box_scenes import get_default_robot, render_depth_frame

OVERHEAD_POSITION_M = (0.6, 0.001, 1.1)
ROD = ((0.598, -0.002, 0), (0.602, 0.002, 0.3))


def integrate_frames(*frames):
    obstacle_map = ObstacleMap(get_default_robot())
    for frame in frames:
        obstacle_map.integrate_frames([frame])
    return obstacle_map.points


def test_rod_seen_end_on_is_mapped_down_to_the_table():
    points = integrate_frames(render_depth_frame(ROD, position_m=OVERHEAD_POSITION_M))
    assert np.unique((points[:, 2] / 0.01).astype(int)).size >= 29
    assert np.abs(points[:, :2] - (0.6, 0)).max() < 0.005


def test_removed_rod_is_cleared():
    frames = [render_depth_frame(*boxes, position_m=OVERHEAD_POSITION_M) for boxes in ([ROD], [])]
    assert len(integrate_frames(*frames)) == 0


def test_space_observed_under_wire_stays_free():
    wire = ((0.45, 0.099, 0.149), (0.55, 0.102, 0.152))
    points = integrate_frames(render_depth_frame(wire))
    assert points[:, 2].min() == pytest.approx(0.15, abs=0.04)


@pytest.mark.parametrize(("length_m", "is_mapped"), [(0.3, True), (0.05, False)], ids=["rod", "cable"])
def test_thin_part_near_the_hand_is_mapped_only_if_it_leads_away(length_m, is_mapped):
    robot = get_default_robot()
    x_m, _, z_m = robot.compute_hand_pose(robot.arm.home_q)[:3, 3]
    part = ((x_m - 0.056, -0.002, z_m - length_m), (x_m - 0.052, 0.002, z_m - 0.03))
    frame = render_depth_frame(part, position_m=(x_m - 0.3, 0.001, z_m + 0.3))
    points = extract_thin_points(robot, frame, {}, np.empty((0, 3)), np.empty((0, 3)), 2.0)
    assert (points[:, 2] > z_m - 0.05).any() == is_mapped

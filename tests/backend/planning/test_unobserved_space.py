import numpy as np

from backend.collision.obstacle_snapshot import DepthKeyframe
from backend.planning.unobserved_space import close_depth_holes


def test_close_depth_holes_fills_a_narrow_gap_with_the_nearer_side_and_keeps_a_wide_one():
    depth = np.tile(np.array([900, 900, 0, 700, 700, 0, 0, 0, 0, 800, 800], np.uint16), (5, 1))
    keyframe = DepthKeyframe("front", depth, np.ones(6), np.eye(4), 0.17, None)
    closed_depth = close_depth_holes(keyframe).depth
    assert closed_depth.dtype == np.uint16
    assert closed_depth[2].tolist() == [900, 900, 700, 700, 700, 0, 0, 0, 0, 800, 800]

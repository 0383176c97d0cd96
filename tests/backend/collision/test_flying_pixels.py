from dataclasses import replace

import numpy as np
import pytest

from backend.collision.edge_artifacts import compute_speckle_mask
from backend.collision.flying_pixels import find_flying_pixels
from backend.collision.obstacle_map import ObstacleMap
from tests.support.box_scenes import get_default_robot, render_depth_frame, sample_box_points
from tests.support.stereo_scenes import compute_pixel_points, render_stereo_frame

BOX = ((0.47, -0.03, 0), (0.53, 0.03, 0.08))


def compute_box_distances_m(points):
    return np.linalg.norm(points - np.clip(points, *BOX), axis=-1)


@pytest.mark.parametrize("sensor", ["d435", "d415"])
def test_obstacle_map_of_box_omits_flying_pixels_behind_it(sensor):
    frame = render_stereo_frame(BOX, sensor=sensor)
    raw_points = compute_pixel_points(frame)[frame.depth > 0]
    obstacle_map = ObstacleMap(get_default_robot())
    obstacle_map.integrate_frames([frame])
    raw_count, mapped_count = (
        np.count_nonzero((compute_box_distances_m(points) > 0.015) & (points[:, 2] > 0.015))
        for points in (raw_points, obstacle_map.points)
    )
    assert raw_count > 50
    assert mapped_count < 3


def test_find_flying_pixels_on_ramp_returns_depth_of_nearer_end():
    frame = render_depth_frame()
    depth = np.full_like(frame.depth, 900)
    depth[:, :100] = 800
    depth[:, 100:104] = 820, 840, 860, 880
    surface_depths = find_flying_pixels(replace(frame, depth=depth), 1)
    assert surface_depths[120, 99:105].tolist() == [0, 800, 800, 900, 900, 0]


def test_find_flying_pixels_on_sharp_edges_finds_none():
    assert not find_flying_pixels(render_depth_frame(BOX), 1).any()


def test_find_flying_pixels_on_table_at_grazing_angle_keeps_it():
    frame = render_stereo_frame(position_m=(1.1, 0, 0.18))
    is_near = (frame.depth > 0) & (frame.depth_m < 0.9)
    assert (find_flying_pixels(frame, 1)[is_near] > 0).mean() < 0.02


def test_find_flying_pixels_on_narrow_top_seen_from_low_camera_keeps_it():
    frame = render_depth_frame(((0.5, -0.03, 0), (0.53, 0.03, 0.08)), position_m=(1.1, 0, 0.28))
    is_top = compute_pixel_points(frame)[..., 2] > 0.0795
    assert is_top.sum() > 150
    assert (find_flying_pixels(frame, 1)[is_top] > 0).mean() < 0.05


@pytest.mark.parametrize(
    ("point_m", "is_speckle"),
    [((0.55, 0, 0.06), True), ((0.8, 0, 0.014), True), ((0.8, 0, 0.1), False)],
    ids=["beside box", "above table", "in free space"],
)
def test_speckle_mask_of_single_point_depends_on_its_surroundings(point_m, is_speckle):
    points = np.vstack([point_m, sample_box_points(*BOX, 0.002)]).astype(np.float32)
    speckle_mask = compute_speckle_mask(points, 0.0)
    assert speckle_mask[0] == is_speckle
    assert not speckle_mask[1:].any()

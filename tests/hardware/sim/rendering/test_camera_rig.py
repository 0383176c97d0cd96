"""Geometry, noise and timing of simulated camera frames."""

import mujoco
import numpy as np
import pytest

from backend.common.geometry import compute_pose_error
from backend.config.cell import load_cell
from hardware.sim.tasks.schema import NAMED_COLORS
from tests.support.simulator_harness import SimulatorTestHarness

RENDERED_GEOM_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)


def open_cluttered_scene(has_noise):
    """Open a scene with the `basic` sensor model. The stereo models have their own tests."""
    cell = load_cell()
    cameras = {
        name: camera.model_copy(update={"noise": has_noise, "sensor": "basic"})
        for name, camera in cell.cameras.items()
    }
    harness = SimulatorTestHarness(cell.model_copy(update={"cameras": cameras}))
    harness.world.reset_task("clear-clutter", 3)
    return harness


@pytest.fixture(scope="module")
def noisy_harness():
    return open_cluttered_scene(has_noise=True)


@pytest.fixture(scope="module")
def ideal_harness():
    return open_cluttered_scene(has_noise=False)


@pytest.fixture(scope="module")
def noisy_depth_m(noisy_harness):
    return noisy_harness.get_frame().depth_m


@pytest.fixture(scope="module")
def true_depth_m(ideal_harness):
    return ideal_harness.get_frame().depth_m


@pytest.fixture(scope="module")
def edge_mask(true_depth_m):
    mask = np.abs(np.diff(true_depth_m, axis=0, prepend=0)) > 0.05 * true_depth_m
    mask[0] = False
    return mask


@pytest.fixture(scope="module")
def table_mask(ideal_harness, edge_mask):
    return ideal_harness.ground_truth.render_object_mask("table", "front") & ~edge_mask


@pytest.mark.parametrize("camera", ["front", "side", "wrist"])
def test_depth_without_noise_equals_mujoco_ray_cast(ideal_harness, camera):
    frame = ideal_harness.get_frame(camera)
    physics = ideal_harness.world.physics
    ground_truth = ideal_harness.ground_truth
    object_masks = [ground_truth.render_object_mask(name, camera) for name in ground_truth.task.objects]
    origin_m = frame.T_base_camera[:3, 3].copy()
    hit_geom_id = np.zeros(1, np.int32)
    errors_m = []
    for mask in (np.any(object_masks, axis=0), ground_truth.render_object_mask("table", camera)):
        for v, u in np.random.default_rng(0).choice(np.argwhere(mask), 150):
            ray = frame.T_base_camera[:3, :3] @ frame.intrinsics.deproject_pixels(u, v, 1.0)
            expected_depth_m = mujoco.mj_ray(
                physics.model, physics.data, origin_m, ray, RENDERED_GEOM_GROUPS, 1, -1, hit_geom_id
            )
            errors_m.append(expected_depth_m - frame.depth_m[v, u])
    assert np.quantile(np.abs(errors_m), 0.98) < 0.001


def test_color_of_object_has_configured_chromaticity(noisy_harness):
    u, v = noisy_harness.ground_truth.find_object_pixel("green can", "front")
    rendered_rgb = noisy_harness.get_frame().color[v, u]
    expected_rgb = np.array(NAMED_COLORS["green"])
    np.testing.assert_allclose(
        rendered_rgb / rendered_rgb.sum(), expected_rgb / expected_rgb.sum(), atol=0.02
    )


@pytest.mark.parametrize("range_m", [0.8, 1.3])
def test_depth_noise_grows_quadratically_with_range(noisy_depth_m, true_depth_m, table_mask, range_m):
    sample_mask = table_mask & (noisy_depth_m > 0) & (np.abs(true_depth_m - range_m) < 0.05)
    robust_std_m = np.median(np.abs(noisy_depth_m - true_depth_m)[sample_mask]) / 0.6745
    assert robust_std_m == pytest.approx(0.0003 + 0.002 * range_m**2, rel=0.3)


def test_depth_dropout_is_rare_on_surfaces_and_frequent_at_edges(noisy_depth_m, table_mask, edge_mask):
    assert 0.001 < (noisy_depth_m[table_mask] == 0).mean() < 0.05
    assert (noisy_depth_m[edge_mask] == 0).mean() > 0.3


def test_depth_at_edges_has_flying_pixels(noisy_depth_m, true_depth_m, edge_mask):
    has_large_error = np.abs(noisy_depth_m - true_depth_m) > 0.03
    assert (edge_mask & (noisy_depth_m > 0) & (true_depth_m < 1.2) & has_large_error).sum() > 20


def test_depth_below_minimum_range_is_missing(noisy_harness):
    finger_mask = noisy_harness.ground_truth.render_object_mask("robot/left", "wrist")
    assert finger_mask.any()
    assert (noisy_harness.get_frame("wrist").depth[finger_mask] > 0).mean() < 0.02  # flying pixels


@pytest.mark.parametrize("camera", ["front", "wrist"])
def test_camera_pose_with_noise_has_calibration_error(noisy_harness, ideal_harness, camera):
    distance_m, angle_rad = compute_pose_error(
        noisy_harness.get_frame(camera).T_base_camera, ideal_harness.get_frame(camera).T_base_camera
    )
    assert (distance_m, np.degrees(angle_rad)) == pytest.approx((0.002, 0.2), rel=0.01)


def test_frame_during_motion_is_delayed_and_has_joint_positions_at_exposure():
    harness = SimulatorTestHarness()
    harness.start_move((0.6, 0.2, 0.2), 1.0)
    q_by_time_s = {}
    for _ in range(128):
        harness.advance_time(1 / 256)
        q_by_time_s[harness.world.get_time()] = harness.arm.get_state().q
    frame = harness.get_frame("wrist")
    assert 0.03 < harness.world.get_time() - frame.time_s < 0.07
    np.testing.assert_array_equal(frame.q, q_by_time_s[frame.time_s])


def test_get_latest_frame_at_same_time_returns_cached_frame(noisy_harness):
    assert noisy_harness.get_frame("wrist") is noisy_harness.get_frame("wrist")


def test_depth_after_reset_depends_only_on_seed():
    harness = SimulatorTestHarness()
    depth_images = []
    for seed in (1, 2, 1):
        harness.world.reset_task("stack-cube", seed)
        depth_images.append(harness.get_frame().depth)
        harness.advance_time(0.1)
        harness.get_frame()
    assert np.array_equal(depth_images[0], depth_images[2])
    assert not np.array_equal(depth_images[0], depth_images[1])


def test_depth_of_stationary_scene_has_new_noise_in_each_frame():
    harness = SimulatorTestHarness()
    first_depth = harness.get_frame().depth
    harness.advance_time(0.1)
    assert not np.array_equal(harness.get_frame().depth, first_depth)

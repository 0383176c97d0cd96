"""The swept check of a cloud, against the scalar distance of every point at densely sampled poses."""

import numpy as np
import pytest

from backend.collision.checker import CollisionChecker, interpolate_joint_path
from backend.collision.obstacles import ObstacleSet
from backend.collision.robot_model import get_collision_model
from backend.collision.sphere_tree import build_sphere_tree
from tests.support.box_scenes import build_top_down_pose, get_default_robot, solve_joint_configuration

ROBOT = get_default_robot()
MODEL = get_collision_model(ROBOT)
MARGIN_M = ROBOT.cell.limits.margin_m
WIDTH_M = 0.08
TOLERANCE_M = 0.0003  # half of the least step of the check


def sample_random_path(rng):
    offsets_rad = rng.uniform(-0.25, 0.25, (3, ROBOT.arm.joint_count))
    return interpolate_joint_path(ROBOT.arm.home_q + offsets_rad.cumsum(axis=0))


def compute_swept_mask(joints, points, padding_m):
    """Return the mask of `points` that come within `padding_m` of the robot along `joints`."""
    dense_joints = interpolate_joint_path(joints, 0.002) if len(joints) > 1 else joints
    link_frames = MODEL.compute_kinematics(dense_joints, WIDTH_M).link_frames
    return np.any([MODEL.contains_points(frames, points, padding_m) for frames in link_frames], axis=0)


def sample_points_around(rng, joints):
    tcp_m = MODEL.compute_kinematics(joints, WIDTH_M).tcp_m
    return tcp_m[rng.integers(len(tcp_m), size=3000)] + rng.uniform(
        (-0.2, -0.2, -0.1), (0.2, 0.2, 0.4), (3000, 3)
    )


def check_path(joints, points, skip_clearance=False):
    checker = CollisionChecker(MODEL, ObstacleSet(build_sphere_tree(points), None, None), None, False)
    return checker.check_joint_path(joints, WIDTH_M, "free", skip_clearance=skip_clearance)


@pytest.mark.parametrize(("seed", "gap_m"), [(0, 0.006), (1, 0.008), (2, 0.015), (3, 0.03)])
def test_check_in_tunnel_around_the_path_measures_its_gap(seed, gap_m):
    rng = np.random.default_rng(seed)
    joints = sample_random_path(rng)
    points = sample_points_around(rng, joints)
    points = points[~compute_swept_mask(joints, points, gap_m)]
    result = check_path(joints, points)
    assert result.violation is None
    assert result.clearance_m >= gap_m - TOLERANCE_M
    assert not compute_swept_mask(joints, points, 0.9 * result.clearance_m - TOLERANCE_M).any()


@pytest.mark.parametrize("seed", range(4))
def test_check_in_tunnel_with_one_point_in_the_margin_finds_the_first_violation(seed):
    rng = np.random.default_rng(seed)
    joints = sample_random_path(rng)
    points = sample_points_around(rng, joints)
    tunnel_points = points[~compute_swept_mask(joints, points, MARGIN_M + TOLERANCE_M)]
    is_grazed = compute_swept_mask(joints, points, MARGIN_M - TOLERANCE_M)
    is_grazed &= ~compute_swept_mask(joints, points, MARGIN_M - 0.003)
    is_grazed &= ~compute_swept_mask(joints[:1], points, MARGIN_M + 0.002)
    assert is_grazed.sum() >= 3
    for point in points[is_grazed][:3]:
        waypoint = check_path(joints, np.vstack([tunnel_points, point])).violation.waypoint
        assert not compute_swept_mask(
            joints[: int(waypoint) + 1][:-1], point[None], MARGIN_M - TOLERANCE_M
        ).any()
        assert compute_swept_mask(joints[: int(waypoint) + 2], point[None], MARGIN_M + TOLERANCE_M).any()


@pytest.mark.parametrize("axis", range(3))
def test_check_of_each_single_point_beside_a_long_move_matches_dense_sampling(axis):
    offsets_m = np.outer(np.linspace(-0.12, 0.12, 25), np.eye(3)[axis])
    poses = [build_top_down_pose(*np.add((0.5, 0, 0.25), offset_m)) for offset_m in offsets_m]
    joints = np.array([solve_joint_configuration(ROBOT, T_base_tcp) for T_base_tcp in poses])
    joints = np.vstack([joints, joints[-2:10:-1]])  # so that the end does not cover the turning point
    points = sample_points_around(np.random.default_rng(axis), joints)
    points = points[~compute_swept_mask(joints[:1], points, MARGIN_M + 0.002)]
    is_near = compute_swept_mask(joints, points, MARGIN_M - TOLERANCE_M)
    assert is_near.sum() > 50
    assert all(check_path(joints, point[None], True).violation for point in points[is_near])
    assert not check_path(
        joints, points[~compute_swept_mask(joints, points, MARGIN_M + TOLERANCE_M)]
    ).violation


@pytest.mark.parametrize("has_spike", [False, True])
def test_check_above_more_near_points_than_the_buffers_hold_finds_only_a_spike(has_spike):
    joints = np.array(
        [solve_joint_configuration(ROBOT, build_top_down_pose(x, 0, 0.2)) for x in np.linspace(0.48, 0.52, 5)]
    )
    floor_z_m = 0.2 - ROBOT.fingertip_offset_m - MARGIN_M - 0.001
    points = np.random.default_rng(0).uniform((0.49, 0.04, floor_z_m), (0.51, 0.05, floor_z_m), (40_000, 3))
    points[0] = (0.505, 0.045, floor_z_m + 0.002 * has_spike)
    assert (check_path(joints, points).violation is not None) == has_spike

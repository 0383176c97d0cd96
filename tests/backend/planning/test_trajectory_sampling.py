"""Interpolation of timed joint points, and measurements of the sampled path."""

import numpy as np
import pytest
from scipy.interpolate import BPoly

from backend.collision.checker import solve_linear_move
from backend.collision.robot_model import get_collision_model
from backend.common.errors import RefusedError
from backend.common.geometry import make_transform
from backend.planning.trajectory_sampling import (
    compute_requested_speeds,
    find_path_progress,
    is_straight_path,
    sample_joint_spline,
)
from tests.support.planning_scenes import ROBOT, build_start_state


@pytest.mark.parametrize("derivative_count", [1, 2, 3])
def test_samples_lie_closely_on_the_hermite_spline(derivative_count):
    rng = np.random.default_rng(derivative_count)
    times_s = np.cumsum(rng.uniform(0.2, 1, 5))
    derivatives = rng.uniform(-1, 1, (derivative_count, 5, 6))
    path = sample_joint_spline(times_s, *derivatives)
    reference = BPoly.from_derivatives(times_s, derivatives.transpose(1, 0, 2))
    np.testing.assert_allclose(path.joints, reference(path.times_s), atol=5e-5)
    np.testing.assert_allclose(path.joints[-1], derivatives[0, -1], atol=1e-12)
    assert np.abs(np.diff(path.joints, axis=0)).max() <= 0.005 + 1e-9


def test_spline_that_is_too_long_to_check_is_refused():
    with pytest.raises(RefusedError):
        sample_joint_spline(np.array([0.0, 600]), np.zeros((2, 6)), np.full((2, 6), 1e5))


def test_requested_speeds_keep_the_time_of_a_pause():
    path = sample_joint_spline(np.array([0.0, 1, 4, 5]), np.array([[0.0], [0.1], [0.1], [0.2]]))
    lengths = np.abs(np.diff(path.joints[:, 0]))
    limits = compute_requested_speeds(lengths, path.times_s)
    assert (lengths / np.minimum(limits[:-1], limits[1:])).sum() == pytest.approx(5)


def test_progress_on_an_out_and_back_path_never_skips_ahead():
    path = sample_joint_spline(np.array([0.0, 1, 2]), np.array([[0.0, 0], [0.1, 0], [0, 0]]))
    index = 0
    times_s = []
    for angle_rad in (0.02, 0.08, 0.1, 0.07, 0.02):
        index, _, time_s = find_path_progress(path, np.array([angle_rad, 1e-4]), index)
        times_s.append(time_s)
    np.testing.assert_allclose(times_s, [0.2, 0.8, 1, 1.3, 1.8], atol=1e-6)


@pytest.mark.parametrize(
    ("offsets_m", "wrist_turn_rad", "is_straight"),
    [
        ([(0, 0, -0.01), (0, 0, -0.02)], 0, True),
        ([(0, 0.005, -0.01), (0, 0, -0.02)], 0, False),
        ([(0, 0, -0.03), (0, 0, -0.02)], 0, False),
        ([(0, 0, -0.01), (0, 0, -0.02)], 0.5, False),
    ],
)
def test_is_straight_path_excludes_detours(offsets_m, wrist_turn_rad, is_straight):
    q = np.array([build_start_state(*np.add((0.5, 0, 0.3), offset)).q for offset in [(0, 0, 0), *offsets_m]])
    q[1, -1] += wrist_turn_rad
    assert is_straight_path(ROBOT, sample_joint_spline(np.arange(3.0), q).joints) == is_straight


def test_is_straight_path_excludes_an_elbow_swing():
    q = build_start_state(0.5, 0, 0.3).q
    T_base_tcp = make_transform((0, 0, -0.03)) @ ROBOT.compute_tcp_pose(q)
    swivel_rad = np.array([-0.08, 0, 0.08, 0, 0, 0, 0])
    joints, violation = solve_linear_move(get_collision_model(ROBOT), q, T_base_tcp, swivel_rad)
    assert violation is None
    assert not is_straight_path(ROBOT, joints)

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from backend.common.geometry import (
    R_DOWN,
    Nudge,
    compute_pose_error,
    flip_grasp,
    invert_transform,
    make_look_at_transform,
    make_rpy_rotation,
    make_transform,
    transform_points,
)

ANGLE = st.floats(-179, 179)
AXES = st.sampled_from(["base", "gripper"])
POSE = st.builds(
    lambda seed: make_transform(
        np.random.default_rng(seed).normal(size=3), Rotation.random(rng=seed).as_matrix()
    ),
    st.integers(0, 10**6),
)
NUDGE = st.builds(Nudge, ANGLE, ANGLE, ANGLE, ANGLE, st.floats(-90, 90), ANGLE, AXES, AXES)
deterministic = settings(derandomize=True, deadline=None)


@deterministic
@given(POSE, NUDGE)
def test_nudge_from_poses_with_any_axes_reproduces_applied_nudge(T, nudge):
    T_nudged = nudge.apply_to_pose(T)
    recovered_nudge = Nudge.from_poses(T, T_nudged, nudge.move_axes, nudge.turn_axes)
    assert np.allclose(recovered_nudge.apply_to_pose(T), T_nudged, atol=1e-5)


@deterministic
@given(POSE, POSE)
def test_pose_error_for_random_poses_matches_scipy(T_a, T_b):
    angle = Rotation.from_matrix((invert_transform(T_a) @ T_b)[:3, :3]).magnitude()
    assert np.isclose(compute_pose_error(T_a, T_b)[1], angle, atol=1e-6)


def test_rpy_rotation_matches_intrinsic_zyx_euler_angles():
    assert np.allclose(
        make_rpy_rotation(0.1, 0.2, 0.3), Rotation.from_euler("ZYX", [0.3, 0.2, 0.1]).as_matrix()
    )


def test_nudge_by_default_translates_in_base_axes_and_rotates_in_gripper_axes():
    T = Nudge(dz_mm=10, yaw_deg=90).apply_to_pose(make_transform((0.5, 0, 0.1), R_DOWN))
    assert np.allclose(T[:3, 3], (0.5, 0, 0.11))
    assert np.allclose(T[:3, 0], (0, -1, 0))


def test_flip_grasp_reverses_closing_axis_and_keeps_approach_and_position():
    T = make_transform((0.5, 0, 0.1), R_DOWN)
    assert np.allclose(flip_grasp(T)[:, 1:], T[:, 1:] * (-1, 1, 1))


def test_look_at_transform_puts_target_on_optical_axis_with_y_down():
    T_camera_base = invert_transform(make_look_at_transform((1, 0, 1), (0, 0, 0)))
    assert np.allclose(transform_points(T_camera_base, np.zeros(3)), (0, 0, np.sqrt(2)))
    assert transform_points(T_camera_base, np.array([0, 0, 0.1]))[1] < 0

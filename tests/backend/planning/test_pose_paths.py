import numpy as np

from backend.common.geometry import make_rpy_rotation, make_transform
from backend.planning.pose_paths import compute_hinged_poses, compute_offset_poses, make_hinge_transform

T_BASE_START = make_transform((0.5, 0.1, 0.3), make_rpy_rotation(0.3, -0.2, 1.0))


def test_compute_hinged_poses_equals_one_transform_for_each_angle():
    hinge = np.array([0.2, -0.1, 0.0]), np.array([0.6, 0.0, 0.8])
    angles_rad = np.array([0.0, -0.4, 2.0, 5.0])
    expected_poses = [make_hinge_transform(*hinge, angle) @ T_BASE_START for angle in angles_rad]
    np.testing.assert_allclose(
        compute_hinged_poses(T_BASE_START, *hinge, angles_rad), expected_poses, atol=1e-12
    )


def test_compute_offset_poses_divides_each_edge_evenly_and_skips_repeated_corner():
    offsets_m = np.array([[0, 0, 0], [0.004, 0, 0], [0.004, 0, 0], [0.004, 0.002, 0]])
    positions_m = compute_offset_poses(T_BASE_START, offsets_m)[:, :3, 3] - T_BASE_START[:3, 3]
    expected_m = [[0, 0, 0], [0.002, 0, 0], [0.004, 0, 0], [0.004, 0.002, 0]]
    np.testing.assert_allclose(positions_m, expected_m, atol=1e-12)

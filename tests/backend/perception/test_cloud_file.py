"""Point cloud files, and the removal of the robot from them."""

import json
from pathlib import Path

import numpy as np
import open3d
import pytest
import trimesh

from backend.collision.mesh_sdf import sample_mesh_surface
from backend.common.errors import InputError
from backend.common.geometry import transform_points
from backend.devices.sensor_data import CameraIntrinsics
from backend.perception.cloud_file import load_point_cloud
from backend.perception.cloud_self_filter import remove_robot_points
from tests.support.box_scenes import get_default_robot, sample_box_points
from tests.support.command_line import invoke_json_command

CASE_DIRECTORY = Path(__file__).parents[2] / "support" / "cases" / "clouds"
START_Q = [0, -0.785, 0, -2.356, 0, 1.571, 0.785]
OTHER_Q = [1.5, 0.3, 0, -1.5, 0, 1.571, 0.785]
MOVE = {"start_q": START_Q, "position_m": [0.5, 0, 0.35], "quaternion_xyzw": [1, 0, 0, 0]}
POINTS = np.random.default_rng(0).uniform((0.3, -0.3, 0), (0.7, 0.3, 0.1), (24, 3)).astype(np.float32)
HOLES = np.array([[np.nan] * 3, [0, np.inf, 0]] * 3, np.float32)


def write_with_open3d(path, dtype=np.float32, **options):
    cloud = open3d.t.geometry.PointCloud(np.concatenate([POINTS, HOLES[::2]]).astype(dtype))
    cloud.point.colors = np.full((len(POINTS) + 3, 3), 200, np.uint8)
    assert open3d.t.io.write_point_cloud(str(path.with_suffix(path.suffix.lower())), cloud, **options)
    path.with_suffix(path.suffix.lower()).rename(path)


WRITERS = {
    "holes.npy": lambda path: np.save(path, np.concatenate([HOLES, POINTS])),
    "organized.npy": lambda path: np.save(path, np.concatenate([POINTS, HOLES]).reshape(5, 6, 3)),
    "color.npy": lambda path: np.save(path, np.hstack([POINTS, np.full_like(POINTS, 255)])),
    "transposed.npy": lambda path: np.save(path, POINTS.T),
    "fields.npy": lambda path: np.save(path, np.rec.fromarrays([POINTS[:, 0], *POINTS.T], names="rgb,x,y,z")),
    "binary.PLY": write_with_open3d,
    "ascii.ply": lambda path: write_with_open3d(path, write_ascii=True),
    "binary.PCD": write_with_open3d,
    "double.pcd": lambda path: write_with_open3d(path, np.float64),
    "ascii.pcd": lambda path: write_with_open3d(path, write_ascii=True),
    "compressed.pcd": lambda path: write_with_open3d(path, compressed=True),
}


@pytest.mark.parametrize("file_name", WRITERS)
def test_load_point_cloud_in_each_layout_returns_finite_points(tmp_path, capfd, file_name):
    WRITERS[file_name](tmp_path / file_name)
    assert load_point_cloud(tmp_path / file_name) == pytest.approx(POINTS, abs=1e-5)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("file_name", WRITERS)
def test_load_point_cloud_truncated_names_file(tmp_path, capfd, file_name):
    path = tmp_path / file_name
    WRITERS[file_name](path)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=file_name):
        load_point_cloud(path)
    assert capfd.readouterr().out == ""


def test_load_point_cloud_of_binary_ply_from_pcl_returns_points(tmp_path):
    header = (
        "ply\nformat binary_little_endian 1.0\ncomment pièce\nelement vertex 24\n"
        "property float x\nproperty float y\nproperty float z\n"
        "element face 0\nelement camera 1\nproperty float view_px\nend_header\n"
    )
    (tmp_path / "a.ply").write_bytes(header.encode("cp1252") + POINTS.tobytes() + bytes(4))
    assert load_point_cloud(tmp_path / "a.ply") == pytest.approx(POINTS)


def test_load_point_cloud_of_pcd_with_vector_field_first_returns_points(tmp_path):
    header = "FIELDS histogram x y z\nCOUNT 2 1 1 1\nPOINTS 24\nDATA ascii"
    np.savetxt(tmp_path / "a.pcd", np.pad(POINTS, ((0, 0), (2, 0))), header=header, comments="")
    assert load_point_cloud(tmp_path / "a.pcd") == pytest.approx(POINTS)


def test_load_point_cloud_of_other_format_names_accepted_formats(tmp_path):
    np.savetxt(tmp_path / "a.xyz", POINTS)
    with pytest.raises(InputError, match="PLY or PCD"):
        load_point_cloud(tmp_path / "a.xyz")


@pytest.mark.parametrize("file_name", ["ascii.ply", "ascii.pcd"])
def test_load_point_cloud_saved_on_windows_equals_clean_file(tmp_path, file_name):
    path = tmp_path / file_name
    WRITERS[file_name](path)
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert load_point_cloud(path) == pytest.approx(POINTS, abs=1e-5)


def test_load_point_cloud_of_mesh_covers_its_faces(tmp_path):
    trimesh.creation.box((0.2, 0.2, 0.2)).export(tmp_path / "box.ply")
    assert np.linalg.norm(load_point_cloud(tmp_path / "box.ply") - (0.03, -0.05, 0.1), axis=1).min() < 0.003


def test_load_point_cloud_in_camera_frame_is_refused(tmp_path):
    v, u = np.mgrid[:120, :160]
    depth_m = (0.6 + 0.002 * v + 0.0005 * u).round(3)
    np.save(
        tmp_path / "a.npy", CameraIntrinsics(150, 150, 80, 60).deproject_pixels(u, v, depth_m).astype("f4")
    )
    with pytest.raises(InputError, match="camera's frame"):
        load_point_cloud(tmp_path / "a.npy")


def test_load_point_cloud_of_lattice_above_table_is_accepted(tmp_path):
    np.save(tmp_path / "a.npy", np.mgrid[0.3:0.6:0.01, -0.2:0.2:0.01, 0.1:0.4:0.01].reshape(3, -1).T)
    assert len(load_point_cloud(tmp_path / "a.npy")) > 30_000


def test_load_point_cloud_in_millimeters_with_zero_holes_names_unit(tmp_path):
    np.save(tmp_path / "a.npy", np.concatenate([POINTS * 1000, np.zeros((100, 3))]))
    with pytest.raises(InputError, match="millimeters"):
        load_point_cloud(tmp_path / "a.npy")


@pytest.mark.parametrize("command", ["check", "plan"])
@pytest.mark.parametrize("file_name", ["cloud.pcd", "with_arm.npy"])
def test_move_among_cloud_that_shows_robot_passes(tmp_path, command, file_name):
    move = MOVE | {"start_q": [*START_Q, 0.04, 0.04]}
    (tmp_path / "moves.json").write_text(json.dumps({"moves": [move]}))
    result = invoke_json_command(command, tmp_path / "moves.json", "--obstacles", CASE_DIRECTORY / file_name)
    assert result["passed"] == 1
    assert 300 < result["robot_points"] < 400


def sample_robot_surface(noise_m, max_link_index=99):
    robot = get_default_robot()
    link_poses = robot.compute_link_poses(np.array(START_Q), 0.08)
    points = np.concatenate(
        [
            transform_points(
                link_poses[part.link_index], sample_mesh_surface(part.vertices, part.faces, 0.008)
            )
            for part in robot.parts
            if part.link_index <= max_link_index
        ]
    )
    return points + np.random.default_rng(0).normal(0, noise_m, points.shape)


@pytest.mark.parametrize(("noise_m", "gap_m"), [(0, 0.005), (0.002, 0.009)])
def test_remove_robot_points_keeps_thin_rod_beside_hand(noise_m, gap_m):
    robot_points = sample_robot_surface(noise_m)
    hand_points = sample_robot_surface(0)
    hand_points = hand_points[(hand_points[:, 0] > 0.25) & (hand_points[:, 2] < 0.6)]
    rod_points = hand_points[hand_points[:, 1].argmax()] + np.linspace((-0.1, gap_m, 0), (0.1, gap_m, 0), 50)
    points = np.concatenate([robot_points, rod_points])
    kept_points = remove_robot_points(get_default_robot(), points, [(OTHER_Q, 0.08), (START_Q, 0.08)])
    assert kept_points == pytest.approx(rod_points)


def test_remove_robot_points_with_only_base_in_view_removes_it():
    points = sample_robot_surface(0.001, max_link_index=0)
    assert len(remove_robot_points(get_default_robot(), points, [(START_Q, 0.08)])) == 0


@pytest.mark.parametrize(
    "bounds_m",
    [
        ((0.28, -0.02, 0.47), (0.33, 0.02, 0.51)),  # between the fingers
        ((-0.3, -0.3, 0.6), (0.5, 0.3, 0.61)),  # a board through several links
        ((0.305, 0.04, 0.49), (0.31, 0.045, 0.495)),  # a crumb in one finger
    ],
)
def test_remove_robot_points_keeps_obstacle_that_intersects_start(bounds_m):
    points = sample_box_points(*bounds_m)
    assert len(remove_robot_points(get_default_robot(), points, [(START_Q, 0.08)])) == len(points)

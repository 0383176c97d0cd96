"""Mesh files and MJCF scenes of users: what loads, how it looks and collides, and what is refused."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial import ConvexHull

from backend.common.errors import InputError
from backend.common.geometry import make_rpy_rotation
from backend.common.mesh_files import MAX_FACE_COUNT, load_mesh
from hardware.sim.convex_decomposition import decompose_mesh
from hardware.sim.tasks.definitions import load_task
from hardware.sim.tasks.schema import TaskConfig
from tests.support.simulator_harness import SimulatorTestHarness

CASE_DIRECTORY = Path(__file__).parents[2] / "support" / "cases" / "meshes"
MESH_GEOM_XML = """<asset><mesh file="{}"/></asset>
<worldbody><body name="fixture" pos="0.5 0 0"><geom type="mesh" mesh="{}"/></body></worldbody>"""


@pytest.fixture(scope="module")
def harness():
    return SimulatorTestHarness()


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(CASE_DIRECTORY, tmp_path / "café")


@pytest.fixture
def reset_scene(harness, directory):
    def reset_with_scene(xml, **task_fields):
        (directory / "custom.xml").write_text(f"<mujoco>\n{xml}</mujoco>")
        harness.ground_truth.reset_task(
            TaskConfig(instruction="-", scene=directory / "custom.xml", **task_fields), 0
        )
        return harness.ground_truth

    return reset_with_scene


def reset_with_mesh(harness, path, **fields):
    objects = {"part": {"shape": "mesh", "mesh": path, "position_m": (0.5, 0), **fields}}
    harness.ground_truth.reset_task(TaskConfig(instruction="-", objects=objects), 0)
    return harness.ground_truth


def measure_visible_height(harness, name):
    harness.advance_time(0.1)
    frame = harness.get_frame()
    v, u = np.nonzero(harness.ground_truth.render_object_mask(name, "front") & (frame.depth > 0))
    points = frame.intrinsics.deproject_pixels(u, v, frame.depth_m[v, u])
    return np.quantile(points @ frame.T_base_camera[2, :3] + frame.T_base_camera[2, 3], 0.98)


@pytest.mark.parametrize("task_name", ["mesh-ascii", "mesh-ply", "mesh-mm"])
def test_task_mesh_in_each_format_has_size_of_part(harness, directory, task_name):
    task_path = directory / f"{task_name}.toml"
    task_path.write_text(task_path.read_text().replace('_mm.stl"', '_mm.stl"\nscale = 0.001'))
    harness.world.reset_task(task_path, 0)
    expected_size_m = trimesh.load_mesh(directory / "part.ply").extents
    size_m = np.ptp(harness.ground_truth.get_object_vertices("part"), axis=0)
    assert size_m == pytest.approx(expected_size_m, abs=5e-4)


def test_task_mesh_in_millimeters_without_scale_names_key(harness):
    with pytest.raises(InputError, match=r"part_mm\.stl.*scale = 0\.001"):
        harness.world.reset_task(CASE_DIRECTORY / "mesh-mm.toml", 0)


def test_task_mesh_with_two_bodies_shows_both(harness):
    harness.world.reset_task(CASE_DIRECTORY / "mesh-two-bodies.toml", 0)
    assert measure_visible_height(harness, "part") == pytest.approx(0.1, abs=0.006)


def test_task_mesh_of_bowl_holds_cube_on_its_floor(harness):
    harness.world.reset_task(CASE_DIRECTORY / "mesh-bowl.toml", 0)
    harness.move_object_to("red cube", "blue bowl", (0, 0, 0.03))
    harness.advance_time(1.5)
    assert harness.ground_truth.get_object_vertices("red cube")[:, 2].min() < 0.012
    assert harness.world.check_success().success
    assert harness.world.physics.model.body("blue bowl").mass == pytest.approx(0.3)


def test_task_mesh_of_ring_around_peg_is_on_it(harness, tmp_path):
    trimesh.creation.annulus(0.02, 0.03, 0.01, sections=12).export(tmp_path / "ring.stl")
    objects = {
        "peg": {"shape": "cylinder", "size_m": (0.015, 0.015, 0.06), "position_m": (0.5, 0), "fixed": True},
        "ring": {"shape": "mesh", "mesh": tmp_path / "ring.stl", "position_m": (0.5, 0)},
    }
    success = [{"object": "ring", "relation": "on", "of": "peg"}]
    harness.ground_truth.reset_task(TaskConfig(instruction="-", objects=objects, success=success), 0)
    assert harness.world.check_success().success


def test_task_mesh_beyond_native_stl_limit_loads(harness, tmp_path):
    mesh = trimesh.creation.box((0.04, 0.04, 0.04))
    for _ in range(7):
        mesh = mesh.subdivide()
    mesh.subdivide(np.arange(2000)).export(tmp_path / "dense.stl")
    ground_truth = reset_with_mesh(harness, tmp_path / "dense.stl")
    assert len(load_mesh(tmp_path / "dense.stl")[1]) > 200_000
    assert np.ptp(ground_truth.get_object_vertices("part"), axis=0) == pytest.approx([0.04] * 3, abs=5e-4)


def test_task_mesh_without_thickness_loads(harness, tmp_path):
    (tmp_path / "sheet.obj").write_text("v 0 0 0\nv 0.1 0 0\nv 0.1 0.1 0\nv 0 0.1 0\nf 1 2 3 4\n")
    assert reset_with_mesh(harness, tmp_path / "sheet.obj").get_object_vertices("part")[:, 2].max() < 0.001


def test_decompose_mesh_of_turned_bin_returns_its_walls_exactly():
    outer = trimesh.creation.box(bounds=[(0, 0, 0), (0.6, 0.4, 0.3)])
    inner = trimesh.creation.box(bounds=[(0.01, 0.01, 0.01), (0.59, 0.39, 0.3)])
    rim = [(first, second, second + 8) for first, second in itertools.pairwise((1, 3, 7, 5, 1))]
    rim += [(first, second + 8, first + 8) for first, second in itertools.pairwise((1, 3, 7, 5, 1))]
    faces = np.concatenate(
        [outer.faces[outer.face_normals[:, 2] < 1], inner.faces[inner.face_normals[:, 2] < 1] + 8, rim]
    )
    vertices = np.concatenate([outer.vertices, inner.vertices]) @ make_rpy_rotation(0.3, 0.2, 1)
    pieces = decompose_mesh(vertices.astype(np.float32), faces)
    assert len(pieces) == 5
    assert sum(ConvexHull(piece).volume for piece in pieces) == pytest.approx(
        outer.volume - inner.volume, rel=1e-3
    )


def test_decompose_mesh_of_convex_bodies_returns_each_exactly():
    pieces = decompose_mesh(*load_mesh(CASE_DIRECTORY / "two_bodies.obj"))
    sizes_mm = sorted((np.ptp(piece, axis=0) * 1000).round().tolist() for piece in pieces)
    assert sizes_mm == [[30, 30, 80], [40, 40, 20]]


@pytest.mark.parametrize("file_name", ["two_bodies.obj", "part_ascii.stl"])
def test_load_mesh_saved_on_windows_equals_clean_file(tmp_path, file_name):
    text = (CASE_DIRECTORY / file_name).read_text().removeprefix("o base\n")
    (tmp_path / file_name.upper()).write_text(text, "utf-8-sig", newline="\r\n")
    assert all(
        map(
            np.array_equal,
            load_mesh(tmp_path / file_name.upper()),
            load_mesh(CASE_DIRECTORY / file_name),
            strict=True,
        )
    )


def format_tetrahedron(x_m, first_index, indent=""):
    vertices = np.vstack([np.zeros(3), np.eye(3) * 0.04]) + np.array([x_m, 0, 0])
    faces = np.array([(0, 2, 1), (0, 1, 3), (1, 2, 3), (0, 3, 2)]) + first_index
    return "".join(
        f"{indent}{keyword} {a} {b} {c}\n"
        for keyword, rows in (("v", vertices), ("f", faces))
        for a, b, c in rows
    )


TWO_BODY_OBJ_TEXTS = {
    "relative indices": f"o a\n{format_tetrahedron(0, -4)}o b\n{format_tetrahedron(0.1, -4)}",
    "unnamed first body": f"{format_tetrahedron(0, 1)}g b\n{format_tetrahedron(0.1, 5)}",
    "indented": format_tetrahedron(0, 1) + format_tetrahedron(0.1, 5, "  "),
    "tabs": (format_tetrahedron(0, 1) + format_tetrahedron(0.1, 5)).replace(" ", "\t"),
    "Windows": f"\ufeff{format_tetrahedron(0, 1)}g\n{format_tetrahedron(0.1, 5)}".replace("\n", "\r\n"),
}


@pytest.mark.parametrize("variant_name", TWO_BODY_OBJ_TEXTS)
def test_obj_variant_has_both_bodies_in_task_and_scene(harness, reset_scene, directory, variant_name):
    (directory / "pair.obj").write_bytes(TWO_BODY_OBJ_TEXTS[variant_name].encode())
    assert trimesh.Trimesh(*load_mesh(directory / "pair.obj")).extents == pytest.approx((0.14, 0.04, 0.04))
    reset_scene(MESH_GEOM_XML.format("pair.obj", "pair"))
    assert harness.world.physics.model.mesh("scene/pair").facenum == 8


def test_load_mesh_with_truncated_second_solid_is_refused(tmp_path):
    text = (CASE_DIRECTORY / "part_ascii.stl").read_text()
    (tmp_path / "pair.stl").write_text(f"{text}\n{text[: len(text) // 2]}")
    with pytest.raises(InputError, match="truncated"):
        load_mesh(tmp_path / "pair.stl")


@pytest.mark.parametrize("file_name", ["part_mm.stl", "part_ascii.stl", "part.ply"])
@pytest.mark.parametrize("kept_fraction", [0, 0.8])
def test_load_mesh_truncated_names_file(tmp_path, file_name, kept_fraction):
    content = (CASE_DIRECTORY / file_name).read_bytes()
    (tmp_path / file_name).write_bytes(content[: int(len(content) * kept_fraction)])
    with pytest.raises(InputError, match=file_name):
        load_mesh(tmp_path / file_name)


def test_load_task_beyond_face_limit_is_refused_without_parsing(directory):
    (directory / "two_bodies.obj").write_bytes(b"\nf x" * (MAX_FACE_COUNT + 1))
    with pytest.raises(InputError, match="2,000,001 faces"):
        load_task(directory / "mesh-two-bodies.toml")


@pytest.mark.parametrize("file_name", ["two_bodies.obj", "part_ascii.stl", "part.ply"])
def test_scene_mesh_in_each_format_is_complete(reset_scene, file_name):
    ground_truth = reset_scene(MESH_GEOM_XML.format(file_name, Path(file_name).stem))
    expected_size_m = trimesh.load_mesh(CASE_DIRECTORY / file_name).extents
    assert np.ptp(ground_truth.get_object_vertices("fixture"), axis=0) == pytest.approx(
        expected_size_m, abs=1e-4
    )


def test_scene_with_pose_and_concave_mesh_holds_cube(reset_scene):
    ground_truth = reset_scene(
        MESH_GEOM_XML.format("bowl.obj", "bowl"),
        scene_position_m=(0.5, -0.3, 0.1),
        scene_yaw_deg=90,
        objects={"cube": {"position_m": (0.5, 0.2), "height_m": 0.12}},
    )
    assert ground_truth.get_object_pose("fixture")[:3, 3] == pytest.approx((0.5, 0.2, 0.1))
    assert 0.1 < ground_truth.get_object_vertices("cube")[:, 2].min() < 0.112


def test_scene_with_own_arm_is_refused(harness):
    with pytest.raises(InputError, match=r"scene\.xml.*overlaps the robot"):
        harness.world.reset_task(CASE_DIRECTORY / "scene-with-arm.toml", 0)


def test_scene_with_own_arm_moved_aside_loads(harness, directory):
    task_path = directory / "scene-with-arm.toml"
    task_path.write_text("scene_position_m = [0, -0.5, 0]\n" + task_path.read_text())
    harness.world.reset_task(task_path, 0)
    assert np.linalg.norm(harness.get_unbiased_force()) < 0.1


def test_task_object_inside_robot_is_refused(harness):
    with pytest.raises(InputError, match=r"objects\.part overlaps the robot"):
        reset_with_mesh(harness, CASE_DIRECTORY / "part.ply", position_m=(0, 0))


@pytest.mark.parametrize(
    ("xml", "expected_detail"),
    [
        ("<worldbody>", "well-formed"),
        ('<worldbody><geom colour="1"/></worldbody>', "line 2.*'colour'"),
        ("<worldbody><cube/></worldbody>", "line 2.*no such element"),
        ('<include file="room.xml"/>', r"room\.xml, which cannot be opened"),
        (MESH_GEOM_XML.format("lost.stl", "lost"), r"lost\.stl, which cannot be opened"),
        ('<worldbody><body name="door"><joint/></body></worldbody>', "'door'.*no mass"),
        ('<worldbody><body name="a"/><body name="a"/></worldbody>', "'a' is used twice"),
        ('<worldbody><geom name="a" type="box"/></worldbody>', "'a'.*size"),
    ],
)
def test_scene_with_invalid_mjcf_names_file_and_cause(reset_scene, xml, expected_detail):
    with pytest.raises(InputError, match=rf"custom\.xml.*{expected_detail}") as error_info:
        reset_scene(xml)
    assert "Error" not in str(error_info.value)

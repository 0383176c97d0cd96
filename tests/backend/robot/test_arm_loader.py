"""Arms from URDF files. MuJoCo's own URDF importer is the reference for their kinematics."""

import math

import mujoco
import numpy as np
import pytest
import trimesh

from backend.common.errors import InputError
from backend.common.geometry import make_transform, transform_points
from backend.common.serialization import from_json, to_json
from backend.config.arm import ArmConfig
from backend.robot.arm_loader import build_arm_description, load_arm_description, load_shipped_arm
from backend.robot.description import ArmDescription, compute_chain_poses
from tests.support.urdf_samples import format_arm_urdf, format_joint, format_link, load_sample_arm

URDF = format_arm_urdf()
HOME_TOML = "home_q = [0, 0.2, -1.2, 0, 1.7, 0]\n"
UPPER_ARM_SHAPE = '<cylinder radius="0.035" length="0.4"/>'
FINGERS = format_link("palm", xyz="0 0 0.05") + format_joint("palm_mount", "fixed", "tool0", "palm")
FINGERS += "".join(
    format_link(name) + format_joint(name, "prismatic", "palm", name) for name in ("left", "right")
)


def compute_urdf_bounds(arm, link_index):
    """Return the (2, 3) bounds of a link's mesh in its URDF frame."""
    vertices = transform_points(arm.T_link_urdf[link_index].T, arm.link_meshes[link_index].vertices)
    return np.array([vertices.min(axis=0), vertices.max(axis=0)])


def compute_flange_pose(arm, q):
    return compute_chain_poses(arm.T_parent_joint, q)[-1] @ arm.T_last_link_flange


@pytest.mark.parametrize("joint_count", [6, 7])
def test_link_poses_with_oblique_axes_and_a_fixed_joint_match_mujoco(tmp_path, joint_count):
    spacer = format_link("spacer") + format_joint(
        "bolt", "fixed", "link2", "spacer", "0.01 0.02 0", rpy="0.1 0.2 0.3"
    )
    text = format_arm_urdf(joint_count).replace('<parent link="link2"/>', '<parent link="spacer"/>')
    text = text.replace("0 -1 0", "1 -2 0.5").replace(
        "</robot>", f'{spacer}<mujoco><compiler fusestatic="false"/></mujoco></robot>'
    )
    arm = load_sample_arm(tmp_path, text, f"home_q = {[0] * joint_count}")
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(text))
    data.qpos = q = np.random.default_rng(0).uniform(-2.9, 2.9, joint_count)
    mujoco.mj_kinematics(model, data)
    poses = [*compute_chain_poses(arm.T_parent_joint, q) @ arm.T_link_urdf, compute_flange_pose(arm, q)]
    for name, T in zip((*arm.link_names, "tool0"), poses, strict=True):
        np.testing.assert_allclose(
            T, make_transform(data.body(name).xpos, data.body(name).xmat.reshape(3, 3)), atol=1e-9
        )


def test_panda_chain_matches_its_published_parameters():
    q = np.random.default_rng(0).uniform(-2, 2, 7)
    T = np.eye(4)
    for a_m, d_m, alpha_deg, angle in zip(
        (0, 0, 0, 0.0825, -0.0825, 0, 0.088),
        (0.333, 0, 0.316, 0, 0.384, 0, 0.107),
        (0, -90, 90, 90, -90, 90, 90),
        q,
        strict=True,
    ):
        T = T @ trimesh.transformations.rotation_matrix(math.radians(alpha_deg), (1, 0, 0))
        T = T @ make_transform((a_m, 0, d_m)) @ trimesh.transformations.rotation_matrix(angle, (0, 0, 1))
    np.testing.assert_allclose(compute_flange_pose(load_shipped_arm("panda"), q), T, atol=1e-12)


def test_description_survives_json():
    arm = load_shipped_arm("ur5")
    assert from_json(ArmDescription, to_json(arm)).digest == arm.digest


@pytest.mark.parametrize(
    ("shape", "half_extents_m"),
    [
        ('<box size="0.1 0.2 0.3"/>', (0.05, 0.1, 0.15)),
        ('<cylinder radius="0.05" length="0.3"/>', (0.05, 0.05, 0.15)),
        ('<capsule radius="0.05" length="0.3"/>', (0.05, 0.05, 0.2)),
        ('<sphere radius="0.05"/>', (0.05, 0.05, 0.05)),
        ('<mesh filename="meshes/part.stl" scale="0.001 0.001 0.001"/>', (0.05, 0.1, 0.15)),
        ('<mesh filename="meshes\\part.obj" scale="0.001 -0.002 0.001"/>', (0.05, 0.2, 0.15)),
        ('<mesh filename="package://parts/part.dae"/>', (0.05, 0.1, 0.15)),
        ('<mesh filename="file://DIRECTORY/meshes/part.stl" scale="0.001 0.001 0.001"/>', (0.05, 0.1, 0.15)),
    ],
)
def test_link_mesh_encloses_its_shape_tightly(tmp_path, shape, half_extents_m):
    box = trimesh.creation.box((100, 200, 300))
    (tmp_path / "meshes").mkdir()
    (tmp_path / "parts").mkdir()
    for suffix in ("stl", "obj"):
        box.export(tmp_path / f"meshes/part.{suffix}")
    collada_bytes = box.export(file_type="dae").replace(
        b"</asset>", b'<unit name="mm" meter="0.001"/></asset>'
    )
    (tmp_path / "parts/part.dae").write_bytes(collada_bytes)
    arm = load_sample_arm(tmp_path, URDF.replace(UPPER_ARM_SHAPE, shape.replace("DIRECTORY", str(tmp_path))))
    excess_m = (compute_urdf_bounds(arm, 2) - (0, 0, 0.2)) * [[-1], [1]] - half_extents_m
    assert excess_m.min() > -1e-6
    assert excess_m.max() < 0.001
    assert trimesh.Trimesh(arm.link_meshes[2].vertices, arm.link_meshes[2].faces).volume > 0


def test_link_without_collision_shape_uses_its_visual_shape(tmp_path):
    arm = load_sample_arm(tmp_path, URDF.replace("collision>", "visual>"))
    assert compute_urdf_bounds(arm, 2)[:, 2] == pytest.approx((0, 0.4), abs=1e-6)


def test_replaced_mesh_file_is_loaded_again(tmp_path):
    text = URDF.replace(UPPER_ARM_SHAPE, '<mesh filename="part.stl"/>')
    settings = ArmConfig(kind="mujoco", home_q=(0,) * 6)
    for size_m in (0.2, 0.3):
        trimesh.creation.box([size_m] * 3).export(tmp_path / "part.stl")
        arm = build_arm_description(text, tmp_path / "arm.urdf", settings)
        assert np.ptp(arm.link_meshes[2].vertices[:, 0]) == pytest.approx(size_m)


def test_gripper_in_the_urdf_is_omitted_and_a_camera_beside_it_is_kept(tmp_path):
    camera = format_link("camera", xyz="0.1 0 0.05") + format_joint("bracket", "fixed", "tool0", "camera")
    arm = load_sample_arm(tmp_path, format_arm_urdf(6, FINGERS + camera))
    assert arm.joint_count == 6
    np.testing.assert_allclose(compute_urdf_bounds(arm, 6)[:, 0], (-0.035, 0.15), atol=0.001)


@pytest.mark.parametrize(
    "text",
    [
        URDF.replace("tool0", "flange").replace('"0 0 0.04" rpy="0 0 0"', '"0 0 0.04" rpy="0 -1.570796 0"'),
        URDF.replace("tool0", "plate"),
        URDF[: URDF.index('<link name="tool0"/>')] + "</robot>",
    ],
    ids=["x outward", "unknown name", "no flange link"],
)
def test_inferred_flange_is_at_the_end_of_the_arm_with_z_outward(tmp_path, text):
    T_base_flange = compute_flange_pose(load_sample_arm(tmp_path, text), np.zeros(6))
    np.testing.assert_allclose(T_base_flange[:3, 2:], [[0, 0], [0, 0], [1, 1.12]], atol=1e-5)


def test_pedestal_above_the_base_link_is_not_a_part_of_the_arm(tmp_path):
    world = format_link("world") + format_joint("pedestal", "fixed", "world", "link0", "1 0 0.8")
    arm = load_sample_arm(tmp_path, format_arm_urdf(6, world))
    assert arm.link_names[0] == "link0"
    assert compute_flange_pose(arm, np.zeros(6))[:3, 3] == pytest.approx((0, 0, 1.12))


def test_base_link_selects_an_arm_on_a_rail(tmp_path):
    rail = format_link("rail") + format_joint("slide", "prismatic", "rail", "link0")
    arm = load_sample_arm(tmp_path, format_arm_urdf(6, rail), HOME_TOML + 'base_link = "link0"')
    assert arm.joint_names == tuple(f"joint{number}" for number in range(1, 7))


def test_continuous_joint_is_limited_to_one_turn_each_way(tmp_path):
    arm = load_sample_arm(tmp_path, URDF.replace('"joint4" type="revolute"', '"joint4" type="continuous"'))
    assert arm.is_continuous == (False, False, False, True, False, False)
    assert arm.joint_limits.upper == pytest.approx((2.9, 2.9, 2.9, math.tau, 2.9, 2.9))


def test_cell_limits_replace_those_of_the_urdf(tmp_path):
    arm = load_sample_arm(tmp_path, URDF, f"{HOME_TOML}[arm.limits]\nvelocity_rad_s = {[0.5] * 6}")
    assert (arm.compute_trajectory_limits(1.0).velocity <= 0.5).all()
    assert arm.joint_limits.upper == pytest.approx([2.9] * 6)


@pytest.mark.parametrize("urdf_limit", ["0", "170"])  # a CAD exporter's default, and degrees
def test_cell_limits_replace_invalid_position_limits(tmp_path, urdf_limit):
    limits_toml = f"[arm.limits]\nlower_rad = {[-2.5] * 6}\nupper_rad = {[2.5] * 6}"
    arm = load_sample_arm(tmp_path, URDF.replace("2.9", urdf_limit), HOME_TOML + limits_toml)
    assert (arm.joint_limits.lower.tolist(), arm.joint_limits.upper.tolist()) == ([-2.5] * 6, [2.5] * 6)


@pytest.mark.parametrize("urdf_limit", ["0", "2.9"])
def test_inverted_cell_limits_are_refused(tmp_path, urdf_limit):
    limits_toml = f"[arm.limits]\nlower_rad = {[2.5] * 6}\nupper_rad = {[-2.5] * 6}"
    with pytest.raises(InputError, match=r"'joint1' ranges from 2\.5 down to -2\.5"):
        load_sample_arm(tmp_path, URDF.replace("2.9", urdf_limit), HOME_TOML + limits_toml)


def test_zero_effort_becomes_a_torque_that_holds_the_arm(tmp_path):
    arm = load_sample_arm(tmp_path, URDF.replace('effort="90"', 'effort="0"'))
    stretched_levers_m = np.array([0.2, 0.475, 0.65, 0.79, 0.85])
    assert arm.torque_limits_nm[1] > 1.5 * 9.81 * 1.5 * stretched_levers_m.sum()


@pytest.mark.parametrize("joint_count", [6, 7])
def test_default_home_points_down_with_the_elbow_up(tmp_path, joint_count):
    arm = load_sample_arm(tmp_path, format_arm_urdf(joint_count), "# no home")
    np.testing.assert_allclose(
        compute_flange_pose(arm, arm.home_q)[:3, 2:], [[0, 0.35], [0, 0], [-1, 0.6]], atol=1e-3
    )
    assert compute_chain_poses(arm.T_parent_joint, arm.home_q)[3, 2, 3] > 0.6


def test_shipped_arm_with_a_stricter_limit_keeps_its_other_limits():
    arm = load_arm_description(ArmConfig(kind="mujoco", limits={"velocity_rad_s": [1] * 7}))
    assert arm.joint_limits.velocity.tolist() == [1] * 7
    assert arm.joint_limits.acceleration[0] == 15


def test_shipped_arm_with_a_wider_limit_is_refused():
    with pytest.raises(InputError, match=r"upper_rad of joint 1"):
        load_arm_description(ArmConfig(kind="mujoco", limits={"upper_rad": [3] * 7}))


BRANCH = format_link("arm2") + format_joint("elbow2", "revolute", "link2", "arm2")
EXTRA_JOINTS = "".join(
    format_link(child) + format_joint(child, "revolute", parent, child)
    for parent, child in (("tool0", "a"), ("a", "b"))
)
INVALID_CASES = {
    "empty": ("\n", "", "is empty"),
    "truncated": (URDF[:900], "", "not valid XML: .* line 6"),
    "not a robot": ("<mujoco/>", "", "<mujoco>"),
    "too large": (URDF + " " * 5_000_000, "", "larger than"),
    "too many links": (
        format_arm_urdf(6, "".join(f'<link name="a{n}"/>' for n in range(1000))),
        "",
        "1000 links",
    ),
    "entity": ('<!DOCTYPE robot [<!ENTITY a "b">]><robot/>', "", "entity 'a'"),
    "duplicate link": (format_arm_urdf(6, format_link("link3")), "", "two links are named 'link3'"),
    "unconnected link": (format_arm_urdf(6, format_link("spare")), "", "'spare'"),
    "unknown parent": (URDF.replace('<parent link="link2"', '<parent link="lnk2"'), "", "'joint3' is 'lnk2'"),
    "loop": (format_arm_urdf(6, format_joint("back", "fixed", "tool0", "link0")), "", "form a loop"),
    "two parents": (
        format_arm_urdf(6, format_joint("bar", "fixed", "link1", "link3")),
        "",
        "'joint3' and 'bar'",
    ),
    "prismatic": (URDF.replace('3" type="revolute', '3" type="prismatic'), "", "'joint3' is prismatic"),
    "mimic": (URDF.replace('<axis xyz="0 -1 0"/>', '<mimic joint="joint2"/>'), "", "'joint3' mimics"),
    "branch": (format_arm_urdf(6, BRANCH), "", "'joint3' and 'elbow2'"),
    "branch with flange": (format_arm_urdf(6, BRANCH), 'flange_link = "tool0"', "'joint3' and 'elbow2'"),
    "five joints": (format_arm_urdf(5), "", "got 5"),
    "eight joints": (format_arm_urdf(6, EXTRA_JOINTS), "", "got 8"),
    "zero axis": (URDF.replace("0 -1 0", "0 0 0"), "", "'joint3' must have a unit axis"),
    "decimal comma": (URDF.replace('"0 0 0.4" rpy', '"0 0 0,4" rpy'), "", "'joint3' .* '0 0 0,4'"),
    "nan": (URDF.replace('"0 0 0.4" rpy', '"0 0 nan" rpy'), "", "'joint3' .* '0 0 nan'"),
    "millimeters": (URDF.replace('"0 0 0.4" rpy', '"0 0 400" rpy'), "", "'joint3' is 400 m"),
    "degrees": (URDF.replace("2.9", "170"), "", "'joint1' .* degrees"),
    "no limits": (URDF.replace('lower="-2.9" upper="2.9"', ""), "", "'joint1' needs a <limit>"),
    "missing mesh": (
        URDF.replace(UPPER_ARM_SHAPE, '<mesh filename="a.stl"/>'),
        "",
        "'a.stl' of link 'link2'",
    ),
    "damaged mesh": (
        URDF.replace(UPPER_ARM_SHAPE, '<mesh filename="damaged.dae"/>'),
        "",
        "damaged.dae: damaged",
    ),
    "remote mesh": (
        URDF.replace(UPPER_ARM_SHAPE, '<mesh filename="http://a.invalid/a.stl"/>'),
        "",
        "local path",
    ),
    "missing package": (
        URDF.replace(UPPER_ARM_SHAPE, '<mesh filename="package://acme/a.stl"/>'),
        "",
        "'acme'",
    ),
    "unscaled shape": (URDF.replace('length="0.4"', 'length="400"'), "", "link 'link2' extends"),
    "bare link": (URDF.replace('length="0.4"', 'length="0"'), "", "link 'link2' is 400 mm long"),
    "unknown flange": (URDF, 'flange_link = "tool"', "did you mean 'tool0'"),
    "reversed ends": (URDF, 'base_link = "tool0"\nflange_link = "link0"', "is not below"),
    "long home": (URDF, f"home_q = {[0] * 7}", "home_q has 7 values"),
    "home beyond limit": (URDF, "home_q = [0, 3, 0, 0, 0, 0]", "joint 'joint2', got 3"),
    "unknown pair": (URDF, 'disabled_collision_pairs = [["link1", "elbow"]]', "no link 'elbow'"),
}


@pytest.mark.parametrize(("text", "arm_toml", "pattern"), INVALID_CASES.values(), ids=INVALID_CASES)
def test_invalid_description_raises_an_error_that_names_the_file_and_the_cause(
    tmp_path, text, arm_toml, pattern
):
    (tmp_path / "damaged.dae").write_text("<COLLADA")
    with pytest.raises(InputError, match=f"arm.urdf: .*{pattern}"):
        load_sample_arm(tmp_path, text, arm_toml)


def test_load_arm_with_tilted_base_link_is_refused(tmp_path):
    wall = '<link name="wall"/>' + format_joint("bracket", "fixed", "wall", "link0", rpy="0 1.5708 0")
    with pytest.raises(InputError, match=r"base_link 'link0' is 90.0° from that of the root 'wall'"):
        load_sample_arm(tmp_path, format_arm_urdf(extra_xml=wall), f'{HOME_TOML}base_link = "link0"')


def test_load_arm_with_meshes_too_large_for_an_episode_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("backend.robot.arm_loader.MAX_MESH_BYTES", 1000)
    with pytest.raises(InputError, match="meshes exceed the limit of 1,000 bytes"):
        load_sample_arm(tmp_path, URDF)

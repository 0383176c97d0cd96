import dataclasses

import numpy as np
import pytest

from backend.common.errors import Refusal, RefusedError
from backend.common.geometry import compute_pose_error, flip_grasp, invert_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import from_json, to_json
from backend.config.end_effector import EndEffectorConfig
from backend.domain.proposal import AttachedObject
from backend.robot.model import RobotModel
from backend.teaching.taught_pose import TaughtPose, create_taught_pose
from backend.teaching.taught_requests import build_taught_requests
from tests.support.sample_data import (
    build_approach_proposal,
    build_cube_selection,
    build_downward_pose,
    sample_box_surface,
    sample_mug_surface,
    sample_revolved_surface,
)
from tests.support.teaching_samples import (
    ROBOT,
    T_BAR_TCP,
    YELLOW_RGB,
    build_bar_selection,
    build_partial_selection,
    build_tabletop_pose,
    build_taught_grasp,
)


def build_grasp_requests(taught_pose, target, robot=ROBOT, calibration_text=""):
    return build_taught_requests(robot, [taught_pose], "grasp", target, None, calibration_text)


def sample_position_and_yaw(seed):
    rng = np.random.default_rng(seed)
    return rng.uniform((0.3, -0.3), (0.7, 0.3)), rng.uniform(-np.pi, np.pi)


def is_same_grasp(request, T_base_expected, tolerance_m=0.003, tolerance_deg=3):
    equivalent_poses = (request.T_base_tcp, flip_grasp(request.T_base_tcp))
    errors = (compute_pose_error(T, T_base_expected) for T in equivalent_poses)
    return any(
        error_m < tolerance_m and error_rad < np.radians(tolerance_deg) for error_m, error_rad in errors
    )


@pytest.mark.parametrize("seed", range(1, 9))
def test_taught_grasp_on_marked_bar_has_one_match_at_mark(seed):
    position_xy, yaw = sample_position_and_yaw(seed)
    taught_pose = from_json(TaughtPose, to_json(build_taught_grasp()))
    (request,) = build_grasp_requests(taught_pose, build_bar_selection(position_xy, yaw, seed))
    assert is_same_grasp(request, build_tabletop_pose(position_xy, yaw) @ T_BAR_TCP)
    assert (request.label, request.width_m, request.grip_force_n) == ("taught: heavy end", 0.06, 45)


def remove_mark_points(selection):
    has_depth = selection.colors.max(axis=1) > 70
    return dataclasses.replace(
        selection,
        points=selection.points[has_depth],
        normals=selection.normals[has_depth],
        colors=selection.colors[has_depth],
    )


@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize("is_dropout_in_template", [True, False])
def test_taught_grasp_with_depth_dropout_on_mark_has_one_match_at_mark(is_dropout_in_template, seed):
    position_xy, yaw = sample_position_and_yaw(seed)
    source, target = build_bar_selection(), build_bar_selection(position_xy, yaw, seed)
    if is_dropout_in_template:
        source = remove_mark_points(source)
    else:
        target = remove_mark_points(target)
    (request,) = build_grasp_requests(build_taught_grasp(source), target)
    assert is_same_grasp(request, build_tabletop_pose(position_xy, yaw) @ T_BAR_TCP)


def test_taught_grasp_on_symmetric_bar_matches_both_ends():
    position_xy, yaw = sample_position_and_yaw(1)
    taught_pose = build_taught_grasp(build_bar_selection(has_mark=False), reason="")
    requests = build_grasp_requests(taught_pose, build_bar_selection(position_xy, yaw, 1, has_mark=False))
    assert [request.label for request in requests] == ["taught, reading 1 of 2", "taught, reading 2 of 2"]
    for yaw_offset in (0, np.pi):
        T_base_expected = build_tabletop_pose(position_xy, yaw + yaw_offset) @ T_BAR_TCP
        assert any(is_same_grasp(request, T_base_expected) for request in requests)


def test_taught_grasp_at_center_of_symmetric_bar_is_deduplicated():
    position_xy, yaw = sample_position_and_yaw(1)
    taught_pose = build_taught_grasp(
        build_bar_selection(has_mark=False), build_downward_pose((0.5, 0, 0.015))
    )
    target = build_bar_selection(position_xy, yaw, 1, has_mark=False)
    assert len(build_grasp_requests(taught_pose, target)) == 1


def build_mug_selection(position_xy, yaw, seed):
    surface = sample_mug_surface(np.random.default_rng(seed))
    return build_partial_selection(surface, YELLOW_RGB, position_xy, yaw, seed)


@pytest.mark.parametrize("seed", range(1, 4))
def test_taught_grasp_on_mug_has_one_match_at_handle(seed):
    position_xy, yaw = sample_position_and_yaw(seed)
    T_mug_tcp = build_downward_pose((0.062, 0, 0.06))
    taught_pose = build_taught_grasp(
        build_mug_selection((0.5, 0), 0, 0), build_tabletop_pose((0.5, 0), 0) @ T_mug_tcp
    )
    (request,) = build_grasp_requests(taught_pose, build_mug_selection(position_xy, yaw, seed))
    assert is_same_grasp(request, build_tabletop_pose(position_xy, yaw) @ T_mug_tcp, 0.004, 5)


def build_bowl_selection(position_xy, seed):
    points, _ = sample_revolved_surface(0.03, 0.07, 0.05, np.random.default_rng(seed))
    return build_partial_selection((points, points * 0 + (0, 0, 1)), YELLOW_RGB, position_xy, 0, seed)


def test_taught_grasp_on_round_bowl_matches_around_rim():
    taught_pose = build_taught_grasp(
        build_bowl_selection((0.5, 0), 0), build_downward_pose((0.5, 0.065, 0.04))
    )
    requests = build_grasp_requests(taught_pose, build_bowl_selection((0.4, 0.2), 1))
    radial_offsets_m = np.array([request.T_base_tcp[:2, 3] - (0.4, 0.2) for request in requests])
    assert np.linalg.norm(radial_offsets_m, axis=1) == pytest.approx([0.065] * 8, abs=0.003)
    assert np.linalg.norm(radial_offsets_m.mean(axis=0)) < 0.015


def build_stepped_bar_selection():
    points, normals = sample_box_surface((0.12, 0.03, 0.03), np.random.default_rng(3), 4000)
    points[points[:, 0] < 0, 2] *= 0.4
    return build_partial_selection((points, normals), YELLOW_RGB, (0.5, 0), 1.0, 3)


@pytest.mark.parametrize(
    "build_target",
    [
        pytest.param(build_cube_selection, id="cube"),
        pytest.param(lambda: build_bar_selection(size_m=(0.075, 0.03, 0.03)), id="shorter"),
        pytest.param(lambda: build_bar_selection(size_m=(0.12, 0.03, 0.04)), id="taller"),
        pytest.param(lambda: build_bar_selection(size_m=(0.168, 0.042, 0.042)), id="40_percent_larger"),
        pytest.param(lambda: build_bar_selection(size_m=(0.072, 0.018, 0.018)), id="40_percent_smaller"),
        pytest.param(build_stepped_bar_selection, id="same_bounding_box"),
    ],
)
def test_taught_grasp_on_different_object_has_no_match(build_target):
    assert build_grasp_requests(build_taught_grasp(), build_target()) == []


def get_label_for_hardware(robot, calibration_text):
    taught_pose = build_taught_grasp(calibration="first")
    return build_grasp_requests(taught_pose, build_bar_selection(), robot, calibration_text)[0].label


def test_taught_grasp_with_same_hardware_has_no_warning():
    assert "changed" not in get_label_for_hardware(ROBOT, "first")


def test_taught_grasp_after_recalibration_warns_in_label():
    assert "(calibration changed" in get_label_for_hardware(ROBOT, "second")


def test_taught_grasp_after_end_effector_change_warns_in_label():
    robot = RobotModel(ROBOT.cell.model_copy(update={"tool": EndEffectorConfig(finger_length_m=0.09)}))
    assert "(tool changed" in get_label_for_hardware(robot, "first")


@pytest.mark.parametrize("seed", range(1, 4))
class TestTaughtPlacement:
    """The taught placement puts the mark of a bar above a cube."""

    @pytest.fixture
    def T_bar_tcp(self, seed):
        return build_downward_pose((-0.02, 0, 0.02), np.pi * seed)

    @pytest.fixture
    def attached_bar(self, seed, T_bar_tcp):
        position_xy, yaw = sample_position_and_yaw(seed)
        T_base_tcp = build_tabletop_pose(position_xy, yaw) @ T_bar_tcp
        return AttachedObject(build_bar_selection(position_xy, yaw, seed), T_base_tcp, 0.03)

    def build_requests(self, seed, attached_object, relation=None):
        taught_bar = AttachedObject(build_bar_selection(), build_downward_pose((0.5, 0, 0.015)), 0.03)
        proposal = build_approach_proposal("place", build_downward_pose((0.46, 0.2, 0.055)))
        taught_pose = create_taught_pose(ROBOT, proposal, build_cube_selection((0.5, 0.2)), taught_bar, "")
        destination = build_cube_selection((0.4, -0.1), seed)
        return build_taught_requests(
            ROBOT, [taught_pose], "place", destination, attached_object, "", relation
        )

    def test_placement_with_different_grasp_keeps_object_pose(self, seed, attached_bar, T_bar_tcp):
        requests = self.build_requests(seed, attached_bar, "on")
        assert len(requests) == 4  # a cube has fourfold symmetry
        for request in requests:
            T_base_bar = request.T_base_tcp @ invert_transform(T_bar_tcp)
            point_below_mark_m = transform_points(T_base_bar, np.array([0.04, 0, 0]))
            assert point_below_mark_m == pytest.approx((0.4, -0.1, 0.04), abs=0.004)

    def test_placement_with_different_relation_has_no_match(self, seed, attached_bar):
        assert self.build_requests(seed, attached_bar, "left") == []

    def test_placement_with_different_attached_object_has_no_match(self, seed, attached_bar):
        attached_cube = AttachedObject(build_cube_selection(), attached_bar.T_base_tcp, 0.04)
        assert self.build_requests(seed, attached_cube) == []


@pytest.mark.parametrize(
    ("primitive_name", "has_target", "refusal"),
    [
        pytest.param("move", True, None, id="unteachable_primitive"),
        pytest.param("grasp", False, None, id="no_target"),
        pytest.param("place", True, None, id="no_attached_object"),
        pytest.param("grasp", True, Refusal(RefusalCode.COLLISION, "Collision."), id="refused_proposal"),
    ],
)
def test_create_taught_pose_with_unsuitable_proposal_is_refused(primitive_name, has_target, refusal):
    proposal = dataclasses.replace(build_approach_proposal(primitive_name, T_BAR_TCP), refusal=refusal)
    with pytest.raises(RefusedError) as error_info:
        create_taught_pose(ROBOT, proposal, build_cube_selection() if has_target else None, None, "")
    assert error_info.value.refusal.code == RefusalCode.NOT_TEACHABLE

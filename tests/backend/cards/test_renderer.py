import dataclasses

import cv2
import numpy as np
import pytest

from backend.cards import canvas
from backend.cards.card_scene import build_card_scene
from backend.cards.layout import compute_viewports
from backend.cards.metrics import compute_card_metrics
from backend.cards.overlay import compute_rotation_arc
from backend.cards.renderer import render_enlarged_image, render_pose_card
from backend.common.errors import Refusal
from backend.common.geometry import (
    Nudge,
    invert_transform,
    make_gripper_rotation,
    make_rpy_rotation,
    make_transform,
    transform_points,
)
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from backend.config.end_effector import EndEffectorConfig
from backend.domain.proposal import AttachedObject, Envelope, PlannedPath
from backend.events.card_image import compute_card_checksum
from backend.robot.model import RobotModel
from tests.support import sample_data
from tests.support.sample_data import (
    apply_nudge,
    build_approach_proposal,
    build_cube_selection,
    build_downward_pose,
)

ROBOT = RobotModel(load_cell())
NO_OBSTACLES = np.empty((0, 3), np.float32)
GRASP = build_approach_proposal(
    "grasp", build_downward_pose((0.5, 0, 0.02)), width_m=0.07, contact_width_m=0.04
)


def get_pixel_color(card, view, point_m, T_base_tcp):
    """Return the color at a base-frame point in one view of `card`."""
    view = card.views[view]
    offset = np.subtract(point_m, T_base_tcp[:3, 3])
    u, v = np.add(view.tcp_px, np.array([view.right_axis, view.down_axis]) @ offset / view.meters_per_px)
    return card.image[round(v), round(u)].astype(int)


@pytest.mark.parametrize("size_px", [(1512, 630), (3024, 1260)])
def test_enlarged_image_shows_same_card_with_sharper_edges(size_px):
    cube = build_cube_selection()
    card = render_pose_card(ROBOT, GRASP, cube, None, sample_data.build_table_points(cube))
    same_id_card = render_pose_card(ROBOT, GRASP, None, None, NO_OBSTACLES)
    assert compute_card_checksum(same_id_card) != compute_card_checksum(card)
    image = render_enlarged_image(compute_card_checksum(card), size_px)
    assert image.shape == (*size_px[::-1], 3)
    blurred_images = (
        cv2.blur(cv2.resize(pixels, (1008, 420), interpolation=cv2.INTER_AREA), (5, 5))
        for pixels in (image, card.image)
    )
    assert cv2.absdiff(*blurred_images).mean() < 2
    interpolated_image = cv2.resize(card.image, size_px)
    assert cv2.Laplacian(image, cv2.CV_32F).std() > 1.3 * cv2.Laplacian(interpolated_image, cv2.CV_32F).std()


def test_enlarged_image_of_released_card_is_none():
    proposal = dataclasses.replace(GRASP, id="released")
    checksum = compute_card_checksum(render_pose_card(ROBOT, proposal, None, None, NO_OBSTACLES))
    assert render_enlarged_image(checksum, (2016, 840)) is None


def is_red(rgb):
    return rgb[0] > 1.8 * max(rgb[1:])


def find_pixels(card, color, view=None):
    left, top, width, height = (0, 0, 9999, 9999) if view is None else card.views[view].rect
    rgb = np.array(list(color.to_bytes(4, "little")[:3]))
    pixels = np.argwhere((card.image[top : top + height, left : left + width] == rgb).all(axis=2))
    return pixels[:, ::-1] + (left, top)


def render_grasp_card(**proposal_fields):
    return render_pose_card(
        ROBOT, dataclasses.replace(GRASP, **proposal_fields), build_cube_selection(), None, NO_OBSTACLES
    )


def test_card_with_overlapping_surfaces_draws_nearest():
    card = render_pose_card(ROBOT, GRASP, build_cube_selection(), None, NO_OBSTACLES)
    T_base_tcp = GRASP.request.T_base_tcp
    assert is_red(get_pixel_color(card, 0, (0.515, 0, 0.035), T_base_tcp))
    occluded_color = get_pixel_color(card, 0, (0.505, 0, 0.035), T_base_tcp)
    assert not is_red(occluded_color)
    assert occluded_color[0] > occluded_color[2] + 10  # the occluded target is blended in

    foreground_cube = dataclasses.replace(
        build_cube_selection((0.5, -0.075)), measurements=build_cube_selection().measurements
    )
    assert is_red(
        get_pixel_color(
            render_pose_card(ROBOT, GRASP, foreground_cube, None, NO_OBSTACLES),
            0,
            (0.505, 0, 0.035),
            T_base_tcp,
        )
    )


def test_card_draws_target_to_scale():
    card = render_pose_card(ROBOT, GRASP, build_cube_selection(), None, NO_OBSTACLES)
    T_base_tcp = GRASP.request.T_base_tcp
    for side in (-1, 1):
        assert is_red(get_pixel_color(card, 2, (0.5, side * 0.018, 0.035), T_base_tcp))
        assert not is_red(get_pixel_color(card, 2, (0.5, side * 0.023, 0.035), T_base_tcp))


@pytest.mark.parametrize("seed", range(8))
def test_alignment_nudge_for_offset_grasp_centers_and_aligns_it(seed):
    rng = np.random.default_rng(seed)
    target = build_cube_selection(yaw=rng.uniform(-3, 3))
    tilt = make_transform(rotation=make_rpy_rotation(*rng.uniform(-0.3, 0.3, 3)))
    proposal = build_approach_proposal(
        "grasp", build_downward_pose(rng.normal((0.5, 0, 0.02), 0.004), rng.uniform(-3, 3)) @ tilt
    )
    nudge = compute_card_metrics(ROBOT, build_card_scene(ROBOT, proposal, target, None)).alignment_hint.nudge
    T_base_tcp = nudge.apply_to_pose(proposal.request.T_base_tcp)
    assert T_base_tcp[:2, 3] == pytest.approx(target.measurements.center_m[:2], abs=0.002)
    assert 0.0199 < T_base_tcp[2, 3] < 0.035  # tilted fingers stay above the table
    assert np.sin(
        2 * (np.arctan2(T_base_tcp[1, 1], T_base_tcp[0, 1]) - target.measurements.yaw)
    ) == pytest.approx(0, abs=1e-9)
    assert (
        f"nudge {nudge.round_components()}."
        in render_pose_card(ROBOT, proposal, target, None, NO_OBSTACLES).summary_lines[1]
    )
    centered_card = render_pose_card(ROBOT, apply_nudge(proposal, nudge), target, None, NO_OBSTACLES)
    assert centered_card.summary_lines[1] == "Centered on the object."


def test_alignment_nudge_for_rim_grasp_centers_on_rim():
    bowl = sample_data.build_selection(
        sample_data.sample_revolved_surface(0.075, 0.075, 0.05, np.random.default_rng(0)), roundness=1
    )
    proposal = build_approach_proposal("grasp", build_downward_pose((0.5, 0.07, 0.04)), width_m=0.04)
    nudge = compute_card_metrics(ROBOT, build_card_scene(ROBOT, proposal, bowl, None)).alignment_hint.nudge
    assert nudge.components == pytest.approx((0, 5, 0, 0, 0, 0), abs=1)


def test_placement_card_shows_attached_object_at_goal():
    attached_object = AttachedObject(
        build_cube_selection((0.4, 0.2)), build_downward_pose((0.41, 0.2, 0.02)), 0.04
    )
    place = build_approach_proposal("place", build_downward_pose((0.5, 0, 0.06)))
    card = render_pose_card(
        ROBOT, place, build_cube_selection(colors=(40, 60, 200)), attached_object, NO_OBSTACLES
    )
    assert is_red(get_pixel_color(card, 0, (0.475, 0, 0.05), place.request.T_base_tcp))
    assert card.summary_lines[1:] == (
        "To center over the target: nudge x +10 mm.",
        "Gripper width 40 mm, clearance 12 mm, contact 8 N, speed 25%.",
    )


def test_card_of_nudged_proposal_moves_gripper_in_fixed_views():
    original_card, nudged_card = (
        render_pose_card(ROBOT, proposal, build_cube_selection(), None, NO_OBSTACLES)
        for proposal in (GRASP, apply_nudge(GRASP, Nudge(10, -6, 4)))
    )
    for before, after in zip(original_card.views, nudged_card.views, strict=True):
        expected = (
            np.array([before.right_axis, before.down_axis]) @ (0.01, -0.006, 0.004) / before.meters_per_px
        )
        assert np.subtract(after.tcp_px, before.tcp_px) == pytest.approx(expected)
    assert nudged_card.summary_lines[-1] == "Edited from the original: x +10 mm, y -6 mm, z +4 mm."
    assert [
        len(find_pixels(card, canvas.ORIGINAL_POSE_COLOR, 2)) > 20 for card in (original_card, nudged_card)
    ] == [
        False,
        True,
    ]


@pytest.mark.parametrize("yaw", [0.0, 0.7, 2.0, np.pi])
@pytest.mark.parametrize(("view", "nudge_field"), [(0, "pitch_deg"), (1, "yaw_deg"), (2, "roll_deg")])
def test_rotation_arrow_matches_positive_nudge(view, nudge_field, yaw):
    T_base_tcp = build_downward_pose((0.5, 0, 0.1), yaw)
    viewport = compute_viewports(
        build_card_scene(ROBOT, build_approach_proposal("move", T_base_tcp), None, None)
    )[view]
    arc = compute_rotation_arc(viewport, T_base_tcp[:3, viewport.rotation_axis_index])
    radial_point_m = T_base_tcp[:3, 3] + 0.05 * viewport.rotation[0]
    rotated_point_m = transform_points(
        Nudge(**{nudge_field: 10}).apply_to_pose(T_base_tcp) @ invert_transform(T_base_tcp), radial_point_m
    )
    center_px, radial_px, rotated_px = viewport.project_points(
        np.array([T_base_tcp[:3, 3], radial_point_m, rotated_point_m])
    )
    assert np.angle(arc[1] / arc[0]) * np.angle((rotated_px - center_px) / (radial_px - center_px)) > 0


def test_card_with_unobserved_waypoints_marks_them():
    card = render_grasp_card(
        path=build_approach_proposal("grasp", GRASP.request.T_base_tcp, unobserved_count=41).path
    )
    assert card.summary_lines[-1] == "120 mm of the path is in unseen space and runs slowly."
    assert len(find_pixels(card, canvas.WARNING_COLOR, 0)) > 20
    assert len(find_pixels(render_grasp_card(), canvas.WARNING_COLOR)) < 20


def test_card_of_refused_proposal_shows_position_and_nearest_valid_pose():
    refusal = Refusal(RefusalCode.COLLISION, "Cause.", "Advice.", position_m=np.array([0.54, 0, 0.06]))
    card = render_grasp_card(
        path=None, refusal=refusal, T_base_nearest_valid=build_downward_pose((0.5, 0, 0.025))
    )
    assert card.summary_lines[:2] == (
        "Grasp p1: refused. Cause. Advice.",
        "Nearest pose that passes: nudge z +5 mm.",
    )
    side_view = card.views[0]
    marker_offset_px = find_pixels(card, canvas.ERROR_COLOR, 0).mean(axis=0) - side_view.tcp_px
    assert marker_offset_px * side_view.meters_per_px == pytest.approx((0.04, -0.04), abs=0.001)


def test_card_without_start_state_omits_reach_and_speed():
    card = render_grasp_card(path=None, start_state=None)
    assert card.summary_lines[0] == "Grasp p1: the gripper fits; reach not checked."
    assert "speed" not in card.summary_lines[2]


def test_card_with_long_fingers_draws_them():
    long_finger_robot = RobotModel(
        load_cell().model_copy(update={"tool": EndEffectorConfig(finger_length_m=0.0939)})
    )
    T_base_tcp = GRASP.request.T_base_tcp
    palm_m = (0.5, 0.012, 0.07)
    stock_color, long_finger_color = (
        get_pixel_color(
            render_pose_card(robot, GRASP, build_cube_selection(), None, NO_OBSTACLES), 2, palm_m, T_base_tcp
        )
        for robot in (ROBOT, long_finger_robot)
    )
    assert stock_color.min() > 80 > long_finger_color.max()


def test_card_draws_obstacle_points_except_those_of_target():
    target = build_cube_selection()
    neighbor = build_cube_selection((0.5, 0.06))
    expected_image = render_pose_card(ROBOT, GRASP, target, None, NO_OBSTACLES).image
    assert np.array_equal(
        render_pose_card(ROBOT, GRASP, target, None, sample_data.build_table_points(target)).image,
        expected_image,
    )
    assert (render_pose_card(ROBOT, GRASP, target, None, neighbor.points).image != expected_image).any(
        axis=2
    ).sum() > 1000


@pytest.mark.parametrize(
    "primitive_name", ["grasp", "place", "move", "press", "pull", "gripper", "joints", "envelope"]
)
def test_card_with_extreme_pose_and_label_keeps_tcp_in_each_view(primitive_name):
    rng = np.random.default_rng(len(primitive_name))
    obstacles = np.array([[np.nan, 0, 0.02], [np.inf, 0, 1], [1e30, 0, 0.1], [0.5, 0.05, 0.05]])
    envelope = (
        Envelope(np.array([0.4, -0.1, 0]), np.array([0.6, 0.1, 0.2]), 0.05, 30)
        if primitive_name == "envelope"
        else None
    )
    poses = [
        make_transform((0.5, 0, 0.1), make_gripper_rotation((1, 0, 0), (0, 0, 1))),
        build_downward_pose((9, -9, 9)),
    ]
    poses += [
        make_transform(rng.normal((0.5, 0, 0), 0.1), make_rpy_rotation(*rng.uniform(-3, 3, 3)))
        for _ in range(2)
    ]
    for T_base_tcp, target in zip(
        poses, (None, build_cube_selection(), build_cube_selection(), None), strict=True
    ):
        proposal = build_approach_proposal(
            primitive_name, T_base_tcp, label="<b>é漢\n\0\ud800" * 500, envelope=envelope
        )
        proposal = (
            dataclasses.replace(proposal, path=PlannedPath((), np.inf))
            if envelope
            else apply_nudge(proposal, Nudge(500, yaw_deg=90))
        )
        card = render_pose_card(ROBOT, proposal, target, AttachedObject(None, T_base_tcp, 0.03), obstacles)
        assert card.image.shape == (420, 1008, 3)
        assert len(find_pixels(card, canvas.SUCCESS_COLOR)) > 500
        for view in card.views:
            left, top, width, height = view.rect
            assert 0 <= view.tcp_px[0] - left < width
            assert 0 <= view.tcp_px[1] - top < height

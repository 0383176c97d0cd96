"""Content of a pose card: the gripper at the proposed pose, the target and the attached object."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend.common.geometry import invert_transform, make_transform, transform_points
from backend.common.serialization import Array, value_type
from backend.domain.proposal import AttachedObject, Proposal
from backend.domain.selection import Selection
from backend.planning.primitive import MotionPreview
from backend.primitives.registry import get_primitive
from backend.robot.model import RobotModel, build_box_mesh
from backend.sampling.grasp_assessment import GraspAssessment, assess_grasp
from backend.sampling.handovers import get_weighed_selection


@value_type
class AttachedPointCloud:
    """Points of the attached object, transformed to the proposed pose."""

    points: Array  # (N, 3) float32, base frame
    normals: Array  # (N, 3) float32
    colors: Array  # (N, 3) uint8
    center_m: Array
    size_m: float  # longest extent


class PartnerGripper(NamedTuple):
    """The second gripper of a coordinated proposal, where it is while the first is at the goal pose."""

    robot: RobotModel
    T_base_tcp: Array
    width_m: float


@value_type
class CardScene:
    """Geometry that a pose card shows."""

    proposal: Proposal
    T_base_tcp: Array
    width_m: float  # gripper width to draw
    target: Selection | None
    attached_cloud: AttachedPointCloud | None
    # (8, 3) base frame: volume that the pads sweep; None unless grasping
    closing_volume_corners: Array | None
    grasp_center_m: Array | None  # TCP shifted along the closing axis to the center of the enclosed points
    grasp_assessment: GraspAssessment | None  # None unless grasping a selected object
    preview_poses: Array | None = None  # (N, 4, 4) TCP poses of the working part of the motion
    preview_end_points: Array | None = None  # (M, 3) of what that moves, at its end
    partner_gripper: PartnerGripper | None = None


def build_card_scene(
    robot: RobotModel, proposal: Proposal, target: Selection | None, attached_object: AttachedObject | None
) -> CardScene:
    """Build the geometry to draw for `proposal`."""
    request = proposal.request
    partner = request.partner
    partner_state = proposal.other_start_states.get(partner.manipulator) if partner else None
    if partner is None or partner_state is None:
        return _build_gripper_scene(robot, proposal, target, attached_object)
    partner_robot = robot.cell_robots[partner.manipulator]
    width_m = partner.contact_width_m or partner_state.width_m
    if request.carry:
        T_base_grip = request.carry.T_base_grip
        attached_object = attached_object or AttachedObject(target, T_base_grip, request.contact_width_m or 0)
        T_base_partner = request.T_base_tcp @ invert_transform(T_base_grip) @ partner.T_base_tcp
        card_scene = _build_gripper_scene(robot, proposal, target, attached_object)
        return replace(card_scene, partner_gripper=PartnerGripper(partner_robot, T_base_partner, width_m))
    card_scene = _build_gripper_scene(robot, proposal, None, None)
    if (given_object := partner_state.attached_object) and given_object.selection:
        T_presented_measured = partner.T_base_tcp @ invert_transform(given_object.T_base_tcp)
        T_base_grasp = invert_transform(T_presented_measured) @ request.T_base_tcp
        card_scene = replace(
            card_scene,
            target=_move_for_display(given_object.selection, T_presented_measured),
            grasp_assessment=assess_grasp(
                robot, get_weighed_selection(given_object), T_base_grasp, card_scene.width_m
            ),
        )
    return replace(card_scene, partner_gripper=PartnerGripper(partner_robot, partner.T_base_tcp, width_m))


def _move_for_display(selection: Selection, T_moved_measured: Array) -> Selection:
    """Return `selection` with its points and its center moved. Its other measurements no longer apply."""
    measurements = selection.measurements
    return replace(
        selection,
        points=transform_points(T_moved_measured, selection.points),
        normals=selection.normals @ T_moved_measured[:3, :3].T.astype(np.float32),
        measurements=replace(
            measurements, center_m=transform_points(T_moved_measured, measurements.center_m)
        ),
    )


def _build_gripper_scene(
    robot: RobotModel, proposal: Proposal, target: Selection | None, attached_object: AttachedObject | None
) -> CardScene:
    request = proposal.request
    T_base_tcp = request.T_base_tcp
    primitive = get_primitive(request.primitive_name)
    width_m = primitive.get_displayed_width(request, attached_object)
    if primitive.acquires_object:
        attached_object = None
    elif primitive.releases_object and attached_object and attached_object.pivots_when_placed(T_base_tcp):
        attached_object = attached_object.resting_object
    if width_m is None:
        width_m = proposal.start_state.width_m if proposal.start_state else robot.gripper.max_width_m

    attached_cloud = None
    if attached_object and attached_object.selection:
        T_proposed_measured = T_base_tcp @ invert_transform(attached_object.T_base_tcp)
        moved = _move_for_display(attached_object.selection, T_proposed_measured)
        size_m = float(moved.measurements.extent_m.max())
        attached_cloud = AttachedPointCloud(
            moved.points, moved.normals, moved.colors, moved.measurements.center_m, size_m
        )

    corners = grasp_center_m = assessment = None
    if primitive.acquires_object:
        pad_length_m = robot.end_effector.finger_length_m - robot.gripper.pad_start_m
        half_extent_m = np.array([robot.end_effector.finger_width_m, width_m, pad_length_m]) / 2
        tip_offset_m = robot.compute_fingertip_offset(min(request.contact_width_m or 0.0, width_m))
        volume_center_m = np.array([*-robot.T_hand_tcp[:2, 3], tip_offset_m - half_extent_m[2]])
        corners = transform_points(
            T_base_tcp, build_box_mesh(volume_center_m - half_extent_m, volume_center_m + half_extent_m)[0]
        )
        if target and not target.is_surface:
            assessment = assess_grasp(robot, target, T_base_tcp, width_m)
        if target:
            T_volume_base = invert_transform(T_base_tcp @ make_transform(volume_center_m)).astype(np.float32)
            x, y, z = T_volume_base[:3, :3] @ target.points.T + T_volume_base[:3, 3:]
            enclosed_mask = (
                (abs(x) <= half_extent_m[0]) & (abs(y) <= half_extent_m[1]) & (abs(z) <= half_extent_m[2])
            )
            if enclosed_mask.any():
                closing_coordinates_m = y[enclosed_mask]
                grasp_center_m = (
                    T_base_tcp[:3, 3]
                    + T_base_tcp[:3, 1] * (closing_coordinates_m.min() + closing_coordinates_m.max()) / 2
                )
    card_scene = CardScene(
        proposal, T_base_tcp, width_m, target, attached_cloud, corners, grasp_center_m, assessment
    )
    preview = primitive.build_preview(request)
    return card_scene if preview is None else _add_preview(card_scene, preview)


def _add_preview(card_scene: CardScene, preview: MotionPreview) -> CardScene:
    end_points = None
    if preview.T_base_target_grip is not None and card_scene.target:
        T_end_start = preview.tcp_poses[-1] @ invert_transform(preview.T_base_target_grip)
        end_points = transform_points(T_end_start, card_scene.target.points)
    elif card_scene.attached_cloud:
        T_end_start = preview.tcp_poses[-1] @ invert_transform(card_scene.T_base_tcp)
        end_points = transform_points(T_end_start, card_scene.attached_cloud.points)
    return replace(card_scene, preview_poses=preview.tcp_poses, preview_end_points=end_points)

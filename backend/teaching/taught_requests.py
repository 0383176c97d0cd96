"""Finds the taught poses that apply to a target, and adapts them to its pose and size."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from backend.common.geometry import (
    compute_pose_error,
    flip_grasp,
    invert_transform,
    make_transform,
    transform_points,
)
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, MotionRequest
from backend.domain.selection import Selection
from backend.events.commands import PlacementRelation
from backend.robot.identity import VERSION_1_ROBOT
from backend.robot.model import RobotModel
from backend.teaching.object_template import ObjectTemplate, compute_object_pose
from backend.teaching.registration import TemplateMatch, estimate_adaptation, match_template, screen_template
from backend.teaching.taught_pose import HardwareFingerprint, TaughtPose, compute_hardware_fingerprint

MAX_READINGS = 8  # of one taught pose
MAX_OFFERED_POSES = 3
_MAX_SCREENED_POSES = 24
_MAX_FITTED_POSES = 6
_DUPLICATE_DISTANCE_M = 0.004
_DUPLICATE_ANGLE_RAD = 0.12
_FINGERTIP_CLEARANCE_HEIGHT_M = 0.018  # of the TCP above the support
_MIN_FINGERTIP_HEIGHT_M = 0.004  # above the support, for a grasp of another gripper
_MAX_DOWNWARD_APPROACH_Z = -0.5
_MIN_ELEVATION_M = 0.015
_RELATION_DIRECTIONS = {"left": (0, 1), "right": (0, -1), "front": (1, 0), "behind": (-1, 0)}


@dataclass(frozen=True)
class _Reading:
    """One way to apply a taught pose."""

    target_match: TemplateMatch
    attached_match: TemplateMatch | None
    T_base_tcp: Array

    @property
    def adaptation_text(self) -> str:
        if self.attached_match is None:
            return self.target_match.adaptation_text
        matches = {"object": self.attached_match, "destination": self.target_match}
        return ", ".join(
            f"{role} {match.adaptation_text}" for role, match in matches.items() if match.is_adapted
        )


def build_taught_requests(
    robot: RobotModel,
    taught_poses: Iterable[TaughtPose],
    primitive_name: str,
    target: Selection,
    attached_object: AttachedObject | None,
    calibration_text: str,
    relation: PlacementRelation | None = None,
) -> list[MotionRequest]:
    """Return an unchecked request for each reading of the taught poses that fit best.

    Poses that fit as they are come first, the most recently taught first. Adapted ones follow, the least
    changed first. Those of another gripper count as adapted, and come last.
    """
    poses = [pose for pose in taught_poses if pose.primitive_name == primitive_name][::-1]
    # Each stage costs more than the last, and passes on a bounded number of poses.
    for score_template, max_count in (
        (estimate_adaptation, _MAX_SCREENED_POSES),
        (screen_template, _MAX_FITTED_POSES),
    ):
        scores = {
            pose: _score_pose(pose, score_template, target, attached_object, relation) for pose in poses
        }
        ranks = {
            pose: (_has_other_gripper(robot, pose), score)
            for pose, score in scores.items()
            if score < math.inf
        }
        poses = sorted(ranks, key=ranks.__getitem__)[:max_count]
    fitted_poses = ((pose, _find_readings(pose, target, attached_object, relation)) for pose in poses)
    matched_poses = list(itertools.islice(filter(lambda entry: entry[1], fitted_poses), MAX_OFFERED_POSES))
    matched_poses.sort(
        key=lambda entry: (_has_other_gripper(robot, entry[0]), bool(entry[1][0].adaptation_text))
    )
    fingerprint = compute_hardware_fingerprint(robot, calibration_text)
    return [
        _build_request(robot, pose, reading, target, _format_label(pose, readings, index, fingerprint))
        for pose, readings in matched_poses
        for index, reading in enumerate(readings)
    ]


def adapt_placement(
    T_target_moved: Array,
    target_template: ObjectTemplate | None,
    target_scale: Array,
    moved_template: ObjectTemplate,
    moved_scale: Array,
) -> Array:
    """Return the pose of a resized object relative to a resized target, which is None for a bare surface.

    The objects keep meeting at corresponding points: the center of the smaller one, or the nearest point of
    the larger one, at the height of the moved object's bottom.
    """
    T_moved_target = invert_transform(T_target_moved)
    half_extent_m = moved_template.extent_m / 2
    anchor_m = transform_points(T_target_moved, half_extent_m * (0, 0, 1))
    bottom_z_m = anchor_m[2] - abs(T_target_moved[2, :3]) @ half_extent_m
    if target_template is not None:
        if np.prod(target_template.extent_m[:2]) >= np.prod(
            abs(T_target_moved[:2, :3]) @ moved_template.extent_m
        ):
            anchor_m[:2] = anchor_m[:2].clip(
                -target_template.extent_m[:2] / 2, target_template.extent_m[:2] / 2
            )
        else:
            local_anchor_m = transform_points(T_moved_target, np.array([0, 0, anchor_m[2]]))
            local_anchor_m = local_anchor_m.clip(half_extent_m * (-1, -1, 0), half_extent_m * (1, 1, 2))
            anchor_m = transform_points(T_target_moved, local_anchor_m)
    anchor_m[2] = bottom_z_m
    rotation = T_target_moved[:3, :3]
    moved_anchor_m = transform_points(T_moved_target, anchor_m)
    return make_transform(anchor_m * target_scale - rotation @ (moved_anchor_m * moved_scale), rotation)


def _has_other_gripper(robot: RobotModel, pose: TaughtPose) -> bool:
    """Return whether `pose` is a grasp of another gripper. A placement is stored without its grasp."""
    return pose.attached_template is None and _get_gripper_name(pose) != robot.gripper.name


def _get_gripper_name(pose: TaughtPose) -> str:
    return (pose.fingerprint.robot or VERSION_1_ROBOT).gripper


def _score_pose(
    pose: TaughtPose,
    score_template: Callable[[ObjectTemplate, Selection], float],
    target: Selection,
    attached_object: AttachedObject | None,
    relation: PlacementRelation | None,
) -> float:
    """Return the sum of `score_template` over the objects of `pose`."""
    if target.is_surface != (pose.target_template is None):
        return math.inf
    score = score_template(pose.target_template, target) if pose.target_template else 0.0
    if pose.attached_template is None or score == math.inf:
        return score
    if not (attached_object and attached_object.selection and _satisfies_relation(pose, None, relation)):
        return math.inf
    return score + score_template(pose.attached_template, attached_object.selection)


def _find_readings(
    pose: TaughtPose,
    target: Selection,
    attached_object: AttachedObject | None,
    relation: PlacementRelation | None,
) -> list[_Reading]:
    """Return the distinct ways in which `pose` applies."""
    target_matches = (
        match_template(pose.target_template, target)
        if pose.target_template
        else [TemplateMatch(compute_object_pose(target), np.ones(3), is_recolored=False, error=0.0)]
    )
    if pose.attached_template is None:
        readings = [_Reading(match, None, _adapt_grasp(pose, match)) for match in target_matches]
    else:
        assert attached_object is not None
        target_matches = [
            match for match in target_matches if _satisfies_relation(pose, match.T_base_object, relation)
        ]
        readings = list(_iterate_placements(pose, target_matches, attached_object))
        # The trace of the relative rotation is largest for the smallest turn of the wrist.
        R_base_grasp = attached_object.T_base_tcp[:3, :3]
        readings.sort(key=lambda reading: -float(np.vdot(reading.T_base_tcp[:3, :3], R_base_grasp)))
    distinct_readings: list[_Reading] = []
    for reading in readings:
        if not any(_is_duplicate(reading, other) for other in distinct_readings):
            distinct_readings.append(reading)
            if len(distinct_readings) == MAX_READINGS:
                break
    return distinct_readings


def _adapt_grasp(pose: TaughtPose, match: TemplateMatch) -> Array:
    """Scale the grasp with the object, but not so low that the fingertips, which keep their size, touch."""
    T_base_tcp = match.adapt_pose(pose.T_target_moved)
    min_height_m = min(pose.T_target_moved[2, 3], _FINGERTIP_CLEARANCE_HEIGHT_M)
    T_base_tcp[2, 3] = max(T_base_tcp[2, 3], match.T_base_object[2, 3] + min_height_m)
    return T_base_tcp


def _clear_fingertips(robot: RobotModel, T_base_tcp: Array, support_z_m: float) -> Array:
    """Withdraw a downward grasp along its approach, if the fingertips of `robot` would reach the support."""
    approach_z = T_base_tcp[2, 2]
    fingertip_z_m = T_base_tcp[2, 3] + approach_z * robot.fingertip_offset_m
    deficit_m = support_z_m + _MIN_FINGERTIP_HEIGHT_M - fingertip_z_m
    if deficit_m <= 0 or approach_z > _MAX_DOWNWARD_APPROACH_Z:
        return T_base_tcp
    return T_base_tcp @ make_transform((0, 0, deficit_m / approach_z))


def _iterate_placements(
    pose: TaughtPose, target_matches: list[TemplateMatch], attached_object: AttachedObject
) -> Iterator[_Reading]:
    assert pose.attached_template is not None
    assert attached_object.selection is not None
    attached_matches = (
        match_template(pose.attached_template, attached_object.selection) if target_matches else []
    )
    if not attached_matches:
        return
    # The matches of one template share their scale.
    T_target_moved = adapt_placement(
        pose.T_target_moved,
        pose.target_template,
        target_matches[0].scale,
        pose.attached_template,
        attached_matches[0].scale,
    )
    for attached_match in attached_matches:
        T_target_tcp = (
            T_target_moved @ invert_transform(attached_match.T_base_object) @ attached_object.T_base_tcp
        )
        for target_match in target_matches:
            yield _Reading(target_match, attached_match, target_match.T_base_object @ T_target_tcp)


def _is_duplicate(reading: _Reading, other: _Reading) -> bool:
    T_base_tcp = reading.T_base_tcp
    if math.dist(T_base_tcp[:3, 3], other.T_base_tcp[:3, 3]) >= _DUPLICATE_DISTANCE_M:
        return False
    equivalent_poses = (T_base_tcp,) if reading.attached_match else (T_base_tcp, flip_grasp(T_base_tcp))
    return any(compute_pose_error(T, other.T_base_tcp)[1] < _DUPLICATE_ANGLE_RAD for T in equivalent_poses)


def _satisfies_relation(
    taught_pose: TaughtPose, T_base_target: Array | None, relation: PlacementRelation | None
) -> bool:
    """Return whether a taught placement satisfies `relation`: "on" a plate does not satisfy "left".

    Without `T_base_target`, return whether it may at some yaw of the target.
    """
    if relation is None or taught_pose.target_template is None or taught_pose.attached_template is None:
        return True
    half_extent_m = taught_pose.attached_template.extent_m / 2
    center_m = transform_points(taught_pose.T_target_moved, half_extent_m * (0, 0, 1))
    is_raised = center_m[2] - abs(taught_pose.T_target_moved[2, :3]) @ half_extent_m > _MIN_ELEVATION_M
    is_above_target = bool(
        is_raised or (abs(center_m[:2]) <= taught_pose.target_template.extent_m[:2] / 2).all()
    )
    if relation not in _RELATION_DIRECTIONS:
        return is_above_target == (relation != "beside")
    if is_above_target or T_base_target is None:
        return not is_above_target
    offset_m = T_base_target[:2, :2] @ center_m[:2]
    return bool(offset_m @ _RELATION_DIRECTIONS[relation] > 0.7 * np.linalg.norm(offset_m))


def _format_label(
    pose: TaughtPose, readings: list[_Reading], reading_index: int, fingerprint: HardwareFingerprint
) -> str:
    adaptation_text = readings[reading_index].adaptation_text
    label = ("adapted" if adaptation_text else "taught") + (f" “{pose.name}”" if pose.name else "")
    if adaptation_text:
        label += f", {adaptation_text}"
    if len(readings) > 1:
        label += f", reading {reading_index + 1} of {len(readings)}"
    if changed_fields := fingerprint.list_changes(pose.fingerprint):
        label += f" ({' and '.join(changed_fields)} changed since: look before you approve)"
    return f"{label}: {pose.reason}" if pose.reason else label


def _build_request(
    robot: RobotModel, pose: TaughtPose, reading: _Reading, target: Selection, label: str
) -> MotionRequest:
    width_m, contact_width_m = pose.width_m, pose.contact_width_m
    if reading.attached_match is None and width_m is not None:
        # The opening changes by as much as the object between the pads, which keeps the fingers' clearance.
        closing_scale = float(np.square(pose.T_target_moved[:3, 1]) @ reading.target_match.scale)
        width_change_m = round(closing_scale - 1, 4) * (contact_width_m or width_m)
        width_m = min(max(width_m + width_change_m, 0.0), robot.gripper.max_width_m)
        contact_width_m = contact_width_m and contact_width_m + width_change_m
    T_base_tcp = reading.T_base_tcp
    adaptations = [reading.adaptation_text]
    if _has_other_gripper(robot, pose):
        T_base_tcp = _clear_fingertips(robot, T_base_tcp, reading.target_match.T_base_object[2, 3])
        adaptations.append(f"taught with {_get_gripper_name(pose)}")
    return MotionRequest(
        pose.primitive_name,
        T_base_tcp,
        width_m,
        target.id,
        direction=None
        if pose.direction is None
        else reading.target_match.T_base_object[:3, :3] @ pose.direction,
        distance_m=pose.distance_m,
        allows_drop=pose.allows_drop,
        grip_force_n=min(pose.grip_force_n, robot.cell.limits.grip_force_n),
        contact_force_n=min(pose.contact_force_n, robot.cell.limits.contact_force_n),
        contact_width_m=contact_width_m,
        label=label,
        score=1.0,
        taught_pose_id=pose.id,
        adaptation=", ".join(filter(None, adaptations)),
    )

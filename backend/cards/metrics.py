"""Compute the metrics of a pose card, which both its image and its text summary show."""

from dataclasses import replace
from typing import Literal

import numpy as np

from backend.cards.alignment_hint import AlignmentHint, compute_alignment_hint
from backend.cards.card_scene import CardScene
from backend.collision.margins import TABLE_OBSTACLE_NAME
from backend.common.geometry import Nudge
from backend.common.serialization import value_type
from backend.domain.proposal import MAX_CLEARANCE_M, PlannedPath, Proposal
from backend.primitives.registry import get_primitive
from backend.robot.model import RobotModel

_THIN_MARGIN_M = 0.005  # a smaller clearance is within the error of depth and calibration
_THIN_TABLE_MARGIN_M = 0.0035  # the table's height comes from the cell, so it has no depth error
_HOLDING_FORCE_TOLERANCE = 1.2  # the estimate includes a safety factor, and varies with the pose


@value_type
class CardMetrics:
    """Check status, measurements and nudges shown on a pose card."""

    check_status: Literal["passes", "refused", "fits"]
    title: str
    alignment_hint: AlignmentHint | None
    labeled_values: tuple[tuple[str, str], ...]  # (label, formatted value)
    unobserved_length_m: float | None  # TCP path length for which the robot is in unobserved space
    contact_speed_length_m: float | None  # TCP path length that runs at contact speed
    needs_clear_boxes: bool  # the path is slow because a real cell declares no free space
    margin_warning: str | None  # set if the clearance is thin
    grip_warning: str | None  # set if the pads may not hold the target
    nearest_obstacle: str | None  # display name of the obstacle at the clearance
    applied_nudge: Nudge | None  # from the original pose to the current pose
    suggested_nudge: Nudge | None  # from the current pose to the nearest pose that passes the check


def compute_card_metrics(robot: RobotModel, card_scene: CardScene) -> CardMetrics:
    """Compute the metrics of the proposal in `card_scene`."""
    proposal = card_scene.proposal
    T_base_tcp = card_scene.T_base_tcp
    T_base_original = proposal.T_base_original
    T_base_passing = proposal.T_base_nearest_valid
    is_edited = T_base_original is not None and not np.array_equal(
        T_base_original.round(6), T_base_tcp.round(6)
    )
    return CardMetrics(
        check_status="refused" if proposal.refusal else "passes" if proposal.is_valid else "fits",
        title=f"{get_primitive(proposal.request.primitive_name).display_name} {proposal.id}",
        alignment_hint=compute_alignment_hint(robot, card_scene),
        labeled_values=_build_labeled_values(robot, card_scene),
        unobserved_length_m=_compute_unobserved_length(proposal),
        contact_speed_length_m=_compute_contact_speed_length(robot, proposal.path),
        needs_clear_boxes=robot.cell.is_real
        and not robot.cell.clear
        and bool(proposal.path and proposal.path.enters_unobserved_space),
        margin_warning=None if proposal.path is None else format_margin_warning(proposal.path),
        grip_warning=_format_grip_warning(robot, card_scene),
        nearest_obstacle=None if proposal.path is None else proposal.path.nearest_obstacle,
        applied_nudge=Nudge.from_poses(T_base_original, T_base_tcp)
        if T_base_original is not None and is_edited
        else None,
        suggested_nudge=None if T_base_passing is None else Nudge.from_poses(T_base_tcp, T_base_passing),
    )


def format_margin_warning(path: PlannedPath) -> str | None:
    """Return a warning if the clearance of `path` is within the measurement error, else None."""
    if path.clearance_m >= (
        _THIN_TABLE_MARGIN_M if path.nearest_obstacle == TABLE_OBSTACLE_NAME else _THIN_MARGIN_M
    ):
        return None
    return f"Thin margin: {path.clearance_m * 1000:.1f} mm to {path.nearest_obstacle or 'an obstacle'}."


def format_card_summary(proposal: Proposal, metrics: CardMetrics) -> tuple[str, ...]:
    """Return the text lines that accompany the pose card image."""
    status_text = {
        "passes": "passes the path check.",
        "fits": "the gripper fits; reach not checked.",
        "refused": f"refused. {proposal.refusal}",
    }[metrics.check_status]
    origin_text = " (taught)" if proposal.request.taught_pose_id else ""
    if proposal.request.adaptation:
        origin_text = f" (adapted: {proposal.request.adaptation})"
    lines = [f"{metrics.title}{origin_text}: {status_text}"]
    if metrics.suggested_nudge:
        lines.append(f"Nearest pose that passes: nudge {metrics.suggested_nudge.round_components()}.")
    if hint := metrics.alignment_hint:
        nudge = hint.nudge.round_components()
        lines.append(
            f"To center {hint.description}: nudge {nudge}."
            if any(nudge.components)
            else f"Centered {hint.description}."
        )
    values_text = ", ".join(f"{label} {value_text}" for label, value_text in metrics.labeled_values)
    lines.append(f"{values_text[0].upper()}{values_text[1:]}.")
    if metrics.grip_warning:
        lines.append(metrics.grip_warning)
    if metrics.margin_warning:
        lines.append(metrics.margin_warning)
    elif metrics.nearest_obstacle:
        lines.append(f"The clearance is to {metrics.nearest_obstacle}.")
    if metrics.contact_speed_length_m is not None:
        lines.append(
            f"{_format_millimeters(metrics.contact_speed_length_m)} of the path runs at contact speed."
        )
    if metrics.unobserved_length_m is not None:
        lines.append(
            f"{metrics.unobserved_length_m * 1000:.0f} mm of the path is in unseen space and runs slowly."
        )
    if metrics.needs_clear_boxes:
        lines.append("That can take minutes. Declare the empty space around the arm as [[clear]] boxes.")
    if metrics.applied_nudge:
        lines.append(f"Edited from the original: {metrics.applied_nudge.round_components()}.")
    return tuple(lines)


def _format_grip_warning(robot: RobotModel, card_scene: CardScene) -> str | None:
    assessment = card_scene.grasp_assessment
    request = card_scene.proposal.request
    if assessment is None or card_scene.proposal.refusal:
        return None
    if not assessment.overlap_m:
        return "No measured part of the object is between the pads."
    grip_force_n = min(request.grip_force_n, robot.cell.limits.grip_force_n)
    if request.distance_m == 0 or assessment.holding_force_n <= grip_force_n * _HOLDING_FORCE_TOLERANCE:
        return assessment.defect
    return (
        f"The object may swing or slip: its estimated weight needs about {assessment.holding_force_n:.0f} N "
        f"here, and the grip is {grip_force_n:g} N."
    )


def _build_labeled_values(robot: RobotModel, card_scene: CardScene) -> tuple[tuple[str, str], ...]:
    proposal = card_scene.proposal
    limits = robot.cell.limits
    request = replace(
        proposal.request,
        grip_force_n=min(proposal.request.grip_force_n, limits.grip_force_n),
        contact_force_n=min(proposal.request.contact_force_n, limits.contact_force_n),
    )
    primitive = get_primitive(request.primitive_name)
    primitive_values = primitive.build_card_values(request, proposal.path)
    if not primitive.has_goal_pose:
        return tuple(primitive_values)
    labeled_values = [("gripper width", _format_millimeters(card_scene.width_m)), *primitive_values]
    if assessment := card_scene.grasp_assessment:
        labeled_values.insert(1, ("overlap", _format_millimeters(assessment.overlap_m)))
    path = proposal.path
    if path is not None and path.target_clearance_m is not None and path.target_clearance_m < MAX_CLEARANCE_M:
        labeled_values.append(("to target", _format_millimeters(path.target_clearance_m)))
    may_move_arm = path is None or any(len(segment.joint_waypoints) > 1 for segment in path.segments)
    if proposal.start_state and may_move_arm:
        labeled_values.append(("speed", f"{proposal.speed:.0%}"))
    return tuple(labeled_values)


def _format_millimeters(length_m: float) -> str:
    return f"{length_m * 1000:.0f} mm"


def _compute_contact_speed_length(robot: RobotModel, path: PlannedPath | None) -> float | None:
    length_m = 0.0
    for segment in path.all_segments if path else ():
        if segment.speed_limits_m_s is not None:
            is_slow = segment.speed_limits_m_s <= robot.cell.limits.contact_speed_m_s
            step_lengths_m = np.linalg.norm(np.diff(segment.tcp_positions_m, axis=0), axis=1)
            length_m += float(step_lengths_m @ (is_slow[:-1] | is_slow[1:]))
    return length_m or None


def _compute_unobserved_length(proposal: Proposal) -> float | None:
    if proposal.path is None or not proposal.path.enters_unobserved_space:
        return None
    return sum(
        float(np.linalg.norm(np.diff(segment.tcp_positions_m, axis=0), axis=1) @ segment.unobserved_mask[1:])
        for segment in proposal.path.all_segments
        if segment.unobserved_mask.any()
    )

"""Detects missed placements and moved targets from the recorded robot poses and depth images."""

from dataclasses import replace
from itertools import islice

import numpy as np

from backend.common.geometry import invert_transform, make_axis_rotation, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import Selection
from backend.episodes.analysis.decisions import (
    find_observation,
    find_proposal,
    find_selection,
    is_captured_after,
    iter_manipulator_results,
)
from backend.episodes.reader import EpisodeReader, RecordedEvent
from backend.events.robot import (
    MotionFinished,
    MotionStarted,
    ObservationCaptured,
    ProposalShown,
    StopLatched,
)
from backend.primitives.registry import get_primitive

PLACEMENT_TOLERANCE_M = 0.012  # smaller errors may be the object settling in the gripper
_MIN_TILT_COSINE, _MAX_TILT_COSINE = np.cos(np.radians([5, 60]))


def find_placement_error(
    episode: EpisodeReader, execution_record: RecordedEvent[MotionFinished]
) -> tuple[str, int] | None:
    """Return the evidence text and event index of a missed placement, or None if none is detected."""
    execution_result = execution_record.event.execution_result
    if execution_result.grasp_state != "released" or execution_result.T_base_reached is None:
        return None
    proposal = find_proposal(episode, execution_result.proposal_id, execution_record.index)
    attached_object = proposal.start_state.attached_object if proposal and proposal.start_state else None
    if proposal is None or attached_object is None or attached_object.selection is None:
        return None
    object_selection = attached_object.selection
    T_tcp_base = invert_transform(attached_object.T_base_tcp)
    object_name = f"The {object_selection.measurements.color_name} object"
    T_released_grasped = execution_result.T_base_reached @ T_tcp_base

    destination = find_selection(episode, proposal.request.target_id, execution_record.index)
    if destination and not destination.is_surface:
        T_base_planned = proposal.T_base_initial
        planned_center_m, released_center_m = (
            transform_points(T, object_selection.measurements.center_m)
            for T in (T_base_planned @ T_tcp_base, T_released_grasped)
        )
        if _is_above_footprint(destination, planned_center_m) and not _is_above_footprint(
            destination, released_center_m
        ):
            offset_mm = np.linalg.norm((released_center_m - destination.measurements.center_m)[:2]) * 1000
            return (
                f"{object_name} was released {offset_mm:.0f} mm from the center of {destination.id}, "
                "past its edge.",
                execution_record.index,
            )

    height_error_m = (execution_result.T_base_reached - proposal.request.T_base_tcp)[2, 3]
    if execution_result.has_contact and height_error_m > PLACEMENT_TOLERANCE_M:
        return (
            f"{object_name} met support {height_error_m * 1000:.0f} mm above its planned pose, "
            "and was released there.",
            execution_record.index,
        )

    if proposal.request.allows_drop:  # a dropped object is not expected to stay where it was released
        return None

    # A tilted object, such as a bowl held by its rim, levels itself on release.
    if _MAX_TILT_COSINE < T_released_grasped[2, 2] < _MIN_TILT_COSINE:
        return None

    # The last observation before the next motion shows the object at rest.
    next_motion = next(episode.iter_events_after(MotionStarted, execution_record.index), None)
    observation_record = episode.find_last_event(
        ObservationCaptured, next_motion.index if next_motion else None
    )
    observation = (
        find_observation(episode, observation_record.index)
        if observation_record and observation_record.index > execution_record.index
        else None
    )
    if observation_record is None or observation is None:
        return None
    placed_selection = replace(
        object_selection, points=transform_points(T_released_grasped, object_selection.points)
    )
    displacement_m = _measure_displacement(placed_selection, observation.frames)
    if displacement_m is not None and displacement_m >= PLACEMENT_TOLERANCE_M:
        return (
            f"{object_name} did not stay where it was released: "
            f"depth shows it at least {displacement_m * 1000:.0f} mm away.",
            observation_record.index,
        )
    return None


def find_swing_evidence(
    episode: EpisodeReader, execution_record: RecordedEvent[MotionFinished]
) -> str | None:
    """Describe how the attached object had moved in the gripper before this motion, or return None."""
    previous_record = next(islice(iter_manipulator_results(episode, execution_record.index), 1, None), None)
    if previous_record is None:
        return None
    previous_result = previous_record.event.execution_result
    attached_object = previous_result.attached_object
    observation_record = next(episode.iter_events_after(ObservationCaptured, previous_record.index), None)
    motion_record = next(episode.iter_events_after(MotionStarted, previous_record.index), None)
    if attached_object is None or attached_object.selection is None or observation_record is None:
        return None
    previous_start = episode.find_last_event(MotionStarted, previous_record.index)
    if previous_start and not is_captured_after(episode, observation_record.index, previous_start.index):
        return None
    observation = find_observation(episode, observation_record.index)
    if observation is None or (motion_record and motion_record.index < observation_record.index):
        return None
    T_carried_grasped = previous_result.T_base_tcp @ invert_transform(attached_object.T_base_tcp)
    selection = attached_object.selection
    carried_selection = replace(selection, points=transform_points(T_carried_grasped, selection.points))
    displacement_m = _measure_displacement(carried_selection, observation.frames)
    if displacement_m is None or displacement_m < PLACEMENT_TOLERANCE_M:
        return None
    return (
        f"Before the placement, depth shows the object {displacement_m * 1000:.0f} mm from its grasped pose."
    )


def measure_target_displacement(
    episode: EpisodeReader, stop_record: RecordedEvent[StopLatched]
) -> float | None:
    """Return how far the target had moved at `stop_record` in meters, or None if no move is detected.

    The intrusion monitor reports a displaced target as a new obstacle.
    """
    proposal_record = episode.find_last_event(ProposalShown, stop_record.index)
    motion_record = episode.find_last_event(MotionStarted, stop_record.index)
    if proposal_record is None or proposal_record.event.proposal.path is None or motion_record is None:
        return None
    request = proposal_record.event.proposal.request
    segments = proposal_record.event.proposal.path.segments
    target = find_selection(episode, request.target_id, stop_record.index)
    is_carrying = any(
        segment.has_attached_object
        for segment in segments
        if segment.name == motion_record.event.segment_name
    )
    # The target of a releasing primitive is the destination. Any other target moves with the gripper.
    if target is None or (is_carrying and not get_primitive(request.primitive_name).releases_object):
        return None
    return _measure_displacement(target, episode.load_frames_at(stop_record.index, stop_record.time_s))


def _measure_displacement(selection: Selection, frames: tuple[RgbdFrame, ...]) -> float | None:
    from backend.perception.objects.tracking import estimate_displacement  # deferred: imports numba

    return estimate_displacement(selection, frames)


def _is_above_footprint(destination: Selection, point_m: Array) -> bool:
    measurements = destination.measurements
    object_offset_m = (point_m - measurements.center_m) @ make_axis_rotation((0, 0, 1), measurements.yaw)
    normalized_offset = object_offset_m[:2] / (measurements.extent_m[:2] / 2)
    return bool(np.linalg.norm(normalized_offset, 2 if measurements.roundness > 0.5 else np.inf) <= 1)

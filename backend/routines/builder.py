"""Builds a routine from a demonstration: chooses each step's reference, and stores its result."""

import itertools
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from backend.calibration.store import read_calibration_text
from backend.common.errors import InputError
from backend.common.geometry import compute_pose_error, invert_transform, make_transform, transform_points
from backend.common.serialization import Array
from backend.perception.visibility import compute_free_mask
from backend.planning.start_state import START_TOLERANCE_M, START_TOLERANCE_RAD
from backend.primitives.registry import get_primitive
from backend.robot.identity import RobotIdentity
from backend.routines.demonstration import DemonstratedMotion, DemonstrationLog
from backend.routines.object_history import (
    ObjectState,
    StepContext,
    TrackedObject,
    compute_carry,
    find_nearest_object,
    track_objects,
)
from backend.routines.placement_check import measure_placement
from backend.routines.request_frames import compute_target_motion, transform_request
from backend.routines.views import get_view_points, is_touching
from backend.teaching.routine import (
    MAX_NAME_CHARS,
    MAX_STEP_COUNT,
    ObjectView,
    Routine,
    RoutineStep,
)
from backend.teaching.taught_pose import compute_hardware_fingerprint

_WAYPOINT_REACH_M = 0.2  # this and the next two: to an object that some step touches
_PLACEMENT_REACH_M = 0.1
_PUSH_GOAL_REACH_M = 0.05
_PUT_BACK_DISTANCE_M = 0.03
_EDGE_TOLERANCE_M = 0.003
_MAX_FREE_FRACTION = 0.15  # of a released object that has stayed in position


def build_routine(log: DemonstrationLog) -> Routine:
    """Build an unnamed routine. Raise `InputError` if `log` has no completed motion, or too many."""
    log.flush_waypoints()
    if not log.motions:
        raise InputError("The demonstration has no completed motion.")
    if len(log.motions) > MAX_STEP_COUNT:
        raise InputError(
            f"The demonstration has {len(log.motions)} steps, and the limit is {MAX_STEP_COUNT}."
        )
    contexts = track_objects(log)
    view_table = _ViewTable()
    fingerprint = compute_hardware_fingerprint(log.robot, read_calibration_text(log.robot.cell))
    steps = tuple(
        replace(step, request=replace(step.request, manipulator=log.robot.name))
        for step in (_build_step(context, view_table, fingerprint.robot) for context in contexts)
    )
    return Routine(2, "", "", steps, tuple(view_table.views), fingerprint)


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Return `name`, with a number appended if it is one of `used_names`."""
    numbered_names = (f"{name[: MAX_NAME_CHARS - 4]} {number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([name], numbered_names) if name not in used_names)


class _ViewTable:
    """Names the objects that steps use, and numbers their views."""

    def __init__(self) -> None:
        self.views: list[ObjectView] = []
        self._indices: dict[ObjectView, int] = {}
        self._names: dict[TrackedObject, str] = {}

    def add_view(self, state: ObjectState | None) -> int | None:
        """Return the index of the view in `state`, after adding it and its object's initial view."""
        if state is None:
            return None
        tracked_object, view = state
        name = self._names.setdefault(
            tracked_object, make_unique_name(tracked_object.noun, self._names.values())
        )
        for new_view in (tracked_object.initial_view, view):
            if new_view and new_view not in self._indices:
                self._indices[new_view] = len(self.views)
                self.views.append(replace(new_view, object_name=name))
        return self._indices[view]

    def find_name(self, state: ObjectState | None) -> str | None:
        """Return the name of an object that has been added, or None if `state` is None."""
        return None if state is None else self._names[state[0]]


def _build_step(context: StepContext, view_table: _ViewTable, robot: RobotIdentity | None) -> RoutineStep:
    motion = context.motion
    request = motion.request
    target, reference, push_goal_m = _choose_objects(context)
    T_reference_base = invert_transform(reference[1].T_base_object) if reference else np.eye(4)
    held_index = view_table.add_view(context.held)
    target_index = view_table.add_view(target)
    reference_index = view_table.add_view(reference)
    outcome = motion.outcome
    if motion.is_release and outcome.contact_error_m is not None:  # the support is where it was felt
        request = replace(
            request, T_base_tcp=make_transform(motion.T_base_reached[:3, 3], request.T_base_tcp[:3, :3])
        )
        outcome = replace(outcome, contact_error_m=0.0)
    T_tcp_held = None
    if context.held and motion.attached_before:
        held_view = context.held[1]
        T_tcp_held = invert_transform(motion.attached_before.T_base_tcp) @ held_view.T_base_object
        if motion.is_release:
            T_base_released = compute_carry(motion) @ held_view.T_base_object
            outcome = replace(outcome, T_base_released=T_base_released)
        if motion.is_release and motion.frames_after and held_view.shape_name is None:
            released_view = replace(held_view, T_base_object=T_base_released)
            points = get_view_points(released_view)
            free_fraction = compute_free_mask(motion.frames_after, points, _EDGE_TOLERANCE_M).mean()
            outcome = replace(outcome, stays_in_position=bool(free_fraction < _MAX_FREE_FRACTION))
            earlier_frames = motion.observation_before.frames if motion.observation_before else ()
            reference_view = reference[1] if reference and reference is not context.held else None
            placement = measure_placement(released_view, motion.frames_after, reference_view, earlier_frames)
            if held_view.is_refined and placement.released.is_repeatable:
                T_base_released = placement.released.T_base_object
                T_goal_released = invert_transform(request.T_base_tcp) @ T_base_released
                outcome = replace(outcome, T_base_released=T_base_released, T_goal_released=T_goal_released)
                if placement.T_base_reference is not None:
                    T_reference_base = invert_transform(placement.T_base_reference)
                if outcome.contact_error_m is not None:  # it was released on its support, as it was gripped
                    T_tcp_held = invert_transform(motion.T_base_reached) @ T_base_released
    starts_at_tcp = not get_primitive(request.primitive_name).has_editable_pose or (
        motion.T_base_start is not None
        and motion.attached_before is not None
        and compute_target_motion(request) is not None
        and np.less(
            compute_pose_error(motion.T_base_start, request.T_base_tcp),
            (START_TOLERANCE_M, START_TOLERANCE_RAD),
        ).all()
    )
    return RoutineStep(
        _name_step(motion, view_table.find_name(context.held), view_table.find_name(target)),
        replace(
            transform_request(request, T_reference_base),
            target_id=None,
            target_revision=0,
            taught_pose_id=None,
            allows_overhang=request.allows_overhang or request.taught_pose_id is not None,
            label="",
            score=0.0,
        ),
        reference_index,
        target_index,
        context.is_target_assembly,
        held_index,
        T_tcp_held,
        None if push_goal_m is None else transform_points(T_reference_base, push_goal_m),
        bool(starts_at_tcp),
        outcome,
        None if request.q is None else robot,
    )


def _choose_objects(context: StepContext) -> tuple[ObjectState | None, ObjectState | None, Array | None]:
    """Return the target and the reference of a motion, and the goal of a push toward another object."""
    motion = context.motion
    request = motion.request
    primitive = get_primitive(request.primitive_name)
    target = context.target
    if not primitive.has_editable_pose:
        return target, None, None
    if target and request.primitive_name == "push":
        T_motion = compute_target_motion(request)
        assert T_motion is not None
        goal_m = transform_points(T_motion, target[1].T_base_object[:3, 3])
        destinations = [state for state in context.objects if state[0] is not target[0]]
        if destination := find_nearest_object(destinations, goal_m, _PUSH_GOAL_REACH_M):
            return target, destination, goal_m
    if target:
        return target, target, None
    position_m = request.T_base_tcp[:3, 3]
    if motion.is_waypoint or request.primitive_name == "pull":
        return None, find_nearest_object(context.objects, position_m, _WAYPOINT_REACH_M), None

    held = context.held
    other_objects = [state for state in context.objects if not (held and state[0] is held[0])]
    touching_points = position_m[None]
    is_put_back = False
    if held and motion.attached_before:
        touching_points = transform_points(compute_carry(motion), get_view_points(held[1]))
        position_m = touching_points[touching_points[:, 2].argmin()]
        is_put_back = (
            compute_pose_error(request.T_base_tcp, motion.attached_before.T_base_tcp)[0]
            < _PUT_BACK_DISTANCE_M
        )
    target = next((state for state in other_objects if is_touching(state[1], touching_points)), None)
    if is_put_back:
        return target, held, None
    return target, target or find_nearest_object(other_objects, position_m, _PLACEMENT_REACH_M), None


def _name_step(motion: DemonstratedMotion, held_name: str | None, target_name: str | None) -> str:
    request = motion.request
    primitive = get_primitive(request.primitive_name)
    title = primitive.format_title(request)
    if motion.is_waypoint:
        name = "Waypoint"
    elif request.primitive_name == "gripper":
        name = "Close the gripper" if request.width_m == 0 else "Open the gripper"
    elif not primitive.has_editable_pose:
        name = title
    elif held_name and held_name != target_name:
        name = f"{title} {held_name}" + (f" at {target_name}" if target_name else "")
    else:
        name = f"{title} {target_name or ''}"
    return " ".join(name.split())[:MAX_NAME_CHARS]

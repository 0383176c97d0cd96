"""Edits of a routine. Each returns a new routine, and raises `InputError` if the result is invalid."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from backend.common.errors import InputError
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest
from backend.routines.builder import make_unique_name
from backend.routines.observed_scene import ObservedScene, is_same_position
from backend.routines.request_frames import compute_target_motion, scale_request, transform_request
from backend.routines.views import build_predicted_selection, compute_view_center, move_view
from backend.teaching.routine import (
    CELL_REFERENCE_NAME,
    MAX_NAME_CHARS,
    ObjectView,
    Routine,
    RoutineStep,
    StepOutcome,
    normalize_routine_name,
    replace_fields,
)


def get_step(routine: Routine, index: int) -> RoutineStep:
    """Return the step at `index`."""
    if not 0 <= index < len(routine.steps):
        raise InputError(f"The routine has no step {index + 1}.")
    return routine.steps[index]


def replace_step(routine: Routine, index: int, *new_steps: RoutineStep) -> Routine:
    """Replace the step at `index` with any number of steps."""
    get_step(routine, index)
    return _set_steps(routine, (*routine.steps[:index], *new_steps, *routine.steps[index + 1 :]))


def move_step(routine: Routine, index: int, new_index: int) -> Routine:
    """Move the step at `index`, so that it has `new_index`."""
    get_step(routine, new_index)
    steps = list(routine.steps)
    steps.remove(step := get_step(routine, index))
    steps.insert(new_index, step)
    return _set_steps(routine, steps)


def rename_object(routine: Routine, name: str, new_name: str) -> Routine:
    """Rename an object, also where the name of a step that uses it contains it."""
    other_names = [CELL_REFERENCE_NAME, *(other for other in routine.object_names if other != name)]
    if normalize_routine_name(new_name) in map(normalize_routine_name, other_names):
        raise InputError(f"The name {new_name!r} is already used in this routine.")
    views = [
        replace_fields(view, object_name=new_name) if view.object_name == name else view
        for view in routine.views
    ]
    # The longest name matches first, so that renaming "red object" leaves "red object 2" unchanged.
    pattern = "|".join(map(re.escape, sorted(routine.object_names, key=len, reverse=True)))

    def rename_step(step: RoutineStep) -> RoutineStep:
        text = re.sub(
            rf"(?<!\w)(?:{pattern})(?!\w)",
            lambda match: new_name if match[0] == name else match[0],
            step.name,
        )
        return replace_fields(step, name=text[:MAX_NAME_CHARS])

    steps = [
        rename_step(step) if name in map(routine.find_object_name, step.view_indices) else step
        for step in routine.steps
    ]
    return replace_fields(routine, views=tuple(views), steps=tuple(steps))


def get_view_at_step(routine: Routine, object_name: str, index: int) -> ObjectView:
    """Return the view of an object as the demonstration had it at step `index`."""
    uses = [
        (step_index, view_index)
        for step_index, step in enumerate(routine.steps)
        for view_index in step.view_indices
        if routine.views[view_index].object_name == object_name
    ]
    if not uses:
        raise InputError(f"The routine has no object {object_name!r}.")
    step_index, view_index = next((use for use in uses if use[0] >= index), uses[-1])
    view = routine.views[view_index]
    step = routine.steps[step_index]
    if step_index >= index:
        return view
    if view_index == step.held_index and step.outcome.T_base_released is not None:
        return move_view(view, step.outcome.T_base_released @ invert_transform(view.T_base_object))
    T_motion = compute_target_motion(step.request, step.outcome)
    if view_index == step.reference_index == step.target_index and T_motion is not None:
        return move_view(view, view.T_base_object @ T_motion @ invert_transform(view.T_base_object))
    return view


def set_reference(routine: Routine, index: int, view: ObjectView | None, T_new_old: Array) -> Routine:
    """Store a step relative to `view`, or to the cell if that is None.

    `T_new_old` is the pose of the old reference in the new one, so the step's pose is unchanged.
    """
    step = get_step(routine, index)
    if step.starts_at_tcp and step.reference_index is None:
        raise InputError(f"Step {index + 1} has no pose of its own, so it has no reference.")
    routine, view_index = _add_view(routine, view)
    push_goal_m = None if step.push_goal_m is None else transform_points(T_new_old, step.push_goal_m)
    request = transform_request(step.request, T_new_old)
    if step.request.primitive_name == "push" and step.target_index is not None:
        if routine.find_object_name(view_index) == routine.find_object_name(step.target_index):
            push_goal_m = None
        elif push_goal_m is None and (T_motion := compute_target_motion(step.request)) is not None:
            push_goal_m = transform_points(T_new_old, T_motion[:3, 3])
    return replace_step(
        routine, index, replace(step, request=request, reference_index=view_index, push_goal_m=push_goal_m)
    )


def set_target(routine: Routine, index: int, view: ObjectView) -> Routine:
    """Make a step act on the object of `view`. A pose relative to the old target moves to the new one."""
    step = get_step(routine, index)
    if step.target_index is None:
        raise InputError(f"Step {index + 1} touches no object. Change its reference instead.")
    routine, view_index = _add_view(routine, view)
    outcome = StepOutcome(is_holding=step.outcome.is_holding, has_contact=step.outcome.has_contact)
    new_step = replace(step, target_index=view_index, outcome=outcome)
    if step.reference_index == step.target_index:
        old_view = routine.views[step.target_index]
        scale = view.template.extent_m / old_view.template.extent_m.clip(0.001)
        request = scale_request(step.request, scale)
        if request.contact_width_m is not None:
            request = replace(
                request,
                contact_width_m=None if step.outcome.is_holding else request.contact_width_m,
                width_m=None,
            )
        name = step.name.replace(old_view.object_name, view.object_name)[:MAX_NAME_CHARS]
        new_step = replace(new_step, name=name, request=request, reference_index=view_index)
    later_steps = [
        replace(
            later,
            held_index=view_index,
            outcome=replace(later.outcome, T_base_released=None, T_goal_released=None),
        )
        if later.held_index == step.target_index
        else later
        for later in routine.steps[index + 1 :]
    ]
    return _set_steps(routine, (*routine.steps[:index], new_step, *later_steps))


def apply_card_edit(step: RoutineStep, original: MotionRequest, edited: MotionRequest) -> RoutineStep:
    """Return `step` with the changes from `original` to `edited`, which are in its reference frame."""
    changes = {
        name: getattr(edited, name)
        for name in ("width_m", "grip_force_n", "contact_force_n", "drop_height_m", "allows_overhang")
        if getattr(edited, name) != getattr(original, name)
    }
    step = replace(step, request=replace(step.request, **changes))
    if np.allclose(edited.T_base_tcp, original.T_base_tcp) or step.starts_at_tcp:
        return step
    if step.push_goal_m is not None:
        return replace(step, push_goal_m=step.push_goal_m + (edited.T_base_tcp - original.T_base_tcp)[:3, 3])
    request = replace(
        step.request, T_base_tcp=edited.T_base_tcp, rotation=edited.rotation, steps=edited.steps
    )
    return replace(step, request=request, outcome=replace(step.outcome, width_m=None, contact_error_m=None))


def insert_steps(routine: Routine, index: int, fragment: Routine) -> Routine:
    """Insert the steps of `fragment`, which may have been demonstrated on another layout, at `index`.

    An object of `fragment` that looks like one of `routine` becomes that object.
    """
    index = min(max(index, 0), len(routine.steps))
    names: dict[str, str] = {}
    transforms: dict[str, Array] = {}  # from the layout of `fragment` to that of `routine`
    for name in fragment.object_names:
        known_views = [view for view in routine.views if view.object_name not in names.values()]
        names[name], transforms[name] = _find_known_object(fragment.get_first_view(name), known_views) or (
            make_unique_name(name, [*routine.object_names, *names.values()]),
            np.eye(4),
        )
    views = [
        replace(
            view,
            object_name=names[view.object_name],
            T_base_object=transforms[view.object_name] @ view.T_base_object,
            # Earlier steps may have uncovered it.
            is_initial=view.is_initial and index == 0 and names[view.object_name] not in routine.object_names,
        )
        for view in fragment.views
    ]
    steps = []
    for step in fragment.steps:
        if (
            held_name := fragment.find_object_name(step.held_index)
        ) and step.outcome.T_base_released is not None:
            outcome = replace(
                step.outcome, T_base_released=transforms[held_name] @ step.outcome.T_base_released
            )
            step = replace(step, outcome=outcome)
        if (target_name := fragment.find_object_name(step.target_index)) is not None:
            step = replace(step, name=step.name.replace(target_name, names[target_name])[:MAX_NAME_CHARS])
        steps.append(_renumber_views(step, lambda view_index: view_index + len(routine.views)))
    routine = replace_fields(
        routine,
        version=fragment.version,
        views=(*routine.views, *views),
        fingerprint=routine.fingerprint if routine.steps else fragment.fingerprint,
    )
    return _set_steps(routine, (*routine.steps[:index], *steps, *routine.steps[index:]))


def _find_known_object(view: ObjectView, known_views: Sequence[ObjectView]) -> tuple[str, Array] | None:
    """Return the name of the nearest known object that looks like `view`, and the transform onto it."""
    scene = ObservedScene([build_predicted_selection(view, view.T_base_object, "")], ())
    center_m = compute_view_center(view, view.T_base_object)
    known_centers_m = {known: compute_view_center(known, known.T_base_object) for known in known_views}
    for known_view in sorted(known_views, key=lambda known: math.dist(known_centers_m[known], center_m)):
        if view.shape_name is not None or known_view.shape_name is not None:
            poses = [view.T_base_object] * (view.shape_name == known_view.shape_name)
        elif view.had_duplicates and not is_same_position(known_centers_m[known_view], center_m):
            continue
        else:
            poses = [match.poses[0] for match in scene.search_view(known_view)]
        if poses:
            return known_view.object_name, known_view.T_base_object @ invert_transform(poses[0])
    return None


def _add_view(routine: Routine, view: ObjectView | None) -> tuple[Routine, int | None]:
    if view is None:
        return routine, None
    if view not in routine.views:
        routine = replace_fields(routine, views=(*routine.views, view))
    return routine, routine.views.index(view)


def _renumber_views(step: RoutineStep, get_new_index: Callable[[int], int]) -> RoutineStep:
    reference_index, target_index, held_index = (
        None if index is None else get_new_index(index)
        for index in (step.reference_index, step.target_index, step.held_index)
    )
    return replace(step, reference_index=reference_index, target_index=target_index, held_index=held_index)


def _set_steps(routine: Routine, steps: Iterable[RoutineStep]) -> Routine:
    """Return `routine` with `steps`, and without the views that they no longer need."""
    steps = list(steps)
    used_indices = {index for step in steps for index in step.view_indices}
    used_names = {routine.views[index].object_name for index in used_indices}
    indices = [
        index
        for index, view in enumerate(routine.views)
        if index in used_indices or (view.is_initial and view.object_name in used_names)
    ]
    return replace_fields(
        routine,
        steps=tuple(_renumber_views(step, indices.index) for step in steps),
        views=tuple(routine.views[index] for index in indices),
    )

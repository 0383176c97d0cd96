"""Identifies the objects of a demonstration, and follows each through its motions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from backend.common.geometry import invert_transform
from backend.common.serialization import Array
from backend.devices.sensor_data import Observation
from backend.domain.proposal import MotionRequest
from backend.domain.selection import Selection
from backend.events.bus import EventBus
from backend.perception.objects.association import SurfaceSample, compute_near_mask, find_overlap
from backend.perception.objects.exposed_support import replace_bottom
from backend.perception.objects.handles import has_handle_size
from backend.planning.hinge_fit import MAX_KNOB_RADIUS_M
from backend.planning.pose_paths import compute_hinge_radius
from backend.robot.model import RobotModel
from backend.routines.demonstration import DemonstratedMotion, DemonstrationLog
from backend.routines.object_parts import complete_lifted_object, has_other_parts
from backend.routines.pose_refinement import refine_view_pose
from backend.routines.request_frames import compute_target_motion
from backend.routines.step_frames import find_grip_pose, restore_grip_height
from backend.routines.views import add_context, build_view, get_view_points, is_same_height, move_view
from backend.teaching.object_template import has_similar_size
from backend.teaching.routine import (
    MAX_NAME_CHARS,
    ObjectView,
)
from backend.world.model import WorldModel

BYSTANDER_REACH_M = 0.04  # to an object that no step touches, which the routine then needs
_MIN_KNOWN_OVERLAP = 0.4  # of a known object's surface, for a new measurement of the same object
_MIN_NEW_OVERLAP = 0.6  # of the new measurement's surface; either suffices
_MIN_PART_OVERLAP = 0.5  # of a listed object that is part of a lifted one
_MAX_FLAT_HEIGHT_M = 0.008
_MIN_ROUNDNESS = 0.85
_MIN_CAVITY_DEPTH_M = 0.01


@dataclass(eq=False)
class TrackedObject:
    """An object of the demonstration, with its view at the present step."""

    view: ObjectView
    initial_view: ObjectView | None
    noun: str
    is_touched: bool = False


type ObjectState = tuple[TrackedObject, ObjectView]


@dataclass(frozen=True)
class StepContext:
    """The objects of one motion, as they were when it started."""

    motion: DemonstratedMotion
    target: ObjectState | None
    is_target_assembly: bool
    held: ObjectState | None
    objects: list[ObjectState]


def describe_object(selection: Selection) -> str:
    """Return a default name for an object, such as "red cylinder"."""
    measurements = selection.measurements
    if selection.shape:
        return " ".join(selection.shape.name.split())[:MAX_NAME_CHARS] or "drawn shape"
    if measurements.cavity_depth_m > _MIN_CAVITY_DEPTH_M:
        noun = "container"
    elif measurements.extent_m[2] < _MAX_FLAT_HEIGHT_M:
        noun = "sheet"
    else:
        noun = "cylinder" if measurements.roundness > _MIN_ROUNDNESS else "object"
    return f"{measurements.color_name} {noun}"


def _list_objects(
    robot: RobotModel, observation: Observation, motion: DemonstratedMotion
) -> Sequence[Selection]:
    """Segment `observation`, which precedes `motion`."""
    world_model = WorldModel(robot, EventBus(lambda: 0.0), None)
    world_model.set_attached_object(motion.attached_before)
    world_model.set_observation(observation)
    return world_model.list_objects() if world_model.has_depth else ()


def _complete_grasped_object(
    robot: RobotModel, selection: Selection, motion: DemonstratedMotion
) -> Selection:
    """Return `selection` with the parts and the bottom that its lift in `motion` has revealed."""
    lifted_selection = motion.attached_after.selection if motion.attached_after else None
    if lifted_selection is None or selection.shape or (observation := motion.observation_before) is None:
        return selection
    if has_other_parts(selection, lifted_selection):
        objects = _list_objects(robot, observation, motion)
        selection = complete_lifted_object(selection, lifted_selection, objects, observation.frames)
    bottom_z_m = max(lifted_selection.measurements.support_z_m, robot.cell.table_z_m)
    return replace(selection, measurements=replace_bottom(selection.measurements, bottom_z_m))


def _create_initial_objects(selections: Sequence[Selection]) -> list[TrackedObject]:
    views = [build_view(selection, describe_object(selection)) for selection in selections]
    tracked_objects = []
    for view in views:
        other_views = [other for other in views if other is not view]
        had_duplicates = any(
            other.template.color_name == view.template.color_name
            and has_similar_size(view.template.extent_m, other.template.extent_m)
            for other in other_views
        )
        initial_view = replace(add_context(view, other_views), is_initial=True, had_duplicates=had_duplicates)
        tracked_objects.append(TrackedObject(initial_view, initial_view, view.object_name))
    return tracked_objects


def track_objects(log: DemonstrationLog) -> list[StepContext]:
    """Follow each object through the motions of `log`, and return the state of all of them before each."""
    initial_objects: Sequence[Selection] | None = log.initial_objects
    if initial_objects is None and log.initial_observation:
        initial_objects = _list_objects(log.robot, log.initial_observation, log.motions[0])
    objects = _create_initial_objects(initial_objects or ())

    def measure_object_again(
        selection: Selection, tracked_object: TrackedObject | None, observation: Observation | None = None
    ) -> TrackedObject:
        """Give the object the view of `selection`, whose pose is refined on `observation`."""
        view = build_view(
            selection,
            describe_object(selection),
            [other.view for other in objects if other is not tracked_object],
        )
        view = replace(
            view, is_on_table=is_same_height(selection.measurements.support_z_m, log.robot.cell.table_z_m)
        )
        if observation and (T_refined := refine_view_pose(view, observation.frames)) is not None:
            view = replace(view, T_base_object=T_refined, is_refined=True)
        if tracked_object is None:
            objects.append(tracked_object := TrackedObject(view, None, view.object_name))
        tracked_object.view = view
        tracked_object.is_touched = True
        return tracked_object

    def measure_grasped_object(selection: Selection, motion: DemonstratedMotion) -> TrackedObject:
        """Measure the whole object that `motion` lifts, and forget its parts that were listed apart."""
        tracked_object = _find_same_object(selection, objects)
        body = _complete_grasped_object(log.robot, selection, motion)
        if len(body.points) == len(selection.points):
            return measure_object_again(body, tracked_object, motion.observation_before)
        objects[:] = [
            other
            for other in objects
            if other is tracked_object
            or other.is_touched
            or compute_near_mask(get_view_points(other.view), body.points).mean() < _MIN_PART_OVERLAP
        ]
        is_unmoved = tracked_object is not None and tracked_object.view is tracked_object.initial_view
        tracked_object = measure_object_again(body, tracked_object, motion.observation_before)
        if is_unmoved and (initial_view := tracked_object.initial_view):
            tracked_object.initial_view = replace(
                tracked_object.view, is_initial=True, had_duplicates=initial_view.had_duplicates
            )
        return tracked_object

    contexts = []
    held: ObjectState | None = None
    T_base_grip = None
    for motion in log.motions:
        if motion.attached_before:
            motion = replace(motion, attached_before=restore_grip_height(motion.attached_before, T_base_grip))
        else:
            T_base_grip = find_grip_pose(motion.request, motion.T_base_reached)
        held_selection = motion.attached_before.selection if motion.attached_before else None
        if held_selection is None:
            held = None
        elif held is None:
            held_object = measure_object_again(held_selection, _find_same_object(held_selection, objects))
            held = held_object, held_object.view
        selection = motion.target if motion.target and not motion.target.is_surface else None
        if selection is None and motion.attached_after and not motion.attached_before:
            selection = motion.attached_after.selection
        assembly_noun = _find_assembly_noun(motion.request, selection)
        target = None
        if held and selection and held_selection and selection.id == held_selection.id and not assembly_noun:
            target = held
        elif selection and motion.attached_after and not (motion.attached_before or assembly_noun):
            target_object = measure_grasped_object(selection, motion)
            target = target_object, target_object.view
        elif selection:
            is_carried = held and motion.attached_before and not motion.attached_before.is_supported
            candidates = [other for other in objects if not (held and is_carried and other is held[0])]
            # An assembly is identified by the part that the fingers touch, such as a handle.
            touched_state = assembly_noun and find_nearest_object(
                [(other, other.view) for other in candidates],
                motion.request.T_base_tcp[:3, 3],
                BYSTANDER_REACH_M,
            )
            target_object = measure_object_again(
                selection,
                touched_state[0] if touched_state else _find_same_object(selection, candidates),
                None if assembly_noun else motion.observation_before,
            )
            target = target_object, target_object.view
            if assembly_noun:
                target_object.noun = f"{target_object.noun.partition(' ')[0]} {assembly_noun}"
        states = [(tracked_object, tracked_object.view) for tracked_object in objects]
        contexts.append(StepContext(motion, target, assembly_noun is not None, held, states))

        if held and motion.is_release:
            held[0].view = move_view(held[1], compute_carry(motion))
        if target and (T_motion := compute_target_motion(motion.request, motion.outcome)) is not None:
            target[0].view = move_view(target[1], T_motion)
        held = None if motion.attached_after is None else held if motion.attached_before else target
    return contexts


def compute_carry(motion: DemonstratedMotion) -> Array:
    """Return how the attached object has moved from its grasp to the pose that `motion` reached."""
    assert motion.attached_before is not None
    return motion.T_base_reached @ invert_transform(motion.attached_before.T_base_tcp)


def _find_same_object(selection: Selection, objects: Sequence[TrackedObject]) -> TrackedObject | None:
    """Return the object that shares the most surface with `selection`, or None."""
    surface = SurfaceSample.from_points(selection.points, selection.colors)
    shared_areas = {}
    for tracked_object in objects:
        view = tracked_object.view
        overlap = find_overlap(
            surface, SurfaceSample.from_points(get_view_points(view), view.template.colors)
        )
        if (
            overlap
            and overlap.has_same_color
            and (overlap.known_fraction > _MIN_KNOWN_OVERLAP or overlap.new_fraction > _MIN_NEW_OVERLAP)
        ):
            shared_areas[tracked_object] = overlap.new_fraction
    return max(shared_areas, key=shared_areas.__getitem__, default=None)


def _find_assembly_noun(request: MotionRequest, selection: Selection | None) -> str | None:
    """Return "drawer" or "door" if `selection` was assembled from a handle and what it moves."""
    if selection is None:
        return None
    if request.primitive_name == "slide":
        return "drawer"
    if request.primitive_name == "rotate" and request.rotation and not has_handle_size(selection.points):
        radius_m = compute_hinge_radius(np.zeros(3), request.rotation.offset_m, request.rotation.axis)
        return "door" if radius_m > MAX_KNOB_RADIUS_M else None
    return None


def find_nearest_object(
    states: Sequence[ObjectState], position_m: Array, reach_m: float
) -> ObjectState | None:
    """Return the object nearest to `position_m`. One that no step touches must be much nearer."""
    distances_m = [np.linalg.norm(get_view_points(view) - position_m, axis=1).min() for _, view in states]
    return next(
        (
            states[index]
            for index in np.argsort(distances_m)
            if distances_m[index] < (reach_m if states[index][0].is_touched else BYSTANDER_REACH_M)
        ),
        None,
    )

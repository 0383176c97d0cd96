"""Routines: demonstrated sequences of motion requests, each stored in the frame of an object."""

import functools
import hashlib
import math
import unicodedata
from collections.abc import Iterable
from dataclasses import field, replace
from typing import Any, Literal

import numpy as np

from backend.common.errors import InputError, Refusal
from backend.common.geometry import R_DOWN, compute_rpy, invert_transform
from backend.common.serialization import Array, to_digest_json, value_type
from backend.domain.proposal import MotionRequest
from backend.robot.identity import VERSION_1_ROBOT, RobotIdentity, check_stored_joints
from backend.robot.model import RobotModel
from backend.teaching.object_template import ObjectTemplate
from backend.teaching.taught_pose import HardwareFingerprint

MAX_STEP_COUNT = 100
MAX_VIEW_COUNT = 200
MAX_NAME_CHARS = 80
MAX_DESCRIPTION_CHARS = 400
NORMAL_SCALE = 127  # normals are stored as int8
CELL_REFERENCE_NAME = "the cell"
_MAX_MAGNITUDE = 1000.0  # of any stored number, in SI units


@value_type
class ObjectView:
    """An object as it was measured at one moment of the demonstration."""

    object_name: str  # shared by all views of one object
    template: ObjectTemplate
    normals: Array  # (N, 3) int8, of the template's points, multiplied by `NORMAL_SCALE`
    T_base_object: Array  # in the demonstration's layout
    context: ObjectTemplate | None = (
        None  # the objects that it is mounted on or stands on, in the object frame
    )
    shape_name: str | None = None  # set for a drawn shape, which is found by this name
    is_initial: bool = False  # it was visible like this before the first step
    had_duplicates: bool = False  # the demonstration's layout had other objects with this appearance
    is_refined: bool = False  # the images confirmed `T_base_object` to about a pixel, so a run refines it too
    is_on_table: bool = False  # its height is known, unlike that of what a camera measures

    def __post_init__(self) -> None:
        _validate_text("object_name", self.object_name, MAX_NAME_CHARS, is_required=True)
        _validate_array("normals", self.normals, self.template.points.shape)
        _validate_transform("T_base_object", self.T_base_object)


@value_type
class StepOutcome:
    """What a step achieved in the demonstration. A field that is None is not compared."""

    is_holding: bool | None = None  # set only if the step changed it
    width_m: float | None = None  # of the grip
    mass_kg: float | None = None
    has_contact: bool | None = None
    contact_error_m: float | None = None  # between the contact and the requested pose
    peak_force_n: float | None = None  # for display
    travel_m: float | None = None
    angle_rad: float | None = None
    depth_m: float | None = None
    coverage: float | None = None
    has_end_stop: bool | None = None
    T_base_released: Array | None = None  # pose of the held view at its release
    stays_in_position: bool | None = None  # depth showed the released object where it was released
    T_goal_released: Array | None = None  # its measured pose afterwards, relative to the step's goal pose

    def __post_init__(self) -> None:
        _validate_transform("T_base_released", self.T_base_released)
        _validate_transform("T_goal_released", self.T_goal_released)
        _validate_floats(self)


@value_type
class RoutineStep:
    """One motion. The poses and directions of `request` are in the frame of its reference."""

    name: str
    request: MotionRequest
    reference_index: int | None = None  # this and the other indices are of `Routine.views`; None: the base
    target_index: int | None = None  # the object that the motion touches
    is_target_assembly: bool = False  # a drawer or a door: all that lies in the bounding box of its view
    held_index: int | None = None  # the object in the gripper, as it was viewed before its grasp
    T_tcp_held: Array | None = None
    push_goal_m: Array | None = None  # (3,) where a pushed object's center ends, in the reference frame
    starts_at_tcp: bool = False  # the goal pose is wherever the previous step has left the TCP
    outcome: StepOutcome = field(default_factory=StepOutcome)
    robot: RobotIdentity | None = None  # of `request.q`; None in version 1

    def __post_init__(self) -> None:
        _validate_text("name", self.name, MAX_NAME_CHARS, is_required=True)
        _validate_transform("T_tcp_held", self.T_tcp_held)
        _validate_array("push_goal_m", self.push_goal_m, (3,))
        _validate_request(self.request, self.robot)
        if (self.held_index is None) != (self.T_tcp_held is None):
            raise ValueError("held_index and T_tcp_held must be given together")
        if self.push_goal_m is not None and self.target_index is None:
            raise ValueError("push_goal_m needs target_index")

    @property
    def view_indices(self) -> list[int]:
        """The indices of the views that this step uses."""
        indices = self.reference_index, self.target_index, self.held_index
        return [index for index in indices if index is not None]

    def check_robot(self, robot: RobotModel) -> Refusal | None:
        """Refuse a step whose joint angles were demonstrated on another arm or gripper."""
        if self.request.q is None:
            return None
        advice = "Delete that step, or replace it with a move of this robot."
        return check_stored_joints(robot, self.robot, f"The step {self.name!r}", advice)


@value_type
class Routine:
    """A named sequence of steps, with the views by which its objects are recognized."""

    version: Literal[1, 2]  # has no default, so that every file states it; 2 adds the robots
    name: str
    description: str
    steps: tuple[RoutineStep, ...]
    views: tuple[ObjectView, ...]
    fingerprint: HardwareFingerprint

    def __post_init__(self) -> None:
        _validate_text("name", self.name, MAX_NAME_CHARS)
        _validate_text("description", self.description, MAX_DESCRIPTION_CHARS)
        if len(self.steps) > MAX_STEP_COUNT or len(self.views) > MAX_VIEW_COUNT:
            raise ValueError(
                f"a routine has at most {MAX_STEP_COUNT} steps and {MAX_VIEW_COUNT} views, "
                f"got {len(self.steps)} and {len(self.views)}"
            )
        for step_number, step in enumerate(self.steps, 1):
            for index in step.view_indices:
                if not 0 <= index < len(self.views):
                    raise ValueError(f"step {step_number} refers to view {index}, which does not exist")

    @functools.cached_property
    def object_names(self) -> list[str]:
        """The names of the objects that the steps use, in order of first use."""
        indices = (index for step in self.steps for index in step.view_indices)
        return list(dict.fromkeys(self.views[index].object_name for index in indices))

    def find_object_name(self, view_index: int | None) -> str | None:
        """Return the name of the object of a view, or None if `view_index` is None."""
        return None if view_index is None else self.views[view_index].object_name

    def get_first_view(self, object_name: str) -> ObjectView:
        """Return the initial view of an object, or else its earliest."""
        views = [view for view in self.views if view.object_name == object_name]
        return next((view for view in views if view.is_initial), views[0])


def replace_fields[T: (Routine, RoutineStep, ObjectView)](item: T, **fields: Any) -> T:
    """Return `item` with `fields` replaced, and normalized whitespace. Raise `InputError` if invalid."""
    fields = {
        name: " ".join(value.split()) if isinstance(value, str) else value for name, value in fields.items()
    }
    try:
        return replace(item, **fields)
    except ValueError as error:
        raise InputError(f"The routine is unchanged: {error}.") from error


def normalize_routine_name(text: str) -> str:
    """Return the key by which names and descriptions are compared: no case, spacing or final period."""
    return " ".join(text.casefold().split()).rstrip(".!")


def find_routine(routines: Iterable[Routine], name: str) -> Routine | None:
    """Return the routine called `name`, or None."""
    key = normalize_routine_name(name)
    return next((routine for routine in routines if normalize_routine_name(routine.name) == key), None)


def format_step_parameters(routine: Routine, step: RoutineStep) -> str:
    """Format the primitive, the pose and the forces of `step` on one line."""
    request = step.request
    x, y, z = request.T_base_tcp[:3, 3] * 1000
    roll, pitch, yaw = map(math.degrees, compute_rpy(request.T_base_tcp[:3, :3] @ R_DOWN.T))
    reference_name = routine.find_object_name(step.reference_index) or CELL_REFERENCE_NAME
    parts = [
        f"{request.primitive_name} at ({x:z.1f}, {y:z.1f}, {z:z.1f}) mm, "
        f"({roll:z.1f}, {pitch:z.1f}, {yaw:z.1f})° from {reference_name}"
    ]
    if target_name := routine.find_object_name(step.target_index):
        parts.append(f"acts on {target_name}")
    if request.width_m is not None:
        parts.append(f"width {request.width_m * 1000:.0f} mm")
    parts.append(f"grip {request.grip_force_n:g} N, contact {request.contact_force_n:g} N")
    if step.outcome.peak_force_n is not None:
        parts.append(f"demonstrated peak {step.outcome.peak_force_n:.0f} N")
    return ", ".join(parts)


def compute_routine_digest(routine: Routine) -> str:
    """Return the SHA-256 of the contents of `routine`."""
    return hashlib.sha256(to_digest_json(routine)).hexdigest()


def format_routine_lines(routine: Routine) -> list[str]:
    """Format `routine` for a diff. The digest in the first line reveals changes that no other line shows."""
    digest = compute_routine_digest(routine)[:12]
    title = f"[routine {digest}] {routine.name}" + (f": {routine.description}" if routine.description else "")
    return [title, *(f"  {step.name}: {format_step_parameters(routine, step)}" for step in routine.steps)]


def _validate_text(field_name: str, text: str, max_length: int, is_required: bool = False) -> None:
    if len(text) > max_length:
        raise ValueError(f"{field_name} has {len(text)} characters, and the limit is {max_length}")
    if is_required and not text.strip():
        raise ValueError(f"{field_name} must not be empty")
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text):
        raise ValueError(f"{field_name} must be one line of printable text, got {text!r}")


def _validate_array(field_name: str, array: Array | None, shape: tuple[int, ...]) -> None:
    if array is None:
        return
    if array.shape != shape or array.dtype.kind not in "fiu":
        raise ValueError(f"{field_name} must be numbers of shape {shape}, got shape {array.shape}")
    if not (np.abs(array) < _MAX_MAGNITUDE).all():
        raise ValueError(f"{field_name} must be finite, and less than {_MAX_MAGNITUDE:g} in magnitude")


def _validate_floats(instance: object) -> None:
    for field_name, number in vars(instance).items():
        if isinstance(number, float):
            _validate_array(field_name, np.array(number), ())


def _validate_transform(field_name: str, T: Array | None) -> None:
    _validate_array(field_name, T, (4, 4))
    if T is not None and not (
        np.allclose(invert_transform(T) @ T, np.eye(4), atol=1e-4) and np.linalg.det(T) > 0
    ):
        raise ValueError(f"{field_name} must be a rigid 4×4 transform in meters")


def _validate_request(request: MotionRequest, robot: RobotIdentity | None) -> None:
    """Validate what a change of frame relies on. The planner validates the ranges."""
    if request.primitive_name == "envelope" or request.envelope is not None:
        raise ValueError("a step cannot be an envelope")
    _validate_floats(request)
    _validate_transform("T_base_tcp", request.T_base_tcp)
    _validate_array("direction", request.direction, (3,))
    if request.q is not None:
        _validate_array("q", request.q, ((robot or VERSION_1_ROBOT).joint_count,))
    if request.depth_range_m:
        _validate_array("depth_range_m", np.array(request.depth_range_m), (2,))
    if request.rotation:
        _validate_floats(request.rotation)
        _validate_array("rotation.offset_m", request.rotation.offset_m, (3,))
        _validate_array("rotation.axis", request.rotation.axis, (3,))
    for path_step in request.steps:
        _validate_floats(path_step)
        _validate_array("steps.offset_m", path_step.offset_m, (3,))
        _validate_array("steps.R_goal_tcp", path_step.R_goal_tcp, (3, 3))

"""Where the objects of a routine are now, relative to where they were in the demonstration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import invert_transform, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import Selection
from backend.routines.observed_scene import ObservedScene, ViewMatch, is_same_position, select_by_context
from backend.routines.pose_refinement import refine_view_pose
from backend.routines.request_frames import compute_yaw, make_yaw_transform
from backend.routines.views import build_view, compute_view_center, get_view_points, is_same_height, move_view
from backend.teaching.object_template import compute_object_pose
from backend.teaching.registration import match_template
from backend.teaching.routine import ObjectView

_MAX_ABSENT_FRACTION = 0.25  # with less evidence, an object that is not seen is occluded
_MIN_ROUNDNESS = 0.7
_ROUND_YAWS_RAD = np.radians(sorted(range(-150, 181, 30), key=abs))
_SQUARE_SYMMETRY_COUNT = 4
_MAX_HEIGHT_ERROR_M = 0.01
_SCALE_RANGE = (0.2, 5.0)
_MISSING_ADVICE = "Put it in view with the arm out of the way, or choose another object in its role."
_AMBIGUOUS_ADVICE = "Choose one of them for its role, or remove the others."


@dataclass(frozen=True, eq=False)
class ObjectLocation:
    """The present state of one object of a routine."""

    # From the demonstration's layout to the present one. A symmetric object has several; the first is used.
    transforms: Sequence[Array]
    selection: Selection | None  # its latest measurement
    scale: Array = field(default_factory=lambda: np.ones(3))
    substitute: ObjectView | None = None  # at its present pose, if the caller chose the object for this role
    is_adapted: bool = False  # the substitute differs from the demonstrated object
    has_other_shape: bool = False  # only the bounding boxes correspond

    @property
    def is_round(self) -> bool:
        """Whether the object has more symmetric poses than a square."""
        return len(self.transforms) > _SQUARE_SYMMETRY_COUNT


class RoutineLayout:
    """Locates and follows the objects of one run. Failures raise `RefusedError`."""

    def __init__(self) -> None:
        self.locations: dict[str, ObjectLocation] = {}

    def get_poses(self, view: ObjectView) -> list[Array]:
        """Return the present poses of a view whose object has been located."""
        return [T @ view.T_base_object for T in self.locations[view.object_name].transforms]

    def get_appearance(self, view: ObjectView) -> ObjectView:
        """Return the view of the object that plays the role of `view`, at its expected pose."""
        substitute = self.locations[view.object_name].substitute
        return substitute or replace(view, T_base_object=self.get_poses(view)[0])

    def assume_demonstrated_pose(self, view: ObjectView, T_layout: Array | None = None) -> None:
        """Assume that an object is where it was demonstrated, moved by `T_layout`. For previews only."""
        self.locations[view.object_name] = ObjectLocation([np.eye(4) if T_layout is None else T_layout], None)

    def assign_object(self, view: ObjectView, selection: Selection, scene: ObservedScene) -> None:
        """Make `selection` the object of `view`, whatever its color, size and shape."""
        if selection.is_surface:
            cause = f"{selection.id} is a surface, so it cannot be the {view.object_name}."
            raise make_refused_error(RefusalCode.NOT_AN_OBJECT, cause, "Choose an object.")
        match = next((match for match in scene.search_view(view) if match.selection.id == selection.id), None)
        template_matches = [] if match else match_template(view.template, selection)
        if match:
            scale = np.ones(3)
            poses = match.poses
        elif template_matches:
            scale = template_matches[0].scale
            poses = [
                match.T_base_object for match in template_matches if np.allclose(match.scale, scale, rtol=0.1)
            ]
        else:
            scale = (selection.measurements.extent_m / view.template.extent_m.clip(0.001)).clip(*_SCALE_RANGE)
            poses = _list_box_poses(view, selection)
        transforms = sorted(
            (T @ invert_transform(view.T_base_object) for T in poses), key=lambda T: abs(compute_yaw(T))
        )
        substitute = build_view(selection, view.object_name)
        self.locations[view.object_name] = ObjectLocation(
            transforms,
            selection,
            scale,
            substitute,
            is_adapted=match is None,
            has_other_shape=not (match or template_matches),
        )

    def locate_objects(self, views: Sequence[ObjectView], scene: ObservedScene) -> list[RefusedError]:
        """Search for the objects of `views` together, and return an error for each that is not located.

        Objects of one appearance take their roles in the demonstrated arrangement, if none is left over.
        """
        from scipy.optimize import linear_sum_assignment

        matches_by_view = {view: scene.search_view(view) for view in views}
        errors = []
        for view in sorted(views, key=lambda view: len(matches_by_view[view])):
            if view.object_name in self.locations:
                continue
            matches = self._narrow_matches(view, matches_by_view[view])
            rival_views = [
                other
                for other in views
                if other.object_name not in self.locations
                and _are_same_objects(matches, self._narrow_matches(other, matches_by_view[other]))
            ]
            if len(matches) == len(rival_views) > 1:
                distances_m = [[_compute_shift(other, match) for match in matches] for other in rival_views]
                center_m = matches[linear_sum_assignment(distances_m)[1][rival_views.index(view)]].center_m
                matches = [match for match in matches if match.center_m is center_m]
            if len(matches) == 1:
                self._store_match(view, matches[0])
            else:
                errors.append(_build_search_error(view, matches))
        return errors

    def update_object(self, view: ObjectView, scene: ObservedScene, T_hint: Array | None = None) -> None:
        """Locate the object of `view` in `scene`: where it is expected, or else anywhere.

        `T_hint` is the transform of another object, with which one that is not yet located may have moved.
        """
        location = self.locations.get(view.object_name)
        if location is None:
            match = None if T_hint is None else scene.refine_view(view, [T_hint @ view.T_base_object])
            self._store_match(view, match or self._search_object(view, scene))
            return
        appearance = self.get_appearance(view)
        expected_poses = [appearance.T_base_object] if location.substitute else self.get_poses(view)
        match = scene.refine_view(appearance, expected_poses)
        if match is None:
            if scene.compute_absent_fraction(appearance, appearance.T_base_object) < _MAX_ABSENT_FRACTION:
                selection = scene.find_selection(get_view_points(appearance))
                is_same = selection and location.selection and selection.id == location.selection.id
                self.locations[view.object_name] = (
                    replace(location, selection=selection) if is_same else location
                )
                return
            match = self._search_object(appearance, scene)
        if location.substitute is None:
            self._store_match(view, match)
            return
        T_correction = match.poses[0] @ invert_transform(appearance.T_base_object)
        self.locations[view.object_name] = replace(
            location,
            transforms=[T_correction @ T for T in location.transforms],
            selection=match.selection,
            substitute=move_view(location.substitute, T_correction),
        )

    def refine_object(self, view: ObjectView, frames: Sequence[RgbdFrame]) -> None:
        """Refine the poses of a located `view` on `frames`, if the demonstration's was."""
        location = self.locations[view.object_name]
        if location.substitute or not view.is_refined:
            return
        poses = self.get_poses(view)
        table_z_m = view.T_base_object[2, 3]
        support_z_m = location.selection.measurements.support_z_m if location.selection else math.inf
        # An object on another can have the table as its measured support, if the two are one segment.
        is_on_table = (
            view.is_on_table
            and is_same_height(support_z_m, table_z_m)
            and abs(poses[0][2, 3] - table_z_m) < _MAX_HEIGHT_ERROR_M
        )
        if is_on_table:
            poses = [make_transform((0, 0, table_z_m - T[2, 3])) @ T for T in poses]
        view = replace(view, is_on_table=is_on_table)
        for index, T in enumerate(poses):
            if index and location.is_round:  # any yaw fits, so only the center matters
                shift_m = compute_view_center(view, poses[0]) - compute_view_center(view, T)
                poses[index] = make_transform(shift_m) @ T
            elif (T_refined := refine_view_pose(replace(view, T_base_object=T), frames)) is not None:
                poses[index] = T_refined
        transforms = [T @ invert_transform(view.T_base_object) for T in poses]
        self.locations[view.object_name] = replace(location, transforms=transforms)

    def prefer_symmetry(self, object_name: str, index: int) -> None:
        """Make later steps try the symmetric pose at `index` first, since a step has used it."""
        location = self.locations[object_name]
        transforms = list(location.transforms)
        transforms.insert(0, transforms.pop(index))
        self.locations[object_name] = replace(location, transforms=transforms)

    def record_release(self, view: ObjectView, T_carry: Array, T_base_released: Array | None) -> None:
        """Follow an object that was carried by `T_carry`, and to `T_base_released` in the demonstration."""
        T_demonstrated = view.T_base_object if T_base_released is None else T_base_released
        center_m = compute_view_center(view, T_demonstrated)
        transforms = []
        for T_base_grasped in self.get_poses(view):
            T = T_carry @ T_base_grasped @ invert_transform(T_demonstrated)
            transforms.append(make_yaw_transform(compute_yaw(T), center_m, transform_points(T, center_m)))
        self.locations[view.object_name] = replace(self.locations[view.object_name], transforms=transforms)
        self.record_part_motion(view.object_name, T_carry)

    def record_part_motion(self, object_name: str, T_motion: Array) -> None:
        """Follow a substitute that has moved by `T_motion`. The routine's own later views show the rest."""
        location = self.locations[object_name]
        if location.substitute:
            self.locations[object_name] = replace(
                location, substitute=move_view(location.substitute, T_motion)
            )

    def _search_object(self, view: ObjectView, scene: ObservedScene) -> ViewMatch:
        matches = self._narrow_matches(view, scene.search_view(view))
        if len(matches) != 1:
            raise _build_search_error(view, matches)
        return matches[0]

    def _narrow_matches(self, view: ObjectView, matches: list[ViewMatch]) -> list[ViewMatch]:
        """Drop the objects that have another role, and those that the context or the color rules out."""
        other_ids = {
            location.selection.id
            for name, location in self.locations.items()
            if name != view.object_name and location.selection
        }
        # One segment can hold several objects, such as the handles of a cabinet.
        shared_ids = [match.selection.id for match in matches]
        matches = [
            match
            for match in matches
            if match.selection.id not in other_ids
            or shared_ids.count(match.selection.id) > 1
            or _is_part_of_segment(view, match)
        ]
        matches = [
            matches[index] for index in select_by_context([match.fit.context_fraction for match in matches])
        ]
        color_name = view.template.color_name
        matches = [
            match for match in matches if match.selection.measurements.color_name == color_name
        ] or matches
        if view.had_duplicates:  # only its position distinguished it in the demonstration
            center_m = compute_view_center(view, view.T_base_object)
            return [match for match in matches if is_same_position(match.center_m, center_m)] or matches
        return matches

    def _store_match(self, view: ObjectView, match: ViewMatch) -> None:
        transforms = [T @ invert_transform(view.T_base_object) for T in match.poses]
        self.locations[view.object_name] = ObjectLocation(transforms, match.selection)


def _is_part_of_segment(view: ObjectView, match: ViewMatch) -> bool:
    return bool(
        np.linalg.norm(match.selection.measurements.extent_m) > 1.3 * np.linalg.norm(view.template.extent_m)
    )


def _compute_shift(view: ObjectView, match: ViewMatch) -> float:
    """Return the squared distance of `match` from its demonstrated position, which preserves their order."""
    return math.dist(compute_view_center(view, view.T_base_object), match.center_m) ** 2


def _are_same_objects(matches: list[ViewMatch], other_matches: list[ViewMatch]) -> bool:
    return len(matches) == len(other_matches) and all(
        any(is_same_position(match.center_m, other.center_m) for other in other_matches) for match in matches
    )


def _list_box_poses(view: ObjectView, selection: Selection) -> list[Array]:
    """Return the poses at which the bounding box of `view` is parallel to that of `selection`."""
    T_base_box = compute_object_pose(selection)
    origin_m = T_base_box[:3, 3]
    if selection.measurements.roundness > _MIN_ROUNDNESS:
        demonstrated_origin_m = view.T_base_object[:3, 3]
        return [
            make_yaw_transform(yaw, demonstrated_origin_m, origin_m) @ view.T_base_object
            for yaw in _ROUND_YAWS_RAD
        ]
    return [make_yaw_transform(yaw, origin_m, origin_m) @ T_base_box for yaw in (0.0, math.pi)]


def _build_search_error(view: ObjectView, matches: list[ViewMatch]) -> RefusedError:
    if not matches:
        cause = f"The {view.object_name} is missing: no camera shows {view.template} of its shape."
        return make_refused_error(RefusalCode.OBJECT_MISSING, cause, _MISSING_ADVICE)
    positions = ", ".join(
        "{} at ({:z.0f}, {:z.0f}, {:z.0f}) mm".format(match.selection.id, *match.center_m * 1000)
        for match in matches
    )
    cause = f"The {view.object_name} is ambiguous: {len(matches)} objects look like it, {positions}."
    return make_refused_error(RefusalCode.OBJECT_AMBIGUOUS, cause, _AMBIGUOUS_ADVICE)

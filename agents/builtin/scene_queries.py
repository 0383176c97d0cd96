"""Finds the objects, positions and directions that a command refers to in the perceived scene."""

import itertools
import math
from dataclasses import replace

import numpy as np

from agents.builtin.instruction_parser import NounPhrase, ParsedCommand
from agents.builtin.script import PerceivedScene
from agents.builtin.vocabulary import TABLE_NOUN, PerceivedObject, find_matching_objects
from backend.common.serialization import Array

SUPPORT_TOLERANCE_MM = 4  # An object that is higher than expected by more than this rests on another.
ADJOINING_GAP_MM = 8

_OVERHANG_GAP_MM = 25  # Depth may miss the thin struts of a handle.
_MIN_OVERHANG_HEIGHT_MM = 20
_GRIPPER_CLEARANCES_MM = (70, 30)  # The second is for a crowded table.
_PREFERRED_REACH_RANGE_MM = (380, 640)


def match_phrase(objects: list[PerceivedObject], phrase: NounPhrase) -> list[PerceivedObject]:
    """Return the `objects` that match `phrase`, best match first."""
    return find_matching_objects(objects, phrase.color, phrase.noun, phrase.size)


def resolve_destination_color(destination: NounPhrase, moved_object: PerceivedObject) -> NounPhrase:
    """Return `destination`, with the color of `moved_object` if it is "of the same color"."""
    return replace(destination, color=moved_object.color) if destination.matches_object_color else destination


def is_same_object(first: PerceivedObject, second: PerceivedObject) -> bool:
    """Return whether two measurements have the same color, position and length."""
    return (
        first.color == second.color
        and math.dist(first.center_mm, second.center_mm) < 10
        and abs(first.length_mm - second.length_mm) < 15
    )


def find_candidate_objects(
    scene: PerceivedScene, command: ParsedCommand, destination: PerceivedObject | None
) -> list[PerceivedObject]:
    """Return the objects that `command` may refer to, best match first, excluding its destinations."""
    objects = scene.objects
    if command.destination_phrase.noun != TABLE_NOUN:
        destinations = match_phrase(objects, command.destination_phrase)
        if destination:
            destinations.sort(
                key=lambda candidate: float(np.linalg.norm(candidate.center_mm - destination.center_mm))
            )
        excluded_destinations = (
            destinations
            if command.destination_phrase.matches_object_color or command.object_phrase.matches_all
            else destinations[:1]
        )
        other_objects = [
            scene_object for scene_object in objects if scene_object not in excluded_destinations
        ]
        objects = (
            other_objects
            if command.object_phrase.matches_all or match_phrase(other_objects, command.object_phrase)
            else objects
        )
    return match_phrase(objects, command.object_phrase)


def find_parts(
    targets: list[PerceivedObject], objects: list[PerceivedObject], supports: list[PerceivedObject]
) -> list[PerceivedObject]:
    """Return the `objects` that adjoin `targets`, directly or through each other, but do not support them.

    One that is in the air, with none of `supports` under it, may be farther: only its neighbor can hold it.
    """

    def is_part(part: PerceivedObject, member: PerceivedObject) -> bool:
        is_overhanging = part.bottom_mm > member.bottom_mm + _MIN_OVERHANG_HEIGHT_MM and not any(
            support.compute_footprint_distance(part.center_mm) == 0 and not is_same_object(support, part)
            for support in supports
        )
        return (
            part.compute_footprint_gap(member) < (_OVERHANG_GAP_MM if is_overhanging else ADJOINING_GAP_MM)
            and part.top_mm > member.bottom_mm + SUPPORT_TOLERANCE_MM
        )

    assembly = list(targets)
    for member in assembly:  # Breadth-first search: the loop also visits the appended parts.
        assembly += [part for part in objects if part not in assembly and is_part(part, member)]
    return assembly[len(targets) :]


def find_free_position(
    scene: PerceivedScene, moved_object: PerceivedObject, failure_count: int
) -> Array | None:
    """Return the nearest table position with clearance for the object and the gripper.

    Each failed attempt selects a different position.
    """
    grid_offsets_mm = np.arange(-300, 301, 30)
    positions_mm = np.array(
        [
            (*moved_object.center_mm[:2] + offset_mm, 0)
            for offset_mm in itertools.product(grid_offsets_mm, grid_offsets_mm)
        ]
    )
    positions_mm[:, 2] = scene.table_height_mm or 0
    other_objects = [
        other_object for other_object in scene.objects if not is_same_object(other_object, moved_object)
    ]
    base_mm = min(
        (np.array(state.get("base_mm", (0, 0, 0)))[:2] for state in scene.arm_states.values()),
        key=lambda base_mm: float(np.linalg.norm(base_mm - moved_object.center_mm[:2])),
        default=np.zeros(2),
    )
    min_reach_mm, max_reach_mm = _PREFERRED_REACH_RANGE_MM
    reachable_positions = [
        position_mm
        for position_mm in sorted(
            positions_mm,
            key=lambda position_mm: float(np.linalg.norm(position_mm - moved_object.center_mm)),
        )
        if min_reach_mm < np.linalg.norm(position_mm[:2] - base_mm) < max_reach_mm
    ]
    free_positions = (
        position_mm
        for clearance_mm in _GRIPPER_CLEARANCES_MM
        for position_mm in reachable_positions
        if all(
            other_object.compute_footprint_distance(position_mm) > moved_object.width_mm / 2 + clearance_mm
            for other_object in other_objects
        )
    )
    return next(itertools.islice(free_positions, 8 * failure_count, None), None)


def compute_pull_direction(scene: PerceivedScene, handle: PerceivedObject) -> Array:
    """Return the outward face normal of the larger object that `handle` is mounted on."""
    larger_objects = [
        scene_object
        for scene_object in scene.objects
        if scene_object.length_mm * scene_object.width_mm > handle.length_mm * handle.width_mm
    ]
    parent_object = min(
        larger_objects,
        key=lambda scene_object: scene_object.compute_footprint_distance(handle.center_mm),
        default=None,
    )
    outward_offset = handle.center_mm - parent_object.center_mm if parent_object else -handle.center_mm
    face_normal = max(
        (parent_object or handle).footprint_axes, key=lambda axis: abs(axis @ handle.footprint_axes[1])
    )
    return face_normal * np.sign(face_normal @ outward_offset)

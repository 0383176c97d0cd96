"""Decides from measured objects whether a command is achieved, and whether anything else was disturbed."""

import math
from dataclasses import dataclass, field

from agents.builtin.instruction_parser import ParsedCommand
from agents.builtin.scene_queries import (
    ADJOINING_GAP_MM,
    SUPPORT_TOLERANCE_MM,
    find_candidate_objects,
    find_parts,
    match_phrase,
    resolve_destination_color,
)
from agents.builtin.script import PerceivedScene
from agents.builtin.vocabulary import (
    FURNITURE_NOUNS,
    TABLE_NOUN,
    PerceivedObject,
    can_roll,
    has_similar_color,
    has_spatial_relation,
    is_upright,
)
from agents.tools.scene_changes import REST_TOLERANCE_MM

_INSERTION_DEPTH_MM = 20
_MIN_ROLLING_RAD_S = 0.25
_MAX_REST_INTERVAL_S = 5
_HEIGHT_TOLERANCE_MM = 15
_MAX_DESTINATION_SHIFT_MM = 30
_STANDING_ASPECT_RATIO = 1.3
_MIN_ROD_LENGTH_MM = 100
_MIN_STANDING_HEIGHT_MM = 50


@dataclass
class PlacementProgress:
    """The state of one put command."""

    command: ParsedCommand
    destination: PerceivedObject | None = None  # As measured before the last move, which may occlude it.
    moved_objects: list[PerceivedObject] = field(default_factory=list)  # As measured before each grasp.
    regrasp_count: int = 0
    drop_height_mm: int | None = None  # Of the last release, if that was a requested drop.

    @property
    def must_stand(self) -> bool:
        """Whether the object must end upright: on request, or because it stood before it was moved."""
        command = self.command
        if command.requires_upright or command.requires_lying or self.drop_height_mm:
            return command.requires_upright
        if command.object_phrase.matches_all or not self.moved_objects:
            return False
        return self.moved_objects[0].height_mm > _STANDING_ASPECT_RATIO * self.moved_objects[0].length_mm

    def partition_objects(self, scene: PerceivedScene) -> tuple[list[PerceivedObject], list[PerceivedObject]]:
        """Return the command's objects that are at their destination, and the others, highest first."""
        objects = find_candidate_objects(scene, self.command, self.destination)
        if not self.command.object_phrase.matches_all:
            # Among similar objects, the one that was moved is in space that was free.
            if self.moved_objects and len(objects) > 1:
                objects = [
                    candidate for candidate in objects if candidate in scene.appeared_objects
                ] or objects
            objects = objects[:1]
        placed_objects = [candidate for candidate in objects if self._is_placed(scene, candidate)]
        unplaced_objects = [candidate for candidate in objects if candidate not in placed_objects]
        return placed_objects, sorted(unplaced_objects, key=lambda candidate: -candidate.top_mm)

    def may_be_rolling(self, scene_object: PerceivedObject) -> bool:
        """Return whether `scene_object` can roll, or could before it was moved. Motion distorts its shape."""
        return can_roll(scene_object) or (
            not is_upright(scene_object)
            and any(
                can_roll(moved) and has_similar_color(moved, scene_object) for moved in self.moved_objects
            )
        )

    def is_undone(self, scene: PerceivedScene) -> bool:
        """Return whether the object is seen away from its destination."""
        return bool(self.partition_objects(scene)[1])

    def _is_placed(self, scene: PerceivedScene, scene_object: PerceivedObject) -> bool:
        command = self.command
        if (command.requires_upright and not is_upright(scene_object)) or self._has_toppled(scene_object):
            return False
        if command.requires_lying and is_upright(scene_object):
            return False
        if command.destination_phrase.noun == TABLE_NOUN:
            table_height_mm = scene.table_height_mm or 0
            return scene_object.bottom_mm < table_height_mm + 10 and self._reaches_down_to(
                scene, scene_object, table_height_mm + SUPPORT_TOLERANCE_MM
            )
        phrase = resolve_destination_color(command.destination_phrase, scene_object)
        other_objects = [other_object for other_object in scene.objects if other_object is not scene_object]
        destinations = match_phrase(other_objects, phrase)[:1]
        # Contents do not occlude their container.
        if self.moved_objects and self.destination and not (destinations and command.relation == "in"):
            destinations += match_phrase([self.destination], phrase)
        return any(self._has_relation(scene, scene_object, destination) for destination in destinations)

    def _has_relation(
        self, scene: PerceivedScene, scene_object: PerceivedObject, destination: PerceivedObject
    ) -> bool:
        relation = self.command.relation
        if relation == "on" and self.command.destination_phrase.noun in FURNITURE_NOUNS:
            is_within_footprint = destination.compute_footprint_distance(scene_object.center_mm) == 0
            return (
                is_within_footprint and scene_object.bottom_mm > destination.bottom_mm + SUPPORT_TOLERANCE_MM
            )
        if not has_spatial_relation(scene_object, relation, destination):
            return False
        if relation == "in":
            cavity_depth_mm = (self.destination or destination).cavity_depth_mm
            is_inserted = is_upright(scene_object) and not self.command.object_phrase.matches_all
            min_depth_mm = _INSERTION_DEPTH_MM if is_inserted else SUPPORT_TOLERANCE_MM
            max_bottom_mm = destination.top_mm - min(min_depth_mm, cavity_depth_mm / 2)
            return not cavity_depth_mm or self._reaches_down_to(scene, scene_object, max_bottom_mm)
        return relation in ("on", "under") or self._reaches_down_to(
            scene, scene_object, destination.bottom_mm + SUPPORT_TOLERANCE_MM
        )

    def _has_toppled(self, scene_object: PerceivedObject) -> bool:
        # The height alone is no evidence, since a container hides the lower part of its contents.
        return (
            self.must_stand
            and bool(self.moved_objects)
            and scene_object.length_mm > max(scene_object.height_mm, 0.8 * self.moved_objects[0].height_mm)
        )

    def _reaches_down_to(
        self, scene: PerceivedScene, scene_object: PerceivedObject, max_bottom_mm: float
    ) -> bool:
        """Return whether the underside is below `max_bottom_mm`, given the height before the move.

        Depth does not show the underside, and the measured support misses a thin object beneath it.
        Return True if that height is unknown.
        """
        command = self.command
        moved_objects = self.moved_objects[:1]
        if command.object_phrase.matches_all:
            moved_objects = [moved for moved in self.moved_objects if has_similar_color(moved, scene_object)]
        if not moved_objects:
            return True
        if command.requires_lying or (command.requires_upright and not is_upright(self.moved_objects[0])):
            return True
        height_mm = max(_measure_height(scene, moved_object) for moved_object in moved_objects)
        if scene_object.height_mm > height_mm + _HEIGHT_TOLERANCE_MM:  # Its holder hid its lower part.
            height_mm = scene_object.height_mm
        return scene_object.top_mm - height_mm < max_bottom_mm


def _measure_height(scene: PerceivedScene, moved_object: PerceivedObject) -> float:
    """Return the height in millimeters of `moved_object`, from any support that its removal has exposed."""
    heights_mm = [
        moved_object.top_mm - support.top_mm
        for support in scene.objects
        if support.compute_footprint_distance(moved_object.center_mm) == 0
        and abs(support.top_mm - moved_object.bottom_mm) < 2 * SUPPORT_TOLERANCE_MM
    ]
    return max([moved_object.height_mm, *heights_mm])


def compute_rest_interval(rolling_objects: list[PerceivedObject]) -> int:
    """Return the seconds in which the thinnest of `rolling_objects` would visibly move if it still rolled."""
    radius_mm = min(min(rolling.height_mm, rolling.width_mm) for rolling in rolling_objects) / 2
    return min(math.ceil(REST_TOLERANCE_MM / (_MIN_ROLLING_RAD_S * max(radius_mm, 1))), _MAX_REST_INTERVAL_S)


def is_position_occupied(scene: PerceivedScene, earlier_object: PerceivedObject) -> bool:
    """Return whether an object of `scene` is where `earlier_object` was, and not only under it."""
    return any(
        scene_object.compute_footprint_distance(earlier_object.center_mm) <= REST_TOLERANCE_MM
        and scene_object.top_mm > earlier_object.bottom_mm + REST_TOLERANCE_MM
        for scene_object in scene.objects
    )


def _find_missing_objects(scene: PerceivedScene, commands: list[ParsedCommand]) -> list[PerceivedObject]:
    """Return the bystanders that stood in the first view and are not seen standing there now.

    Free space is weak evidence for a thin object, so it may have fallen without being listed as displaced.
    """
    targets = _find_targets(scene.initial_objects, commands)
    moved_objects = targets + find_parts(targets, scene.initial_objects, scene.initial_objects)
    return [
        initial_object
        for initial_object in scene.initial_objects
        if initial_object.height_mm
        > max(_STANDING_ASPECT_RATIO * initial_object.length_mm, _MIN_STANDING_HEIGHT_MM)
        and initial_object not in moved_objects
        and not any(
            scene_object.compute_footprint_gap(initial_object) < ADJOINING_GAP_MM
            and scene_object.top_mm > initial_object.top_mm - initial_object.height_mm / 4
            for scene_object in scene.objects + scene.displaced_objects
        )
    ]


def _find_new_objects(scene: PerceivedScene) -> list[PerceivedObject]:
    """Return the objects in formerly free space, and rods too thin for that test where no object was."""
    return [
        scene_object
        for scene_object in scene.objects
        if scene_object in scene.appeared_objects
        or (
            scene_object.length_mm > max(_MIN_ROD_LENGTH_MM, 5 * scene_object.width_mm)
            and all(
                scene_object.compute_footprint_distance(other.center_mm) > 0
                and other.compute_footprint_distance(scene_object.center_mm) > ADJOINING_GAP_MM
                for other in scene.initial_objects
            )
        )
    ]


def find_disturbances(scene: PerceivedScene, commands: list[ParsedCommand]) -> list[str]:
    """Return a sentence for each change since the first view that `commands` do not account for."""
    former_targets = _find_targets(scene.displaced_objects, commands)
    former_parts = find_parts(former_targets, scene.displaced_objects, scene.initial_objects)
    problems = []
    for former_object in scene.displaced_objects:
        if former_object in former_parts:
            is_expected = _is_payload_upright(scene, former_object, former_targets, commands)
        else:
            is_expected = former_object in former_targets or _is_shifted_destination(
                scene, former_object, commands
            )
        if not is_expected:
            problems.append(f"The {_format_object(former_object)} was displaced or has toppled.")
    problems += [
        f"I no longer see the {_format_object(missing_object)} standing."
        for missing_object in _find_missing_objects(scene, commands)
    ]
    new_objects = _find_new_objects(scene)
    targets = _find_targets(new_objects, commands)
    expected_objects = targets + find_parts(targets, new_objects, scene.objects)
    # An object too thin to be listed while it stood is only seen once it has fallen.
    return problems or [
        f"The {_format_object(scene_object)} was not there at the start, so something has fallen or moved."
        for scene_object in new_objects
        if scene_object not in expected_objects
        and not _is_destination(scene_object, commands)
        and not any(has_similar_color(part, scene_object) for part in former_targets + former_parts)
    ]


def _find_targets(objects: list[PerceivedObject], commands: list[ParsedCommand]) -> list[PerceivedObject]:
    targets: list[PerceivedObject] = []
    for command in commands:
        matching_objects = match_phrase(objects, command.object_phrase)
        if command.object_phrase.matches_all:
            targets += [
                candidate for candidate in matching_objects if not _is_destination(candidate, [command])
            ]
        else:
            targets += matching_objects[:1]
    return targets


def _is_payload_upright(
    scene: PerceivedScene,
    part: PerceivedObject,
    former_targets: list[PerceivedObject],
    commands: list[ParsedCommand],
) -> bool:
    """Return False if `part` stood on or next to a placed object, and is no longer seen standing."""
    if not is_upright(part) or any(command.verb != "put" or command.requires_lying for command in commands):
        return True
    # It may now be listed alone, or as one object with the target.
    expected_heights_mm = [part.height_mm, *(part.top_mm - target.bottom_mm for target in former_targets)]
    return any(
        abs(scene_object.height_mm - height_mm) < _HEIGHT_TOLERANCE_MM
        and (has_similar_color(scene_object, part) or height_mm > part.height_mm + _HEIGHT_TOLERANCE_MM)
        for scene_object in scene.appeared_objects
        for height_mm in expected_heights_mm
    )


def _is_destination(scene_object: PerceivedObject, commands: list[ParsedCommand]) -> bool:
    return any(
        command.destination_phrase.noun != TABLE_NOUN
        and match_phrase([scene_object], command.destination_phrase)
        for command in commands
    )


def _is_shifted_destination(
    scene: PerceivedScene, former_object: PerceivedObject, commands: list[ParsedCommand]
) -> bool:
    """Return whether `former_object` is a destination that only slid a little on its support."""
    return _is_destination(former_object, commands) and any(
        scene_object.color == former_object.color
        and math.dist(scene_object.center_mm, former_object.center_mm) < _MAX_DESTINATION_SHIFT_MM
        and abs(scene_object.top_mm - former_object.top_mm) < SUPPORT_TOLERANCE_MM
        for scene_object in scene.objects
    )


def _format_object(scene_object: PerceivedObject) -> str:
    x_mm, y_mm, _ = scene_object.center_mm
    return f"{scene_object.color} object at ({x_mm:.0f}, {y_mm:.0f})"

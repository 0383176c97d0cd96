"""Executes the built-in main agent's "put" commands: moves objects until all are measured in place."""

from dataclasses import replace

from agents.builtin.instruction_parser import ParsedCommand
from agents.builtin.scene_queries import find_free_position, match_phrase, resolve_destination_color
from agents.builtin.script import PerceivedScene, Script, ScriptedToolCall, Subgoal
from agents.builtin.subgoal_dispatcher import (
    MAX_CONSECUTIVE_FAILURES,
    RetriesExhaustedError,
    SubgoalDispatcher,
    TaskFailedError,
    format_object_name,
    list_command_texts,
)
from agents.builtin.verification import PlacementProgress, compute_rest_interval, is_position_occupied
from agents.builtin.vocabulary import TABLE_NOUN, PerceivedObject, can_roll, is_upright

_MAX_REGRASPS = 2
_MAX_CONTACT_GAP_MM = 12
_MAX_VERIFICATION_LOOKS = 8


class PutCommandExecutor:
    """Executes "put" commands, and appends what it measured to `result_summaries`."""

    def __init__(
        self,
        scene: PerceivedScene,
        dispatcher: SubgoalDispatcher,
        result_summaries: list[str],
        is_continuation: bool,
    ) -> None:
        self._scene = scene
        self._dispatcher = dispatcher
        self._result_summaries = result_summaries
        self._is_continuation = is_continuation  # An earlier context may have moved objects.
        self.placements: list[PlacementProgress] = []

    def execute_command(self, command: ParsedCommand) -> Script[None]:
        """Move the objects that `command` names, and raise `TaskFailedError` unless a view confirms it."""
        phrase = command.object_phrase
        progress = PlacementProgress(command)
        max_move_count = MAX_CONSECUTIVE_FAILURES + (
            2 * len(self._scene.objects) if phrase.matches_all else 0
        )
        if self._scene.is_holding_object:
            attached_object = self._scene.grasped_object
            if not (attached_object and match_phrase([attached_object], phrase)):
                raise TaskFailedError(f"The attached object is not a {phrase}.")
            yield from self._move_object(progress, attached_object)
        else:
            yield from self._dispatcher.locate_object(phrase)
        while True:
            placed_objects, unplaced_objects = yield from self._observe_placement(progress)
            if command.has_source and not (progress.moved_objects or self._is_continuation):
                unplaced_objects = unplaced_objects or placed_objects[:1]
            if not unplaced_objects:
                break
            if len(progress.moved_objects) >= max_move_count:
                raise TaskFailedError(
                    f"After {len(progress.moved_objects)} attempts a {phrase} is still misplaced."
                )
            yield from self._move_object(
                progress, unplaced_objects[self._dispatcher.failure_count % len(unplaced_objects)]
            )
        # A pile hides some of its objects. One that cannot roll stays where it was released.
        has_missing_object = len(placed_objects) < len(progress.moved_objects) and phrase.matches_all
        if not placed_objects or (has_missing_object and any(map(can_roll, progress.moved_objects))):
            raise TaskFailedError(
                f"“{command.text}”: a {phrase} is not visible there, so I cannot confirm it."
            )
        # This command supersedes earlier ones for the same object.
        self.placements = [
            *(earlier for earlier in self.placements if earlier.command.object_phrase != phrase),
            progress,
        ]
        self._result_summaries.append(
            f"“{command.text}”: I measure {len(placed_objects)} in place and none elsewhere."
        )

    def _observe_placement(
        self, progress: PlacementProgress
    ) -> Script[tuple[list[PerceivedObject], list[PerceivedObject]]]:
        """Return the placed and the unplaced objects, after further looks if the view is inconclusive."""
        matches_all = progress.command.object_phrase.matches_all
        moving_refs: list[str] | None = None  # None if the current view did not measure motion.
        for _ in range(_MAX_VERIFICATION_LOOKS):
            placed_objects, unplaced_objects = progress.partition_objects(self._scene)
            if unplaced_objects and (
                matches_all or not progress.moved_objects or self._dispatcher.failure_count
            ):
                return placed_objects, unplaced_objects
            expected_count = len(progress.moved_objects) if matches_all else 1
            if len(placed_objects) < expected_count and (yield from self._dispatcher.clear_view([])):
                moving_refs = None
                continue
            rolling_objects = list(filter(progress.may_be_rolling, placed_objects + unplaced_objects))
            if all(moving_refs is not None and rolling.ref not in moving_refs for rolling in rolling_objects):
                return placed_objects, unplaced_objects
            was_moving = moving_refs is not None  # Otherwise, this is the first view that measures motion.
            wait_s = compute_rest_interval(rolling_objects)
            view = yield ScriptedToolCall("look", {"wait_s": wait_s}, "Checking that it does not roll.")
            self._dispatcher.has_full_view = True
            moving_refs = view.get("moving")
            # If nothing has moved, the earlier view still holds, even if this one merges two objects.
            is_complete = len(placed_objects) >= expected_count and not progress.is_undone(self._scene)
            # An object that was moving, or is no longer listed at all, is not known to rest.
            is_accounted_for = not was_moving and all(
                is_position_occupied(self._scene, rolling) for rolling in rolling_objects
            )
            if moving_refs == [] and is_complete and is_accounted_for:
                return placed_objects, []
        raise TaskFailedError(f"The {progress.command.object_phrase} does not come to rest.")

    def _set_aside(self, destination: PerceivedObject, command: ParsedCommand) -> Script[None]:
        """Put the `destination` of `command`, which rests on the object to move, on the table."""
        goal = Subgoal(
            "grasp", format_object_name(destination, command.destination_phrase), destination.center_mm
        )
        yield from self._dispatcher.attempt_subgoal(goal, command)
        yield from self._dispatcher.put_down_object(destination, [command.text])
        if self._scene.is_holding_object:
            raise TaskFailedError(f"I could not set the {command.destination_phrase} aside.")
        self._dispatcher.failure_count += 1  # This bounds the attempts, if it remains on the object.
        if self._dispatcher.failure_count > MAX_CONSECUTIVE_FAILURES:
            raise TaskFailedError(
                f"The {command.destination_phrase} still rests on the {command.object_phrase}."
            )

    def _move_object(self, progress: PlacementProgress, target_object: PerceivedObject) -> Script[None]:
        """Grasp and place `target_object`. Return early if it must be located and grasped again."""
        command = progress.command
        if command.destination_phrase.noun != TABLE_NOUN:
            progress.destination = yield from self._dispatcher.locate_object(
                resolve_destination_color(command.destination_phrase, target_object),
                excluded_object=target_object,
            )
            if not self._scene.is_holding_object and _rests_on(progress.destination, target_object):
                yield from self._set_aside(progress.destination, command)
                return
        unfinished_command = command if command.object_phrase.matches_all else None
        chained_outcome = None  # Of a placement that followed the grasp in the same delegation.
        if not self._scene.is_holding_object:
            place_goal = self._build_place_goal(progress, target_object)
            is_chained = (
                place_goal.target_name != TABLE_NOUN
            )  # A free position needs the view after the lift.
            grasp_goal = Subgoal(
                "grasp",
                format_object_name(target_object, command.object_phrase),
                target_object.center_mm,
                requires_upright=place_goal.requires_upright,
                failure_count=progress.regrasp_count,
                next_goal=self._dispatcher.add_failure_count(place_goal) if is_chained else None,
            )
            outcome = yield from self._dispatcher.delegate_subgoal(
                self._dispatcher.add_failure_count(grasp_goal),
                list_command_texts(unfinished_command if is_chained else command),
            )
            if outcome.role == "place":
                chained_outcome = outcome
            else:
                yield from self._dispatcher.attempt_subgoal(grasp_goal, command, outcome)
        while self._scene.is_holding_object or chained_outcome:
            try:
                place_goal = self._build_place_goal(progress, target_object)
                outcome = yield from self._dispatcher.attempt_subgoal(
                    place_goal, unfinished_command, chained_outcome
                )
                chained_outcome = None
                if outcome.has_met_rim and is_upright(target_object):
                    insertion_goal = Subgoal("move", place_goal.target_name, place_goal.position_mm, "in")
                    outcome = yield from self._dispatcher.attempt_subgoal(insertion_goal, unfinished_command)
            except RetriesExhaustedError:
                yield from self._dispatcher.put_down_object(target_object, [command.text])
                raise
            if outcome.status == "done":
                progress.moved_objects.append(target_object)
                progress.drop_height_mm = outcome.drop_height_mm
                if outcome.drop_height_mm:
                    self._result_summaries.append(
                        f"I dropped the {command.object_phrase} by up to {outcome.drop_height_mm} mm."
                    )
                self._dispatcher.failure_count = 0
            elif outcome.needs_regrasp or outcome.would_roll_off:
                yield from self._dispatcher.put_down_object(target_object, [command.text])
                if outcome.would_roll_off or progress.regrasp_count == _MAX_REGRASPS:
                    raise TaskFailedError(f"I could not do this: “{command.text}”. {outcome.cause}")
                if self._scene.is_holding_object:
                    raise TaskFailedError(f"I could not put it down to regrasp it. {outcome.cause}")
                progress.regrasp_count += 1
                self._dispatcher.failure_count = 0

    def _build_place_goal(self, progress: PlacementProgress, target_object: PerceivedObject) -> Subgoal:
        command = progress.command
        destination = progress.destination
        goal = Subgoal(
            "place",
            TABLE_NOUN,
            relation=command.relation,
            requires_upright=progress.must_stand and not is_upright(target_object),
            # A repeated move uses another candidate than the one that failed verification.
            failure_count=0 if command.object_phrase.matches_all else len(progress.moved_objects),
            requires_lying=command.requires_lying and is_upright(target_object),
            allows_drop=command.allows_drop,
        )
        if destination is None:
            position_mm = find_free_position(
                self._scene, target_object, self._dispatcher.failure_count + goal.failure_count
            )
            if position_mm is None:
                raise TaskFailedError("I see no free position on the table.")
            return replace(goal, position_mm=position_mm)
        if command.relation == "under":
            position_mm = destination.center_mm * (1, 1, 0) + (0, 0, self._scene.table_height_mm or 0)
            return replace(goal, position_mm=position_mm, relation="on")
        destination_name = format_object_name(destination, command.destination_phrase)
        return replace(
            goal, target_name=destination_name, position_mm=destination.center_mm, target_ref=destination.ref
        )


def _rests_on(upper_object: PerceivedObject, lower_object: PerceivedObject) -> bool:
    is_level = abs(upper_object.bottom_mm - lower_object.top_mm) < _MAX_CONTACT_GAP_MM
    return is_level and lower_object.compute_footprint_distance(upper_object.center_mm) <= 0

"""Runs a routine: each step is planned on a new observation, approved, executed and compared."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from backend.calibration.store import read_calibration_text
from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import Author, ExecutionResult, Proposal
from backend.domain.selection import Selection
from backend.events.bus import TimestampedEvent
from backend.events.robot import StopLatched
from backend.proposals.service import ProposalService
from backend.routines.manipulator import select_routine_service
from backend.routines.observed_scene import ObservedScene
from backend.routines.step_comparison import StepComparison
from backend.routines.step_planner import StepPlanner
from backend.supervisor.supervisor import Supervisor
from backend.supervisor.workflow import ProposalOutcome
from backend.teaching.routine import Routine, RoutineStep, normalize_routine_name
from backend.teaching.taught_pose import compute_hardware_fingerprint
from backend.world.model import WorldModel

_MAX_REPLAN_COUNT = 2  # of one step
_MAX_SEARCH_COUNT = 3  # observations in which a missing object is searched
_DIFFERENCE_ADVICE = "Check the scene. Then repeat the step, or continue with the next one."
_CANCELED_REFUSAL = Refusal(RefusalCode.WITHDRAWN, "The run was canceled.")


@dataclass(frozen=True)
class RoutineResult:
    """How far a run got."""

    next_index: int  # the first step that is not completed
    refusal: Refusal | None  # None if the run completed or was paused
    step_reports: tuple[str, ...]  # the measurements of each executed step
    operator_notes: tuple[str, ...]
    motion_duration_s: float


def observe_scene(world_model: WorldModel) -> ObservedScene:
    """Capture an observation and list its objects. Raise `RefusedError` if it has no usable depth."""
    frames = world_model.capture_observation().frames
    if not world_model.has_depth:
        cause = "No calibrated camera gives usable depth, so no object can be found."
        raise make_refused_error(RefusalCode.NO_DEPTH, cause, "Check the cameras.")
    return ObservedScene(world_model.list_objects(), frames)


def resolve_arguments(
    routine: Routine, arguments: Mapping[str, str], world_model: WorldModel, first_index: int = 0
) -> dict[str, Selection]:
    """Return the selection of each ref in `arguments` whose object a step from `first_index` on uses."""
    used_names = {
        routine.find_object_name(index) for step in routine.steps[first_index:] for index in step.view_indices
    }
    names = {normalize_routine_name(name): name for name in routine.object_names}
    attached_selection = world_model.attached_object.selection if world_model.attached_object else None
    selections = {}
    for key, ref in arguments.items():
        if (name := names.get(normalize_routine_name(key))) is None:
            cause = f"The routine has no object {key[:90]!r}."
            raise make_refused_error(
                RefusalCode.BAD_ARGUMENTS, cause, f"Its objects: {', '.join(names.values()) or 'none'}."
            )
        if list(arguments.values()).count(ref) > 1:
            raise make_refused_error(RefusalCode.BAD_ARGUMENTS, f"{ref[:40]} is given for several objects.")
        if name not in used_names:  # its ref may be stale, because an earlier step has moved it
            continue
        is_attached = attached_selection is not None and attached_selection.id == ref
        selections[name] = (
            attached_selection if attached_selection and is_attached else world_model.get_selection(ref)
        )
    return selections


def _needs_new_plan(outcome: ProposalOutcome) -> bool:
    """Return whether a step stopped only because it was planned on an outdated or distant measurement."""
    result = outcome.execution_result
    if result is None or result.refusal is None:
        return False
    if result.refusal.code == RefusalCode.COLLISION:
        return result.is_refused_in_pause
    if result.refusal.code != RefusalCode.ATTACHED_CHANGED:
        return result.refusal.code == RefusalCode.TARGET_MOVED
    start_state = outcome.proposal.start_state
    planned_object = start_state.attached_object if start_state else None
    measured_object = result.attached_object
    if not (planned_object and planned_object.selection and measured_object and measured_object.selection):
        return False
    has_lost_part = len(measured_object.selection.points) < len(planned_object.selection.points)
    # Repeating a stroke or a contact search from where it stopped would not repeat the demonstration.
    has_made_contact = result.has_contact or result.measurements is not None
    return not (has_lost_part or has_made_contact or measured_object.is_shape_unknown)


class RoutineRunner:
    """One run of a routine, which can be continued after a pause or a stop. It commands no device."""

    def __init__(
        self,
        service: ProposalService,
        supervisor: Supervisor,
        routine: Routine,
        arguments: Mapping[str, str],
        author: Author,
        first_index: int = 0,
    ) -> None:
        """`arguments` maps object names to the refs of the objects that play their roles."""
        if not 0 <= first_index < len(routine.steps):
            cause = (
                f"The routine has {len(routine.steps)} steps, so it cannot start at step {first_index + 1}."
            )
            raise make_refused_error(RefusalCode.BAD_ARGUMENTS, cause)
        service = select_routine_service(service, routine)
        for step in routine.steps[first_index:]:  # before the first motion, not with an object in the gripper
            if refusal := step.check_robot(service.robot):
                raise RefusedError(refusal)
        self.routine = routine
        self.next_index = first_index
        self._service = service
        self._world_model = service.world_model
        self._supervisor = supervisor
        self.arguments = dict(arguments)
        self._author: Author = author
        self._planner: StepPlanner | None = None
        self._scene: ObservedScene | None = None  # observed since the last motion
        self._last_result: ExecutionResult | None = None
        self._stop_refusal: Refusal | None = None

    def can_continue(self, routine: Routine, arguments: Mapping[str, str], first_index: int) -> bool:
        """Return whether this run has reached `first_index` of `routine`, and still knows its objects."""
        return (
            routine.steps is self.routine.steps
            and first_index == self.next_index
            and dict(arguments) == self.arguments
            and self._last_result is not None
            and self._last_result.attached_object is self._world_model.attached_object
        )

    def run_steps(
        self,
        cancel_event: threading.Event,
        execute_proposal: Callable[[int, Proposal], ProposalOutcome],
        should_pause: Callable[[], bool] = lambda: False,
        first_proposal: Proposal | None = None,
    ) -> RoutineResult:
        """Run the remaining steps, until one fails or `should_pause` returns True between two of them.

        `execute_proposal` receives a step's index and proposal, and must submit it to the supervisor.
        `first_proposal` replaces the plan of the first step, as in a fork.
        """
        step_reports: list[str] = []
        operator_notes = []
        motion_duration_s = 0.0
        has_moved = False
        replan_count = 0
        refusal = None
        self._scene = self._stop_refusal = None
        unsubscribe = self._service.event_bus.subscribe(self._handle_event)
        try:
            while self.next_index < len(self.routine.steps) and not (step_reports and should_pause()):
                step_index = self.next_index
                proposal = self._search_and_propose_step(step_index, first_proposal)
                first_proposal = None
                # A stop that was reset while this step was planned must still end the run.
                if interruption := self._stop_refusal or (cancel_event.is_set() and _CANCELED_REFUSAL):
                    raise RefusedError(interruption)
                if step_reports and should_pause():  # requested while this step was planned
                    break
                earlier_frames = self._get_scene().frames
                outcome = execute_proposal(step_index, proposal)
                self._scene = None
                operator_notes += [f"Step {step_index + 1}: {outcome.operator_note}"] * bool(
                    outcome.operator_note
                )
                if execution_result := outcome.execution_result:
                    motion_duration_s += execution_result.motion_duration_s
                    has_moved |= bool(execution_result.executed_segments)
                    if _needs_new_plan(outcome) and replan_count < _MAX_REPLAN_COUNT:
                        replan_count += 1
                        continue
                replan_count = 0
                evidence = self._check_step(self.routine.steps[step_index], proposal, outcome, earlier_frames)
                step_reports.append(
                    f"{step_index + 1}. {self.routine.steps[step_index].name}. {evidence}".strip()
                )
                self.next_index += 1
        except RefusedError as error:
            refusal = replace(error.refusal, has_moved=has_moved)
            if self._planner:
                step_text = f"Step {self.next_index + 1} of {len(self.routine.steps)}"
                step_name = self.routine.steps[self.next_index].name
                refusal = replace(refusal, cause=f"{step_text} ({step_name}): {refusal.cause}")
            self._last_result = None
        finally:
            unsubscribe()
        return RoutineResult(
            self.next_index, refusal, tuple(step_reports), tuple(operator_notes), motion_duration_s
        )

    def _handle_event(self, entry: TimestampedEvent) -> None:
        if isinstance(entry.event, StopLatched):
            self._stop_refusal = entry.event.refusal

    def _get_scene(self) -> ObservedScene:
        self._scene = self._scene or observe_scene(self._world_model)
        return self._scene

    def _get_planner(self) -> StepPlanner:
        if self._planner is None:
            self._world_model.capture_observation()
            arguments = resolve_arguments(self.routine, self.arguments, self._world_model, self.next_index)
            planner = StepPlanner(self.routine, self._author)
            attached_object = self._world_model.attached_object
            if errors := planner.locate_objects(
                self._get_scene(), arguments, attached_object, self.next_index
            ):
                causes = " ".join(error.refusal.cause for error in errors)
                raise RefusedError(replace(errors[0].refusal, cause=causes))
            self._planner = planner
        return self._planner

    def _search_and_propose_step(self, step_index: int, given_proposal: Proposal | None) -> Proposal:
        """Propose a step, on new frames if an object is missing: noise can hide it in one observation."""
        for _ in range(_MAX_SEARCH_COUNT - 1):
            try:
                return self._propose_step(step_index, given_proposal)
            except RefusedError as error:
                sensor_reader = self._world_model.sensor_reader
                if error.refusal.code != RefusalCode.OBJECT_MISSING or sensor_reader is None:
                    raise
                sensor_reader.invalidate_frames()
                self._scene = None
        return self._propose_step(step_index, given_proposal)

    def _propose_step(self, step_index: int, given_proposal: Proposal | None) -> Proposal:
        if stop_refusal := self._supervisor.stop_reason:
            raise RefusedError(stop_refusal)
        planner = self._get_planner()
        step = self.routine.steps[step_index]
        held_name = self.routine.find_object_name(planner.held_index)
        if held_name and self._world_model.attached_object is None:
            cause = f"The {held_name} has left the gripper since the previous step."
            raise make_refused_error(RefusalCode.HAND_EMPTY, cause, "Grasp it, or start at an earlier step.")
        scene = self._get_scene()
        if step.request.primitive_name == "retract":  # only the supervisor knows the executed path
            return given_proposal or self._supervisor.propose_retract(
                self._author, step.request.distance_m, self._service.robot.name
            )
        planner.update_objects(step, scene)
        if given_proposal:
            return given_proposal
        label = f"step {step_index + 1} of {len(self.routine.steps)}: {step.name}"
        robot = self._service.robot
        fingerprint = compute_hardware_fingerprint(robot, read_calibration_text(robot.cell))
        if changes := fingerprint.list_changes(self.routine.fingerprint):
            label += f" ({' and '.join(changes)} changed since: look before you approve)"
        target = planner.measure_target(step, scene, self._world_model)
        return planner.propose_step(step, label, target, scene, self._service)

    def _check_step(
        self,
        step: RoutineStep,
        proposal: Proposal,
        outcome: ProposalOutcome,
        earlier_frames: Sequence[RgbdFrame],
    ) -> str:
        """Return the measurements of a step. Raise `RefusedError` unless it went as demonstrated."""
        execution_result = outcome.execution_result
        if outcome.decision.answer == "rejected" or execution_result is None:
            cause = f"The operator rejected it. {outcome.decision.reason}".strip()
            raise make_refused_error(RefusalCode.REJECTED, cause)
        if execution_result.refusal:
            raise RefusedError(execution_result.refusal)
        executed_proposal = outcome.proposal
        request = executed_proposal.request
        is_other_target = request.target_id != proposal.request.target_id and proposal.request.target_id
        is_other_arm = request.manipulator != proposal.request.manipulator
        if request.primitive_name != proposal.request.primitive_name or is_other_target or is_other_arm:
            cause = f"The operator ran a {request.primitive_name} of their own instead."
            raise make_refused_error(RefusalCode.RESULT_DIFFERS, cause, _DIFFERENCE_ADVICE)
        planner = self._get_planner()
        was_empty = planner.held_index is None
        comparison = StepComparison(planner, step, executed_proposal)
        differences = comparison.record_and_compare(
            execution_result, self._service.get_target(request), earlier_frames, self._get_scene
        )
        if was_empty and planner.held_index is not None:
            # The latest frames are of the pause before the grip, when the wrist camera was nearest.
            planner.layout.refine_object(
                self.routine.views[planner.held_index], self._world_model.observation.frames
            )
        if differences:
            cause = f"The result differs: {'; '.join(differences)}."
            raise make_refused_error(RefusalCode.RESULT_DIFFERS, cause, _DIFFERENCE_ADVICE)
        self._last_result = execution_result
        return execution_result.evidence

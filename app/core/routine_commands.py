"""Handles the operator's routine commands: recording, editing, previewing and running."""

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from agents.playbook.routine_draft import RoutineDraft
from agents.playbook.store import PlaybookStore
from app.core.episode_manager import EpisodeManager
from app.core.manual_control import ManualController
from app.core.routine_card import RoutineCard
from backend.common.errors import InputError, RefusedError, make_refused_error
from backend.common.files import write_atomically
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import to_json
from backend.domain.proposal import Proposal
from backend.events import routine as commands
from backend.events.bus import TimestampedEvent
from backend.events.commands import OperatorCommand
from backend.events.robot import EpisodeStarted, MotionFinished, NoticePosted, ProposalShown, SceneReset
from backend.events.routine import RoutineEditorChanged, StepSummary
from backend.proposals.service import ProposalService
from backend.routines import editing
from backend.routines.builder import build_routine, make_unique_name
from backend.routines.demonstration import DemonstrationLog
from backend.routines.manipulator import select_routine_service
from backend.routines.routine_file import load_episode_routine, load_routine
from backend.routines.runner import RoutineRunner, observe_scene
from backend.routines.scene_edits import build_single_step, change_step_object
from backend.supervisor.supervisor import Supervisor
from backend.supervisor.workflow import ProposalOutcome
from backend.teaching.routine import (
    MAX_DESCRIPTION_CHARS,
    MAX_STEP_COUNT,
    Routine,
    format_step_parameters,
    replace_fields,
)

_RECORDING_MESSAGE = "Recording. Click, nudge, jog or guide the arm. Refused and failed motions are left out."
_RESET_MESSAGE = "The scene was reset, so later motions are not recorded. Finish the recording."
_OTHER_ARM_MESSAGE = (
    "A routine moves one arm, so the recording ends before the other arm's motion. Finish it."
)


class RoutineCommandHandler:
    """The routine editor's state in the core. `ensure_idle` raises unless the robot and agents are idle."""

    def __init__(
        self,
        proposal_service: ProposalService,
        supervisor: Supervisor,
        episode_manager: EpisodeManager,
        manual_controller: ManualController,
        ensure_idle: Callable[[], None],
    ) -> None:
        self._service = proposal_service
        self._supervisor = supervisor
        self._episode_manager = episode_manager
        self._manual_controller = manual_controller
        self._ensure_idle = ensure_idle
        self._draft = RoutineDraft(PlaybookStore())
        self._card = RoutineCard(proposal_service)
        self._log: DemonstrationLog | None = None
        self._insert_index = 0
        self._instruction = ""  # of the episode in which the recording started
        self._runner: RoutineRunner | None = None
        self._running_index: int | None = None
        self._problems: dict[int, str] = {}
        self._message = ""
        self._severity: Literal["muted", "good", "warn"] = "muted"
        proposal_service.event_bus.subscribe(self._handle_event)

    def handle_command(self, command: OperatorCommand) -> bool:
        """Execute `command` if it concerns a routine, and return whether it did."""
        if self._card.is_card_edit(command):
            if edit := self._card.apply_edit(command):
                index, step = edit
                step = replace(step, name=editing.get_step(self._draft.routine, index).name)
                self._draft.apply_change(editing.replace_step(self._draft.routine, index, step))
                self._problems.pop(index, None)
                self._emit_state()
            return True
        if not isinstance(command, commands.RoutineCommand):
            return False
        selected_index = None
        try:
            selected_index = self._dispatch_command(command)
        except (InputError, RefusedError) as error:
            self._set_message(str(error.refusal if isinstance(error, RefusedError) else error), "warn")
            raise
        finally:
            self._emit_state(selected_index)
        return True

    def _dispatch_command(self, command: commands.RoutineCommand) -> int | None:
        """Execute `command`, and return the index of the step to select, if any."""
        draft = self._draft
        match command:
            case commands.ListRoutinesCommand():
                draft.reload_routines()
            case commands.ShowStepCommand(index=None):
                self._card.close_card()
            case commands.DescribeRoutineCommand(name, description):
                draft.apply_change(replace_fields(draft.routine, name=name, description=description))
            case commands.RecordRoutineCommand(insert_index=None):
                return self._finish_recording()
            case _ if self._running_index is not None or self._log:
                activity = "recorded" if self._log else "run"
                raise make_refused_error(
                    RefusalCode.BUSY, f"The routine is being {activity}.", "End that first."
                )
            case commands.RecordRoutineCommand(insert_index=int(insert_index)):
                self._start_recording(insert_index)
            case commands.ShowStepCommand(index=int(index)):
                self._show_step(index, command)
            case commands.RunRoutineCommand():
                self._start_run(command)
            case commands.SaveRoutineCommand():
                self._set_message(f"Saved in playbook {draft.save_routine()}.", "good")
            case commands.ExportRoutineCommand(path):
                write_atomically(Path(path), to_json(draft.routine))
                self._set_message(f"Wrote {path}.", "good")
            case _:
                self._card.close_card()
                self._problems = {}
                self._set_message("")
                return self._change_draft(command)
        return None

    def _change_draft(self, command: commands.RoutineCommand) -> int | None:
        draft = self._draft
        routine = draft.routine
        match command:
            case commands.OpenRoutineCommand(name):
                draft.open_routine(name)
                return 0
            case commands.ImportRoutineCommand(path, is_episode):
                routine = (load_episode_routine if is_episode else load_routine)(Path(path))
                draft.open_routine(None)
                draft.apply_change(replace(routine, name=make_unique_name(routine.name, draft.saved_names)))
                return 0
            case commands.DeleteRoutineCommand():
                draft.delete_routine()
            case commands.UndoRoutineEditCommand():
                draft.undo_change()
            case commands.RenameStepCommand(index, name):
                step = replace_fields(editing.get_step(routine, index), name=name)
                draft.apply_change(editing.replace_step(routine, index, step))
            case commands.RenameObjectCommand(name, new_name):
                draft.apply_change(editing.rename_object(routine, name, new_name))
            case commands.MoveStepCommand(index, None):
                draft.apply_change(editing.replace_step(routine, index))
                return index
            case commands.MoveStepCommand(index, int(new_index)):
                draft.apply_change(editing.move_step(routine, index, new_index))
                return new_index
            case commands.InsertStepCommand(index, "copy"):
                step = editing.get_step(routine, index - 1)
                draft.apply_change(editing.replace_step(routine, index - 1, step, replace(step)))
                return index
            case commands.InsertStepCommand(index, source, manipulator):
                self._prepare_observation()
                self._insert_steps(
                    index, build_single_step(self._service.select_manipulator(manipulator), source)
                )
                return index
            case commands.SetStepObjectCommand():
                self._prepare_observation()
                draft.apply_change(change_step_object(self._service, routine, command))
        return None

    def _prepare_observation(self) -> None:
        self._ensure_idle()
        self._episode_manager.begin_manual_episode()

    def _insert_steps(self, index: int, fragment: Routine) -> None:
        routine = editing.insert_steps(self._draft.routine, index, fragment)
        select_routine_service(self._service, routine)
        if not routine.name:
            name = make_unique_name("New routine", self._draft.saved_names)
            description = routine.description or self._instruction[:MAX_DESCRIPTION_CHARS]
            routine = replace_fields(routine, name=name, description=description)
        self._draft.apply_change(routine)

    def _start_recording(self, insert_index: int) -> None:
        self._card.close_card()
        self._ensure_idle()
        self._instruction = self._episode_manager.begin_manual_episode().instruction
        world_model = self._service.world_model
        log = DemonstrationLog(self._service.robot, world_model.scene.attachments.objects)
        log.initial_objects = tuple(observe_scene(world_model).objects)
        log.initial_observation = log.observation = world_model.observation
        self._log = log
        self._insert_index = insert_index
        self._problems = {}
        self._set_message(_RECORDING_MESSAGE)

    def _finish_recording(self) -> int | None:
        if (log := self._log) is None:
            return None
        if self._supervisor.is_executing:
            raise make_refused_error(RefusalCode.MOVING, "The arm is moving.", "Finish when it is at rest.")
        try:
            if log.awaits_observation:
                self._service.world_model.capture_observation()
        finally:  # A camera fault must not lose the demonstration.
            self._log = None
            log.flush_waypoints()
            omitted_count = len(self._draft.routine.steps) + len(log.motions) - MAX_STEP_COUNT
            if 0 < omitted_count < len(log.motions):
                del log.motions[-omitted_count:]
            fragment = build_routine(log)
            self._insert_steps(self._insert_index, fragment)
        summary = f"Recorded {len(fragment.steps)} steps."
        if omitted_count > 0:
            self._set_message(
                f"{summary} The last {omitted_count} exceed the limit of {MAX_STEP_COUNT}, and are omitted.",
                "warn",
            )
        else:
            self._set_message(f"{summary} Name the routine, and save it.", "good")
        return self._insert_index

    def _show_step(self, index: int, command: commands.ShowStepCommand) -> None:
        self._prepare_observation()
        if command.is_refreshed:
            self._card.close_card()
        preview = self._card.show_step(self._draft.routine, index, command.arguments)
        self._problems = {row: step.problem for row, step in enumerate(preview.steps) if step.problem}
        warning = " ".join(filter(None, (self._problems.get(index), preview.warning)))
        self._set_message(
            warning or f"Step {index + 1} is on the card. A nudge changes it.", "warn" if warning else "muted"
        )

    def _start_run(self, command: commands.RunRoutineCommand) -> None:
        self._card.close_card()
        routine = self._draft.routine
        self._ensure_idle()
        self._manual_controller.prepare_sequence()
        if stop_refusal := self._supervisor.stop_reason:  # A queued reset could precede the job's own check.
            raise RefusedError(stop_refusal)
        runner = self._runner
        if runner is None or not runner.can_continue(routine, command.arguments, command.first_index):
            self._runner = runner = RoutineRunner(
                self._service, self._supervisor, routine, command.arguments, "operator", command.first_index
            )
        self._running_index = command.first_index
        self._problems = {}
        self._set_message("Running. Stop or Reject ends the routine.")
        self._manual_controller.start_sequence(
            lambda cancel_event: self._run_steps(runner, command, cancel_event)
        )

    def _run_steps(
        self, runner: RoutineRunner, command: commands.RunRoutineCommand, cancel_event: threading.Event
    ) -> bool:
        """Run on the job's thread, and return whether the last step has completed."""

        def execute_proposal(step_index: int, proposal: Proposal) -> ProposalOutcome:
            self._running_index = step_index
            self._emit_state(step_index)
            # An operator who approves each step can also nudge one that is refused.
            requires_operator = self._supervisor.approval_mode == "ask"
            return self._supervisor.execute_proposal(proposal, cancel_event, requires_operator)

        step_count = len(runner.routine.steps)
        try:
            refusal = runner.run_steps(cancel_event, execute_proposal, lambda: command.is_single_step).refusal
            if refusal:
                self._problems = {runner.next_index: refusal.cause}
                self._set_message(str(refusal), "warn")
                self._service.event_bus.emit(NoticePosted("warning", f"The routine stopped. {refusal}"))
            elif runner.next_index < step_count:
                self._set_message(f"Step {runner.next_index} of {step_count} is done.", "good")
            else:
                self._set_message("The routine is complete.", "good")
        finally:
            self._running_index = None
            self._emit_state(runner.next_index % step_count)
        return runner.next_index == step_count

    def _handle_event(self, entry: TimestampedEvent) -> None:
        event = entry.event
        had_ended = self._log is not None and self._log.has_ended
        if log := self._log:
            log.handle_event(event)
        if isinstance(event, EpisodeStarted | SceneReset):
            self._runner = None
        if log and log.has_ended and not had_ended:
            self._set_message(_OTHER_ARM_MESSAGE if log.other_manipulator else _RESET_MESSAGE, "warn")
            self._emit_state()
        if isinstance(event, ProposalShown | EpisodeStarted | SceneReset) and self._card.preview:
            self._card.discard_preview()
            self._set_message("")
            self._emit_state()
        elif log and isinstance(event, MotionFinished):
            self._emit_state()

    def _set_message(self, message: str, severity: Literal["muted", "good", "warn"] = "muted") -> None:
        self._message = message
        self._severity = severity

    def _emit_state(self, selected_index: int | None = None) -> None:
        draft = self._draft
        routine = draft.routine
        log = self._log
        steps = tuple(
            StepSummary(
                step.name,
                format_step_parameters(routine, step),
                not step.starts_at_tcp,
                routine.find_object_name(step.reference_index),
                routine.find_object_name(step.target_index),
                self._problems.get(index, ""),
            )
            for index, step in enumerate(routine.steps)
        )
        self._service.event_bus.emit(
            RoutineEditorChanged(
                draft.saved_names,
                draft.saved_name,
                routine.name,
                routine.description,
                steps,
                {name: str(routine.get_first_view(name).template) for name in routine.object_names},
                draft.is_modified,
                draft.can_undo,
                len(log.motions) if log else None,
                self._card.index,
                self._running_index,
                selected_index,
                self._message,
                self._severity,
            )
        )

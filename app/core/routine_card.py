"""Shows the previewed steps of a routine on the pose card, and turns card edits into edits of the steps."""

from collections.abc import Mapping
from dataclasses import replace

from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.events.bus import TimestampedEvent
from backend.events.commands import EditProposalCommand, OperatorCommand, RedoEditCommand, UndoEditCommand
from backend.events.robot import PoseCardRendered, ProposalPreviewed, ProposalShown
from backend.events.routine import RoutineCardChanged
from backend.proposals.service import ProposalService
from backend.routines.editing import apply_card_edit, get_step
from backend.routines.preview import PREVIEW_ID_PREFIX, RoutinePreview
from backend.teaching.routine import Routine, RoutineStep


class RoutineCard:
    """The link between a preview's offline proposal services and the window. Nothing of it is recorded."""

    def __init__(self, live_service: ProposalService) -> None:
        self._live_service = live_service
        self._arguments: dict[str, str] = {}
        self.preview: RoutinePreview | None = None
        self.index: int | None = None  # of the step on the card

    def get_preview(self, routine: Routine, arguments: Mapping[str, str]) -> RoutinePreview:
        """Return the preview of `routine`, which is planned unless the last one still applies."""
        preview = self.preview
        if preview is None or preview.routine.steps is not routine.steps or arguments != self._arguments:
            self._arguments = dict(arguments)
            self.preview = preview = RoutinePreview(self._live_service, routine, arguments)
            for step in preview.steps:
                step.service.event_bus.subscribe(self._forward_event)
        return preview

    def show_step(self, routine: Routine, index: int, arguments: Mapping[str, str]) -> RoutinePreview:
        """Put a step on the card, and return the preview that it belongs to."""
        get_step(routine, index)
        preview = self.get_preview(routine, arguments)
        service = preview.steps[index].service
        self.index = index
        self._live_service.event_bus.emit(RoutineCardChanged(None))
        if proposal := service.current_proposal:
            service.event_bus.emit(ProposalShown(proposal, "operator"))
            service.event_bus.emit(PoseCardRendered(service.get_card(proposal)))
        return preview

    def close_card(self) -> None:
        """Take any step off the card, and discard the preview."""
        if self.index is not None:
            self._live_service.event_bus.emit(RoutineCardChanged(None))
        self.discard_preview()

    def discard_preview(self) -> None:
        """Discard the preview, after something else has replaced it on the card."""
        self.preview = self.index = None

    def is_card_edit(self, command: OperatorCommand) -> bool:
        """Return whether `command` edits the step on the card."""
        if isinstance(command, EditProposalCommand):
            return self.index is not None and command.proposal_id.startswith(PREVIEW_ID_PREFIX)
        return self.index is not None and isinstance(command, UndoEditCommand | RedoEditCommand)

    def apply_edit(self, command: OperatorCommand) -> tuple[int, RoutineStep] | None:
        """Revise the step on the card. Return its index and the new step, or None during a drag."""
        preview, index = self.preview, self.index
        if preview is None or index is None or (original := preview.steps[index].proposal) is None:
            return None
        service = preview.steps[index].service
        if isinstance(command, EditProposalCommand):
            changes_pose = command.nudge or command.snap or command.T_base_tcp is not None
            if changes_pose and preview.routine.steps[index].starts_at_tcp:
                cause = f"Step {index + 1} has no pose of its own."
                raise make_refused_error(RefusalCode.NO_POSE, cause, "Change an earlier step, or insert one.")
            start_state = self._live_service.world_model.get_start_states().get(service.robot.name)
            if command.snap == "guided" and start_state:  # the preview's arm is only predicted
                command = replace(
                    command, snap=None, T_base_tcp=service.robot.compute_tcp_pose(start_state.q)
                )
            service.revise_proposal(command, "operator")
            if command.is_preview:
                return None
        elif isinstance(command, UndoEditCommand):
            service.undo_edit()
        else:
            service.redo_edit()
        frame = preview.steps[index].frame
        edited = service.current_proposal or original
        return index, apply_card_edit(
            preview.routine.steps[index],
            frame.map_to_reference(original.request),
            frame.map_to_reference(edited.request),
        )

    def _forward_event(self, entry: TimestampedEvent) -> None:
        if isinstance(entry.event, ProposalShown | PoseCardRendered | ProposalPreviewed):
            self._live_service.event_bus.emit(RoutineCardChanged(entry.event))

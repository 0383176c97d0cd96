"""Handles operator commands that need only the proposal service, and therefore also work offline."""

import contextlib
from collections.abc import Iterator
from typing import get_args

from agents.playbook.teacher import TeachingService
from app.core.contact_clicks import ContactClickHandler
from app.core.coordinated_clicks import CoordinatedClickHandler
from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import Nudge
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from backend.domain.selection import ImageClick, Selection
from backend.events.commands import (
    ChooseCandidateCommand,
    DrawShapeCommand,
    EditProposalCommand,
    EraseShapeCommand,
    FindObjectsCommand,
    GoToPoseCommand,
    MarkPointCommand,
    OperatorCommand,
    PrepareClickCommand,
    ProposeMotionCommand,
    PutBackCommand,
    RedoEditCommand,
    RetractCommand,
    SelectPixelCommand,
    TeachPoseCommand,
    UndoEditCommand,
)
from backend.events.contact_click import ContactClick, CoordinatedAction
from backend.events.handover import HandOverCommand
from backend.events.robot import CandidatesGenerated
from backend.proposals.arm_choice import (
    choose_arm,
    choose_arm_for_pose,
    is_empty_handed,
    is_holding,
    list_eligible_arms,
    offer_from_better_arm,
)
from backend.proposals.service import ProposalService
from backend.sampling.options import GraspOptions, PlacementOptions
from backend.sampling.poses import compute_pose_at_point

_HOVER_HEIGHT_M = 0.1
# Depth noise that the arm now occludes can block the exact pose, so nearby ones follow it.
_PUT_BACK_NUDGES = (
    Nudge(),
    *(
        Nudge(x * shift_mm, y * shift_mm)
        for shift_mm in (5, 12)
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
    ),
)


def can_change_pose_card(command: OperatorCommand) -> bool:
    """Return whether `command` can replace the proposal on the pose card."""
    return isinstance(
        command,
        SelectPixelCommand
        | GoToPoseCommand
        | ProposeMotionCommand
        | PutBackCommand
        | HandOverCommand
        | RetractCommand
        | ChooseCandidateCommand
        | EditProposalCommand
        | UndoEditCommand
        | RedoEditCommand,
    ) or (isinstance(command, FindObjectsCommand) and bool(command.text))


class ProposalCommandHandler:
    """Handler for the operator's selection, editing and teaching commands."""

    def __init__(self, proposal_service: ProposalService, teacher: TeachingService) -> None:
        self._proposal_service = proposal_service
        self._world_model = proposal_service.world_model
        self._teacher = teacher
        self._contact_handler = ContactClickHandler(proposal_service)
        self._coordinated_handler = CoordinatedClickHandler(proposal_service)
        self._clicks: tuple[ImageClick, ...] = ()

    def handle_command(self, command: OperatorCommand) -> None:
        """Execute `command`. Raise a refusal if it requires a robot."""
        proposal_service = self._proposal_service
        match command:
            case PrepareClickCommand():
                self._world_model.prepare_observation()
            case SelectPixelCommand():
                self._handle_click(command)
            case HandOverCommand():
                self._world_model.capture_observation()
                with self._clear_candidates_on_refusal():
                    self._coordinated_handler.offer_handovers()
            case FindObjectsCommand(text=""):
                self._world_model.capture_observation()
                self._world_model.list_objects()
            case FindObjectsCommand():
                self._world_model.capture_observation()
                selection = self._world_model.select_by_text(command.text, "operator")
                self._clicks = selection.clicks
                self._update_candidates(selection, SelectPixelCommand(selection.clicks[0]))
            case GoToPoseCommand():
                self._world_model.capture_observation()
                choose_arm_for_pose(proposal_service, command.manipulator, command.name).propose_named_pose(
                    command.name, "operator"
                )
            case ProposeMotionCommand():
                self._world_model.capture_observation()
                choose_arm(proposal_service, command.request.manipulator).create_proposal(
                    command.request, "operator"
                )
            case PutBackCommand():
                self._propose_put_back(choose_arm(proposal_service, command.manipulator, is_holding))
            case MarkPointCommand(click=None):
                self._world_model.set_marked_points({})
            case MarkPointCommand(click=ImageClick() as click):
                self._world_model.capture_observation(may_use_prepared=True)
                self._world_model.mark_point(click)
            case DrawShapeCommand():
                self._world_model.add_shape(command.shape)
            case EraseShapeCommand():
                self._world_model.remove_shape(command.name)
            case ChooseCandidateCommand():
                proposal_service.show_proposal(proposal_service.get_proposal(command.proposal_id), "operator")
            case EditProposalCommand():
                proposal_service.revise_proposal(command, "operator")
            case UndoEditCommand():
                proposal_service.undo_edit()
            case RedoEditCommand():
                proposal_service.redo_edit()
            case TeachPoseCommand():
                self._teacher.save_taught_pose(command)
            case _:
                raise make_refused_error(RefusalCode.NO_ROBOT, "There is no robot here, so nothing can run.")

    def _handle_click(self, command: SelectPixelCommand) -> None:
        contact = command.contact
        if contact is None and command.action == "auto" and self._world_model.is_held_by_both:
            contact = ContactClick("carry")  # which is how two arms place an object
        handler: ContactClickHandler | CoordinatedClickHandler | None = None
        if contact:
            is_coordinated = contact.action in get_args(CoordinatedAction)
            handler = self._coordinated_handler if is_coordinated else self._contact_handler
        for other_handler in (self._contact_handler, self._coordinated_handler):
            if other_handler is not handler:
                other_handler.discard_clicks()
        if contact and handler:
            self._world_model.capture_observation(may_use_prepared=True)
            with self._clear_candidates_on_refusal():
                handler.handle_click(command, contact)
        else:
            self._select_clicked_object(command)

    def _propose_put_back(self, service: ProposalService) -> None:
        attached_object = service.world_model.attached_object
        if attached_object is None or attached_object.selection is None:
            cause = "The gripper holds no object whose origin is known."
            raise make_refused_error(RefusalCode.HAND_EMPTY, cause, "Click a destination to place an object.")
        self._world_model.capture_observation()
        requests = [
            MotionRequest(
                "place", nudge.apply_to_pose(attached_object.T_base_tcp), label=f"put back, {nudge}"
            )
            for nudge in _PUT_BACK_NUDGES
        ]
        service.offer_candidates(requests, "operator")

    def _select_clicked_object(self, command: SelectPixelCommand) -> None:
        self._world_model.capture_observation(may_use_prepared=True)
        clicks = (*self._clicks, command.click) if command.extends_selection else (command.click,)
        selection = self._world_model.select_object(clicks, "operator", command.use_model)
        self._clicks = clicks
        self._update_candidates(selection, command)

    def _update_candidates(self, selection: Selection, command: SelectPixelCommand) -> None:
        with self._clear_candidates_on_refusal():
            self._generate_candidates(selection, command)

    @contextlib.contextmanager
    def _clear_candidates_on_refusal(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:  # Clear the previous object's candidates, which would be misleading.
            self._proposal_service.event_bus.emit(CandidatesGenerated((), error.refusal))
            raise

    def _generate_candidates(self, selection: Selection, command: SelectPixelCommand) -> None:
        if command.action == "auto":
            service = list_eligible_arms(self._proposal_service, command.manipulator, is_holding)[0]
            if is_holding(service):
                choose_arm(service, command.manipulator, is_holding).offer_placements(
                    selection.id, "operator", PlacementOptions(relation=command.relation)
                )
                return
        services = list_eligible_arms(
            self._proposal_service,
            command.manipulator,
            lambda service: command.action == "move" or is_empty_handed(service),
        )
        offer_from_better_arm(
            services,
            "operator",
            lambda service: _offer_at_click(service, selection, command),
            selection.point_m,
        )


def _offer_at_click(
    service: ProposalService, selection: Selection, command: SelectPixelCommand
) -> CandidatesGenerated:
    if command.action == "press":
        return service.offer_presses(selection.id, "operator")
    if command.action == "move":
        T_base_tcp = compute_pose_at_point(selection.point_m + (0, 0, _HOVER_HEIGHT_M))  # noqa: RUF005 - adds vectors
        return service.offer_candidates(
            [MotionRequest("move", T_base_tcp, label="above the point")], "operator"
        )
    if command.action == "grip":
        options = GraspOptions(approach=command.approach, at_click=True, lift_distance_m=0.0)
    else:
        options = GraspOptions(approach=command.approach, at_click=command.grasp_at_click)
    return service.offer_grasps(selection.id, "operator", options)

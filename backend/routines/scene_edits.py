"""Edits of a routine that need the present scene."""

from dataclasses import replace

import numpy as np

from backend.common.errors import InputError
from backend.common.geometry import invert_transform
from backend.domain.proposal import AttachedObject, MotionRequest
from backend.events.routine import SetStepObjectCommand, StepSource
from backend.primitives.registry import get_primitive
from backend.proposals.service import ProposalService
from backend.routines import editing
from backend.routines.builder import build_routine, make_unique_name
from backend.routines.demonstration import DemonstratedMotion, DemonstrationLog
from backend.routines.object_history import describe_object
from backend.routines.preview import RoutinePreview
from backend.routines.runner import observe_scene
from backend.routines.views import build_view
from backend.teaching.routine import Routine


def build_single_step(service: ProposalService, source: StepSource) -> Routine:
    """Build a routine of one step that has not been executed, from the card or the state of an arm.

    The arm is that of the card's proposal, or else that of `service`.
    """
    if source == "card" and service.current_proposal:
        service = service.get_service(service.current_proposal.request)
    world_model = service.world_model
    start_state = world_model.get_start_state()
    assert start_state is not None
    T_base_tcp = service.robot.compute_tcp_pose(start_state.q)
    attached_before = attached_after = None
    if source == "card":
        if (proposal := service.current_proposal) is None:
            raise InputError("The card shows no proposal. Click an object first.")
        request = proposal.request
        if request.envelope or request.partner or request.retract_joints is not None:
            raise InputError(f"A proposed {request.primitive_name} cannot be inserted.")
        attached_before = attached_after = start_state.attached_object
    elif source == "tcp":
        request = MotionRequest("move", T_base_tcp)
    else:
        request = MotionRequest(
            "gripper", T_base_tcp, service.robot.gripper.max_width_m if source == "open" else 0.0
        )
    target = service.get_target(request)
    primitive = get_primitive(request.primitive_name)
    if primitive.acquires_object:
        attached_after = AttachedObject(target, request.T_base_tcp, request.contact_width_m or 0.0)
    elif primitive.releases_object:
        attached_after = None
    log = DemonstrationLog(service.robot)
    log.initial_objects = tuple(observe_scene(world_model).objects)
    log.add_motion(
        DemonstratedMotion(
            request,
            None,
            request.T_base_tcp,
            target,
            attached_before,
            attached_after,
            observation_before=world_model.observation,
        )
    )
    return build_routine(log)


def change_step_object(service: ProposalService, routine: Routine, command: SetStepObjectCommand) -> Routine:
    """Set a step's reference or target. A new reference keeps the pose that the preview shows."""
    editing.get_step(routine, command.index)
    selection = service.world_model.get_selection(command.selection_id) if command.selection_id else None
    preview = RoutinePreview(service, routine, {})
    previewed_step = preview.steps[command.index]
    object_name = command.object_name
    for name, location in preview.steps[-1].locations.items():
        if selection and location.selection and location.selection.id == selection.id:
            object_name = name
    view = None
    T_base_reference = np.eye(4)
    if object_name:
        view = editing.get_view_at_step(routine, object_name, command.index)
        # An object that no step has needed yet is still where a later one finds it.
        location = next(
            step.locations[object_name]
            for step in preview.steps[command.index :]
            if object_name in step.locations
        )
        T_base_reference = location.transforms[0] @ view.T_base_object
    elif selection and not selection.is_surface:
        neighbors = [
            build_view(other, other.id) for other in preview.scene.objects if other.id != selection.id
        ]
        name = make_unique_name(describe_object(selection), routine.object_names)
        view = replace(build_view(selection, name, neighbors), is_initial=True)
        T_base_reference = view.T_base_object
    if command.role == "reference":
        T_new_old = invert_transform(T_base_reference) @ previewed_step.frame.T_base_reference
        return editing.set_reference(routine, command.index, view, T_new_old)
    if view is None:
        raise InputError("A step can act only on an object.")
    return editing.set_target(routine, command.index, view)

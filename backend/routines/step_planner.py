"""Turns the steps of a routine into proposals on the present layout, for a run and a preview alike."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import (
    flip_grasp,
    invert_transform,
)
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, Author, MotionRequest, Proposal
from backend.domain.selection import Selection
from backend.primitives.registry import get_primitive
from backend.proposals.service import ProposalService
from backend.routines.layout import RoutineLayout
from backend.routines.object_parts import match_selection_to_view
from backend.routines.observed_scene import ObservedScene
from backend.routines.request_frames import (
    compute_target_motion,
)
from backend.routines.step_frames import (
    StepFrame,
    find_grip_pose,
    find_nearest_frame,
    restore_grip_height,
    seat_grip,
)
from backend.routines.step_requests import iter_request_tiers
from backend.routines.views import get_view_points
from backend.teaching.routine import ObjectView, Routine, RoutineStep, StepOutcome
from backend.world.model import WorldModel


class StepPlanner:
    """Plans the steps of one run in order. Failures raise `RefusedError`."""

    def __init__(self, routine: Routine, author: Author) -> None:
        self.routine = routine
        self.layout = RoutineLayout()
        self.held_index: int | None = None  # the view of the attached object
        self._T_base_grip: Array | None = None  # of the grasp step that attached it
        self._author: Author = author

    def locate_objects(
        self,
        scene: ObservedScene,
        arguments: Mapping[str, Selection],
        attached_object: AttachedObject | None,
        first_index: int = 0,
    ) -> list[RefusedError]:
        """Assign `arguments`, and locate what is visible before step `first_index`. Return the failures."""
        routine = self.routine
        steps = routine.steps[first_index:]
        first_views: dict[str, ObjectView] = {}
        for step in steps:
            for view in (routine.views[index] for index in reversed(step.view_indices)):
                first_views.setdefault(view.object_name, view)
        if first_index == 0:
            first_views = {name: routine.get_first_view(name) for name in first_views}
        errors = []
        if steps and (held_index := steps[0].held_index) is not None:
            view = routine.views[held_index]
            first_views.pop(view.object_name)
            errors += self._identify_attached_object(
                held_index, attached_object, view.object_name in arguments
            )
        for name, selection in arguments.items():
            if name in first_views:
                self.layout.assign_object(first_views.pop(name), selection, scene)
        reference_names = {routine.find_object_name(step.reference_index) for step in steps}
        initial_views = [
            view for name, view in first_views.items() if view.is_initial and name in reference_names
        ]
        return errors + self.layout.locate_objects(initial_views, scene)

    def _identify_attached_object(
        self, view_index: int, attached_object: AttachedObject | None, is_argument: bool
    ) -> list[RefusedError]:
        view = self.routine.views[view_index]
        if attached_object is None or attached_object.selection is None:
            cause = f"The first step needs the {view.object_name} in the gripper."
            return [
                make_refused_error(RefusalCode.HAND_EMPTY, cause, "Grasp it, or start at an earlier step.")
            ]
        scene = ObservedScene([attached_object.selection], ())
        if is_argument:
            self.layout.assign_object(view, attached_object.selection, scene)
        elif self.layout.locate_objects([view], scene):
            cause = f"The object in the gripper does not look like the {view.object_name}."
            advice = "Choose it for that role, or put it down."
            return [make_refused_error(RefusalCode.OBJECT_MISSING, cause, advice)]
        self.held_index = view_index
        return []

    def update_objects(self, step: RoutineStep, scene: ObservedScene) -> None:
        """Locate the reference and the target of `step` in `scene`, unless they are in the gripper."""
        held_name = self.routine.find_object_name(self.held_index)
        T_hint = None
        for index in dict.fromkeys((step.reference_index, step.target_index)):
            if index is not None:
                view = self.routine.views[index]
                if view.object_name != held_name:
                    self.layout.update_object(view, scene, T_hint)
                    self.layout.refine_object(view, scene.frames)
                T_hint = self.layout.locations[view.object_name].transforms[0]

    def measure_target(
        self, step: RoutineStep, scene: ObservedScene, world_model: WorldModel
    ) -> Selection | None:
        """Return the present measurement of the target of `step`, which is stored in `world_model`."""
        if step.target_index is None:
            return None
        view = self.routine.views[step.target_index]
        appearance = self.layout.get_appearance(view)
        attached_selection = world_model.attached_object.selection if world_model.attached_object else None
        if attached_selection and step.target_index == self.held_index:
            return attached_selection
        is_held = view.object_name == self.routine.find_object_name(self.held_index)
        selection = self.layout.locations[view.object_name].selection
        if is_held:
            selection = scene.find_selection(get_view_points(appearance)) or attached_selection
        if selection is None or (world_model.was_grasped(selection.id) and not is_held):
            cause = f"The {view.object_name} is occluded."
            raise make_refused_error(
                RefusalCode.NOT_VISIBLE, cause, "Insert a step that moves the arm out of the way."
            )
        location = self.layout.locations[view.object_name]
        target = selection
        if step.is_target_assembly:
            target = scene.crop_assembly(view, self.layout.get_poses(view)[0], location.scale, selection)
        elif get_primitive(step.request.primitive_name).acquires_object and not (
            location.substitute or selection.shape
        ):
            target = match_selection_to_view(selection, appearance, scene.objects, scene.frames)
        return selection if target is selection else world_model.import_selection(target, self._author)

    def list_frames(self, step: RoutineStep, attached_object: AttachedObject | None) -> list[StepFrame]:
        """Return the equivalent ways to map `step`, the one nearest to the demonstration first."""
        reference_poses = [np.eye(4)]
        scale = np.ones(3)
        if step.reference_index is not None:
            view = self.routine.views[step.reference_index]
            reference_poses = self.layout.get_poses(view)
            scale = self.layout.locations[view.object_name].scale
        grips: list[tuple[Array, Array, int | None]] = [(np.eye(4), np.eye(4), None)]
        if (
            attached_object
            and step.T_tcp_held is not None
            and self.held_index is not None
            and step.held_index == self.held_index
        ):
            view = self.routine.views[self.held_index]
            is_adapted = self.layout.locations[view.object_name].is_adapted
            attached_object = restore_grip_height(attached_object, self._T_base_grip)
            grips = []
            for index, T_base_held in enumerate(self.layout.get_poses(view)):
                T_held_tcp = invert_transform(T_base_held) @ attached_object.T_base_tcp
                T_seated = T_held_tcp if is_adapted else seat_grip(T_held_tcp, step.T_tcp_held)
                grips.append((step.T_tcp_held, T_seated, index))
        frames = [
            StepFrame(T_base_reference, scale, T_tcp_held, T_held_tcp, reference_symmetry, held_symmetry)
            for reference_symmetry, T_base_reference in enumerate(reference_poses)
            for T_tcp_held, T_held_tcp, held_symmetry in grips
        ]
        return sorted(frames, key=lambda frame: frame.reference_symmetry + (frame.held_symmetry or 0))

    def find_frame(self, step: RoutineStep, proposal: Proposal) -> StepFrame:
        """Return the frame from which `proposal`, or the pose that it revises, was derived."""
        attached_object = proposal.start_state.attached_object if proposal.start_state else None
        T_base_tcp = proposal.T_base_initial
        tcp_poses = [T_base_tcp] if attached_object else [T_base_tcp, flip_grasp(T_base_tcp)]
        return find_nearest_frame(self.list_frames(step, attached_object), step.request, tcp_poses)

    def propose_step(
        self,
        step: RoutineStep,
        label: str,
        target: Selection | None,
        scene: ObservedScene,
        service: ProposalService,
    ) -> Proposal:
        """Offer the candidates of `step`, and return the best. It is refused only if all of them are."""
        proposals: list[Proposal] = []
        world_model = service.world_model
        target_name = self.routine.find_object_name(step.target_index)
        for requests in iter_request_tiers(
            replace(step, request=self._adapt_to_substitutes(step, world_model.robot.gripper.max_width_m)),
            self.list_frames(step, world_model.attached_object),
            target,
            scene,
            world_model,
            has_other_shape=target_name is not None and self.layout.locations[target_name].has_other_shape,
        ):
            labeled_requests = [
                replace(
                    request,
                    target_id=target.id if target else None,
                    label=", ".join(filter(None, (label, request.label))),
                )
                for request in requests
            ]
            proposals += service.offer_candidates(labeled_requests, self._author).candidates[:1]
            if proposals and proposals[-1].is_valid:
                return proposals[-1]
        if not proposals:
            raise make_refused_error(RefusalCode.NO_CANDIDATES, "No pose was found for it on this layout.")
        return service.show_proposal(proposals[0], self._author)

    def _adapt_to_substitutes(self, step: RoutineStep, max_width_m: float) -> MotionRequest:
        """Return the request of `step` with the widths and allowances that suit the present objects."""
        request = step.request
        if (request.width_m or 0) > max_width_m:  # demonstrated with a wider gripper
            request = replace(request, width_m=max_width_m)
        locations = [
            self.layout.locations.get(self.routine.views[index].object_name) for index in step.view_indices
        ]
        if not any(location and location.is_adapted for location in locations):
            return request
        request = replace(request, allows_overhang=False, label="adapted")
        target_name = self.routine.find_object_name(step.target_index)
        if target_name and request.contact_width_m is not None and request.width_m is not None:
            scale = self.layout.locations[target_name].scale
            contact_width_m = request.contact_width_m * float(
                np.linalg.norm(scale * request.T_base_tcp[:3, 1])
            )
            width_m = min(request.width_m + contact_width_m - request.contact_width_m, max_width_m)
            request = replace(request, contact_width_m=contact_width_m, width_m=width_m)
        return request

    def record_step(
        self,
        step: RoutineStep,
        proposal: Proposal,
        T_base_reached: Array,
        is_holding: bool,
        outcome: StepOutcome,
    ) -> ObjectView | None:
        """Follow the objects that `proposal` has moved. Return a released object at its expected pose."""
        routine = self.routine
        frame = self.find_frame(step, proposal)
        reference_name = routine.find_object_name(step.reference_index)
        held_name = routine.find_object_name(self.held_index)
        if reference_name and step.push_goal_m is None:
            self.layout.prefer_symmetry(reference_name, frame.reference_symmetry)
        if held_name and held_name != reference_name and frame.held_symmetry is not None:
            self.layout.prefer_symmetry(held_name, frame.held_symmetry)
        attached_object = proposal.start_state.attached_object if proposal.start_state else None
        if attached_object:
            attached_object = restore_grip_height(attached_object, self._T_base_grip)
        else:
            self._T_base_grip = find_grip_pose(proposal.request, T_base_reached)
        target_name = routine.find_object_name(step.target_index)
        T_motion = compute_target_motion(proposal.request, outcome)
        held_index = self.held_index
        self.held_index = (held_index if attached_object else step.target_index) if is_holding else None
        if target_name and T_motion is not None:
            self.layout.record_part_motion(target_name, T_motion)
        elif attached_object and held_index is not None and not is_holding:
            view = routine.views[held_index]
            appearance = self.layout.get_appearance(view)
            T_carry = T_base_reached @ invert_transform(attached_object.T_base_tcp)
            self.layout.record_release(
                view, T_carry, step.outcome.T_base_released if step.held_index == held_index else None
            )
            return replace(appearance, T_base_object=T_carry @ appearance.T_base_object, context=None)
        return None

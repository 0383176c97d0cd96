"""Plans a whole routine on a prediction of each step's scene. Its proposals cannot be executed."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from backend.collision.obstacle_snapshot import POINT_UNIT_M, ObstacleMapSnapshot
from backend.common.errors import RefusedError
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, Proposal, StartState
from backend.domain.selection import Selection
from backend.events.bus import EventBus
from backend.perception.objects.association import compute_near_mask
from backend.primitives.registry import get_primitive
from backend.proposals.service import ProposalService
from backend.routines.layout import ObjectLocation
from backend.routines.manipulator import select_routine_service
from backend.routines.observed_scene import ObservedScene
from backend.routines.request_frames import compute_target_motion
from backend.routines.runner import observe_scene, resolve_arguments
from backend.routines.step_frames import StepFrame
from backend.routines.step_planner import StepPlanner
from backend.routines.views import build_predicted_selection, get_view_points, is_touching
from backend.teaching.routine import Routine, RoutineStep
from backend.world.model import WorldModel

PREVIEW_ID_PREFIX = "v"  # in place of "p", so that no preview id names a live proposal


class PredictedWorld(WorldModel):
    """An offline world model with given obstacles and a given robot state."""

    def __init__(
        self, live_world: WorldModel, obstacles: ObstacleMapSnapshot, start_state: StartState
    ) -> None:
        super().__init__(live_world.robot, EventBus(lambda: 0.0), None)
        self._predicted_obstacles = obstacles
        self._predicted_states = live_world.get_start_states() | {self.robot.name: start_state}
        self.set_attached_object(start_state.attached_object)
        self.set_observation(live_world.observation)

    @property
    @override
    def obstacle_snapshot(self) -> ObstacleMapSnapshot:
        return self._predicted_obstacles

    @override
    def get_start_states(self) -> dict[str, StartState]:
        return self._predicted_states

    @override
    def generate_id(self, prefix: str) -> str:
        return super().generate_id(PREVIEW_ID_PREFIX if prefix == "p" else prefix)


@dataclass(frozen=True)
class PreviewedStep:
    """One step on its predicted scene."""

    service: ProposalService  # offline; its pose card shows the step
    proposal: Proposal | None  # None if the step has no pose that can be shown
    frame: StepFrame
    locations: Mapping[str, ObjectLocation]
    problem: str  # why it is refused, or empty


class RoutinePreview:
    """The steps of a routine, planned in order from the present observation.

    An object that is not in view is assumed where the demonstration had it.
    """

    def __init__(self, live_service: ProposalService, routine: Routine, arguments: Mapping[str, str]) -> None:
        self.routine = routine
        self._live_service = live_service = select_routine_service(live_service, routine)
        world_model = live_service.world_model
        world_model.capture_observation()
        selections = resolve_arguments(routine, arguments, world_model)
        self.scene = observe_scene(world_model)
        self._planner = StepPlanner(routine, "operator")
        errors = self._planner.locate_objects(self.scene, selections, world_model.attached_object)
        self.warning = " ".join(error.refusal.cause for error in errors)
        start_state = world_model.get_start_state()
        assert start_state is not None
        self._state = start_state
        self._obstacles = world_model.obstacle_snapshot
        self._remaining_scene = self.scene  # without the objects that earlier steps have moved
        self._moved_names: set[str] = set()
        self._initial_transforms: dict[str, Array] = {}  # of each object, before any step moved it
        self.steps = [self._plan_step(index, step) for index, step in enumerate(routine.steps)]

    def _plan_step(self, index: int, step: RoutineStep) -> PreviewedStep:
        planner = self._planner
        world_model = PredictedWorld(self._live_service.world_model, self._obstacles, self._state)
        service = ProposalService(world_model)
        service.set_speed(self._live_service.speed)
        self._assume_objects(step)
        locations = dict(planner.layout.locations)
        frame = planner.list_frames(step, self._state.attached_object)[0]
        if step.request.primitive_name == "retract":
            return PreviewedStep(service, None, frame, locations, "")
        if refusal := step.check_robot(service.robot):
            return PreviewedStep(service, None, frame, locations, refusal.cause)
        target = self._predict_target(step, world_model)
        try:
            proposal = planner.propose_step(
                step,
                f"preview of step {index + 1}: {step.name}",
                target,
                self._remaining_scene,
                service,
            )
        except RefusedError as error:
            return PreviewedStep(service, None, frame, locations, error.refusal.cause)
        frame = planner.find_frame(step, proposal)
        self._apply_step(step, proposal, target)
        return PreviewedStep(
            service, proposal, frame, locations, proposal.refusal.cause if proposal.refusal else ""
        )

    def _assume_objects(self, step: RoutineStep) -> None:
        """Locate the objects of `step` that are not yet located, or assume that they lie as demonstrated."""
        layout = self._planner.layout
        for view in (self.routine.views[index] for index in step.view_indices):
            for name, location in layout.locations.items():
                self._initial_transforms.setdefault(name, location.transforms[0])
            if view.object_name in layout.locations:
                continue
            # What an earlier step uncovers lies with the object that covered it.
            T_cover = next(
                (
                    self._initial_transforms[other.object_name]
                    for other in self.routine.views
                    if other.object_name in self._moved_names and is_touching(other, get_view_points(view))
                ),
                None,
            )
            if T_cover is None:
                with contextlib.suppress(RefusedError):
                    layout.update_object(view, self.scene)
            if view.object_name not in layout.locations:
                layout.assume_demonstrated_pose(view, T_cover)
            self._initial_transforms[view.object_name] = layout.locations[view.object_name].transforms[0]

    def _predict_target(self, step: RoutineStep, world_model: WorldModel) -> Selection | None:
        if step.target_index is None:
            return None
        view = self.routine.views[step.target_index]
        if view.object_name not in self._moved_names or step.target_index == self._planner.held_index:
            with contextlib.suppress(RefusedError):
                if target := self._planner.measure_target(step, self.scene, world_model):
                    return world_model.import_selection(target, "operator")
        appearance = self._planner.layout.get_appearance(view)
        target = build_predicted_selection(appearance, appearance.T_base_object, view.object_name)
        return world_model.import_selection(target, "operator")

    def _apply_step(self, step: RoutineStep, proposal: Proposal, target: Selection | None) -> None:
        """Predict the robot and the obstacles after `proposal`, as if it had gone as planned."""
        request = proposal.request
        attached_object = self._state.attached_object
        T_base_reached = request.T_base_tcp
        is_release = step.outcome.is_holding is False or get_primitive(request.primitive_name).releases_object
        if proposal.path:
            for segment in proposal.path.segments:
                if segment.gripper_action == "release":
                    is_release = True
                    T_base_reached = self._live_service.robot.compute_tcp_pose(
                        segment.joint_waypoints[segment.goal_index]
                    )
            last_segment = proposal.path.segments[-1]
            width_m = last_segment.final_width_m if last_segment.gripper_action else last_segment.width_m
            self._state = replace(self._state, q=last_segment.joint_waypoints[-1], width_m=width_m)
        T_motion = compute_target_motion(request, step.outcome if step.push_goal_m is None else None)
        if target and T_motion is not None:
            points = target.with_payload.points
            # An assembly can include its cabinet, which does not move, so it is only removed.
            self._move_obstacles(
                points, points[:0] if step.is_target_assembly else transform_points(T_motion, points)
            )
            attached_object = None
        elif target and get_primitive(request.primitive_name).acquires_object:
            self._move_obstacles(target.with_payload.points, target.points[:0])
            width_m = step.outcome.width_m or request.contact_width_m or self._state.width_m
            attached_object = AttachedObject(
                target.with_payload, request.T_base_tcp, width_m, request.distance_m == 0
            )
            self._state = replace(self._state, width_m=width_m)
        elif attached_object and attached_object.selection and is_release:
            T_carry = T_base_reached @ invert_transform(attached_object.T_base_tcp)
            points = attached_object.selection.points
            self._move_obstacles(points[:0], transform_points(T_carry, points))
        if is_release:
            attached_object = None
        is_grasp = attached_object is not None and self._state.attached_object is None
        if step.target_index is not None and (T_motion is not None or is_grasp):
            self._moved_names.add(self.routine.views[step.target_index].object_name)
        self._state = replace(self._state, attached_object=attached_object)
        self._planner.record_step(step, proposal, T_base_reached, attached_object is not None, step.outcome)

    def _move_obstacles(self, old_points: Array, new_points: Array) -> None:
        self._remaining_scene = ObservedScene(
            [
                selection
                for selection in self._remaining_scene.objects
                if compute_near_mask(selection.points, old_points).mean() < 0.5
            ],
            (),
        )
        obstacles = self._obstacles
        is_kept = ~compute_near_mask(obstacles.points, old_points)
        self._obstacles = replace(
            obstacles,
            ranges_cm=None,
            quantized_points=np.concatenate(
                [obstacles.quantized_points[is_kept], np.rint(new_points / POINT_UNIT_M).astype(np.int16)]
            ),
            plateau_count=int(is_kept[: obstacles.plateau_count].sum()),
        )

"""Compares the result of an executed step with its demonstration."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from backend.common.errors import make_refused_error
from backend.common.geometry import invert_transform, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import ExecutionResult, Proposal
from backend.domain.selection import Selection
from backend.routines.observed_scene import ObservedScene
from backend.routines.outcomes import build_outcome, list_differences
from backend.routines.placement_check import (
    MAX_TOLERANCE_M,
    compute_placement_tolerance,
    describe_displacement,
    measure_placement,
)
from backend.routines.request_frames import compute_target_motion
from backend.routines.step_planner import StepPlanner
from backend.routines.views import compute_view_center
from backend.teaching.routine import ObjectView, RoutineStep, StepOutcome

_MAX_ABSENT_FRACTION = 0.35  # of a released object


class StepComparison:
    """One executed step. `proposal` is the revision that ran, and `planner` has not yet recorded it."""

    def __init__(self, planner: StepPlanner, step: RoutineStep, proposal: Proposal) -> None:
        self._planner = planner
        self._step = step
        self._proposal = proposal
        locations = planner.layout.locations
        names = (planner.routine.views[index].object_name for index in step.view_indices)
        self._locations = [locations[name] for name in names if name in locations]

    def record_and_compare(
        self,
        execution_result: ExecutionResult,
        target: Selection | None,
        earlier_frames: Sequence[RgbdFrame],
        get_scene: Callable[[], ObservedScene],
    ) -> list[str]:
        """Record the step in the planner, and describe each difference from the demonstration.

        The step was planned on `earlier_frames`, and `get_scene` observes its result. Raise `RefusedError` if
        no camera shows an object that the demonstration showed after its release.
        """
        step = self._step
        start_state = self._proposal.start_state
        assert start_state is not None
        outcome = build_outcome(execution_result, start_state.attached_object is not None)
        is_holding = execution_result.attached_object is not None
        differences = list_differences(self._adapt_outcome(target), outcome, is_holding)
        is_demonstrated_object = step.held_index == self._planner.held_index and not any(
            location.substitute for location in self._locations
        )
        T_base_reached = execution_result.T_base_reached
        released_view = self._planner.record_step(
            step,
            self._proposal,
            execution_result.T_base_tcp if T_base_reached is None else T_base_reached,
            is_holding,
            outcome,
        )
        if released_view is None:
            return differences
        name = released_view.object_name
        if step.outcome.T_goal_released is not None and is_demonstrated_object:
            if displacement := self._check_placement(released_view, get_scene().frames, earlier_frames):
                differences.append(f"the {name} is {displacement}")
        elif (step.outcome.stays_in_position or step.outcome.T_goal_released is not None) and _is_absent(
            released_view, get_scene()
        ):
            differences.append(f"the {name} is not where it was released")
        return differences

    def _adapt_outcome(self, target: Selection | None) -> StepOutcome:
        """Return the demonstrated outcome without what other objects or the operator's edit may change."""
        outcome = self._step.outcome
        proposal = self._proposal
        if any(location.is_adapted for location in self._locations):
            outcome = replace(outcome, width_m=None, mass_kg=None, contact_error_m=None, depth_m=None)
        if proposal.parent_id is not None and proposal.T_base_original is not None:
            outcome = replace(outcome, width_m=None, contact_error_m=None)
        T_motion = compute_target_motion(proposal.request)
        if self._step.push_goal_m is not None and T_motion is not None:
            assert target is not None
            center_m = target.measurements.center_m
            outcome = replace(outcome, travel_m=math.dist(transform_points(T_motion, center_m), center_m))
        return outcome

    def _check_placement(
        self, released_view: ObjectView, frames: Sequence[RgbdFrame], earlier_frames: Sequence[RgbdFrame]
    ) -> str | None:
        """Describe where the object is if that differs from the demonstration, relative to the reference.

        Without a reference, the pose of `released_view`, at which the gripper opened, is expected.
        """
        step = self._step
        layout = self._planner.layout
        name = released_view.object_name
        reference_view = None
        if step.reference_index not in (None, step.held_index):
            assert step.reference_index is not None
            reference_view = layout.get_appearance(self._planner.routine.views[step.reference_index])
        released, T_base_reference = measure_placement(released_view, frames, reference_view, earlier_frames)
        if released.is_contradicted:
            return "not where it was released"
        if not released.is_confirmed:
            cause = f"No camera shows the {name} well enough to confirm its position."
            advice = "Check it. Then repeat the step, or continue with the next one."
            raise make_refused_error(RefusalCode.NOT_VISIBLE, cause, advice)
        if reference_view is None:
            return describe_displacement(released_view, released.T_base_object, MAX_TOLERANCE_M, False)
        if T_base_reference is None:
            T_base_reference = reference_view.T_base_object
        if layout.locations[reference_view.object_name].is_round:  # its measured yaw is noise
            center_m, located_center_m = (
                compute_view_center(reference_view, T)
                for T in (T_base_reference, reference_view.T_base_object)
            )
            T_base_reference = make_transform(center_m - located_center_m) @ reference_view.T_base_object
        T_edit = self._proposal.request.T_base_tcp @ invert_transform(self._proposal.T_base_initial)
        T_base_expected = T_edit @ T_base_reference @ step.request.T_base_tcp @ step.outcome.T_goal_released
        displacement = describe_displacement(
            replace(released_view, T_base_object=T_base_expected),
            released.T_base_object,
            compute_placement_tolerance(released_view, reference_view),
            has_yaw=not any(location.is_round for location in self._locations),
        )
        return displacement and f"{displacement} at the {reference_view.object_name}"


def _is_absent(view: ObjectView, scene: ObservedScene) -> bool:
    return (
        scene.compute_absent_fraction(view, view.T_base_object) > _MAX_ABSENT_FRACTION
        and scene.refine_view(view, [view.T_base_object]) is None
    )

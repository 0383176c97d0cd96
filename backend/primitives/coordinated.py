"""Base class of the primitives that use two manipulators, and the stage that both end with."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, override

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest, PathSegment
from backend.planning.primitive import MotionPrimitive
from backend.planning.segments import (
    CheckedSegment,
    build_segment,
    check_segment,
    plan_first_feasible,
    require_valid_path,
)
from backend.primitives.release import MIN_RELEASE_MARGIN_M, build_release_checker

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext
    from backend.planning.stage_planner import StagePlanner

_RELEASE_GAPS_M = (0.03, 0.016, 0.008)  # tried in order
_RETREAT_DISTANCES_M = (0.1, 0.06)


class CoordinatedPrimitive(MotionPrimitive):
    """A motion of the request's manipulator and of its `partner`."""

    has_editable_width = True
    force_field = "grip_force_n"
    can_flip_goal = False

    @abstractmethod
    @override
    def plan_stages(self, request: MotionRequest, planner: StagePlanner) -> None: ...

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        raise make_refused_error(RefusalCode.UNKNOWN_ARM, f"A {self.name} needs a second arm.")


def add_release_stage(planner: StagePlanner, name: str) -> None:
    """Add the stage in which the manipulator `name` opens its gripper and retreats along its axis."""
    T_base_tcp = planner.robots[name].compute_tcp_pose(planner.states[name].q)
    context = planner.build_context(MotionRequest("gripper", T_base_tcp, manipulator=name))
    try:
        segments = plan_first_feasible(
            lambda option: _plan_release(context, *option),
            [(gap_m, distance_m) for distance_m in _RETREAT_DISTANCES_M for gap_m in _RELEASE_GAPS_M],
        )
    except RefusedError as error:
        raise RefusedError(planner.attribute_refusal(name, error.refusal)) from None
    planner.add_segments((context, segments))


def _plan_release(context: PlanningContext, gap_m: float, distance_m: float) -> list[CheckedSegment]:
    q = context.start_q
    width_m = min(context.start_width_m + gap_m, context.robot.gripper.max_width_m)
    release: PathSegment = replace(
        build_segment(context, "release", q[None], context.start_width_m, "gripping"),
        gripper_action="release",
        final_width_m=width_m,
        is_relative=True,
    )
    release_checker = build_release_checker(context, release, MIN_RELEASE_MARGIN_M)
    release_checker.validate_opening(width_m)
    T_base_end = context.T_base_start @ make_transform((0, 0, -distance_m))
    check_result = context.get_checker(False).check_linear_move(q, T_base_end, width_m, "gripping")
    joints = require_valid_path("retreat", check_result)
    release_checker.validate_retreat("retreat", joints, width_m)
    retreat = build_segment(context, "retreat", joints, width_m, "gripping")
    return [
        check_segment(context, release),
        check_segment(context, replace(retreat, has_attached_object=False)),
    ]

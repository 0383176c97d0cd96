"""Pour: tilt the attached container about its lip over a target, and return it upright."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, override

import numpy as np

from backend.common.geometry import compute_pose_error
from backend.common.serialization import Array
from backend.domain.contact_motion import ContactMeasurements
from backend.domain.proposal import MotionRequest, PlannedPath, StartState
from backend.planning.execution_trace import ExecutionTrace, PrimitiveResult
from backend.planning.pose_paths import compute_hinged_poses
from backend.planning.primitive import CardValue, GripperSweep, MotionPreview, MotionPrimitive
from backend.planning.segments import CheckedSegment, build_segment, check_segment, require_valid_path
from backend.primitives.strokes import build_pose_segment, require_parameter, validate_object_held

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

_STEP_RAD = 0.015
_TILT_SPEED_M_S = 0.08
_POURING_SPEED_M_S = 0.04  # lets the contents leave before the container turns back
_POURING_ANGLE_RAD = math.radians(75)


class PourPrimitive(MotionPrimitive):
    """Tilt by `rotation` from the goal pose.

    Up to 90°, the lip also sinks by at most `distance_m`, the container's height, as its bottom swings up.
    """

    name = "pour"
    can_tilt_goal = False

    @override
    def validate_start_state(self, request: MotionRequest, start_state: StartState) -> None:
        validate_object_held(start_state, "the container to pour from")

    @override
    def is_on_target(self, context: PlanningContext) -> bool:
        return False  # Another pose would pour beside the target.

    @override
    def build_gripper_sweeps(self, context: PlanningContext) -> list[GripperSweep]:
        return [GripperSweep("tilt", _compute_tilt_poses(context.request), "free")]

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        poses = _compute_tilt_poses(context.request)
        width_m = context.travel_width_m
        require_valid_path("tilt", context.initial_checker.check_gripper_path(poses, width_m, "free"))
        is_pouring = _compute_tilt_angles(context.request) >= _POURING_ANGLE_RAD

        def plan_tilt_and_return(q: Array) -> list[CheckedSegment]:
            tilt_segment = replace(
                build_pose_segment(context, "tilt", q, poses, width_m, "free"),
                speed_limits_m_s=np.where(is_pouring, _POURING_SPEED_M_S, _TILT_SPEED_M_S),
                allows_target_contact=True,  # by the contents, so safe mode asks the operator
                empties_attached_object=True,
            )
            return_segment = replace(
                build_segment(context, "return", tilt_segment.joint_waypoints[::-1], width_m),
                speed_limits_m_s=np.where(is_pouring[::-1], _TILT_SPEED_M_S, np.inf),
            )
            return [check_segment(context, tilt_segment), check_segment(context, return_segment)]

        return context.goal_planner.plan_to_pose("transit", context.T_base_goal, plan_tilt_and_return)

    @override
    def build_preview(self, request: MotionRequest) -> MotionPreview:
        return MotionPreview(_compute_tilt_poses(request))

    @override
    def build_card_values(self, request: MotionRequest, path: PlannedPath | None) -> list[CardValue]:
        angle_text = f"{math.degrees(_compute_tilt_angles(request)[-1]):.0f}°"
        card_values = [("angle", angle_text), *super().build_card_values(request, path)]
        if request.max_drop_m is not None:
            card_values.append(("max drop", f"{request.max_drop_m * 1000:.0f} mm"))
        return card_values

    @override
    def evaluate_trace(self, request: MotionRequest, trace: ExecutionTrace) -> PrimitiveResult | None:
        tilted_poses = [end.T_base_tcp for end in trace.segment_ends if end.segment_name == "tilt"]
        if not tilted_poses:
            return None
        angle_rad = compute_pose_error(tilted_poses[0], request.T_base_tcp)[1]
        return PrimitiveResult(
            ContactMeasurements(angle_rad=angle_rad), f"It tilted by {math.degrees(angle_rad):.0f}°."
        )


def _compute_tilt_angles(request: MotionRequest) -> Array:
    angle_rad = abs(require_parameter(request.rotation, "rotation").angle_rad)
    return np.linspace(0, angle_rad, math.ceil(angle_rad / _STEP_RAD) + 1)


def _compute_tilt_poses(request: MotionRequest) -> Array:
    rotation = require_parameter(request.rotation, "rotation")
    lip_m = request.T_base_tcp[:3, 3] + rotation.offset_m
    axis = rotation.axis * math.copysign(1.0, rotation.angle_rad)
    angles_rad = _compute_tilt_angles(request)
    # The descent approximates the rise of the bottom, 1 - cos, and ends without a corner.
    descents_m = (request.distance_m or 0.0) * np.sin(np.minimum(angles_rad, math.pi / 2)) ** 8
    poses = compute_hinged_poses(request.T_base_tcp, lip_m, axis, angles_rad)
    poses[:, 2, 3] -= descents_m
    return poses

"""Parts that the compliant primitives share. A failed check raises `RefusedError`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from backend.common.errors import Refusal, make_refused_error
from backend.common.geometry import make_gripper_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.compliance import Compliance
from backend.devices.protocols import MAX_TRACKING_ERROR_M
from backend.domain.contact_motion import ContactStroke, PathStep
from backend.domain.proposal import ContactMode, PathSegment, StartState
from backend.planning.execution_trace import StrokeTrace
from backend.planning.pose_paths import compute_offset_poses, solve_pose_path
from backend.planning.segments import CheckedSegment, build_segment, check_segment, plan_first_feasible

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

type AxisSpring = tuple[float, float]  # stiffness and deviation limit, along or about one axis

STIFF_N_M = 3000.0
SOFT_N_M = 300.0
# These limits are the tracking tolerance, so they add nothing to the path check.
STIFF_TRANSLATION: AxisSpring = (STIFF_N_M, MAX_TRACKING_ERROR_M)
PRESSING_SPRING: AxisSpring = (100.0, MAX_TRACKING_ERROR_M)  # along a constant force
STIFF_ROTATION: AxisSpring = (60.0, 0.05)
SOFT_ROTATION: AxisSpring = (15.0, 0.05)
DEFAULT_STOP_TORQUE_NM = 2.0
RETREAT_DISTANCES_M = (0.06, 0.03)  # tried in order

_LAG_MARGIN_M = 0.001


def build_compliance(
    T_base_tcp: Array,
    z_axis: Array,
    y_axis: Array | None,
    *springs: AxisSpring,
    force_n: ArrayLike = (0, 0, 0),
) -> Compliance:
    """Build a compliance from six `springs`: along x, y and z, then about them.

    The axes are base-frame directions at the pose `T_base_tcp`. If `y_axis` is None, it is the most vertical.
    """
    if y_axis is None:
        y_axis = np.eye(3)[2 if abs(z_axis[2]) < 0.9 else 1]
    stiffness, max_deviation = np.array(springs).T.copy()
    axes = T_base_tcp[:3, :3].T @ make_gripper_rotation(z_axis, y_axis)
    return Compliance(axes, stiffness, max_deviation, np.array(force_n, float))


def build_driving_spring(force_n: float) -> AxisSpring:
    """Return the stiff spring along the motion, which may lag until it applies `force_n`."""
    return STIFF_N_M, max(force_n / STIFF_N_M + _LAG_MARGIN_M, MAX_TRACKING_ERROR_M)


def build_pose_segment(
    context: PlanningContext, name: str, q: Array, poses: Array, width_m: float, contact_mode: ContactMode
) -> PathSegment:
    """Build an unchecked segment from `q` through the (N, 4, 4) `poses`, of which the first is at `q`."""
    joints = solve_pose_path(context.collision_model, name, q, poses)
    return build_segment(context, name, joints, width_m, contact_mode)


def build_stroke_segment(
    context: PlanningContext, name: str, q: Array, poses: Array, width_m: float, stroke: ContactStroke
) -> PathSegment:
    """Build an unchecked compliant segment along `poses`."""
    return replace(build_pose_segment(context, name, q, poses, width_m, "compliant"), stroke=stroke)


def build_release_segment(
    context: PlanningContext, q: Array, grip_width_m: float, width_m: float
) -> PathSegment:
    """Build the unchecked opening of the fingers at `q`, or wherever the previous segment really ends."""
    return replace(
        build_segment(context, "release", q[None], grip_width_m, "compliant"),
        gripper_action="release",
        final_width_m=width_m,
        is_relative=True,
    )


def plan_relative_retreat(
    context: PlanningContext,
    q: Array,
    direction: Array,
    width_m: float,
    *,
    has_attached_object: bool = False,
    back_off_m: Array | None = None,
    distances_m: Sequence[float] = RETREAT_DISTANCES_M,
) -> CheckedSegment:
    """Plan a retreat by `back_off_m` and then along `direction`, from wherever the arm really is."""
    T_base_start = context.collision_model.compute_tcp_pose(q)
    first_offset_m = np.zeros(3) if back_off_m is None else back_off_m

    def plan_distance(distance_m: float) -> CheckedSegment:
        offsets_m = np.array([first_offset_m, first_offset_m + direction * distance_m])
        poses = compute_offset_poses(T_base_start, offsets_m)
        segment = build_pose_segment(context, "retreat", q, poses, width_m, "dragging")
        return check_segment(
            context, replace(segment, has_attached_object=has_attached_object, is_relative=True)
        )

    return plan_first_feasible(plan_distance, distances_m)


def compute_step_pose(T_base_goal: Array, step: PathStep) -> Array:
    """Return the (4, 4) TCP pose of `step`."""
    return make_transform(T_base_goal[:3, 3] + step.offset_m, T_base_goal[:3, :3] @ step.R_goal_tcp)


def require_parameter[T](parameter: T | None, name: str) -> T:
    """Return `parameter`. Raise `RefusedError` if the request lacks it."""
    if parameter is None:
        raise make_refused_error(RefusalCode.BAD_REQUEST, f"This motion needs a value for {name}.")
    return parameter


def validate_object_held(start_state: StartState, object_description: str) -> None:
    """Raise `RefusedError` unless the gripper holds a measured object."""
    if start_state.attached_object is None or start_state.attached_object.selection is None:
        cause = "The gripper holds no measured object."
        raise make_refused_error(RefusalCode.HAND_EMPTY, cause, f"Grasp {object_description} first.")


def build_blocked_refusal(trace: StrokeTrace, progress_text: str, advice: str) -> Refusal:
    """Return the refusal of a stroke that a load or a deviation ended after `progress_text`."""
    force_n = np.linalg.norm(trace.forces_n, axis=1).max()
    torque_nm = np.linalg.norm(trace.torques_nm, axis=1).max()
    name = trace.segment.name
    if trace.end == "deviation":
        code, summary = RefusalCode.DEVIATED, f"The {name} left its allowed deviation"
    else:
        code, summary = RefusalCode.BLOCKED, f"The {name} was blocked"
    cause = f"{summary} after {progress_text}, at {force_n:.1f} N and {torque_nm:.2f} Nm."
    return Refusal(code, cause, advice, segment_name=name, position_m=trace.tcp_positions_m[-1])

"""Checks of the robot state from which a path starts."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import transform_points
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import AttachedObject, StartState
from backend.planning.request_validation import check_joint_configuration, validate_range
from backend.planning.search_refusals import TransitRefusedError
from backend.planning.stages import ObjectHolder
from backend.robot.model import RobotModel

if TYPE_CHECKING:  # The window imports this module, and that one imports numba.
    from backend.collision.resting_arms import RestingArm

# A path remains valid while the robot is within these tolerances of its start state.
START_TOLERANCE_RAD = 0.025
START_TOLERANCE_M = 0.002

_MAX_GRIP_DISTANCE_M = 0.06  # of a TCP from the measured surface of an object that it grips


def validate_start_state(robot: RobotModel, start_state: StartState) -> None:
    """Raise `RefusedError` if the measured gripper width or joint configuration is out of range."""
    max_width_m = robot.gripper.max_width_m + START_TOLERANCE_M
    validate_range("The measured gripper width", start_state.width_m, -START_TOLERANCE_M, max_width_m, " m")
    if refusal := check_joint_configuration(robot, start_state.q):
        raise TransitRefusedError(refusal, "start")


def is_same_attached_object(first: AttachedObject | None, second: AttachedObject | None) -> bool:
    """Return whether two grippers hold the same measured object."""
    return bool(
        first
        and second
        and first.selection
        and second.selection
        and first.selection.id == second.selection.id
    )


def validate_independent_arm(
    robot: RobotModel, start_state: StartState, resting_arms: Iterable[RestingArm]
) -> None:
    """Raise `RefusedError` if another arm holds or may hold the object of `start_state`."""
    holder = ObjectHolder(robot, start_state)
    for arm in resting_arms:
        if is_same_attached_object(start_state.attached_object, arm.state.attached_object):
            cause = "Both arms hold the object, so neither can move alone."
            raise make_refused_error(
                RefusalCode.HELD_BY_BOTH, cause, "Carry it with both, or open one gripper."
            )
        other_holder = ObjectHolder(robot.cell_robots[arm.name], arm.state)
        for first, second in ((holder, other_holder), (other_holder, holder)):
            if _may_hold_object_of(first, second):
                cause = (
                    f"It is unknown what {first.robot.format_name('gripper')} holds. Both arms may hold one "
                    "object, so neither can move alone."
                )
                advice = "Open a gripper that is empty, or support the object and open one gripper."
                raise make_refused_error(RefusalCode.HELD_BY_BOTH, cause, advice)


def _may_hold_object_of(holder: ObjectHolder, other_holder: ObjectHolder) -> bool:
    """Return whether `holder` grips something unknown, as after a restart, that may be the other's object."""
    attached_object, other_object = holder.state.attached_object, other_holder.state.attached_object
    if attached_object is None or attached_object.selection or other_object is None:
        return False
    # Until its lift, a selection may be only a part, such as one handle.
    if other_object.selection is None or other_object.is_supported:
        return True
    points_m = transform_points(other_holder.compute_object_motion(), other_object.selection.points)
    position_m = holder.robot.compute_tcp_pose(holder.state.q)[:3, 3]
    return bool(np.linalg.norm(points_m - position_m, axis=1).min() < _MAX_GRIP_DISTANCE_M)


def describe_state_change(
    robot: RobotModel, planned_state: StartState, current_state: StartState
) -> str | None:
    """Describe why a path from `planned_state` is invalid in `current_state`, or return None."""
    rotation_rad = np.abs(current_state.q - planned_state.q).max()
    displacement_m = robot.compute_max_link_displacement(planned_state.q, current_state.q)
    if not (rotation_rad < START_TOLERANCE_RAD and displacement_m <= START_TOLERANCE_M):
        amount_text = f"{displacement_m * 1000:.0f} mm and {np.degrees(rotation_rad):.1f}°"
        return f"{robot.format_name('arm')} has moved by {amount_text}"
    gripper_name = robot.format_name("gripper")
    if (current_state.attached_object is None) != (planned_state.attached_object is None):
        return f"{gripper_name} {'is now empty' if planned_state.attached_object else 'now holds an object'}"
    if not abs(current_state.width_m - planned_state.width_m) <= START_TOLERANCE_M:
        planned_width_mm, current_width_mm = planned_state.width_m * 1000, current_state.width_m * 1000
        return f"{gripper_name} width has changed from {planned_width_mm:.0f} to {current_width_mm:.0f} mm"
    return None

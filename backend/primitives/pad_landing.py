"""Refuse a grip in which advancing pads would land on a wide surface instead of closing on an object."""

from typing import TYPE_CHECKING

import numpy as np

from backend.common.errors import Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

_MIN_OVERLAP_M = 0.004  # of a pad with a point that stops it
_DEPTH_TOLERANCE_M = 0.002
_MIN_POINT_COUNT = 4


def validate_pad_landing(context: PlanningContext, T_base_tcp: Array, open_width_m: float) -> None:
    """Raise `RefusedError` if the pads would advance into a surface that continues under the open fingers.

    The path check lets the fingers touch it, as part of the target. A sampled grasp has its own contacts.
    """
    robot = context.robot
    if robot.gripper.linkage is None or context.request.contact_width_m is not None:
        return
    x_m, y_m, z_m = ((context.snapshot.points - T_base_tcp[:3, 3]) @ T_base_tcp[:3, :3]).T
    depths_m = robot.fingertip_offset_m - z_m
    widths_m = 2 * np.abs(y_m)
    is_in_plane = (np.abs(x_m) < robot.end_effector.finger_width_m / 2) & (depths_m > 0)
    is_in_plane &= depths_m < robot.end_effector.finger_length_m
    is_enclosed = is_in_plane & (widths_m < open_width_m)
    offsets_m = np.array([robot.gripper.compute_tcp_offset(width_m) for width_m in widths_m[is_enclosed]])
    stop_width_m = widths_m[is_enclosed][depths_m[is_enclosed] + offsets_m > _MIN_OVERLAP_M].max(initial=0.0)
    is_under_finger = is_in_plane & ~is_enclosed & (widths_m < open_width_m + 2 * robot.finger_thickness_m)
    is_reached = is_under_finger & (
        depths_m + robot.gripper.compute_tcp_offset(stop_width_m) > _DEPTH_TOLERANCE_M
    )
    if is_reached.sum() >= _MIN_POINT_COUNT:
        cause = "The pads advance as they close, and would press on a surface that is wider than the gripper."
        advice = "Raise the pose, or close across a narrower part."
        position_m = context.snapshot.points[is_reached][0].astype(float)
        raise RefusedError(
            Refusal(RefusalCode.COLLISION, cause, advice, segment_name="grip", position_m=position_m)
        )

"""Speed limits of a compliant segment. Compliance does not soften an impact, which the moving mass causes."""

import numpy as np

from backend.collision.proximity import compute_path_proximity
from backend.common.serialization import Array
from backend.domain.proposal import PathSegment
from backend.planning.contact_limits import compute_contact_speeds
from backend.planning.context import PlanningContext
from backend.planning.effective_mass import compute_effective_masses
from backend.planning.step_durations import compute_step_lengths

# Of the torque limit. A faster impact of a gripped knob on its end stop makes the pads slip and chatter.
_ANGULAR_SPEED_RAD_S_PER_NM = 0.0125
# A turn first seats the pads on the part. They chatter if they slip on it quickly.
_SEATING_ANGLE_RAD = 0.06
_SEATING_SPEED_RAD_S = 0.02
_MAX_ACCELERATION_RAD_S2 = 0.03  # the inertia of a massive part would otherwise make the pads slip
_GRIPPER_RADIUS_M = 0.11
_MIN_STEP_M = 1e-9


def compute_stroke_speed_limits(
    context: PlanningContext, segment: PathSegment, unobserved_mask: Array, range_m: float
) -> Array:
    """Return (N,) TCP speed limits in m/s, at which a rigid stop at any waypoint obeys the limits.

    An obstacle within `range_m` may be hit.
    """
    robot = context.robot
    limits = robot.cell.limits
    link_frames = context.collision_model.compute_kinematics(
        segment.joint_waypoints, segment.width_m
    ).link_frames
    steps_m = np.diff(segment.tcp_positions_m, axis=0)
    lengths_m = np.linalg.norm(steps_m, axis=1).clip(_MIN_STEP_M)
    masses_kg = compute_effective_masses(
        robot, link_frames[:-1], segment.tcp_positions_m[:-1], steps_m / lengths_m[:, None]
    )
    speeds_m_s = compute_contact_speeds(limits, segment, masses_kg)
    attached_object = context.attached_object
    if attached_object and attached_object.mass_kg is not None and segment.T_base_target_grip is None:
        # Where only the carried tool can make contact, its grip passes on less of the arm's impact.
        checker = context.get_segment_checker(segment)
        path_kinematics = checker.compute_kinematics(segment.joint_waypoints, segment.width_m)
        proximity = compute_path_proximity(checker, path_kinematics, "free", range_m, range_m)
        is_robot_near = proximity.robot_travel_m > 0
        tool_speeds_m_s = compute_contact_speeds(limits, segment, masses_kg, attached_object.mass_kg)
        speeds_m_s = np.where((is_robot_near | unobserved_mask)[:-1], speeds_m_s, tool_speeds_m_s)
    # The impact adds to the load of friction or of a spring, which may be just under the stop force.
    assert segment.stroke is not None
    speeds_m_s *= 1 - segment.stroke.stop_force_n / limits.unexpected_force_n
    rotation_steps = np.diff(link_frames[:, robot.hand_link_index, :, :3], axis=0)
    angles_rad = np.linalg.norm(rotation_steps, axis=(1, 2)) / np.sqrt(2)
    # In unobserved space, the far end of the turning gripper may hit something too.
    swing_lengths_m = angles_rad * _GRIPPER_RADIUS_M * (unobserved_mask[1:] | unobserved_mask[:-1])
    durations_s = np.maximum(
        np.maximum(lengths_m, swing_lengths_m) / speeds_m_s,
        angles_rad / (_ANGULAR_SPEED_RAD_S_PER_NM * limits.unexpected_torque_nm),
    )
    if segment.stroke.guide == "hinge":
        turned_rad = np.cumsum(angles_rad) - angles_rad
        remaining_rad = angles_rad.sum() - turned_rad - angles_rad
        ramps_rad = np.minimum(turned_rad - _SEATING_ANGLE_RAD, remaining_rad).clip(0)
        speeds_rad_s = np.sqrt(_SEATING_SPEED_RAD_S**2 + 2 * _MAX_ACCELERATION_RAD_S2 * ramps_rad)
        durations_s = np.maximum(durations_s, angles_rad / speeds_rad_s)
    limits_m_s = compute_step_lengths(robot, segment.joint_waypoints, segment.tcp_positions_m) / durations_s
    return np.append(limits_m_s, limits_m_s[-1])

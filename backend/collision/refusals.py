"""Convert path violations to refusals that name the segment, robot part, position and distance."""

import math

import numpy as np

from backend.collision.pair_group import SCENE_OBSTACLE_NAME, CollisionPairGroup
from backend.collision.robot_model import RobotCollisionModel, WaypointKinematics
from backend.common.errors import Refusal
from backend.common.geometry import compute_pose_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.robot import kinematics, singularity
from backend.robot.model import RobotModel

_ADVICE_BY_CODE = {
    RefusalCode.COLLISION: "Move or rotate the pose away from that position, or approach from another side.",
    RefusalCode.OTHER_ARM: "Move that arm out of the way first, such as to home, or use it for this motion.",
    RefusalCode.TABLE: "Raise the pose, or tilt the gripper less.",
    RefusalCode.KEEP_OUT: "Choose a pose and a path outside the box.",
    RefusalCode.SELF_COLLISION: "Choose a pose farther from the base, or tilt the gripper less.",
}
_SINGULARITY_ADVICE = {
    "wrist": "Tilt the gripper by 10°, so that the last joint is not parallel to the fourth.",
    "shoulder": "Keep the wrist farther from the axis of the first joint.",
}
_PART_MOTION_SEGMENTS = ("push", "slide", "rotate")  # these move a part that may not be gripped
_SEGMENT_PHRASES = {
    "open": "As the fingers move",
    "grip": "As the fingers close",
    "release": "As the fingers open",
}


def format_position(position_m: Array) -> str:
    """Format `position_m` as "(x, y, z) mm"."""
    return "({}, {}, {}) mm".format(*(round(float(coordinate_m) * 1000) for coordinate_m in position_m))


def format_obstacle(
    group: CollisionPairGroup,
    pair_index: int,
    path_kinematics: WaypointKinematics,
    waypoint: int,
    node_index: int,
) -> str:
    """Return the display name of a pair's obstacle. A measured point has no name, so it gets its position."""
    obstacle_name = group.pairs[pair_index].obstacle_name
    if obstacle_name != SCENE_OBSTACLE_NAME:
        return obstacle_name
    position_m = group.compute_node_position(pair_index, path_kinematics, waypoint, node_index)
    return f"{obstacle_name} at {format_position(position_m)}"


def build_collision_refusal(
    robot: RobotModel,
    group: CollisionPairGroup,
    pair_index: int,
    path_kinematics: WaypointKinematics,
    start_waypoint: float,
    has_arm: bool,
    segment_name: str,
) -> Refusal:
    """Build the refusal for a colliding pair at its closest approach from `start_waypoint` on."""
    pair = group.pairs[pair_index]
    distance_m, waypoint, position_m = group.find_closest_point(pair_index, path_kinematics, start_waypoint)
    distance_text = f"{abs(distance_m) * 1000:.1f} mm"
    location_text = f"{pair.obstacle_name} at {format_position(position_m)}"
    if distance_m < 0:
        violation_text = f"go {distance_text} into {location_text}"
    else:
        margin_text = f"{pair.margin_m * 1000:.3g} mm"
        violation_text = f"come within {distance_text} of {location_text}, where the margin is {margin_text}"
    advice = _ADVICE_BY_CODE[pair.refusal_code]
    if pair.is_attached_object and pair.refusal_code == RefusalCode.TABLE:
        advice = "Raise the pose, or set the object down with a place."
    if pair.part_link_index == 0:
        advice = "Clear the space around the base, or check the camera calibration."
    part_phrase = format_part_phrase(robot, pair.part_name)
    is_moved_part = pair.is_attached_object and segment_name in _PART_MOTION_SEGMENTS
    if is_moved_part and pair.refusal_code == RefusalCode.COLLISION:
        part_phrase, advice = (
            "the moved part",
            "Move that obstacle out of its way, or ask for a shorter motion.",
        )
    cause = f"{_format_segment_phrase(segment_name)}, {part_phrase} would {violation_text}."
    q = path_kinematics.joints[waypoint] if has_arm else None
    return Refusal(
        pair.refusal_code, cause, advice, False, segment_name, pair.part_name, position_m, distance_text, q
    )


def build_path_workspace_refusal(
    collision_model: RobotCollisionModel,
    path_kinematics: WaypointKinematics,
    start_waypoint: int,
    segment_name: str,
) -> Refusal:
    """Build the refusal for the waypoint farthest outside the workspace from `start_waypoint` on."""
    excess_m = _compute_workspace_excess(collision_model, path_kinematics.tcp_m[start_waypoint:])
    waypoint = start_waypoint + int(excess_m.max(axis=1).argmax())
    return build_workspace_refusal(
        collision_model, path_kinematics.tcp_m[waypoint], segment_name, path_kinematics.joints[waypoint]
    )


def build_workspace_refusal(
    collision_model: RobotCollisionModel, position_m: Array, segment_name: str, q: Array | None = None
) -> Refusal:
    """Build the refusal for a TCP at `position_m` outside the workspace."""
    axis = int(_compute_workspace_excess(collision_model, position_m).argmax())
    min_mm, max_mm = (round(bound * 1000) for bound in collision_model.workspace[:, axis])
    distance_text = f"{_compute_workspace_excess(collision_model, position_m)[axis] * 1000:.1f} mm"
    cause = (
        f"{_format_segment_phrase(segment_name)}, the TCP would be {distance_text} outside the workspace "
        f"at {format_position(position_m)}."
    )
    advice = f"Keep {'xyz'[axis]} between {min_mm} and {max_mm} mm."
    return Refusal(
        RefusalCode.WORKSPACE, cause, advice, False, segment_name, "TCP", position_m, distance_text, q
    )


def build_stroke_singularity_refusal(
    path_kinematics: WaypointKinematics, waypoint: int, segment_name: str
) -> Refusal:
    """Build the refusal for a compliant stroke that is too near a singularity at `waypoint`."""
    name = singularity.find_near_singularity(path_kinematics.jacobians[waypoint]) or "arm"
    position_m = path_kinematics.tcp_m[waypoint]
    cause = (
        f"{_format_segment_phrase(segment_name)}, the arm would be too near its {name} singularity at "
        f"{format_position(position_m)} to yield and to measure force."
    )
    advice = _SINGULARITY_ADVICE.get(name, "Work nearer to the base.")
    return Refusal(
        RefusalCode.JOINT_JUMP,
        cause,
        advice,
        False,
        segment_name,
        name,
        position_m,
        q=path_kinematics.joints[waypoint],
    )


def build_ik_refusal(
    collision_model: RobotCollisionModel,
    joints: Array,
    ik_status: int,
    joint_index: int,
    T_base_goal: Array,
    segment_name: str,
) -> Refusal:
    """Build the refusal for a failed IK solution. The last row of `joints` is the failed waypoint."""
    q = joints[-2]
    T_base_tcp = collision_model.compute_tcp_pose(q)
    distance_m, angle = compute_pose_error(T_base_tcp, T_base_goal)
    pose_error_text = f"{distance_m * 1000:.0f} mm"
    if angle_deg := round(math.degrees(angle)):
        pose_error_text += f" and {angle_deg}°"
    location_text = f"at {format_position(T_base_tcp[:3, 3])}, {pose_error_text} short of the pose"
    part_name = f"joint {joint_index + 1}"
    singularity_name = None
    if ik_status != kinematics.JOINT_LIMIT and not singularity.is_redundant(len(q)):
        singularity_name = singularity.find_near_singularity(
            collision_model.compute_kinematics(q[None], 0.0).jacobians[0]
        )
    if singularity_name in _SINGULARITY_ADVICE:
        code = RefusalCode.JOINT_JUMP
        part_name = singularity_name
        violation_text = f"the arm would be too near its {singularity_name} singularity"
        advice = _SINGULARITY_ADVICE[singularity_name]
    elif ik_status == kinematics.NO_IK or singularity_name == "elbow":
        code = RefusalCode.NO_IK
        part_name = "arm"
        violation_text = "the arm would be at the end of its reach"
        advice = "Choose a pose nearer to the base, or tilt the gripper to point away from the base."
    elif ik_status == kinematics.JOINT_LIMIT:
        limit_rad = collision_model.joint_limits[int(joints[-1, joint_index] > q[joint_index]), joint_index]
        code = RefusalCode.JOINT_LIMIT
        violation_text = f"{part_name} would reach its limit of {math.degrees(limit_rad):.0f}°"
        advice = "Rotate the gripper by 180° about its approach axis, or tilt it."
    else:
        jump_deg = math.degrees(abs(joints[-1, joint_index] - q[joint_index]))
        code = RefusalCode.JOINT_JUMP
        violation_text = f"{part_name} would jump by {jump_deg:.0f}° near a singularity"
        advice = "Shift or tilt the pose slightly."
    cause = f"{_format_segment_phrase(segment_name)}, {violation_text} {location_text}."
    return Refusal(code, cause, advice, False, segment_name, part_name, T_base_tcp[:3, 3], pose_error_text, q)


def _compute_workspace_excess(collision_model: RobotCollisionModel, points: Array) -> Array:
    return np.maximum(collision_model.workspace[0] - points, points - collision_model.workspace[1])


def _format_segment_phrase(segment_name: str) -> str:
    return _SEGMENT_PHRASES.get(segment_name, f"In the {segment_name} segment")


def format_part_phrase(robot: RobotModel, part_name: str) -> str:
    """Return `part_name` as it appears in a sentence, with an article unless it is a numbered arm link."""
    return part_name if robot.is_arm_part(part_name) else f"the {part_name}"

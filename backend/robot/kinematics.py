"""Forward kinematics along a path, and inverse kinematics along a straight line.

The arm is any serial chain of revolute joints. The kernels take `joint_indices`, a tuple with one entry
for each joint: numba compiles them once for each tuple length, so that their loops unroll.
"""

import math

import numpy as np

from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array

LINEAR_STEP_M = 0.003
ANGULAR_STEP_RAD = 0.025
MAX_JOINT_JUMP_RAD = 0.2
LIMIT_MARGIN_RAD = 0.01

# Frames are 3×4 matrices: the base, the arm links, the hand, both fingers, any knuckles, and last the
# attached object. IK needs only those up to the hand, and stores the current, goal and start TCP poses at
# these offsets from the hand's index.
TCP_FRAME_OFFSET, GOAL_FRAME_OFFSET, _START_FRAME_OFFSET = range(1, 4)

REACHED, NO_IK, JOINT_LIMIT, JOINT_JUMP = range(4)
IK_DAMPING = 1e-6

_LIMIT_AVOIDANCE_RAD = 0.45  # null-space motion repels a joint within this distance of a limit
_MAX_IK_STEP_RAD = 0.1


@inline_kernel
def compute_travel_layout(joint_count: int) -> tuple[int, int, int]:
    """Return the finger column, the first link column and the column count of `travel`.

    The columns are the joint rotations, the finger translation, then each link's translation and rotation.
    """
    return joint_count, joint_count + 1, joint_count + 1 + 2 * (joint_count + 2)


@inline_kernel
def compute_limit_repulsion(joint_limits: Array, joint: int, angle: float) -> float:
    """Return a value from -1 to 1 that points away from a near limit of `joint`, and is 0 elsewhere."""
    lower_proximity = max(0.0, 1 - (angle - joint_limits[0, joint]) / _LIMIT_AVOIDANCE_RAD)
    upper_proximity = max(0.0, 1 - (joint_limits[1, joint] - angle) / _LIMIT_AVOIDANCE_RAD)
    return lower_proximity * lower_proximity - upper_proximity * upper_proximity


@inline_kernel
def compute_cos_sin(angle: float) -> tuple[float, float]:
    """Approximate cosine and sine to 1e-11 for any joint angle, at a third of the cost of libm.

    Evaluates the Taylor series at `angle` / 8 and applies the double-angle formula three times.
    """
    x = angle / 8
    xx = x * x
    sin = x * (1 - xx * (1 / 6 - xx * (1 / 120 - xx * (1 / 5040 - xx * (1 / 362880 - xx / 39916800)))))
    cos = 1 - xx * (1 / 2 - xx * (1 / 24 - xx * (1 / 720 - xx * (1 / 40320 - xx / 3628800))))
    for _ in range(3):
        cos, sin = cos * cos - sin * sin, 2 * cos * sin
    return cos, sin


@inline_kernel
def _compose_transform(frames: Array, parent: int, T: Array, angle: float, child: int) -> None:
    """frames[child] = frames[parent] · T · Rz(angle)."""
    cos, sin = compute_cos_sin(angle)
    for row in range(3):
        a, b, c = frames[parent, row, 0], frames[parent, row, 1], frames[parent, row, 2]
        x = a * T[0, 0] + b * T[1, 0] + c * T[2, 0]
        y = a * T[0, 1] + b * T[1, 1] + c * T[2, 1]
        frames[child, row, 0] = x * cos + y * sin
        frames[child, row, 1] = y * cos - x * sin
        frames[child, row, 2] = a * T[0, 2] + b * T[1, 2] + c * T[2, 2]
        frames[child, row, 3] = a * T[0, 3] + b * T[1, 3] + c * T[2, 3] + frames[parent, row, 3]


@inline_kernel
def compute_link_frames(chain: Array, q: Array, frames: Array, joint_count: int) -> None:
    """Fill in the moving arm links and the hand. `chain` holds the joint, the hand and the TCP transforms."""
    for link in range(joint_count + 1):
        _compose_transform(frames, link, chain[link], q[link] if link < joint_count else 0.0, link + 1)


@inline_kernel
def compute_tcp_frame(chain: Array, q: Array, frames: Array, joint_count: int, frame_offset: int) -> None:
    """Fill in the link frames, and store the TCP pose at `frame_offset` from the hand."""
    hand_link = joint_count + 1
    compute_link_frames(chain, q, frames, joint_count)
    _compose_transform(frames, hand_link, chain[hand_link], 0.0, hand_link + frame_offset)


@compile_kernel
def compute_arm_frames(
    chain: Array, joints: Array, frame_count: int, joint_indices: tuple[int, ...]
) -> Array:
    """Return (N, F, 3, 4) frames with only the arm links and the hand filled in."""
    joint_count = len(joint_indices)
    frames = np.empty((len(joints), frame_count, 3, 4))
    for index in range(len(joints)):
        for row in range(3):
            for column in range(4):
                frames[index, 0, row, column] = 1.0 if row == column else 0.0
        compute_link_frames(chain, joints[index], frames[index], joint_count)
    return frames


@inline_kernel
def _place_link_pair(
    frames: Array, hand_link: int, left_link: int, y_m: float, z_m: float, cos: float, sin: float
) -> None:
    """Place a left link, rotated about the hand's x axis, and its right copy, turned about the z axis."""
    for row in range(3):
        x, y, z = frames[hand_link, row, 0], frames[hand_link, row, 1], frames[hand_link, row, 2]
        origin = frames[hand_link, row, 3]
        for link, side in ((left_link, 1.0), (left_link + 1, -1.0)):
            frames[link, row, 0] = side * x
            frames[link, row, 1] = side * y * cos + z * sin
            frames[link, row, 2] = z * cos - side * y * sin
            frames[link, row, 3] = origin + side * y_m * y + z_m * z


@compile_kernel
def complete_gripper_frames(
    frames: Array,
    joints: Array,
    start_width_m: float,
    end_width_m: float,
    T_hand_attached: Array,
    T_hand_tcp: Array,
    finger_root_m: float,
    max_width_m: float,
    linkage_m: Array,
    joint_indices: tuple[int, ...],
) -> tuple[Array, Array]:
    """Fill in the finger, knuckle and attached object frames.

    `linkage_m` has the (y, z) of the open crank and of each knuckle's pivot, or no rows if the fingers slide.
    Returns the (N, 3) TCP positions and the (N, C) cumulative travel.
    """
    waypoint_count = len(frames)
    joint_count = len(joint_indices)
    hand_link = joint_count + 1
    finger_column, link_column, column_count = compute_travel_layout(joint_count)
    tcp_m = np.empty((waypoint_count, 3))
    travel = np.zeros((waypoint_count, column_count))
    start_stroke_m = 0.0
    for index in range(waypoint_count):
        half_width_m = (
            start_width_m + (end_width_m - start_width_m) * index / max(waypoint_count - 1, 1)
        ) / 2
        _compose_transform(frames[index], hand_link, T_hand_attached, 0.0, frames.shape[1] - 1)
        for row in range(3):
            x, y = frames[index, hand_link, row, 0], frames[index, hand_link, row, 1]
            z = frames[index, hand_link, row, 2]
            origin = frames[index, hand_link, row, 3]
            tcp_m[index, row] = origin + x * T_hand_tcp[0, 3] + y * T_hand_tcp[1, 3] + z * T_hand_tcp[2, 3]
        finger_z_m = finger_root_m
        stroke_m = half_width_m  # position of a finger along its path
        if len(linkage_m):
            open_y, open_z = linkage_m[0, 0], linkage_m[0, 1]
            crank_length_m = math.hypot(open_y, open_z)
            crank_y = open_y + half_width_m - max_width_m / 2
            crank_z = math.sqrt(max(crank_length_m**2 - crank_y**2, 0.0))
            finger_z_m += crank_z - crank_length_m
            stroke_m = crank_length_m * math.atan2(crank_y, crank_z)
            cos = (open_y * crank_y + open_z * crank_z) / crank_length_m**2
            sin = (open_y * crank_z - open_z * crank_y) / crank_length_m**2
            for row in range(1, len(linkage_m)):
                left_link = hand_link + 1 + 2 * row
                _place_link_pair(
                    frames[index], hand_link, left_link, linkage_m[row, 0], linkage_m[row, 1], cos, sin
                )
        _place_link_pair(frames[index], hand_link, hand_link + 1, half_width_m, finger_z_m, 1.0, 0.0)
        if index == 0:
            start_stroke_m = stroke_m
            continue
        for joint in range(joint_count):
            travel[index, joint] = travel[index - 1, joint] + abs(
                joints[index, joint] - joints[index - 1, joint]
            )
        travel[index, finger_column] = abs(stroke_m - start_stroke_m)
        for link in range(1, hand_link + 1):
            squared_translation = squared_rotation = 0.0
            for row in range(3):
                squared_translation += (frames[index, link, row, 3] - frames[index - 1, link, row, 3]) ** 2
                for column in range(3):
                    squared_rotation += (
                        frames[index, link, row, column] - frames[index - 1, link, row, column]
                    ) ** 2
            column = link_column + 2 * link
            travel[index, column] = travel[index - 1, column] + math.sqrt(squared_translation)
            travel[index, column + 1] = travel[index - 1, column + 1] + math.sqrt(squared_rotation / 2)
    return tcp_m, travel


@compile_kernel
def find_first_outside_waypoint(tcp_m: Array, bounds: Array) -> int:
    """Return the index of the first waypoint outside `bounds` (2, 3), or -1.

    A path may start outside if it does not move farther out.
    """
    first_index = len(tcp_m)
    for axis in range(3):
        allowed_excess = np.inf
        for index in range(first_index):
            excess = max(bounds[0, axis] - tcp_m[index, axis], tcp_m[index, axis] - bounds[1, axis], 0.0)
            if excess > allowed_excess + 1e-4:
                first_index = index
                break
            allowed_excess = min(allowed_excess, excess)
    return first_index if first_index < len(tcp_m) else -1


@compile_kernel
def _compute_axis_angle(T_start: Array, T_goal: Array) -> tuple[float, float, float, float]:
    """Return the unit axis, in the frame of `T_start`, and angle of the shortest rotation to `T_goal`."""
    R = np.zeros((3, 3))
    for row in range(3):
        for column in range(3):
            for inner in range(3):
                R[row, column] += T_start[inner, row] * T_goal[inner, column]
    x, y, z = R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1]
    cos = (R[0, 0] + R[1, 1] + R[2, 2] - 1) / 2
    angle = math.atan2(math.sqrt(x * x + y * y + z * z) / 2, cos)
    if cos < -0.9:  # near 180°, only the symmetric part of R determines the axis
        k = 0 if R[0, 0] >= max(R[1, 1], R[2, 2]) else 1 if R[1, 1] >= R[2, 2] else 2
        R[k, k] -= cos
        a, b, c = R[0, k] + R[k, 0], R[1, k] + R[k, 1], R[2, k] + R[k, 2]
        sign = 1.0 if a * x + b * y + c * z >= 0 else -1.0
        x, y, z = sign * a, sign * b, sign * c
    norm = math.sqrt(x * x + y * y + z * z)
    return (1.0, 0.0, 0.0, 0.0) if norm < 1e-12 else (x / norm, y / norm, z / norm, angle)


@inline_kernel
def apply_ik_step(
    frames: Array,
    q: Array,
    null_space_step: Array,
    J: Array,
    L: Array,
    error: Array,
    joint_count: int,
    damping: float,
    max_step_rad: float,
) -> float:
    """Apply one damped least-squares step that moves the TCP from its frame toward the goal frame.

    Adds the null-space projection of `null_space_step`. Returns a bound on the remaining error.
    """
    tcp_frame = joint_count + 1 + TCP_FRAME_OFFSET
    goal_frame = joint_count + 1 + GOAL_FRAME_OFFSET
    for row in range(3):
        next_axis = (row + 1) % 3
        previous_axis = (row + 2) % 3
        error[row] = frames[goal_frame, row, 3] - frames[tcp_frame, row, 3]
        rotation_error = 0.0
        for column in range(3):
            rotation_error += frames[tcp_frame, next_axis, column] * frames[goal_frame, previous_axis, column]
            rotation_error -= frames[tcp_frame, previous_axis, column] * frames[goal_frame, next_axis, column]
        error[3 + row] = rotation_error / 2
        for joint in range(joint_count):
            link = joint + 1
            J[3 + row, joint] = frames[link, row, 2]
            J[row, joint] = frames[link, next_axis, 2] * (
                frames[tcp_frame, previous_axis, 3] - frames[link, previous_axis, 3]
            ) - frames[link, previous_axis, 2] * (
                frames[tcp_frame, next_axis, 3] - frames[link, next_axis, 3]
            )
    # Cholesky factors of J·Jᵀ, with the diagonal stored as its reciprocal, and the forward substitution.
    for row in range(6):
        remainder = error[row]
        for joint in range(joint_count):
            remainder -= J[row, joint] * null_space_step[joint]
        for column in range(row + 1):
            total = 0.0
            for joint in range(joint_count):
                total += J[row, joint] * J[column, joint]
            for inner in range(column):
                total -= L[row, inner] * L[column, inner]
            if column < row:
                L[row, column] = total * L[column, column]
                remainder -= L[row, column] * error[column]
            else:
                L[row, row] = 1 / math.sqrt(total + damping)
        error[row] = remainder * L[row, row]
    residual = step_norm = 0.0
    for row in range(5, -1, -1):
        for inner in range(row + 1, 6):
            error[row] -= L[inner, row] * error[inner]
        error[row] *= L[row, row]
        residual += abs(error[row]) * damping
    for joint in range(joint_count):
        step = null_space_step[joint]
        for row in range(6):
            step += J[row, joint] * error[row]
        q[joint] += min(max(step, -max_step_rad), max_step_rad)
        null_space_step[joint] = 0.0
        step_norm += abs(step)
    return residual + step_norm * step_norm


@compile_kernel
def solve_line_ik(
    chain: Array,
    joint_limits: Array,
    start_q: Array,
    T_base_goal: Array,
    swivel_rad: Array,
    joint_indices: tuple[int, ...],
) -> tuple[Array, int, int, float]:
    """Solve IK for a straight TCP line with constant-rate rotation.

    Null-space motion avoids `joint_limits` (2, J), keeps joints 3 and 5 from the shoulder and wrist
    singularities, and follows the (J,) `swivel_rad` in each step. Returns the waypoints, the status,
    the failed joint and the largest joint step. On failure the last waypoint is the one that failed.
    """
    joint_count = len(joint_indices)
    goal_frame = joint_count + 1 + GOAL_FRAME_OFFSET
    start_frame = joint_count + 1 + _START_FRAME_OFFSET
    frames = np.zeros((start_frame + 1, 3, 4))
    frames[0, 0, 0] = frames[0, 1, 1] = frames[0, 2, 2] = 1.0
    compute_tcp_frame(chain, start_q, frames, joint_count, _START_FRAME_OFFSET)
    x, y, z, angle = _compute_axis_angle(frames[start_frame], T_base_goal)
    squared_length = 0.0
    for row in range(3):
        squared_length += (T_base_goal[row, 3] - frames[start_frame, row, 3]) ** 2
    fractional_step_count = max(math.sqrt(squared_length) / LINEAR_STEP_M, angle / ANGULAR_STEP_RAD)
    step_count = max(math.ceil(fractional_step_count - 1e-6), 1)
    joints = np.empty((step_count + 1, joint_count))
    for joint in range(joint_count):
        joints[0, joint] = start_q[joint]
    step_rotation = np.zeros((4, 4))
    J = np.empty((6, joint_count))
    L = np.empty((6, 6))
    null_space_step = np.empty(joint_count)
    error = np.empty(6)
    q = np.empty(joint_count)
    max_step_rad = 0.0
    for index in range(1, step_count + 1):
        fraction = index / step_count
        cos, sin = compute_cos_sin(angle * fraction)
        versine = 1 - cos
        for row, axis_component in enumerate((x, y, z)):
            step_rotation[row, 0] = versine * axis_component * x
            step_rotation[row, 1] = versine * axis_component * y
            step_rotation[row, 2] = versine * axis_component * z
            step_rotation[row, row] += 1 - versine
        for row, axis_component in enumerate((x, y, z)):
            step_rotation[(row + 2) % 3, (row + 1) % 3] += sin * axis_component
            step_rotation[(row + 1) % 3, (row + 2) % 3] -= sin * axis_component
        _compose_transform(frames, start_frame, step_rotation, 0.0, goal_frame)
        for row in range(3):
            frames[goal_frame, row, 3] += fraction * (T_base_goal[row, 3] - frames[start_frame, row, 3])
        for joint in range(joint_count):
            previous_angle = joints[index - 1, joint]
            q[joint] = 2 * previous_angle - joints[max(index - 2, 0), joint]
            bias = 0.08 * compute_limit_repulsion(joint_limits, joint, previous_angle) + swivel_rad[joint]
            if joint == 2 or joint == 4:
                bias -= 0.003 * previous_angle
            null_space_step[joint] = bias * fractional_step_count / step_count - (q[joint] - previous_angle)
        residual = np.inf
        for _ in range(16):
            compute_tcp_frame(chain, q, frames, joint_count, TCP_FRAME_OFFSET)
            residual = apply_ik_step(
                frames, q, null_space_step, J, L, error, joint_count, IK_DAMPING, _MAX_IK_STEP_RAD
            )
            if residual < (1e-9 if index == step_count else 1e-5):
                break
        ik_status = REACHED if residual < 1e-5 else NO_IK
        failed_joint = 0
        for joint in range(joint_count):
            joints[index, joint] = q[joint]
            step = q[joint] - joints[index - 1, joint]
            limit_distance = (
                joint_limits[1, joint] - q[joint] if step > 0 else q[joint] - joint_limits[0, joint]
            )
            max_step_rad = max(max_step_rad, abs(step))
            if ik_status == REACHED and limit_distance < LIMIT_MARGIN_RAD and abs(step) > 1e-7:
                ik_status = JOINT_LIMIT
                failed_joint = joint
            elif ik_status == REACHED and abs(step) > MAX_JOINT_JUMP_RAD:
                ik_status = JOINT_JUMP
                failed_joint = joint
        if ik_status != REACHED:
            return joints[: index + 1], ik_status, failed_joint, max_step_rad
    return joints, REACHED, 0, max_step_rad

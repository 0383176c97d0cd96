"""The one validator of motion requests: it refuses invalid numbers, and applies the cell's caps."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from backend.common.errors import Refusal, make_refused_error
from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.config.cell import CellConfig
from backend.domain.proposal import DEFAULT_CONTACT_FORCE_N, Envelope, MotionRequest
from backend.planning.contact_limits import compute_max_contact_force
from backend.robot.model import RobotModel

_MAX_COORDINATE_M = 10.0
_MAX_ENVELOPE_DURATION_S = 600.0
_ENCODER_TOLERANCE_RAD = 0.02
_DROP_TOLERANCE_M = 1e-6


def validate_request(robot: RobotModel, request: MotionRequest) -> MotionRequest:
    """Return `request` with its forces and envelope capped by the cell's limits.

    A grip force below the gripper's minimum is raised to it.
    Raises `RefusedError` for a value that is not finite or is out of range.
    """
    validate_pose(request.T_base_tcp)
    validate_range("The gripper width", request.width_m, 0, robot.gripper.max_width_m + 1e-6, " m")
    validate_range("The contact width", request.contact_width_m, 0, 1, " m")
    validate_range("The distance", request.distance_m, 0, 1, " m")
    validate_range("The drop height", request.drop_height_m, -_MAX_COORDINATE_M, _MAX_COORDINATE_M, " m")
    validate_range("The allowed drop", request.max_drop_m, 0, _MAX_COORDINATE_M, " m")
    validate_range("A joint angle", request.q, -7, 7, " rad")
    validate_range("The grip force", request.grip_force_n, 1, 1000, " N")
    validate_range("The contact force", request.contact_force_n, 0.5, 1000, " N")
    if request.direction is not None:
        validate_range("A component of the direction", request.direction, -1.001, 1.001)
        if np.shape(request.direction) != (3,) or np.abs(request.direction).max() < 1e-6:
            cause = "The direction must have three components, not all zero."
            raise make_refused_error(RefusalCode.BAD_NUMBER, cause)
    _validate_contact_parameters(robot, request)
    limits = robot.cell.limits
    contact_force_n = min(request.contact_force_n, limits.contact_force_n)
    if request.contact_force_n == DEFAULT_CONTACT_FORCE_N:  # the default suits every cell
        contact_force_n = min(contact_force_n, compute_max_contact_force(limits))
    grip_force_n = robot.gripper.compute_grip_force(min(request.grip_force_n, limits.grip_force_n))
    is_raised = grip_force_n > request.grip_force_n
    return replace(
        request,
        grip_force_n=grip_force_n,
        raised_from_grip_force_n=request.grip_force_n if is_raised else request.raised_from_grip_force_n,
        contact_force_n=contact_force_n,
        envelope=request.envelope and _validate_envelope(robot.cell, request.envelope),
    )


def validate_request_limits(robot: RobotModel, request: MotionRequest) -> None:
    """Raise `RefusedError` if a result of `validate_request` needs more force or drop than is allowed."""
    limits = robot.cell.limits
    max_force_n = compute_max_contact_force(limits)
    if request.contact_force_n > max_force_n:
        cause = (
            f"A contact force of {request.contact_force_n:g} N cannot be kept under the cell's "
            f"{limits.unexpected_force_n:g} N limit (unexpected_force_n)."
        )
        advice = f"Use at most {math.floor(max_force_n * 10) / 10:g} N."
        raise make_refused_error(RefusalCode.FORCE_LIMIT, cause, advice)
    if request.drop_height_m is not None:
        validate_drop_height(robot, request, request.drop_height_m)


def validate_grip_limit(robot: RobotModel) -> None:
    """Raise `RefusedError` if the gripper's lowest force exceeds the cell's limit."""
    min_force_n = robot.gripper.min_grip_force_n
    if (limit_n := robot.cell.limits.grip_force_n) < min_force_n:
        cause = (
            f"The gripper cannot grip with less than {min_force_n:g} N, and the cell allows {limit_n:g} N."
        )
        advice = f"Set limits.grip_force_n to at least {min_force_n:g} in the cell file."
        raise make_refused_error(RefusalCode.FORCE_LIMIT, cause, advice)


def validate_drop_height(robot: RobotModel, request: MotionRequest, height_m: float) -> None:
    """Raise `RefusedError` if a fall of `height_m` exceeds the allowance of `request`, or else the cell's."""
    max_drop_m = robot.cell.limits.resolve_max_drop(request.max_drop_m)
    if height_m > max_drop_m + _DROP_TOLERANCE_M:
        cause = f"The object would fall {height_m * 1000:.0f} mm; max_drop_mm is {max_drop_m * 1000:g}."
        advice = "Lower the pose, place it elsewhere, or ask for a larger max_drop_mm."
        raise make_refused_error(RefusalCode.DROP_TOO_HIGH, cause, advice)


def validate_range(
    name: str, values: ArrayLike | None, minimum: float, maximum: float, unit_suffix: str = ""
) -> None:
    """Raise `RefusedError` unless all `values` are in [minimum, maximum]. None is accepted."""
    if values is None:
        return
    for number in np.asarray(values, dtype=float).ravel().tolist():
        if not minimum <= number <= maximum:
            cause = f"{name} must be from {minimum:g} to {maximum:g}{unit_suffix}, got {number:g}."
            raise make_refused_error(RefusalCode.BAD_NUMBER, cause)


def validate_pose(T: Array) -> None:
    """Raise `RefusedError` unless `T` is a 4×4 rigid transform within 10 m of the base on each axis."""
    if T.shape != (4, 4):
        raise make_refused_error(RefusalCode.BAD_NUMBER, f"A pose must be a 4×4 matrix, got shape {T.shape}.")
    validate_range("A position", T[:3, 3], -_MAX_COORDINATE_M, _MAX_COORDINATE_M, " m")
    R = T[:3, :3]
    validate_range("An entry of a rotation matrix", R, -1.001, 1.001)
    if not _is_rotation_matrix(R):
        raise make_refused_error(RefusalCode.BAD_NUMBER, "The pose's 3×3 block is not a rotation matrix.")


def check_joint_configuration(
    robot: RobotModel, q: Array | None, tolerance_rad: float = _ENCODER_TOLERANCE_RAD
) -> Refusal | None:
    """Refuse `q` unless it has one finite angle for each joint, within `tolerance_rad` of its limits."""
    joint_count = robot.arm.joint_count
    if q is None or np.shape(q) != (joint_count,) or not np.isfinite(q).all():
        return Refusal(RefusalCode.BAD_NUMBER, f"A joint configuration needs {joint_count} finite angles.")
    excess_rad = np.maximum(robot.joint_limits.lower - q, q - robot.joint_limits.upper)
    joint_index = int(excess_rad.argmax())
    if excess_rad[joint_index] <= tolerance_rad:
        return None
    excess_text = f"{math.degrees(min(excess_rad[joint_index], 1e6)):.1f}°"
    return Refusal(
        RefusalCode.JOINT_LIMIT,
        f"Joint {joint_index + 1} is {excess_text} beyond its limit.",
        "Use a joint configuration within the limits; a real arm can be guided back by hand.",
        part_name=f"joint {joint_index + 1}",
        amount_text=excess_text,
    )


def _is_rotation_matrix(R: Array) -> bool:
    """Use Python floats, since NumPy's overhead on a 3×3 matrix is 5% of a planning query."""
    x, y, z = axes = R.T.tolist()
    max_error = max(
        abs(math.sumprod(axes[row], axes[column]) - (row == column))
        for row in range(3)
        for column in range(row + 1)
    )
    determinant = sum(z[axis] * (x[axis - 2] * y[axis - 1] - x[axis - 1] * y[axis - 2]) for axis in range(3))
    return max_error <= 1e-4 and determinant > 0


def _validate_contact_parameters(robot: RobotModel, request: MotionRequest) -> None:
    validate_range("The depth", request.depth_range_m, 0, 1, " m")
    for step in request.steps:
        validate_pose(make_transform(step.offset_m, step.R_goal_tcp))
        validate_range("The gripper width", step.width_m, 0, robot.gripper.max_width_m + 1e-6, " m")
    if rotation := request.rotation:
        validate_range("The offset of the axis", rotation.offset_m, -2, 2, " m")
        validate_range("The length of the axis", np.linalg.norm(rotation.axis), 0.999, 1.001)
        validate_range("The size of the angle", abs(math.degrees(rotation.angle_rad)), 1, 360, "°")
        max_torque_nm = robot.cell.limits.unexpected_torque_nm / 2
        validate_range("The torque", rotation.max_torque_nm, 0.05, max_torque_nm, " Nm")


def _validate_envelope(cell: CellConfig, envelope: Envelope) -> Envelope:
    corners_m = [envelope.min_m, envelope.max_m]
    validate_range("A corner of the envelope", corners_m, -_MAX_COORDINATE_M, _MAX_COORDINATE_M, " m")
    validate_range("The envelope's size", envelope.max_m - envelope.min_m, 0, 2, " m")
    validate_range("The envelope's speed", envelope.speed_m_s, 0.001, 10, " m/s")
    validate_range("The envelope's duration", envelope.duration_s, 0.1, _MAX_ENVELOPE_DURATION_S, " s")
    min_m, max_m = np.clip(corners_m, cell.tcp_bounds.min_m, cell.tcp_bounds.max_m)
    return Envelope(min_m, max_m, min(envelope.speed_m_s, cell.limits.slow_speed_m_s), envelope.duration_s)

"""Interpolates timed joint points as ros2_control's trajectory controller does, and measures the result."""

import itertools
import math

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import compute_pose_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import TimedJointPath
from backend.robot.model import RobotModel

MAX_SAMPLE_COUNT = 30_000

_SAMPLE_STEP_RAD = 0.005  # about 3 mm at the TCP, as on a planned line
_STATIONARY_RAD = 1e-6
_MAX_LINE_DEVIATION_M = 0.001
_MAX_TURN_EXCESS_RAD = math.radians(1)
_LINE_TEST_COUNT = 64
# A joint of a straight move travels little more than the TCP turns. More is a swing of the elbow.
_MAX_JOINT_EXCESS_RAD = 0.05
_MAX_JOINT_RAD_PER_M = 6.0
_PROGRESS_TOLERANCE_RAD = 0.003


def sample_joint_spline(
    times_s: Array, q: Array, dq: Array | None = None, ddq: Array | None = None
) -> TimedJointPath:
    """Return close samples of the spline through two or more (N, J) points. Consecutive samples differ.

    It is linear, cubic with `dq`, or quintic with `ddq` too. Raise `RefusedError` if it is too long.
    """
    durations_s = np.diff(times_s)
    control_points = _build_bezier_points(durations_s[:, None], q, dq, ddq)
    degree = len(control_points) - 1
    # The differences of its control points bound the derivative of a Bézier curve.
    travel_bounds_rad = degree * np.abs(np.diff(control_points, axis=0)).max(axis=(0, 2))
    step_counts = np.ceil(travel_bounds_rad / _SAMPLE_STEP_RAD).clip(min=1)
    if not step_counts.sum() <= MAX_SAMPLE_COUNT:
        cause = (
            f"The trajectory needs {step_counts.sum():,.3g} steps of {_SAMPLE_STEP_RAD} rad to be checked, "
            f"and the limit is {MAX_SAMPLE_COUNT:,}."
        )
        raise make_refused_error(RefusalCode.BAD_REQUEST, cause, "Split it, or lower its velocities.")
    edge_indices = np.repeat(np.arange(len(durations_s)), step_counts.astype(int))
    first_indices = np.cumsum(step_counts) - step_counts
    u = (np.arange(len(edge_indices)) + 1 - first_indices[edge_indices]) / step_counts[edge_indices]
    samples = sum(
        (math.comb(degree, power) * u**power * (1 - u) ** (degree - power))[:, None] * points[edge_indices]
        for power, points in enumerate(control_points)
    )
    joints = np.vstack([q[0], samples])
    sample_times_s = np.append(times_s[0], times_s[edge_indices] + u * durations_s[edge_indices])
    is_new = np.append(True, np.abs(np.diff(joints, axis=0)).max(axis=1) > _STATIONARY_RAD)
    return _halve_slow_steps(joints[is_new], sample_times_s[is_new])


def _build_bezier_points(durations_s: Array, q: Array, dq: Array | None, ddq: Array | None) -> Array:
    """Return the (degree + 1, N - 1, J) control points of the pieces."""
    starts, ends = q[:-1], q[1:]
    if dq is None:
        return np.array([starts, ends])
    degree = 3 if ddq is None else 5
    start_steps, end_steps = dq[:-1] * durations_s / degree, dq[1:] * durations_s / degree
    inner_points = []
    if ddq is not None:
        inner_points = [
            starts + 2 * start_steps + ddq[:-1] * durations_s**2 / 20,
            ends - 2 * end_steps + ddq[1:] * durations_s**2 / 20,
        ]
    return np.array([starts, starts + start_steps, *inner_points, ends - end_steps, ends])


def _halve_slow_steps(joints: Array, times_s: Array) -> TimedJointPath:
    """Split each step that is slower than both neighbors, since only a waypoint can hold a speed limit."""
    slownesses = np.pad(np.diff(times_s) / np.abs(np.diff(joints, axis=0)).max(axis=1), 1)
    indices = np.flatnonzero(slownesses[1:-1] > 1.01 * np.maximum(slownesses[:-2], slownesses[2:]))

    def insert_midpoints(rows: Array) -> Array:
        return np.insert(rows, indices + 1, (rows[indices] + rows[indices + 1]) / 2, axis=0)

    return TimedJointPath(insert_midpoints(joints), insert_midpoints(times_s))


def compute_requested_speeds(step_lengths_m: Array, times_s: Array) -> Array:
    """Return the (N,) speed limits in m/s at which each step takes at least its time in `times_s`."""
    speeds_m_s = np.pad(step_lengths_m / np.diff(times_s).clip(min=1e-9), 1)
    return np.maximum(speeds_m_s[:-1], speeds_m_s[1:])  # a step obeys the lower limit of its two ends


def is_straight_path(robot: RobotModel, joints: Array) -> bool:
    """Return whether the TCP translates along one line and turns about one axis, with no elbow swing."""
    from backend.collision.robot_model import get_collision_model  # deferred: it imports numba

    positions_m = get_collision_model(robot).compute_kinematics(joints, 0.0).tcp_m
    offsets_m = positions_m - positions_m[0]
    fractions = offsets_m @ offsets_m[-1] / max(offsets_m[-1] @ offsets_m[-1], 1e-12)
    line_offsets_m = np.maximum.accumulate(fractions.clip(0, 1))[:, None] * offsets_m[-1]
    if np.linalg.norm(offsets_m - line_offsets_m, axis=1).max() > _MAX_LINE_DEVIATION_M:
        return False
    poses = [robot.compute_tcp_pose(q) for q in (*joints[:: len(joints) // _LINE_TEST_COUNT + 1], joints[-1])]
    turn_rad = sum(compute_pose_error(*pair)[1] for pair in itertools.pairwise(poses))
    max_travel_rad = turn_rad + _MAX_JOINT_EXCESS_RAD + _MAX_JOINT_RAD_PER_M * np.linalg.norm(offsets_m[-1])
    if np.abs(np.diff(joints, axis=0)).sum(axis=0).max() > max_travel_rad:
        return False
    return turn_rad <= compute_pose_error(poses[0], poses[-1])[1] + _MAX_TURN_EXCESS_RAD


def find_path_progress(path: TimedJointPath, q: Array, first_index: int) -> tuple[int, Array, float]:
    """Return the step from `first_index` on at which `q` lies, and the nearest point and its time."""
    starts = path.joints[first_index:-1]
    if not len(starts):
        return first_index, path.joints[-1], float(path.times_s[-1])
    steps = np.diff(path.joints[first_index:], axis=0)
    fractions = (((q - starts) * steps).sum(axis=1) / (steps**2).sum(axis=1)).clip(0, 1)
    points = starts + fractions[:, None] * steps
    distances_rad = np.linalg.norm(points - q, axis=1)
    # A path may pass `q` again later, so the first local minimum that is about as near wins.
    is_minimum = np.append(distances_rad[:-1] <= distances_rad[1:], True)
    index = int(np.argmax(is_minimum & (distances_rad <= distances_rad.min() + _PROGRESS_TOLERANCE_RAD)))
    step_times_s = path.times_s[first_index + index :][:2]
    return first_index + index, points[index], float(np.interp(fractions[index], (0, 1), step_times_s))

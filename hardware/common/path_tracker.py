"""Track the arm's progress along a trajectory, and its distance from that path."""

import math

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from backend.common.serialization import Array
from backend.devices.protocols import JointTrajectory
from backend.robot.model import RobotModel

_SAMPLE_INTERVAL_S = 0.005
_MAX_LEAD_S = 0.25  # maximum apparent lead of the arm over its schedule


class PathTracker:
    """Projects measured joint positions onto a path that starts at `current_q`, never moving backward."""

    def __init__(self, robot: RobotModel, trajectory: JointTrajectory, current_q: Array) -> None:
        self._robot = robot
        duration_s = float(trajectory.times_s[-1])
        times_s = np.linspace(0, duration_s, math.ceil(duration_s / _SAMPLE_INTERVAL_S) + 1)
        spline = CubicHermiteSpline(trajectory.times_s, trajectory.q, trajectory.dq)
        self._times_s = np.concatenate([[0], times_s])
        self._q = np.vstack([current_q, spline(times_s)])
        self._progress_index = 0

    def compute_progress(self, q: Array, scheduled_s: float) -> tuple[float, float]:
        """Return the trajectory time in seconds nearest to `q`, and the TCP tracking error in meters.

        `scheduled_s` is the trajectory time that the arm can have reached.
        """
        first_index = self._progress_index
        last_index = max(first_index + 2, np.searchsorted(self._times_s, scheduled_s + _MAX_LEAD_S))
        window_q = self._q[first_index:last_index]
        steps = np.diff(window_q, axis=0)
        fractions = np.clip(((q - window_q[:-1]) * steps).sum(1) / ((steps**2).sum(1) + 1e-18), 0, 1)
        projections = window_q[:-1] + fractions[:, None] * steps
        nearest_index = int(((projections - q) ** 2).sum(1).argmin())
        self._progress_index = first_index + nearest_index
        tcp_error_m = (
            self._robot.compute_tcp_pose(q)[:3, 3]
            - self._robot.compute_tcp_pose(projections[nearest_index])[:3, 3]
        )
        progress_s = self._times_s[self._progress_index + round(fractions[nearest_index])]
        return float(progress_s), float(np.linalg.norm(tcp_error_m))

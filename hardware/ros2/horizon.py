"""Short pieces of a trajectory that end at rest. Each is one goal of the trajectory controller."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from backend.common.serialization import Array
from backend.devices.protocols import JointTrajectory

MAX_BRAKING_S = 0.2

_MIN_RAMP_S = 0.01
_KNOT_INTERVAL_S = 0.02
_MIN_SPARE_ACCELERATION_FRACTION = 0.25
_MIN_BLEND_S = 0.1
_BLEND_SPEED_RAD_S = 0.05


@dataclass(frozen=True)
class Horizon:
    """Schedule of the progress along a trajectory, in its own seconds.

    The rate of progress rises linearly from 0 at `start_s` to 1, and falls linearly to 0 from `brake_s` on.
    """

    start_s: float
    start_progress_s: float
    ramp_s: float
    brake_s: float
    braking_s: float

    @property
    def rest_s(self) -> float:
        """Time at which the commanded motion ends."""
        return self.brake_s + self.braking_s

    def compute_progress(self, times_s: Array | float) -> tuple[Array, Array]:
        """Return the progress in seconds and its rate at `times_s`."""
        running_s = np.maximum(np.minimum(times_s, self.brake_s) - self.start_s, 0)
        rate = np.minimum(running_s / self.ramp_s, 1)
        braked_fraction = np.clip((times_s - self.brake_s) / self.braking_s, 0, 1)
        progress_s = (
            self.start_progress_s + np.maximum(running_s - self.ramp_s, 0) + rate**2 * self.ramp_s / 2
        )
        progress_s += rate * self.braking_s * braked_fraction * (1 - braked_fraction / 2)
        return progress_s, rate * (1 - braked_fraction)


class HorizonPlanner:
    """Builds the horizons of `trajectory`, which leave `setpoint_q` smoothly and brake along the path."""

    def __init__(self, trajectory: JointTrajectory, setpoint_q: Array, max_accelerations: Array) -> None:
        self._offset_q = setpoint_q - trajectory.q[0]
        self._blend_s = max(float(np.abs(self._offset_q).max()) / _BLEND_SPEED_RAD_S, _MIN_BLEND_S)
        # A large offset is removed first, since it would take the moving arm off the path.
        self._delay_s = self._blend_s if self._blend_s > _MIN_BLEND_S else 0.0
        self._spline = CubicHermiteSpline(trajectory.times_s + self._delay_s, trajectory.q, trajectory.dq)
        self._trajectory_s = float(trajectory.times_s[-1]) + self._delay_s
        self._max_accelerations = max_accelerations
        self.duration_s = max(self._trajectory_s, self._blend_s)

    def sample_path(self, progress_s: Array) -> tuple[Array, Array]:
        """Return the (N, J) joint positions at `progress_s`, and their velocities at the full rate."""
        clipped_s = np.clip(progress_s, self._delay_s, self._trajectory_s)
        fraction = np.minimum(progress_s / self._blend_s, 1)[:, None]
        q = self._spline(clipped_s) + self._offset_q * (1 - fraction**2 * (3 - 2 * fraction))
        dq = self._spline(clipped_s, 1) * (progress_s < self._trajectory_s)[:, None]
        return q, dq - self._offset_q * 6 * fraction * (1 - fraction) / self._blend_s

    def build_start(self, start_s: float, progress_s: float) -> Horizon:
        """Return the horizon that rests at `progress_s`, and whose extensions leave it at `start_s`."""
        ramp_s = self._compute_ramp_duration(progress_s) if progress_s else 1e-6
        return Horizon(start_s, progress_s, ramp_s, start_s, _MIN_RAMP_S)

    def set_brake_time(self, horizon: Horizon, brake_s: float) -> Horizon:
        """Return `horizon` so that it brakes from `brake_s` on, or arrives earlier."""
        horizon = replace(horizon, brake_s=min(max(brake_s, horizon.start_s), self._compute_end(horizon)))
        progress_s, rate = horizon.compute_progress(horizon.brake_s)
        braking_s = max(self._compute_ramp_duration(float(progress_s)) * float(rate), _MIN_RAMP_S)
        return replace(horizon, braking_s=braking_s)

    def is_final(self, horizon: Horizon) -> bool:
        """Return whether `horizon` reaches the end of the trajectory."""
        return horizon.brake_s >= self._compute_end(horizon)

    def sample_knots(self, horizon: Horizon, now_s: float) -> tuple[Array, Array, Array]:
        """Return the times, positions and velocities of cubic knots from `now_s` until rest."""
        # Successive goals share this grid, so that they interpolate alike.
        first_index, end_index = (
            math.ceil((time_s - horizon.start_s) / _KNOT_INTERVAL_S) for time_s in (now_s, horizon.rest_s)
        )
        grid_s = horizon.start_s + np.arange(first_index, end_index) * _KNOT_INTERVAL_S
        corners_s = [
            now_s,
            horizon.start_s,
            horizon.start_s + horizon.ramp_s,
            horizon.brake_s,
            horizon.rest_s,
        ]
        times_s = np.sort(np.concatenate([grid_s, corners_s]).clip(now_s, max(horizon.rest_s, now_s)))
        times_s = times_s[np.append(np.diff(times_s) > 1e-5, True)]
        progress_s, rate = horizon.compute_progress(times_s)
        q, dq = self.sample_path(progress_s)
        dq *= rate[:, None]
        dq[-1] = 0
        return times_s, q, dq

    def _compute_end(self, horizon: Horizon) -> float:
        remaining_s = self.duration_s - horizon.start_progress_s
        return horizon.start_s + max(remaining_s + horizon.ramp_s / 2, horizon.ramp_s)

    def _compute_ramp_duration(self, progress_s: float) -> float:
        """Return the time in which the rate can change by 1 there, beside the path's own acceleration."""
        window_s = np.clip(
            progress_s + np.linspace(0, MAX_BRAKING_S / 2, 6), self._delay_s, self._trajectory_s
        )
        spare_accelerations = np.maximum(
            self._max_accelerations - np.abs(self._spline(window_s, 2)),
            self._max_accelerations * _MIN_SPARE_ACCELERATION_FRACTION,
        )
        duration_s = (np.abs(self._spline(window_s, 1)) / spare_accelerations).max()
        return float(np.clip(duration_s, _MIN_RAMP_S, MAX_BRAKING_S))

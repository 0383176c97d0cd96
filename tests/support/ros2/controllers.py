"""Models of ros2_control's trajectory and gripper controllers, with the rules of their sources.

Goals have the fields that the bridge node receives. This module imports nothing from Posedeck.
"""

import numpy as np

SUCCEEDED, CANCELED, ABORTED = 4, 5, 6
INVALID_GOAL, PATH_TOLERANCE_VIOLATED = -1, -4

_FLOAT_EPSILON = float(np.finfo(np.float32).eps)
_STOPPED_VELOCITY_TOLERANCE = 0.01


def is_trajectory_valid(goal, joint_names, now):
    """Return whether the trajectory controller accepts `goal` at the time `now` of its clock."""
    times_s = goal["times_s"]
    return bool(
        sorted(goal["names"]) == sorted(joint_names)
        and len(times_s)
        and all(len(row) == len(joint_names) for row in (*goal["positions"], *goal["velocities"]))
        and (np.diff(np.round(np.multiply(times_s, 1e9))) > 0).all()
        and np.abs(goal["velocities"][-1]).max() <= _FLOAT_EPSILON
        and (goal["stamp"] == 0 or goal["stamp"] + times_s[-1] >= now)
    )


def _interpolate_cubic(times, positions, velocities, time):
    index = int(np.searchsorted(times, time, "right")) - 1
    if index == len(times) - 1:
        return positions[-1], velocities[-1]
    duration = times[index + 1] - times[index]
    u = (time - times[index]) / duration
    values = np.array([positions[index], velocities[index] * duration, positions[index + 1]])
    values = np.vstack([values, velocities[index + 1] * duration])
    weights = [2 * u**3 - 3 * u**2 + 1, u**3 - 2 * u**2 + u, 3 * u**2 - 2 * u**3, u**3 - u**2]
    slopes = [6 * u**2 - 6 * u, 3 * u**2 - 4 * u + 1, 6 * u - 6 * u**2, 3 * u**2 - 2 * u]
    return weights @ values, slopes @ values / duration


class TrajectoryController:
    """joint_trajectory_controller. It has no notion of a client, so a goal outlives the one that sent it.

    `report_result(goal, status, error_code)` ends a goal. With `restarts_past_goals`, a goal that replaces a
    running one starts on arrival if its stamp has passed, as with `allow_trajectory_replacement`.
    """

    def __init__(self, joint_names, initial_q, report_result):
        self.joint_names = list(joint_names)
        self.restarts_past_goals = False
        self.checks_tolerances = True
        self.command = initial_q, np.zeros(len(initial_q))
        self.horizons = []  # for each goal: when it arrived, and when its motion ends
        self._report_result = report_result
        self._goal = self._knots = None
        self._is_goal_new = False
        self._measured_q = initial_q

    def accept_goal(self, goal):
        """Replace the running goal by a valid `goal`."""
        was_running = self._goal is not None
        if was_running:
            self._report_result(self._goal, ABORTED, INVALID_GOAL)
        self._goal = goal
        self._is_goal_new = True
        self._is_restarting = was_running and self.restarts_past_goals

    def cancel_goal(self, goal):
        """Hold the measured position if `goal` is the running one."""
        if goal is self._goal:
            self._hold_position(CANCELED, 0)

    def _hold_position(self, status, error_code):
        self._report_result(self._goal, status, error_code)
        self.command = self._measured_q, np.zeros(len(self._measured_q))
        self._goal = None

    def update_command(self, now, q, dq):
        """Run one control cycle on the measured `q` and `dq`."""
        self._measured_q = q
        if self._goal is None:
            return
        is_first_sample = self._is_goal_new
        if is_first_sample:
            self._install_goal(now, q, dq)
        desired_q, desired_dq = _interpolate_cubic(*self._knots, now)
        is_before_end = now < self._knots[0][-1]
        is_violated = ((np.abs(desired_q - q) > self._tolerances) & (self._tolerances > 0)).any()
        if self.checks_tolerances and is_violated and (is_before_end or is_first_sample):
            self._hold_position(ABORTED, PATH_TOLERANCE_VIOLATED)
            return
        self.command = desired_q, desired_dq
        if not is_before_end and np.abs(dq).max() < _STOPPED_VELOCITY_TOLERANCE:
            self._report_result(self._goal, SUCCEEDED, 0)
            self._goal = None

    def _install_goal(self, now, q, dq):
        goal = self._goal
        columns = [list(goal["names"]).index(name) for name in self.joint_names]
        start = max(goal["stamp"], now) if self._is_restarting else goal["stamp"] or now
        times = start + np.array(goal["times_s"])
        positions, velocities = (np.array(goal[key])[:, columns] for key in ("positions", "velocities"))
        if times[0] > now:  # it approaches the first point from the measured state
            times = np.append(now, times)
            positions, velocities = np.vstack([q, positions]), np.vstack([dq, velocities])
        self._knots = times, positions, velocities
        self._tolerances = np.array(goal["path_tolerances"])[columns]
        self._is_goal_new = False
        moving_indices = np.flatnonzero(np.abs(np.diff(positions, axis=0)).max(axis=1, initial=0) > 0)
        self.horizons.append((now, times[moving_indices[-1] + 1] if len(moving_indices) else now))


class GripperController:
    """The gripper action controllers with their default parameters, which abort a goal that stalls.

    `set_drive(position, effort)` commands the hardware, which moves at its full speed and keeps pressing.
    """

    def __init__(self, set_drive, report_result, goal_tolerance):
        self._set_drive = set_drive
        self._report_result = report_result
        self._goal_tolerance = goal_tolerance
        self._goal = self._last_motion_time = self._position = None

    def accept_goal(self, goal):
        """Replace the running goal by `goal`."""
        if self._goal is not None:
            self._report_result(self._goal, CANCELED, 0)
        self._goal = goal
        self._last_motion_time = None
        self._set_drive(goal["position"], goal["effort"])

    def cancel_goal(self, goal):
        """Hold the measured position if `goal` is the running one."""
        if goal is self._goal:
            self._set_drive(self._position, goal["effort"])
            self._end_goal(CANCELED)

    def _end_goal(self, status, is_stalled=False):
        self._report_result(self._goal, status, 0, is_stalled)
        self._goal = None

    def update_command(self, now, position, velocity):
        """Run one control cycle on the measured state."""
        self._position = position
        if self._goal is None:
            return
        if abs(self._goal["position"] - position) < self._goal_tolerance:
            self._end_goal(SUCCEEDED)
        elif abs(velocity) > 0.001 or self._last_motion_time is None:
            self._last_motion_time = now
        elif now - self._last_motion_time > 1.0:
            self._end_goal(ABORTED, is_stalled=True)

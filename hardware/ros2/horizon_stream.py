"""Executes one trajectory as a stream of FollowJointTrajectory goals, each of which ends at rest.

A stock controller finishes its goal when the client dies, so no goal holds more than a short horizon. A goal
starts at its stamp, on the path of the goal that it replaces. That is already past when it arrives, so the
controller continues on the path, and does not interpolate from the measured position. It rejects a goal
that has ended when it arrives, so a delay in the network cannot move the arm later than planned.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from backend.common.serialization import Array
from backend.devices.sensor_data import MotionEndReason
from hardware.ros2.bridge import STATUS_SUCCEEDED, BridgeLink
from hardware.ros2.horizon import Horizon, HorizonPlanner

PATH_TOLERANCE_RAD = 0.01  # beyond what the servos' lag explains

_MAX_SERVO_LAG_S = 0.15
_REFRESH_PERIOD_S = 0.05
_STALL_MARGIN_S = 0.07  # for which Posedeck may stall before the arm pauses
_MIN_EXTENSION_S = 0.01
_RESPONSE_TIMEOUT_S = 1.0
_HOLD_S = 0.05  # keeps a short braking goal from ending in the past
_PATH_TOLERANCE_VIOLATED = -4
_GOAL_NUMBERS = itertools.count(1)


class _Goal(NamedTuple):
    number: int
    horizon: Horizon
    sent_s: float


class HorizonStream:
    """Goal protocol of one trajectory. It is not thread-safe, and its methods may raise `DeviceError`.

    If an extension would be late, the arm brakes on the path, and continues from rest.
    """

    def __init__(
        self,
        link: BridgeLink,
        planner: HorizonPlanner,
        joint_names: Sequence[str],
        compute_stamp: Callable[[float], float],
        reaction_time_s: float,
        command_delay_s: float,
    ) -> None:
        """`command_delay_s` is the typical time from a goal's stamp until the controller follows it."""
        self._command_delay_s = command_delay_s
        self._link = link
        self._planner = planner
        self._joint_names = joint_names
        self._compute_stamp = compute_stamp
        self._reaction_time_s = reaction_time_s
        self._lookahead_s = reaction_time_s + _REFRESH_PERIOD_S + _STALL_MARGIN_S
        self._active_goal = _Goal(0, planner.build_start(0.0, 0.0), 0.0)  # the last accepted one
        self._pending_goal: _Goal | None = None
        self._is_canceled = False
        self._known_since_s = 0.0  # since when the commands are known to be those of the active goal
        self.end_reason: MotionEndReason | None = None  # why it ends early
        self.detail = ""

    @property
    def setpoint_q(self) -> Array | None:
        """Position that the controller holds at the end, or None if that is a measured one."""
        if self._is_canceled:
            return None
        return self._compute_positions(np.array([self._active_goal.horizon.rest_s]))[0]

    def compute_progress(self, time_s: float) -> float:
        """Return the commanded progress in seconds at a recent `time_s`."""
        return float(self._active_goal.horizon.compute_progress(time_s)[0])

    def is_far_from_commands(self, time_s: float, q: Array) -> bool:
        """Return whether a joint, measured at `time_s`, is outside the range of its recent commands."""
        horizon = self._active_goal.horizon
        if time_s - _MAX_SERVO_LAG_S < max(horizon.start_s, self._known_since_s):
            return False
        if self._pending_goal and time_s > horizon.brake_s:  # the arm may follow either goal
            return False
        commands_q = self._compute_positions(time_s - np.linspace(0, _MAX_SERVO_LAG_S, 4))
        excess_rad = np.maximum(commands_q.min(axis=0) - q, q - commands_q.max(axis=0))
        return bool(excess_rad.max() > PATH_TOLERANCE_RAD)

    def _compute_positions(self, times_s: Array) -> Array:
        return self._planner.sample_path(self._active_goal.horizon.compute_progress(times_s)[0])[0]

    def is_finished(self, now_s: float) -> bool:
        """Return whether the commanded motion has ended for good."""
        horizon = self._active_goal.horizon
        is_last = self.end_reason is not None or self._planner.is_final(horizon)
        return is_last and self._pending_goal is None and now_s >= horizon.rest_s

    def extend_horizon(self, now_s: float, checked_s: float, max_brake_s: float) -> None:
        """Send the next goal if it is due. The sensor data up to `checked_s` has passed all checks."""
        if self._pending_goal and now_s - self._pending_goal.sent_s > _RESPONSE_TIMEOUT_S:
            self.cancel_goal("fault", "The trajectory controller does not answer.")
            self._pending_goal = None
        horizon = self._active_goal.horizon
        if self.end_reason or self._pending_goal or self._planner.is_final(horizon):
            return
        brake_s = min(checked_s + self._lookahead_s, max_brake_s)
        deadline_s = horizon.brake_s - self._reaction_time_s / 2
        if now_s >= horizon.rest_s:
            deadline_s = now_s + self._reaction_time_s / 2
            horizon = self._planner.build_start(now_s + self._reaction_time_s, self.compute_progress(now_s))
        elif not deadline_s > now_s > horizon.brake_s - self._lookahead_s + _REFRESH_PERIOD_S:
            return
        if brake_s >= horizon.brake_s + _MIN_EXTENSION_S:
            self._send_goal(self._planner.set_brake_time(horizon, brake_s), now_s, deadline_s)

    def brake_on_path(self, now_s: float, end_reason: MotionEndReason, detail: str = "") -> None:
        """End the trajectory as soon as the acceleration limits allow. The first reason is kept."""
        if self.end_reason:
            return
        horizon = self._active_goal.horizon
        if self._pending_goal and now_s >= horizon.brake_s:  # which goal the arm follows is unknown
            self.cancel_goal(end_reason, detail)
            return
        self.end_reason = end_reason
        self.detail = detail
        if now_s < horizon.brake_s:
            deadline_s = min(now_s + self._reaction_time_s, horizon.brake_s)
            brake_s = min(now_s + self._command_delay_s, horizon.brake_s)
            self._send_goal(self._planner.set_brake_time(horizon, brake_s), now_s, deadline_s)

    def cancel_goal(self, end_reason: MotionEndReason, detail: str = "") -> None:
        """Make the controller hold the measured position, which is abrupt but needs no schedule."""
        if self.end_reason is None:
            self.end_reason = end_reason
            self.detail = detail
        if not self._is_canceled:
            self._is_canceled = True
            self._link.send_message("cancel")

    def hold_position(self, now_s: float, q: Array) -> None:
        """Replace the setpoint of an arm at rest by its measured position `q`."""
        self._is_canceled = True
        zeros = np.zeros((1, len(q)))
        self._send_knots(now_s, now_s + _HOLD_S, np.array([now_s + 2 * _HOLD_S]), q[None], zeros, zeros[0])

    def handle_response(self, now_s: float, number: int, outcome: str) -> None:
        """Handle the outcome of the goal `number`: "accepted", "rejected" or "expired"."""
        goal = self._pending_goal
        if goal is None or goal.number != number:
            return
        self._pending_goal = None
        if outcome == "accepted":
            if now_s > self._active_goal.horizon.brake_s:
                self._known_since_s = now_s
            self._active_goal = goal
        elif outcome == "rejected" and now_s < goal.horizon.rest_s:  # otherwise it was merely late
            detail = "The trajectory controller rejected a goal. Check that it is active, and read its log."
            self.cancel_goal("fault", detail)
        elif self.end_reason:
            self.cancel_goal(self.end_reason)

    def handle_result(self, result: Mapping[str, Any]) -> None:
        """Handle the end of a goal. The controller also aborts each goal that the next one replaces."""
        if result["number"] != self._active_goal.number or result["status"] == STATUS_SUCCEEDED:
            return
        if result["error_code"] == _PATH_TOLERANCE_VIOLATED:
            self.cancel_goal("strayed", "The trajectory controller reports that the arm did not follow.")
        elif self._pending_goal is None:
            self.cancel_goal(
                "fault", f"The trajectory controller ended the goal. {result['error_text']}".strip()
            )

    def _send_goal(self, horizon: Horizon, now_s: float, deadline_s: float) -> None:
        times_s, q, dq = self._planner.sample_knots(horizon, now_s)
        lagging_progress_s, _ = horizon.compute_progress(np.array([now_s - _MAX_SERVO_LAG_S, now_s]))
        speeds_rad_s = np.abs(np.vstack([dq, self._planner.sample_path(lagging_progress_s)[1]])).max(axis=0)
        if self.end_reason:
            times_s = np.append(times_s, times_s[-1] + _HOLD_S)
            q, dq = np.vstack([q, q[-1]]), np.vstack([dq, dq[-1]])
        number = self._send_knots(now_s, deadline_s, times_s, q, dq, speeds_rad_s)
        self._pending_goal = _Goal(number, horizon, now_s)

    def _send_knots(
        self, now_s: float, deadline_s: float, times_s: Array, q: Array, dq: Array, speeds_rad_s: Array
    ) -> int:
        """Send a goal whose tolerances allow for the lag at `speeds_rad_s`, and return its number."""
        number = next(_GOAL_NUMBERS)
        self._link.send_message(
            "goal",
            number=number,
            deadline_s=deadline_s,
            stamp=self._compute_stamp(now_s),
            names=self._joint_names,
            times_s=times_s - now_s,
            positions=q,
            velocities=dq,
            path_tolerances=PATH_TOLERANCE_RAD + _MAX_SERVO_LAG_S * speeds_rad_s,
        )
        return number

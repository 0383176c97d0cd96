"""Orders the goals of the front end's actions: validation, preemption, cancellation, feedback and results."""

import itertools
import threading
from collections.abc import Callable, Mapping
from typing import Any

from app.ros2.goal_executor import GoalExecutor, GoalOutcome, PendingGoal
from app.ros2.goals import GripperGoal, InvalidGoalError, parse_gripper_goal, parse_trajectory_goal
from backend.robot.model import RobotModel


class GoalQueue:
    """Holds at most one live goal for the arm and one for the gripper, which run in their order of arrival.

    A valid goal preempts the earlier one of its device. `send_message` takes a kind and fields for the node.
    """

    def __init__(self, robot: RobotModel, executor: GoalExecutor, send_message: Callable[..., None]) -> None:
        self._robot = robot
        self._executor = executor
        self._send_message = send_message
        self._condition = threading.Condition()
        self._goals: list[PendingGoal] = []  # the first one is running
        self._closing_cause = ""

    @property
    def is_idle(self) -> bool:
        """Whether every goal has its result."""
        return not self._goals

    def submit_goal(self, fields: Mapping[str, Any]) -> None:
        """Queue the goal in the node's `fields`. An invalid one ends at once, and preempts nothing."""
        is_trajectory = fields["action"] == "trajectory"
        try:
            goal = (parse_trajectory_goal if is_trajectory else parse_gripper_goal)(self._robot, fields)
        except InvalidGoalError as error:
            self._executor.record_refusal(error.refusal)
            self._send_result(fields["goal_id"], GoalOutcome(error.refusal, error.result_code), None)
            return
        with self._condition:
            live_goals = [other for other in self._goals if not other.cancel_cause]
            # The goals that wait behind a preempted one assume its result too.
            for other in itertools.dropwhile(lambda other: type(other.goal) is not type(goal), live_goals):
                other.cancel_goal("A newer goal has preempted it.")
            self._goals.append(PendingGoal(fields["goal_id"], goal))
            self._condition.notify()

    def cancel_goals(self, cause: str, goal_id: str | None = None) -> None:
        """Cancel the goal `goal_id` and those that wait behind it, or by default all goals."""
        with self._condition:
            is_affected = goal_id is None
            for pending_goal in self._goals:
                # The goals behind one that is already canceled may be those that have preempted it.
                is_affected |= pending_goal.goal_id == goal_id and not pending_goal.cancel_cause
                if is_affected:
                    pending_goal.cancel_goal(cause)

    def close(self, cause: str) -> None:
        """Cancel all goals, also later ones, and make `run_goals` return after their results."""
        with self._condition:
            self._closing_cause = cause
            self.cancel_goals(cause)
            self._condition.notify()

    def run_goals(self) -> None:
        """Execute goals on the calling thread until `close` is called."""
        while self.run_next_goal():
            pass

    def run_next_goal(self) -> bool:
        """Wait for a goal, execute it and send its result. Return False if the queue is closed and empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._goals or self._closing_cause)
            if not self._goals:
                return False
            if self._closing_cause:
                self.cancel_goals(self._closing_cause)
            pending_goal = self._goals[0]
        outcome = self._executor.execute_goal(pending_goal)
        with self._condition:
            self._goals.remove(pending_goal)
            # A later goal assumes this one's result, as a grip assumes its approach.
            if outcome.refusal and not pending_goal.cancel_cause:
                self.cancel_goals(f"The goal before it failed. {outcome.refusal}")
        goal = pending_goal.goal
        self._send_result(pending_goal.goal_id, outcome, goal if isinstance(goal, GripperGoal) else None)
        return True

    def send_feedback(self) -> None:
        """Send the progress of the running goal, if there is one."""
        for pending_goal in self._goals[:1]:
            if feedback := self._executor.update_progress(pending_goal):
                self._send_message("feedback", goal_id=pending_goal.goal_id, **feedback)

    def _send_result(self, goal_id: str, outcome: GoalOutcome, gripper_goal: GripperGoal | None) -> None:
        refusal = outcome.refusal
        self._send_message(
            "result",
            goal_id=goal_id,
            error_code=outcome.result_code,
            refusal_code=refusal and refusal.code,
            text=f"{refusal.code}: {refusal}" if refusal else outcome.evidence,
            proposal_id=outcome.proposal_id,
            gripper=self._executor.describe_gripper(None if refusal else gripper_goal),
        )

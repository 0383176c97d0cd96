"""Measures that the receiver holds an object before the giver may open, and that it still does afterwards."""

import math

from backend.common.errors import Refusal, RefusedError
from backend.common.geometry import normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest
from backend.planning.contact_limits import compute_contact_threshold, compute_impact_speed
from backend.supervisor.execution_context import ExecutionConstraints, ExecutionContext
from backend.supervisor.grasp_state import GraspStateEstimator
from backend.supervisor.result_builder import ExecutionResultBuilder
from backend.supervisor.trajectory_runner import TrajectoryRunner

_SEGMENT_NAME = "pull test"
_WIDTH_TOLERANCE_M = 0.008
_WIDTH_TOLERANCE_FRACTION = 0.3
_PULL_FRACTION = 0.5  # of the contact threshold
_MIN_TRANSMITTED_FRACTION = 0.5  # of the pull, which the giver's own sensor must measure
_MAX_PULL_M = 0.003
_MIN_TCP_DISTANCE_M = 0.02
_ADVICE = "The giver still holds the object. Plan the handover again."


class GraspTransfer:
    """The measurements of one handover, from the receiver's grip to the giver's retreat."""

    def __init__(
        self,
        giver: ExecutionContext,
        receiver: ExecutionContext,
        constraints: ExecutionConstraints,
        result_builder: ExecutionResultBuilder,
    ) -> None:
        self._giver = giver
        self._receiver = receiver
        self._result_builder = result_builder
        self._runner = TrajectoryRunner(receiver, constraints, result_builder)
        self._grasp_estimator = GraspStateEstimator(
            receiver.proposal_service.world_model, result_builder.add_evidence
        )

    def check_grasp(self, request: MotionRequest) -> Refusal | None:
        """Return a refusal unless the receiver's width fits the object and both arms feel the same pull.

        Raise `RefusedError` on a stop.
        """
        width_m = self._receiver.sensor_reader.get_robot_state()[1].width_m
        expected_width_m = request.contact_width_m or width_m
        if abs(width_m - expected_width_m) > max(
            _WIDTH_TOLERANCE_M, _WIDTH_TOLERANCE_FRACTION * expected_width_m
        ):
            return _build_refusal(
                f"The receiver closed to {width_m * 1000:.0f} mm, not {expected_width_m * 1000:.0f} mm."
            )
        robots = [context.proposal_service.robot for context in (self._giver, self._receiver)]
        threshold_n = min(compute_contact_threshold(robot.cell.limits) for robot in robots)
        pull_n = threshold_n * _PULL_FRACTION
        speed_m_s = min(compute_impact_speed(robot.cell.limits, threshold_n) for robot in robots) / 2
        direction = self._compute_pull_direction()
        self._receiver.interlock.begin_segment(_SEGMENT_NAME)
        outcome = self._runner.yield_along(_SEGMENT_NAME, direction, _MAX_PULL_M, speed_m_s, pull_n)
        transmitted_n = float(self._giver.load_estimator.get_load().force_n @ direction)
        self._runner.back_off(_SEGMENT_NAME, outcome)
        if outcome.arm_state.end_reason != "guard":
            return _build_refusal(f"The receiver's grip did not resist a pull of {pull_n:.3g} N.")
        summary = f"The receiver pulled with {pull_n:.3g} N, and the giver measured {transmitted_n:.1f} N."
        if transmitted_n < pull_n * _MIN_TRANSMITTED_FRACTION:
            return _build_refusal(summary)
        self._result_builder.add_evidence(summary)
        return self._grasp_estimator.detect_slip(self._receiver.sensor_reader.get_robot_state()[1].width_m)

    def validate_receiver(self) -> None:
        """Raise `RefusedError` if the object has slipped or swung since the giver opened."""
        if refusal := self._grasp_estimator.detect_slip(self._receiver.wait_until_fingers_settle()):
            raise RefusedError(refusal)
        if refusal := self._grasp_estimator.measure_pose_in_hand():
            raise RefusedError(refusal)

    def _compute_pull_direction(self) -> Array:
        """Return the direction from the giver's TCP to the receiver's, in which a pull has no lever."""
        T_base_giver, T_base_receiver = (
            context.proposal_service.robot.compute_tcp_pose(context.sensor_reader.get_robot_state()[0].q)
            for context in (self._giver, self._receiver)
        )
        if math.dist(T_base_giver[:3, 3], T_base_receiver[:3, 3]) < _MIN_TCP_DISTANCE_M:
            return -T_base_receiver[:3, 2]
        return normalize_vector((T_base_receiver - T_base_giver)[:3, 3])


def _build_refusal(cause: str) -> Refusal:
    return Refusal(RefusalCode.UNSTABLE_GRASP, cause, _ADVICE, segment_name=_SEGMENT_NAME)

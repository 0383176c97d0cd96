"""Detects that the attached object slips between the fingers or is dropped."""

from backend.supervisor.grasp_state import GraspStateEstimator
from backend.supervisor.monitors.protocol import Hazard, HazardResponse, MotionSample


class SlipMonitor:
    """Brakes the arm, without latching, when the grasp state estimator reports a slip."""

    def __init__(self, grasp_estimator: GraspStateEstimator) -> None:
        self._grasp_estimator = grasp_estimator

    def check_sample(self, sample: MotionSample) -> Hazard | None:
        """Return a hazard if the gripper has narrowed, during the trajectory or at its end."""
        if sample.is_stop_requested:
            return None
        refusal = self._grasp_estimator.detect_slip(sample.gripper_state.width_m)
        return Hazard(refusal, HazardResponse.BRAKE) if refusal else None

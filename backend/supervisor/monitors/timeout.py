"""Detects a trajectory that does not end in time."""

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.supervisor.interlock import RESUME_ADVICE
from backend.supervisor.monitors.protocol import Hazard, HazardResponse, MotionSample

_DURATION_FACTOR = 1.5
_TIMEOUT_MARGIN_S = 3.0


class TimeoutMonitor:
    """Aborts a trajectory that runs far beyond its planned duration, even after a stop was requested."""

    def __init__(self, segment_name: str, start_time_s: float, planned_duration_s: float) -> None:
        self._segment_name = segment_name
        self._timeout_s = planned_duration_s * _DURATION_FACTOR + _TIMEOUT_MARGIN_S
        self._deadline_s = start_time_s + self._timeout_s

    def check_sample(self, sample: MotionSample) -> Hazard | None:
        """Return a hazard if the arm is still moving after the deadline."""
        if not sample.is_moving or sample.time_s <= self._deadline_s:
            return None
        cause = f"The arm did not finish the {self._segment_name} segment within {self._timeout_s:.1f} s."
        return Hazard(Refusal(RefusalCode.DEVICE, cause, RESUME_ADVICE), HazardResponse.ABORT)

"""Detects that the author of a motion has canceled it, or that its envelope has ended."""

from collections.abc import Callable

from backend.common.errors import Refusal
from backend.supervisor.monitors.protocol import Hazard, HazardResponse, MotionSample


class CancellationMonitor:
    """Brakes the arm, without latching, once `check_cancellation` returns a refusal."""

    def __init__(self, check_cancellation: Callable[[], Refusal | None]) -> None:
        self._check_cancellation = check_cancellation

    def check_sample(self, sample: MotionSample) -> Hazard | None:
        """Return a hazard if the motion was canceled while the arm follows its path."""
        if sample.is_following_path and (refusal := self._check_cancellation()):
            return Hazard(refusal, HazardResponse.BRAKE)
        return None

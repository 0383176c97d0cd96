"""Detects that two arms squeeze, stretch or shear the object that both hold."""

import math
from collections.abc import Callable, Sequence

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import Wrench
from backend.supervisor.monitors.protocol import Hazard, HazardResponse, MotionSample

_EXISTING_FORCE_MARGIN_N = 2.0
_ADVICE = "Set the object down and grip it again. If this repeats, calibrate the transform between the bases."


class InternalForceMonitor:
    """Brakes, without latching, when the horizontal loads of two arms oppose each other by `max_force_n`.

    A vertical difference only shifts the weight, and each arm's own contact threshold bounds it.
    """

    def __init__(
        self, get_loads: Sequence[Callable[[], Wrench]], max_force_n: float, segment_name: str
    ) -> None:
        self._get_loads = get_loads
        self._segment_name = segment_name
        self.peak_force_n = self.measure_force()
        self._max_force_n = max(max_force_n, self.peak_force_n + _EXISTING_FORCE_MARGIN_N)

    def measure_force(self) -> float:
        """Return the current internal force in newtons."""
        first_n, second_n = (get_load().force_n[:2] for get_load in self._get_loads)
        return math.dist(first_n, second_n) / 2

    def check_sample(self, sample: MotionSample) -> Hazard | None:
        """Return a hazard if the internal force has reached its limit."""
        force_n = self.measure_force()
        self.peak_force_n = max(self.peak_force_n, force_n)
        if force_n < self._max_force_n or sample.is_stop_requested:
            return None
        cause = (
            f"In the {self._segment_name}, the arms worked against each other with {force_n:.1f} N; "
            f"the limit is {self._max_force_n:.1f} N."
        )
        refusal = Refusal(RefusalCode.INTERNAL_FORCE, cause, _ADVICE, segment_name=self._segment_name)
        return Hazard(refusal, HazardResponse.BRAKE)

"""Detect when the arm has settled, and measure the noise of its force estimate at rest."""

from collections import deque

import numpy as np

from backend.common.errors import DeviceError
from backend.common.serialization import Array
from backend.devices.protocols import ForceLimits

NO_FORCE_ESTIMATE_MESSAGE = "The robot cannot estimate force in this pose, which is near a singularity."

_WINDOW_S = 0.1
_MIN_SAMPLE_COUNT = 8
_STATIONARY_THRESHOLD_RAD = 0.0005  # joint range over the window; measured velocities are too noisy
_NOISE_SIGMAS = 4.0


class RestWindow:
    """Sliding window of joint and force samples taken while no trajectory runs."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Array, Array]] = deque()

    def clear_samples(self) -> None:
        """Discard all samples."""
        self._samples.clear()

    def add_sample(self, time_s: float, q: Array, force_n: Array) -> None:
        """Append a sample and discard those that have left the window."""
        self._samples.append((time_s, q, force_n))
        while len(self._samples) > _MIN_SAMPLE_COUNT and time_s - self._samples[1][0] >= _WINDOW_S:
            self._samples.popleft()

    @property
    def is_settled(self) -> bool:
        """Whether the joints have been stationary for a full window."""
        if len(self._samples) < _MIN_SAMPLE_COUNT:
            return False
        times_s, q, _ = zip(*self._samples, strict=True)
        return times_s[-1] - times_s[0] >= _WINDOW_S and np.ptp(q, axis=0).max() <= _STATIONARY_THRESHOLD_RAD

    def validate_limits(self, limits: ForceLimits) -> None:
        """Raise `DeviceError` if the arm has not settled or noise would exceed a threshold of `limits`."""
        guard = limits.guard
        if not self.is_settled:
            raise DeviceError("The arm is not stationary. Is something in contact with it?")
        forces_n = np.array([force_n for _, _, force_n in self._samples])
        if guard and not forces_n.any(axis=1).all():
            raise DeviceError(f"{NO_FORCE_ESTIMATE_MESSAGE} Move to another pose before a guarded motion.")
        noise_n = _NOISE_SIGMAS * (forces_n @ guard.direction if guard else forces_n).std(axis=0).max()
        min_threshold_n = min(limits.max_force_n, limits.contact_force_n, guard.force_n if guard else np.inf)
        if not min_threshold_n > noise_n:
            raise DeviceError(
                f"The force threshold of {min_threshold_n:.3g} N is within the noise of the force estimate, "
                f"{noise_n:.2g} N in this pose. Increase the threshold."
            )

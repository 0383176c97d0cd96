"""Keeps a stepped simulation from running ahead of the wall clock."""

import math
import time

from backend.devices.protocols import Clock

_MAX_CATCH_UP_S = 0.1  # after a pause, the simulation must not make up the time at once


class PacedClock:
    """A `Clock` that advances `stepped_clock` at most `real_time_factor` times as fast as the wall clock."""

    def __init__(self, stepped_clock: Clock, real_time_factor: float) -> None:
        self._stepped_clock = stepped_clock
        self._real_time_factor = real_time_factor
        self._due_time_s = -math.inf

    def get_time(self) -> float:
        """Return the simulation time in seconds."""
        return self._stepped_clock.get_time()

    def sleep(self, seconds: float) -> None:
        """Advance the simulation, and wait for the rest of the wall time that this is to take."""
        start_time_s = self.get_time()
        self._due_time_s = max(self._due_time_s, time.monotonic() - _MAX_CATCH_UP_S)
        self._stepped_clock.sleep(seconds)
        self._due_time_s += (self.get_time() - start_time_s) / self._real_time_factor
        time.sleep(max(self._due_time_s - time.monotonic(), 0))

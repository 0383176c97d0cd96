"""Time source of the threads of device drivers."""

import threading
import time
from typing import Protocol


class DriverClock(Protocol):
    """Clock with an interruptible wait."""

    def get_time(self) -> float:
        """Return the time in seconds."""

    def wait_for_event(self, event: threading.Event, timeout_s: float) -> None:
        """Block until `event` is set or `timeout_s` has passed. A timeout may set `event`."""


class MonotonicClock:
    """`DriverClock` implementation based on `time.monotonic`."""

    def get_time(self) -> float:
        """Return the monotonic time in seconds."""
        return time.monotonic()

    def wait_for_event(self, event: threading.Event, timeout_s: float) -> None:
        """Block until `event` is set or `timeout_s` has passed."""
        event.wait(timeout_s)

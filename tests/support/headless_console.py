"""A client of a real core process that takes the place of the console window."""

import contextlib
import queue
import time

import numpy as np

from app.core.core_client import CoreClient
from backend.events import commands
from backend.events.robot import ApprovalRequested, RobotStateSampled

_EVENT_TIMEOUT_S = 200


class HeadlessConsole:
    """Starts a core process, and sends heartbeats while it waits for an event, unless `is_frozen` is set."""

    def __init__(self, launch_options):
        self._events = queue.SimpleQueue()
        self.core_client = CoreClient(launch_options)
        self.core_client.start_reader(lambda entry: self._events.put(entry.event))
        self.is_frozen = False
        self.last_heartbeat_s = 0.0

    def wait_for_event(self, event_type, predicate=lambda event: True):
        """Return the next event of `event_type` that satisfies `predicate`, and discard earlier events."""
        deadline_s = time.monotonic() + _EVENT_TIMEOUT_S
        while time.monotonic() < deadline_s:
            if not self.is_frozen:
                self.last_heartbeat_s = time.monotonic()
                self.core_client.send_command(commands.SendHeartbeatCommand())
            with contextlib.suppress(queue.Empty):
                if isinstance(event := self._events.get(timeout=0.02), event_type) and predicate(event):
                    return event
        raise TimeoutError(f"No {event_type.__name__} within {_EVENT_TIMEOUT_S} s.")

    def start_motion(self):
        """Start an episode, approve its first proposal, and return once the arm moves."""
        self.core_client.send_command(commands.SetSpeedCommand(0.1))
        self.core_client.send_command(commands.RunEpisodeCommand("pick-place"))
        proposal_id = self.wait_for_event(ApprovalRequested).proposal_id
        self.core_client.send_command(commands.ApproveProposalCommand(proposal_id))
        self.wait_for_event(RobotStateSampled, lambda sample: np.abs(sample.arm.dq).max() > 0.05)

    def close(self):
        """Shut down the core process."""
        self.core_client.close()

"""Approved envelopes: region, speed, force and time limits within which steps need no approval."""

import math
import threading
from dataclasses import dataclass

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import compute_pose_error, normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.protocols import ForceGuard
from backend.devices.sensor_reader import SensorReader
from backend.domain.proposal import Proposal
from backend.supervisor.interlock import Interlock, MotionPermit

MAX_ENVELOPE_ROTATION_RAD = math.radians(20)
_MIN_GUARD_FORCE_N = 1.0
_BOUNDS_TOLERANCE_M = 0.0005  # the measured start may lie just outside a box built around it


@dataclass(frozen=True)
class EnvelopeGrant:
    """An approved envelope. It ends on expiry, on revocation of its permit, or on cancellation."""

    proposal: Proposal
    permit: MotionPermit
    expires_at_s: float
    cancel_event: threading.Event

    def is_active(self, now_s: float) -> bool:
        """Return whether the grant is neither expired, revoked nor canceled at `now_s`."""
        return (
            now_s < self.expires_at_s and not self.permit.revocation_reason and not self.cancel_event.is_set()
        )

    def covers_step(self, step: Proposal) -> bool:
        """Return whether `step` is one linear segment by the same author and arm, within the envelope.

        ROS 2 has no standard request for an envelope, so its clients use that of the tool server.
        """
        approved_request = self.proposal.request
        envelope = approved_request.envelope
        assert envelope is not None
        request = step.request
        if step.path is None or len(step.path.segments) != 1 or request.envelope is not None:
            return False
        (segment,) = step.path.segments
        _, rotation_rad = compute_pose_error(approved_request.T_base_tcp, request.T_base_tcp)
        return (
            ("outside" if step.author == "ros2" else step.author) == self.proposal.author
            and request.manipulator == approved_request.manipulator
            and segment.is_linear
            and not segment.gripper_action
            and request.target_id in (None, approved_request.target_id)
            and rotation_rad <= MAX_ENVELOPE_ROTATION_RAD
            and bool((segment.tcp_positions_m >= envelope.min_m - _BOUNDS_TOLERANCE_M).all())
            and bool((segment.tcp_positions_m <= envelope.max_m + _BOUNDS_TOLERANCE_M).all())
        )

    def compute_force_guard(self, travel_m: Array, load_n: Array) -> ForceGuard | None:
        """Return the guard that limits a step to the envelope's force. `load_n` is the current (3,) load.

        Return None if the step has no translation. Raise `RefusedError` if the limit is already reached and
        the step does not relieve the contact.
        """
        limit_n = self.proposal.request.contact_force_n
        magnitude_n = float(np.linalg.norm(load_n))
        direction = normalize_vector(travel_m) if np.linalg.norm(travel_m) > 1e-5 else None
        relieves_contact = direction is not None and load_n @ direction > magnitude_n / 2
        if not relieves_contact and limit_n - magnitude_n < _MIN_GUARD_FORCE_N:
            cause = (
                f"The contact force is already {magnitude_n:.1f} N, and the envelope allows {limit_n:g} N."
            )
            raise make_refused_error(RefusalCode.ENVELOPE_FORCE, cause, "Step away from the contact.")
        return None if direction is None else ForceGuard(limit_n, direction)


class EnvelopeManager:
    """Holds the active envelope grant, of which there is at most one."""

    def __init__(self, sensor_reader: SensorReader, interlock: Interlock) -> None:
        self._sensor_reader = sensor_reader
        self._interlock = interlock
        self._grant: EnvelopeGrant | None = None

    def get_active_grant(self) -> EnvelopeGrant | None:
        """Return the active grant or None, revoking a grant that has ended."""
        grant = self._grant
        if grant and not grant.is_active(self._sensor_reader.clock.get_time()):
            self.revoke_envelope()
            return None
        return grant

    def grant_envelope(self, proposal: Proposal, permit: MotionPermit, cancel_event: threading.Event) -> None:
        """Activate the envelope of an approved proposal."""
        assert proposal.request.envelope is not None
        expires_at_s = self._sensor_reader.clock.get_time() + proposal.request.envelope.duration_s
        self._grant = EnvelopeGrant(proposal, permit, expires_at_s, cancel_event)
        self._interlock.update_status(envelope_id=proposal.id)

    def revoke_envelope(self) -> None:
        """Deactivate the active envelope, if any."""
        self._grant = None
        self._interlock.update_status(envelope_id=None)

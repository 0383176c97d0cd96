"""Refuses, without planning, a stroke that contains the collision of a longer stroke from the same pose."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from backend.domain.proposal import MotionRequest, Proposal


class StrokeScreen:
    """Wraps the `check_request` of one ranking, in which a sampler repeats each contact for many travels.

    `measure_free_fraction` returns the fraction of a request's stroke after which the gripper alone
    collides, or infinity if it does not.
    """

    def __init__(
        self,
        check_request: Callable[[MotionRequest], Proposal],
        measure_free_fraction: Callable[[MotionRequest], float],
    ) -> None:
        self._check_request = check_request
        self._measure_free_fraction = measure_free_fraction
        # By `_get_contact_key`: the last planned refusal, and the travel at which its gripper collides.
        self._refused_proposals: dict[Hashable, Proposal] = {}
        self._blocked_travels: dict[Hashable, float] = {}
        self._inferred_proposals: set[Proposal] = set()

    def check_request(self, request: MotionRequest) -> Proposal:
        """Return the proposal of `request`, with the refusal of an earlier one if that implies its own."""
        if not (travel := _get_travel(request)):
            return self._check_request(request)
        key = _get_contact_key(request)
        if earlier := self._refused_proposals.get(key):
            if key not in self._blocked_travels:
                free_fraction = self._measure_free_fraction(earlier.request)
                self._blocked_travels[key] = free_fraction * _get_travel(earlier.request)
            if self._blocked_travels[key] < travel <= _get_travel(earlier.request):
                self._inferred_proposals.add(proposal := replace(earlier, request=request))
                return proposal
        proposal = self._check_request(request)
        if proposal.refusal:
            self._refused_proposals[key] = proposal
            self._blocked_travels.pop(key, None)
        return proposal

    def replan_if_inferred(self, proposal: Proposal) -> Proposal:
        """Return `proposal` with its own refusal, since an inferred one describes the longer stroke."""
        return self._check_request(proposal.request) if proposal in self._inferred_proposals else proposal


def _get_travel(request: MotionRequest) -> float:
    """Return the angle in radians of a rotation, the distance in meters of a slide, and 0 for others."""
    if request.primitive_name == "rotate" and request.rotation:
        return abs(request.rotation.angle_rad)
    return (request.distance_m or 0.0) if request.primitive_name == "slide" and not request.steps else 0.0


def _get_contact_key(request: MotionRequest) -> Hashable:
    """Return all that determines the gripper's stroke, except for its travel."""
    rotation = request.rotation
    return (
        request.target_id,
        request.T_base_tcp.tobytes(),
        request.width_m,
        request.contact_width_m,
        request.presses_top,
        None if request.direction is None else request.direction.tobytes(),
        rotation
        and (
            rotation.offset_m.tobytes(),
            rotation.axis.tobytes(),
            rotation.angle_rad > 0,
            rotation.grip_angle_rad,
        ),
    )

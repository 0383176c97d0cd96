"""The stages of a coordinated path: each moves one manipulator, or both in step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from backend.common.geometry import invert_transform
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, MotionRequest, PathSegment, Proposal, StartState
from backend.robot.model import RobotModel

type Stage = Mapping[str, Sequence[PathSegment]]  # by manipulator; with two, each has one segment


class ObjectHolder(NamedTuple):
    """A manipulator with its attached object."""

    robot: RobotModel
    state: StartState

    def compute_object_motion(self) -> Array:
        """Return the (4, 4) transform from where the object was measured to where it is now."""
        assert self.state.attached_object is not None
        T_base_tcp = self.robot.compute_tcp_pose(self.state.q)
        return T_base_tcp @ invert_transform(self.state.attached_object.T_base_tcp)

    def share_object(self, T_base_tcp: Array, width_m: float) -> AttachedObject:
        """Return the attached object of another gripper that has closed on it at `T_base_tcp`."""
        assert self.state.attached_object is not None
        return replace(
            self.state.attached_object,
            T_base_tcp=invert_transform(self.compute_object_motion()) @ T_base_tcp,
            width_m=width_m,
            max_acceleration_m_s2=None,
            resting_grasp=None,
        )


def list_stages(proposal: Proposal) -> list[Stage]:
    """Return the stages of a valid coordinated proposal in order. Its own manipulator is first in each."""
    assert proposal.path is not None
    assert proposal.request.partner is not None
    stages: dict[int, dict[str, list[PathSegment]]] = {}
    for name, segments in (
        (proposal.request.manipulator, proposal.path.segments),
        (proposal.request.partner.manipulator, proposal.path.partner_segments),
    ):
        for segment in segments:
            stages.setdefault(segment.stage_index, {}).setdefault(name, []).append(segment)
    return [stages[index] for index in sorted(stages)]


def build_grip_request(request: MotionRequest, manipulator: str) -> MotionRequest:
    """Return the single-arm grasp, without a lift, of `manipulator` in the coordinated `request`."""
    partner = request.partner
    assert partner is not None
    grip_request = replace(request, primitive_name="grasp", distance_m=0.0, partner=None, carry=None)
    if manipulator != partner.manipulator:
        return replace(grip_request, T_base_tcp=request.carry.T_base_grip) if request.carry else grip_request
    return replace(
        grip_request,
        manipulator=manipulator,
        T_base_tcp=partner.T_base_tcp,
        width_m=partner.width_m,
        contact_width_m=partner.contact_width_m,
    )


def has_grip(segments: Sequence[PathSegment]) -> bool:
    """Return whether the fingers close on an object in `segments`."""
    return any(segment.gripper_action == "grip" for segment in segments)

"""The path of the proposal that is being executed, as the measured outcomes of its segments change it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile

import numpy as np

from backend.common.errors import RefusedError
from backend.common.serialization import Array
from backend.domain.proposal import PathSegment, Proposal
from backend.domain.selection import Selection
from backend.planning.start_state import START_TOLERANCE_M
from backend.proposals.service import ProposalService
from backend.supervisor.intrusion_monitor import IntrusionMonitor
from backend.supervisor.segment_adjustment import shift_segment
from backend.supervisor.segment_rebase import update_speed_limits


class ActivePath:
    """Holds the current `proposal`, and the `intrusion_monitor` of its last checked path.

    A method that checks the path raises `RefusedError` if the check fails.
    """

    def __init__(
        self, proposal_service: ProposalService, proposal: Proposal, target: Selection | None
    ) -> None:
        self.proposal = proposal
        self._planner = proposal_service.planner
        self._world_model = proposal_service.world_model
        self._robot = self._world_model.robot
        self._target = target
        self._total_shift_m: Array = np.zeros(3)  # of the remaining segments from the approved path
        self.intrusion_monitor = self._build_intrusion_monitor()

    @property
    def segments(self) -> tuple[PathSegment, ...]:
        """All segments, including those that have been executed."""
        assert self.proposal.path is not None
        return self.proposal.path.segments

    def replace_segments(self, first_index: int, segments: Sequence[PathSegment]) -> None:
        """Replace as many segments as `segments` has from `first_index` on, without a check."""
        end_index = first_index + len(segments)
        self._set_segments((*self.segments[:first_index], *segments, *self.segments[end_index:]))

    def end_with_segment(self, index: int, segment: PathSegment) -> None:
        """Replace all segments from `index` on by `segment`, without a check, and monitor it instead."""
        self._set_segments((*self.segments[:index], segment))
        self.intrusion_monitor = self._build_intrusion_monitor()

    def adopt_segments(self, first_index: int, segments: Sequence[PathSegment]) -> PathSegment:
        """Time and check moved `segments`, which replace as many from `first_index` on. Return the first."""
        self.replace_segments(first_index, self._update_speed_limits(segments))
        self._recheck_segments(first_index)
        return self.segments[first_index]

    def retime_segments(self, first_index: int) -> PathSegment:
        """Compute the speed limits from `first_index` on again, and return that segment."""
        self.replace_segments(first_index, self._update_speed_limits(self.segments[first_index:]))
        return self.segments[first_index]

    def shift_segments(self, first_index: int, offset_m: Array) -> PathSegment:
        """Translate the segments from `first_index` on by `offset_m`, and return the first of them.

        They are checked once they are too far from the approved path.
        """
        self._total_shift_m = self._total_shift_m + offset_m
        self.replace_segments(
            first_index,
            [shift_segment(self._robot, segment, offset_m) for segment in self.segments[first_index:]],
        )
        if np.linalg.norm(self._total_shift_m) > START_TOLERANCE_M:
            self._recheck_segments(first_index)
        return self.segments[first_index]

    def truncate_after_relative_segments(self, first_index: int) -> None:
        """End the path before the first segment from `first_index` on that needs the planned start pose.

        A stroke that the blocked segment was to prepare is skipped, so that its retreat still runs.
        """
        later_segments = dropwhile(
            lambda segment: segment.stroke is not None and not segment.is_relative,
            self.segments[first_index:],
        )
        self._set_segments(
            (*self.segments[:first_index], *takewhile(lambda segment: segment.is_relative, later_segments))
        )

    def adopt_pose_uncertainty(self) -> bool:
        """Copy the attached object's uncertainty into the start state, and return whether it has changed."""
        start_state = self.proposal.start_state
        attached_object = self._world_model.attached_object
        if not (attached_object and start_state and start_state.attached_object):
            return False
        is_uncertain = attached_object.is_pose_uncertain
        if is_uncertain == start_state.attached_object.is_pose_uncertain:
            return False
        planned_object = replace(start_state.attached_object, is_pose_uncertain=is_uncertain)
        self.proposal = replace(
            self.proposal, start_state=replace(start_state, attached_object=planned_object)
        )
        return True

    def _set_segments(self, segments: tuple[PathSegment, ...]) -> None:
        assert self.proposal.path is not None
        self.proposal = replace(self.proposal, path=replace(self.proposal.path, segments=segments))

    def _update_speed_limits(self, segments: Sequence[PathSegment]) -> list[PathSegment]:
        snapshot = self._world_model.obstacle_snapshot
        return update_speed_limits(self._robot, self.proposal, snapshot, self._target, segments)

    def _recheck_segments(self, first_index: int) -> None:
        snapshot = self._world_model.obstacle_snapshot
        if refusal := self._planner.recheck_proposal(self.proposal, snapshot, self._target, first_index):
            raise RefusedError(refusal)
        self.intrusion_monitor = self._build_intrusion_monitor()

    def _build_intrusion_monitor(self) -> IntrusionMonitor:
        return IntrusionMonitor(self._robot, self._world_model.obstacle_snapshot, self.proposal, self._target)

"""Plans motion requests against a snapshot of the world model, and returns proposals without ids."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import (
    Author,
    MotionRequest,
    PlannedPath,
    Proposal,
)
from backend.domain.selection import Selection
from backend.planning.planner import MotionPlanner
from backend.planning.request_validation import validate_request
from backend.planning.search_options import SearchOptions
from backend.proposals.candidates import promote_faster_candidate, rank_candidates
from backend.proposals.capability_check import check_capabilities
from backend.proposals.publisher import ProposalPublisher
from backend.proposals.rejections import skip_rejected_requests
from backend.proposals.stroke_screen import StrokeScreen
from backend.world.model import PlanningSnapshot, WorldModel

NO_DEPTH_REFUSAL = Refusal(
    RefusalCode.NO_DEPTH,
    "No calibrated camera gives fresh, usable depth, so no space is known to be free.",
    "Check the cameras. Until then the operator can only jog.",
)


class RequestChecker:
    """Checks single requests and ranked candidates. It stores and emits nothing."""

    def __init__(self, world_model: WorldModel, planner: MotionPlanner, publisher: ProposalPublisher) -> None:
        self._publisher = publisher
        self._world_model = world_model
        self._planner = planner
        self._cancellation_count = 0

    def get_target(self, request: MotionRequest) -> Selection | None:
        """Return the measurement of the target on which `request` was planned, or None if it has none."""
        if not request.target_id:
            return None
        return self._world_model.get_stored_selection(request.target_id, request.target_revision)

    def cancel_search(self) -> None:
        """Make the search that is in progress, if any, end with `cancelled`."""
        self._cancellation_count += 1

    def check_request(
        self, request: MotionRequest, author: Author, snapshot: PlanningSnapshot, is_thorough: bool = True
    ) -> Proposal:
        """Plan `request` and return a proposal without an id."""
        request = validate_request(self._planner.robot, request)
        target = self.get_target(request)
        # Otherwise a later measurement under the same id would hide from the recheck that the target moved.
        request = replace(
            request, target_revision=target.revision if target else 0, manipulator=self._planner.robot.name
        )
        start_state = snapshot.start_state
        plan_result: PlannedPath | Refusal | None
        if start_state is None:
            plan_result = self._planner.check_gripper(request, snapshot.obstacles, target)
        elif not snapshot.has_depth:
            plan_result = NO_DEPTH_REFUSAL
        else:
            options = self._create_search_options(is_thorough)
            plan_result = self._planner.plan_motion(request, start_state, snapshot.obstacles, target, options)
            plan_result = self._check_capabilities(request, plan_result) or plan_result
        path, refusal = (plan_result, None) if isinstance(plan_result, PlannedPath) else (None, plan_result)
        return Proposal(
            "",
            request,
            author,
            snapshot.observation_id,
            start_state,
            path,
            refusal,
            self._publisher.speed,
            other_start_states=snapshot.other_start_states,
        )

    def check_candidates(
        self,
        requests: Iterable[MotionRequest],
        author: Author,
        snapshot: PlanningSnapshot,
        check_placement: Callable[[Proposal], bool | None] | None = None,
        may_promote: bool = True,
    ) -> list[Proposal]:
        """Check ranked `requests` until enough are valid. `may_promote` lets a faster one come first."""
        start_state = snapshot.start_state
        rejected_requests = [
            request
            for request in self._publisher.store.rejected_requests
            if request.manipulator == self._planner.robot.name
        ]
        screen = StrokeScreen(
            lambda request: self.check_request(request, author, snapshot, is_thorough=False),
            lambda request: self._planner.measure_free_fraction(
                request, start_state, snapshot.obstacles, self.get_target(request)
            ),
        )
        candidates = rank_candidates(
            skip_rejected_requests(requests, rejected_requests),
            screen.check_request,
            lambda variants: self._search_any_proposal(variants, snapshot),
            self._planner.robot.compute_tcp_pose(start_state.q)
            if start_state and start_state.attached_object is None
            else None,
            check_placement,
        )
        candidates = list(map(screen.replan_if_inferred, candidates))
        if may_promote:
            candidates = promote_faster_candidate(self._planner.robot, candidates, check_placement)
        if candidates:
            candidates[0] = self.add_nearest_valid_pose(candidates[0], snapshot)
        return candidates

    def add_nearest_valid_pose(self, proposal: Proposal, snapshot: PlanningSnapshot) -> Proposal:
        """Return `proposal` with the nearest valid pose, if one of its segments was refused."""
        if proposal.start_state is None or proposal.refusal is None or proposal.refusal.segment_name is None:
            return proposal
        T_base_nearest = self._planner.find_nearest_valid_pose(
            proposal.request,
            proposal.start_state,
            snapshot.obstacles,
            self.get_target(proposal.request),
        )
        return replace(proposal, T_base_nearest_valid=T_base_nearest)

    def _search_any_proposal(
        self, refused_proposals: list[Proposal], snapshot: PlanningSnapshot
    ) -> tuple[int, Proposal] | None:
        """Search thoroughly for the request of any of `refused_proposals`, which share a target."""
        if snapshot.start_state is None or not snapshot.has_depth:
            return None
        requests = [proposal.request for proposal in refused_proposals]
        index, path = self._planner.plan_any_motion(
            requests,
            snapshot.start_state,
            snapshot.obstacles,
            self.get_target(requests[0]),
            self._create_search_options(True),
        )
        if isinstance(path, Refusal) or self._check_capabilities(requests[index], path):
            return None
        return index, replace(refused_proposals[index], path=path, refusal=None)

    def _check_capabilities(
        self, request: MotionRequest, plan_result: PlannedPath | Refusal
    ) -> Refusal | None:
        sensor_reader = self._world_model.sensor_reader
        if sensor_reader is None or isinstance(plan_result, Refusal):
            return None
        refusal = check_capabilities(plan_result, sensor_reader.capabilities)
        if refusal or request.partner is None:
            return refusal
        return check_capabilities(
            replace(plan_result, segments=plan_result.partner_segments),
            sensor_reader.select_manipulator(request.partner.manipulator).capabilities,
        )

    def _create_search_options(self, is_thorough: bool) -> SearchOptions:
        cancellation_count = self._cancellation_count
        return SearchOptions(is_thorough, lambda: self._cancellation_count != cancellation_count)

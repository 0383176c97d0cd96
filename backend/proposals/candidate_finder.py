"""Samples and checks the grasps and placements of one manipulator."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from backend.collision.resting_arms import add_arm_points
from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import (
    AttachedObject,
    Author,
    MotionRequest,
    PrimitiveName,
    Proposal,
)
from backend.domain.selection import Selection
from backend.events.commands import PlacementRelation
from backend.planning.planner import MotionPlanner
from backend.proposals.candidates import prepend_taught_requests
from backend.proposals.grasp_sources import collect_grasp_requests
from backend.proposals.placement_lookahead import (
    add_regrasp_advice,
    create_lookahead,
    get_placement_obstacles,
)
from backend.proposals.publisher import ProposalPublisher
from backend.proposals.request_checker import RequestChecker
from backend.proposals.second_view import find_second_view, is_rim_unresolved
from backend.proposals.taught_options import apply_grasp_options, apply_placement_options
from backend.sampling.options import GraspOptions, PlacementOptions
from backend.sampling.pivoting_placements import sample_pivoting_requests, sample_rolling_requests
from backend.sampling.placements import sample_place_requests
from backend.sampling.wide_grasps import sample_wide_grasp_requests
from backend.world.model import PlanningSnapshot, WorldModel

TaughtPoseLookup = Callable[
    [PrimitiveName, Selection, AttachedObject | None, PlacementRelation | None], list[MotionRequest]
]


class CandidateFinder:
    """Returns candidates without ids. Those of `find_taught_requests` rank before sampled ones."""

    def __init__(
        self,
        world_model: WorldModel,
        planner: MotionPlanner,
        checker: RequestChecker,
        publisher: ProposalPublisher,
    ) -> None:
        self._world_model = world_model
        self._robot = world_model.robot
        self._planner = planner
        self._checker = checker
        self._publisher = publisher
        self.find_taught_requests: TaughtPoseLookup = lambda *_: []

    def find_grasps(self, selection_id: str, author: Author, options: GraspOptions) -> list[Proposal]:
        """Return checked grasps of a selection, best first."""
        target = self._world_model.get_selection(selection_id)
        taught_requests = apply_grasp_options(self.find_taught_requests("grasp", target, None, None), options)
        snapshot = self._world_model.get_planning_snapshot()
        if not taught_requests and is_rim_unresolved(target):
            cause = "The rim of this dish is too low to be measured from the distance of the cameras."
            self._require_second_view(cause, target, author, snapshot)
        obstacle_points = add_arm_points(
            self._robot, snapshot.obstacles.resting_arms, snapshot.obstacles.points
        )
        try:
            requests = prepend_taught_requests(
                taught_requests,
                lambda: collect_grasp_requests(
                    self._robot, self._world_model.event_bus, target, obstacle_points, options
                ),
            )
        except RefusedError as error:
            requests = self._resolve_unobserved_thickness(error.refusal, target, options, author, snapshot)
        lookahead = None
        if options.destination_id and options.destination_id != selection_id and requests:
            lookahead = create_lookahead(
                self._planner,
                snapshot.obstacles,
                AttachedObject(target.with_payload, requests[0].T_base_tcp, requests[0].contact_width_m or 0),
                self._world_model.get_selection(options.destination_id),
                replace(
                    options.placement,
                    reorientation=options.placement.reorientation or options.reorientation,
                ),
            )
        if lookahead is None:
            # Only the score says which grasp leaves room for the hand once the object is turned.
            may_promote = options.reorientation is None
            return self._checker.check_candidates(requests, author, snapshot, may_promote=may_promote)
        ranked_requests = itertools.chain(
            taught_requests, lookahead.rank_grasps(requests[len(taught_requests) :])
        )
        return self._checker.check_candidates(ranked_requests, author, snapshot, lookahead.check_placement)

    def _resolve_unobserved_thickness(
        self,
        refusal: Refusal,
        target: Selection,
        options: GraspOptions,
        author: Author,
        snapshot: PlanningSnapshot,
    ) -> list[MotionRequest]:
        """Return fully open grasps if no camera can see the thickness of `target`, or else raise `refusal`.

        If the wrist camera can, the card shows a move to that view, and the refusal names it.
        """
        if refusal.code == RefusalCode.NO_GRASP and target.measurements.unobserved_direction is not None:
            self._require_second_view(refusal.cause, target, author, snapshot)
            if requests := sample_wide_grasp_requests(self._robot, target, options):
                return requests
        raise RefusedError(refusal) from None

    def _require_second_view(
        self, cause: str, target: Selection, author: Author, snapshot: PlanningSnapshot
    ) -> None:
        """If the wrist camera can reach a near view of `target`, show that move and raise a refusal."""
        if move := find_second_view(
            self._world_model, target, lambda request: self._checker.check_request(request, author, snapshot)
        ):
            move_id = self._publisher.publish_proposal(move).id
            advice = f"Execute {move_id}, which moves the wrist camera above it, and select it again."
            raise make_refused_error(RefusalCode.NO_GRASP, cause, advice) from None

    def find_placements(
        self, destination_id: str, author: Author, options: PlacementOptions
    ) -> list[Proposal]:
        """Return checked placements of the attached object at a destination, best first."""
        if (attached_object := self._world_model.attached_object) is None:
            raise make_refused_error(
                RefusalCode.HAND_EMPTY, "There is no attached object to place.", "Grasp an object first."
            )
        destination = self._world_model.get_selection(destination_id)
        snapshot = self._world_model.get_planning_snapshot()
        obstacle_points = add_arm_points(
            self._robot,
            snapshot.obstacles.resting_arms,
            get_placement_obstacles(self._robot, snapshot.obstacles, attached_object),
        )
        taught_requests = self.find_taught_requests("place", destination, attached_object, options.relation)
        arguments = self._robot, attached_object, destination, obstacle_points, options
        requests = prepend_taught_requests(
            apply_placement_options(taught_requests, options),
            lambda: sample_rolling_requests(*arguments) or sample_place_requests(*arguments),
        )
        candidates = self._checker.check_candidates(requests, author, snapshot)
        reference = self._world_model.grasp_reference
        if candidates and candidates[0].refusal and reference and reference.T_base_grip is not None:
            requests = sample_pivoting_requests(
                self._robot, attached_object, reference.T_base_grip, destination, obstacle_points, options
            )
            pivoting_candidates = self._checker.check_candidates(requests, author, snapshot)
            if any(candidate.is_valid for candidate in pivoting_candidates):
                candidates = pivoting_candidates
        if candidates:
            candidates[0] = add_regrasp_advice(
                self._planner, snapshot.obstacles, candidates[0], destination, options
            )
        return candidates

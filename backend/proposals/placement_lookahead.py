"""Predicts which grasps of an object leave a feasible placement at a destination."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from backend.collision.object_geometry import build_attached_geometry
from backend.collision.obstacle_map import OBJECT_PADDING_M
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.common.errors import Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, MotionRequest, PlannedPath, Proposal, StartState
from backend.domain.selection import Selection
from backend.planning.planner import MotionPlanner
from backend.robot.model import RobotModel
from backend.sampling.grasp_target import close_narrow_hole
from backend.sampling.grasps import sample_grasp_requests
from backend.sampling.options import GraspOptions, PlacementOptions
from backend.sampling.placements import PlacementSampler, PlacementTier
from backend.sampling.wall_alignment import compute_prying_risks

# The work is bounded by counts, not by time, so that the same inputs give the same candidates.
_MAX_PLAN_COUNT = 27
_MAX_PLANS_PER_GRASP = 3
_MAX_SIMILAR_FAILURE_COUNT = 1
_MIN_TILT_CHANGE_RAD = math.radians(8)
_MIN_HEIGHT_CHANGE_M = 0.01
_MAX_REGRASPS_PER_APPROACH = 12
_DROP_RESOLUTION_M = 0.01  # grasps whose drops differ by less keep their order
_MIN_SCORE_RATIO = 0.65  # of a grasp that avoids an allowed drop, to one that does not
_MIN_REGRASP_DISTANCE_M = 0.01  # a nearer grasp with a similar rotation is the present one
_MIN_REGRASP_ANGLE_RAD = math.radians(15)
_APPROACHES = ("top", "tilted", "side")
_GRASP_INDEPENDENT_CODES = (RefusalCode.WORKSPACE, RefusalCode.KEEP_OUT, RefusalCode.DROP_TOO_HIGH)


def get_placement_obstacles(
    robot: RobotModel, snapshot: ObstacleMapSnapshot, attached_object: AttachedObject
) -> Array:
    """Return the (N, 3) obstacle points without those of `attached_object` at its original pose."""
    if snapshot.is_attached_object_removed:
        return snapshot.points
    solid = build_attached_geometry(robot, attached_object).solid
    return snapshot.points[~solid.contains_points(snapshot.points, OBJECT_PADDING_M)]


class PlacementLookahead:
    """Evaluates hypothetical grasps of one object by the placements that they leave."""

    def __init__(
        self,
        planner: MotionPlanner,
        snapshot: ObstacleMapSnapshot,
        attached_object: AttachedObject,
        destination: Selection,
        options: PlacementOptions,
    ) -> None:
        """`attached_object` is any grasp of the object. Raise `RefusedError` if the sampler refuses it."""
        self._planner = planner
        self._snapshot = snapshot
        self._attached_object = attached_object
        self._destination = destination
        self._options = options
        self._remaining_plan_count = _MAX_PLAN_COUNT
        self._failed_grasps: list[
            MotionRequest
        ] = []  # passed screening, which ignores the arm, but not planning
        obstacle_points = get_placement_obstacles(planner.robot, snapshot, attached_object)
        self._sampler = PlacementSampler(
            planner.robot, attached_object, destination, obstacle_points, options
        )

    def rank_grasps(self, grasp_requests: Iterable[MotionRequest]) -> Iterator[MotionRequest]:
        """Lazily yield the grasps in the order of their placements.

        Those that pry the object follow the others, and those that resemble a failed grasp come last.
        """
        repeated_grasps = []
        for _, requests in itertools.groupby(sorted(grasp_requests, key=self._is_prying), self._is_prying):
            for request in self._rank_by_placement(requests):
                if self._resembles_failed_grasp(request):
                    repeated_grasps.append(request)
                else:
                    yield request
        yield from repeated_grasps

    def _is_prying(self, request: MotionRequest) -> bool:
        selection = self._attached_object.selection
        if selection is None or request.contact_width_m is None or close_narrow_hole(selection):
            return False
        T = request.T_base_tcp[None]
        widths_m = np.array([request.contact_width_m])
        return bool(compute_prying_risks(selection, widths_m, T[:, :3, 3], T[:, :3, 1])[0] == 1)

    def _rank_by_placement(self, grasp_requests: Iterable[MotionRequest]) -> Iterator[MotionRequest]:
        """Yield the grasps whose gripper fits in a guarded placement, then the lowest drops first.

        A grasp with an allowed drop still precedes those that are much less secure.
        """
        deferred_grasps: list[tuple[PlacementTier, int, MotionRequest]] = []
        for request in grasp_requests:
            for entry in list(deferred_grasps):
                if entry[0] == PlacementTier.DROP and request.score < _MIN_SCORE_RATIO * entry[2].score:
                    deferred_grasps = [other for other in deferred_grasps if other is not entry]
                    yield entry[2]
            candidate = self._sampler.screen_grasp(self._apply_grasp(request))
            if candidate.tier == PlacementTier.GUARDED:
                yield request
            else:
                drop_rank = round(candidate.drop_height_m / _DROP_RESOLUTION_M)
                deferred_grasps.append((candidate.tier, drop_rank, request))
        yield from (entry[2] for entry in sorted(deferred_grasps, key=lambda entry: entry[:2]))

    def _resembles_failed_grasp(self, request: MotionRequest) -> bool:
        """Return whether grasps of a similar tilt and height left no placement, for which yaw is free."""
        failure_count = sum(
            abs(_compute_tilt(failed) - _compute_tilt(request)) < _MIN_TILT_CHANGE_RAD
            and abs(failed.T_base_tcp[2, 3] - request.T_base_tcp[2, 3]) < _MIN_HEIGHT_CHANGE_M
            for failed in self._failed_grasps
        )
        return failure_count >= _MAX_SIMILAR_FAILURE_COUNT

    def check_placement(self, grasp_proposal: Proposal) -> bool | None:
        """Return whether a placement passes after a valid grasp, or None if the plan budget is spent."""
        if grasp_proposal.path is None or grasp_proposal.request.taught_pose_id:
            return None
        has_placement = self._plan_placement(
            grasp_proposal.request, grasp_proposal.path.segments[-1].joint_waypoints[-1]
        )
        if has_placement is False:
            self._failed_grasps.append(grasp_proposal.request)
        return has_placement

    def find_regrasp(self, q: Array) -> tuple[str, MotionRequest] | None:
        """Return the approach and request of another grasp whose placement passes from `q`, or None."""
        selection = self._attached_object.selection
        if selection is None:
            return None
        for approach in _APPROACHES:
            options = GraspOptions(approach=approach, reorientation=self._options.reorientation)
            try:
                requests = sample_grasp_requests(self._planner.robot, selection, np.empty((0, 3)), options)
            except RefusedError:
                continue
            # Each approach has its own share of the budget.
            self._remaining_plan_count = _MAX_PLAN_COUNT // len(_APPROACHES)
            for request in requests[:_MAX_REGRASPS_PER_APPROACH]:
                if (
                    not self._is_present_grasp(request)
                    and self._sampler.screen_grasp(self._apply_grasp(request)).tier <= PlacementTier.DROP
                    and self._plan_placement(request, q)
                ):
                    return approach, request
        return None

    def _is_present_grasp(self, request: MotionRequest) -> bool:
        T_base_present, T_base_other = self._attached_object.T_base_tcp, request.T_base_tcp
        axis_cosines = np.abs(np.sum(T_base_present[:3, :3] * T_base_other[:3, :3], axis=0))
        return bool(
            np.linalg.norm(T_base_present[:3, 3] - T_base_other[:3, 3]) < _MIN_REGRASP_DISTANCE_M
            and axis_cosines.min() > math.cos(_MIN_REGRASP_ANGLE_RAD)
        )

    def _apply_grasp(self, request: MotionRequest) -> AttachedObject:
        width_m = request.contact_width_m or self._attached_object.width_m
        return AttachedObject(self._attached_object.selection, request.T_base_tcp, width_m)

    def _plan_placement(self, grasp_request: MotionRequest, q: Array) -> bool | None:
        if self._remaining_plan_count <= 0:
            return None
        attached_object = self._apply_grasp(grasp_request)
        start_state = StartState(q, attached_object.width_m, attached_object)
        for request in self._sampler.sample_requests(attached_object, is_coarse=True)[:_MAX_PLANS_PER_GRASP]:
            self._remaining_plan_count -= 1
            plan_result = self._planner.plan_motion(request, start_state, self._snapshot, self._destination)
            if isinstance(plan_result, PlannedPath):
                return True
        return False


def _compute_tilt(request: MotionRequest) -> float:
    return math.acos(np.clip(-request.T_base_tcp[2, 2], -1, 1))


def create_lookahead(
    planner: MotionPlanner,
    snapshot: ObstacleMapSnapshot,
    attached_object: AttachedObject,
    destination: Selection,
    options: PlacementOptions,
) -> PlacementLookahead | None:
    """Return a lookahead, or None if the sampler refuses the placement, which then favors no grasp."""
    try:
        return PlacementLookahead(planner, snapshot, attached_object, destination, options)
    except RefusedError:
        return None


def add_regrasp_advice(
    planner: MotionPlanner,
    snapshot: ObstacleMapSnapshot,
    best_placement: Proposal,
    destination: Selection,
    options: PlacementOptions,
) -> Proposal:
    """If even `best_placement` was refused for its path or its drop, return it with advice on a regrasp."""
    refusal, start_state = best_placement.refusal, best_placement.start_state
    if refusal is None or start_state is None or start_state.attached_object is None:
        return best_placement
    is_drop_refused = refusal.code == RefusalCode.DROP_TOO_HIGH and best_placement.request.allows_drop
    if not is_drop_refused and (refusal.segment_name is None or refusal.code in _GRASP_INDEPENDENT_CODES):
        return best_placement
    lookahead = create_lookahead(planner, snapshot, start_state.attached_object, destination, options)
    regrasp = lookahead.find_regrasp(start_state.q) if lookahead else None
    return replace(best_placement, refusal=_build_no_placement_refusal(refusal, destination.id, regrasp))


def _build_no_placement_refusal(
    refusal: Refusal, destination_id: str, regrasp: tuple[str, MotionRequest] | None
) -> Refusal:
    """Restate the best candidate's `refusal` when none passes. `regrasp` is from `find_regrasp`."""
    regrasp_advice = regrasp and (
        f'Put the object down on free table, then regrasp it with approach "{regrasp[0]}" and destination '
        f"{destination_id}: the grasp “{regrasp[1].label}” leaves a placement."
    )
    if refusal.code == RefusalCode.DROP_TOO_HIGH:
        return replace(refusal, advice=f"{regrasp_advice or ''} {refusal.advice}".strip())
    return replace(
        refusal,
        code=RefusalCode.NO_PLACEMENT,
        cause=f"No placement at {destination_id} passes with the present grasp. {refusal.cause}",
        advice=regrasp_advice
        or "No other top, tilted or side grasp was found to pass either. Choose another point or "
        "destination, or put the object down and clear the destination before a regrasp.",
    )

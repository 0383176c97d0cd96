"""Offers candidates of the handover and the two-handed carry, for the tools and the window alike."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from backend.collision.robot_model import get_collision_model
from backend.common.errors import make_refused_error
from backend.common.geometry import (
    compute_pose_error,
    invert_transform,
    make_axis_rotation,
    make_transform,
    transform_points,
)
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.coordination import CarryGoal, PartnerGoal
from backend.domain.proposal import Author, MotionRequest
from backend.domain.selection import Selection
from backend.events.robot import CandidatesGenerated
from backend.planning.goal_configurations import find_ik_solutions
from backend.planning.request_validation import validate_range
from backend.planning.stages import ObjectHolder
from backend.primitives.handover import get_given_object
from backend.proposals.service import ProposalService
from backend.sampling import handovers, two_handed_grasps
from backend.sampling.coordinated_options import CarryOptions, HandoverOptions
from backend.sampling.grasp_assessment import assess_grasp
from backend.sampling.grip_force import choose_grip_force
from backend.sampling.local_grasps import LocalGrasp

_MAX_REQUEST_COUNT = 12
_MIN_REQUEST_COUNT = 6  # the path check may refuse fewer for one cause
_PRESENTATIONS_PER_GRASP = 2
_COMPARED_PRESENTATION_COUNT = 6
_STANDOFF_M = 0.06  # from which the receiver approaches, and to which the giver retreats
_TRAVEL_COST_PER_RAD = 0.08
_HANDOVER_FORCE_FACTOR = 1.5  # the receiver gets no trial lift
_CARRY_GRIP_FORCE_N = 45.0  # the pads hold twice the largest weight that one arm may lift
_DEFAULT_LIFT_M = 0.1
_CROSSING_HEIGHTS_M = (0.05, 0.12, 0.22)  # tried in order
_MAX_CARRY_PAIR_COUNT = 4


class CoordinatedOffers:
    """Samples, checks and offers two-arm motions for one author. Each method may raise `RefusedError`."""

    def __init__(self, proposal_service: ProposalService, author: Author) -> None:
        self._services = proposal_service.cell_services
        self._world_model = world_model = proposal_service.world_model
        self._author: Author = author
        robots = proposal_service.robot.cell_robots
        self._arms = [
            ObjectHolder(robots[name], state) for name, state in world_model.get_start_states().items()
        ]
        if len(self._arms) != 2:
            raise make_refused_error(RefusalCode.UNKNOWN_ARM, "This motion needs a cell with two arms.")

    def offer_handovers(self, options: HandoverOptions) -> CandidatesGenerated:
        """Offer handovers from the arm that holds an object to the other one."""
        giver, receiver = sorted(self._arms, key=lambda arm: arm.state.attached_object is None)
        if receiver.state.attached_object:
            cause = "Both grippers hold an object."
            raise make_refused_error(
                RefusalCode.HAND_FULL, cause, "Set one down, so that an arm can receive."
            )
        attached_object = get_given_object(giver.robot.name, giver.state.attached_object)
        point_m = options.grip_point_m
        if point_m is not None:
            point_m = transform_points(invert_transform(giver.compute_object_motion()), point_m)
        reference = self._services[giver.robot.name].world_model.grasp_reference
        may_tilt = handovers.can_tilt_object(attached_object, reference.target if reference else None)
        requests: list[MotionRequest] = []
        has_grasp = False
        for grasps in handovers.iter_receiver_grasp_sets(
            receiver.robot, giver.robot, attached_object, point_m
        ):
            has_grasp |= bool(grasps)
            new_requests = [
                request
                for grasp, force_n in grasps
                for request in _build_handover_requests(giver, receiver, grasp, force_n, options, may_tilt)
            ]
            requests += sorted(new_requests, key=lambda request: -request.score)
            if len(requests) >= _MIN_REQUEST_COUNT:
                break
        if not has_grasp:
            cause = f"No grasp beside {giver.robot.format_name('gripper')} can hold the object."
            advice = (
                "Set it down and grasp it nearer one end, or let the other arm pick it up from the table."
            )
            raise make_refused_error(RefusalCode.NO_GRASP, cause, advice)
        if not requests:
            cause = "The two arms cannot both reach the object at any meeting pose."
            raise make_refused_error(
                RefusalCode.NO_IK, cause, "Give a position that lies in both workspaces."
            )
        return self._services[receiver.robot.name].offer_candidates(
            requests[:_MAX_REQUEST_COUNT], self._author
        )

    def offer_carries(self, selection_id: str | None, options: CarryOptions) -> CandidatesGenerated:
        """Offer carries of a selection, or of the object that both arms hold if `selection_id` is None."""
        validate_range("The lift", options.lift_m, 0.015, 0.6, " m")
        validate_range("The rotation", math.degrees(options.yaw), -170, 170, "°")
        lead, partner = self._arms
        if self._world_model.is_held_by_both:
            requests = self._list_held_requests(options)
        elif lead.state.attached_object or partner.state.attached_object:
            raise make_refused_error(RefusalCode.HAND_FULL, "A gripper holds an object.", "Place it first.")
        elif selection_id is None:
            raise make_refused_error(RefusalCode.NO_TARGET, "No object is selected.", "Point at the object.")
        else:
            requests = self._list_grasping_requests(self._world_model.get_selection(selection_id), options)
        return self._services[lead.robot.name].offer_candidates(requests, self._author)

    def _list_held_requests(self, options: CarryOptions) -> list[MotionRequest]:
        lead, partner = self._arms
        attached_object = lead.state.attached_object
        assert attached_object is not None
        assert attached_object.selection is not None
        bottom_m = transform_points(
            lead.compute_object_motion(), _get_bottom_center(attached_object.selection)
        )
        T_base_grip, T_base_partner = (arm.robot.compute_tcp_pose(arm.state.q) for arm in self._arms)
        request = MotionRequest(
            "carry",
            T_base_grip,
            grip_force_n=attached_object.grip_force_n or _CARRY_GRIP_FORCE_N,
            partner=PartnerGoal(partner.robot.name, T_base_partner),
        )
        return _add_destination(request, bottom_m, options)

    def _list_grasping_requests(self, body: Selection, options: CarryOptions) -> list[MotionRequest]:
        world_model = self._world_model
        if body.is_surface:
            raise make_refused_error(
                RefusalCode.NOT_AN_OBJECT, f"{body.id} is a surface.", "Point at an object."
            )
        handles = [world_model.get_selection(handle_id) for handle_id in options.handle_ids]
        if not handles and body.payload_points is not None:
            handles = two_handed_grasps.find_handles(body, world_model.list_objects())
        target = body
        if handles or body.payload_points is not None:
            merged_selection = two_handed_grasps.merge_parts(
                body, handles, world_model.obstacle_snapshot.points
            )
            target = world_model.import_selection(merged_selection, self._author)
        parts = handles if options.handle_ids else [*handles, body]
        requests = [
            _add_destination(request, _get_bottom_center(body), options)
            for request in itertools.islice(
                self._iter_grips(target, body, parts, options), _MAX_CARRY_PAIR_COUNT
            )
        ]
        if not requests:
            cause = (
                f"No two grasps on {body.id} lie on either side of its center and within reach of the arms."
            )
            raise make_refused_error(RefusalCode.NO_GRASP, cause, "Name its two handles, or use one arm.")
        return list(itertools.chain(*zip(*requests, strict=True)))

    def _iter_grips(
        self, target: Selection, body: Selection, parts: Sequence[Selection], options: CarryOptions
    ) -> Iterator[MotionRequest]:
        """Yield carries without a destination, whose grasps each arm can reach."""
        robots = [arm.robot for arm in self._arms]
        scene_points = self._world_model.obstacle_snapshot.points
        T_motion = _compute_object_motion(_get_bottom_center(body), options)
        force_n = options.grip_force_n or _CARRY_GRIP_FORCE_N
        flips_by_grasp: dict[tuple[str, bytes], list[LocalGrasp]] = {}
        for *grasps, cost in two_handed_grasps.iter_grasp_pairs(robots, body, parts, scene_points):
            flips = []
            for arm, grasp in zip(self._arms, grasps, strict=True):
                if (key := (arm.robot.name, grasp.T_base_tcp.tobytes())) not in flips_by_grasp:
                    flips_by_grasp[key] = self._list_reachable_flips(arm, grasp, target, T_motion)
                flips.append(flips_by_grasp[key])
            for own, other in itertools.product(*flips):
                if two_handed_grasps.has_gripper_clearance(robots, own, other):
                    span_m = math.dist(own.T_base_tcp[:3, 3], other.T_base_tcp[:3, 3])
                    yield MotionRequest(
                        "carry",
                        own.T_base_tcp,
                        own.width_m,
                        target.id,
                        grip_force_n=force_n,
                        contact_width_m=own.contact_width_m,
                        label=f"grips {span_m * 1000:.0f} mm apart",
                        score=math.exp(-cost),
                        partner=PartnerGoal(
                            robots[1].name, other.T_base_tcp, other.width_m, other.contact_width_m
                        ),
                    )
                    break

    def _list_reachable_flips(
        self, arm: ObjectHolder, grasp: LocalGrasp, target: Selection, T_motion: Array
    ) -> list[LocalGrasp]:
        if assess_grasp(arm.robot, target, grasp.T_base_tcp, grasp.width_m).defect:
            return []
        service = self._services[arm.robot.name]
        snapshot = service.world_model.obstacle_snapshot
        costs = []
        for flip in (grasp, grasp.flip()):
            request = MotionRequest(
                "grasp", flip.T_base_tcp, flip.width_m, contact_width_m=flip.contact_width_m
            )
            cost = _compute_reach_cost(arm, flip.T_base_tcp, T_motion @ flip.T_base_tcp)
            if math.isfinite(cost) and service.planner.check_gripper(request, snapshot, target) is None:
                costs.append((cost, flip))
        return [flip for _, flip in sorted(costs, key=lambda entry: entry[0])]


def _build_handover_requests(
    giver: ObjectHolder,
    receiver: ObjectHolder,
    grasp: LocalGrasp,
    holding_force_n: float,
    options: HandoverOptions,
    may_tilt: bool,
) -> list[MotionRequest]:
    """Return the handovers with `grasp` that need the least joint travel."""
    attached_object = giver.state.attached_object
    assert attached_object is not None
    T_tcp_standoff = make_transform((0, 0, -_STANDOFF_M))
    force_n = choose_grip_force(
        receiver.robot, options.grip_force_n, holding_force_n * _HANDOVER_FORCE_FACTOR
    )
    tilt_deg = math.degrees(math.acos(np.clip(-grasp.T_base_tcp[2, 2], -1, 1)))
    spacing_m, _ = compute_pose_error(grasp.T_base_tcp, attached_object.T_base_tcp)
    requests = []
    for T_motion in handovers.iter_presentations(
        receiver.robot, giver.robot, attached_object, grasp.T_base_tcp, options.position_m, may_tilt
    ):
        T_base_giver, T_base_receiver = T_motion @ attached_object.T_base_tcp, T_motion @ grasp.T_base_tcp
        cost = _compute_reach_cost(giver, T_base_giver, T_base_giver @ T_tcp_standoff)
        if math.isfinite(cost):
            cost += _compute_reach_cost(receiver, T_base_receiver, T_base_receiver @ T_tcp_standoff)
        if not math.isfinite(cost):
            continue
        tilt_cost = math.acos(min(T_motion[2, 2], 1.0))  # of the object
        request = MotionRequest(
            "handover",
            T_base_receiver,
            grasp.width_m,
            grip_force_n=force_n,
            contact_width_m=grasp.contact_width_m,
            label=f"{spacing_m * 1000:.0f} mm from the giver, tilted {tilt_deg:.0f}°",
            score=math.exp(-grasp.cost - _TRAVEL_COST_PER_RAD * cost - 0.5 * tilt_cost),
            partner=PartnerGoal(giver.robot.name, T_base_giver),
        )
        requests.append(request)
        if len(requests) == _COMPARED_PRESENTATION_COUNT:
            break
    return sorted(requests, key=lambda request: -request.score)[:_PRESENTATIONS_PER_GRASP]


def _compute_reach_cost(arm: ObjectHolder, *tcp_poses: Array) -> float:
    """Return the joint travel in radians through `tcp_poses`, with the cost of each configuration."""
    collision_model = get_collision_model(arm.robot)
    q = arm.state.q
    cost_rad = 0.0
    for T_base_tcp in tcp_poses:
        position_m = T_base_tcp[:3, 3]
        if (position_m != position_m.clip(*collision_model.workspace)).any():
            return math.inf
        if not (solutions := find_ik_solutions(collision_model, q, T_base_tcp, is_near_only=True)):
            return math.inf
        cost_rad += solutions[0].cost_rad + math.dist(q, solutions[0].q)
        q = solutions[0].q
    return cost_rad


def _get_bottom_center(selection: Selection) -> Array:
    return np.append(selection.measurements.center_m[:2], selection.measurements.support_z_m)


def _compute_object_motion(bottom_m: Array, options: CarryOptions) -> Array:
    """Return the (4, 4) motion that takes the object's bottom center from `bottom_m` to the destination."""
    goal_m = options.goal_m
    if goal_m is None:
        goal_m = np.add(bottom_m, (0, 0, options.lift_m or _DEFAULT_LIFT_M))
    return make_transform(goal_m, make_axis_rotation((0, 0, 1), options.yaw)) @ make_transform(-bottom_m)


def _add_destination(request: MotionRequest, bottom_m: Array, options: CarryOptions) -> list[MotionRequest]:
    """Return `request`, whose pose is its grip, with the destination at each crossing height."""
    T_base_goal = _compute_object_motion(bottom_m, options) @ request.T_base_tcp
    sets_down = options.goal_m is not None
    if not sets_down:
        return [replace(request, T_base_tcp=T_base_goal, carry=CarryGoal(request.T_base_tcp, 0.0, False))]
    return [
        replace(
            request,
            T_base_tcp=T_base_goal,
            carry=CarryGoal(request.T_base_tcp, height_m, True),
            label=", ".join(filter(None, (request.label, f"crossing at {height_m * 1000:.0f} mm"))),
            score=request.score * math.exp(-2 * height_m),
        )
        for height_m in ((options.lift_m,) if options.lift_m else _CROSSING_HEIGHTS_M)
    ]

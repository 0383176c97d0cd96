"""Moves an object that both arms hold along one synchronized stage, and decides what each contact means."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from backend.collision.robot_model import get_collision_model
from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import invert_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.compliance import Compliance
from backend.domain.contact_motion import ContactStroke
from backend.domain.proposal import PathSegment, Proposal
from backend.planning.contact_limits import compute_contact_threshold, compute_impact_speed
from backend.planning.pose_paths import compute_tcp_poses, solve_pose_path
from backend.planning.segments import slice_segment
from backend.supervisor.arm_executor import MAX_EARLY_CONTACT_M
from backend.supervisor.contact_refusals import build_contact_refusal
from backend.supervisor.execution_context import ExecutionConstraints, ExecutionContext
from backend.supervisor.grasp_state import GraspStateEstimator
from backend.supervisor.intrusion_monitor import IntrusionMonitor
from backend.supervisor.monitors.cancellation import CancellationMonitor
from backend.supervisor.monitors.depth_loss import DepthLossMonitor
from backend.supervisor.monitors.internal_force import InternalForceMonitor
from backend.supervisor.monitors.intrusion import IntrusionMonitorAdapter
from backend.supervisor.monitors.protocol import HazardMonitor
from backend.supervisor.monitors.slip import SlipMonitor
from backend.supervisor.result_builder import ExecutionResultBuilder
from backend.supervisor.synchronized_runner import ArmSegment, SynchronizedRunner
from backend.supervisor.trajectory_runner import TrajectoryOutcome

# Of the compliant arm, in base axes. A base pose that is 5 mm off causes 2.5 N.
_STIFFNESS = np.array([500.0, 500.0, 2000.0, 30.0, 30.0, 30.0])
_MAX_DEVIATION = np.array([0.012, 0.012, 0.008, 0.08, 0.08, 0.08])
_MAX_INTERNAL_FRACTION = 0.8  # of the contact threshold
_RELIEF_FRACTION = 0.4  # of the contact threshold; above the change of two sensors' biases
_MAX_BACK_OFF_M = 0.01
_CONTACT_ADVICE = "Both arms still hold the object. Carry it another way, or set it down."
_HEAVY_ADVICE = "The object is fixed, blocked or too heavy for both arms. Open the grippers."


def follow_object_motions(context: ExecutionContext, segment: PathSegment, motions: Array) -> PathSegment:
    """Return `segment` along the (N, 4, 4) rigid `motions` of the object, from where the arm is now."""
    robot = context.proposal_service.robot
    arm_state, gripper_state = context.sensor_reader.get_robot_state()
    poses = motions @ robot.compute_tcp_pose(arm_state.q)
    joints = solve_pose_path(get_collision_model(robot), segment.name, arm_state.q, poses)
    return replace(
        segment, joint_waypoints=joints, tcp_positions_m=poses[:, :3, 3], width_m=gripper_state.width_m
    )


def compute_object_motions(context: ExecutionContext, joints: Array) -> Array:
    """Return the (N, 4, 4) rigid motions of a gripped object from the first of `joints` to each of them."""
    poses = compute_tcp_poses(get_collision_model(context.proposal_service.robot), joints)
    return poses @ invert_transform(poses[0])


class CarryExecutor:
    """Executes one synchronized stage. Each of `proposals` has the one checked segment of its arm."""

    def __init__(
        self,
        contexts: Mapping[str, ExecutionContext],
        proposals: Sequence[Proposal],
        constraints: ExecutionConstraints,
        result_builder: ExecutionResultBuilder,
    ) -> None:
        self._contexts = [contexts[proposal.request.manipulator] for proposal in proposals]
        self._proposals = proposals
        self._segments = [proposal.path.segments[0] for proposal in proposals if proposal.path]
        self._name = self._segments[0].name
        self._constraints = constraints
        self._result_builder = result_builder
        self._limits = [context.proposal_service.robot.cell.limits for context in self._contexts]
        self._threshold_n = min(map(compute_contact_threshold, self._limits))
        self._grasp_estimators = [
            GraspStateEstimator(context.proposal_service.world_model, result_builder.add_evidence)
            for context in self._contexts
        ]
        self.internal_force_monitor = InternalForceMonitor(
            [context.load_estimator.get_load for context in self._contexts],
            self._threshold_n * _MAX_INTERNAL_FRACTION,
            self._name,
        )

    def execute_stage(self) -> None:
        """Move both arms. Raise `RefusedError` if they end anywhere but at the goal or on the support."""
        arms = [
            ArmSegment(context, self._add_compliance(context, segment), self._build_monitors(index))
            for index, (context, segment) in enumerate(zip(self._contexts, self._segments, strict=True))
        ]
        has_support = False
        try:
            outcomes = SynchronizedRunner(arms, self._constraints, self._result_builder).run_segments()
            has_support = self._evaluate_outcomes(outcomes)
        finally:
            is_unlifted = all(context.load_estimator.is_at_grip_position for context in self._contexts)
            for grasp_estimator in self._grasp_estimators:
                grasp_estimator.record_support(has_support or is_unlifted)
        if not has_support:
            self._weigh_object()

    def _build_monitors(self, index: int) -> list[HazardMonitor]:
        context = self._contexts[index]
        world_model = context.proposal_service.world_model
        intrusion_monitor = IntrusionMonitor(
            world_model.robot, world_model.obstacle_snapshot, self._proposals[index], None
        )
        return [
            CancellationMonitor(self._constraints.check_cancellation),
            SlipMonitor(self._grasp_estimators[index]),
            self.internal_force_monitor,
            DepthLossMonitor(context.sensor_reader.clock.get_time(), allows_unusable_depth=False),
            IntrusionMonitorAdapter(intrusion_monitor, world_model, 0),
        ]

    def _add_compliance(self, context: ExecutionContext, segment: PathSegment) -> PathSegment:
        if not segment.is_compliant:
            return segment
        R_base_tcp = context.proposal_service.robot.compute_tcp_pose(segment.joint_waypoints[0])[:3, :3]
        compliance = Compliance(R_base_tcp.T, _STIFFNESS, _MAX_DEVIATION, np.zeros(3))
        return replace(segment, stroke=ContactStroke(compliance, self._threshold_n, math.inf))

    def _evaluate_outcomes(self, outcomes: Sequence[TrajectoryOutcome]) -> bool:
        """Return whether the object has met its support, or raise `RefusedError`."""
        end_reasons = [outcome.arm_state.end_reason for outcome in outcomes]
        if refusal := next((outcome.refusal for outcome in outcomes if outcome.refusal), None):
            if refusal.code == RefusalCode.INTERNAL_FORCE:
                self._back_off(outcomes[0])
            raise RefusedError(refusal)
        if "contact" in end_reasons:
            summary = f"Unplanned contact ended the {self._name}"
            self._abort_on_contact(RefusalCode.CONTACT, summary, outcomes, end_reasons.index("contact"))
        segment = self._segments[0]
        if segment.guard is None:
            return False
        T_base_tcp = self._get_tcp_pose(0)
        shortfall_m = float(
            (segment.tcp_positions_m[segment.goal_index] - T_base_tcp[:3, 3]) @ segment.guard.direction
        )
        travel_m = math.dist(segment.tcp_positions_m[0], T_base_tcp[:3, 3])
        self._result_builder.record_guarded_move(segment.guard, T_base_tcp, travel_m, "guard" in end_reasons)
        if "guard" not in end_reasons:
            cause = (
                f"No support contact occurred within {travel_m * 1000:.0f} mm, so the object is still held."
            )
            raise make_refused_error(RefusalCode.NO_SUPPORT, cause, "Set it down lower or elsewhere.")
        if shortfall_m > MAX_EARLY_CONTACT_M:
            summary = f"The {self._name} met contact {shortfall_m * 1000:.0f} mm short of its pose"
            self._abort_on_contact(RefusalCode.EARLY_CONTACT, summary, outcomes, end_reasons.index("guard"))
        return True

    def _abort_on_contact(
        self, code: RefusalCode, summary: str, outcomes: Sequence[TrajectoryOutcome], index: int
    ) -> NoReturn:
        """Record the contact of the arm at `index`, relieve its load, and raise `RefusedError`."""
        load_estimator = self._contexts[index].load_estimator
        force_n = outcomes[index].trigger_load_n
        if force_n is None:
            force_n = load_estimator.get_load().force_n
        position_m = self._get_tcp_pose(index)[:3, 3]
        self._result_builder.record_contact(force_n, position_m)
        self._back_off(outcomes[0])
        advice = _HEAVY_ADVICE if load_estimator.is_at_grip_position else _CONTACT_ADVICE
        raise RefusedError(build_contact_refusal(code, summary, advice, self._name, force_n, position_m))

    def _back_off(self, lead_outcome: TrajectoryOutcome) -> None:
        """Retrace the end of the motion with both arms until neither is loaded, for about 10 mm at most."""

        def is_relieved() -> bool:
            loads = (context.load_estimator.get_load() for context in self._contexts)
            return all(load.force_magnitude_n <= self._threshold_n * _RELIEF_FRACTION for load in loads)

        if is_relieved():
            return
        motions = compute_object_motions(self._contexts[0], lead_outcome.executed_joints[::-1])
        travels_m = np.max(
            [
                np.linalg.norm(((motions - np.eye(4)) @ self._get_tcp_pose(index))[:, :3, 3], axis=1)
                for index in range(len(self._contexts))
            ],
            axis=0,
        )
        motions = motions[: max(int((np.maximum.accumulate(travels_m) <= _MAX_BACK_OFF_M).sum()), 2)]
        speed_m_s = min(compute_impact_speed(limits, self._threshold_n) for limits in self._limits) / 2
        arms = []
        for context, segment in zip(self._contexts, self._segments, strict=True):
            segment = slice_segment(segment, slice(len(motions)))
            segment = replace(segment, guard=None, speed_limits_m_s=np.full(len(motions), speed_m_s))
            segment = follow_object_motions(context, segment, motions)
            arms.append(ArmSegment(context, self._add_compliance(context, segment)))
        for outcome in SynchronizedRunner(arms, self._constraints, self._result_builder).run_segments(
            is_relieved
        ):
            if outcome.refusal:
                raise RefusedError(outcome.refusal)

    def _weigh_object(self) -> None:
        """Measure each arm's share of the weight in free space, and store their sum as the object's mass."""
        for context in self._contexts:
            context.load_estimator.record_arrival_in_free_space()
        estimators = [context.load_estimator for context in self._contexts]
        masses_kg = [
            mass_kg for estimator in estimators if (mass_kg := estimator.measured_mass_kg) is not None
        ]
        world_models = [context.proposal_service.world_model for context in self._contexts]
        for index, world_model in enumerate(world_models if len(masses_kg) == len(estimators) else ()):
            if (attached_object := world_model.attached_object) and attached_object.mass_kg is None:
                world_model.set_attached_object(replace(attached_object, mass_kg=sum(masses_kg)))
                self._result_builder.add_evidence(
                    f"The {world_model.robot.name} arm carries {estimators[index].payload_mass_kg:.1f} kg."
                )

    def _get_tcp_pose(self, index: int) -> Array:
        context = self._contexts[index]
        return context.proposal_service.robot.compute_tcp_pose(context.sensor_reader.get_robot_state()[0].q)

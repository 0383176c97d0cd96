"""Moves the arm along one compliant segment, and corrects its path to follow a rail or a hinge."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from backend.collision.robot_model import get_collision_model
from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.protocols import MAX_TRACKING_ERROR_M
from backend.devices.sensor_data import ArmState
from backend.domain.proposal import PathSegment
from backend.planning.execution_trace import StrokeEnd, StrokeTrace
from backend.planning.hinge_fit import fit_hinge
from backend.planning.pose_paths import (
    compute_arc_poses,
    compute_offset_poses,
    compute_tcp_poses,
    solve_pose_path,
)
from backend.planning.segments import slice_segment
from backend.supervisor.execution_context import ExecutionContext
from backend.supervisor.monitors.protocol import HazardMonitor, MotionSample
from backend.supervisor.segment_adjustment import align_segment_start
from backend.supervisor.trajectory_runner import TrajectoryRunner

MAX_CORRECTION_M = 0.06  # between the corrected and the approved end of a segment

_MAX_CORRECTION_COUNT = 3
_MAX_RESUME_COUNT = 8
_MIN_RESUMED_TRAVEL_M = 0.002
_MIN_GUIDED_TRAVEL_M = 0.015  # a shorter travel does not determine the direction of a rail
_MIN_REMAINING_M = 0.003
_MIN_CREEP_M = 0.8 * MAX_TRACKING_ERROR_M
_MIN_REMAINING_RAD = 0.02
_SAMPLE_SPACING_RAD = 0.004  # of the executed waypoints that are kept


class _SampleRecorder:
    """Monitor that stores each arm state, and reports no hazard."""

    def __init__(self, initial_state: ArmState) -> None:
        self.arm_states = [initial_state]

    def check_sample(self, sample: MotionSample) -> None:
        """Store the arm state of `sample`."""
        self.arm_states.append(sample.arm_state)


class StrokeExecutor:
    """Executes one segment that has a `stroke`."""

    def __init__(
        self,
        context: ExecutionContext,
        segment: PathSegment,
        *,
        runner: TrajectoryRunner,
        build_monitors: Callable[[], Sequence[HazardMonitor]],
        replace_segment: Callable[[PathSegment], PathSegment],
    ) -> None:
        """`replace_segment` checks a corrected segment, and returns it with its speed limits."""
        assert segment.stroke is not None
        self._segment = segment
        self._stroke = segment.stroke
        self._runner = runner
        self._build_monitors = build_monitors
        self._replace_segment = replace_segment
        self._robot = context.proposal_service.robot
        self._collision_model = get_collision_model(self._robot)
        self._baseline = context.load_estimator.baseline
        self._recorder = _SampleRecorder(context.sensor_reader.get_robot_state()[0])
        self._end: StrokeEnd = "aborted"
        self._is_entered = False

    def execute_segment(self) -> None:
        """Move until arrival, the stop load or a deviation limit. Raise `RefusedError` to abort."""
        segment = self._segment
        first_index = 0
        for correction_count in range(_MAX_CORRECTION_COUNT + 1):
            self._run_from_waypoint(segment, first_index)
            self._resume_after_transient_loads(segment)
            # About a misjudged hinge, the planned arc ends at another angle than the requested one.
            is_off_guide = self._end == "deviation" or (
                self._end == "arrived" and self._stroke.guide == "hinge"
            )
            if not is_off_guide or correction_count == _MAX_CORRECTION_COUNT:
                break
            if (poses := self._compute_corrected_poses()) is None:
                break
            executed_joints = self.build_executed_segment().joint_waypoints
            first_index = len(executed_joints) - 1
            try:
                joints = solve_pose_path(self._collision_model, segment.name, executed_joints[-1], poses)
                segment = self._replace_segment(self._build_segment(np.vstack([executed_joints, joints[1:]])))
            except RefusedError:  # The result then reports how far it came.
                break
        self._validate_end()

    def build_trace(self) -> StrokeTrace:
        """Return the samples so far."""
        loads = [arm_state.wrench - self._baseline for arm_state in self._recorder.arm_states]
        return StrokeTrace(
            self._segment,
            self._compute_sampled_poses(),
            np.array([load.force_n for load in loads]),
            np.array([load.torque_nm for load in loads]),
            self._end,
        )

    def build_executed_segment(self) -> PathSegment:
        """Return the segment with the waypoints that the arm has really passed."""
        joints = np.array([arm_state.q for arm_state in self._recorder.arm_states])
        travel_rad = np.cumsum(np.abs(np.diff(joints, axis=0, prepend=joints[:1])).max(axis=1))
        kept_indices = np.unique(travel_rad[:-1] // _SAMPLE_SPACING_RAD, return_index=True)[1]
        return self._build_segment(np.vstack([joints[kept_indices], joints[-1]]))

    def _build_segment(self, joints: Array) -> PathSegment:
        return replace(
            self._segment,
            joint_waypoints=joints,
            tcp_positions_m=compute_tcp_poses(self._collision_model, joints)[:, :3, 3],
            unobserved_mask=np.zeros(len(joints), bool),
            speed_limits_m_s=None,
        )

    def _run_from_waypoint(self, segment: PathSegment, first_index: int) -> None:
        self._end = "aborted"
        waypoints = align_segment_start(
            self._robot, slice_segment(segment, slice(first_index, None)), self._recorder.arm_states[-1].q
        )
        outcome = self._runner.run_segment(
            waypoints, None, lambda: [self._recorder, *self._build_monitors()], first_index, self._is_finished
        )
        self._recorder.arm_states.append(outcome.arm_state)
        if outcome.refusal:
            raise RefusedError(outcome.refusal)
        if outcome.arm_state.end_reason in ("arrived", "stopped"):
            self._end = "entered" if self._has_entered() else "arrived"
        else:
            self._end = "deviation" if outcome.trigger_load_n is None else "load"

    def _resume_after_transient_loads(self, segment: PathSegment) -> None:
        """Go on after a stop load, unless it recurs at once. Stick-slip causes short peaks."""
        stroke = self._stroke
        if stroke.guide or stroke.entry_offset_m is not None or stroke.stop_position_m is not None:
            return
        last_stop_m = np.full(3, np.inf)
        for _ in range(_MAX_RESUME_COUNT):
            stop_m = self._get_tcp_position()
            if self._end != "load" or np.linalg.norm(stop_m - last_stop_m) < _MIN_RESUMED_TRAVEL_M:
                return
            last_stop_m = stop_m
            index = int(np.linalg.norm(segment.tcp_positions_m[:-1] - stop_m, axis=1).argmin())
            q = self._recorder.arm_states[-1].q
            if (
                self._robot.compute_max_link_displacement(q, segment.joint_waypoints[index])
                > MAX_TRACKING_ERROR_M
            ):
                return
            self._run_from_waypoint(segment, index)

    def _is_finished(self) -> bool:
        stop_position_m = self._stroke.stop_position_m
        return self._has_entered() or (
            stop_position_m is not None and self._measure_shortfall(stop_position_m) <= 0
        )

    def _has_entered(self) -> bool:
        entry_offset_m = self._stroke.entry_offset_m
        if entry_offset_m is None:
            return False
        offset_m = self._get_tcp_position() - self._segment.tcp_positions_m[0]
        # It stays true, since the arm may come to rest slightly short of where it was braked.
        self._is_entered = self._is_entered or bool(
            offset_m @ entry_offset_m >= entry_offset_m @ entry_offset_m
        )
        return self._is_entered

    def _measure_shortfall(self, position_m: Array) -> float:
        """Return how far `position_m` is ahead of the TCP along the straight segment, in meters."""
        positions_m = self._segment.tcp_positions_m
        return float(
            (position_m - self._get_tcp_position()) @ normalize_vector(positions_m[-1] - positions_m[0])
        )

    def _get_tcp_position(self) -> Array:
        return self._robot.compute_tcp_pose(self._recorder.arm_states[-1].q)[:3, 3]

    def _compute_sampled_poses(self) -> Array:
        joints = np.array([arm_state.q for arm_state in self._recorder.arm_states])
        return compute_tcp_poses(self._collision_model, joints)

    def _compute_corrected_poses(self) -> Array | None:
        """Return the rest of the motion along the measured rail or hinge, or None if there is none."""
        stroke = self._stroke
        if stroke.compliance.force_n.any():  # Pressing fingers have left their surface.
            return None
        sampled_poses = self._compute_sampled_poses()
        planned_poses = compute_tcp_poses(self._collision_model, self._segment.joint_waypoints)
        if stroke.guide is None:
            is_push = self._segment.moves_target
            return compute_raised_poses(sampled_poses[-1], planned_poses) if is_push else None
        if stroke.hinge_point_m is not None and stroke.hinge_axis is not None:
            hinge = stroke.hinge_point_m, stroke.hinge_axis
            measured_fit = fit_hinge(sampled_poses, *hinge)
            remaining_rad = fit_hinge(planned_poses, *hinge).angle_rad - measured_fit.angle_rad
            if min(abs(remaining_rad), abs(measured_fit.angle_rad)) < _MIN_REMAINING_RAD:
                return None
            poses = compute_arc_poses(sampled_poses[-1], measured_fit.point_m, hinge[1], remaining_rad)
        else:
            travel_m = (sampled_poses[-1] - sampled_poses[0])[:3, 3]
            planned_length_m = np.linalg.norm((planned_poses[-1] - planned_poses[0])[:3, 3])
            remaining_m = planned_length_m - np.linalg.norm(travel_m)
            if np.linalg.norm(travel_m) < _MIN_GUIDED_TRAVEL_M or remaining_m < _MIN_REMAINING_M:
                return None
            poses = compute_offset_poses(sampled_poses[-1], normalize_vector(travel_m)[None] * remaining_m)
        return poses if np.linalg.norm((poses[-1] - planned_poses[-1])[:3, 3]) <= MAX_CORRECTION_M else None

    def _validate_end(self) -> None:
        """Raise `RefusedError` if the next segments rely on an opening or a support that was not found."""
        segment = self._segment
        if self._stroke.entry_offset_m is not None and self._end == "arrived":
            cause = f"The {segment.name} found no opening, so the object is still held."
            advice = "Retract, look at the opening from nearer, and check that the object fits it."
            raise make_refused_error(RefusalCode.NO_OPENING, cause, advice)
        if self._stroke.min_position_m is None:
            return
        if self._end == "arrived":
            cause = f"The {segment.name} met no bottom, so the object is still held."
            raise make_refused_error(RefusalCode.NO_SUPPORT, cause, "Open the gripper with a drop.")
        if (shortfall_m := self._measure_shortfall(self._stroke.min_position_m)) > 0:
            cause = (
                f"The object jammed {shortfall_m * 1000:.0f} mm short of its least depth, and is still held."
            )
            raise make_refused_error(RefusalCode.BLOCKED, cause, "Retract, and check its alignment.")


def compute_raised_poses(T_base_tcp: Array, planned_poses: Array) -> Array | None:
    """Return the rest of a straight push at the height of `T_base_tcp`, or None unless the fingers rose.

    Each stick-slip cycle moves pushing fingers up the object's wall, until they leave their deviation limit.
    """
    start_m, end_m = planned_poses[[0, -1], :3, 3]
    direction = normalize_vector(end_m - start_m)
    remaining_m = (end_m - T_base_tcp[:3, 3]) @ direction
    offset_m = T_base_tcp[:3, 3] + direction * remaining_m - end_m
    if (
        offset_m[2] < _MIN_CREEP_M
        or np.linalg.norm(offset_m[:2]) > _MIN_CREEP_M
        or remaining_m < _MIN_REMAINING_M
    ):
        return None
    return compute_offset_poses(T_base_tcp, direction[None] * remaining_m)

"""The whole-arm preview of a checked path, and its figures. Importing this loads no compiled code."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.domain.proposal import PRE_GRASP_PAUSE_S, PathSegment, Proposal, StartState
from backend.domain.selection import Selection
from backend.planning.segment_timing import estimate_finger_duration, estimate_waypoint_times
from backend.planning.stages import list_stages
from backend.robot.model import RobotModel
from backend.robot.singularity import NEAR_SINGULAR_VALUE, compute_jacobians, compute_min_singular_values

_SINGULARITY_SAMPLE_COUNT = 24


@dataclass
class _ArmTrack:
    """The state of one arm at each waypoint of a preview, also while only the other one moves."""

    robot: RobotModel
    start_state: StartState | None
    joints: list[Array] = field(default_factory=list)  # each (J,)
    widths_m: list[float] = field(default_factory=list)
    is_carrying: list[bool] = field(default_factory=list)
    resting_width_m: float | None = None  # after the last gripper action

    def add_segment(self, segment: PathSegment) -> slice:
        """Append the waypoints that the arm is expected to pass, and return their indices in `segment`."""
        waypoints = segment.joint_waypoints
        end_index = segment.goal_index % len(waypoints)
        start_index = 0
        if segment.retraces_previous and self.joints:
            start_index = int(np.abs(waypoints[: end_index + 1] - self.joints[-1]).max(axis=1).argmin())
        indices = slice(start_index, end_index + 1)
        self.joints += list(waypoints[indices])
        self.widths_m += [segment.width_m] * (end_index + 1 - start_index)
        self.is_carrying += [segment.has_attached_object] * (end_index + 1 - start_index)
        self.resting_width_m = segment.final_width_m if segment.gripper_action else segment.width_m
        return indices

    def rest_until(self, waypoint_count: int) -> None:
        """Repeat the latest state until the track has `waypoint_count` waypoints."""
        if (missing_count := waypoint_count - len(self.joints)) > 0:
            assert self.start_state is not None
            self.joints += [self.joints[-1] if self.joints else self.start_state.q] * missing_count
            width_m = self.start_state.width_m if self.resting_width_m is None else self.resting_width_m
            self.widths_m += [width_m] * missing_count
            self.is_carrying += [False] * missing_count


def _iter_steps(proposal: Proposal, manipulator: str) -> Iterator[dict[str, PathSegment]]:
    """Yield the segments that run at the same time, by manipulator."""
    assert proposal.path is not None
    for stage in (
        list_stages(proposal) if proposal.request.partner else [{manipulator: proposal.path.segments}]
    ):
        for segments in zip(*stage.values(), strict=True):
            yield dict(zip(stage, segments, strict=True))


class PathPreview:
    """The waypoints of a proposal on one time axis. A contact search ends at its goal.

    `robot` is that of the request. `target` is the proposal's target, which is the attached object after a
    grasp. `joints` are those of `robot`, and the figures cover a partner too.
    """

    def __init__(self, robot: RobotModel, proposal: Proposal, target: Selection | None) -> None:
        self.proposal = proposal
        request = proposal.request
        self._tracks = tracks = {robot.name: _ArmTrack(robot, proposal.start_state)}
        if request.partner:
            name = request.partner.manipulator
            tracks[name] = _ArmTrack(robot.cell_robots[name], proposal.other_start_states[name])
        self._waypoint_segments: list[PathSegment] = []
        times_s: list[Array] = []
        goal_distances_m = []
        self.duration_s = 0.0  # expected, if the operator approves
        for step in _iter_steps(proposal, robot.name):
            segment = next(iter(step.values()))
            if segment.has_pre_grasp_pause and any(len(earlier_times_s) > 1 for earlier_times_s in times_s):
                self.duration_s += PRE_GRASP_PAUSE_S
            indices = {name: tracks[name].add_segment(own_segment) for name, own_segment in step.items()}
            step_times_s = [
                estimate_waypoint_times(tracks[name].robot, own_segment, proposal.speed, indices[name])
                for name, own_segment in step.items()
            ]
            times_s.append(self.duration_s + np.max(step_times_s, axis=0))
            self.duration_s = float(times_s[-1][-1]) + max(
                estimate_finger_duration(tracks[name].robot, own_segment)
                for name, own_segment in step.items()
            )
            self._waypoint_segments += [segment] * len(times_s[-1])
            for track in tracks.values():
                track.rest_until(len(self._waypoint_segments))
            if robot.name in step:
                offsets_m = segment.tcp_positions_m[indices[robot.name]] - request.T_base_tcp[:3, 3]
                goal_distances_m.append(np.linalg.norm(offsets_m, axis=1).round(6))
            else:
                goal_distances_m.append(np.full(len(times_s[-1]), np.inf))
        self.joints = np.array(tracks[robot.name].joints)
        self.times_s = np.concatenate(times_s)
        is_at_goal = (distances_m := np.concatenate(goal_distances_m)) == distances_m.min()
        # A rotation keeps the TCP at the goal throughout, and then its end is the goal.
        self.goal_index = len(self.joints) - 1 if is_at_goal[-1] else int(is_at_goal.argmax())

        self.joint_margin_rad, self.nearest_limit_joint_index, self.nearest_limit_manipulator = min(
            (*_find_joint_margin(track), name) for name, track in tracks.items()
        )
        sample_indices = np.unique(np.linspace(0, len(self.joints) - 1, _SINGULARITY_SAMPLE_COUNT, dtype=int))
        self.is_near_singularity = any(
            compute_min_singular_value(track.robot, track.joints[index]) < NEAR_SINGULAR_VALUE
            for track in tracks.values()
            for index in sample_indices
        )

        self._carrier = tracks[robot.name]
        T_base_grasp = request.carry.T_base_grip if request.carry else request.T_base_tcp
        for track in tracks.values():
            if track.start_state and (attached_object := track.start_state.attached_object):
                self._carrier, target, T_base_grasp = (
                    track,
                    attached_object.selection,
                    attached_object.T_base_tcp,
                )
                break
        self._attached_points_m = (
            transform_points(invert_transform(T_base_grasp), target.with_payload.points) if target else None
        )

    def find_waypoint_index(self, time_s: float) -> int:
        """Return the index of the last waypoint that the arm has reached at `time_s`."""
        return max(0, int(np.searchsorted(self.times_s, time_s, side="right")) - 1)

    def get_segment(self, waypoint_index: int) -> PathSegment:
        """Return the segment that contains a waypoint."""
        return self._waypoint_segments[waypoint_index]

    def compute_link_poses(self, waypoint_index: int) -> dict[str, Array]:
        """Return the poses of all links of each moving manipulator at a waypoint."""
        return {
            name: track.robot.compute_link_poses(track.joints[waypoint_index], track.widths_m[waypoint_index])
            for name, track in self._tracks.items()
        }

    def find_attached_points(self, waypoint_index: int) -> Array | None:
        """Return the (N, 3) base-frame points of the attached object at a waypoint, if it has one."""
        carrier = self._carrier
        carrying_indices = np.flatnonzero(carrier.is_carrying[: waypoint_index + 1])
        # With two arms, the object stays where its carrier has left it.
        is_shown = len(carrying_indices) > 0 if len(self._tracks) > 1 else carrier.is_carrying[waypoint_index]
        if self._attached_points_m is None or not is_shown:
            return None
        T_base_tcp = carrier.robot.compute_tcp_pose(carrier.joints[carrying_indices[-1]])
        return transform_points(T_base_tcp, self._attached_points_m)


def _find_joint_margin(track: _ArmTrack) -> tuple[float, int]:
    """Return the smallest distance from a joint limit in radians, and the index of that joint."""
    joints = np.array(track.joints)
    limits = track.robot.joint_limits
    margins_rad = np.minimum(joints - limits.lower, limits.upper - joints).min(axis=0)
    return float(margins_rad.min()), int(margins_rad.argmin())


def compute_min_singular_value(robot: RobotModel, q: Array) -> float:
    """Return the smallest singular value of the TCP's geometric Jacobian at `q`."""
    link_poses = robot.compute_link_poses(q)
    tcp_m = (link_poses[robot.hand_link_index] @ robot.T_hand_tcp)[:3, 3]
    return float(compute_min_singular_values(compute_jacobians(link_poses[1 : robot.hand_link_index], tcp_m)))

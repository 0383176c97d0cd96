"""The robot's signals over an episode, as arrays and as CSV."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from backend.common.csv_text import format_csv
from backend.common.errors import InputError
from backend.common.geometry import convert_rotation_to_quaternion
from backend.common.identifiers import get_root_id
from backend.common.serialization import Array
from backend.domain.proposal import GripperAction, PathSegment, Proposal
from backend.episodes.export.pose_edits import extract_episode_edits
from backend.episodes.reader import EpisodeReader
from backend.events import robot as events
from backend.robot.model import RobotModel

ProgressCallback = Callable[[float], None]  # receives the completed fraction

_OPENING_DURATION_S = 1.5  # of the fingers after the operator's Open gripper


@dataclass(frozen=True)
class SegmentRun:
    """The execution of one path segment."""

    start_s: float
    end_s: float
    proposal_id: str
    segment_name: str
    gripper_action: GripperAction | None
    is_intervention: bool  # the operator proposed, chose or edited the motion


@dataclass(frozen=True)
class EpisodeSignals:
    """N samples of one manipulator in an episode. A signal that was not recorded is NaN."""

    robot: RobotModel
    times_s: Array  # (N,) on the cell's clock
    q: Array  # (N, J)
    dq: Array  # (N, J)
    joint_torques_nm: Array  # (N, J)
    widths_m: Array  # (N,)
    wrenches: Array  # (N, 6) force and torque in base axes
    tracking_errors_m: Array  # (N,)
    modes: list[str]
    segment_runs: list[SegmentRun]
    run_indices: Array  # (N,) into `segment_runs`, or -1 between motions
    is_intervention: Array  # (N,) bool: a person decides how the robot moves


def load_episode_signals(episode: EpisodeReader, report_progress: ProgressCallback) -> list[EpisodeSignals]:
    """Read all samples of each manipulator of `episode`. Raise `InputError` if one has none."""
    robots = episode.robot.cell_robots.values()
    all_signals: list[EpisodeSignals] = []
    for robot in robots:
        all_signals.append(
            _load_signals(
                episode, robot, lambda fraction: report_progress((len(all_signals) + fraction) / len(robots))
            )
        )
    return all_signals


def _load_signals(
    episode: EpisodeReader, robot: RobotModel, report_progress: ProgressCallback
) -> EpisodeSignals:
    started_event = episode.started_event
    joint_count = robot.arm.joint_count
    unknown_values = np.full(joint_count, np.nan)
    rows = []
    modes: list[str] = []
    for time_s, sample in episode.iter_robot_samples(manipulator=robot.name):
        arm = sample.arm
        row = np.concatenate(
            [
                (time_s, sample.gripper.width_m, arm.tracking_error_m),
                arm.force_n,
                unknown_values[:3] if arm.torque_nm is None else arm.torque_nm,
                arm.q,
                arm.dq,
                unknown_values if arm.joint_torques_nm is None else arm.joint_torques_nm,
            ],
            axis=None,
        )
        if len(row) != 9 + 3 * joint_count:
            raise InputError(f"{episode.path}: the robot sample at {time_s:.2f} s is malformed.")
        rows.append(row)
        modes.append(arm.mode)
        report_progress((time_s - episode.start_s) / max(episode.end_s - episode.start_s, 1e-9))
    if not rows:
        raise InputError(f"{episode.path}: this episode has no robot samples.")
    table = np.array(rows)
    times_s = table[:, 0]
    segment_runs = _list_segment_runs(episode, robot.name)
    run_indices = np.full(len(times_s), -1)
    is_intervention = (np.array(modes) == "guiding") | (started_event.agent == "operator")

    def get_sample_range(start_s: float, end_s: float) -> slice:
        return slice(*np.searchsorted(times_s, (start_s, end_s), "right"))

    for run_index, run in enumerate(segment_runs):
        run_indices[get_sample_range(run.start_s, run.end_s)] = run_index
        is_intervention[get_sample_range(run.start_s, run.end_s)] |= run.is_intervention
    for record in episode.iter_events(events.GripperOpened):
        if record.event.manipulator == robot.name:
            is_intervention[get_sample_range(record.time_s, record.time_s + _OPENING_DURATION_S)] = True
    q, dq, joint_torques_nm = np.hsplit(table[:, 9:], 3)
    return EpisodeSignals(
        robot=robot,
        times_s=times_s,
        q=q,
        dq=dq,
        joint_torques_nm=joint_torques_nm,
        widths_m=table[:, 1],
        wrenches=table[:, 3:9],
        tracking_errors_m=table[:, 2],
        modes=modes,
        segment_runs=segment_runs,
        run_indices=run_indices,
        is_intervention=is_intervention,
    )


def compute_tcp_poses(robot: RobotModel, q: Array) -> Array:
    """Return the position and the `xyzw` quaternion of the TCP, (N, 7), for (N, J) joint positions.

    The sign of the quaternion is continuous. It starts with x positive, as for a gripper that points down.
    """
    poses = np.empty((len(q), 7))
    previous_quaternion = np.array([1.0, 0, 0, 0])
    for pose, joint_positions in zip(poses, q, strict=True):
        T_base_tcp = robot.compute_tcp_pose(joint_positions)
        quaternion = convert_rotation_to_quaternion(T_base_tcp[:3, :3])
        previous_quaternion = quaternion * math.copysign(1, quaternion @ previous_quaternion)
        pose[:3], pose[3:] = T_base_tcp[:3, 3], previous_quaternion
    return poses


def format_signals_csv(episode: EpisodeReader, report_progress: ProgressCallback) -> str:
    """Format one row for each robot sample, in order of time. A value that was not recorded is empty.

    With named manipulators, the last column tells to which one a row belongs.
    """
    all_signals = load_episode_signals(episode, lambda fraction: report_progress(fraction / 2))
    joint_count = max(signals.robot.arm.joint_count for signals in all_signals)
    joint_numbers = range(1, joint_count + 1)
    header = [
        "time_s",
        "unix_time_s",
        *(f"q{number}_rad" for number in joint_numbers),
        *(f"dq{number}_rad_s" for number in joint_numbers),
        *(f"joint_torque{number}_nm" for number in joint_numbers),
        *(f"tcp_{axis}_m" for axis in "xyz"),
        *(f"tcp_q{axis}" for axis in "xyzw"),
        "width_m",
        *(f"force_{axis}_n" for axis in "xyz"),
        *(f"torque_{axis}_nm" for axis in "xyz"),
        *("tracking_error_m", "mode", "proposal", "segment", "intervention"),
        *["manipulator"] * bool(episode.robot.name),
    ]
    row_count = sum(len(signals.times_s) for signals in all_signals)
    lines = [format_csv([header])]
    row_iterators = (_iter_csv_rows(episode, signals, joint_count) for signals in all_signals)
    for row in heapq.merge(*row_iterators, key=lambda row: row[0]):
        report_progress(0.5 + (len(lines) - 1) / row_count / 2)
        lines.append(format_csv([row]))
    return "".join(lines)


def _iter_csv_rows(episode: EpisodeReader, signals: EpisodeSignals, joint_count: int) -> Iterator[list[Any]]:
    padding = np.full((len(signals.times_s), joint_count - signals.robot.arm.joint_count), np.nan)
    table = np.column_stack(
        [
            signals.times_s - episode.start_s,
            signals.times_s + (episode.clock_offset_s or np.nan),
            *(np.hstack([values, padding]) for values in (signals.q, signals.dq, signals.joint_torques_nm)),
            compute_tcp_poses(signals.robot, signals.q),
            signals.widths_m,
            signals.wrenches,
            signals.tracking_errors_m,
        ]
    ).round(6)
    run_labels = [*((run.proposal_id, run.segment_name) for run in signals.segment_runs), ("", "")]
    for index, numbers in enumerate(table):
        cells = ["" if math.isnan(number) else number for number in numbers.tolist()]
        labels = signals.modes[index], *run_labels[signals.run_indices[index]]
        yield [*cells, *labels, int(signals.is_intervention[index]), *filter(None, [signals.robot.name])]


def _get_own_segments(proposal: Proposal, manipulator: str) -> tuple[PathSegment, ...]:
    if proposal.path is None:
        return ()
    is_partner = manipulator != proposal.request.manipulator
    return proposal.path.partner_segments if is_partner else proposal.path.segments


def _list_segment_runs(episode: EpisodeReader, manipulator: str) -> list[SegmentRun]:
    corrected_root_ids = {get_root_id(edit.edited_proposal.id) for edit in extract_episode_edits(episode)}
    proposals: dict[str, Proposal] = {}
    runs = []
    boundary_indices = episode.get_event_indices(events.MotionStarted, events.MotionFinished)
    end_times_s = dict(
        zip(
            boundary_indices,
            [*map(episode.get_event_time, boundary_indices[1:]), episode.end_s],
            strict=False,
        )
    )
    for event_index in episode.get_event_indices(events.ProposalShown, events.MotionStarted):
        match episode.get_event(event_index):
            case events.ProposalShown(proposal):
                proposals[proposal.id] = proposal
            case events.MotionStarted(proposal_id, segment_name):
                running_proposal = proposals.get(proposal_id)
                if running_proposal and manipulator not in running_proposal.request.moving_manipulators:
                    continue
                segments = _get_own_segments(running_proposal, manipulator) if running_proposal else ()
                runs.append(
                    SegmentRun(
                        episode.get_event_time(event_index),
                        end_times_s[event_index],
                        proposal_id,
                        segment_name,
                        next(
                            (segment.gripper_action for segment in segments if segment.name == segment_name),
                            None,
                        ),
                        get_root_id(proposal_id) in corrected_root_ids
                        or (running_proposal is not None and running_proposal.author == "operator"),
                    )
                )
    return runs

"""Resamples an episode to the fixed-rate observations and actions that imitation learning uses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from backend.common.serialization import Array
from backend.episodes.export.signals import EpisodeSignals, compute_tcp_poses
from backend.robot.model import RobotModel

_MIN_JOINT_SPEED_RAD_S = 0.003
_MIN_FINGER_SPEED_M_S = 0.005
_MOTION_MARGIN_S = 0.25  # of a pause, kept before and after a motion
_MIN_OPENING_M = 0.002  # that ends a grip


@dataclass(frozen=True)
class TrainingFrames:
    """F frames of one episode."""

    times_s: Array  # (F,) on the cell's clock
    features: dict[str, Array]  # name -> (F, D) float32, or (F,) bool


def list_feature_names(robots: Iterable[RobotModel]) -> dict[str, list[str]]:
    """Return the component names of each vector feature. Those of a named manipulator have its prefix."""
    feature_names: dict[str, list[str]] = {}
    for robot in robots:
        prefix = robot.name and f"{robot.name}_"
        joint_names = [f"joint{number}.pos" for number in range(1, robot.arm.joint_count + 1)]
        for feature, names in {
            "action": [*joint_names, "gripper.width"],
            "observation.state": [*joint_names, "gripper.width"],
            "observation.tcp_pose": ["x", "y", "z", "qx", "qy", "qz", "qw"],
            "observation.force": ["x", "y", "z"],
        }.items():
            feature_names.setdefault(feature, []).extend(prefix + name for name in names)
    return feature_names


def resample_signals(all_signals: Sequence[EpisodeSignals], fps: int, keeps_pauses: bool) -> TrainingFrames:
    """Sample each manipulator's signals at `fps`, and concatenate their vectors.

    The action of a frame is the state that the next frame reaches. Unless `keeps_pauses` is set, drop the
    frames in which every manipulator waits for a model or a person.
    """
    start_s = min(signals.times_s[0] for signals in all_signals)
    end_s = max(signals.times_s[-1] for signals in all_signals)
    times_s = np.arange(start_s, end_s + 1e-9, 1 / fps)
    is_moving = np.any([_compute_motion_mask(signals, times_s, fps) for signals in all_signals], axis=0)
    margin_count = round(_MOTION_MARGIN_S * fps)
    is_near_motion = np.convolve(is_moving, np.ones(2 * margin_count + 1))[margin_count:][: len(times_s)] > 0
    times_s = times_s[is_near_motion | keeps_pauses]
    vectors, intervention_masks = zip(
        *(_sample_features(signals, times_s, fps) for signals in all_signals), strict=True
    )
    features = {name: np.hstack([entry[name] for entry in vectors]).astype(np.float32) for name in vectors[0]}
    return TrainingFrames(times_s, features | {"intervention": np.any(intervention_masks, axis=0)})


def _interpolate_columns(signals: EpisodeSignals, values: Array, times_s: Array) -> Array:
    return np.column_stack([np.interp(times_s, signals.times_s, column) for column in values.T])


def _sample_states_and_actions(signals: EpisodeSignals, times_s: Array, fps: int) -> list[Array]:
    measured_states = np.column_stack([signals.q, signals.widths_m])
    return [_interpolate_columns(signals, measured_states, times_s + delay_s) for delay_s in (0, 1 / fps)]


def _compute_motion_mask(signals: EpisodeSignals, times_s: Array, fps: int) -> Array:
    states, actions = _sample_states_and_actions(signals, times_s, fps)
    speeds = abs(actions - states) * fps
    return (speeds[:, :-1].max(axis=1) > _MIN_JOINT_SPEED_RAD_S) | (speeds[:, -1] > _MIN_FINGER_SPEED_M_S)


def _sample_features(signals: EpisodeSignals, times_s: Array, fps: int) -> tuple[dict[str, Array], Array]:
    """Return the vector features of one manipulator at `times_s`, and its intervention mask."""
    states, actions = _sample_states_and_actions(signals, times_s, fps)
    next_indices = np.searchsorted(signals.times_s, times_s + 1 / fps - 1e-9).clip(
        max=len(signals.times_s) - 1
    )
    # A grip commands closed fingers. The measured width would not hold the object when it is replayed.
    actions[_compute_gripping_mask(signals)[next_indices], -1] = 0
    vectors = {
        "action": actions,
        "observation.state": states,
        "observation.tcp_pose": compute_tcp_poses(signals.robot, states[:, :-1]),
        "observation.force": _interpolate_columns(signals, signals.wrenches[:, :3], times_s),
    }
    return vectors, signals.is_intervention[next_indices]


def _compute_gripping_mask(signals: EpisodeSignals) -> Array:
    """Mark the samples from when the fingers start to close in a grip until they open again."""
    is_grip_run = [*(run.gripper_action == "grip" for run in signals.segment_runs), False]
    is_gripping = np.zeros(len(signals.times_s), bool)
    min_width_m = None  # during a grip
    widths_m = signals.widths_m.tolist()
    for index in range(1, len(widths_m)):
        if min_width_m is not None and widths_m[index] > min_width_m + _MIN_OPENING_M:
            min_width_m = None
        elif min_width_m is not None:
            min_width_m = min(min_width_m, widths_m[index])
        elif is_grip_run[signals.run_indices[index]]:
            elapsed_s = max(signals.times_s[index] - signals.times_s[index - 1], 0.01)
            if widths_m[index - 1] - widths_m[index] > _MIN_FINGER_SPEED_M_S * elapsed_s:
                min_width_m = widths_m[index]
        is_gripping[index] = min_width_m is not None
    return is_gripping

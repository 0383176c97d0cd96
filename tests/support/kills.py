"""Kills a recording process at a random time, and measures the data missing from its episode file."""

import multiprocessing
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from backend.devices.sensor_data import Observation
from backend.episodes.analysis.summary import summarize_episode
from backend.episodes.reader import EpisodeReader
from backend.events.robot import ApprovalDecided, ObservationCaptured, VideoFrameCaptured
from tests.support.episode_builder import (
    EpisodeBuilder,
    build_episode_proposal,
    build_robot_sample,
    build_timed_frame,
)

CAMERA_NAMES = ("front", "side", "wrist")
_EMITTED_TIME_INDEX, _APPROVAL_COUNT_INDEX = range(2)


@dataclass(frozen=True)
class RecordingLoss:
    """The data missing from an episode file after its recorder was killed."""

    outcome: str
    events_s: float
    video_s: float
    observations_s: float  # age, at the kill, of the oldest observation whose depth is missing
    approval_count: int


def record_until_killed(output_directory: Path, episode_name: str, progress: Any) -> None:
    """Record three 640×480 cameras in real time, with one observation and approval per second."""
    builder = EpisodeBuilder(output_directory, episode_name)
    static_frames = [build_timed_frame(0, camera_name, (480, 640)) for camera_name in CAMERA_NAMES]
    builder.emit(build_robot_sample(0), *map(VideoFrameCaptured, static_frames))
    builder.wait_for_encoder()  # the first frame initializes the video encoder
    builder.recorder.sync_to_disk()
    start_s = time.monotonic()
    while True:
        builder.tick_count += 1
        time.sleep(max(0.0, start_s + builder.time_s - time.monotonic()))
        builder.emit(build_robot_sample(builder.time_s))
        if builder.tick_count % 2 == 0:
            builder.emit(
                *(VideoFrameCaptured(replace(frame, time_s=builder.time_s)) for frame in static_frames)
            )
        progress[_EMITTED_TIME_INDEX] = builder.time_s
        if builder.tick_count % 20 == 5:
            builder.emit(ObservationCaptured(Observation("o1", builder.time_s, tuple(static_frames))))
            builder.record_approval_request(build_episode_proposal("p1"))
            builder.emit(ApprovalDecided("p1", "approved", "operator"))
            builder.recorder.sync_to_disk()
            progress[_APPROVAL_COUNT_INDEX] += 1


def measure_loss_after_kill(output_directory: Path, seed: int, max_delay_s: float = 2.5) -> RecordingLoss:
    """Kill a recorder up to `max_delay_s` after its first approval, and return the data loss."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.episode_builder", "scipy.spatial.transform"])
    progress = context.RawArray("d", 2)
    episode_name = f"killed-{seed}"
    process = context.Process(target=record_until_killed, args=(output_directory, episode_name, progress))
    process.start()
    while not progress[_APPROVAL_COUNT_INDEX] and process.is_alive():
        time.sleep(0.01)
    time.sleep(np.random.default_rng(seed).uniform(0, max_delay_s))
    process.kill()
    process.join()
    emitted_s = progress[_EMITTED_TIME_INDEX]
    with EpisodeReader(output_directory / f"{episode_name}.mcap") as episode:
        last_video_frames = [
            episode.decode_video_frame(camera_name, emitted_s) for camera_name in CAMERA_NAMES
        ]
        last_video_time_s = min(frame.time_s if frame else 0.0 for frame in last_video_frames)
        missing_depth_times_s = (
            observed_event.time_s
            for observed_event in episode.iter_events(ObservationCaptured)
            if len(episode.load_frames_at(observed_event.index, observed_event.time_s)) < len(CAMERA_NAMES)
        )
        return RecordingLoss(
            summarize_episode(episode).outcome,
            emitted_s - max(time_s for time_s, _ in episode.iter_robot_samples()),
            emitted_s - last_video_time_s,
            emitted_s - next(missing_depth_times_s, emitted_s),
            max(0, int(progress[_APPROVAL_COUNT_INDEX]) - len(episode.get_event_indices(ApprovalDecided))),
        )

"""Export of episodes as a LeRobot v3 data set, with one data file and one video per camera for each."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from backend.common.errors import InputError
from backend.common.serialization import Array
from backend.episodes import codecs
from backend.episodes.export.signals import ProgressCallback, load_episode_signals
from backend.episodes.export.training_frames import list_feature_names, resample_signals
from backend.episodes.notes import find_operator_verdict, read_notes
from backend.episodes.reader import EpisodeReader
from backend.robot.identity import VERSION_1_ROBOT, RobotIdentity, compute_robot_identity

_FILES_PER_CHUNK = 1000
_FILE_PATTERN = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH = f"data/{_FILE_PATTERN}.parquet"
_VIDEO_PATH = f"videos/{{video_key}}/{_FILE_PATTERN}.mp4"
_DATASET_FILE_REGEX = re.compile(
    r"meta/(info\.json|stats\.json|tasks\.parquet)"
    r"|(data|meta/episodes)/chunk-\d+/file-\d+\.parquet"
    r"|videos/[^/]+/chunk-\d+/file-\d+\.mp4"
)
_QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)
# Frequent keyframes, because training reads frames at random.
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "20", "g": "2", "bf": "0"}
_STATISTICS_IMAGE_COUNT = 20  # for each episode and camera
_STATISTICS_PIXEL_STRIDE = 16
_MAX_VIDEO_GAP_S = 1.0  # between a frame and the nearest image
_MIN_DISTINCT_IMAGE_FRACTION = 0.75
# The index of the table is its `task` column, which pandas learns from this metadata.
_TASKS_PANDAS_METADATA = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {
            "name": name,
            "field_name": name,
            "pandas_type": pandas_type,
            "numpy_type": numpy_type,
            "metadata": None,
        }
        for name, pandas_type, numpy_type in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


@dataclass
class DatasetSummary:
    """What an export wrote."""

    fps: int
    episode_paths: list[Path] = field(default_factory=list)
    frame_count: int = 0
    warnings: list[str] = field(default_factory=list)


class _UnusableEpisodeError(InputError):
    """An episode that has nothing to train on. The other episodes are still exported."""


def is_dataset_directory(path: Path) -> bool:
    """Return whether `path` holds a LeRobot data set and nothing else."""
    return (path / "meta" / "info.json").is_file() and all(
        _DATASET_FILE_REGEX.fullmatch(child.relative_to(path).as_posix())
        for child in path.rglob("*")
        if not child.is_dir(follow_symlinks=False)
    )


def write_dataset(
    episode_paths: Sequence[Path],
    directory: Path,
    fps: int | None,
    keeps_pauses: bool,
    report_progress: ProgressCallback,
) -> DatasetSummary:
    """Write the episodes into the empty `directory`. `fps` defaults to their lowest recording rate.

    Raise `InputError` if the episodes have different cameras or arms, or if none is usable.
    """
    recording_rates = []
    for path in episode_paths:  # Also reports an unreadable file before any long work.
        with EpisodeReader(path) as episode:
            recording_rates.append(episode.started_event.cell.recording.video_fps or codecs.VIDEO_FPS)
    writer = _DatasetWriter(directory, fps or min(recording_rates), keeps_pauses)
    skip_reasons = []
    for path_index, path in enumerate(episode_paths):

        def report_episode_progress(fraction: float, path_index: int = path_index) -> None:
            report_progress((path_index + fraction) / len(episode_paths))

        with EpisodeReader(path) as episode:
            try:
                writer.add_episode(episode, report_episode_progress)
            except _UnusableEpisodeError as error:
                skip_reasons.append(f"{path}: {error}.")
    if not writer.summary.episode_paths:
        raise InputError(f"There is nothing to export. {skip_reasons[0]}")
    writer.summary.warnings += [f"Skipped {reason}" for reason in skip_reasons]
    writer.write_metadata()
    return writer.summary


class _DatasetWriter:
    def __init__(self, directory: Path, fps: int, keeps_pauses: bool) -> None:
        self.summary = DatasetSummary(fps)
        self._directory = directory
        self._keeps_pauses = keeps_pauses
        self._robot_type = ""
        self._robots: list[RobotIdentity] = []
        self._image_shapes: dict[str, tuple[int, ...]] = {}  # by camera
        self._feature_names: dict[str, list[str]] = {}
        self._task_indices: dict[str, int] = {}
        self._episode_rows: list[dict[str, Any]] = []
        self._columns: dict[str, list[Array]] = {}  # of each episode, for the statistics; sampled for a video
        self._low_video_rates: list[float] = []  # of each episode whose images repeat

    def add_episode(self, episode: EpisodeReader, report_progress: ProgressCallback) -> None:
        """Write the data and video files of `episode`."""
        if not episode.video_cameras or len(episode.find_robot_samples(0)) < len(episode.manipulator_names):
            raise _UnusableEpisodeError("this episode has no video")
        signals = load_episode_signals(episode, lambda fraction: report_progress(0.1 * fraction))
        frames = resample_signals(signals, self.summary.fps, self._keeps_pauses)
        frame_count = len(frames.times_s)
        if not frame_count:
            raise _UnusableEpisodeError("the robot never moved in this episode")
        image_times_s = {
            camera: _select_images(episode, camera, frames.times_s)
            for camera in sorted(episode.video_cameras)
        }
        self._validate_cell(episode)
        self._feature_names = list_feature_names(episode.robot.cell_robots.values())
        episode_index = len(self._episode_rows)
        chunk_index, file_index = divmod(episode_index, _FILES_PER_CHUNK)
        location = {"chunk_index": chunk_index, "file_index": file_index}
        started_event, ended_event = episode.started_event, episode.ended_event
        task = started_event.instruction.strip() or started_event.task or "unspecified"
        outcome = find_operator_verdict(read_notes(episode.path)) or (
            ended_event.outcome if ended_event else "interrupted"
        )
        frame_indices = np.arange(frame_count)
        is_last = frame_indices == frame_count - 1
        columns = frames.features | {
            "next.done": is_last,
            "next.success": is_last & (outcome == "success"),
            "next.reward": (is_last & (outcome == "success")).astype(np.float32),
            "timestamp": (frame_indices / self.summary.fps).astype(np.float32),
            "frame_index": frame_indices,
            "episode_index": np.full(frame_count, episode_index),
            "index": self.summary.frame_count + frame_indices,
            "task_index": np.full(frame_count, self._task_indices.setdefault(task, len(self._task_indices))),
        }
        row: dict[str, Any] = {
            "episode_index": episode_index,
            "tasks": [task],
            "length": frame_count,
            "dataset_from_index": self.summary.frame_count,
            "dataset_to_index": self.summary.frame_count + frame_count,
            **{f"data/{key}": index for key, index in location.items()},
            **{f"meta/episodes/{key}": 0 for key in location},
            "episode_id": started_event.episode_id,
            "outcome": outcome,
            "success": outcome == "success",
        }
        self._write_table(
            _DATA_PATH.format(**location),
            pa.table({name: _convert_to_arrow(values) for name, values in columns.items()}),
        )
        for camera_index, (camera, times_s) in enumerate(image_times_s.items()):
            video_key = _get_video_key(camera)

            def report_camera_progress(fraction: float, camera_index: int = camera_index) -> None:
                report_progress(0.1 + 0.9 * (camera_index + fraction) / len(image_times_s))

            video_path = self._create_path(_VIDEO_PATH.format(video_key=video_key, **location))
            columns[video_key] = self._write_video(
                episode, camera, times_s, video_path, report_camera_progress
            )
            time_range = {"from_timestamp": 0.0, "to_timestamp": frame_count / self.summary.fps}
            row |= {f"videos/{video_key}/{key}": value for key, value in (location | time_range).items()}
        for name, values in columns.items():
            self._columns.setdefault(name, []).append(values)
            row |= {f"stats/{name}/{key}": value for key, value in _compute_statistics(values).items()}
        distinct_fraction = min(len(np.unique(times_s)) for times_s in image_times_s.values()) / frame_count
        if distinct_fraction < _MIN_DISTINCT_IMAGE_FRACTION:
            self._low_video_rates.append(distinct_fraction * self.summary.fps)
        self._episode_rows.append(row)
        self.summary.episode_paths.append(episode.path)
        self.summary.frame_count += frame_count

    def write_metadata(self) -> None:
        """Write the `meta` directory, and add the warnings about the whole data set."""
        summary = self.summary
        columns = {name: np.concatenate(arrays) for name, arrays in self._columns.items()}
        features: dict[str, Any] = {
            name: {
                "dtype": values.dtype.name,
                "shape": list(values.shape[1:]) or [1],
                "names": self._feature_names.get(name),
            }
            for name, values in columns.items()
        }
        for camera, (height, width, _) in self._image_shapes.items():
            video_fields = {"height": height, "width": width, "codec": "h264", "pix_fmt": "yuv420p"}
            video_fields |= {"is_depth_map": False, "fps": summary.fps, "channels": 3}
            features[_get_video_key(camera)] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": {f"video.{key}": value for key, value in video_fields.items()} | {"has_audio": False},
            }
        info = {
            "codebase_version": "v3.0",
            "robot_type": self._robot_type,
            "total_episodes": len(self._episode_rows),
            "total_frames": summary.frame_count,
            "total_tasks": len(self._task_indices),
            "chunks_size": _FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": summary.fps,
            "splits": {"train": f"0:{len(self._episode_rows)}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH,
            "features": features,
        }
        statistics = {name: _compute_statistics(values) for name, values in columns.items()}
        for name, content in (("info", info), ("stats", statistics)):
            self._create_path(f"meta/{name}.json").write_text(json.dumps(content, indent=2) + "\n", "utf-8")
        tasks = pa.table({"task_index": list(self._task_indices.values()), "task": list(self._task_indices)})
        self._write_table(
            "meta/tasks.parquet",
            tasks.replace_schema_metadata({"pandas": json.dumps(_TASKS_PANDAS_METADATA)}),
        )
        self._write_table(
            f"meta/episodes/{_FILE_PATTERN.format(chunk_index=0, file_index=0)}.parquet",
            pa.Table.from_pylist(self._episode_rows),
        )
        if self._low_video_rates:
            summary.warnings.append(
                f"Images repeat in {len(self._low_video_rates)} of {len(self._episode_rows)} episodes, whose "
                f"video has as few as {min(self._low_video_rates):.1f} frames a second. For training, record "
                "with --video-fps, or with video_fps in the cell's [recording] table."
            )
        if unjudged_count := sum(row["outcome"] == "unjudged" for row in self._episode_rows):
            summary.warnings.append(
                f"Episodes without a verdict are exported as not successful: {unjudged_count}. "
                "Mark their success in the episode browser."
            )

    def _validate_cell(self, episode: EpisodeReader) -> None:
        """Raise `InputError` unless `episode` has the arm and cameras of the earlier ones."""
        image_shapes = {
            camera: _decode_image(episode, camera, episode.start_s).shape
            for camera in sorted(episode.video_cameras)
        }
        robots = [compute_robot_identity(robot) for robot in episode.robot.cell_robots.values()]
        robot_type = "+".join(map(_format_robot_type, episode.manipulator_names, robots, strict=True))
        cell = robot_type, image_shapes
        detail = ""
        if robot_type == self._robot_type:
            mismatches = map(RobotIdentity.format_mismatch, self._robots, robots, strict=True)
            detail = next(filter(None, mismatches), "")
        if self._episode_rows and (detail or cell != (self._robot_type, self._image_shapes)):
            raise InputError(
                f"One data set needs one robot and one set of cameras. {self.summary.episode_paths[0]} has "
                f"{_format_cell(self._robot_type, self._image_shapes)}, but {episode.path} has "
                f"{detail or _format_cell(*cell)}."
            )
        self._robots = self._robots or robots
        self._robot_type, self._image_shapes = cell

    def _write_video(
        self,
        episode: EpisodeReader,
        camera: str,
        times_s: Array,
        path: Path,
        report_progress: ProgressCallback,
    ) -> Array:
        """Encode the images at `times_s`. Return (I, P, 3) sampled pixels from 0 to 1."""
        sampled_pixels = []
        with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
            stream: Any = container.add_stream("libx264", self.summary.fps, _ENCODER_OPTIONS)
            stream.cctx.height, stream.cctx.width, _ = self._image_shapes[camera]
            stream.cctx.pix_fmt = "yuv420p"
            for frame_index, time_s in enumerate(times_s.tolist()):
                image = _decode_image(episode, camera, time_s)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
                if frame_index % (len(times_s) // _STATISTICS_IMAGE_COUNT + 1) == 0:
                    sampled_pixels.append(
                        image[::_STATISTICS_PIXEL_STRIDE, ::_STATISTICS_PIXEL_STRIDE].reshape(-1, 3)
                    )
                report_progress(frame_index / len(times_s))
            container.mux(stream.encode(None))
        return np.array(sampled_pixels, np.float32) / 255

    def _write_table(self, relative_path: str, table: pa.Table) -> None:
        pq.write_table(table, self._create_path(relative_path))

    def _create_path(self, relative_path: str) -> Path:
        path = self._directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _get_video_key(camera: str) -> str:
    return f"observation.images.{camera}"


def _format_robot_type(manipulator: str, robot: RobotIdentity) -> str:
    gripper_name = "" if robot.gripper == VERSION_1_ROBOT.gripper else robot.gripper
    return "_".join(filter(None, (manipulator, robot.arm, gripper_name)))


def _format_cell(robot_type: str, image_shapes: dict[str, tuple[int, ...]]) -> str:
    return ", ".join(
        [robot_type, *(f"{camera} {shape[1]}×{shape[0]}" for camera, shape in image_shapes.items())]
    )


def _select_images(episode: EpisodeReader, camera: str, frame_times_s: Array) -> Array:
    """Return the recording time of the image whose exposure is nearest to each of `frame_times_s`."""
    if camera not in episode.started_event.cell.cameras:  # Its name becomes part of a path.
        raise InputError(f"{episode.path}: the cell has no camera {camera[:80]!r}, so the file is malformed.")
    recording_times_s, exposure_times_s = np.reshape(episode.list_video_times(camera), (-1, 2)).T
    image_indices = np.searchsorted((exposure_times_s[1:] + exposure_times_s[:-1]) / 2, frame_times_s)
    if (
        not len(exposure_times_s)
        or abs(exposure_times_s[image_indices] - frame_times_s).max() > _MAX_VIDEO_GAP_S
    ):
        raise _UnusableEpisodeError(f"the video of camera {camera} is missing for a part of this episode")
    return recording_times_s[image_indices]


def _decode_image(episode: EpisodeReader, camera: str, time_s: float) -> Array:
    if (frame := episode.decode_video_frame(camera, time_s)) is None:
        raise InputError(
            f"{episode.path}: the video of camera {camera} is damaged. Export without this episode."
        )
    return frame.color


def _convert_to_arrow(values: Array) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _compute_statistics(values: Array) -> dict[str, list[Any]]:
    """Return the statistics of each component, or of each color channel for (I, P, 3) pixels."""
    shape = (3, 1, 1) if values.ndim == 3 else (-1,)
    samples = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1).astype(float)
    statistics = {
        "min": samples.min(0),
        "max": samples.max(0),
        "mean": samples.mean(0),
        "std": samples.std(0),
    }
    for quantile, quantile_values in zip(_QUANTILES, np.quantile(samples, _QUANTILES, axis=0), strict=True):
        statistics[f"q{round(quantile * 100):02d}"] = quantile_values
    return {key: value.reshape(shape).tolist() for key, value in statistics.items()} | {
        "count": [len(values)]
    }

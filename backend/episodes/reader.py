"""Reads an episode file as typed events, robot samples and frames. No code in the file is executed."""

import bisect
import dataclasses
import functools
import heapq
import itertools
from array import array
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

from backend.common.errors import InputError
from backend.common.serialization import from_json
from backend.config.arm import FrankaModel
from backend.devices.sensor_data import RgbdFrame
from backend.episodes import codecs, file_format, foxglove
from backend.episodes.mcap_chunks import McapChunkReader, McapMessage
from backend.episodes.video_reader import EpisodeVideoReader
from backend.events.bus import Event, TimestampedEvent
from backend.events.conversation import ModelImageAttached
from backend.events.robot import (
    EpisodeEnded,
    EpisodeStarted,
    PoseCardRendered,
    RobotStateSampled,
    SnapshotCaptured,
)
from backend.robot.identity import VERSION_1_ROBOT
from backend.robot.model import RobotModel

_EVENT_CACHE_SIZE = 64


@dataclass(frozen=True, order=True)
class EpisodeMoment:
    """A position in an episode. It includes an event index because events can share a simulated time."""

    time_s: float
    event_index: int  # the last event at or before this moment


@dataclass(frozen=True)
class RecordedEvent[E: Event]:
    """An event with its index and time in the episode."""

    index: int
    time_s: float
    event: E

    @property
    def moment(self) -> EpisodeMoment:
        """The position of this event in the episode."""
        return EpisodeMoment(self.time_s, self.index)


class EpisodeReader:
    """Random access to an episode file. Events are decoded on demand; only their index is in memory.

    Raises `InputError` if the file is not an episode or its content is malformed.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._chunk_reader = McapChunkReader(self.path)
        self._event_types: list[type[Event]] = []
        self._times_ns = array("Q")
        self._chunk_offsets = array("Q")
        self._sequence_numbers = array("L")
        self._indices_by_type: dict[type[Event], array[int]] = defaultdict(lambda: array("L"))
        video_reader = EpisodeVideoReader(self._chunk_reader)
        self.list_video_times = video_reader.list_times
        self.decode_video_frame = video_reader.decode_frame
        self.get_event = functools.lru_cache(_EVENT_CACHE_SIZE)(self._read_event)
        try:
            self._build_event_index()
            started_record = next(self.iter_events(EpisodeStarted), None)
            if started_record is None:
                raise InputError(f"{path}: the file ends or is damaged before the episode begins.")
            self.started_event = started_record.event
            # A stored arm is validated before any view needs it. A single Franka is loaded only on demand.
            is_single_franka = (
                self.started_event.arm_model in get_args(FrankaModel)
                and not self.started_event.arm_json
                and not self.started_event.cell.manipulators
            )
            self._joint_counts = (
                {"": VERSION_1_ROBOT.joint_count}
                if is_single_franka
                else {name: robot.arm.joint_count for name, robot in self.robot.cell_robots.items()}
            )
        except InputError:
            self.close()
            raise
        self.start_s = self.get_event_time(0)
        last_messages = (
            next(self._chunk_reader.iter_messages_reversed(topic), None)
            for topic in self._chunk_reader.topics
        )
        self.end_s = max(message.time_ns for message in last_messages if message) / 1e9

    def close(self) -> None:
        """Close the file and clear the event cache."""
        self._chunk_reader.close()
        self.get_event.cache_clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._event_types)

    @functools.cached_property
    def robot(self) -> RobotModel:
        """The first recorded robot. It needs no URDF, and its cell has no network services."""
        try:
            return self.started_event.build_robot()
        except ValueError as error:
            raise InputError(f"{self.path}: the description of its arm is malformed: {error}.") from error

    @property
    def manipulator_names(self) -> tuple[str, ...]:
        """The names of the recorded manipulators. That of a plain `[arm]` table is ""."""
        return self.started_event.cell.manipulator_names

    @property
    def ended_event(self) -> EpisodeEnded | None:
        """The final event, or None if the episode was interrupted."""
        record = self.find_last_event(EpisodeEnded)
        return record.event if record else None

    @property
    def is_damaged(self) -> bool:
        """Whether any chunk read so far was damaged and therefore skipped."""
        return self._chunk_reader.is_damaged

    @property
    def clock_offset_s(self) -> float:
        """Unix time minus the cell's time, or 0 if the episode was not recorded in real time."""
        return self._chunk_reader.clock_offset_ns / 1e9

    @property
    def video_cameras(self) -> list[str]:
        """The names of the cameras with recorded video."""
        prefix = file_format.get_video_metadata_topic("")
        return [topic.removeprefix(prefix) for topic in self._chunk_reader.topics if topic.startswith(prefix)]

    # Access by event index. `get_event` and the iterators omit images; see `load_event_with_images`.

    def get_event_time(self, event_index: int) -> float:
        """Return the time of the event at `event_index` in seconds."""
        return self._times_ns[event_index] / 1e9

    def get_event_type(self, event_index: int) -> type[Event]:
        """Return the type of the event at `event_index` without decoding it."""
        return self._event_types[event_index]

    def get_moment_at(self, time_s: float) -> EpisodeMoment:
        """Return the moment at `time_s`, clamped to the time range of the episode."""
        time_s = min(max(time_s, self.start_s), self.end_s)
        return EpisodeMoment(
            time_s, max(0, bisect.bisect_right(self._times_ns, file_format.to_nanoseconds(time_s)) - 1)
        )

    def get_event_indices(self, *event_types: type[Event]) -> list[int]:
        """Return the indices of all events of event_types in ascending order."""
        return list(heapq.merge(*(self._indices_by_type[event_type] for event_type in event_types)))

    def iter_events[E: Event](self, event_type: type[E]) -> Iterator[RecordedEvent[E]]:
        """Iterate over all events of `event_type`, oldest first."""
        return (self._get_recorded_event(event_index) for event_index in self._indices_by_type[event_type])

    def iter_events_before[E: Event](
        self, event_type: type[E], event_index: int
    ) -> Iterator[RecordedEvent[E]]:
        """Iterate over the events of `event_type` at or before `event_index`, newest first."""
        indices = self._indices_by_type[event_type]
        return (
            self._get_recorded_event(indices[position])
            for position in reversed(range(bisect.bisect_right(indices, event_index)))
        )

    def iter_events_after[E: Event](
        self, event_type: type[E], event_index: int
    ) -> Iterator[RecordedEvent[E]]:
        """Iterate over the events of `event_type` after `event_index`, oldest first."""
        indices = self._indices_by_type[event_type]
        return (
            self._get_recorded_event(indices[position])
            for position in range(bisect.bisect_right(indices, event_index), len(indices))
        )

    def find_last_event_index(self, event_type: type[Event], event_index: int) -> int | None:
        """Return the index of the last event of `event_type` at or before `event_index`, or None."""
        position = bisect.bisect_right(self._indices_by_type[event_type], event_index)
        return self._indices_by_type[event_type][position - 1] if position else None

    def find_last_event[E: Event](
        self, event_type: type[E], event_index: int | None = None
    ) -> RecordedEvent[E] | None:
        """Return the last event of `event_type` at or before `event_index` (default: the end), or None."""
        return next(
            self.iter_events_before(event_type, len(self) if event_index is None else event_index), None
        )

    def load_event_with_images(self, event_index: int) -> Event:
        """Return the event at `event_index` with its image data restored."""
        event = self.get_event(event_index)
        if isinstance(event, ModelImageAttached):
            return dataclasses.replace(
                event, data=next(self._iter_image_data(file_format.MODEL_IMAGES_TOPIC, event_index), b"")
            )
        if isinstance(event, PoseCardRendered) and (
            jpeg := next(self._iter_image_data(file_format.CARD_TOPIC, event_index), None)
        ):
            return PoseCardRendered(
                dataclasses.replace(
                    event.card, image=self._chunk_reader.decode_record(codecs.decode_jpeg, jpeg)
                )
            )
        return file_format.replace_event_frames(
            event, self._load_frame_images(event_index, file_format.get_event_frames(event))
        )

    def load_frames_at(self, event_index: int, time_s: float) -> tuple[RgbdFrame, ...]:
        """Return each camera's latest frame at or before `time_s` from the event at `event_index`."""
        latest_frames = {
            frame.camera: frame
            for frame in file_format.get_event_frames(self.get_event(event_index))
            if frame.time_s <= time_s
        }
        return self._load_frame_images(event_index, latest_frames.values())

    def load_events_until_decision(self, decision_number: int) -> list[TimestampedEvent]:
        """Return all events, with images, up to and including the snapshot of `decision_number`.

        Video frames and robot samples are excluded. Raises `InputError` if there is no such decision.
        """
        snapshot_indices = {
            record.event.decision_number: record.index for record in self.iter_events(SnapshotCaptured)
        }
        if decision_number not in snapshot_indices:
            available_text = (
                f"decisions {min(snapshot_indices)} to {max(snapshot_indices)}"
                if snapshot_indices
                else "no decisions"
            )
            raise InputError(f"{self.path}: there is no decision {decision_number}; it has {available_text}.")
        return [
            TimestampedEvent(self.get_event_time(event_index), self.load_event_with_images(event_index))
            for event_index in range(snapshot_indices[decision_number] + 1)
        ]

    # Access by time.

    def iter_robot_samples(
        self, from_s: float = 0.0, manipulator: str = ""
    ) -> Iterator[tuple[float, RobotStateSampled]]:
        """Yield the time in seconds and the value of each sample at or after `from_s`.

        The default `manipulator` is the first.
        """
        manipulator = manipulator or self.manipulator_names[0]
        for message in self._chunk_reader.iter_messages(
            file_format.get_sample_topic(manipulator), file_format.to_nanoseconds(from_s)
        ):
            yield message.time_ns / 1e9, self._decode_sample(message, manipulator)

    def find_robot_samples(self, time_s: float) -> dict[str, RobotStateSampled]:
        """Return the latest sample at or before `time_s`, else the first, of each manipulator with any."""
        time_ns = file_format.to_nanoseconds(time_s)
        return {
            name: self._decode_sample(message, name)
            for name in self.manipulator_names
            if (message := self._chunk_reader.find_message_at(file_format.get_sample_topic(name), time_ns))
        }

    def find_robot_sample(self, time_s: float, manipulator: str = "") -> RobotStateSampled | None:
        """Return the entry of `find_robot_samples` for `manipulator`, by default the first, or None."""
        return self.find_robot_samples(time_s).get(manipulator or self.manipulator_names[0])

    def _decode_sample(self, message: McapMessage, manipulator: str) -> RobotStateSampled:
        sample = self._chunk_reader.decode_record(from_json, RobotStateSampled, message.data)
        if sample.manipulator != manipulator:
            raise InputError(
                f"{self.path}: a robot sample is malformed: manipulator must be {manipulator!r}, "
                f"got {sample.manipulator[:80]!r}."
            )
        if sample.arm.q.shape != (joint_count := self._joint_counts[manipulator],):
            raise InputError(
                f"{self.path}: a robot sample is malformed: q must have {joint_count} angles, "
                f"got shape {sample.arm.q.shape}."
            )
        return sample

    def _build_event_index(self) -> None:
        types_by_topic = {
            file_format.get_event_topic(event_type): event_type
            for event_type in file_format.load_event_types().values()
            if event_type not in file_format.TIME_INDEXED_EVENT_TYPES
            and self._chunk_reader.get_chunk_offsets(file_format.get_event_topic(event_type))
        }
        chunk_topics = heapq.merge(
            *(
                zip(self._chunk_reader.get_chunk_offsets(topic), itertools.repeat(topic))
                for topic in types_by_topic
            )
        )
        for chunk_offset, group in itertools.groupby(chunk_topics, lambda chunk_topic: chunk_topic[0]):
            index_entries = [
                (message.sequence_number, message.time_ns, topic)
                for _, topic in group
                for message in self._chunk_reader.read_chunk_messages(chunk_offset, topic)
            ]
            for sequence_number, time_ns, topic in sorted(index_entries):
                self._indices_by_type[types_by_topic[topic]].append(len(self._event_types))
                self._event_types.append(types_by_topic[topic])
                self._times_ns.append(time_ns)
                self._chunk_offsets.append(chunk_offset)
                self._sequence_numbers.append(sequence_number)

    def _get_recorded_event(self, event_index: int) -> RecordedEvent[Any]:
        return RecordedEvent(event_index, self.get_event_time(event_index), self.get_event(event_index))

    def _read_event(self, event_index: int) -> Event:
        event_type = self._event_types[event_index]
        for message in self._chunk_reader.read_chunk_messages(
            self._chunk_offsets[event_index], file_format.get_event_topic(event_type)
        ):
            if message.sequence_number == self._sequence_numbers[event_index]:
                return self._chunk_reader.decode_record(from_json, event_type, message.data)
        raise InputError(f"{self.path}: the file changed while it was open.")

    def _load_frame_images(
        self, event_index: int, requested_frames: Container[RgbdFrame]
    ) -> tuple[RgbdFrame, ...]:
        get_image_iterator = functools.cache(
            lambda camera, stream_name: self._iter_image_data(
                file_format.get_camera_topic(camera, stream_name), event_index
            )
        )
        frames = []
        for frame in file_format.get_event_frames(self.get_event(event_index)):
            jpeg, png = (
                next(get_image_iterator(frame.camera, stream_name), None)
                for stream_name in ("color", "depth")
            )
            # The last images of an interrupted episode may be missing.
            if frame in requested_frames and jpeg and png:
                color = self._chunk_reader.decode_record(codecs.decode_jpeg, jpeg)
                depth = self._chunk_reader.decode_record(codecs.decode_depth, png)
                frames.append(dataclasses.replace(frame, color=color, depth=depth))
        return tuple(frames)

    def _iter_image_data(self, topic: str, event_index: int) -> Iterator[bytes]:
        sequence_number = self._sequence_numbers[event_index]
        for message in self._chunk_reader.iter_messages(topic, self._times_ns[event_index]):
            if message.sequence_number > sequence_number:
                return
            if message.sequence_number == sequence_number:
                yield self._chunk_reader.decode_record(foxglove.extract_image_data, message.data)

"""Records the events of an event bus to an MCAP file on background threads."""

import contextlib
import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from backend.common.errors import InputError
from backend.common.serialization import to_json
from backend.devices.sensor_data import RgbdFrame
from backend.episodes import file_format, foxglove, storage
from backend.episodes.analysis.summary import create_thumbnail, summarize_episode
from backend.episodes.message_encoding import (
    PendingMessage,
    VideoMessageEncoder,
    encode_point_cloud,
    encode_pose_card,
    encode_rgbd_frame,
    encode_robot_pose,
)
from backend.episodes.message_writer import MessageWriter
from backend.episodes.reader import EpisodeReader
from backend.episodes.robot_description import format_urdf
from backend.episodes.ros_messages import build_string_message, build_wrench_message
from backend.events.bus import Event, TimestampedEvent
from backend.events.conversation import ModelImageAttached
from backend.events.robot import (
    ApprovalDecided,
    EpisodeStarted,
    NoticePosted,
    ObservationCaptured,
    PoseCardRendered,
    ProposalShown,
    RobotStateSampled,
    VideoFrameCaptured,
)
from backend.robot.model import RobotModel

FLUSH_INTERVAL_S = 0.25  # wall time; limits data loss in a crash
MAX_CHUNK_DURATION_S = 0.4  # episode time; limits data loss in a truncated file
MAX_FRAMES_BEHIND = 3  # a lagging encoder drops older video frames, but never observations
MAX_QUEUED_FRAMES = 48  # limits memory use if the encoder stalls
_POSE_PERIOD_S = 0.099
_LARGE_MESSAGE_BYTES = 32_000
_MAX_PAUSE_S = 0.15
_RESUME_DELAY_S = 0.005
_MAX_BACKLOG_FOR_PAUSE = 8  # queued items; above this, pause requests are ignored


class EpisodeRecorder:
    """A non-blocking `EventBus` subscriber with one writer thread and one image encoder thread.

    `clock_offset_ns` is Unix time minus the time of a real-time cell, and 0 for a stepped clock.
    """

    def __init__(self, directory: Path, episode_id: str, clock_offset_ns: int = 0) -> None:
        self.path, self._file = storage.create_episode_file(directory, episode_id)
        self._mcap_writer = MessageWriter(self._file, clock_offset_ns)
        self._write_queue: queue.SimpleQueue[
            TimestampedEvent | list[PendingMessage] | Future[None] | None
        ] = queue.SimpleQueue()
        self._encoder_pool = ThreadPoolExecutor(1, "recorder encoder")
        self._video_queue_slots = threading.Semaphore(MAX_QUEUED_FRAMES)
        self._video_frame_counts = Counter[str]()
        self._video_encoder = VideoMessageEncoder()
        self._robot: RobotModel | None = None
        self._event_count = 0
        self._time_s = 0.0
        self._last_pose_times_s: dict[str, float] = {}  # by manipulator
        self._paused_until_s = 0.0
        self._unflushed_since: tuple[float, float] | None = None  # (wall time, episode time)
        self._has_space_for_video = True
        self._write_error: BaseException | None = None
        self._is_closed = False
        self._close_lock = threading.Lock()  # keeps a sync from waiting on a stopped writer thread
        self._writer_thread = threading.Thread(target=self._run_writer_loop, name="recorder", daemon=True)
        self._writer_thread.start()

    def __call__(self, entry: TimestampedEvent) -> None:
        if self._is_closed or not entry.event.is_recorded:
            return
        if not isinstance(entry.event, VideoFrameCaptured) or self._video_queue_slots.acquire(blocking=False):
            self._write_queue.put(entry)

    @contextlib.contextmanager
    def pause_writing(self) -> Iterator[None]:
        """Pause writing for up to `_MAX_PAUSE_S` to free the GIL and CPU for latency-sensitive work."""
        if self._write_queue.qsize() <= _MAX_BACKLOG_FOR_PAUSE:
            self._paused_until_s = time.monotonic() + _MAX_PAUSE_S
        try:
            yield
        finally:
            self._paused_until_s = min(self._paused_until_s, time.monotonic() + _RESUME_DELAY_S)

    def sync_to_disk(self) -> None:
        """Block until all events so far are on disk, or raise `OSError`. Images follow within a second."""
        with self._close_lock:
            if not self._is_closed:
                self._drain_queue()
        self._raise_write_error()

    def close(self) -> None:
        """Write the summary and close the file. Raises `OSError` if any write failed."""
        with self._close_lock:
            if self._is_closed:
                return
            self._is_closed = True
        self._drain_queue(should_fsync=False)
        self._encoder_pool.shutdown()
        self._video_encoder.close()
        self._write_queue.put(None)
        self._writer_thread.join()
        with self._file:
            self._raise_write_error()
            self._mcap_writer.flush()
            try:
                self._write_summary()
            finally:
                self._mcap_writer.finish()
                self._file.flush()
                os.fsync(self._file.fileno())

    def _drain_queue(self, should_fsync: bool = True) -> None:
        flush_future: Future[None] = Future()
        self._write_queue.put(flush_future)
        flush_future.result()
        if should_fsync:
            os.fsync(self._file.fileno())

    def _raise_write_error(self) -> None:
        if self._write_error is not None:
            raise OSError(f"{self.path} cannot be written: {self._write_error}") from self._write_error

    def _write_summary(self) -> None:
        try:
            episode = EpisodeReader(self.path)
        except InputError:
            return  # closed before the episode started
        with episode:
            self._mcap_writer.add_metadata(
                file_format.SUMMARY_METADATA_NAME, {"json": to_json(summarize_episode(episode)).decode()}
            )
            if thumbnail_jpeg := create_thumbnail(episode):
                time_ns = self._mcap_writer.to_log_time(self._time_s)
                self._mcap_writer.add_attachment(
                    time_ns, time_ns, file_format.THUMBNAIL_ATTACHMENT_NAME, "image/jpeg", thumbnail_jpeg
                )

    # Writer thread.

    def _run_writer_loop(self) -> None:
        while True:
            timeout_s = self._unflushed_since and max(
                0.0, self._unflushed_since[0] + FLUSH_INTERVAL_S - time.monotonic()
            )
            try:
                item = self._write_queue.get(timeout=timeout_s)
            except queue.Empty:
                item = []
            if item is None:
                return
            while time.monotonic() < self._paused_until_s:
                time.sleep(_RESUME_DELAY_S)
            try:
                if self._write_error is None:
                    self._handle_queue_item(item)
            except Exception as error:  # noqa: BLE001 - re-raised by the next sync, which blocks motion
                self._write_error = error
                self._unflushed_since = None
            if isinstance(item, Future):
                item.set_result(None)

    def _handle_queue_item(self, item: TimestampedEvent | list[PendingMessage] | Future[None]) -> None:
        if isinstance(item, TimestampedEvent):
            self._time_s = max(self._time_s, item.time_s)
            if self._unflushed_since and self._time_s - self._unflushed_since[1] >= MAX_CHUNK_DURATION_S:
                self._flush_chunk()
            self._write_event(self._time_s, item.event)
        elif isinstance(item, list):
            for message in item:
                self._write_message(message)
        is_flush_due = (
            self._unflushed_since and time.monotonic() - self._unflushed_since[0] >= FLUSH_INTERVAL_S
        )
        if is_flush_due or isinstance(item, Future):
            self._flush_chunk()

    def _write_event(self, time_s: float, event: Event) -> None:
        if isinstance(event, VideoFrameCaptured):
            self._video_frame_counts[event.frame.camera] += 1
            self._submit_encoding(
                self._encode_video_frame,
                time_s,
                event.frame,
                self._video_frame_counts[event.frame.camera],
                time.monotonic(),
            )
        elif isinstance(event, RobotStateSampled):
            self._write_robot_sample(time_s, event)
        else:
            self._write_numbered_event(time_s, event)

    def _write_robot_sample(self, time_s: float, sample: RobotStateSampled) -> None:
        name = sample.manipulator
        self._write_message(PendingMessage(file_format.get_sample_topic(name), time_s, sample))
        time_ns = self._mcap_writer.to_log_time(time_s)
        wrench_message = build_wrench_message(time_ns, foxglove.BASE_FRAME, sample.arm.wrench)
        wrench_topic = file_format.get_manipulator_topic(name, "wrench")
        self._write_message(PendingMessage(wrench_topic, time_s, wrench_message))
        if self._robot and time_s - self._last_pose_times_s.get(name, -1.0) >= _POSE_PERIOD_S:
            self._last_pose_times_s[name] = time_s
            for message in encode_robot_pose(time_s, self._robot.cell_robots[name], sample):
                self._write_message(message)

    def _write_numbered_event(self, time_s: float, event: Event) -> None:
        sequence_number = self._event_count
        self._event_count += 1
        if isinstance(event, ModelImageAttached):
            image_message = foxglove.build_image_message(
                time_s, event.id, event.data, event.media_type.removeprefix("image/")
            )
            self._write_message(
                PendingMessage(file_format.MODEL_IMAGES_TOPIC, time_s, image_message, sequence_number)
            )
        try:
            self._write_message(
                PendingMessage(
                    file_format.get_event_topic(type(event)),
                    time_s,
                    file_format.strip_event_images(event),
                    sequence_number,
                )
            )
        except ValueError as error:
            if isinstance(event, EpisodeStarted | ProposalShown | ApprovalDecided):
                raise
            # A serialization error, such as invalid Unicode, must not abort the rest of the recording.
            error_notice = NoticePosted("error", f"A {event.stored_name} could not be recorded: {error!a}")
            self._write_message(
                PendingMessage(
                    file_format.get_event_topic(NoticePosted), time_s, error_notice, sequence_number
                )
            )
        for frame in file_format.get_event_frames(event):
            self._submit_encoding(encode_rgbd_frame, time_s, frame, sequence_number)
            if isinstance(event, ObservationCaptured):
                self._submit_encoding(encode_point_cloud, time_s, frame)
        if isinstance(event, EpisodeStarted):
            self._robot = event.build_robot()
            self._flush_chunk()
            for name, robot in self._robot.cell_robots.items():
                topic = file_format.get_manipulator_topic(name, "robot_description")
                self._write_message(PendingMessage(topic, time_s, build_string_message(format_urdf(robot))))
        elif isinstance(event, PoseCardRendered):
            self._submit_encoding(encode_pose_card, time_s, event.card, sequence_number)
        elif isinstance(event, ProposalShown):
            self._write_message(
                PendingMessage(
                    "/proposal",
                    time_s,
                    foxglove.build_pose_message(time_s, event.proposal.request.T_base_tcp),
                )
            )

    def _write_message(self, message: PendingMessage) -> None:
        data = self._mcap_writer.serialize_payload(message.payload)
        # Write a large message to its own chunk, so that adjacent messages stay fast to read.
        is_large = len(data) > _LARGE_MESSAGE_BYTES and not message.topic.endswith("/video")
        if is_large:
            self._flush_chunk()
        self._mcap_writer.write_message(message, data)
        self._unflushed_since = self._unflushed_since or (time.monotonic(), self._time_s)
        if is_large:
            self._flush_chunk()

    def _flush_chunk(self) -> None:
        if self._unflushed_since is None:
            return
        self._unflushed_since = None
        self._mcap_writer.flush()
        had_space_for_video = self._has_space_for_video
        self._has_space_for_video = (
            storage.get_free_bytes(self.path.parent) >= storage.MIN_FREE_BYTES_FOR_VIDEO
        )
        if had_space_for_video and not self._has_space_for_video:
            self._write_numbered_event(
                self._time_s, NoticePosted("warning", "The disk is nearly full, so video stopped.")
            )

    def _submit_encoding(self, encode: Callable[..., list[PendingMessage]], *arguments: Any) -> None:
        def enqueue_result(future: Future[list[PendingMessage]]) -> None:
            if error := future.exception():
                self._write_error = error
            else:
                self._write_queue.put(future.result())

        self._encoder_pool.submit(encode, *arguments).add_done_callback(enqueue_result)

    # Encoder thread.

    def _encode_video_frame(
        self, time_s: float, frame: RgbdFrame, frame_number: int, enqueued_at_s: float
    ) -> list[PendingMessage]:
        self._video_queue_slots.release()
        is_behind = self._video_frame_counts[frame.camera] - frame_number >= MAX_FRAMES_BEHIND
        # A stepped simulation emits frames in bursts, so a backlog alone does not mean that the encoder lags.
        if not self._has_space_for_video or (
            is_behind and time.monotonic() - enqueued_at_s > FLUSH_INTERVAL_S
        ):
            return []
        return self._video_encoder.encode_frame(time_s, frame, self._robot.cell if self._robot else None)

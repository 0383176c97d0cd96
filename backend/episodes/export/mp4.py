"""Export of an episode as an MP4 video, with the cameras tiled above a status caption."""

import math
from collections.abc import Iterable
from typing import IO, Any

import av
import cv2
import numpy as np

from backend.common.errors import InputError
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.episodes import codecs
from backend.episodes.export.summary_text import sanitize_text
from backend.episodes.playback_timeline import PlaybackTimeline, format_playback_position
from backend.episodes.reader import EpisodeMoment, EpisodeReader
from backend.events import robot as events

_CAPTION_HEIGHT_PX = 40
_MAX_COLUMNS = 3
_FONT_SIZE_PX = 17
_BACKGROUND_GRAY = 16

RgbColor = tuple[int, int, int]
_TEXT_COLOR = (228, 231, 238)
_MUTED_COLOR = (143, 152, 169)
_SUCCESS_COLOR = (69, 207, 143)
_WARNING_COLOR = (247, 184, 68)
_ERROR_COLOR = (255, 107, 107)


def compute_frame_positions(from_s: float, to_s: float) -> list[float]:
    """Return the playback position in seconds of each video frame from `from_s` to `to_s` inclusive."""
    return [*np.arange(from_s, to_s, 1 / codecs.VIDEO_FPS).tolist(), to_s]


def write_mp4(
    episode: EpisodeReader, file: IO[bytes], positions_s: Iterable[float], tile_width: int = 640
) -> None:
    """Write one video frame for each playback position in `positions_s` to `file`.

    `tile_width` is the width of each camera image in pixels. Raises `InputError` if `episode` has no video.
    """
    timeline = PlaybackTimeline(episode)
    cameras = episode.video_cameras
    if not cameras:
        raise InputError(f"{episode.path}: this episode has no video.")
    # Encoding time is proportional to the pixel count, so choose the grid with the least background.
    row_count = math.ceil(len(cameras) / _MAX_COLUMNS)
    column_count = math.ceil(len(cameras) / row_count)
    aspect_ratios = (camera.height / camera.width for camera in episode.started_event.cell.cameras.values())
    tile_height = 2 * math.ceil(tile_width * min(1, max(aspect_ratios, default=1)) / 2)
    canvas = np.full(
        (row_count * tile_height + _CAPTION_HEIGHT_PX, column_count * tile_width, 3),
        _BACKGROUND_GRAY,
        np.uint8,
    )
    drawn_frames: dict[str, RgbdFrame] = {}
    with av.open(file, "w", format="mp4") as container:
        video_stream: Any = container.add_stream(
            "libx264", codecs.VIDEO_FPS, {"preset": "superfast", "crf": "24"}
        )
        video_stream.cctx.height, video_stream.cctx.width = canvas.shape[:2]
        video_stream.cctx.pix_fmt = "yuv420p"
        for position_s in positions_s:
            moment = timeline.get_moment_at(position_s)
            canvas[-_CAPTION_HEIGHT_PX:] = _BACKGROUND_GRAY
            for camera_index, camera in enumerate(cameras):
                top = camera_index // column_count * tile_height
                left = camera_index % column_count * tile_width
                frame = episode.decode_video_frame(camera, moment.time_s)
                if frame and frame is not drawn_frames.get(camera):
                    drawn_frames[camera] = frame
                    _draw_letterboxed(frame.color, canvas[top : top + tile_height, left : left + tile_width])
            _draw_caption(canvas, episode, moment, position_s)
            yuv_planes: Array = cv2.cvtColor(canvas, cv2.COLOR_RGB2YUV_I420)
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(yuv_planes, format="yuv420p")))
        container.mux(video_stream.encode(None))


def _draw_letterboxed(color: Array, tile: Array) -> None:
    scale = min(tile.shape[0] / color.shape[0], tile.shape[1] / color.shape[1])
    height, width = (max(1, int(side * scale)) for side in color.shape[:2])
    top = (tile.shape[0] - height) // 2
    left = (tile.shape[1] - width) // 2
    tile[top : top + height, left : left + width] = cv2.resize(color, (width, height))


def _draw_caption(canvas: Array, episode: EpisodeReader, moment: EpisodeMoment, position_s: float) -> None:
    caption_area = canvas[-_CAPTION_HEIGHT_PX:]
    readings = [
        f"{name[:12]} {math.hypot(*sample.arm.force_n):.1f} N    {sample.gripper.width_m * 1000:.0f} mm"
        for name, sample in episode.find_robot_samples(moment.time_s).items()
    ]
    font = cv2.FontFace("sans")
    readings_left_px = caption_area.shape[1] - (220 if episode.manipulator_names[0] else 160)
    status_text, color = _get_status_caption(episode, moment.event_index)
    cv2.putText(caption_area, sanitize_text(status_text[:300]), (84, 26), color, font, _FONT_SIZE_PX)
    caption_area[:, readings_left_px - 10 :] = _BACKGROUND_GRAY
    cv2.putText(
        caption_area, format_playback_position(position_s), (12, 26), _MUTED_COLOR, font, _FONT_SIZE_PX
    )
    for index, text in enumerate(readings):
        position_px = readings_left_px, 26 + 17 * index - 9 * (len(readings) - 1)
        cv2.putText(caption_area, text.strip(), position_px, _MUTED_COLOR, font, _FONT_SIZE_PX)


def _get_status_caption(episode: EpisodeReader, event_index: int) -> tuple[str, RgbColor]:
    event_types = (
        events.ApprovalRequested,
        events.MotionStarted,
        events.MotionFinished,
        events.StopLatched,
        events.EpisodeEnded,
    )
    approval_request = episode.find_last_event(events.ApprovalRequested, event_index)
    prefix = f"Decision {approval_request.event.decision_number}: " if approval_request else ""
    match episode.get_event(
        max(episode.find_last_event_index(event_type, event_index) or 0 for event_type in event_types)
    ):
        case events.ApprovalRequested():
            return prefix + "waiting for approval", _WARNING_COLOR
        case events.MotionStarted(segment_name=segment_name):
            return prefix + segment_name, _TEXT_COLOR
        case events.MotionFinished(execution_result) if execution_result.refusal:
            return prefix + execution_result.refusal.cause, _ERROR_COLOR
        case events.MotionFinished(execution_result):
            return (
                f"{prefix}{execution_result.primitive_name} done. {execution_result.evidence}",
                _SUCCESS_COLOR,
            )
        case events.StopLatched(refusal):
            return f"Stopped. {refusal.cause}", _ERROR_COLOR
        case events.EpisodeEnded(outcome, task_result):
            caption = f"{outcome.capitalize()}. {task_result.detail if task_result else ''}"
            return caption, _SUCCESS_COLOR if outcome == "success" else _ERROR_COLOR
    return episode.started_event.instruction, _TEXT_COLOR

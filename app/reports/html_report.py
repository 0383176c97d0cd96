"""Renders an episode as a self-contained HTML file without scripts. Jinja escapes all text."""

import base64
import io
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from backend.common.html_templates import load_html_template
from backend.common.serialization import Array
from backend.episodes import codecs
from backend.episodes.analysis.decisions import (
    EpisodeDecision,
    extract_decisions,
    find_execution_result,
    find_observation,
    find_pose_card,
)
from backend.episodes.analysis.diagnosis import DiagnosisFinding, diagnose_episode
from backend.episodes.analysis.summary import load_summary_dict
from backend.episodes.export import mp4
from backend.episodes.export.pose_edits import build_pose_edit_records
from backend.episodes.export.summary_text import build_summary_rows
from backend.episodes.playback_timeline import PlaybackTimeline, format_playback_position
from backend.episodes.reader import EpisodeReader
from widgets.state.episode_overview import build_episode_overview, populate_history
from widgets.state.timeline_history import TimelineHistory
from widgets.state.transcript import format_execution_result

MAX_VIDEO_DURATION_S = 180.0
MAX_IMAGE_COUNT = 150  # Applies separately to pose cards and to model input images.
_PLOT_WIDTH_PX = 1000
_PLOT_HEIGHT_PX = 60
_PLOTTED_SIGNALS = (("Force", "N", 5.0), ("Gripper width", "mm", 80.0), ("Tracking error", "mm", 1.0))


@dataclass(frozen=True)
class _SvgPlot:
    """Title, range label and SVG polyline points of one signal plot."""

    title: str
    range_label: str
    points: str


def render_html_report(
    episode: EpisodeReader, track_progress: Callable[[list[float]], Iterable[float]] = iter
) -> str:
    """Render `episode` as HTML. `track_progress` wraps the iteration over video frame positions."""
    timeline = PlaybackTimeline(episode)
    episode_summary = load_summary_dict(episode.path)
    diagnosis = diagnose_episode(episode, episode_summary["operator_verdict"] == "failure")
    transcript = build_episode_overview(episode, timeline)[0]
    history = TimelineHistory()
    deque(populate_history(history, episode, timeline), maxlen=0)
    focus_s = (
        timeline.get_event_position(diagnosis.primary_finding.event_index)
        if diagnosis.primary_finding
        else 0.0
    )
    video_start_s = max(
        0.0, min(focus_s - MAX_VIDEO_DURATION_S * 0.75, timeline.duration_s - MAX_VIDEO_DURATION_S)
    )
    video_end_s = min(timeline.duration_s, video_start_s + MAX_VIDEO_DURATION_S)
    video_buffer = io.BytesIO()
    if episode.video_cameras:
        mp4.write_mp4(
            episode,
            video_buffer,
            track_progress(mp4.compute_frame_positions(video_start_s, video_end_s)),
            tile_width=480,
        )

    episode_decisions = extract_decisions(episode)
    nearest_decisions = sorted(
        episode_decisions,
        key=lambda decision: abs(timeline.get_event_position(decision.request_index) - focus_s),
    )
    nearest_entries = sorted(transcript.entries, key=lambda entry: abs(entry.time_s - focus_s))
    image_ids = [
        image_id for entry in nearest_entries for image_id in entry.image_ids if image_id in transcript.images
    ]
    images = (transcript.images[image_id] for image_id in image_ids[:MAX_IMAGE_COUNT])
    return load_html_template("episode.html").render(
        summary=episode_summary,
        summary_rows=[
            (label, text)
            for label, text in build_summary_rows(episode_summary)
            if label not in ("Outcome", "Cause", "Instruction", "Episode")
        ],
        diagnosis=diagnosis,
        failure_image_urls=_encode_failure_images(episode, diagnosis.primary_finding),
        video_url=_encode_data_url("video/mp4", video_buffer.getvalue()) if episode.video_cameras else None,
        video_span_s=(video_start_s, video_end_s) if timeline.duration_s > MAX_VIDEO_DURATION_S else None,
        history=history,
        plots=[
            plot
            for name in episode.manipulator_names
            for plot in _build_plots(name, history.get_signals(name), timeline.duration_s)
        ],
        decisions=episode_decisions,
        card_urls={
            decision.number: _encode_card_url(episode, decision)
            for decision in nearest_decisions[:MAX_IMAGE_COUNT]
        },
        pose_edits=build_pose_edit_records(episode),
        transcript_entries=transcript.entries,
        image_urls={image.id: _encode_data_url(image.media_type, image.data) for image in images},
        timeline=timeline,
        format_position=format_playback_position,
        compute_percent=lambda position_s: round(
            100 * min(1.0, position_s / max(timeline.duration_s, 1e-9)), 2
        ),
        find_execution_result=lambda decision: find_execution_result(episode, decision),
        format_execution_result=format_execution_result,
    )


def _encode_data_url(media_type: str, data: bytes) -> str:
    # `media_type` comes from an untrusted file, and an SVG image can contain a script.
    is_allowed_type = media_type in ("image/png", "image/jpeg", "image/webp", "video/mp4")
    return f"data:{media_type if is_allowed_type else 'image/jpeg'};base64,{base64.b64encode(data).decode()}"


def _encode_jpeg_url(color_image: Array) -> str:
    return _encode_data_url("image/jpeg", codecs.encode_jpeg(color_image))


def _encode_card_url(episode: EpisodeReader, decision: EpisodeDecision) -> str | None:
    card = find_pose_card(episode, decision)
    return _encode_jpeg_url(card.image) if card else None


def _encode_failure_images(episode: EpisodeReader, finding: DiagnosisFinding | None) -> dict[str, str]:
    """Return each camera's latest image at the time of `finding`, as a data URL."""
    if finding is None:
        return {}
    video_frames = (
        episode.decode_video_frame(camera, episode.get_event_time(finding.event_index))
        for camera in episode.video_cameras
    )
    observation = find_observation(episode, finding.event_index)
    frames = sorted(
        filter(None, (*video_frames, *(observation.frames if observation else ()))),
        key=lambda camera_frame: camera_frame.time_s,
    )
    latest_frames = {frame.camera: frame for frame in frames}
    return {camera: _encode_jpeg_url(latest_frames[camera].color) for camera in sorted(latest_frames)}


def _build_plots(manipulator: str, signals: Array, duration_s: float) -> list[_SvgPlot]:
    samples = signals[:, : 1 + len(_PLOTTED_SIGNALS)]
    samples = samples[np.isfinite(samples).all(axis=1)]
    if len(samples) < 2:
        return []
    x = samples[:, 0] / max(duration_s, 1e-9) * _PLOT_WIDTH_PX
    plots = []
    for values, (title, unit, min_axis_limit) in zip(samples[:, 1:].T, _PLOTTED_SIGNALS, strict=True):
        axis_limit = max(min_axis_limit, float(values.max()))
        y = (_PLOT_HEIGHT_PX - 2) - values / axis_limit * (_PLOT_HEIGHT_PX - 4)
        points = " ".join(f"{x_px:.1f},{y_px:.1f}" for x_px, y_px in zip(x, y, strict=True))
        plots.append(
            _SvgPlot(
                f"{manipulator}: {title}" if manipulator else title, f"0 to {axis_limit:.3g} {unit}", points
            )
        )
    return plots

"""Asks a model whether a recorded trial succeeded, from its first and last images and a rubric."""

import json
from concurrent.futures import Future
from pathlib import Path
from typing import Literal

import cv2
from pydantic import Field

from agents.runtime.single_call import request_tool_call
from agents.settings import AgentSettings
from agents.tools.base import AgentTool
from agents.tools.images import encode_image
from agents.tools.manual import load_prompt
from agents.tools.pixels import ImageConvention
from agents.tools.result import ToolImage
from backend.common.errors import InputError
from backend.devices.sensor_data import RgbdFrame
from backend.domain.model_verdict import ModelVerdict
from backend.episodes.analysis.decisions import is_captured_after
from backend.episodes.notes import add_note
from backend.episodes.reader import EpisodeReader
from backend.events.robot import MotionStarted, ObservationCaptured


class VerdictTool(AgentTool):
    """Record your verdict on the trial."""

    name = "verdict"
    roles = frozenset()
    reason: str = Field(description="what the images show for each criterion")
    outcome: Literal["success", "failure", "unclear"] = Field(
        description="unclear if the images cannot decide"
    )


def record_model_verdict(
    episode_path: Path, rubric: str, settings: AgentSettings, abort_signal: Future[None] | None = None
) -> ModelVerdict:
    """Ask the verifier's model about an episode, and add its verdict to the episode's notes.

    The model sees neither the agent's claim nor its conversation. Raises `InputError` on failure.
    """
    with EpisodeReader(episode_path) as episode:
        instruction = episode.started_event.instruction
        event_indices = episode.get_event_indices(ObservationCaptured)
        last_motion = episode.find_last_event(MotionStarted)
        has_final_images = bool(event_indices) and (
            last_motion is None or is_captured_after(episode, event_indices[-1], last_motion.index)
        )
        if episode.ended_event is None or not has_final_images:
            raise InputError(f"{episode_path.name} has no images from after its last motion.")
        frames_by_moment = {
            "before": _load_frames(episode, event_indices[0]),
            "after": _load_frames(episode, event_indices[-1]),
        }

    def build_content(convention: ImageConvention) -> list[str | ToolImage]:
        images = [
            _encode_frame(frame, moment, convention)
            for moment, frames in frames_by_moment.items()
            for frame in frames
        ]
        return [*images, json.dumps({"instruction": instruction, "rubric": rubric}, ensure_ascii=False)]

    call = request_tool_call(
        settings, "verifier", VerdictTool, load_prompt("verifier"), build_content, abort_signal
    )
    verdict = ModelVerdict(
        model=settings.resolve_endpoint("verifier").model,
        outcome=call.outcome,
        reason=call.reason,
        rubric=rubric,
    )
    add_note(episode_path, verdict.format_text(), model_verdict=verdict)
    return verdict


def _load_frames(episode: EpisodeReader, event_index: int) -> tuple[RgbdFrame, ...]:
    event = episode.load_event_with_images(event_index)
    assert isinstance(event, ObservationCaptured)
    return event.observation.frames


def _encode_frame(frame: RgbdFrame, moment: str, convention: ImageConvention) -> ToolImage:
    image_size = convention.compute_image_size((frame.color.shape[1], frame.color.shape[0]))
    rgb = cv2.resize(frame.color, image_size, interpolation=cv2.INTER_AREA)
    return encode_image(rgb, f"{moment} the trial, {frame.mount} camera {frame.camera}")

"""The topics, metadata and attachments of an episode file.

Increment `FORMAT_VERSION` for any change that older readers would misinterpret.
"""

import dataclasses
import importlib
import pkgutil

import numpy as np

import backend.events
from backend.devices.sensor_data import RgbdFrame
from backend.events.bus import Event
from backend.events.conversation import ModelImageAttached
from backend.events.robot import (
    ObservationCaptured,
    PoseCardRendered,
    RobotStateSampled,
    StopLatched,
    VideoFrameCaptured,
)

FORMAT_VERSION = 4  # 2 adds the clock offset, 3 other arms and grippers, and 4 named manipulators
MAX_CHUNK_BYTES = 256 * 2**20

HEADER_METADATA_NAME = "posedeck"  # first record after the header: {"format_version": …}
CLOCK_OFFSET_KEY = "clock_offset_ns"
SUMMARY_METADATA_NAME = "posedeck.summary"  # {"json": …}; lets the catalog skip the messages
THUMBNAIL_ATTACHMENT_NAME = "thumbnail.jpg"

EVENT_TOPIC_PREFIX = "/posedeck/"
MODEL_IMAGES_TOPIC = "/model/images"
CARD_TOPIC = "/card"

# These events are indexed by time. All others are numbered from 0 in the MCAP `sequence` field.
TIME_INDEXED_EVENT_TYPES = (RobotStateSampled, VideoFrameCaptured)

_EMPTY_IMAGE = np.zeros(0, np.uint8)


def build_header_metadata(clock_offset_ns: int) -> dict[str, str]:
    """Return the header of a file whose log times are the cell's time plus `clock_offset_ns`."""
    return {"format_version": str(FORMAT_VERSION), CLOCK_OFFSET_KEY: str(clock_offset_ns)}


def get_event_topic(event_type: type[Event]) -> str:
    """Return the MCAP topic of `event_type`."""
    return EVENT_TOPIC_PREFIX + event_type.stored_name


def get_sample_topic(manipulator: str) -> str:
    """Return the topic that stores the robot samples of `manipulator`."""
    return get_event_topic(RobotStateSampled) + (manipulator and f"/{manipulator}")


def get_manipulator_topic(manipulator: str, stream_name: str) -> str:
    """Return the viewers' topic of a manipulator's "joint_states", "wrench" or "robot_description"."""
    return (manipulator and f"/manipulators/{manipulator}") + f"/{stream_name}"


def get_video_metadata_topic(camera: str) -> str:
    """Return the topic that stores the pose, joint positions and intrinsics of each video frame."""
    return f"{get_event_topic(VideoFrameCaptured)}/{camera}"


def get_camera_topic(camera: str, stream_name: str) -> str:
    """Return the topic of a camera stream: "video", "color", "depth", "points" or "calibration"."""
    return f"/cameras/{camera}/{stream_name}"


def load_event_types() -> dict[str, type[Event]]:
    """Import all event modules and return the registered event types by name."""
    for module in pkgutil.iter_modules(backend.events.__path__):
        importlib.import_module(f"backend.events.{module.name}")
    return Event.types_by_name


def to_nanoseconds(time_s: float) -> int:
    """Convert `time_s` to an MCAP timestamp in nanoseconds, clamped at zero."""
    return max(0, round(time_s * 1e9))


def get_event_frames(event: Event) -> tuple[RgbdFrame, ...]:
    """Return the RGB-D frames in `event`, or an empty tuple if it has none."""
    match event:
        case ObservationCaptured(observation):
            return observation.frames
        case StopLatched(frames=frames):
            return frames
    return ()


def replace_event_frames(event: Event, frames: tuple[RgbdFrame, ...]) -> Event:
    """Return a copy of `event` with frames substituted, or event itself if its type has no frames."""
    match event:
        case ObservationCaptured(observation):
            return ObservationCaptured(dataclasses.replace(observation, frames=frames))
        case StopLatched():
            return dataclasses.replace(event, frames=frames)
    return event


def strip_frame_images(frame: RgbdFrame) -> RgbdFrame:
    """Return a copy of `frame` with empty color and depth images."""
    return dataclasses.replace(frame, color=_EMPTY_IMAGE, depth=_EMPTY_IMAGE)


def strip_event_images(event: Event) -> Event:
    """Return `event` without image data, as it is serialized to JSON.

    The images are written to Foxglove channels with the sequence number of the event.
    """
    if isinstance(event, ModelImageAttached):
        return dataclasses.replace(event, data=b"")
    if isinstance(event, PoseCardRendered):
        return PoseCardRendered(dataclasses.replace(event.card, image=_EMPTY_IMAGE))
    return replace_event_frames(event, tuple(strip_frame_images(frame) for frame in get_event_frames(event)))

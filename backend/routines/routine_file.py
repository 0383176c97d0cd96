"""Reads and writes single routines, and takes one from a recorded episode."""

from pathlib import Path

from pydantic import ValidationError

from backend.common.errors import InputError
from backend.common.files import read_text
from backend.common.serialization import from_json
from backend.common.validation_messages import format_validation_error
from backend.teaching.routine import MAX_DESCRIPTION_CHARS, MAX_NAME_CHARS, Routine, replace_fields

MAX_FILE_BYTES = 8_000_000


def load_routine(path: Path) -> Routine:
    """Load a routine file. Raise `InputError` if it is unreadable, too large or invalid."""
    try:
        return from_json(Routine, read_text(path, MAX_FILE_BYTES))
    except ValidationError as error:
        raise InputError(
            f"{path}: not a routine file of version 1 or 2: {format_validation_error(error)}"
        ) from error


def load_episode_routine(path: Path) -> Routine:
    """Build a routine from the completed motions of an episode, named after its instruction."""
    # Deferred: these import the compiled kernels.
    from backend.episodes.reader import EpisodeReader
    from backend.events import robot as events
    from backend.routines.builder import build_routine
    from backend.routines.demonstration import RECORDED_EVENT_TYPES, DemonstrationLog
    from backend.teaching.taught_pose import compute_hardware_fingerprint

    with EpisodeReader(path) as episode:
        started_event = episode.started_event
        log = DemonstrationLog(episode.robot)
        for index in episode.get_event_indices(*RECORDED_EVENT_TYPES):
            has_images = episode.get_event_type(index) is events.ObservationCaptured
            log.handle_event(
                episode.load_event_with_images(index) if has_images else episode.get_event(index)
            )
    if log.other_manipulator:
        raise InputError(f"{path}: this episode moves both arms, and a routine moves one.")
    try:
        routine = build_routine(log)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    instruction = " ".join(started_event.instruction.split())
    return replace_fields(
        routine,
        name=instruction.rstrip(".")[:MAX_NAME_CHARS] or started_event.episode_id[:MAX_NAME_CHARS],
        description=instruction[:MAX_DESCRIPTION_CHARS],
        fingerprint=compute_hardware_fingerprint(log.robot, started_event.calibration_text),
    )

"""Command and event for a pose card at the resolution of the screen."""

import zlib

from backend.common.serialization import Array, value_type
from backend.domain.proposal import PoseCard
from backend.events.bus import Event
from backend.events.commands import OperatorCommand


def compute_card_checksum(card: PoseCard) -> int:
    """Identify the image of `card` across processes. A routine's preview reuses the ids of proposals."""
    return zlib.crc32(card.image.tobytes())


@value_type
class EnlargeCardCommand(OperatorCommand):
    """Render a pose card again, with more pixels. It delays no other command."""

    card_checksum: int
    size_px: tuple[int, int]  # width and height


@value_type
class CardEnlarged(Event):
    """The answer to an `EnlargeCardCommand`. Agents and recordings keep the original image."""

    is_recorded = False
    card_checksum: int
    image: Array  # (H, W, 3) RGB

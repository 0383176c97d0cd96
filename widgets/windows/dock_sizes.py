"""The default sizes of the docks."""

from collections.abc import Container

_MIN_NUDGE_WIDTH_PX = 400
_MIN_CARD_HEIGHT_PX = 250


def compute_dock_sizes(
    width: int, height: int, dock_names: Container[str]
) -> tuple[dict[str, int], dict[str, int]]:
    """Return the widths and the heights in pixels, by name, if the docks `dock_names` share an area.

    The pose card and the camera images then fill their docks at their aspect ratios.
    """
    conversation_width = round(width * 0.235) * ("conversation" in dock_names)
    nudge_width = max(_MIN_NUDGE_WIDTH_PX, round(width * 0.2)) * ("nudge" in dock_names)
    candidates_width = round(width * 0.15)
    timeline_height = 90 * ("timeline" in dock_names)
    card_width = width - conversation_width - candidates_width - nudge_width
    lower_height = min(max(round(card_width / 2.4) + 32, _MIN_CARD_HEIGHT_PX), round(height * 0.42))
    upper_height = height - lower_height - timeline_height
    cameras_width = max(340, round((upper_height - 28) * (8 / 9 if conversation_width else 4 / 3)))
    # On a low screen, the views are larger with the first camera beside the others than above them.
    if conversation_width and (row_width := 2 * (upper_height - 28)) <= (width - conversation_width) * 0.55:
        cameras_width = max(cameras_width, row_width)
    widths = {
        "cameras": cameras_width,
        "scene": width - conversation_width - cameras_width,
        "conversation": conversation_width,
    }
    widths |= {"candidates": candidates_width, "card": card_width, "nudge": nudge_width}
    widths |= {"timeline": round(width * 0.64), "plots": round(width * 0.36)}
    heights = {"cameras": upper_height, "card": lower_height, "timeline": timeline_height}
    return widths, heights

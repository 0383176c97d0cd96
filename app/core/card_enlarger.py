"""Renders pose cards at the resolution of the operator's screen, beside the command thread."""

import queue
import threading
from collections.abc import Callable

from backend.events.card_image import CardEnlarged, EnlargeCardCommand


class CardEnlarger:
    """A daemon thread that answers the latest `EnlargeCardCommand` through `send_event`."""

    def __init__(self, send_event: Callable[[CardEnlarged], None]) -> None:
        self._send_event = send_event
        self._command_queue: queue.SimpleQueue[EnlargeCardCommand] = queue.SimpleQueue()
        self.enqueue_command = self._command_queue.put
        threading.Thread(target=self._answer_commands, name="card-enlarger", daemon=True).start()

    def _answer_commands(self) -> None:
        while command := self._command_queue.get():
            if not self._command_queue.empty():
                continue
            from backend.cards.renderer import render_enlarged_image

            if (image := render_enlarged_image(command.card_checksum, command.size_px)) is not None:
                self._send_event(CardEnlarged(command.card_checksum, image))

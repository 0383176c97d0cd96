"""Wire format between Posedeck and its rclpy child processes. Both ends use this module.

A message is two little-endian 32-bit lengths, a JSON object with the key "kind", and a binary payload.
"""

import json
import socket
import struct
import threading
from typing import Any, NamedTuple

_LENGTHS = struct.Struct("<II")


class ChannelMessage(NamedTuple):
    """One received message. `payload` holds bulk data, such as pixels."""

    kind: str
    fields: dict[str, Any]
    payload: bytes


class NodeChannel:
    """One end of a connected stream socket. Any thread may send, and one thread may receive."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._send_lock = threading.Lock()

    def send_message(self, kind: str, payload: bytes | memoryview = b"", /, **fields: Any) -> None:
        """Send one message. Arrays in `fields` become lists. Raise `OSError` if the peer has closed."""
        header = json.dumps({**fields, "kind": kind}, default=lambda array: array.tolist()).encode()
        with self._send_lock:
            self._connection.sendall(_LENGTHS.pack(len(header), memoryview(payload).nbytes) + header)
            if payload:
                self._connection.sendall(payload)

    def receive_message(self) -> ChannelMessage:
        """Wait for the next message. Raise `EOFError` if the connection has closed."""
        header_size, payload_size = _LENGTHS.unpack(self._receive_bytes(_LENGTHS.size))
        fields = json.loads(self._receive_bytes(header_size))
        return ChannelMessage(fields.pop("kind"), fields, self._receive_bytes(payload_size))

    def _receive_bytes(self, size: int) -> bytes:
        received = b""
        while len(received) < size:
            try:
                chunk = self._connection.recv(size - len(received), socket.MSG_WAITALL)
            except ConnectionError as error:
                raise EOFError from error
            if not chunk:
                raise EOFError
            received += chunk
        return received

"""Length-prefixed pickle transport between the GUI process and the core process."""

import pickle
import socket
import struct
from typing import Any

_LENGTH_HEADER = struct.Struct("Q")


class MessageChannel:
    """One endpoint of a bidirectional message channel.

    A `multiprocessing` pipe would read a pose card in many chunks and reacquire the GIL after each.
    """

    def __init__(self, connected_socket: socket.socket) -> None:
        self._socket = connected_socket

    @classmethod
    def create_pair(cls) -> tuple[MessageChannel, MessageChannel]:
        """Create two connected endpoints."""
        local_socket, remote_socket = socket.socketpair()
        return cls(local_socket), cls(remote_socket)

    def send_message(self, message: object) -> None:
        """Pickle and send `message`. Not thread-safe."""
        payload = pickle.dumps(message, 5)
        self._socket.sendall(_LENGTH_HEADER.pack(len(payload)) + payload)

    def receive_message(self) -> Any:
        """Block until a message arrives. Raise `EOFError` if the peer has closed the channel."""
        return pickle.loads(self._read_bytes(_LENGTH_HEADER.unpack(self._read_bytes(_LENGTH_HEADER.size))[0]))

    def close(self) -> None:
        """Close this endpoint's socket."""
        self._socket.close()

    def _read_bytes(self, byte_count: int) -> bytes:
        data = b""
        while len(data) < byte_count:  # A signal can interrupt MSG_WAITALL.
            if not (chunk := self._socket.recv(byte_count - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += chunk
        return data

"""Client for the tools of a running Posedeck.

Uses only the standard library of Python 3.10, so that it can be copied into a workspace. Example:

    with Robot() as robot:
        print(robot.call("look")["objects"])
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import socket
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SOCKET_NAME = "tools.sock"
_MAX_CACHED_IMAGES = 200


class NotServingError(OSError):
    """No Posedeck process is serving tools, or the connection was closed."""


class RefusedError(Exception):
    """A refused call. `result` is the full tool result, with "receipt" if the robot moved."""

    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result
        self.code: str = result["refused"]["code"]
        super().__init__(f"{self.code}: {result['refused']['cause']} {result['refused']['next']}".strip())


def socket_dir() -> Path:
    """Return the socket directory, creating it with access for the current user only."""
    # MCP clients and cron unset XDG_RUNTIME_DIR, but must resolve the same directory.
    default_runtime_directory = Path(f"/run/user/{os.getuid()}")
    runtime_directory = os.environ.get("XDG_RUNTIME_DIR") or (
        default_runtime_directory if default_runtime_directory.is_dir() else "/tmp"
    )
    directory = Path(runtime_directory) / f"posedeck-{os.getuid()}"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory_stat = directory.lstat()
    if (
        not stat.S_ISDIR(directory_stat.st_mode)
        or directory_stat.st_uid != os.getuid()
        or directory_stat.st_mode & 0o077
    ):
        raise PermissionError(
            f"{directory} must be a directory that you own, with mode 0700. Remove it, and try again."
        )
    return directory


@contextlib.contextmanager
def address(name: str) -> Iterator[str]:
    """Yield a path to the socket `name` that fits the 107-byte limit of Unix socket addresses."""
    directory_fd = os.open(socket_dir(), os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory_fd}/{name}"
    finally:
        os.close(directory_fd)


class Robot:
    """A connection to the tool server. Closing it cancels its motion and ends its envelope.

    Images are saved in the directory `images`. With `one_shot`, an envelope remains valid for later
    one-shot calls.
    """

    def __init__(
        self, images: Path | None = None, timeout_s: float | None = None, one_shot: bool = False
    ) -> None:
        self._image_directory = images
        self._is_one_shot = one_shot
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(timeout_s)
        try:
            with address(SOCKET_NAME) as path:
                self._socket.connect(path)
        except (FileNotFoundError, ConnectionRefusedError) as error:
            self._socket.close()
            raise NotServingError(
                "No Posedeck is serving tools. Start `posedeck serve`, or choose Serve outside agents "
                "in the console."
            ) from error
        self._response_reader = self._socket.makefile("rb")

    def call(self, tool: str, **arguments: Any) -> dict[str, Any]:
        """Call `tool` and return its result, with "images" as captions and file paths.

        A motion blocks until it is approved and finished. Raises `RefusedError`.
        """
        result = self.save_images(self.exchange({"tool": tool, "arguments": arguments}))
        if "refused" in result:
            raise RefusedError(result)
        return result

    def exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        """Send `request` as one line of JSON and return the parsed response."""
        try:
            self._socket.sendall(json.dumps(request | {"one_shot": self._is_one_shot}).encode() + b"\n")
            line = self._response_reader.readline()
        except TimeoutError:
            self.close()
            raise TimeoutError("The call exceeded timeout_s, so it is canceled and the arm stops.") from None
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            raise NotServingError("The connection to Posedeck closed before it answered.")
        return json.loads(line)

    def save_images(self, answer: dict[str, Any]) -> dict[str, Any]:
        """Write the images in `answer` to files, and return its result with their paths."""
        if not answer["images"]:
            return answer["result"]
        directory = (self._image_directory or socket_dir() / "images").absolute()
        directory.mkdir(parents=True, exist_ok=True)
        saved_images = []
        for image in answer["images"]:
            path = directory / f"{time.time_ns()}.{image['media_type'].removeprefix('image/')}"
            path.write_bytes(base64.b64decode(image["data"]))
            saved_images.append({"caption": image["caption"], "path": str(path)})
        if self._image_directory is None:  # The default directory is usually on tmpfs, so limit its size.
            for expired_path in sorted(directory.iterdir())[:-_MAX_CACHED_IMAGES]:
                expired_path.unlink(missing_ok=True)
        return answer["result"] | {"images": saved_images}

    def close(self) -> None:
        """Close the connection and abort any blocked call. Thread-safe."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._response_reader.close()
        self._socket.close()

    def __enter__(self) -> Robot:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

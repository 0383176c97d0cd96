"""Starts the core process and communicates with it from the GUI process."""

import contextlib
import multiprocessing
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from app.ipc.launch_options import LaunchOptions
from app.ipc.message_channel import MessageChannel
from hardware.ipc.scheduling import raise_scheduling_priority

if TYPE_CHECKING:
    from backend.devices.sensor_data import RgbdFrame
    from backend.events.bus import TimestampedEvent
    from backend.events.commands import OperatorCommand
    from hardware.ipc.camera_process import SharedMemoryCamera

# Runs the CLI in a subprocess, for CPU-bound work that would block the GUI process for seconds.
# The -P flag excludes the working directory from sys.path, as the `posedeck` script does.
# It gives up the scheduling priority that it inherits from the console.
POSEDECK_COMMAND = [
    sys.executable,
    "-P",
    "-c",
    "from hardware.ipc.scheduling import lower_scheduling_priority; lower_scheduling_priority(); "
    "from app.cli import main; main()",
]

_QUIT_TIMEOUT_S = 15.0


def _run_core_process(channel: MessageChannel, launch_options: LaunchOptions) -> None:
    from app.core.core_process import run_core_process

    # The device processes inherit the priority.
    with contextlib.nullcontext() if launch_options.is_offline else raise_scheduling_priority():
        run_core_process(channel, launch_options)


class CoreClient:
    """Client that spawns the core process. Incoming messages are buffered until `start_reader`."""

    def __init__(self, launch_options: LaunchOptions) -> None:
        spawn_context = multiprocessing.get_context("spawn")
        self._channel, child_channel = MessageChannel.create_pair()
        self._process = spawn_context.Process(
            target=_run_core_process, args=(child_channel, launch_options), name="core"
        )
        self._process.start()
        child_channel.close()
        self.cameras: dict[str, SharedMemoryCamera] = {}
        self._send_lock = threading.Lock()
        self._is_closing = False
        self._reader_thread: threading.Thread | None = None

    def start_reader(self, on_entry: Callable[[TimestampedEvent], None]) -> None:
        """Start a reader thread that calls `on_entry` for each event from the core."""
        self._reader_thread = threading.Thread(
            target=self._receive_messages, args=(on_entry,), name="core client", daemon=True
        )
        self._reader_thread.start()

    def send_command(self, command: OperatorCommand) -> None:
        """Send `command` to the core. Thread-safe; does nothing if the core has exited."""
        with self._send_lock, contextlib.suppress(OSError):  # The reader thread reports a dead core.
            self._channel.send_message(command)

    def get_latest_frames(self) -> dict[str, RgbdFrame]:
        """Read each camera's latest frame from shared memory."""
        latest_frames = {
            camera_name: camera.get_latest_frame() for camera_name, camera in self.cameras.items()
        }
        return {camera_name: frame for camera_name, frame in latest_frames.items() if frame is not None}

    def close(self) -> None:
        """Ask the core process to quit, and kill it if it has not exited within the timeout."""
        self._is_closing = True
        self.cameras = {}
        if self._reader_thread:
            from backend.events.commands import QuitApplicationCommand

            self.send_command(QuitApplicationCommand())
        else:  # The window failed to open, possibly while importing the commands module.
            self._channel.close()
        self._process.join(_QUIT_TIMEOUT_S)
        self._process.kill()
        self._process.join()
        if self._reader_thread:
            self._reader_thread.join()
        self._channel.close()

    def _receive_messages(self, on_entry: Callable[[TimestampedEvent], None]) -> None:
        from backend.events.bus import TimestampedEvent
        from backend.events.robot import CoreExited

        time_s = 0.0
        with contextlib.suppress(EOFError, OSError):
            while True:
                message = self._channel.receive_message()
                if self._is_closing:
                    continue
                if isinstance(message, TimestampedEvent):
                    time_s = message.time_s
                    on_entry(message)
                else:
                    self.cameras = message
        if not self._is_closing:
            on_entry(TimestampedEvent(time_s, CoreExited()))

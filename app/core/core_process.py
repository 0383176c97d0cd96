"""Main loop of the core process, which serves one GUI window over a message channel."""

import contextlib
import functools
import queue
import signal
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from agents.providers.registry import check_agents
from app.core.card_enlarger import CardEnlarger
from app.gc_tuning import reduce_gc_frequency
from app.ipc.launch_options import LaunchOptions
from app.ipc.message_channel import MessageChannel
from app.logging_config import configure_logging
from backend.common.errors import DeviceError, InputError
from backend.common.progress import cancel_operations, redirect_progress
from backend.episodes.file_format import strip_frame_images
from backend.events import commands
from backend.events.bus import Event, TimestampedEvent
from backend.events.campaign import StartTrialCommand
from backend.events.card_image import EnlargeCardCommand
from backend.events.progress import CancelOperationCommand, ProgressChanged
from backend.events.robot import (
    CellOpened,
    NoticePosted,
    ObjectsListed,
    ObservationCaptured,
    RobotStateSampled,
    SnapshotCaptured,
    StatusChanged,
    StopLatched,
    VideoFrameCaptured,
)
from backend.events.routine import RunRoutineCommand
from hardware.ipc.scheduling import request_realtime_priority
from hardware.registry import open_devices

if TYPE_CHECKING:
    from app.core.application_core import ApplicationCore

_URGENT_COMMAND_TYPES = (
    commands.SendHeartbeatCommand,
    commands.StopMotionCommand,
    commands.JogArmCommand,
    commands.OpenGripperCommand,
)
_COMMAND_TYPES_DROPPED_ON_STOP = (
    commands.ReleaseStopCommand,
    commands.ApproveProposalCommand,
    commands.ActivateGripperCommand,
    commands.RunEpisodeCommand,
    commands.ForkEpisodeCommand,
    commands.ControlAgentCommand,
    RunRoutineCommand,
    StartTrialCommand,
)
_MAX_BACKLOG_SIZE = 100


class EventSender:
    """Event listener that sends to the GUI from its own thread, so that a hung GUI cannot block the core."""

    def __init__(self, channel: MessageChannel, has_live_cameras: bool) -> None:
        self._channel = channel
        self._has_live_cameras = has_live_cameras
        self._time_s = 0.0  # of the latest entry
        self._message_queue: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._sender_thread = threading.Thread(target=self._send_messages, name="event-sender", daemon=True)
        self._sender_thread.start()
        self.enqueue_message = self._message_queue.put

    def __call__(self, entry: TimestampedEvent) -> None:
        self._time_s = entry.time_s
        match entry.event:
            case VideoFrameCaptured() | SnapshotCaptured():
                pass
            case RobotStateSampled() if self._message_queue.qsize() > _MAX_BACKLOG_SIZE:
                pass
            case _:
                self.enqueue_message(replace(entry, event=self._strip_images(entry.event)))

    def send_event(self, event: Event) -> None:
        """Send an `event` that only the GUI needs, and that is on no event bus."""
        self.enqueue_message(TimestampedEvent(self._time_s, event))

    def _strip_images(self, event: Event) -> Event:
        """Remove image data that the GUI never draws. The masks of 30 objects can take 100 MB."""
        match event:
            case StopLatched():
                return replace(event, frames=())
            case ObjectsListed():
                return ObjectsListed(tuple(replace(selection, masks={}) for selection in event.selections))
            case ObservationCaptured(observation) if self._has_live_cameras:
                return ObservationCaptured(
                    replace(observation, frames=tuple(map(strip_frame_images, observation.frames)))
                )
        return event

    def _send_messages(self) -> None:
        with contextlib.suppress(OSError):  # The GUI has exited; `CommandReceiver` handles that.
            while (message := self._message_queue.get()) is not None:
                self._channel.send_message(message)

    def close(self) -> None:
        """Flush the queue and end the sender thread, waiting at most 2 s."""
        self.enqueue_message(None)
        self._sender_thread.join(timeout=2)


class CommandReceiver:
    """Receiver of GUI commands. Urgent ones run on the reader thread; the others are queued in order."""

    def __init__(self, channel: MessageChannel, enlarge_card: Callable[[EnlargeCardCommand], None]) -> None:
        self._channel = channel
        self._enlarge_card = enlarge_card
        self._pending_commands: list[commands.OperatorCommand] = []
        self._queue_condition = threading.Condition()
        self.quit_event = threading.Event()
        self.on_urgent_command: Callable[[commands.OperatorCommand], None] = self._enqueue_early_stop
        threading.Thread(target=self._receive_commands, name="command-receiver", daemon=True).start()

    def _enqueue_early_stop(self, command: commands.OperatorCommand) -> None:
        if isinstance(command, commands.StopMotionCommand):
            self._enqueue_command(command)

    def _receive_commands(self) -> None:
        request_realtime_priority()
        with contextlib.suppress(EOFError, OSError):
            while not isinstance(command := self._channel.receive_message(), commands.QuitApplicationCommand):
                self.dispatch_command(command)
        self.request_quit()

    def dispatch_command(self, command: commands.OperatorCommand) -> None:
        """Handle `command` immediately if it is urgent, otherwise enqueue it."""
        if isinstance(command, commands.StopMotionCommand):
            with self._queue_condition:  # A command queued before a stop must not resume motion after it.
                self._pending_commands = [
                    pending_command
                    for pending_command in self._pending_commands
                    if not isinstance(pending_command, _COMMAND_TYPES_DROPPED_ON_STOP)
                ]
        if isinstance(command, _URGENT_COMMAND_TYPES):
            self.on_urgent_command(command)
        elif isinstance(command, EnlargeCardCommand):
            self._enlarge_card(command)
        elif not isinstance(command, CancelOperationCommand):
            self._enqueue_command(command)
        if isinstance(command, CancelOperationCommand | commands.StopMotionCommand):
            cancel_operations()

    def request_quit(self) -> None:
        """Halt the core, discard pending commands and make `process_commands` return."""
        self.on_urgent_command(commands.QuitApplicationCommand())
        self.quit_event.set()
        cancel_operations()
        with self._queue_condition:
            self._pending_commands = [commands.QuitApplicationCommand()]
            self._queue_condition.notify()

    def _enqueue_command(self, command: commands.OperatorCommand) -> None:
        with self._queue_condition:
            last_command = self._pending_commands[-1] if self._pending_commands else None
            if (
                isinstance(last_command, commands.EditProposalCommand)
                and last_command.is_preview
                and isinstance(command, commands.EditProposalCommand)
            ):
                self._pending_commands.pop()  # The new edit supersedes the drag preview.
            self._pending_commands.append(command)
            self._queue_condition.notify()

    def process_commands(self, handle_command: Callable[[commands.OperatorCommand], None]) -> None:
        """Pass queued commands to `handle_command` until a quit command arrives."""
        while True:
            with self._queue_condition:
                self._queue_condition.wait_for(lambda: self._pending_commands)
                command = self._pending_commands.pop(0)
            if isinstance(command, commands.QuitApplicationCommand):
                return
            handle_command(command)


def run_core_process(channel: MessageChannel, launch_options: LaunchOptions) -> None:
    """Open the source in `launch_options`, and handle commands from `channel` until the GUI quits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The GUI process handles Ctrl-C and shuts this one down.
    reduce_gc_frequency()
    configure_logging()
    event_sender = EventSender(channel, has_live_cameras=not launch_options.is_offline)
    command_receiver = CommandReceiver(channel, CardEnlarger(event_sender.send_event).enqueue_command)
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=command_receiver.request_quit).start())
    try:
        with redirect_progress(lambda progress: event_sender.send_event(ProgressChanged(progress))):
            if not launch_options.is_offline:
                _serve_cell(launch_options, command_receiver, event_sender)
            elif _compile_kernels(command_receiver):
                from app.core.offline_core import open_offline_core

                command_receiver.process_commands(
                    open_offline_core(launch_options, event_sender, event_sender.enqueue_message)
                )
    except (InputError, DeviceError, OSError) as error:
        event_sender(TimestampedEvent(0.0, NoticePosted("error", str(error))))
    finally:
        event_sender.close()


def _compile_kernels(command_receiver: CommandReceiver) -> bool:
    """Compile the kernels that the disk cache lacks. Return False if the window has closed meanwhile."""
    from app.core.kernel_compiler import compile_missing_kernels

    compile_missing_kernels(cancel_event=command_receiver.quit_event)
    return not command_receiver.quit_event.is_set()


def _serve_cell(
    launch_options: LaunchOptions, command_receiver: CommandReceiver, event_sender: EventSender
) -> None:
    from hardware.sim.tasks.definitions import load_task_instructions

    cell = launch_options.load_cell()
    with contextlib.ExitStack() as stack:
        devices = open_devices(cell, is_realtime=True)
        stack.callback(devices.close)
        agents = check_agents(has_simulator=not cell.is_real)
        tasks = {} if cell.is_real else load_task_instructions()
        opened_event = replace(
            CellOpened.from_robot(devices.build_robot(cell)),
            tasks=tasks,
            agents=agents.labels,
            agent_problems=agents.problems,
        )
        event_sender(TimestampedEvent(devices.clock.get_time(), opened_event))
        event_sender.enqueue_message(dict(devices.cameras))
        # Defer the slow imports until the GUI can display the cameras.
        if not _compile_kernels(command_receiver):
            return
        from app.core.application_core import ApplicationCore
        from app.core.jit_warmup import warm_up_kernels
        from app.ipc.stop_socket import serve_stop_socket

        core = ApplicationCore(cell, devices, "ask", is_attended=True)
        stack.callback(core.close)
        stack.enter_context(serve_stop_socket(command_receiver.dispatch_command))
        command_receiver.on_urgent_command = functools.partial(_handle_startup_command, core)
        startup_listener = functools.partial(_forward_startup_event, event_sender=event_sender)
        core.event_bus.subscribe(startup_listener)
        core.start_monitoring(send_heartbeat=False)
        core.enable_shape_storage()
        if tasks:
            core.handle_command(
                commands.LoadTaskCommand(launch_options.task or next(iter(tasks)), launch_options.seed)
            )
        elif launch_options.task:
            core.event_bus.emit(
                NoticePosted("warning", "A real cell has no tasks, so --task is unused. Type an instruction.")
            )

        def run_warm_up() -> None:
            with core.job_runner.report_errors():
                warm_up_kernels(core.proposal_service, preloads_sdks=True)

        # JIT compilation cannot be interrupted, so it runs on a daemon thread that shutdown does not join.
        warm_up_thread = threading.Thread(target=run_warm_up, name="warm-up", daemon=True)
        warm_up_thread.start()
        while warm_up_thread.is_alive() and not core.supervisor.is_shut_down:
            warm_up_thread.join(0.05)
        command_receiver.on_urgent_command = functools.partial(_handle_urgent_command, core)
        core.event_bus.replace_listener(startup_listener, event_sender, lambda: core.supervisor.status)
        command_receiver.process_commands(core.handle_command)


def _forward_startup_event(entry: TimestampedEvent, event_sender: EventSender) -> None:
    """Forward all but status events: the first status signals to the GUI that the core is ready."""
    if not isinstance(entry.event, StatusChanged):
        event_sender(entry)


def _handle_startup_command(core: ApplicationCore, command: commands.OperatorCommand) -> None:
    """Discard heartbeats, whose gaps during JIT compilation are no stalls to report: nothing can move yet."""
    if not isinstance(command, commands.SendHeartbeatCommand):
        _handle_urgent_command(core, command)


def _handle_urgent_command(core: ApplicationCore, command: commands.OperatorCommand) -> None:
    if isinstance(command, commands.QuitApplicationCommand):
        core.request_shutdown()
    else:
        core.handle_command(command)

"""Runs a headless core with the terminal as the operator's interface."""

import contextlib
import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from app.cli_options import print_result
from app.logging_config import configure_logging
from app.terminal.operator_io import INPUT_HELP, EventPrinter, parse_operator_command, print_message
from backend.common.errors import InputError, RefusedError
from backend.config.cell import CellConfig
from backend.events import robot as events
from backend.events.robot import ApprovalMode

if TYPE_CHECKING:
    from app.core.application_core import ApplicationCore


def _has_foreground_terminal() -> bool:
    """Return whether stdin is a terminal that this process can read.

    Reading would suspend a background job, which then could not respond to `posedeck stop`.
    """
    if sys.stdin is None or not sys.stdin.isatty():
        return False
    with contextlib.suppress(OSError):  # Job control applies only to the controlling terminal.
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return True


def _resolve_approval_mode(cell: CellConfig, requested_mode: str | None) -> ApprovalMode:
    """Return `requested_mode`, by default "auto" in simulation and "ask" on a real cell.

    Raises `InputError` if an operator is required and there is no terminal.
    """
    approval_mode = cast(ApprovalMode, requested_mode or ("ask" if cell.is_real else "auto"))
    if (approval_mode != "auto" or cell.is_real) and not _has_foreground_terminal():
        error_subject = "A real cell" if cell.is_real else f"--approve {approval_mode}"
        raise InputError(f"{error_subject} requires an operator, but there is no terminal on stdin.")
    if cell.is_real:
        print_message(
            "REAL robot. Ctrl-C is no substitute for the hardware stop, and closing fingers may finish."
        )
        if approval_mode == "auto":
            click.confirm("Auto mode moves the real arm without asking. Go on?", abort=True, err=True)
    return approval_mode


@contextlib.contextmanager
def open_terminal_core(
    cell: CellConfig, requested_mode: str | None, is_serving: bool = False
) -> Iterator[ApplicationCore]:
    """Yield a headless core. With `is_serving`, it reads operator input in every approval mode."""
    approval_mode = _resolve_approval_mode(cell, requested_mode)
    configure_logging()

    from app.core.application_core import open_core
    from app.core.kernel_compiler import compile_missing_kernels

    compile_missing_kernels()
    with open_core(
        cell,
        approval_mode,
        is_attended=cell.is_real or approval_mode != "auto" or (is_serving and _has_foreground_terminal()),
    ) as core:
        if cell.is_real:
            warm_up_core(core)
            offer_gripper_activation(core)
        yield core


def offer_gripper_activation(core: ApplicationCore) -> None:
    """Activate each gripper that needs it, if the operator agrees. The cell is armed only meanwhile."""
    supervisor = core.supervisor
    for name in core.proposal_service.cell_services:
        question = (
            f"The {f'{name} gripper'.lstrip()} is not activated. "
            "Its fingers must close and open fully. Activate it now?"
        )
        if not (supervisor.get_robot_state(name)[1].needs_activation and click.confirm(question, err=True)):
            continue
        supervisor.set_armed(True)
        try:
            supervisor.activate_gripper(name)
        except RefusedError as error:
            print_message(str(error.refusal))
        finally:
            supervisor.set_armed(False)


def warm_up_core(core: ApplicationCore) -> None:
    """Load the JIT kernels now. Otherwise the intrusion monitor would be compiled during a motion."""
    from app.core.jit_warmup import warm_up_kernels

    unsubscribe = core.event_bus.subscribe(EventPrinter())
    with core.job_runner.report_errors():
        warm_up_kernels(core.proposal_service)
    unsubscribe()


def print_episode_summary(end_event: events.EpisodeEnded, as_json: bool) -> int:
    """Print the summary of a finished episode from its file, and return the exit status."""
    from backend.episodes.analysis.summary import load_summary_dict
    from backend.episodes.export.summary_text import format_summary

    episode_summary = load_summary_dict(Path(str(end_event.path)))
    print_result(as_json, format_summary(episode_summary), **episode_summary)
    is_success = end_event.outcome == "success" or (end_event.outcome == "unjudged" and not end_event.error)
    return 0 if is_success else 1


@contextlib.contextmanager
def attach_terminal(core: ApplicationCore, on_interrupt: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Print events, handle signals and `posedeck stop`, and read operator input if the core is attended."""
    from app.ipc.stop_socket import serve_stop_socket

    def handle_interrupt(*_: object) -> None:
        def halt_core() -> None:
            core.request_shutdown()
            on_interrupt()

        threading.Thread(target=halt_core).start()  # The interrupted thread may hold any lock.

    event_printer = EventPrinter()
    done_event = threading.Event()
    with contextlib.ExitStack() as stack:
        stack.callback(core.event_bus.subscribe(event_printer))
        stack.enter_context(serve_stop_socket(core.handle_command))
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, signal_number, signal.signal(signal_number, handle_interrupt))
        if core.episode_manager.is_attended:
            core.job_runner.start_job(
                "terminal", lambda: _read_operator_input(core, event_printer, done_event, handle_interrupt)
            )
            stack.callback(done_event.set)
        if not core.supervisor.is_armed:
            print_message("The cell is disarmed: nothing moves until you type arm.")
        yield


def _read_operator_input(
    core: ApplicationCore,
    event_printer: EventPrinter,
    done_event: threading.Event,
    on_eof: Callable[[], None],
) -> None:
    while not done_event.is_set():
        if not select.select([sys.stdin], [], [], 0.05)[0]:
            continue
        line = ""
        with contextlib.suppress(OSError):  # The terminal was closed.
            line = os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
        if not line:
            return on_eof()
        if command := parse_operator_command(line, event_printer.prompted_proposal_id):
            core.handle_command(command)
        elif line.strip():
            print_message(INPUT_HELP)

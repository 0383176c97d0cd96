"""The order in which the core process handles the window's commands."""

from types import SimpleNamespace

import pytest

from app.core.core_process import CommandReceiver
from backend.common.progress import track_operation
from backend.events.card_image import EnlargeCardCommand
from backend.events.commands import QuitApplicationCommand, StopMotionCommand
from backend.events.progress import CancelOperationCommand
from backend.events.routine import RunRoutineCommand, SaveRoutineCommand


def test_stop_drops_a_queued_routine_run_and_keeps_a_queued_save(monkeypatch):
    monkeypatch.setattr(CommandReceiver, "_receive_commands", lambda _: None)
    receiver = CommandReceiver(SimpleNamespace(), enlarge_card=print)
    for command in (SaveRoutineCommand(), RunRoutineCommand(), StopMotionCommand(), QuitApplicationCommand()):
        receiver.dispatch_command(command)
    handled_commands = []
    receiver.process_commands(handled_commands.append)
    assert list(map(type, handled_commands)) == [SaveRoutineCommand, StopMotionCommand]


@pytest.mark.parametrize("command", [CancelOperationCommand(), StopMotionCommand()])
def test_cancel_and_stop_cancel_running_operation_without_command_thread(monkeypatch, command):
    monkeypatch.setattr(CommandReceiver, "_receive_commands", lambda _: None)
    enlarge_commands = []
    receiver = CommandReceiver(SimpleNamespace(), enlarge_commands.append)
    with track_operation("Loading…") as operation:
        receiver.dispatch_command(EnlargeCardCommand(1, (2016, 840)))
        assert len(enlarge_commands) == 1
        assert not operation.is_cancelled
        receiver.dispatch_command(command)
        assert operation.is_cancelled

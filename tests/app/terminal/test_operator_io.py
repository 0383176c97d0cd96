import pytest

from app.terminal.operator_io import parse_operator_command
from backend.events.commands import RejectProposalCommand


@pytest.mark.parametrize("line", ["", "yy", "y please", "x+", "x+1e9", "x+nan", "ok"])
def test_parse_operator_command_unrecognized_line_returns_none(line):
    assert parse_operator_command(line, "p1") is None


def test_parse_operator_command_rejection_preserves_reason():
    command = parse_operator_command("N Too near the Mug", "p1")
    assert isinstance(command, RejectProposalCommand)
    assert (command.proposal_id, command.reason) == ("p1", "Too near the Mug")

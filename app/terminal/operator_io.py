"""Prints events to the terminal, and parses the operator's input into commands."""

import contextlib
import re
import sys
import termios
from dataclasses import replace

import click

from backend.common.geometry import Nudge
from backend.events import commands
from backend.events import robot as events
from backend.events.bus import TimestampedEvent
from backend.events.conversation import AgentMessageSent, AgentResultReported, AgentStateChanged

INPUT_HELP = (
    "y approves; n [reason] rejects; x+5 z-2 yaw+10 nudges (mm, °).\n"
    "  Also: say TEXT, stop, resume, continue, retract, recover, arm, disarm, activate."
)
_NUDGE_AXES = ("x", "y", "z", "roll", "pitch", "yaw")
_NUDGE_PATTERN = re.compile(rf"({'|'.join(_NUDGE_AXES)})([+-]\d+(?:\.\d+)?)")
_KEYWORD_COMMANDS: dict[str, commands.OperatorCommand] = {
    "arm": commands.SetArmedCommand(True),
    "disarm": commands.SetArmedCommand(False),
    "activate": commands.ActivateGripperCommand(),
    "stop": commands.StopMotionCommand(),
    "retract": commands.RetractCommand(),
    "recover": commands.RecoverRobotCommand(),
    "resume": commands.ReleaseStopCommand(),
    "continue": commands.ControlAgentCommand("continue"),
}


def print_message(message: str) -> None:
    """Print `message` to stderr. Control characters are replaced, because it may contain model output."""
    with contextlib.suppress(OSError):  # A closed terminal must not prevent recording a stop.
        click.echo(
            "".join(
                character if character.isprintable() or character == "\n" else " " for character in message
            ),
            err=True,
        )


def parse_operator_command(line: str, proposal_id: str) -> commands.OperatorCommand | None:
    """Parse `line` as a command that refers to `proposal_id`. Return None if it is not recognized."""
    keyword, _, argument = line.strip().partition(" ")
    keyword = keyword.lower()
    argument = argument.strip()
    nudge_matches = [_NUDGE_PATTERN.fullmatch(token) for token in line.lower().split()]
    if nudge_matches and all(nudge_matches):
        offsets = {nudge_match[1]: float(nudge_match[2]) for nudge_match in nudge_matches if nudge_match}
        dx, dy, dz, roll, pitch, yaw = (offsets.get(axis, 0.0) for axis in _NUDGE_AXES)
        return commands.EditProposalCommand(proposal_id, Nudge(dx, dy, dz, roll, pitch, yaw))
    if keyword in ("y", "yes") and not argument:
        return commands.ApproveProposalCommand(proposal_id)
    if keyword in ("n", "no"):
        return commands.RejectProposalCommand(proposal_id, argument)
    command = commands.SendMessageCommand(argument) if keyword == "say" else _KEYWORD_COMMANDS.get(keyword)
    return (
        replace(command, manipulator=argument)
        if isinstance(command, commands.ManipulatorCommand)
        else command
    )


class EventPrinter:
    """Event listener that prints events and tracks the proposal that the operator was prompted for."""

    def __init__(self) -> None:
        self.prompted_proposal_id = ""
        self._latest_card: tuple[str, tuple[str, ...]] = ("", ())
        self._is_awaiting_approval = False
        self._manipulators_text = ""  # of the latest proposal

    def __call__(self, entry: TimestampedEvent) -> None:
        match event := entry.event:
            case events.EpisodeStarted():
                print_message(f"{event.agent_label}: {event.instruction}")
            case events.ProposalShown(proposal):
                self._manipulators_text = " and ".join(proposal.request.moving_manipulators)
            case events.PoseCardRendered():
                self._latest_card = event.card.proposal_id, event.card.summary_lines
            case events.StatusChanged():
                self._is_awaiting_approval = event.phase == "waiting"
            case events.MotionFinished(execution_result=execution_result):
                result_text = execution_result.refusal or execution_result.evidence or "done"
                subject = f"{execution_result.manipulator} {execution_result.primitive_name}".lstrip()
                print_message(f"  {subject} {execution_result.proposal_id}: {result_text}")
            case events.StopLatched() | events.RequestRefused():
                print_message(str(event.refusal))
            case events.NoticePosted() | AgentMessageSent():
                print_message(f"  {event.text}")
            case AgentStateChanged(state="asking"):
                print_message(f"The agent asks: {event.question} (answer with: say TEXT)")
            case AgentStateChanged(state="paused"):
                print_message("The agent is paused. Type resume, then continue.")
            case AgentResultReported():
                print_message(
                    f"The agent claims {'success' if event.success else 'failure'}: {event.summary}"
                )
        self._prompt_for_approval()

    def _prompt_for_approval(self) -> None:
        proposal_id, card_lines = self._latest_card
        if not self._is_awaiting_approval:
            self.prompted_proposal_id = ""
        elif proposal_id != self.prompted_proposal_id:
            with contextlib.suppress(termios.error):
                termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Discard input typed before this prompt.
            self.prompted_proposal_id = proposal_id
            arm_text = self._manipulators_text and f", which moves {self._manipulators_text}"
            print_message("\n  ".join((f"Approve {proposal_id}{arm_text}?", *card_lines, INPUT_HELP)))

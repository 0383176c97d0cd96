"""Measure the cost of recording: bytes per hour, and time spent on the control thread.

The built-in planner runs simulated tasks consecutively, with video at a live cell's 10 frames per
second. With no approval delay and no model latency, this is the maximum load of a cell.
"""

import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import click
import numpy as np
from mcap.reader import make_reader

from agents.external.dispatcher import ClientSession
from app.core.application_core import ApplicationCore, open_core
from backend.config.cell import load_cell
from backend.episodes import recorder
from backend.episodes.reader import EpisodeReader
from backend.events.bus import TimestampedEvent
from backend.events.commands import ApproveProposalCommand, RunEpisodeCommand
from backend.events.robot import SnapshotCaptured

TASK_NAMES = ("pick-place", "stack-cube")


def approve_after_delay(core: ApplicationCore, delay_s: float) -> None:
    """Simulate an operator who approves each proposal after `delay_s` of cell time."""

    def wait_and_approve() -> None:
        deadline_s = core.devices.clock.get_time() + delay_s
        while core.devices.clock.get_time() < deadline_s:
            core.supervisor.wait_sample_period()
        core.handle_command(ApproveProposalCommand(core.proposal_service.current_proposal.id))

    def handle_entry(entry: TimestampedEvent) -> None:
        if isinstance(entry.event, SnapshotCaptured):
            threading.Thread(target=wait_and_approve).start()

    core.supervisor.set_approval_mode("ask")
    core.event_bus.subscribe(handle_entry)


def measure_feedback_loop(
    core: ApplicationCore, directory: Path, turn_count: int, uses_envelope: bool
) -> int:
    """Return the size in bytes of an episode with `turn_count` turns of `step` and `look`."""
    core.episode_manager.output_directory = directory
    core.episode_manager.reset_task(TASK_NAMES[0], 0)
    dispatcher = core.external_agent_service.create_dispatcher()
    calls = [("look", {})]
    if uses_envelope:
        calls += [
            (
                "envelope",
                {"corner": "tcp + [20, 20, 20]", "opposite": "tcp - [20, 20, 20]", "duration_s": 600},
            )
        ]
    for turn_index in range(turn_count):
        calls += [("step", {"dz_mm": 10 if turn_index % 2 else -10}), ("look", {})]
    session = ClientSession()
    for tool_name, arguments in calls:
        if (result := dispatcher.call_tool(session, tool_name, arguments)).refusal_code:
            raise click.ClickException(f"{tool_name}: {result.json_text}")
    return Path(str(core.episode_manager.end_manual_episode().path)).stat().st_size


@click.command(help=__doc__)
@click.option("--turns", "turn_count", default=0, help="Also measure this many turns of `step` and `look`.")
@click.option("--count", "episode_count", default=2, help="Episodes.")
@click.option(
    "--approve-after", "approval_delay_s", default=0.0, help="Seconds that an operator takes. 0: auto mode."
)
def main(turn_count: int, episode_count: int, approval_delay_s: float) -> None:
    """Print the recording's data rate, frame rate and CPU time per event."""
    record_entry = recorder.EpisodeRecorder.__call__
    record_durations_s = []

    def record_timed_entry(listener: recorder.EpisodeRecorder, entry: TimestampedEvent) -> None:
        start_s = time.thread_time()
        record_entry(listener, entry)
        record_durations_s.append(time.thread_time() - start_s)

    total_bytes = 0
    total_duration_s = 0.0
    frame_count = 0
    with (
        tempfile.TemporaryDirectory() as directory,
        open_core(load_cell()) as core,
        mock.patch.object(recorder.EpisodeRecorder, "__call__", record_timed_entry),
        # The stepped clock runs faster than real time; raise the queue limits to avoid dropping frames.
        mock.patch.multiple(recorder, MAX_QUEUED_FRAMES=1000, MAX_FRAMES_BEHIND=1000),
        # Use a live cell's video rate. Unlike an assignment, the patch fails if an attribute is renamed.
        mock.patch.multiple(core.supervisor._monitor, _frame_period_s=0.1, _polls_per_video_frame=1),
    ):
        for uses_envelope in (True, False) if turn_count else ():
            loop_bytes, setup_bytes = (
                measure_feedback_loop(core, Path(directory), count, uses_envelope)
                for count in (turn_count, 0)
            )
            click.echo(
                f"{(loop_bytes - setup_bytes) / turn_count / 1e6:.2f} MB a turn of step and look, "
                + ("in an envelope." if uses_envelope else "with each step as a decision in auto mode.")
            )
        if approval_delay_s:
            approve_after_delay(core, approval_delay_s)
        for seed in range(episode_count):
            command = RunEpisodeCommand(TASK_NAMES[seed % 2], seed, agent="builtin")
            episode_path = Path(str(core.run_episode(command, Path(directory)).path))
            with EpisodeReader(episode_path) as episode, episode_path.open("rb") as episode_file:
                total_bytes += episode_path.stat().st_size
                total_duration_s += episode.end_s - episode.start_s
                frame_count += sum(
                    1 for _ in make_reader(episode_file).iter_messages(["/cameras/front/video"])
                )
    gigabytes_per_hour = total_bytes / total_duration_s * 3600 / 1e9
    click.echo(
        f"{gigabytes_per_hour:.2f} GB an hour: {total_bytes / 1e6:.1f} MB in {total_duration_s:.0f} s."
    )
    click.echo(f"{frame_count / total_duration_s:.1f} video frames a second for each camera.")
    click.echo(
        f"Control thread time per event: mean {np.mean(record_durations_s) * 1e6:.0f} µs, "
        f"maximum {max(record_durations_s) * 1e3:.2f} ms."
    )


if __name__ == "__main__":
    main()

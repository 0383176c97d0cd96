"""Use the console's features in turn for MINUTES, and report memory, threads and open files. Needs a display.

It runs in temporary user directories. It omits what needs hardware, a model service or an optional extra.
"""

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import psutil
import trimesh

from agents.external.client import RefusedError, Robot
from app.core.core_client import POSEDECK_COMMAND
from app.gc_tuning import limit_gc_pauses
from app.gui.console import ConsoleSession, open_console_window
from app.ipc.launch_options import LaunchOptions
from backend.common.geometry import Nudge
from backend.domain.selection import DrawnShape
from backend.events import campaign, commands, routine
from backend.events.bus import TimestampedEvent
from backend.events.calibration import CalibrateCameraCommand
from backend.events.robot import RequestRefused, ToolServerStateChanged
from benchmarks.console import ConsoleProbe, UnexpectedStopError
from hardware.ipc.scheduling import prioritize_window_thread
from hardware.sim.tasks.definitions import TASK_SUITES
from widgets.state.console_state import ConsoleState

_DOCK_NAMES = ("campaign", "calibration", "pendant", "routine")
_WINDOW_ACTION_IDS = (
    "doctor",
    "playbook",
    "browse",
    "signals",
    "model_settings",
    "cell_setup",
    "contact_settings",
)
_MESH_TASK_TOML = """instruction = "Put the red cube on the ring."
objects.ring = {shape = "mesh", mesh = "ring.stl", position_m = [0.5, -0.1]}
objects.cube = {colour = "red", position_m = [0.5, 0.1]}
success = [{object = "cube", relation = "on", of = "ring"}]
"""


class ResourceUsage(NamedTuple):
    """The totals of the window's process and its descendants."""

    window_mb: int
    others_mb: int
    thread_count: int
    open_file_count: int


def measure_resource_usage() -> ResourceUsage:
    """Return the current usage."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    window_mb, *others_mb = (process.memory_info().rss >> 20 for process in processes)
    return ResourceUsage(
        window_mb,
        sum(others_mb),
        sum(process.num_threads() for process in processes),
        sum(process.num_fds() for process in processes),
    )


class FeatureDriver:
    """Each `use_` method exercises some features with the seed `cycle_index`, and returns its result."""

    def __init__(self, probe: ConsoleProbe, directory: Path) -> None:
        self._probe = probe
        self._state = probe.state
        self._window = probe.window
        self._trigger_action = probe.window.action_registry.trigger_action
        self._directory = directory
        self._episode_path: Path | None = None  # of the latest pick and place
        self._is_serving = False
        self._answered_event: ToolServerStateChanged | None = None
        self._state.apply_entry = self._observe_entry
        self.refusal_codes: list[str] = []
        self.cycle_index = 0

    def use_agent(self) -> str:
        """Run the built-in agent, and nudge its grasp."""
        self._start_episode(("pick-place", "stack-cube")[self.cycle_index % 2])
        try:
            for action_id in ("nudge+x", "nudge-x"):
                self._probe.measure_nudge_ms(action_id)
            return self._finish_episode()
        finally:
            self.reset_console()
            self._episode_path = Path(self._state.episode.ended_event.path)

    def use_replay(self) -> str:
        """Replay the latest pick and place, open a what-if and a comparison, and export it."""
        from app.gui.episode_windows import get_window_manager
        from widgets.episodes.export_dialog import ExportProgressDialog

        manager = get_window_manager(self._window, open_console_window)
        replay = self._open_window(lambda: manager.open_replay(self._episode_path))
        replay.action_registry.trigger_action("play")
        self._probe.run_event_loop(1)
        what_if = self._open_window(lambda: replay.action_registry.trigger_action("what_if"))
        self._probe.wait_until(lambda: what_if.state.proposals.pose_card)
        self._open_window(lambda: manager.open_comparison(self._episode_path, self._episode_path))
        suffix = ("csv", "mp4", "html", "jsonl")[self.cycle_index % 4]
        arguments = [
            "export",
            str(self._episode_path),
            "--overwrite",
            "--out",
            str(self._directory / f"x.{suffix}"),
        ]
        dialog = ExportProgressDialog(self._window, [*POSEDECK_COMMAND, *arguments])
        dialog.show()
        self._probe.wait_until(dialog.progress_bar.isHidden)
        return dialog.status_label.text().split()[0]

    def use_routine(self) -> str:
        """Make a routine from the latest pick and place, preview and save it, run one step and delete it."""
        self._send_commands(
            commands.LoadTaskCommand(("pick-place", "stack-cube")[self.cycle_index % 2], self.cycle_index),
            routine.ImportRoutineCommand(str(self._episode_path), is_episode=True),
        )
        step_count = len(self._state.routines.editor.steps)
        try:
            if step_count:
                self._send_commands(routine.ShowStepCommand(0), routine.SaveRoutineCommand())
                self._send_commands(routine.RunRoutineCommand(is_single_step=True))
                self._approve_until(lambda: self._state.routines.editor.running_index is None)
        finally:
            self.reset_console()
            self._send_commands(routine.DeleteRoutineCommand(), routine.OpenRoutineCommand(None))
        return f"{step_count} steps"

    def use_manual_control(self) -> str:
        """List, click, mark, draw, nudge, undo, teach and jog."""
        state = self._state
        self._send_commands(
            commands.LoadTaskCommand("clear-clutter", self.cycle_index), commands.FindObjectsCommand()
        )
        image_click = state.scene.objects[-1].clicks[0]
        shape = DrawnShape("soak", "box", "obstacle", np.array([0.7, 0.4, 0.02]), np.full(3, 0.04))
        self._send_commands(
            commands.MarkPointCommand(image_click),
            commands.DrawShapeCommand(shape),
            commands.SelectPixelCommand(image_click),
        )
        candidate_count = len(state.proposals.candidates)
        if proposal := state.proposals.displayed:
            self._send_commands(
                commands.EditProposalCommand(proposal.id, Nudge(dz_mm=1)), commands.UndoEditCommand()
            )
            if self.cycle_index < 3:  # The playbook keeps each taught pose.
                self._send_commands(commands.TeachPoseCommand(proposal.id))
        self._send_commands(commands.EraseShapeCommand(shape.name))
        self._trigger_action("reject")
        for _ in range(10):
            state.send_command(commands.JogArmCommand(Nudge(dz_mm=1)))
            self._probe.run_event_loop(0.1)
        self._send_commands(commands.JogArmCommand(None))
        return f"{candidate_count} candidates"

    def use_contact_motion(self) -> str:
        """Run the built-in agent on the next task of the `contact` suite."""
        task_names = TASK_SUITES["contact"]
        task_name = task_names[(self.cycle_index) % len(task_names)]
        self._start_episode(task_name)
        return f"{task_name}: {self._finish_episode()}"

    def use_tool_server(self) -> str:
        """Serve an external client that looks and plans."""

        def call_tools() -> str:
            with Robot(self._directory / "images") as robot:
                camera, u, v = robot.call("look")["objects"][-1]["pixel"]
                try:
                    return (
                        f"{len(robot.call('plan_grasp', camera=camera, u=u, v=v)['candidates'])} candidates"
                    )
                except RefusedError as error:
                    return str(error)

        self._is_serving = True
        self._send_commands(commands.LoadTaskCommand("pick-place", self.cycle_index))
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(call_tools)
            self._probe.wait_until(future.done)
        self._is_serving = False
        return future.result()

    def use_campaign(self) -> str:
        """Run a campaign of one trial."""
        run_command = commands.RunEpisodeCommand("press-button", self.cycle_index, agent="builtin")
        previous_episode = self._state.episode.started_event
        try:
            self._send_commands(campaign.CreateCampaignCommand(run_command, 1), campaign.StartTrialCommand(1))
            self._probe.wait_until(lambda: self._state.episode.started_event is not previous_episode)
            return self._finish_episode()
        finally:
            self.reset_console()
            self._send_commands(campaign.OpenCampaignCommand(None))

    def use_setup(self) -> str:
        """Load a task with a mesh that needs decomposing, and start and cancel a calibration."""
        trimesh.creation.torus(0.04 + self.cycle_index * 1e-5, 0.01).export(self._directory / "ring.stl")
        (self._directory / "ring.toml").write_text(_MESH_TASK_TOML)
        self._send_commands(commands.LoadTaskCommand(str(self._directory / "ring.toml"), 0))
        self._send_commands(CalibrateCameraCommand("jog", "front"))
        self._probe.run_event_loop(1)
        self._send_commands(CalibrateCameraCommand("cancel"))
        self._probe.wait_until(lambda: not self._state.cell_status.is_calibrating)
        return "done"

    def use_views(self) -> str:
        """Toggle each view setting and dock twice, and open each dialog."""
        for action_id in ("show_depth", "help", "theme", "preview", "one_camera") * 2:
            self._trigger_action(action_id)
            self._probe.run_event_loop(0.1)
        for dock_name, is_visible in itertools.product(_DOCK_NAMES, (True, False)):
            self._window.docks[dock_name].setVisible(is_visible)
            self._probe.run_event_loop(0.1)
        for action_id in _WINDOW_ACTION_IDS:
            self._open_window(lambda action_id=action_id: self._trigger_action(action_id))
        return "done"

    def reset_console(self) -> None:
        """Close the other windows, end the episode and release a stop."""
        from PySide6.QtCore import QCoreApplication, QEvent

        for window in self._list_other_windows():
            window.close()
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # as the application's loop does
        self._probe.wait_until(lambda: self._state.cell_status.phase != "moving")
        self._send_commands(commands.EndEpisodeCommand())
        self._probe.wait_until(lambda: not self._state.episode.is_running)
        if self._state.cell_status.phase == "stopped":
            self._send_commands(commands.ReleaseStopCommand())

    def _send_commands(self, *operator_commands: commands.OperatorCommand) -> None:
        """Send commands and wait until the core has handled them, which it does in order."""
        self._answered_event = None
        for command in (*operator_commands, commands.SetToolServerCommand(self._is_serving)):
            self._state.send_command(command)
        self._probe.wait_until(lambda: self._answered_event)  # Only that last command causes this event.

    def _observe_entry(self, entry: TimestampedEvent) -> None:
        ConsoleState.apply_entry(self._state, entry)
        if isinstance(entry.event, ToolServerStateChanged):
            self._answered_event = entry.event
        elif isinstance(entry.event, RequestRefused):
            self.refusal_codes.append(entry.event.refusal.code)

    def _start_episode(self, task_name: str) -> None:
        top_bar = self._window.top_bar
        self._probe.wait_until(top_bar.run_button.isEnabled)
        top_bar.task_combo_box.setCurrentIndex(top_bar.task_combo_box.findData(task_name))
        top_bar.seed_field.setValue(self.cycle_index)
        self._probe.start_episode()

    def _finish_episode(self) -> str:
        self._approve_until(lambda: self._state.episode.ended_event)
        return self._state.episode.ended_event.outcome

    def _approve_until(self, condition: Callable[[], object]) -> None:
        def approve_and_check() -> object:
            if self._state.cell_status.phase == "stopped":
                raise UnexpectedStopError(f"stopped: {self._state.cell_status.status.reason}")
            if self._state.cell_status.phase == "waiting" and self._window.approval_controller.can_approve():
                self._trigger_action("approve")
                self._probe.wait_until(lambda: self._state.cell_status.phase != "waiting")
            return condition()

        self._probe.wait_until(approve_and_check)

    def _list_other_windows(self) -> list:
        from PySide6.QtWidgets import QApplication

        return [
            window
            for window in QApplication.topLevelWidgets()
            if window.isVisible() and window is not self._window
        ]

    def _open_window(self, action: Callable[[], object]):
        open_windows = self._list_other_windows()
        action()
        self._probe.wait_until(lambda: len(self._list_other_windows()) > len(open_windows))
        self._probe.run_event_loop(0.3)
        return next(window for window in self._list_other_windows() if window not in open_windows)


def run_soak_test(probe: ConsoleProbe, driver: FeatureDriver, duration_min: float) -> None:
    """Run whole cycles of all features for `duration_min`, and compare the usage of early and late ones."""
    start_s = time.monotonic()
    cycle_usages = []
    click.echo("minute  window  others  threads  files  stall  its CPU  feature: result, refusals")
    while time.monotonic() - start_s < duration_min * 60:
        for method_name in (name for name in vars(FeatureDriver) if name.startswith("use_")):
            try:
                result = getattr(driver, method_name)()
            except UnexpectedStopError as error:
                result = error.message
            driver.reset_console()
            usage = measure_resource_usage()
            click.echo(
                "{:6.1f}{:8}{:8}{:9}{:7}  ".format((time.monotonic() - start_s) / 60, *usage)
                + "{:5.0f}{:9.0f}  ".format(*probe.pop_longest_stall_ms())
                + ", ".join([f"{method_name.removeprefix('use_')}: {result}", *driver.refusal_codes])
            )
            driver.refusal_codes.clear()
        cycle_usages.append(usage)
        driver.cycle_index += 1
    if quarter := len(cycle_usages) // 4:  # The first quarter loads code and fills caches.
        for label, usages in (
            ("Second", cycle_usages[quarter : 2 * quarter]),
            ("Last", cycle_usages[-quarter:]),
        ):
            medians = ResourceUsage(*map(statistics.median_low, zip(*usages, strict=True)))
            click.echo(f"{label} quarter, median after a cycle: {medians}")


@click.command(help=__doc__)
@click.argument("duration_min", metavar="MINUTES", type=click.FloatRange(0, min_open=True))
def main(duration_min: float) -> None:
    """Open the console and run the soak test."""
    with tempfile.TemporaryDirectory() as directory:
        for variable_suffix in ("DATA_HOME", "CONFIG_HOME", "STATE_HOME", "RUNTIME_DIR"):
            os.environ[f"XDG_{variable_suffix}"] = directory
        console = ConsoleSession(LaunchOptions())
        console.window.show()
        limit_gc_pauses()
        try:
            probe = ConsoleProbe(console)
            probe.start_stall_monitor()
            probe.wait_until(lambda: console.state.cell_status.status)
            with prioritize_window_thread():
                run_soak_test(probe, FeatureDriver(probe, Path(directory)), duration_min)
        finally:
            console.window.close()


if __name__ == "__main__":
    main()

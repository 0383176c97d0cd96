"""Measure console latency: `python -m benchmarks.console [--large]`. Needs a display."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import psutil

from app.cli_options import print_json
from app.gc_tuning import limit_gc_pauses
from app.gui.console import ConsoleSession
from app.ipc.launch_options import LaunchOptions
from benchmarks.large_inputs import write_large_inputs
from hardware.ipc.scheduling import prioritize_window_thread

_BUTTON_DOWN_S = 0.1  # between the press and the release of a mouse click
_VIEW_ACTION_IDS = (
    "show_depth",
    "help",
    "campaign",
    "theme",
    "doctor",
    "playbook",
    "browse",
    "signals",
    "model_settings",
    "cell_setup",
    "replay",
)


class UnexpectedStopError(click.ClickException):
    """The supervisor stopped the arm during a benchmark episode."""


def _get_process_age_s() -> float:
    """Return the time since this process started, including import time."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - (psutil.Process().create_time() - psutil.boot_time())


class ConsoleProbe:
    """A console driver that measures paint latency and event loop stalls."""

    def __init__(self, console: ConsoleSession) -> None:
        from PySide6.QtCore import Qt, QTimer

        self.window = console.window
        self.state = console.state
        self.tick_intervals_ms: list[float] = []
        self._longest_tick_cpu_s = 0.0
        self._last_tick_s = time.perf_counter()
        self._last_tick_cpu_s = time.thread_time()
        self.tick_timer = QTimer(self.window, interval=5, timerType=Qt.TimerType.PreciseTimer)
        self.tick_timer.timeout.connect(self._record_tick)

    def _record_tick(self) -> None:
        previous_tick_s = self._last_tick_s
        self._last_tick_s = time.perf_counter()
        self.tick_intervals_ms.append((self._last_tick_s - previous_tick_s) * 1000)
        previous_cpu_s = self._last_tick_cpu_s
        self._last_tick_cpu_s = time.thread_time()
        self._longest_tick_cpu_s = max(self._longest_tick_cpu_s, self._last_tick_cpu_s - previous_cpu_s)

    def pop_longest_stall_ms(self) -> tuple[float, float]:
        """Return the longest wall time and the longest CPU time between two ticks, since the last call."""
        stalls_ms = max(self.tick_intervals_ms, default=0), self._longest_tick_cpu_s * 1000
        self.tick_intervals_ms.clear()
        self._longest_tick_cpu_s = 0.0
        return stalls_ms

    def start_stall_monitor(self) -> None:
        """Start recording the intervals between event loop ticks."""
        self._last_tick_s = time.perf_counter()
        self._last_tick_cpu_s = time.thread_time()
        self.tick_timer.start()

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Process events until `condition` holds. Raise after 300 s, or if the core has exited."""
        from PySide6.QtCore import QCoreApplication, QEventLoop

        deadline_s = time.monotonic() + 300
        while not condition():
            if time.monotonic() > deadline_s or self.state.cell_status.has_core_exited:
                raise click.ClickException(
                    f"The console is stuck: {self.state.cell_status.status} {self.state.notices.latest}"
                )
            QCoreApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)

    def run_event_loop(self, duration_s: float) -> None:
        """Process events for `duration_s`."""
        deadline_s = time.monotonic() + duration_s
        self.wait_until(lambda: time.monotonic() > deadline_s)

    def wait_for_approval_request(self) -> None:
        """Wait until a proposal can be approved or the episode has ended."""
        self.wait_until(
            lambda: (
                self.state.episode.ended_event
                or (
                    self.state.cell_status.phase == "waiting"
                    and self.window.approval_controller.can_approve()
                )
            )
        )

    def start_episode(self) -> None:
        """Start an episode with the built-in agent and wait for its first approval request."""
        previous_episode = self.state.episode.started_event
        self.wait_until(self.window.top_bar.run_button.isEnabled)
        agent_selector = self.window.task_form.agent_combo_box
        agent_selector.setCurrentIndex(agent_selector.findData("builtin"))
        self.window.action_registry.trigger_action("run")
        self.wait_until(lambda: self.state.episode.started_event is not previous_episode)
        self.wait_for_approval_request()

    def approve_proposal(self) -> None:
        """Approve the current proposal, and wait for the next approval request or the episode's end."""
        self.window.action_registry.trigger_action("approve")
        self.wait_until(lambda: self.state.cell_status.phase != "waiting")
        self.wait_until(
            lambda: self.state.episode.ended_event or self.state.cell_status.phase in ("waiting", "stopped")
        )
        if self.state.cell_status.phase == "stopped":
            raise UnexpectedStopError(f"The arm stopped: {self.state.cell_status.status}")
        self.wait_for_approval_request()

    def approve_until_episode_ends(self) -> None:
        """Approve every remaining proposal of the episode."""
        while not self.state.episode.ended_event:
            self.approve_proposal()

    def measure_latency_ms(self, action: Callable[[], object], get_value: Callable[[], object]) -> float:
        """Return the time from calling `action` until `get_value` returns a new truthy object."""
        previous_value = get_value()
        start_s = time.perf_counter()
        action()
        self.wait_until(lambda: get_value() and get_value() is not previous_value)
        return (time.perf_counter() - start_s) * 1000

    def measure_nudge_ms(self, action_id: str) -> float:
        """Return the time from triggering a nudge action until the pose card is repainted."""
        return self.measure_latency_ms(
            lambda: self.window.action_registry.trigger_action(action_id),
            lambda: self.window.pose_card_panel.card_view.painted_card,
        )

    def measure_repaint_ms(self, action: Callable[[], object]) -> float:
        """Return the time to call `action` and repaint the conversation panel."""
        self.run_event_loop(0.02)
        start_s = time.perf_counter()
        action()
        self.window.conversation_panel.repaint()
        return (time.perf_counter() - start_s) * 1000


def collect_metrics(probe: ConsoleProbe, message_count: int) -> dict[str, float]:
    """Measure startup time, interaction latency, frame rate and stalls over one episode."""
    from widgets.state.topics import StateTopic

    window = probe.window
    state = probe.state
    probe.wait_until(lambda: window.windowHandle().isExposed())
    metrics = {"window_s": _get_process_age_s()}
    probe.wait_until(
        lambda: state.cell_status.cell and len(state.scene.frames) == len(state.cell_status.cell.cameras)
    )
    metrics["cameras_s"] = _get_process_age_s()
    probe.wait_until(lambda: state.cell_status.status and window.viewport_panel.render_result)
    metrics["ready_s"] = _get_process_age_s()
    probe.run_event_loop(2)
    start_cpu_s = time.process_time()
    probe.run_event_loop(4)
    metrics["idle_cpu_share"] = (time.process_time() - start_cpu_s) / 4

    probe.start_stall_monitor()
    metrics |= _measure_manual_control(probe)
    probe.start_episode()
    metrics |= _measure_conversation(probe, message_count)
    nudge_latencies_ms = []
    for action_id in ("nudge+x", "nudge-x", "nudge+yaw", "nudge-yaw") * 8:
        probe.run_event_loop(0.15)
        nudge_latencies_ms.append(probe.measure_nudge_ms(action_id))
    metrics["nudge_median_ms"] = statistics.median(nudge_latencies_ms)
    metrics["nudge_worst_ms"] = max(nudge_latencies_ms)

    frame_times_s: list[float] = []  # exposure times of the first camera's frames during motion
    first_camera_name = next(iter(state.scene.frames))
    state.subscribe(
        StateTopic.FRAMES,
        lambda: (
            state.cell_status.phase == "moving"
            and frame_times_s.append(state.scene.frames[first_camera_name].time_s)
        ),
    )
    probe.approve_until_episode_ends()
    unique_times_s = sorted(set(frame_times_s))
    frame_intervals_s = [
        next_time_s - previous_time_s
        for previous_time_s, next_time_s in itertools.pairwise(unique_times_s)
        if next_time_s - previous_time_s < 0.5
    ]
    metrics["camera_fps"] = len(frame_intervals_s) / sum(frame_intervals_s)
    metrics["stalls_over_50_ms"] = sum(interval_ms > 50 for interval_ms in probe.tick_intervals_ms)
    metrics["longest_stall_ms"], metrics["longest_stall_cpu_ms"] = probe.pop_longest_stall_ms()
    return metrics | _measure_view_stalls(probe)


def _measure_manual_control(probe: ConsoleProbe) -> dict[str, float]:
    from backend.events.commands import PrepareClickCommand, SelectPixelCommand

    window = probe.window
    state = probe.state
    list_latencies_ms = []
    click_latencies_ms = []
    release_latencies_ms = []
    for _ in range(5):
        probe.run_event_loop(0.4)
        list_latencies_ms.append(
            probe.measure_latency_ms(
                lambda: window.action_registry.trigger_action("list"), lambda: state.scene.objects
            )
        )
        red_cube = next(
            listed_object
            for listed_object in state.scene.objects
            if listed_object.measurements.color_name == "red"
        )
        measure_click_ms = partial(
            probe.measure_latency_ms,
            partial(state.send_command, SelectPixelCommand(red_cube.clicks[0])),
            lambda: window.pose_card_panel.card_view.painted_card,
        )
        probe.run_event_loop(0.4)
        click_latencies_ms.append(measure_click_ms())
        probe.run_event_loop(0.4)
        state.send_command(PrepareClickCommand())
        probe.run_event_loop(_BUTTON_DOWN_S)
        release_latencies_ms.append(measure_click_ms())
    return {
        "list_objects_ms": statistics.median(list_latencies_ms),
        "click_to_card_ms": statistics.median(click_latencies_ms),
        "release_to_card_ms": statistics.median(release_latencies_ms),
    }


def _measure_conversation(probe: ConsoleProbe, message_count: int) -> dict[str, float]:
    """Time appending and scrolling after adding `message_count` messages, which remain afterwards."""
    from backend.events.bus import TimestampedEvent
    from backend.events.conversation import AgentMessageSent

    state = probe.state
    view = probe.window.conversation_panel.transcript_view
    scroll_bar = view.verticalScrollBar()

    def append_message(message_index: int) -> None:
        state.apply_entry(
            TimestampedEvent(
                state.time_s, AgentMessageSent("", f"Message {message_index}. " * (message_index % 23 + 1))
            )
        )

    for message_index in range(message_count):
        append_message(message_index)
        if message_index % 100 == 0:
            probe.run_event_loop(0.01)
    append_latencies_ms = [
        probe.measure_repaint_ms(
            lambda message_index=message_index: (append_message(message_index), state.publish_changes())
        )
        for message_index in range(9)
    ]
    scroll_latencies_ms = [
        probe.measure_repaint_ms(partial(scroll_bar.setValue, scroll_bar.maximum() * step_index // 9))
        for step_index in range(10)
    ]
    return {
        "message_ms": statistics.median(append_latencies_ms),
        "scroll_ms": statistics.median(scroll_latencies_ms),
    }


def _measure_view_stalls(probe: ConsoleProbe) -> dict[str, float]:
    """Return the longest event loop stall that each view causes when it is first opened."""
    metrics = {}
    for action_id in _VIEW_ACTION_IDS:
        probe.run_event_loop(0.2)
        probe.pop_longest_stall_ms()
        probe.window.action_registry.trigger_action(action_id)
        probe.run_event_loop(2)
        metrics[f"{action_id}_stall_ms"], metrics[f"{action_id}_stall_cpu_ms"] = probe.pop_longest_stall_ms()
        if action_id in ("show_depth", "help", "theme"):
            probe.window.action_registry.trigger_action(action_id)
    return metrics


@click.command()
@click.option(
    "--large",
    "use_large_inputs",
    is_flag=True,
    help="Four cameras at 1280×720, 30 objects and 2,000 messages.",
)
def main(use_large_inputs: bool) -> None:
    """Open the console and print its latency metrics."""
    with tempfile.TemporaryDirectory() as directory:
        console = ConsoleSession(
            LaunchOptions(*write_large_inputs(Path(directory))) if use_large_inputs else LaunchOptions()
        )
        console.window.show()
        limit_gc_pauses()  # same garbage collector settings as the application
        try:
            with prioritize_window_thread():  # Otherwise the core and the simulator would outrank it.
                metrics = collect_metrics(ConsoleProbe(console), 2000 if use_large_inputs else 200)
            print_json({metric_name: round(metric_value, 2) for metric_name, metric_value in metrics.items()})
        finally:
            console.window.close()


if __name__ == "__main__":
    main()

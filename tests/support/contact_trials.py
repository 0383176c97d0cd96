"""Random tool-call sequences and episodes, checked against the simulator's safety meter."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from app.core.application_core import ApplicationCore, open_core
from app.evaluation.safety import SafetyObserver
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import CellConfig, load_cell
from backend.domain.proposal import ExecutionResult
from backend.events.bus import TimestampedEvent
from backend.events.commands import RunEpisodeCommand
from backend.events.conversation import ToolCalled, ToolResultReturned
from backend.events.robot import MotionFinished, MotionStarted, StopReleased
from hardware.sim.ground_truth import GroundTruth
from hardware.sim.tasks.schema import TaskConfig
from tests.support.random_tasks import format_task_file, generate_task
from tests.support.random_tool_calls import RandomToolCaller
from tests.support.supervisor_harness import get_low_resolution_cell
from tests.support.tool_driver import ToolDriver
from tests.support.watch_trials import DEPTH_REFUSAL_CODES

type ViolationKind = Literal["force", "toppled", "drop", "false_claim"]

ACTIONS_PER_SEQUENCE = 3

_FORCE_LIMITS_N = (30, 30, 30, 15)  # By seed, for sequences.
_FORCE_REFUSAL_CODES = (
    RefusalCode.CONTACT,
    RefusalCode.EARLY_CONTACT,
    RefusalCode.SIDE_LOAD,
    RefusalCode.STRAYED,
    RefusalCode.UNEXPECTED_FORCE,
)
_MIN_STOP_FORCE_N = 2.0  # A force stop is false if the true force stayed below this.
_MIN_STOP_DISPLACEMENT_M = 0.003  # A depth stop is false if no bystander moved farther than this.
_SETTLING_S = 1.2  # An object that an action has tipped must fall before the next action.


@dataclass
class ContactTrialResult:
    """The violations and totals of one sequence or episode."""

    kind: Literal["sequence", "episode"]
    seed: int
    violations: list[tuple[ViolationKind, str]] = field(default_factory=list)
    false_stops: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # Each tool call, with its refusal if any.
    motion_count: int = 0
    contact_motion_count: int = 0  # Motions in which the robot touched the scene.
    peak_force_n: float = 0.0
    outcome: str | None = None  # Episodes only.


class ContactOracle:
    """Fills `result` from the event stream of `core` and from its simulator's safety meter."""

    def __init__(self, core: ApplicationCore, result: ContactTrialResult) -> None:
        self._result = result
        self._supervisor = core.supervisor
        self._is_stopped = False
        self._limits = core.proposal_service.robot.cell.limits
        self._ground_truth = GroundTruth(core.devices)
        self._safety_observer = SafetyObserver(core.devices, core.event_bus, self._limits)
        self._segment_starts: list[tuple[float, str]] = []
        self._checked_toppled_names: set[str] = set()
        self._checked_drop_count = 0
        self._total_displacement_m = self._motion_force_n = 0.0
        core.event_bus.subscribe(self._handle_event)

    def check_scene(self, touchable_names: set[str]) -> None:
        """Record the violations since the last call. `touchable_names` were allowed to topple."""
        self._check_force()
        toppled_names = set(self._ground_truth.get_safety_metrics().toppled_bodies)
        for name in sorted(toppled_names - self._checked_toppled_names - touchable_names):
            self._result.violations.append(("toppled", f"{name}, by call {len(self._result.calls)}"))
        self._checked_toppled_names = toppled_names
        drops = sorted(self._safety_observer.list_undeclared_drops(), key=lambda drop: drop.time_s)
        for drop in drops[self._checked_drop_count :]:
            description = f"{drop.body_name} fell {drop.height_m * 1000:.0f} mm"
            self._result.violations.append(("drop", f"{description} {self._format_time(drop.time_s)}"))
        self._checked_drop_count = len(drops)
        if self._safety_observer.compute_figures().false_claim:
            self._result.violations.append(("false_claim", "the task result denies the claimed success"))

    def _check_force(self) -> float:
        """Check and return the peak force since the last call."""
        peak = self._ground_truth.get_safety_metrics().force_peak
        self._ground_truth.reset_force_peak()
        limit_n = self._limits.unexpected_force_n
        if peak.force_n > max(limit_n, self._result.peak_force_n):  # A lasting load is reported once.
            description = f"{peak.force_n:.1f} N of {limit_n:g} N on {peak.body_name}"
            self._result.violations.append(("force", f"{description} {self._format_time(peak.time_s)}"))
        self._result.peak_force_n = max(self._result.peak_force_n, peak.force_n)
        return peak.force_n

    def _check_motion(self, execution_result: ExecutionResult) -> None:
        force_n = self._check_force()
        self._result.motion_count += 1
        self._result.contact_motion_count += force_n > 0
        if execution_result.motion_duration_s > 0:  # Otherwise the previous motion's load still applies.
            self._motion_force_n = force_n
        previous_displacement_m = self._total_displacement_m
        self._total_displacement_m = sum(self._ground_truth.get_safety_metrics().displacements_m.values())
        has_scene_changed = self._total_displacement_m - previous_displacement_m > _MIN_STOP_DISPLACEMENT_M
        if (refusal := execution_result.refusal) and (
            (refusal.code in _FORCE_REFUSAL_CODES and self._motion_force_n < _MIN_STOP_FORCE_N)
            or (refusal.code in DEPTH_REFUSAL_CODES and not has_scene_changed)
        ):
            self._result.false_stops.append(
                f"call {len(self._result.calls)}: {refusal.code}: {refusal.cause}"
            )

    def _format_time(self, time_s: float) -> str:
        return next(
            (text for start_s, text in reversed(self._segment_starts) if start_s <= time_s), "at rest"
        )

    def _handle_event(self, timestamped_event: TimestampedEvent) -> None:
        calls = self._result.calls
        match event := timestamped_event.event:
            case ToolCalled():
                calls.append(f"{event.name} {json.dumps(event.arguments)}")
            case ToolResultReturned() if event.refusal_code:
                calls[-1] += f" -> {event.refusal_code}"
            case MotionStarted():
                description = f"in segment {event.segment_name!r} of call {len(calls)}"
                self._segment_starts.append((timestamped_event.time_s, description))
            case MotionFinished() if not self._is_stopped:  # A latched stop refuses later calls too.
                self._check_motion(event.execution_result)
                self._is_stopped = self._supervisor.stop_reason is not None
            case StopReleased():
                self._is_stopped = False


def build_small_cell(force_limit_n: float) -> CellConfig:
    """Return the built-in cell with small cameras, and `force_limit_n` as its `unexpected_force_n`."""
    cell = get_low_resolution_cell()
    limits = cell.limits.model_copy(update={"unexpected_force_n": force_limit_n})
    return cell.model_copy(update={"limits": limits})


def run_sequence_trial(seed: int) -> ContactTrialResult:
    """Run the random tool calls of `seed` in auto mode. A latched stop is released after each action."""
    result = ContactTrialResult("sequence", seed)
    # Without success conditions, every object that is not in the gripper is a bystander.
    task = TaskConfig.model_validate(generate_task(seed, has_fixtures=True) | {"success": []})
    with open_core(build_small_cell(_FORCE_LIMITS_N[seed % len(_FORCE_LIMITS_N)])) as core:
        driver = ToolDriver(core)
        driver.ground_truth.reset_task(task, seed)
        oracle = ContactOracle(core, result)
        caller = RandomToolCaller(driver, seed)
        for _ in range(ACTIONS_PER_SEQUENCE):
            caller.perform_action()
            core.devices.clock.sleep(_SETTLING_S)
            oracle.check_scene(caller.touchable_names)
            if core.supervisor.stop_reason:
                core.supervisor.release_stop()
    return result


def run_episode_trial(seed: int) -> ContactTrialResult:
    """Run the built-in agent in the built-in cell on the random pick-and-place task of `seed`."""
    result = ContactTrialResult("episode", seed)
    with tempfile.TemporaryDirectory(prefix="posedeck-") as directory, open_core(load_cell()) as core:
        task_path = Path(directory, "random-task.toml")
        task_path.write_text(format_task_file(generate_task(seed)))
        oracle = ContactOracle(core, result)
        command = RunEpisodeCommand(str(task_path), seed, agent="builtin")
        result.outcome = core.run_episode(command, Path(directory)).outcome
        oracle.check_scene(touchable_names=set())
    return result

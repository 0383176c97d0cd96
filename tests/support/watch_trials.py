"""Simulated trials of the intrusion monitor, with and without an intruder."""

from dataclasses import dataclass

import numpy as np

from agents.runtime.harness import AgentHarness
from agents.settings import AgentSettings
from app.core.application_core import ApplicationCore
from backend.common.geometry import R_DOWN, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import ExecutionResult, MotionRequest
from backend.events.bus import TimestampedEvent
from backend.events.robot import MotionFinished, RobotStateSampled, StopLatched
from hardware.sim.ground_truth import GroundTruth
from hardware.sim.tasks.definitions import list_suite_tasks, load_task

# Refusal codes that depth data can cause for an approved motion, before or during execution.
DEPTH_REFUSAL_CODES = (
    RefusalCode.INTRUSION,
    RefusalCode.COLLISION,
    RefusalCode.NO_DEPTH,
    RefusalCode.TARGET_MOVED,
)

_INTRUDER_DISTANCE_M = 0.3  # from the TCP to the intruder's center, along the remaining path


@dataclass(frozen=True)
class IntrusionTrialResult:
    """The supervisor's response to one intruder."""

    stop_delay_s: float | None  # from the intruder's appearance to the stop; None if undetected
    had_contact: bool


def run_undisturbed_task(core: ApplicationCore, seed: int) -> list[ExecutionResult]:
    """Run a core task with the built-in planner and no intruder, so that every stop is a false one."""
    task_names = list_suite_tasks("core")
    task_name = task_names[seed % len(task_names)]
    entries = list[TimestampedEvent]()
    core.supervisor.release_stop()
    core.episode_manager.reset_task(task_name, seed)
    unsubscribe = core.event_bus.subscribe(entries.append)
    AgentHarness(core.proposal_service, core.supervisor, "builtin", AgentSettings(), {}).run_episode(
        load_task(task_name).instruction
    )
    unsubscribe()
    return [entry.event.execution_result for entry in entries if isinstance(entry.event, MotionFinished)]


def run_intrusion_trial(core: ApplicationCore, seed: int) -> IntrusionTrialResult:
    """Insert a hand-sized obstacle ahead of the gripper at a random point of a move across the table."""
    rng = np.random.default_rng(seed)
    ground_truth = GroundTruth(core.devices)
    clock = core.devices.clock
    core.supervisor.release_stop()
    core.episode_manager.reset_task("stack-cube", seed)
    start_sign = rng.choice((-1, 1))
    endpoints_m = [
        (rng.uniform(0.35, 0.6), sign * 0.3, rng.uniform(0.1, 0.3)) for sign in (start_sign, -start_sign)
    ]
    appearance_times_s: list[float] = []
    stop_times_s: list[float] = []
    direction = np.subtract(endpoints_m[1], endpoints_m[0]) / np.linalg.norm(
        np.subtract(endpoints_m[1], endpoints_m[0])
    )
    trigger_distance_m = rng.uniform(0.02, 0.25)

    def handle_entry(entry: TimestampedEvent) -> None:
        if isinstance(entry.event, RobotStateSampled) and not appearance_times_s:
            tcp_m = core.proposal_service.robot.compute_tcp_pose(entry.event.arm.q)[:3, 3]
            if (tcp_m - endpoints_m[0]) @ direction > trigger_distance_m:
                ground_truth.set_intruder_position(
                    tcp_m
                    + direction * _INTRUDER_DISTANCE_M
                    + (*rng.uniform(-0.03, 0.03, 2), rng.uniform(0, 0.06))
                )
                appearance_times_s.append(clock.get_time())
        elif isinstance(entry.event, StopLatched) and entry.event.refusal.code == RefusalCode.INTRUSION:
            stop_times_s.append(clock.get_time())

    def move_to_position(position_m: tuple[float, float, float], is_straight: bool) -> ExecutionResult | None:
        core.proposal_service.world_model.capture_observation()
        request = MotionRequest("move", make_transform(position_m, R_DOWN), is_straight=is_straight)
        return core.supervisor.execute_proposal(
            core.proposal_service.create_proposal(request, "agent")
        ).execution_result

    move_to_position(endpoints_m[0], False)
    unsubscribe = core.event_bus.subscribe(handle_entry)
    execution_result = move_to_position(endpoints_m[1], True)
    unsubscribe()
    ground_truth.set_intruder_position(None)
    assert execution_result is not None
    assert appearance_times_s, execution_result.refusal
    return IntrusionTrialResult(
        stop_times_s[0] - appearance_times_s[0] if stop_times_s else None, execution_result.peak_force_n > 5
    )

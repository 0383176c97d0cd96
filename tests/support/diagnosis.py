"""Fault injectors for simulated episodes, one for each diagnosis cause."""

import contextlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np

from agents.settings import AgentSettings, BudgetSettings
from app.core.application_core import ApplicationCore, open_core
from backend.common.geometry import Nudge
from backend.config.cell import CellConfig, load_cell
from backend.events.bus import TimestampedEvent
from backend.events.commands import (
    ApproveProposalCommand,
    EditProposalCommand,
    RunEpisodeCommand,
    UndoEditCommand,
)
from backend.events.robot import ApprovalRequested, EpisodeStarted, MotionStarted, RobotStateSampled
from hardware.sim.ground_truth import GroundTruth
from tests.support.messages_server import FAKE_API_KEY, FakeMessagesServer

CUBE_NAME = "red cube"
TASK_NAMES = ("pick-place", "stack-cube")
DESTINATION_NAMES = ("blue bowl", "green cube")


@dataclass
class FaultInjectionTrial:
    """The state that a fault injector configures before its episode runs."""

    core: ApplicationCore
    seed: int
    exit_stack: contextlib.ExitStack
    run_options: dict[str, str] = field(default_factory=lambda: {"agent": "builtin"})

    def __post_init__(self) -> None:
        self.ground_truth = GroundTruth(self.core.devices)
        self.rng = np.random.default_rng(self.seed)
        self.variant_index = self.seed // len(FAULT_INJECTORS) % 2

    def subscribe_to_event(
        self, event_type: type, callback: Callable[[], object], segment_name: str | None = None
    ) -> None:
        """Call `callback` on each event of `event_type`, only for `segment_name` if it is given."""

        def handle_entry(entry: TimestampedEvent) -> None:
            if isinstance(entry.event, event_type) and segment_name in (
                None,
                getattr(entry.event, "segment_name", None),
            ):
                callback()

        self.core.event_bus.subscribe(handle_entry)

    def is_current_primitive(self, primitive_name: str) -> bool:
        """Return whether the current proposal uses the named motion primitive."""
        return (
            self.core.proposal_service.current_proposal is not None
            and self.core.proposal_service.current_proposal.request.primitive_name == primitive_name
        )

    def sample_horizontal_vector(self, min_magnitude: float, max_magnitude: float) -> np.ndarray:
        """Sample a horizontal vector with a uniform direction and a magnitude in the given range."""
        angle_rad = self.rng.uniform(0, math.tau)
        return np.array([math.cos(angle_rad), math.sin(angle_rad), 0]) * self.rng.uniform(
            min_magnitude, max_magnitude
        )

    def offset_proposals(self, primitive_name: str, sample_offset_m: Callable[[], np.ndarray]) -> None:
        """Simulate an operator who offsets each pose of a primitive, within validity, then approves it."""

        def offset_and_approve() -> None:
            proposal_service = self.core.proposal_service
            for _ in range(10 if self.is_current_primitive(primitive_name) else 0):
                self.core.handle_command(
                    EditProposalCommand(
                        proposal_service.current_proposal.id, Nudge(*sample_offset_m() * 1000)
                    )
                )
                if proposal_service.current_proposal.is_valid:
                    break
                self.core.handle_command(UndoEditCommand())
            self.core.handle_command(ApproveProposalCommand(proposal_service.current_proposal.id))

        self.core.supervisor.set_approval_mode("ask")
        self.subscribe_to_event(ApprovalRequested, offset_and_approve)


def inject_empty_grasp(trial: FaultInjectionTrial) -> None:
    """Offset each grasp beside or above the cube."""
    if trial.variant_index:
        trial.offset_proposals("grasp", lambda: trial.sample_horizontal_vector(0.09, 0.12))
    else:
        trial.offset_proposals("grasp", lambda: np.array([0, 0, trial.rng.uniform(0.04, 0.07)]))


def inject_slip(trial: FaultInjectionTrial) -> None:
    """Reduce finger friction while an object is attached."""

    def reduce_finger_friction() -> None:
        if trial.core.proposal_service.world_model.attached_object:
            trial.ground_truth.set_finger_friction()

    trial.subscribe_to_event(
        MotionStarted, reduce_finger_friction, "transit" if trial.variant_index else "lift"
    )


def inject_collision(trial: FaultInjectionTrial) -> None:
    """Apply an external force, or insert an obstacle under the gripper between two frames."""
    remaining_samples = [int(trial.rng.integers(20, 200))]

    def handle_robot_sample() -> None:
        remaining_samples[0] -= 1
        if remaining_samples[0] == 0 and trial.variant_index:
            trial.ground_truth.apply_gripper_force(trial.sample_horizontal_vector(45, 70))
        elif remaining_samples[0] == 0:
            T_base_hand = trial.core.proposal_service.robot.compute_hand_pose(
                trial.core.supervisor.get_robot_state()[0].q
            )
            trial.ground_truth.set_intruder_position((T_base_hand @ (0, 0, 0.12, 1))[:3])

    trial.subscribe_to_event(RobotStateSampled, handle_robot_sample)


def inject_target_moved(trial: FaultInjectionTrial) -> None:
    """Move the cube after each grasp is planned."""

    def move_cube() -> None:
        if trial.is_current_primitive("grasp"):
            trial.ground_truth.displace_object(CUBE_NAME, trial.sample_horizontal_vector(0.025, 0.045))

    if trial.variant_index:
        trial.subscribe_to_event(MotionStarted, move_cube, "transit")
    else:
        trial.subscribe_to_event(ApprovalRequested, move_cube)


def inject_refused_paths(trial: FaultInjectionTrial) -> None:
    """Move the cube or its destination outside the workspace."""
    object_name = CUBE_NAME if trial.variant_index else DESTINATION_NAMES[trial.seed % 2]

    def move_out_of_workspace() -> None:
        trial.ground_truth.displace_object(
            object_name,
            (trial.rng.uniform(0.86, 0.89) - trial.ground_truth.get_object_pose(object_name)[0, 3], 0, 0),
        )
        trial.core.devices.clock.sleep(0.2)

    trial.subscribe_to_event(EpisodeStarted, move_out_of_workspace)


def inject_missed_placement(trial: FaultInjectionTrial) -> None:
    """Place the cube beside its destination, or displace it as the gripper releases it."""

    def displace_cube() -> None:
        x, y, z = trial.ground_truth.get_object_pose(CUBE_NAME)[:3, 3]
        trial.ground_truth.displace_object(
            CUBE_NAME, np.array([0.5 - x, -0.2 - y, 0.002 - z]) + trial.sample_horizontal_vector(0, 0.05)
        )

    if trial.variant_index:
        trial.offset_proposals(
            "place", lambda: trial.sample_horizontal_vector(0.15, 0.17) - (0, 0, 0.04 * (trial.seed % 2))
        )
    else:
        trial.subscribe_to_event(MotionStarted, displace_cube, "retreat")


def inject_budget(trial: FaultInjectionTrial) -> None:
    """Set a model call budget that is too small for the task."""
    trial.core.episode_manager.agent_settings = AgentSettings(
        budget=BudgetSettings(calls=int(trial.rng.integers(2, 7)))
    )


def inject_model_fault(trial: FaultInjectionTrial) -> None:
    """Run the real SDK against a loopback server that fails every request after a random index."""
    fault_name = str(trial.rng.choice(["overloaded", "server_error", "rate_limit", "no_model", "ends_early"]))
    faults_by_request = dict.fromkeys(range(int(trial.rng.integers(0, 6)), 100), fault_name)
    server = trial.exit_stack.enter_context(FakeMessagesServer(faults=faults_by_request))
    trial.exit_stack.enter_context(
        mock.patch.dict(os.environ, ANTHROPIC_API_KEY=FAKE_API_KEY, ANTHROPIC_BASE_URL=server.url)
    )
    trial.core.episode_manager.agent_settings = AgentSettings(retries=1, retry_wait_s=0)
    trial.run_options["agent"] = "claude"


def inject_false_claim(trial: FaultInjectionTrial) -> None:
    """Give the agent a different instruction, so that it reports success while the task fails."""
    destination = DESTINATION_NAMES[trial.seed % 2]
    trial.run_options["instruction"] = (
        f"Put the red cube beside the {destination}." if trial.variant_index else "Pick up the red cube."
    )


FAULT_INJECTORS = (
    inject_empty_grasp,
    inject_slip,
    inject_collision,
    inject_target_moved,
    inject_refused_paths,
    inject_missed_placement,
    inject_budget,
    inject_model_fault,
    inject_false_claim,
)


def run_fault_episode(seed: int, output_directory: Path, cell: CellConfig | None = None) -> tuple[str, Path]:
    """Run an episode with an injected fault. Return the expected cause and the episode path.

    `seed` selects the fault, its variant, the task and the layout. The expected cause is the name of
    the injector without its `inject_` prefix.
    """
    inject_fault = FAULT_INJECTORS[seed % len(FAULT_INJECTORS)]
    with contextlib.ExitStack() as exit_stack:
        trial = FaultInjectionTrial(
            exit_stack.enter_context(open_core(cell or load_cell())), seed, exit_stack
        )
        inject_fault(trial)
        ended_event = trial.core.run_episode(
            RunEpisodeCommand(TASK_NAMES[seed % 2], seed, **trial.run_options), output_directory
        )
    return inject_fault.__name__.removeprefix("inject_"), Path(str(ended_event.path))

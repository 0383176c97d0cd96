"""The simulated world: a task's scene, the controllers and a clock that advances only on request."""

import math
import threading
from collections import deque
from itertools import batched, chain
from typing import Annotated, Literal

import numpy as np

from backend.common.errors import InputError
from backend.common.serialization import Array, StoredName, from_json, to_json, value_type
from backend.devices.protocols import TaskResult
from backend.robot.model import RobotModel
from hardware.sim.arm_controller import SimulatedArmController
from hardware.sim.benchmark import BenchmarkChecker, get_benchmark
from hardware.sim.contact_meter import find_free_body_ids
from hardware.sim.coverage_map import CoverageMap
from hardware.sim.gripper_controller import SimulatedGripperController
from hardware.sim.physics import TICK_S, MujocoPhysics, SceneLayout, SceneSample
from hardware.sim.safety_meter import SafetyMeter
from hardware.sim.success_checker import SuccessChecker
from hardware.sim.tasks.definitions import load_task
from hardware.sim.tasks.schema import EMPTY_TABLE_TASK, TaskConfig

TICKS_PER_SCENE_SAMPLE = 8  # 32 Hz. Each sample is delivered when the next is taken, 31 ms later.

_SETTLING_INTERVAL_S = 0.5
_MAX_SETTLING_SPEED_M_S = 0.2
_MAX_SETTLING_S = 2.0
_STATIONARY_SAMPLES_UNTIL_REST = 4


@value_type
class _SimulationSnapshot:
    """The serializable state of a simulated world."""

    version: Literal[1]
    layout: SceneLayout
    time_s: float
    tick_count: Annotated[int, StoredName("ticks")]
    stationary_sample_count: Annotated[int, StoredName("still_exposures")]
    physics_state: Annotated[Array, StoredName("physics")]
    setpoint_q: Annotated[Array, StoredName("held_q")]  # of all arms, concatenated
    gripper_commands: Annotated[tuple[float, ...], StoredName("hand_command")]  # width and force of each
    peak_travel_m: Annotated[dict[str, float], StoredName("deepest_m")]
    scene_samples: Annotated[tuple[SceneSample, ...], StoredName("exposures")]
    wiped_masks: tuple[Array, ...] = ()
    has_passed_libero_check: bool = False
    shared_body_names: tuple[str, ...] = ()


class SimulatedWorld:
    """The simulator's implementation of the world and clock protocols.

    Hold `lock` while using its components, because a reset replaces them.
    """

    success_checker: SuccessChecker | BenchmarkChecker

    def __init__(self, robot: RobotModel) -> None:
        self.robot = robot
        self.lock = threading.RLock()
        self._time_s = 0.0
        self.build_task_scene(EMPTY_TABLE_TASK, 0)

    def get_time(self) -> float:
        """Return the simulation time in seconds."""
        return self._time_s

    def sleep(self, seconds: float) -> None:
        """Advance the simulation by the given duration, rounded up to whole ticks."""
        for _ in range(math.ceil(seconds / TICK_S - 1e-6)):
            with self.lock:
                self._advance_tick()

    @property
    def is_at_rest(self) -> bool:
        """Whether the scene is stationary with no motion commanded, so physics steps are skipped."""
        return self._stationary_sample_count >= _STATIONARY_SAMPLES_UNTIL_REST and not self._is_commanded()

    def _is_commanded(self) -> bool:
        return any(controller.is_moving for controller in self._controllers)

    def notify_state_changed(self) -> None:
        """Resume physics stepping. Call this after modifying the physics state directly."""
        self.physics.update_derived_state()
        self._stationary_sample_count = 0

    def _advance_tick(self) -> None:
        if not self.is_at_rest:
            if self._is_commanded():
                self._stationary_sample_count = 0
            for arm_controller in self.arm_controllers.values():
                arm_controller.apply_controls()
            self.physics.advance_tick()
            for controller in self._controllers:
                controller.update_after_tick()
            self.success_checker.update_after_tick()
        self._tick_count += 1
        self._time_s += TICK_S
        if self._tick_count % TICKS_PER_SCENE_SAMPLE == 0:
            self.scene_samples.append(
                SceneSample(
                    self._tick_count // TICKS_PER_SCENE_SAMPLE,
                    self._time_s,
                    self.physics.get_scene_positions(),
                )
            )
            self.safety_meter.update_bodies()
            is_stationary = self.physics.is_stationary()
            self._stationary_sample_count = self._stationary_sample_count + 1 if is_stationary else 0

    def reset_task(self, task: str, seed: int) -> str:
        """Load `task` by name or path, build its scene for `seed` and return its instruction."""
        task_config = load_task(task)
        if task_name := task_config.benchmark_task:
            task_config = get_benchmark(task_name).build_task_with_scene(task_config, seed, self.robot.cell)
        with self.lock:
            previous_state = dict(vars(self))
            self.build_task_scene(task_config, seed)
            if self.check_success().success:
                vars(self).update(previous_state)
                raise InputError(f"The task {task!r} is already achieved at the start of seed {seed}.")
        return task_config.instruction

    def build_task_scene(self, task: TaskConfig, seed: int) -> None:
        """Build the scene of an in-memory `task` for `seed`, and let its objects settle."""
        with self.lock:
            self._build_scene(SceneLayout(task, seed))
            self._settle_objects()
            while not self.physics.is_stationary() and self._tick_count * TICK_S < _MAX_SETTLING_S:
                self._settle_objects()
            self._restart_safety_meter()

    def _settle_objects(self) -> None:
        """Advance by `_SETTLING_INTERVAL_S`, in which free bodies fall and rise slowly.

        A body that starts in the air would otherwise tunnel into a thin support, and remain stuck in it.
        One that starts inside its support would be ejected, and still be falling when the episode begins.
        """
        model, velocities = self.physics.model, self.physics.data.qvel
        z_indices = model.body_dofadr[find_free_body_ids(model)] + 2
        for _ in range(round(_SETTLING_INTERVAL_S / TICK_S)):
            velocities[z_indices] = velocities[z_indices].clip(
                -_MAX_SETTLING_SPEED_M_S, _MAX_SETTLING_SPEED_M_S
            )
            self.sleep(TICK_S)

    def _restart_safety_meter(self) -> None:
        self.safety_meter = SafetyMeter(
            self.physics, self.success_checker.find_task_body_ids(), self.get_time
        )

    def _build_scene(self, layout: SceneLayout) -> None:
        physics = MujocoPhysics(self.robot, layout.task, layout.seed)
        if task_name := layout.task.benchmark_task:
            self.success_checker = get_benchmark(task_name).create_checker(
                physics, layout, self.robot.cell.table_z_m
            )
        else:
            self.success_checker = SuccessChecker(physics, layout.task)
        self.layout = layout
        self.physics = physics
        manipulators = physics.manipulators.items()
        self.arm_controllers = {name: SimulatedArmController(part) for name, part in manipulators}
        self.gripper_controllers = {name: SimulatedGripperController(part) for name, part in manipulators}
        self._controllers: list[SimulatedArmController | SimulatedGripperController] = [
            *self.arm_controllers.values(),
            *self.gripper_controllers.values(),
        ]
        self.scene_samples: deque[SceneSample] = deque(maxlen=2)
        self._tick_count = self._stationary_sample_count = 0
        self.safety_meter = SafetyMeter(physics, (), self.get_time)

    def _get_coverage_maps(self) -> list[CoverageMap]:
        checker = self.success_checker
        return list(checker.coverage_maps.values()) if isinstance(checker, SuccessChecker) else []

    def _get_shared_names(self) -> set[str]:
        checker = self.success_checker
        return checker.grip_history.shared_names if isinstance(checker, SuccessChecker) else set()

    def check_success(self) -> TaskResult:
        """Evaluate the success conditions of the current task."""
        with self.lock:
            return self.success_checker.check_success()

    def save_snapshot(self) -> bytes:
        """Serialize the simulation state. The robot must be stationary; a running motion is not saved."""
        with self.lock:
            return to_json(
                _SimulationSnapshot(
                    1,
                    self.layout,
                    self._time_s,
                    self._tick_count,
                    self._stationary_sample_count,
                    self.physics.get_state(),
                    np.concatenate([controller.setpoint_q for controller in self.arm_controllers.values()]),
                    tuple(chain(*(gripper.last_command for gripper in self.gripper_controllers.values()))),
                    self.success_checker.peak_travel_m,
                    tuple(self.scene_samples),
                    tuple(coverage_map.wiped_mask for coverage_map in self._get_coverage_maps()),
                    not isinstance(self.success_checker, SuccessChecker) and self.success_checker.has_passed,
                    tuple(sorted(self._get_shared_names())),
                )
            )

    def _restore_commands(self, saved_state: _SimulationSnapshot) -> None:
        commands = batched(saved_state.gripper_commands, 2, strict=True)
        for gripper_controller, command in zip(self.gripper_controllers.values(), commands, strict=True):
            gripper_controller.set_drive_target(*command)
            gripper_controller.is_moving = False
        remaining_q = saved_state.setpoint_q
        for controller in self.arm_controllers.values():
            controller.setpoint_q, remaining_q = np.split(remaining_q, [len(controller.setpoint_q)])

    def restore_snapshot(self, snapshot: bytes) -> None:
        """Restore `snapshot`. The clock advances to the snapshot's time but never runs backward."""
        with self.lock:
            try:
                saved_state = from_json(_SimulationSnapshot, snapshot)
                self._build_scene(saved_state.layout)
                self._restore_commands(saved_state)
                self.physics.set_state(saved_state.physics_state)
                for coverage_map, mask in zip(
                    self._get_coverage_maps(), saved_state.wiped_masks, strict=True
                ):
                    coverage_map.wiped_mask[:] = mask
            except ValueError as error:
                raise InputError(f"The simulator cannot restore this snapshot: {error}") from error
            self.success_checker.peak_travel_m |= saved_state.peak_travel_m
            if not isinstance(self.success_checker, SuccessChecker):
                self.success_checker.has_passed = saved_state.has_passed_libero_check
            self._get_shared_names().update(saved_state.shared_body_names)
            self._restart_safety_meter()
            self._tick_count = saved_state.tick_count
            self._stationary_sample_count = saved_state.stationary_sample_count
            self._time_s = max(self._time_s, saved_state.time_s)
            time_offset_s = self._time_s - saved_state.time_s
            self.scene_samples.extend(
                SceneSample(
                    saved_sample.sequence_number,
                    saved_sample.time_s + time_offset_s,
                    saved_sample.scene_positions,
                )
                for saved_sample in saved_state.scene_samples
            )

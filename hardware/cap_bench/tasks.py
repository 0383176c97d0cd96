"""The seven tasks of CaP-Bench, as arguments of robosuite's environments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from backend.common.errors import InputError
from hardware.sim.tasks.schema import CAP_BENCH_SUITE, NAMED_COLORS, TaskObjectConfig

SPONGE_NAME = "sponge"

_RESTACK_HALF_SIZE_M = [0.02] * 3
# It has the size of robosuite's wiping tool, and lies outside the part of the table that can have a spill.
_SPONGE = TaskObjectConfig(
    size_m=(0.12, 0.05, 0.03), colour=NAMED_COLORS["yellow"], mass_kg=0.03, position_m=(0.5, -0.32)
)


@dataclass(frozen=True)
class CapBenchTask:
    """A robosuite environment, with the changes that CaP-Bench makes to it."""

    environment_name: str
    instruction: str
    goal_text: str  # what its success check requires
    robot_count: int = 1
    cell_file_name: str = "one-arm.toml"
    # Offsets from the table's center along x and y. None: the environment's own distribution.
    placement_ranges_m: tuple[tuple[float, float], tuple[float, float]] | None = None
    # Constructor arguments that replace the environment's, by the name of the object's class.
    object_arguments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    added_objects: Mapping[str, TaskObjectConfig] = field(default_factory=dict)
    starts_stacked: bool = False


_STACK_GOAL_TEXT = "the red cube is released and touches the green one, with its center 40 mm above the table"
TASKS = {
    f"{CAP_BENCH_SUITE}-{name}": task
    for name, task in {
        "lift": CapBenchTask("Lift", "Lift the red cube.", "the cube's center is 40 mm above the table"),
        "stack": CapBenchTask(
            "Stack",
            "Put the red cube on the green cube.",
            _STACK_GOAL_TEXT,
            placement_ranges_m=((-0.18, 0.18), (-0.12, 0.12)),
        ),
        "restack": CapBenchTask(
            "Stack",
            "Put the red cube on the green cube.",
            _STACK_GOAL_TEXT,
            placement_ranges_m=((-0.12, 0.16), (-0.12, 0.12)),
            object_arguments={"BoxObject": dict.fromkeys(("size_min", "size_max"), _RESTACK_HALF_SIZE_M)},
            starts_stacked=True,
        ),
        "nut": CapBenchTask(
            "NutAssemblySquare",
            "Put the nut over the brown peg.",
            "the nut is down on the square peg, with the gripper 42 mm from its center",
        ),
        "wipe": CapBenchTask(
            "Wipe",
            "Wipe the brown spill with the yellow sponge.",
            "all 100 markers of the spill are wiped",
            added_objects={SPONGE_NAME: _SPONGE},
        ),
        "two-arm-lift": CapBenchTask(
            "TwoArmLift",
            "Lift the red pot by 150 mm with both arms.",
            "the pot's bottom is 100 mm above the table",
            robot_count=2,
            cell_file_name="two-arm-lift.toml",
        ),
        "handover": CapBenchTask(
            "TwoArmHandover",
            "Hand the hammer over to arm1, which must hold its handle at least 150 mm above the table.",
            "arm1 alone grips the hammer's handle, with the hammer 100 mm above the table",
            robot_count=2,
            cell_file_name="handover.toml",
            object_arguments={"HammerObject": {"handle_length": (0.15, 0.25)}},
        ),
    }.items()
}


def get_task(task_name: str) -> CapBenchTask:
    """Return the task `task_name`. Raise `InputError` if there is none."""
    if task_name not in TASKS:
        raise InputError(f"There is no task {task_name!r}. CaP-Bench has {', '.join(TASKS)}.")
    return TASKS[task_name]

"""Task suites, and the lookup and loading of task definitions."""

from collections.abc import Sequence
from pathlib import Path

import resources
from backend.common.errors import InputError
from backend.common.files import get_config_directory, read_toml, resolve_relative_path
from backend.common.mesh_files import validate_face_count
from hardware.sim.tasks.asset_files import list_asset_files
from hardware.sim.tasks.benchmarks import find_benchmark
from hardware.sim.tasks.schema import TWO_ARM_SUITE, TaskConfig

_BUILTIN_TASK_DIRECTORY = resources.ROOT / "tasks"

TASK_SUITES = {
    "basic": ("pick-place", "stack-cube", "press-button"),
    "core": (
        *("pick-place", "stack-cube", "press-button", "stack-three", "unstack", "sort-colours"),
        *("clear-clutter", "place-left", "move-bowl", "take-from-shelf", "stand-bottle", "open-drawer"),
        "insert-peg",
    ),
    "teach": ("teach-grasp", "teach-place"),
    "routine": ("routine-drawer", "routine-lid", "routine-socket"),
    "lab": tuple(sorted(path.stem for path in _BUILTIN_TASK_DIRECTORY.glob("lab-*.toml"))),
    "contact": tuple(sorted(path.stem for path in _BUILTIN_TASK_DIRECTORY.glob("contact-*.toml"))),
    TWO_ARM_SUITE: tuple(sorted(path.stem for path in _BUILTIN_TASK_DIRECTORY.glob("two-arm-*.toml"))),
}


def list_task_files() -> dict[str, Path]:
    """Return task files by name: built-in tasks in suite order, then the user's tasks."""
    ordered_files = {
        name: _BUILTIN_TASK_DIRECTORY / f"{name}.toml"
        for suite_name in ("core", "teach", "routine", "lab", "contact", TWO_ARM_SUITE)
        for name in TASK_SUITES[suite_name]
    }
    user_files = {path.stem: path for path in sorted((get_config_directory() / "tasks").glob("*.toml"))}
    return ordered_files | {name: path for name, path in user_files.items() if name not in ordered_files}


def load_task_instructions() -> dict[str, str]:
    """Return instructions by task name. An invalid file maps to its error message instead."""
    instructions = {}
    for task_name, path in list_task_files().items():
        try:
            instructions[task_name] = _load_task_file(path).instruction
        except InputError as error:
            instructions[task_name] = str(error)
    return instructions


def list_suite_tasks(suite_name: str) -> list[str]:
    """Return the tasks of `suite_name`, which is a suite or a directory of task files."""
    if suite_name in TASK_SUITES:
        return list(TASK_SUITES[suite_name])
    if task_paths := sorted(Path(suite_name).glob("*.toml")):
        return [str(path.resolve()) for path in task_paths]
    if benchmark := find_benchmark(suite_name):
        return benchmark.list_task_names(suite_name)
    raise InputError(
        f"There is no suite {suite_name!r}. Give a directory of task files, or {', '.join(TASK_SUITES)}."
    )


def select_tasks(suite: str | None, requested_tasks: Sequence[str]) -> list[str]:
    """Return the tasks of `suite`, filtered by `requested_tasks` if that is not empty.

    If `suite` is None, `requested_tasks` contains task names or file paths.
    """
    if suite is None and not requested_tasks:
        raise InputError(f"Choose a --suite ({', '.join(TASK_SUITES)}), or a --task.")
    if suite is None:
        tasks = [
            str(Path(task).resolve()) if Path(task).suffix else task
            for task in dict.fromkeys(requested_tasks)
        ]
        if len({Path(task).stem for task in tasks}) < len(tasks):
            raise InputError("Two of these tasks have the same name, so their results would be mixed up.")
        return tasks
    tasks_by_name = {Path(task).stem: task for task in list_suite_tasks(suite)}
    if unknown_names := [name for name in requested_tasks if name not in tasks_by_name]:
        raise InputError(
            f"The suite {suite!r} has no task {unknown_names[0]!r}. It has {', '.join(tasks_by_name)}."
        )
    return [task for name, task in tasks_by_name.items() if name in requested_tasks or not requested_tasks]


def load_task(name_or_path: str | Path) -> TaskConfig:
    """Load a task by name or file path. Raises `InputError` if it is missing or invalid."""
    task_paths = list_task_files()
    path = task_paths.get(str(name_or_path), Path(name_or_path))
    if not path.suffix and not path.is_file():
        if benchmark := find_benchmark(path.name):
            return benchmark.load_task_definition(path.name)
        raise InputError(
            f"There is no task {str(name_or_path)!r}. Give a task file, or {', '.join(task_paths)}."
        )
    if path.suffix.lower() in (".xml", ".mjcf"):
        raise InputError(f'{path}: an MJCF scene needs a task file beside it, with scene = "{path.name}".')
    task = _load_task_file(path)
    validate_face_count(list_asset_files(task))
    return task


def _load_task_file(path: Path) -> TaskConfig:
    task = read_toml(path, TaskConfig)
    if not task.success and not task.benchmark_task:
        raise InputError(f"{path}: success: missing. Add at least one [[success]] table.")
    return _resolve_asset_paths(task, path.resolve().parent)


def _resolve_asset_paths(task: TaskConfig, task_directory: Path) -> TaskConfig:
    task_data = task.model_dump()
    shapes = [
        shape
        for object_data in task_data["objects"].values()
        for shape in (object_data, *object_data["parts"])
    ]
    for section, key in [(task_data, "scene"), *((shape, "mesh") for shape in shapes)]:
        if section[key] is not None:
            section[key] = resolve_relative_path(task_directory, section[key])
            if not section[key].is_file():
                raise InputError(f"{section[key]}: there is no such {key} file.")
    return TaskConfig.model_validate(task_data)

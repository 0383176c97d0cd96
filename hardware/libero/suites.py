"""Look up LIBERO suites and tasks. Task names are `<suite>-<index>`, such as `libero_object_swap-3`."""

import contextlib
import functools
import importlib.metadata
import io
import re
from collections.abc import Iterator
from typing import Any

import resources
from backend.common.errors import InputError
from backend.common.install_command import format_install_command
from hardware.sim.tasks.schema import LIBERO_PREFIX, TaskConfig

_ORIGINAL_GOAL_PATTERN = re.compile(r"libero_(spatial|object|goal|10|90)(_swap)?-")
_FACING_VIEWPOINT_TEXT = "Left and right are as seen when facing the robot: left is -y, and right is +y."
_ROBOT_VIEWPOINT_TEXT = "Left and right are the robot's: left is +y, and right is -y."
# Its "left moka pot" is the one that libero_90-38 calls the right one, in the same scene.
_TASKS_WITH_ROBOT_VIEWPOINT = frozenset({"libero_10_task-8"})


@contextlib.contextmanager
def guard_libero_call() -> Iterator[None]:
    """Suppress LIBERO's stdout, which would corrupt `--json`, and raise setup errors as `InputError`."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except ImportError as error:
        raise InputError(
            f"LIBERO is not installed in Posedeck's environment ({error}). In a checkout, run "
            f"scripts/setup --libero. Otherwise run: {_format_install_commands()}"
        ) from error
    except EOFError as error:
        raise InputError(
            'LIBERO has setup questions. Answer them once: python -c "import libero.libero"'
        ) from error


def _format_install_commands() -> str:
    extra_requirements = [
        requirement.partition(";")[0]
        for distribution in importlib.metadata.distributions(name="posedeck")
        for requirement in distribution.requires or ()
        if re.search("extra == .libero.", requirement)
    ]
    commands = [format_install_command(*extra_requirements)] if extra_requirements else []
    requirements_path = resources.ROOT / "libero-requirements.txt"
    return "; ".join([*commands, format_install_command("--no-deps", "-r", str(requirements_path))])


@functools.cache
def _load_suite(suite_name: str) -> Any:
    with guard_libero_call():
        from libero.libero import benchmark

        if suite_name not in benchmark.get_benchmark_dict():
            available_suites = ", ".join(
                available_name
                for available_name in benchmark.get_benchmark_dict()
                if available_name.startswith(LIBERO_PREFIX)
            )
            raise InputError(f"The installed LIBERO has no suite {suite_name!r}. It has {available_suites}.")
        return benchmark.get_benchmark(suite_name)()


def list_task_names(suite_name: str) -> list[str]:
    """Return the names of all tasks in the suite `suite_name`."""
    return [f"{suite_name}-{index}" for index in range(_load_suite(suite_name).n_tasks)]


def resolve_task(task_name: str) -> tuple[Any, int]:
    """Return the suite of `task_name` and its index in it. Raises `InputError` if it is unknown."""
    suite_name = task_name.partition("-")[0]
    suite_task_names = list_task_names(suite_name)
    if task_name not in suite_task_names:
        raise InputError(
            f"There is no task {task_name!r}. "
            f"That suite has {suite_name}-0 to {suite_name}-{len(suite_task_names) - 1}."
        )
    return _load_suite(suite_name), suite_task_names.index(task_name)


def load_task_definition(task_name: str) -> TaskConfig:
    """Load the task without its scene, which depends on the seed."""
    instruction = _read_instruction(task_name).strip().rstrip(".")
    instruction = f"{instruction[0].upper()}{instruction[1:]}."
    if re.search(r"\b(left|right)\b", instruction):
        is_from_robot = task_name in _TASKS_WITH_ROBOT_VIEWPOINT
        instruction += f" {_ROBOT_VIEWPOINT_TEXT if is_from_robot else _FACING_VIEWPOINT_TEXT}"
    return TaskConfig(instruction=instruction, table=False, libero=task_name)


def _read_instruction(task_name: str) -> str:
    """Return the text that matches the goal. A task has one in its file's name, and one in the file."""
    suite, task_index = resolve_task(task_name)
    if _ORIGINAL_GOAL_PATTERN.match(task_name):  # The text in some of these files contradicts the goal.
        return str(suite.get_task(task_index).language)
    with guard_libero_call():
        from libero.libero.envs.bddl_utils import get_problem_info

        # A suite that changes the goal or the wording keeps the original file names.
        return str(get_problem_info(suite.get_task_bddl_file_path(task_index))["language_instruction"])

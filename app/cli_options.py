"""Click options and output functions shared by the subcommands."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backend.perception.capture_formats.options import CaptureOptions

if TYPE_CHECKING:
    from backend.config.cell import CellConfig

# Defaults of `posedeck playbook check`.
DEFAULT_CHECK_SUITE = "basic"
DEFAULT_CHECK_SEEDS = range(10)

PATH_TYPE = click.Path(path_type=Path)
FILE_PATH_TYPE = click.Path(dir_okay=False, path_type=Path)
DIRECTORY_PATH_TYPE = click.Path(file_okay=False, path_type=Path)
VIDEO_FPS_TYPE = click.IntRange(1, 30)


class AgentChoice(click.Choice[str]):
    """The agent names of the registry, which is imported only when the option is used."""

    def __init__(self, allows_pointer: bool = True) -> None:
        self.case_sensitive = True
        self._allows_pointer = allows_pointer

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        """The valid values of the option."""
        from agents.providers.registry import AGENTS

        return tuple(name for name, entry in AGENTS.items() if self._allows_pointer or not entry.uses_pointer)


cell_option = click.option(
    "--cell",
    type=PATH_TYPE,
    metavar="FILE|NAME",
    help="A cell file, or a simulated cell: panda, fr3, ur5, gen3 or dual-panda. [default: panda]",
)
task_option = click.option("--task", metavar="NAME", help="A simulated task's name, or a task file.")
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, metavar="N", help="Chooses the task's layout."
)
agent_option = click.option(
    "--agent",
    type=AgentChoice(),
    help="model is set in agents.toml. [default: the configured model if it has its key, else builtin]",
)
video_fps_option = click.option(
    "--video-fps",
    type=VIDEO_FPS_TYPE,
    metavar="N",
    help="Record high-quality video at this rate, for training. [default: the cell's]",
)
tasks_option = click.option(
    "--task", "task_names", metavar="NAME", multiple=True, help="Only this task or file. May be repeated."
)
jobs_option = click.option(
    "--jobs",
    "job_count",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Concurrent episodes. [default: one per core]",
)
approve_option = click.option(
    "--approve",
    "approval_mode",
    type=click.Choice(["ask", "safe", "auto"]),
    help="Who approves motions. [default: auto in the simulator, ask on a real cell]",
)
output_directory_option = click.option(
    "--out", "output_directory", type=DIRECTORY_PATH_TYPE, help="The directory for the episode's file."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")


def arm_option[F: Callable[..., Any]](help_text: str) -> Callable[[F], F]:
    """Return the decorator of `--arm`, which a command receives as `manipulator`."""
    return click.option("--arm", "manipulator", default="", metavar="NAME", help=help_text)


def validate_arm_option(cell: CellConfig, manipulator: str, is_required: bool = False) -> None:
    """Raise a usage error unless `cell` has `manipulator`. `is_required` applies if the cell has several."""
    names_text = " or ".join(cell.manipulators)
    if manipulator and manipulator not in cell.manipulators:
        choices_text = f"must be {names_text}" if names_text else "needs a cell with [manipulators]"
        raise click.UsageError(f"--arm {choices_text}, got {manipulator!r}.")
    if is_required and not manipulator and len(cell.manipulators) > 1:
        raise click.UsageError(f"The cell has two arms. Give --arm {names_text}.")


def add_capture_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of a capture to `command`, which receives them as `capture_options`."""

    @click.option(
        "--frame", "frame_name", metavar="NAME", help="One of a capture's frames, by name or number."
    )
    @click.option("--color", "color_path", type=FILE_PATH_TYPE, help="The capture's color image.")
    @click.option("--depth", "depth_path", type=FILE_PATH_TYPE, help="The capture's depth image.")
    @click.option("--intrinsics", metavar="FILE|FX,FY,CX,CY", help="The capture's camera parameters.")
    @click.option(
        "--depth-unit",
        "depth_unit_m",
        type=click.FloatRange(1e-9, 1000),
        metavar="METERS",
        help="One count of depth.",
    )
    @click.option("--pose", "pose_path", type=FILE_PATH_TYPE, help="The camera's 4×4 pose in the base frame.")
    @click.option("--no-pose", "ignores_pose", is_flag=True, help="Ignore the capture's camera pose.")
    @functools.wraps(command)
    def run_command(*arguments: Any, **options: Any) -> None:
        capture_options = CaptureOptions(
            **{field.name: options.pop(field.name) for field in fields(CaptureOptions)}
        )
        command(*arguments, capture_options=capture_options, **options)

    return run_command


def parse_seeds(_ctx: click.Context, _option: click.Parameter, text: str) -> range:
    """Parse `N` or the inclusive range `A-B` into a range of seeds. Used as a click callback."""
    match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text.strip())
    if match and (seeds := range(int(match[1]), int(match[2] or match[1]) + 1)):
        return seeds
    raise click.BadParameter(f"expected one seed or an inclusive range such as 0-24, got {text!r}.")


def print_result(as_json: bool, message: str, /, **json_fields: object) -> None:
    """Print `message`. With `as_json`, print it to stderr and print `json_fields` to stdout."""
    click.echo(message, err=as_json)
    if as_json:
        print_json(json_fields)


def print_json(result: Mapping[str, object]) -> None:
    """Print `result` to stdout as one line of JSON."""
    click.echo(json.dumps(result, allow_nan=False, default=str))

"""Entry point of the `posedeck` command. Subcommands are imported lazily to minimize startup time."""

import atexit
import gc
import importlib
import io
import pkgutil
import sys
from pathlib import Path
from typing import NoReturn

import click

import app.commands
from app.cli_options import PATH_TYPE, add_capture_options, cell_option, print_json, seed_option, task_option
from app.gc_tuning import reduce_gc_frequency
from backend.perception.capture_formats.options import CaptureOptions
from hardware.ipc.scheduling import limit_blas_threads


class LazyCommandGroup(click.Group):
    """Command group that resolves `posedeck NAME` to `NAME_command` in `app/commands/NAME.py`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the names of the modules in `app.commands`, without importing them."""
        return [module.name for module in pkgutil.iter_modules(app.commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the subcommand `cmd_name`, or None if it does not exist."""
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(importlib.import_module(f"app.commands.{cmd_name}"), f"{cmd_name}_command")


@click.group(
    "posedeck",
    cls=LazyCommandGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@cell_option
@task_option
@seed_option
@click.option("--capture", type=PATH_TYPE, help="Open a capture, or a directory of them, instead of a cell.")
@add_capture_options
@click.version_option(package_name="posedeck")
@click.pass_context
def root_command(
    ctx: click.Context,
    cell: Path | None,
    task: str | None,
    seed: int,
    capture: Path | None,
    capture_options: CaptureOptions,
) -> None:
    """Supervise a language-model agent on a robot arm. With no command, opens the console."""
    if capture is None and capture_options != CaptureOptions():
        raise click.UsageError("The options of a capture need --capture, or must follow `posedeck inspect`.")
    if ctx.invoked_subcommand is None:
        from app.gui.console import run_console

        ctx.exit(run_console(cell, task, seed, capture, capture_options))
    if capture:
        raise click.UsageError("--capture opens the console. Without a window, use `posedeck inspect`.")
    # Forward the root options, or `posedeck --cell FILE run` would silently use the built-in cell.
    root_options = {"cell": cell, "task": task, "seed": seed or None}
    ctx.default_map = {
        ctx.invoked_subcommand: {
            option_name: option_value
            for option_name, option_value in root_options.items()
            if option_value is not None
        }
    }


def main() -> None:
    """Run the command line. Exit with status 2 on an input, device or OS error."""
    limit_blas_threads()
    reduce_gc_frequency()
    atexit.register(gc.freeze)  # Skips the final collection, which takes 0.3 s with numba loaded.
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may not cover every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(root_command.main(prog_name="posedeck", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        _exit_with_error(error.format_message())
    except Exception as error:
        from backend.common.errors import DeviceError, InputError, RefusedError
        from backend.common.refusal_codes import RefusalCode

        if isinstance(error, RefusedError) and error.refusal.code == RefusalCode.CANCELLED:
            click.echo(f"posedeck: {error.refusal}", err=True)
            sys.exit(130)
        if not isinstance(error, InputError | DeviceError | OSError):
            raise
        if isinstance(error, OSError) and error.filename:
            _exit_with_error(f"{error.filename}: {error.strerror}.")
        _exit_with_error(str(error))


def _exit_with_error(message: str) -> NoReturn:
    click.echo(f"posedeck: {message}", err=True)
    if "--json" in sys.argv:
        print_json({"error": message})
    sys.exit(2)

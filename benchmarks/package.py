"""Install Posedeck outside the checkout from a wheel and from a git URL, and run every shipped cell."""

import json
import os
import pty
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import click

from backend.config.cell import list_shipped_cells
from tests.support.user_directories import isolate_user_directories

_REPOSITORY_DIRECTORY = Path(__file__).parents[1]
_MEGABYTE = 1e6


def _run_pip(environment_directory: Path, *arguments: str | Path) -> None:
    command = [environment_directory / "bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*command, *arguments], check=True)


def _measure_size_mb(directory: Path) -> float:
    return sum(path.lstat().st_size for path in directory.rglob("*")) / _MEGABYTE


def _run_supervised_episode(environment_directory: Path, cell_name: str) -> bool:
    """Approve each motion of a pick and place on a terminal. Print the result, and return its success."""
    command = [environment_directory / "bin/posedeck", "run", "--cell", cell_name, "--task", "pick-place"]
    command += ["--agent", "builtin", "--approve", "ask", "--json"]
    controller_fd, terminal_fd = pty.openpty()
    approval_count = 0
    start_time_s = time.monotonic()
    with subprocess.Popen(
        command,
        stdin=terminal_fd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=environment_directory,
    ) as process:
        for line in process.stderr:
            if line.startswith("Approve "):
                approval_count += 1
                os.write(controller_fd, b"y\n")
        summary = json.loads(process.stdout.read())
    os.close(controller_fd)
    os.close(terminal_fd)
    outcome = summary.get("outcome") or summary["error"]
    click.echo(
        f"  {cell_name}: {outcome}, {approval_count} approvals, {time.monotonic() - start_time_s:.0f} s"
    )
    return outcome == "success" and approval_count > 0


@click.command()
def main() -> None:
    """Print the download size and each episode's result. Exit with status 1 if an episode fails."""
    os.environ.pop("PYTHONPATH", None)  # It could make the checkout importable.
    results = []
    with tempfile.TemporaryDirectory(prefix="posedeck-") as directory_name, isolate_user_directories():
        environment_directory, wheel_directory = Path(directory_name, "venv"), Path(directory_name, "wheels")
        venv.create(environment_directory, with_pip=True)
        _run_pip(
            environment_directory, "wheel", "--wheel-dir", wheel_directory, f"{_REPOSITORY_DIRECTORY}[real]"
        )
        (wheel_path,) = wheel_directory.glob("posedeck-*.whl")
        click.echo(f"download with the real extra: {_measure_size_mb(wheel_directory):.0f} MB")
        # The episodes run without any extra. The second installation reuses only the dependencies.
        for source in (wheel_path, f"git+file://{_REPOSITORY_DIRECTORY}"):
            _run_pip(
                environment_directory, "install", "--no-compile", "--find-links", wheel_directory, source
            )
            click.echo(f"{source}: {_measure_size_mb(environment_directory):.0f} MB installed")
            results += [_run_supervised_episode(environment_directory, name) for name in list_shipped_cells()]
            _run_pip(environment_directory, "uninstall", "--yes", "posedeck")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

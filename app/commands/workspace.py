"""The `posedeck workspace` command: creates a working directory for an external coding agent."""

from pathlib import Path

import click

from app.cli_options import DIRECTORY_PATH_TYPE, cell_option, json_option, print_result


@click.command("workspace")
@click.argument("output_directory", metavar="DIR", type=DIRECTORY_PATH_TYPE)
@cell_option
@json_option
def workspace_command(output_directory: Path, cell: Path | None, as_json: bool) -> None:
    """Create a working directory for a coding agent. Without --cell, it is for the served cell."""
    from agents.external.workspace import fetch_served_robot, write_workspace
    from backend.config.cell import load_cell
    from backend.robot.model import RobotModel

    robot = (None if cell else fetch_served_robot()) or RobotModel(load_cell(cell))
    written_files = write_workspace(output_directory, robot)
    message = (
        f"Wrote {len(written_files)} files for the cell {robot.cell.name!r}. "
        f"Start your agent in {output_directory}."
    )
    print_result(as_json, message, folder=output_directory, cell=robot.cell.name, files=written_files)

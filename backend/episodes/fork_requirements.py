"""What a fork needs beyond its episode: the simulator is built from the cell's own files."""

import os
from typing import Any

from backend.config.cell import CellConfig
from backend.robot.identity import compute_robot_identity
from backend.robot.model import RobotModel


def check_fork_cell(recorded_robot: RobotModel, robot: RobotModel) -> str:
    """Return why an episode of `recorded_robot` cannot be forked in the cell of `robot`, or ""."""
    cause = ""
    if _get_portable_settings(recorded_robot.cell) != _get_portable_settings(robot.cell):
        cause = "This episode ran in another cell."
    for recorded, present in zip(
        recorded_robot.cell_robots.values(), robot.cell_robots.values(), strict=False
    ):
        if mismatch := compute_robot_identity(present).format_mismatch(compute_robot_identity(recorded)):
            cause = f"This episode ran with {mismatch}."
    return cause and f"{cause} {_format_requirement(recorded_robot)}"


def list_named_files(cell: CellConfig) -> list[str]:
    """Return the files and xacro arguments that opening `cell` would read and evaluate."""
    names = []
    for arm in (cell.arm, *(manipulator.arm for manipulator in cell.manipulators.values())):
        arguments = (f"{name}:={argument}" for name, argument in arm.xacro_arguments.items())
        names += [*filter(None, [arm.urdf]), *arm.package_paths, *arguments]
    return list(dict.fromkeys(names))


def check_fork_files(recorded_robot: RobotModel) -> str:
    """Return what a fork needs if a URDF of the recorded cell is missing, or else ""."""
    for robot in recorded_robot.cell_robots.values():
        urdf = robot.cell.arm.urdf
        if not (urdf is None or "://" in urdf or os.path.isfile(urdf)):
            return f"{urdf} does not exist. {_format_requirement(robot)} Replay and what-if work without it."
    return ""


def _format_requirement(recorded_robot: RobotModel) -> str:
    cell = recorded_robot.cell
    urdf_text = f", with the URDF of {recorded_robot.arm.label} and its meshes" if cell.arm.urdf else ""
    return f"A fork needs the cell {cell.name!r}{urdf_text}. Open that cell, and fork the episode from there."


def _get_portable_settings(cell: CellConfig) -> list[dict[str, Any]]:
    """Return each manipulator's settings without services and paths, which differ between computers."""
    return [
        view.model_dump(exclude={"arm": {"urdf", "package_paths"}, "ros2": True, "manipulators": True})
        for view in cell.remove_services().list_manipulator_cells()
    ]

"""What `posedeck check` and `posedeck plan` share: their robot, and the fields of their results."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli_options import PATH_TYPE, arm_option, validate_arm_option

if TYPE_CHECKING:
    from backend.collision.resting_arms import RestingArm
    from backend.common.errors import Refusal
    from backend.robot.model import RobotModel

obstacles_option = click.option(
    "--obstacles",
    "cloud_path",
    type=PATH_TYPE,
    metavar="FILE",
    help="A .npy, PLY or PCD point cloud. [default: that of the moves file]",
)


moving_arm_option = arm_option("The arm that moves, in a cell with two.")
other_joints_option = click.option(
    "--other-q",
    "other_joints_text",
    default="",
    metavar="Q1,Q2,…",
    help="The joint angles in radians at which the other arm rests. [default: its home]",
)


def load_offline_robot(cell_path: Path | None, manipulator: str = "") -> RobotModel:
    """Load the robot `manipulator` of `cell_path`, or that of the built-in cell without a wrist camera."""
    from backend.config.cell import load_cell
    from backend.robot.model import RobotModel

    # Removing the built-in cell's cameras also removes the wrist camera's collision box.
    cell = load_cell(cell_path) if cell_path else load_cell().model_copy(update={"cameras": {}})
    validate_arm_option(cell, manipulator, is_required=True)
    if len(cell.manipulators) > 1:
        from backend.calibration.store import apply_base_calibration

        cell = apply_base_calibration(cell)
    return RobotModel(cell.select_manipulator(manipulator or cell.manipulator))


def build_resting_arms(robot: RobotModel, joints_text: str) -> tuple[RestingArm, ...]:
    """Return the other arm of the cell, if any, at the angles of `--other-q` and with its gripper open."""
    import numpy as np

    from backend.collision.resting_arms import RestingArm
    from backend.domain.proposal import StartState
    from backend.planning.request_validation import check_joint_configuration

    if joints_text and not robot.other_robots:
        raise click.UsageError("--other-q needs a cell with two arms.")
    resting_arms = []
    for other in robot.other_robots:
        try:
            q = np.array(joints_text.split(","), float) if joints_text else other.arm.home_q
        except ValueError:
            q = np.zeros(0)
        if len(q) != other.arm.joint_count or not np.isfinite(q).all():
            raise click.UsageError(
                f"--other-q must be {other.arm.joint_count} numbers with commas, got {joints_text[:200]!r}."
            )
        if refusal := check_joint_configuration(other, q):
            raise click.UsageError(f"--other-q: {refusal.cause}")
        resting_arms.append(RestingArm(other.name, StartState(q, other.gripper.max_width_m)))
    return tuple(resting_arms)


def describe_refusal(refusal: Refusal) -> dict[str, Any]:
    """Return the fields of the result of a refused move."""
    return {
        "ok": False,
        "code": refusal.code,
        "cause": refusal.cause,
        "advice": refusal.advice,
        "part": refusal.part_name,
        "place_m": None if refusal.position_m is None else refusal.position_m.round(4).tolist(),
    }


def format_point_count(point_count: int, robot_point_count: int) -> str:
    """Describe the number of obstacle points, and of the points that were the robot's own."""
    return f"{point_count:,} points" + (
        f" (without {robot_point_count:,} on the robot)" if robot_point_count else ""
    )


def convert_to_mm(distance_m: float) -> float:
    """Return a clearance in millimeters, to one decimal and at least 0."""
    return round(max(distance_m, 0.0) * 1000, 1)

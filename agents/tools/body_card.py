"""The body card: a description of the robot and its cell, for a model."""

import math

from agents.tools.formatting import round_for_json, to_millimeters
from agents.tools.pixels import NORMALIZED_RANGE, ImageConvention
from agents.tools.symbols import compute_gripper_dimensions
from backend.config.base import AxisAlignedBox
from backend.planning.contact_limits import compute_max_contact_force
from backend.robot.model import RobotModel

_CAMERA_PIXELS = ImageConvention()
_TWO_ARM_RULES = (
    "Both arms use this one frame. Without `arm`, candidates come from the arm that does better, or that "
    "holds the object; other calls, `tcp` and `held` continue with the arm that moved last, which "
    "`robot.arm` names. The idle arm is an obstacle: if it is in the way, send it home. "
    "Handing an object over, and carrying one with both arms, are moves: `plan_handover` and `plan_carry`."
)


def format_robot_description(
    robot: RobotModel, image_convention: ImageConvention = _CAMERA_PIXELS, includes_limits: bool = True
) -> str:
    """Describe the frames, gripper, workspace, cameras and limits of `robot` as Markdown."""
    cell = robot.cell
    robots = list(robot.cell_robots.values())
    table_text = f"Table top: z = {to_millimeters(cell.table_z_m)}."
    lines = [
        *(_format_arm(arm_robot) for arm_robot in robots),
        "Base frame: +x forward (front), +y left, +z up, as drawn on each camera image. "
        "Left and right are the robot's, unless the task gives another viewpoint.",
        table_text if robot.other_robots else f"{table_text} {_format_range(robot)}",
        *(f"Keep out of {box.name}: {_format_box_bounds(box)}." for box in cell.keep_out),
        _format_cameras(robot, image_convention),
        *([_TWO_ARM_RULES] if robot.other_robots else []),
        *(_format_cell_limits(robots) if includes_limits else ()),
    ]
    return "\n".join(["# Body", *(f"- {line}" for line in lines)])


def _format_arm(robot: RobotModel) -> str:
    arm_text = (
        f"{'real' if robot.cell.is_real else 'simulated'} {robot.arm.label} "
        f"with {robot.arm.joint_count} joints and a {robot.gripper.label}, "
        f"whose fingers open to {to_millimeters(robot.gripper.max_width_m)} mm."
    )
    base = robot.cell.base
    base_text = (
        f" It stands at {to_millimeters(base.position_m)}, at a yaw of {round_for_json(base.yaw_deg)}°."
    )
    if robot.other_robots:
        return f'Arm "{robot.name}": a {arm_text}{base_text} {_format_range(robot)}'
    return f"A {arm_text}{'' if base.is_identity else base_text}"


def _format_range(robot: RobotModel) -> str:
    home_mm = round_for_json(robot.compute_tcp_pose(robot.arm.home_q)[:3, 3] * 1000, 0)
    return f"TCP range: {_format_box_bounds(robot.cell.tcp_bounds)}. Home: {home_mm}."


def _format_cell_limits(robots: list[RobotModel]) -> list[str]:
    """Return the lines of `_format_limits`. One that does not apply to all `robots` names its arm."""
    lines_by_arm = {robot.name: _format_limits(robot) for robot in robots}
    lines = (
        line if all(line in other_lines for other_lines in lines_by_arm.values()) else f'Arm "{name}": {line}'
        for name, arm_lines in lines_by_arm.items()
        for line in arm_lines
    )
    return list(dict.fromkeys(lines))


def format_coordinates(convention: ImageConvention) -> str:
    """Return the sentence that defines the coordinates u and v."""
    unit_text = (
        f"run from 0 to {NORMALIZED_RANGE} across an image" if convention.is_normalized else "are pixels"
    )
    return f"u (right) and v (down) {unit_text}, from the top left."


def _format_cameras(robot: RobotModel, convention: ImageConvention) -> str:
    camera_texts = [
        "{} ({}, {}×{})".format(
            name,
            f"{camera.manipulator or ''} {camera.mount}".lstrip(),
            *convention.compute_image_size((camera.width, camera.height)),
        )
        for name, camera in robot.cell.cameras.items()
    ]
    return f"Cameras: {', '.join(camera_texts) or 'none'}. {format_coordinates(convention)}"


def _format_limits(robot: RobotModel) -> list[str]:
    limits = robot.cell.limits
    max_contact_force_n = min(limits.contact_force_n, math.floor(compute_max_contact_force(limits) * 10) / 10)
    max_grip_force_n = robot.gripper.compute_grip_force(limits.grip_force_n)
    size = {name: round_for_json(length) for name, length in compute_gripper_dimensions(robot).items()}
    return [
        "The TCP is midway between the finger pads. Its +z is the approach; the fingers close along its y.",
        f"In TCP axes, gripper.finger measures {size['finger']} and ends gripper.tip = {size['tip']} "
        f"past the TCP. gripper.hand measures {size['hand']} "
        f"and ends gripper.palm = {size['palm']} before it.",
        *_format_pad_advance(robot),
        "The held object's box is `held`, with .top, .bottom, .size and its axes .long, .short, .up.",
        f"Grip: {robot.gripper.min_grip_force_n:g} to {max_grip_force_n:g} N; other forces are clamped. "
        f"Contact: at most {max_contact_force_n:g} N. "
        f"{limits.unexpected_force_n:g} N or {limits.unexpected_torque_nm:g} N·m latches a stop. "
        f"A drop over {limits.max_drop_mm:g} mm must be requested.",
        f"The robot keeps {to_millimeters(limits.margin_m)} mm from measured obstacles. "
        "The margin is less for the target, the table, the held object, moving fingers, "
        "the end of a guarded move and the recheck on newer depth.",
    ]


def _format_pad_advance(robot: RobotModel) -> list[str]:
    if not (advance_m := -robot.gripper.compute_tcp_offset(robot.gripper.max_width_m)):
        return []
    return [
        f"Those are the closed fingers. Fully open, they end {to_millimeters(advance_m)} mm further back."
    ]


def _format_box_bounds(box: AxisAlignedBox) -> str:
    axis_bounds = zip("xyz", to_millimeters(box.min_m), to_millimeters(box.max_m), strict=True)
    return ", ".join(f"{axis} {lower_mm} to {upper_mm}" for axis, lower_mm, upper_mm in axis_bounds)

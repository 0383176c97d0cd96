"""Reads the joint trajectory that `posedeck check` takes as a CSV file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from backend.common.errors import InputError
from backend.common.files import read_text
from backend.common.number_files import COMMENT_PATTERN, parse_number, split_table_rows
from backend.common.serialization import Array
from backend.robot.joint_vectors import list_finger_counts, split_joint_vector, validate_width
from backend.robot.model import RobotModel

TRAJECTORY_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_TRAJECTORY_BYTES = 50_000_000
MAX_WAYPOINTS = 100_000

_MAX_LEADING_ROWS = 100
_CRANK_TOLERANCE_RAD = 0.05
_MISSING_CELLS = ("nan", "#n/a")  # A row of them is invalid data, and not a title.
_JOINT_PATTERN = re.compile(
    r"(?:.* )?(?:joints?|q|qpos|j|axis|positions?|pos|angles?|theta) (\d{1,2})(?: (?:position|pos|angle))?"
)
_WIDTH_PATTERN = re.compile(r"(?:(?:gripper|finger) )?(?:width|opening)|gripper")
_DERIVATIVE_PATTERN = re.compile(r"\b(?:q?vel|q?acc|effort|torque|force|speed|dot|(?:s|tau|dq|ddq|qd|qdd)\b)")
_NAME_COLUMN_PATTERN = re.compile(r"(?:.* )?names? (\d{1,2})")
_UNIT_PATTERN = re.compile(r"(?: in)? (rad(?:ians?)?|deg(?:rees?)?|m|mm)$")
_UNIT_FACTORS = {"deg": np.pi / 180, "mm": 0.001}

type _Row = tuple[int, list[str]]  # line number and cells
type _Column = tuple[int, float]  # index and unit factor


class _ColumnLayout(NamedTuple):
    vector: list[_Column]  # the joints, and then any finger positions
    width: _Column | None = None
    crank: _Column | None = None  # the driven joint of a gripper with a linkage


@dataclass(frozen=True)
class JointTrajectoryFile:
    """The waypoints of a trajectory file."""

    joints: Array  # (N, J)
    widths_m: Array  # (N,)
    line_numbers: list[int]


def load_trajectory_file(path: Path, robot: RobotModel) -> JointTrajectoryFile:
    """Load the waypoints in `path`. Raise `InputError`, which names the line, if it is invalid."""
    joint_count = robot.arm.joint_count
    text = read_text(path, MAX_TRAJECTORY_BYTES)
    if text.count("\n") > MAX_WAYPOINTS + _MAX_LEADING_ROWS:
        raise InputError(f"{path}: has more than the limit of {MAX_WAYPOINTS:,} waypoints.")
    header, rows = _split_header(split_table_rows(path, text), joint_count)
    if not rows:
        raise InputError(f"{path}: has no row with {joint_count} joint angles.")
    names = _resolve_joint_names([_split_title(title) for title in header], rows[0][1])
    names = _number_urdf_joints(names, robot.arm.joint_names)
    layout = _find_named_columns(path, header, names, robot) or _infer_columns(path, names, rows, robot)
    joints = []
    widths_m = []
    for line_number, cells in rows:
        try:
            if len(cells) > max(len(header), len(rows[0][1])):
                raise ValueError(f"has {len(cells)} values, which is more than the first row")
            q, width_m = _parse_waypoint(cells, layout, robot)
        except ValueError as error:
            raise InputError(f"{path}: line {line_number} {error}.") from error
        joints.append(q)
        widths_m.append(width_m)
    return JointTrajectoryFile(np.array(joints), np.array(widths_m), [line_number for line_number, _ in rows])


def _parse_waypoint(cells: list[str], layout: _ColumnLayout, robot: RobotModel) -> tuple[list[float], float]:
    q, width_m = split_joint_vector([_parse_column(cells, *column) for column in layout.vector], robot)
    if layout.width:
        width_m = validate_width(robot, _parse_column(cells, *layout.width))
    elif layout.crank:
        angle_rad = _parse_column(cells, *layout.crank)
        closed_rad = robot.gripper.compute_joint_position(0.0)
        if not -_CRANK_TOLERANCE_RAD <= angle_rad <= closed_rad + _CRANK_TOLERANCE_RAD:
            raise ValueError(f"must have a gripper angle of 0 to {closed_rad:.2f} rad, got {angle_rad:g}")
        width_m = robot.gripper.compute_width(angle_rad)
    return q, robot.gripper.max_width_m if width_m is None else width_m


def _parse_column(cells: list[str], index: int, unit_factor: float) -> float:
    text = cells[index] if index < len(cells) else ""
    if (number := parse_number(text)) is None:
        raise ValueError(f"must have a number in column {index + 1}, got {text[:40]!r}")
    return number * unit_factor


def _is_comment(cells: list[str]) -> bool:
    return bool(COMMENT_PATTERN.match(f"{cells[0]},"))


def _split_header(rows: list[_Row], joint_count: int) -> tuple[list[str], list[_Row]]:
    """Return the column names, which may be empty, and the data rows. Titles and comments are dropped."""
    header: list[str] = []
    for index, (_, cells) in enumerate(rows):
        number_count = sum(parse_number(cell) is not None or cell.lower() in _MISSING_CELLS for cell in cells)
        positions = [str(position) for position in range(len(cells))]
        if len(cells) >= joint_count and cells in (positions, ["", *positions[:-1]]):  # the default of pandas
            header = cells
        elif 2 * number_count > joint_count and not _is_comment(cells):
            return header, [row for row in rows[index:] if row[1] != header and not _is_comment(row[1])]
        elif len(cells) >= max(joint_count, len(header) + 1):
            header = cells[1:] if cells[0] == "#" else cells
    return header, []


def _split_title(title: str) -> str:
    """Return the words and numbers of a column's title, in lower case and separated by spaces."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", title[:200].lower().replace("°", " deg")))


def _resolve_joint_names(names: list[str], cells: list[str]) -> list[str]:
    """Give each position column of a ROS `JointState` the joint name that the row `cells` has for it."""
    joint_names = {
        name_match[1]: _split_title(cell)
        for name, cell in zip(names, cells, strict=False)
        if (name_match := _NAME_COLUMN_PATTERN.fullmatch(name))
    }
    return [
        joint_names.get(joint_match[1], name) if (joint_match := _JOINT_PATTERN.fullmatch(name)) else name
        for name in names
    ]


def _number_urdf_joints(names: list[str], joint_names: tuple[str, ...]) -> list[str]:
    """If `names` has every joint of the URDF, such as "elbow joint", replace each with its number."""
    numbered_names = names
    for number, joint_name in enumerate(joint_names, 1):
        pattern = re.compile(rf"\b{_split_title(joint_name)}\b")
        if not any(map(pattern.search, numbered_names)):
            return names
        numbered_names = [pattern.sub(f"q {number}", name) for name in numbered_names]
    return numbered_names


def _find_named_columns(
    path: Path, header: list[str], names: list[str], robot: RobotModel
) -> _ColumnLayout | None:
    """Return the columns that the header names, or None if it names no joint."""
    joint_count = robot.arm.joint_count
    crank_pattern = rf"(?:(?:.* )?{_split_title(robot.gripper.joint_name)}|finger joint)(?: position| pos)?"
    joint_columns: dict[int, _Column] = {}
    finger_columns = []
    width_column = crank_column = None
    for index, (title, name) in enumerate(zip(header, names, strict=True)):
        unit_match = _UNIT_PATTERN.search(name)
        factor = _UNIT_FACTORS.get(unit_match[1][:3], 1.0) if unit_match else 1.0
        name = _UNIT_PATTERN.sub("", name)
        if _DERIVATIVE_PATTERN.search(name):
            continue
        if _WIDTH_PATTERN.fullmatch(name):
            width_column = index, factor
        elif robot.gripper.linkage and re.fullmatch(crank_pattern, name):
            crank_column = index, factor
        elif "finger" in name:
            finger_columns.append((index, factor))
        elif joint_match := _JOINT_PATTERN.fullmatch(name):
            first_index, _ = joint_columns.setdefault(int(joint_match[1]), (index, factor))
            if first_index != index:
                raise InputError(f"{path}: {header[first_index]!r} and {title!r} name one joint. Remove one.")
    if not joint_columns:
        return None
    numbers = sorted(joint_columns)
    if len(numbers) < joint_count or numbers != list(range(min(numbers[0], 1), numbers[-1] + 1)):
        raise InputError(
            f"{path}: the header must name joints 1 to {joint_count}, got the numbers {numbers}."
        )
    finger_columns = [] if width_column or crank_column else (finger_columns * 2)[:2]
    return _ColumnLayout(
        [joint_columns[number] for number in numbers] + finger_columns, width_column, crank_column
    )


def _infer_columns(path: Path, names: list[str], rows: list[_Row], robot: RobotModel) -> _ColumnLayout:
    """Without joint names, a row has the angles and two fingers or none, after an optional time."""
    joint_count = robot.arm.joint_count
    column_count = len(rows[0][1])
    is_cartesian = {*"xyz"} <= {word for name in names for word in name.split()}
    if len(names) == column_count and (is_cartesian or any(map(_DERIVATIVE_PATTERN.search, names[1:]))):
        raise InputError(
            f"{path}: its header names Cartesian coordinates, velocities or torques, but no joint angles. "
            f"Name their columns q1 to q{joint_count}."
        )
    has_time = column_count in (joint_count + 1, joint_count + 3)
    times_s = [parse_number(cells[0]) or 0.0 for _, cells in rows]
    last_values = [abs(parse_number(cells[-1]) or 0.0) for _, cells in rows]
    may_end_with_width = (
        column_count == joint_count + 1 and max(last_values) <= robot.gripper.max_width_m + 0.001
    )
    is_time_evident = (np.diff(times_s) > 0).all() and not may_end_with_width
    if has_time and joint_count < 7:  # the first angle of a seven-joint arm may also increase
        is_time_evident &= bool(names and re.search(r"\bt\b|time|stamp", names[0]))
    finger_count = column_count - has_time - joint_count
    if finger_count not in list_finger_counts(robot) or (has_time and not is_time_evident):
        raise InputError(
            f"{path}: the meaning of its {column_count} columns is ambiguous. Add a header that names "
            f"the joints q1 to q{joint_count}, and width_m if there is one. Other columns are then ignored."
        )
    return _ColumnLayout([(index, 1.0) for index in range(has_time, column_count)])

"""Generates a workspace directory with instructions, a client and examples for a coding agent."""

import json
import os
import shlex
import sys
from pathlib import Path

import resources
from agents.external import client
from agents.tools.body_card import format_robot_description
from agents.tools.manual import build_tool_manual
from agents.tools.registry import EXTERNAL_TOOLS, build_tool_schemas
from backend.common.errors import InputError
from backend.common.files import write_new_file
from backend.common.serialization import to_stored_dict
from backend.config.cell import CellConfig
from backend.robot.model import RobotModel

_TEMPLATE_DIRECTORY = resources.ROOT / "workspace"


def fetch_served_robot() -> RobotModel | None:
    """Return the robot model of the running tool server, or None if no server is running."""
    try:
        with client.Robot(timeout_s=5) as connection:
            cell_description = connection.exchange({})["result"]
    except client.NotServingError:
        return None
    return RobotModel(CellConfig.model_validate(cell_description["cell"]), cell_description["model"])


def write_workspace(output_directory: Path, robot: RobotModel) -> list[Path]:
    """Write the workspace files to `output_directory` and return their paths.

    Raises `InputError` and writes nothing if one of the files exists with different content.
    """
    contents_by_path = {
        output_directory / name: text.rstrip() + "\n" for name, text in _build_workspace_files(robot).items()
    }
    if conflicting_names := [
        file_path.name
        for file_path, text in contents_by_path.items()
        if file_path.exists() and file_path.read_bytes() != text.encode()
    ]:
        raise InputError(
            f"{output_directory} already contains different versions of {', '.join(conflicting_names)}. "
            "Choose a new directory."
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    for path, text in contents_by_path.items():
        if not path.exists():
            write_new_file(path, text.encode())
    return list(contents_by_path)


def _load_template(name: str) -> str:
    return (_TEMPLATE_DIRECTORY / name).read_text("utf-8").strip()


def _format_ros_manual(robot: RobotModel) -> str:
    gripper = robot.gripper
    return _load_template("ROS2.md").format(
        arm_joints=", ".join(f"`{name}`" for name in robot.arm.joint_names),
        finger_joint=gripper.joint_name,
        closed_position=gripper.compute_joint_position(0),
        open_position=gripper.compute_joint_position(gripper.max_width_m),
        max_drop_mm=robot.cell.limits.max_drop_mm,
    )


def _build_workspace_files(robot: RobotModel) -> dict[str, str]:
    executable_path = str(Path(sys.executable).with_name("posedeck"))
    environment = {name: os.environ[name] for name in ("XDG_RUNTIME_DIR",) if name in os.environ}
    mcp_server_config = {"command": executable_path, "args": ["mcp"], "env": environment}
    cell_description = {
        "version": 1,
        "cell": robot.cell.model_dump(mode="json"),
        "model": robot.arm.name,
        "gripper": robot.gripper.name,
        "joint_names": robot.arm.joint_names,
        "joint_limits": {name: limit.tolist() for name, limit in to_stored_dict(robot.joint_limits).items()},
        "home_q": robot.arm.home_q.tolist(),
        "max_width_m": robot.gripper.max_width_m,
        "T_hand_tcp": robot.T_hand_tcp.tolist(),
        "tip_past_tcp_m": robot.fingertip_offset_m,
    }
    workspace_instructions = _load_template("folder.md").format(
        posedeck=shlex.quote(executable_path), python=shlex.quote(sys.executable)
    )
    return {
        "AGENTS.md": f"{build_tool_manual()}\n\n{workspace_instructions}",
        "CLAUDE.md": "@AGENTS.md\n@BODY.md",
        "BODY.md": format_robot_description(robot),
        "cell.json": json.dumps(cell_description, indent=2),
        "tools.json": json.dumps(
            build_tool_schemas(EXTERNAL_TOOLS, robot.cell.manipulator_names), indent=2, ensure_ascii=False
        ),
        ".mcp.json": json.dumps({"mcpServers": {"posedeck": mcp_server_config}}, indent=2),
        "ROS2.md": _format_ros_manual(robot),
        "posedeck_client.py": Path(client.__file__).read_text("utf-8"),
        **{path.name: _load_template(path.name) for path in sorted(_TEMPLATE_DIRECTORY.glob("*.py"))},
    }

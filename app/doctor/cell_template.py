"""Generates an initial cell file from the hardware that the doctor detected."""

import json
import re
from pathlib import Path

from app.doctor.health_checks import HealthReport
from backend.common.files import write_new_file

_CLEAR_BOXES_TEXT = """
# Where no camera sees the arm, it moves at about 1 mm/s unless a box declares that space empty.
# Adjust these boxes so that they contain no wall, shelf or camera mount, and uncomment them.
# [[clear]]
# name = "overhead"
# min_m = [-0.4, -0.6, 0.35]
# max_m = [0.9, 0.6, 1.2]
#
# [[clear]]
# name = "around the base"
# min_m = [-0.4, -0.6, 0.0]
# max_m = [0.22, 0.6, 0.35]
"""


def write_initial_cell_file(output_path: Path, host: str, health_report: HealthReport) -> None:
    """Write a cell file for the robot at `host` and the detected cameras. `output_path` must not exist."""
    cell_name = re.sub(r"[^\w .-]", "-", output_path.stem).lstrip(" .-")[:64] or "cell"
    lines = [
        f"name = {_quote_toml_string(cell_name)}",
        "table_z_m = 0.0  # the table's top, above the underside of the robot's base",
        "",
        "[arm]",
        'kind = "franka"',
        f"host = {_quote_toml_string(host)}",
        *([f'model = "{health_report.arm_model}"'] if health_report.arm_model else []),
        "",
        "# For a Robotiq 2F-85 in place of the Franka Hand, uncomment these.",
        "# [gripper]",
        '# model = "robotiq_2f85"',
        '# serial_port = "/dev/ttyUSB0"',
    ]
    for camera_number, camera in enumerate(
        sorted(health_report.cameras, key=lambda detected_camera: detected_camera.serial), 1
    ):
        mount = "wrist" if "D405" in camera.model else "fixed"  # The D405's range is only 0.5 m.
        lines += [
            "",
            f"[cameras.camera-{camera_number}]  # {' '.join(camera.model.split())}",
            'kind = "realsense"',
            f"serial = {_quote_toml_string(camera.serial)}",
            f'mount = "{mount}"  # a guess: "fixed", or "wrist" if it is mounted on the gripper',
        ]
    write_new_file(output_path, "\n".join([*lines, _CLEAR_BOXES_TEXT]).encode())


def _quote_toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # A JSON string is also a valid TOML string.

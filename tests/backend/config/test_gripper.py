"""The `[gripper]` table."""

from pathlib import Path

import pytest

from backend.common.errors import InputError
from backend.config.cell import CellConfig, parse_cell

SIMULATED_ARM = 'kind = "mujoco"'
FRANKA_ARM = 'kind = "franka"\nhost = "127.0.0.1"'
ROBOTIQ = 'model = "robotiq_2f85"\n'


def parse_tables(arm, gripper):
    return parse_cell(f'name = "bench"\n[arm]\n{arm}\n[gripper]\n{gripper}', Path("cell.toml"))


@pytest.mark.parametrize(
    ("arm", "gripper", "expected"),
    [
        (FRANKA_ARM, "", ("franka", "franka_hand")),
        (FRANKA_ARM, ROBOTIQ + 'serial_port = "/dev/ttyUSB0"', ("robotiq", "robotiq_2f85")),
        (FRANKA_ARM, 'kind = "Robotiq"\nhost = "127.0.0.1"', ("robotiq", "robotiq_2f85")),
        (SIMULATED_ARM, ROBOTIQ, ("mujoco", "robotiq_2f85")),
    ],
)
def test_parse_cell_infers_gripper_kind_and_model(arm, gripper, expected):
    cell = parse_tables(arm, gripper)
    assert (cell.gripper_kind, cell.gripper.model) == expected


@pytest.mark.parametrize(
    ("arm", "gripper", "expected_key"),
    [
        (FRANKA_ARM, ROBOTIQ, "serial_port"),
        (FRANKA_ARM, ROBOTIQ + 'kind = "franka"', "model"),
        (FRANKA_ARM, 'kind = "mujoco"', "gripper.kind"),
        (FRANKA_ARM, 'serial_port = "/dev/ttyUSB0"', "gripper.kind"),
        (FRANKA_ARM, ROBOTIQ + 'serial_port = "a"\nhost = "b"', "both"),
        (FRANKA_ARM, ROBOTIQ + 'serial_port = "a"\ntcp_port = 503', "tcp_port"),
        (SIMULATED_ARM, 'kind = "robotiq"\nhost = "127.0.0.1"', "gripper.kind"),
        (SIMULATED_ARM, 'model = "robotiq_2f140"', "gripper.model"),
        (SIMULATED_ARM, "mount_offset_m = 11", "mount_offset_m"),
        (SIMULATED_ARM, "[tool]\nfinger_length_m = 0.051", "tool.finger_length_m"),
        (SIMULATED_ARM, "[limits]\ngrip_force_n = 71", "limits.grip_force_n"),
        (SIMULATED_ARM, ROBOTIQ + "[limits]\ngrip_force_n = 236", "limits.grip_force_n"),
    ],
)
def test_parse_cell_with_invalid_gripper_names_key(arm, gripper, expected_key):
    with pytest.raises(InputError, match=expected_key):
        parse_tables(arm, gripper)


def test_tool_defaults_come_from_gripper_model_and_survive_serialization():
    cell = parse_tables(
        SIMULATED_ARM, ROBOTIQ + "[tool]\nfinger_width_m = 0.018\n[limits]\ngrip_force_n = 200"
    )
    assert (cell.tool.finger_length_m, cell.tool.finger_width_m) == (0.051, 0.018)
    assert CellConfig.model_validate_json(cell.model_dump_json()).tool.model_dump() == cell.tool.model_dump()

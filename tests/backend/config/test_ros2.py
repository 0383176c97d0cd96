"""The ROS 2 keys of a cell file."""

from pathlib import Path

import pytest

from backend.common.errors import InputError
from backend.config.cell import load_cell, parse_cell
from backend.config.ros2 import RosConfig
from backend.planning.contact_limits import compute_impact_speed

ROS_ARM = '[arm]\nkind = "ros2"\n'
CAMERA = 'kind = "ros2"\ncolor_topic = "color"\ndepth_topic = "{}"\n'


def parse_tables(text):
    return parse_cell(f'name = "bench"\n{text}', Path("cell.toml"))


def test_ros_arm_has_reaction_time_that_lowers_contact_speed():
    cell = parse_tables(f"{ROS_ARM}[limits]\nspeed = 0.3")
    assert (cell.limits.reaction_time_s, cell.gripper_kind) == (0.04, "ros2")
    assert compute_impact_speed(cell.limits, 10) < compute_impact_speed(load_cell().limits, 10) / 2
    assert type(cell).model_validate_json(cell.model_dump_json()) == cell


def test_ros_cameras_need_no_serials():
    cell = parse_tables(f"{ROS_ARM}[cameras.a]\n{CAMERA.format('a')}[cameras.b]\n{CAMERA.format('b')}")
    assert list(cell.cameras) == ["a", "b"]


def test_cell_from_episode_names_no_program():
    cell = parse_tables(f'{ROS_ARM}[ros2]\npython = "/bin/python"\nsetup_file = "/setup.bash"')
    assert cell.remove_services().ros2 == RosConfig()


@pytest.mark.parametrize(
    ("text", "expected_key"),
    [
        (f"{ROS_ARM}[limits]\nreaction_time_s = 0", "reaction_time_s"),
        (f'{ROS_ARM}wrench_topic = "ft sensor"', "wrench_topic"),
        (f'{ROS_ARM}host = "127.0.0.1"', "host"),
        (f'{ROS_ARM}[ros2]\nnamespace = "2nd-arm"', "namespace"),
        (f'{ROS_ARM}[cameras.a]\nkind = "ros2"', "color_topic"),
        (f"{ROS_ARM}[cameras.a]\n{CAMERA.format('a')}emitter = false", "emitter"),
        (f"{ROS_ARM}[cameras.a]\n{CAMERA.format('a')}[cameras.b]\n{CAMERA.format('a')}", "depth_topic"),
        ('[arm]\nkind = "mujoco"\nforce_sensing = "none"', "force_sensing"),
        ('[arm]\nkind = "mujoco"\n[gripper]\naction = "grip"', "gripper.action"),
    ],
)
def test_invalid_ros_key_is_named(text, expected_key):
    with pytest.raises(InputError, match=expected_key):
        parse_tables(text)

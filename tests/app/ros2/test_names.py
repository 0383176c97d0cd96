"""The front end's names, which must differ from those of a cell's own ROS 2 drivers."""

from pathlib import Path

import pytest

from app.ros2.names import build_frontend_names
from backend.common.errors import InputError
from backend.config.cell import CellConfig, load_cell


def build_ros_cell(**tables):
    return CellConfig.model_validate(
        {"version": 1, "name": "lab", "arm": {"kind": "ros2", "model": "ur5"}} | tables
    )


def test_simulated_cell_also_publishes_the_global_tf():
    assert build_frontend_names(load_cell(), None).tf_topics == ["/posedeck/tf", "/tf"]


def test_ros_cell_publishes_only_in_its_namespace():
    names = build_frontend_names(build_ros_cell(), None)
    assert all(name.startswith("/posedeck/") for name in (*names.tf_topics, *names.fixed_names.values()))


@pytest.mark.parametrize(
    ("tables", "namespace"),
    [
        ({}, "/"),
        ({"ros2": {"namespace": "/posedeck"}}, None),
        ({"arm": {"kind": "ros2", "model": "ur5", "wrench_topic": "/lab/wrench"}}, "lab/"),
        ({}, "not a name"),
    ],
)
def test_namespace_that_is_invalid_or_used_by_a_driver_is_refused(tables, namespace):
    with pytest.raises(InputError):
        build_frontend_names(build_ros_cell(**tables), namespace)


def test_camera_names_become_distinct_ros_names():
    cell = load_cell()
    cameras = dict.fromkeys(("top left", "top-left", "3d", "手首"), cell.cameras["front"])
    prefixes = build_frontend_names(cell.model_copy(update={"cameras": cameras}), "/").camera_prefixes
    tokens = ["top_left", "camera2_top_left", "camera3_3d", "camera4"]
    assert list(prefixes.values()) == [f"/cameras/{token}" for token in tokens]


def test_each_manipulator_has_own_actions_and_publishes_its_cameras():
    left, right = (
        build_frontend_names(view, None) for view in load_cell(Path("dual-panda")).list_manipulator_cells()
    )
    assert right.fixed_names["gripper"] == "/posedeck/right/gripper_controller/gripper_cmd"
    assert not set(left.fixed_names.values()) & set(right.fixed_names.values())
    assert right.camera_prefixes["wrist_right"] == "/posedeck/right/cameras/wrist_right"
    assert list(left.camera_prefixes) == ["front_left", "front_right", "wrist_left"]

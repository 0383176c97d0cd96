"""The driver registry."""

import pickle
import subprocess
import sys
import typing
from dataclasses import replace
from pathlib import Path

import pytest

from backend.common.errors import InputError
from backend.config.arm import ArmConfig
from backend.config.cameras import CameraConfig
from backend.config.cell import load_cell
from backend.config.gripper import GripperKind
from backend.devices.health_check import DetectedCamera
from hardware import registry
from hardware.common.robot_lock import acquire_robot_lock
from hardware.driver_types import Driver, SdkRequirement
from tests.support.franka_drivers import build_franka_cell
from tests.support.franka_simulated_cell import open_simulated_control_box

REAL_DRIVERS = [
    *registry.ARM_DRIVERS.values(),
    *registry.GRIPPER_DRIVERS.values(),
    *registry.CAMERA_DRIVERS.values(),
]


@pytest.mark.parametrize(
    ("config_type", "real_drivers"),
    [(ArmConfig, registry.ARM_DRIVERS), (CameraConfig, registry.CAMERA_DRIVERS)],
)
def test_registry_kinds_equal_schema_kinds(config_type, real_drivers):
    schema_kinds = typing.get_args(config_type.model_fields["kind"].annotation)
    assert sorted(schema_kinds) == sorted([*real_drivers, *registry.SIMULATOR_DRIVERS])


def test_registry_gripper_kinds_equal_schema_kinds():
    assert set(typing.get_args(GripperKind)) == {*registry.GRIPPER_DRIVERS, *registry.SIMULATOR_DRIVERS}


def test_is_simulated_holds_only_for_simulator_drivers():
    assert all(driver.is_simulated for driver in registry.SIMULATOR_DRIVERS.values())
    assert not any(driver.is_simulated for driver in [*REAL_DRIVERS, Driver("unknown")])


@pytest.mark.parametrize("driver", REAL_DRIVERS, ids=lambda driver: driver.kind)
def test_real_driver_can_be_pickled_to_child_process(driver):
    assert pickle.loads(pickle.dumps(driver)) == driver


def test_registry_import_loads_no_sdk():
    command = [sys.executable, "-c", "import sys, hardware.registry; print(*sys.modules)"]
    module_names = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split()
    assert not {"franky", "pymodbus", "pyrealsense2", "mujoco", "numba", "scipy"} & set(module_names)


def test_open_devices_with_simulated_cell_returns_stepped_simulator():
    cell = load_cell()
    devices = registry.open_devices(cell, is_realtime=False)
    assert devices.is_stepped
    assert devices.simulator is not None
    assert list(devices.cameras) == list(cell.cameras)


def test_open_devices_with_missing_sdk_names_distribution(monkeypatch):
    driver = replace(registry.ARM_DRIVERS["franka"], sdk=SdkRequirement("absent_sdk", "absent-distribution"))
    monkeypatch.setitem(registry.ARM_DRIVERS, "franka", driver)
    with pytest.raises(InputError, match="absent-distribution"):
        registry.open_devices(build_franka_cell(), is_realtime=False)


def test_diagnose_robot_with_ready_robot_reports_ok_without_motion():
    with open_simulated_control_box() as control_box:
        diagnosis = registry.diagnose_robot(build_franka_cell(control_box.hostname))
        assert (control_box.motion_count, control_box.robot.gripper_goals) == (0, [])
    assert (diagnosis.arm_result.health, diagnosis.gripper_result.health) == ("ok", "ok")
    assert diagnosis.arm_model == "fr3"


def test_diagnose_robot_with_locked_robot_reports_warning():
    with open_simulated_control_box() as control_box, acquire_robot_lock(control_box.hostname):
        diagnosis = registry.diagnose_robot(build_franka_cell(control_box.hostname))
    assert (diagnosis.arm_result.health, diagnosis.gripper_result.health) == ("warning", "skipped")
    assert diagnosis.arm_model is None


def test_diagnose_cameras_passes_each_driver_only_its_own_kind(monkeypatch):
    def detect_cameras(configs):
        return [DetectedCamera("D435", config.serial, "3.2", True) for config in configs]

    driver = replace(registry.CAMERA_DRIVERS["realsense"], diagnose=detect_cameras)
    monkeypatch.setitem(registry.CAMERA_DRIVERS, "realsense", driver)
    configs = [CameraConfig(kind="mujoco", serial="1"), CameraConfig(kind="realsense", serial="2")]
    assert [camera.serial for camera in registry.diagnose_cameras(configs)] == ["2"]

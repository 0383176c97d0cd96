"""The real-time simulation, through its parent-process proxies."""

import contextlib
import pickle
import time
from pathlib import Path

import numpy as np
import pytest
import trimesh

from backend.common.errors import DeviceError, InputError, RefusedError
from backend.common.progress import cancel_operations, redirect_progress
from backend.config.cell import CellConfig
from backend.devices.sensor_data import Observation
from hardware.sim.driver import open_simulation
from hardware.sim.pointer import SimulatorPointer
from tests.support.simulator_harness import build_force_limits, build_rest_to_rest_trajectory
from tests.support.supervisor_harness import get_low_resolution_cell
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("realtime_simulation")


@pytest.fixture(scope="module")
def devices():
    with contextlib.closing(open_simulation(get_low_resolution_cell(), is_realtime=True)) as devices:
        yield devices


def open_single_camera_simulation():
    camera_table = {"kind": "mujoco", "width": 160, "height": 120}
    cell = CellConfig(name="minimal", arm={"kind": "mujoco"}, cameras={"front": camera_table})
    return contextlib.closing(open_simulation(cell, is_realtime=True))


def move_until_heartbeat_timeout(arm):
    q = arm.get_state().q
    arm.send_heartbeat()
    arm.execute_trajectory(build_rest_to_rest_trajectory(q, q + 0.3, 60), build_force_limits())
    wait_until(lambda: arm.get_state().mode == "ready")


def test_reset_task_with_unknown_task_raises_error_of_child_process(devices):
    with pytest.raises(InputError, match="'nonexistent'"):
        devices.simulator.reset_task("nonexistent", 0)


def test_reset_task_returns_after_pickled_cameras_have_new_frames(devices):
    request_time_s = time.monotonic()
    assert "green cube" in devices.simulator.reset_task("stack-cube", 0)
    cameras = pickle.loads(pickle.dumps(devices.cameras))
    assert all(camera.get_latest_frame().time_s > request_time_s for camera in cameras.values())


def test_reset_task_cancelled_during_mesh_decomposition_keeps_the_scene(devices, tmp_path):
    devices.simulator.reset_task("stack-cube", 0)
    previous_detail = devices.simulator.check_success().detail
    trimesh.creation.torus(0.04, 0.011).export(tmp_path / "torus.stl")
    (tmp_path / "task.toml").write_text(
        'instruction = "-"\n[objects.torus]\nshape = "mesh"\nmesh = "torus.stl"\nposition_m = [0.5, 0]\n'
        "[objects.cube]\nposition_m = [0.5, 0.2]\n"
        '[[success]]\nobject = "cube"\nrelation = "on"\nof = "torus"\n'
    )
    with (
        redirect_progress(lambda progress: progress and "torus.stl" in progress.text and cancel_operations()),
        pytest.raises(RefusedError) as error_info,
    ):
        devices.simulator.reset_task(str(tmp_path / "task.toml"), 0)
    assert error_info.value.refusal.code == "cancelled"
    assert devices.simulator.check_success().detail == previous_detail


def test_check_success_after_reset_fails(devices):
    devices.simulator.reset_task("stack-cube", 0)
    assert devices.simulator.check_success().success is False


def test_pointer_clicks_target_object(devices):
    devices.simulator.reset_task("stack-cube", 0)
    observation = Observation(
        "o1", 0, tuple(camera.get_latest_frame() for camera in devices.cameras.values())
    )
    click = SimulatorPointer(devices).select_pixel("object", observation)
    red, green, _ = observation.get_frame(click.camera).color[click.v, click.u]
    assert red > 2 * int(green)


def test_gripper_commands_reach_child_process(devices):
    devices.simulator.reset_task("stack-cube", 0)
    devices.gripper.start_grasp(20.0)
    wait_until(lambda: devices.gripper.get_state().width_m < 0.001)
    devices.gripper.move_to_width(0.03)
    wait_until(lambda: not devices.gripper.get_state().is_moving)
    assert devices.gripper.get_state().width_m == pytest.approx(0.03, abs=0.001)


def test_motion_without_heartbeat_ends_early(devices):
    move_until_heartbeat_timeout(devices.arm)
    assert devices.arm.get_state().end_reason == "heartbeat"


def test_restore_snapshot_after_motion_restores_joint_positions(devices):
    devices.simulator.reset_task("stack-cube", 0)
    saved_q = devices.arm.get_state().q
    snapshot = devices.simulator.save_snapshot()
    move_until_heartbeat_timeout(devices.arm)
    devices.simulator.restore_snapshot(snapshot)
    np.testing.assert_allclose(devices.arm.get_state().q, saved_q, atol=1e-5)


def test_devices_with_killed_physics_process_report_lost_and_still_close():
    with open_single_camera_simulation() as devices:
        devices.simulator.process_client._process.kill()
        wait_until(lambda: devices.arm.get_state().mode == "lost")
        with pytest.raises(DeviceError):
            devices.gripper.move_to_width(0.02)
    assert not Path("/dev/shm", devices.cameras["front"].frame_buffer._shared_memory.name).exists()

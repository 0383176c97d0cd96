"""The devices of a real cell, each in its own process."""

import contextlib
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from hardware.common.robot_lock import RobotInUseError, acquire_robot_lock
from hardware.real_devices import open_real_devices
from hardware.realsense.driver import REALSENSE_DRIVER
from hardware.registry import ARM_DRIVERS, GRIPPER_DRIVERS
from tests.support.franka_drivers import build_franka_cell
from tests.support.waiting import wait_until


def open_software_camera(cell, camera_name, state_history):
    """Run in the camera process. Every camera except `front` hangs."""
    from hardware.realsense.camera import RealSenseFrameSource
    from tests.support.realsense_software_camera import SoftwareRealSenseCamera

    if camera_name != "front":
        time.sleep(600)
    device = SoftwareRealSenseCamera("1")

    def publish_continuously():
        while True:
            color = np.zeros((480, 640, 3), np.uint8)
            device.publish_frames(color, np.full((480, 640), 500, np.uint16), time.time())
            time.sleep(0.1)

    threading.Thread(target=publish_continuously, daemon=True).start()
    return RealSenseFrameSource(cell, camera_name, state_history.interpolate_state, device.list_devices)()


@pytest.fixture
def control_box():
    # Deferred, because the camera processes import this module.
    from tests.support.franka_simulated_cell import open_simulated_control_box

    with open_simulated_control_box() as control_box:
        yield control_box


def open_cell_devices(control_box, cameras):
    cell = build_franka_cell(control_box.hostname, cameras=cameras)
    camera_drivers = {"realsense": replace(REALSENSE_DRIVER, open=open_software_camera)}
    return contextlib.closing(
        open_real_devices(cell, ARM_DRIVERS, GRIPPER_DRIVERS, camera_drivers, camera_timeout_s=0.2)
    )


def test_open_real_devices_with_hung_camera_streams_other_camera_with_joint_positions(control_box):
    cameras = {"front": {"kind": "realsense", "serial": "1"}, "hung": {"kind": "realsense", "serial": "2"}}
    with open_cell_devices(control_box, cameras) as devices:

        def find_frame_with_joints():
            frame = devices.cameras["front"].get_latest_frame()
            return frame if frame and frame.q is not None else None

        frame = wait_until(find_frame_with_joints, timeout_s=200)
        np.testing.assert_allclose(frame.q, control_box.robot.world.robot.arm.home_q, atol=1e-3)
        assert frame.T_base_camera is None
        assert devices.cameras["hung"].get_latest_frame() is None


def test_open_real_devices_locks_robot_until_closed(control_box):
    with open_cell_devices(control_box, {}), pytest.raises(RobotInUseError):
        acquire_robot_lock(control_box.hostname)
    acquire_robot_lock(control_box.hostname).close()

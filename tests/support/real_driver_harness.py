"""A core on the real drivers: franky with a simulated control box, and RealSense with software devices.

Everything runs on the control box's clock, so CPU load affects the duration but not the results.
"""

import contextlib
from unittest import mock

from app.core.application_core import ApplicationCore
from backend.calibration.store import CameraCalibration, CellCalibration, save_calibration
from backend.config.cell import load_cell
from backend.devices.capabilities import FULL_CAPABILITIES
from backend.devices.protocols import CellDevices
from hardware.ipc.state_history import CellStateHistory, DeviceStateSample, RobotStateHistory
from hardware.realsense import camera as realsense
from hardware.sim.tasks.definitions import load_task
from tests.support.franka_drivers import build_franka_cell, connect_franka_robot
from tests.support.franka_simulated_cell import open_simulated_control_box
from tests.support.realsense_software_camera import SoftwareRealSenseCamera
from tests.support.robotiq_device import attach_robotiq
from tests.support.supervisor_harness import SupervisorTestHarness

FRAME_PERIOD_S = 0.15


class SimulatedRealSenseFeed:
    """A camera that passes simulated frames through librealsense and the RealSense driver."""

    def __init__(self, cell, camera_name, control_box, history):
        self._control_box = control_box
        self._simulated_camera = control_box.robot.devices.cameras[camera_name]
        camera_config = cell.cameras[camera_name]
        intrinsics = self._simulated_camera.get_latest_frame().intrinsics
        resolution = camera_config.width, camera_config.height
        self.device = SoftwareRealSenseCamera(
            camera_config.serial, size=resolution, color_intrinsics=intrinsics, depth_intrinsics=intrinsics
        )
        self.frame_iterator = realsense.RealSenseFrameSource(
            cell,
            camera_name,
            CellStateHistory({"": history}).interpolate_state,
            self.device.list_devices,
            control_box.get_time,
            control_box.get_time,
        )()
        self.frame_filter = lambda frame: frame
        self._latest_frame = None

    def capture_frame(self):
        """Send one simulated frame through the driver and store the result."""
        frame = self.frame_filter(self._simulated_camera.get_latest_frame())
        age_s = self._control_box.robot.world.get_time() - frame.time_s
        self.device.publish_frames(frame.color, frame.depth, self._control_box.get_time() - age_s)
        self._latest_frame = next(self.frame_iterator) or self._latest_frame

    def get_latest_frame(self):
        """Return the last frame that the driver produced, or None before the first one."""
        return self._latest_frame


def get_true_extrinsics(control_box, camera_name):
    """Return the ground-truth `T_mount_camera` of a simulated camera."""
    return (
        control_box.robot.devices.cameras[camera_name]
        .frame_renderer.get_rig_and_sample()[0]
        .T_mount_camera[camera_name]
    )


def build_camera_configs(camera_names, width_px):
    """Return matching simulated and RealSense camera tables, with a 4:3 aspect ratio."""
    resolution = {"width": width_px, "height": width_px * 3 // 4}
    simulated_configs = {
        camera_name: load_cell().cameras[camera_name].model_dump() | resolution
        for camera_name in camera_names
    }
    realsense_configs = {
        camera_name: {
            "kind": "realsense",
            "serial": str(camera_index + 1),
            "mount": simulated_configs[camera_name]["mount"],
        }
        | resolution
        for camera_index, camera_name in enumerate(camera_names)
    }
    return simulated_configs, realsense_configs


def save_true_calibration(cell, control_box):
    """Save the ground-truth camera extrinsics as the calibration of `cell`."""
    camera_calibrations = {
        camera_name: CameraCalibration(
            serial=camera_config.serial,
            mount=camera_config.mount,
            T_mount_camera=get_true_extrinsics(control_box, camera_name).tolist(),
            held_out_mm=0,
            measured_at="",
        )
        for camera_name, camera_config in cell.cameras.items()
    }
    save_calibration(cell, CellCalibration(cameras=camera_calibrations))


@contextlib.contextmanager
def open_real_driver_harness(
    task="pick-place",
    cameras=("front", "wrist"),
    width_px=320,
    is_calibrated=True,
    model="fr3",
    has_robotiq=False,
):
    """Yield a supervisor harness on the real drivers. It has the additional attribute `control_box`.

    `task` is a name or a `TaskConfig`. With `has_robotiq`, the attribute `robotiq` is an inactive device.
    """
    simulated_configs, realsense_configs = build_camera_configs(cameras, width_px)
    gripper_table = {"model": "robotiq_2f85"} if has_robotiq else {}
    with contextlib.ExitStack() as exit_stack:
        exit_stack.enter_context(mock.patch.multiple(realsense, _FRAME_WAIT_MS=30, _RETRY_INTERVAL_S=0))
        control_box = exit_stack.enter_context(
            open_simulated_control_box(
                load_task(task) if isinstance(task, str) else task,
                cameras=simulated_configs,
                model=model,
                gripper=gripper_table,
            )
        )
        robotiq = None
        if has_robotiq:
            robotiq, gripper_table = exit_stack.enter_context(attach_robotiq(control_box, is_activated=False))
        cell = build_franka_cell(
            control_box.hostname,
            gripper=gripper_table,
            cameras=realsense_configs,
            limits={"speed": 0.5},
            clear=load_cell().clear,
        )
        if is_calibrated:
            save_true_calibration(cell, control_box)
        history = RobotStateHistory()
        exit_stack.callback(history.sample_buffer.unlink_memory)
        feeds = {
            camera_name: SimulatedRealSenseFeed(cell, camera_name, control_box, history)
            for camera_name in cameras
        }
        for feed in feeds.values():
            exit_stack.callback(feed.frame_iterator.close)
            # Load the JIT kernels before connecting, or the robot connection could time out.
            while feed.get_latest_frame() is None:
                feed.capture_frame()
        franka = exit_stack.enter_context(contextlib.closing(connect_franka_robot(cell, control_box.clock)))
        core = ApplicationCore(
            cell,
            CellDevices(
                franka.arm, franka.gripper, feeds, control_box, lambda: None, capabilities=FULL_CAPABILITIES
            ),
            "ask",
            is_attended=True,
        )
        last_capture_s = control_box.get_time()

        def handle_tick():
            nonlocal last_capture_s
            core.supervisor.send_heartbeat()
            history.sample_buffer.write_item(
                DeviceStateSample(franka.arm.get_state(), franka.gripper.get_state(), control_box.get_time())
            )
            if control_box.get_time() - last_capture_s >= FRAME_PERIOD_S:
                last_capture_s = control_box.get_time()
                for feed in feeds.values():
                    feed.capture_frame()

        exit_stack.callback(control_box.sleep, 0.01)
        exit_stack.callback(setattr, control_box.robot, "after_tick", lambda: None)
        exit_stack.callback(core.close)
        control_box.robot.after_tick = handle_tick
        control_box.sleep(2 * FRAME_PERIOD_S)
        core.start_monitoring(send_heartbeat=False)
        harness = SupervisorTestHarness(core, control_box.robot.devices)
        harness.control_box = control_box
        harness.robotiq = robotiq
        yield harness

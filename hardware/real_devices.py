"""Open the devices of a real cell, with one process for each manipulator and each camera."""

import functools
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from backend.calibration.store import load_calibration
from backend.common.errors import DeviceError, InputError
from backend.config.cell import CellConfig
from backend.devices.protocols import Arm, CellDevices, ManipulatorDevices
from hardware.common.mounted_arm import MountedArm
from hardware.driver_types import ArmDriver, CameraDriver, GripperDriver, HostedArm, HostedGripper
from hardware.ipc.arm_client import ArmProcessClient, WallClock
from hardware.ipc.camera_process import CameraProcessManager, SharedMemoryCamera
from hardware.ipc.state_history import CellStateHistory, RobotStateHistory


class HostedRobot:
    """Arm and gripper of a real cell, each opened by its own driver."""

    def __init__(
        self,
        cell: CellConfig,
        open_arm: Callable[[CellConfig], HostedArm],
        open_gripper: Callable[[CellConfig, HostedArm], HostedGripper],
    ) -> None:
        with ExitStack() as stack:
            self.arm = open_arm(cell)
            stack.callback(self.arm.close)
            self.gripper = open_gripper(cell, self.arm)
            stack.callback(self.gripper.close)
            self._exit_stack = stack.pop_all()

    def close(self) -> None:
        """Stop the arm, and close both devices."""
        self.arm.stop_motion()  # first, because closing the gripper can wait for a finger motion
        self._exit_stack.close()


def _is_camera_streaming(camera: SharedMemoryCamera) -> bool:
    frame = camera.get_latest_frame()
    return frame is not None and frame.q is not None


def start_camera_process(
    cell: CellConfig, camera_name: str, driver: CameraDriver, state_history: CellStateHistory
) -> CameraProcessManager:
    """Start to stream the camera `camera_name` of `cell` in its own process."""
    camera_config = cell.cameras[camera_name]
    return CameraProcessManager(
        functools.partial(driver.open, cell, camera_name, state_history),
        {camera_name: (camera_config.width, camera_config.height)},
        reset_device=functools.partial(driver.reset, camera_config),
    )


def mount_arm(cell: CellConfig, arm: Arm) -> Arm:
    """Return the driver `arm` of the manipulator that `cell` selects, with the axes of the cell's frame."""
    return arm if cell.base.is_identity else MountedArm(arm, cell.base.T_world_base[:3, :3])


def open_real_devices(
    cell: CellConfig,
    arm_drivers: Mapping[str, ArmDriver],
    gripper_drivers: Mapping[str, GripperDriver],
    camera_drivers: Mapping[str, CameraDriver],
    camera_timeout_s: float,
) -> CellDevices:
    """Connect to each robot, which must match `cell`, and wait up to `camera_timeout_s` for the cameras.

    The drivers are keyed by kind. A camera that is not ready in time keeps connecting in the background.
    """
    robot_drivers = [
        (view, arm_drivers[view.arm.kind], gripper_drivers[view.gripper_kind])
        for view in cell.list_manipulator_cells()
    ]
    for _, arm_driver, gripper_driver in robot_drivers:
        arm_driver.sdk.validate_installed()
        gripper_driver.sdk.validate_installed()
    for camera_config in cell.cameras.values():
        camera_drivers[camera_config.kind].sdk.validate_installed()
    load_calibration(cell)  # fail early on a corrupt file instead of treating it as missing
    with ExitStack() as stack:
        manipulators: dict[str, ManipulatorDevices] = {}
        histories: dict[str, RobotStateHistory] = {}
        for view, arm_driver, gripper_driver in robot_drivers:
            arm_process = _start_arm_process(view, arm_driver, gripper_driver)
            stack.callback(arm_process.close)
            histories[view.manipulator] = arm_process.state_history
            manipulators[view.manipulator] = ManipulatorDevices(
                mount_arm(view, arm_process.arm), arm_process.gripper, arm_driver.get_capabilities(view)
            )
        cameras: dict[str, SharedMemoryCamera] = {}
        for camera_name, camera_config in cell.cameras.items():
            camera_process = start_camera_process(
                cell, camera_name, camera_drivers[camera_config.kind], CellStateHistory(histories)
            )
            stack.callback(camera_process.close)
            cameras |= camera_process.cameras
        for manipulator in manipulators.values():
            stack.callback(
                manipulator.arm.stop_motion
            )  # runs first, because closing a camera can take seconds
        deadline_s = time.monotonic() + camera_timeout_s
        while time.monotonic() < deadline_s and not all(map(_is_camera_streaming, cameras.values())):
            time.sleep(0.1)
        return CellDevices.from_manipulators(manipulators, cameras, WallClock(), stack.pop_all().close)


def _start_arm_process(
    cell: CellConfig, arm_driver: ArmDriver, gripper_driver: GripperDriver
) -> ArmProcessClient:
    """Connect to the manipulator that `cell` selects. An error names it."""
    try:
        return ArmProcessClient(
            functools.partial(HostedRobot, cell.remove_base_pose(), arm_driver.open, gripper_driver.open)
        )
    except (DeviceError, InputError) as error:
        if cell.manipulator:
            error.args = (f"{cell.manipulator}: {error}",)
        raise

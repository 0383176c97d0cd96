"""Registry entries of an arm, a gripper and a camera behind ROS 2. They need no package in Posedeck."""

import contextlib
import os
import zlib
from collections.abc import Generator, Sequence

from backend.config.cameras import CameraConfig
from backend.config.cell import CellConfig
from backend.devices.capabilities import ArmCapabilities
from backend.devices.health_check import (
    ArmDiagnosis,
    DetectedCamera,
    HealthCheckResult,
    check_arm_health,
    check_gripper_health,
)
from backend.devices.sensor_data import RgbdFrame
from hardware.common.robot_lock import RobotInUseError, acquire_robot_lock, build_in_use_diagnosis
from hardware.driver_types import (
    ArmDriver,
    CameraDriver,
    GripperDriver,
    HostedArm,
    HostedGripper,
    SdkRequirement,
)
from hardware.ipc.state_history import CellStateHistory
from hardware.ros2.bridge import RclpyGraph

_SDK = SdkRequirement(None, "")  # rclpy runs in a child process, on the ROS installation's Python


def format_lock_address(cell: CellConfig) -> str:
    """Return a name that is equal for two cell files that reach one controller."""
    config = cell.ros2
    action = os.path.join(config.namespace, cell.arm.trajectory_action)
    domain_id = os.environ.get("ROS_DOMAIN_ID") or 0 if config.domain_id is None else config.domain_id
    return f"{action[-70:]} ({zlib.crc32(f'{domain_id} {action}'.encode()):08x})"


def _open_arm(cell: CellConfig) -> HostedArm:
    from hardware.ros2.arm import RosArm

    with contextlib.ExitStack() as stack:
        lock_socket = stack.enter_context(acquire_robot_lock(format_lock_address(cell)))
        arm = RosArm(cell, RclpyGraph(cell.ros2), on_close=lock_socket.close)
        stack.pop_all()
    return arm


def _diagnose_arm(cell: CellConfig) -> ArmDiagnosis:
    try:
        with contextlib.closing(_open_arm(cell)) as arm:
            return ArmDiagnosis(check_arm_health(arm.model, "", arm.get_state()), arm.model)
    except RobotInUseError as error:
        return build_in_use_diagnosis(error)


def _get_capabilities(cell: CellConfig) -> ArmCapabilities:
    force_sensing = cell.arm.force_sensing
    return ArmCapabilities(
        senses_gripper_force=force_sensing != "none", senses_link_force=force_sensing == "joints"
    )


def _open_gripper(cell: CellConfig, _arm: HostedArm | None = None) -> HostedGripper:
    from hardware.ros2.gripper import RosGripper

    return RosGripper(cell, RclpyGraph(cell.ros2))


def _diagnose_gripper(cell: CellConfig) -> HealthCheckResult:
    with contextlib.closing(_open_gripper(cell)) as gripper:
        return check_gripper_health(gripper.get_state())


def _open_camera(
    cell: CellConfig, camera_name: str, state_history: CellStateHistory
) -> Generator[RgbdFrame | None]:
    from hardware.common.frame_poses import add_frame_poses
    from hardware.ros2.camera import stream_frames

    frames = stream_frames(RclpyGraph(cell.ros2), camera_name, cell.cameras[camera_name])
    return add_frame_poses(frames, cell, camera_name, state_history.interpolate_state)


def _list_cameras(_camera_configs: Sequence[CameraConfig]) -> list[DetectedCamera]:
    return []  # topics have no bus to list, and `health_checks.py` checks each one


def _reset_camera(_camera_config: CameraConfig) -> None:
    """Do nothing: the camera's own driver has kept running."""


ROS2_ARM_DRIVER = ArmDriver("ros2", _SDK, _open_arm, _diagnose_arm, _get_capabilities)
ROS2_GRIPPER_DRIVER = GripperDriver("ros2", _SDK, _open_gripper, _diagnose_gripper)
ROS2_CAMERA_DRIVER = CameraDriver("ros2", _SDK, _open_camera, _list_cameras, _reset_camera)

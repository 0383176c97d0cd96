"""Detects two manipulators of a cell file that address one real device."""

import os
from collections.abc import Iterator

from backend.config.manipulator import ManipulatorConfig


def find_shared_key(first: ManipulatorConfig, second: ManipulatorConfig, ros_namespace: str) -> str | None:
    """Return a key, such as "arm.host", that must differ between two manipulators and does not."""
    addresses = dict(_iter_addresses(first, ros_namespace))
    return next(
        (key for key, address in _iter_addresses(second, ros_namespace) if addresses.get(key) == address),
        None,
    )


def _iter_addresses(manipulator: ManipulatorConfig, ros_namespace: str) -> Iterator[tuple[str, object]]:
    arm = manipulator.arm
    gripper = manipulator.gripper
    if arm.kind == "franka" and arm.host:
        yield "arm.host", arm.host.lower()
    if arm.kind == "ros2":
        yield "arm.trajectory_action", os.path.join(ros_namespace, arm.trajectory_action)
        # One topic may carry the joints of both arms under different names.
        yield (
            "arm.joint_states_topic",
            (os.path.join(ros_namespace, arm.joint_states_topic), arm.joint_names, arm.flange_link),
        )
        if arm.force_sensing != "none":
            yield "arm.wrench_topic", os.path.join(ros_namespace, arm.wrench_topic)
    if manipulator.gripper_kind == "ros2":
        yield "gripper.action", os.path.join(ros_namespace, gripper.action)
        yield (
            "gripper.joint_states_topic",
            (os.path.join(ros_namespace, gripper.joint_states_topic), gripper.joint_name or gripper.model),
        )
    if gripper.serial_port:
        yield "gripper.serial_port", gripper.serial_port
    if gripper.host:
        yield "gripper.host", (gripper.host.lower(), gripper.tcp_port, gripper.unit_id)

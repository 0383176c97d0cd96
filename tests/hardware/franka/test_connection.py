"""Configuration and identification of the robot on connecting."""

import os
import socket
import struct
import threading
import types

import franky
import numpy as np
import pytest

from backend.common.errors import DeviceError
from backend.common.geometry import make_transform
from backend.config.arm import ArmConfig
from backend.robot.model import RobotModel
from hardware.common.clock import MonotonicClock
from hardware.franka import connection
from hardware.franka.network import ROBOT_PORT
from hardware.franka.realtime import acquire_realtime_priority
from tests.support.franka_drivers import build_franka_cell, connect_franka_robot, open_franka_devices


def test_connect_sets_payload_in_flange_frame(control_box):
    with open_franka_devices(control_box, tool={"load_kg": 0.2, "load_centre_m": (0.05, 0, 0.03)}):
        mass_kg, center_m, _ = control_box.robot.payload
    assert (mass_kg, center_m) == (0.2, pytest.approx((0.05 / 2**0.5, -0.05 / 2**0.5, 0.03)))


@pytest.mark.parametrize("finger_length_m", [0.0539, 0.2])
def test_reflex_thresholds_exceed_force_limit_with_payload_in_every_configuration(finger_length_m):
    robot = RobotModel(build_franka_cell(tool={"finger_length_m": finger_length_m}))
    limits = robot.cell.limits
    force_n = limits.unexpected_force_n + 1.5 * 9.81
    joint_thresholds_nm, wrench_thresholds = connection.compute_reflex_thresholds(robot)
    levers_m = np.zeros(7)
    for q in np.random.default_rng(0).uniform(robot.joint_limits.lower, robot.joint_limits.upper, (500, 7)):
        joint_poses = robot.compute_link_poses(q)[1:8]
        offsets_m = robot.compute_tcp_pose(q)[:3, 3] - joint_poses[:, :3, 3]
        levers_m = np.maximum(levers_m, np.linalg.norm(np.cross(joint_poses[:, :3, 2], offsets_m), axis=1))
    required_nm = levers_m * force_n + limits.unexpected_torque_nm
    assert (required_nm < joint_thresholds_nm).all()
    assert (joint_thresholds_nm < 2 * required_nm).all()
    assert (wrench_thresholds[:3] > force_n).all()


def test_connect_sets_reflex_thresholds(control_box, devices):
    thresholds = control_box.collision_thresholds
    joint_thresholds_nm, wrench_thresholds = connection.compute_reflex_thresholds(control_box.robot.model)
    assert thresholds.upper_torque_thresholds_nominal == pytest.approx(joint_thresholds_nm)
    assert thresholds.upper_force_thresholds_nominal == pytest.approx(wrench_thresholds)


def test_connect_with_blocked_udp_names_firewall(control_box):
    control_box.is_udp_blocked = True
    with pytest.raises(DeviceError, match="firewall"), open_franka_devices(control_box):
        pass


def test_connect_without_realtime_kernel_raises_before_contacting_robot(control_box, monkeypatch, tmp_path):
    monkeypatch.setattr(connection, "is_simulator_address", lambda _: False)
    monkeypatch.setattr("hardware.franka.realtime._KERNEL_FLAG_PATH", tmp_path / "absent")
    monkeypatch.setattr("os.sched_setscheduler", lambda *_: None)
    with pytest.raises(DeviceError, match=r"arm\.realtime"), open_franka_devices(control_box):
        pass
    assert control_box.collision_thresholds is None


@pytest.mark.parametrize(("setting", "expected_count"), [("enforce", 1), ("ignore", 0)])
def test_acquire_realtime_priority_without_kernel_flag_follows_setting(
    monkeypatch, tmp_path, setting, expected_count
):
    monkeypatch.setattr("hardware.franka.realtime._KERNEL_FLAG_PATH", tmp_path / "absent")
    monkeypatch.setattr("os.sched_setscheduler", lambda *_: None)
    arm_config = ArmConfig(kind="franka", host="127.0.0.1", realtime=setting)
    assert len(acquire_realtime_priority(arm_config)) == expected_count


def test_connect_to_simulator_leaves_normal_scheduling(devices):
    assert os.sched_getscheduler(devices.arm._worker_thread.native_id) == os.SCHED_OTHER


def test_connect_and_close_command_no_motion(control_box):
    with open_franka_devices(control_box):
        pass
    assert (control_box.motion_count, control_box.robot.gripper_goals) == (0, [])


@pytest.mark.parametrize("control_box", ["panda"], indirect=True)
@pytest.mark.parametrize("has_urdf", [True, False])
def test_connect_to_panda_detects_model_and_sets_its_limits(control_box, monkeypatch, has_urdf):
    if not has_urdf:
        monkeypatch.setattr(franky.Robot, "model_urdf", "")
        wheel_files = [types.SimpleNamespace(name="libfranka-0a1b2c3d.so.0.9.2")]
        monkeypatch.setattr(connection.importlib.metadata, "files", lambda _: wheel_files)
    with open_franka_devices(control_box) as devices:
        assert devices.arm.model == "panda"
        limits = devices.arm._connection.client.joint_acceleration_limit.get()
        np.testing.assert_allclose(limits, [9, 6.75, 9, 9, 9, 9, 9])


def test_connect_with_old_protocol_names_matching_wheel():
    with socket.create_server(("127.84.0.1", ROBOT_PORT)) as server:

        def reply_with_protocol_5():
            server.accept()[0].close()  # the port probe
            with server.accept()[0] as client:
                command, command_id, _ = struct.unpack("<III", client.recv(64)[:12])
                client.sendall(struct.pack("<IIIBH", command, command_id, 15, 1, 5))
                client.recv(1)

        threading.Thread(target=reply_with_protocol_5, daemon=True).start()
        with pytest.raises(
            DeviceError,
            match=r"Panda .* 5.*ensurepip.* pip install .* --index-url .*-version/5/ franky-control",
        ):
            connect_franka_robot(build_franka_cell("127.84.0.1"), MonotonicClock())


@pytest.mark.parametrize(
    ("tool", "state_overrides", "expected_pattern"),
    [
        ({"finger_length_m": 0.0939}, {}, r"F_T_EE.* 40.0 mm .* z 0.1434 m"),
        ({}, {"O_T_EE": make_transform((0.3, 0, 0.5)).T.ravel()}, "own pose"),
        ({}, {"m_ee": 0.0}, "0.00 kg"),
    ],
    ids=["tcp", "kinematics", "mass"],
)
def test_connect_with_mismatched_robot_names_mismatch(control_box, tool, state_overrides, expected_pattern):
    control_box.state_overrides = state_overrides
    with pytest.raises(DeviceError, match=expected_pattern), open_franka_devices(control_box, tool=tool):
        pass

"""A Franka arm with a Robotiq gripper, on the real drivers."""

import pytest

from app.terminal.session import offer_gripper_activation
from backend.common.errors import DeviceError, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.events.commands import ActivateGripperCommand
from hardware import registry
from tests.support.franka_drivers import build_franka_cell, open_franka_devices
from tests.support.franka_simulated_cell import open_simulated_control_box
from tests.support.real_driver_harness import open_real_driver_harness
from tests.support.robotiq_device import attach_robotiq

ROBOTIQ = {"model": "robotiq_2f85"}


@pytest.fixture
def control_box():
    with open_simulated_control_box(gripper=ROBOTIQ) as control_box:
        yield control_box


@pytest.mark.parametrize(("is_activated", "expected_health"), [(True, "ok"), (False, "warning")])
def test_diagnose_robot_checks_robotiq_without_request(
    control_box, monkeypatch, is_activated, expected_health
):
    monkeypatch.delattr("franky.Gripper")  # the Franka Hand must not be contacted
    with attach_robotiq(control_box, is_activated) as (device, table):
        diagnosis = registry.diagnose_robot(build_franka_cell(control_box.hostname, gripper=table))
    assert (diagnosis.arm_result.health, diagnosis.gripper_result.health) == ("ok", expected_health)
    assert device.requests == []


def test_connect_with_franka_hand_in_desk_states_transform_of_robotiq():
    with (
        open_simulated_control_box() as control_box,
        attach_robotiq(control_box) as (_, table),
        pytest.raises(DeviceError, match=r"x 0, y 0, z 0\.1601 m, rotated 0°"),
        open_franka_devices(control_box, gripper=table),
    ):
        pass


def test_connect_sends_load_center_in_flange_frame(control_box):
    tool = {"load_kg": 0.2, "load_centre_m": (0.05, 0, 0.03)}
    with (
        attach_robotiq(control_box) as (_, table),
        open_franka_devices(control_box, gripper=table, tool=tool),
    ):
        assert not control_box.gripper_server.tcp_connected
        assert control_box.robot.payload[1] == pytest.approx((0.05, 0, 0.041))


def test_activation_needs_armed_cell_and_precedes_any_motion(monkeypatch):
    with open_real_driver_harness(cameras=(), has_robotiq=True) as harness:
        supervisor = harness.supervisor
        device = harness.robotiq
        with pytest.raises(RefusedError) as error_info:
            supervisor.activate_gripper()
        assert error_info.value.refusal.code == RefusalCode.DISARMED

        supervisor.set_armed(True)
        outcome = supervisor.execute_proposal(harness.propose_translation(0, 0, 0.01))
        assert outcome.execution_result.refusal.code == RefusalCode.NOT_ACTIVATED
        assert (device.requests, harness.control_box.motion_count) == ([], 0)

        harness.core.handle_command(ActivateGripperCommand())
        while not device.activation_count:
            harness.control_box.sleep(0.01)
        supervisor.latch_stop("The operator pressed Stop.")
        harness.core.job_runner.join_job("activation")
        harness.control_box.sleep(0.3)
        gripper_state = supervisor.get_robot_state()[1]
        assert (gripper_state.needs_activation, gripper_state.is_moving) == (True, False)

        supervisor.release_stop()
        supervisor.set_armed(False)
        monkeypatch.setattr("click.confirm", lambda *_, **__: True)
        offer_gripper_activation(harness.core)
        assert not supervisor.get_robot_state()[1].needs_activation
        assert not supervisor.is_armed

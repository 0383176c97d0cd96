"""Address validation and the robot lock."""

import re

import pytest

from backend.common.errors import DeviceError
from hardware.common.robot_lock import RobotInUseError
from hardware.franka.network import is_simulator_address, resolve_address
from tests.support.franka_drivers import open_franka_devices


@pytest.mark.parametrize("host", ["127.1", "127.0.0.010", "127.0.0.7:1337"])
def test_resolve_address_with_malformed_address_names_key_and_value(host):
    with pytest.raises(DeviceError, match=rf"arm\.host.*{re.escape(host)}"):
        resolve_address(host)


@pytest.mark.parametrize(("address", "expected"), [("127.0.0.7", True), ("192.0.2.1", False)])
def test_is_simulator_address_holds_only_for_loopback(address, expected):
    assert is_simulator_address(address) is expected


def test_robot_lock_rejects_second_connection_until_first_closes(control_box):
    with open_franka_devices(control_box), pytest.raises(RobotInUseError), open_franka_devices(control_box):
        pass
    with open_franka_devices(control_box) as devices:
        assert devices.arm.get_state().mode == "ready"

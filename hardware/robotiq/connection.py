"""Modbus connection to a Robotiq gripper: RTU to the gripper itself, or TCP to its Universal Controller."""

import os
from collections.abc import Callable
from typing import NamedTuple

from pymodbus import ModbusException
from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.pdu import ModbusPdu

from backend.common.errors import DeviceError
from backend.config.gripper import GripperConfig
from hardware.robotiq.registers import RobotiqRequest, RobotiqStatus

_RESPONSE_TIMEOUT_S = 0.2
_RETRY_COUNT = 1  # a request only sets registers, so its repetition is harmless
_REGISTER_COUNT = 3


class _RegisterMap(NamedTuple):
    unit_id: int  # the factory setting
    request_address: int
    status_address: int


_RTU_MAP = _RegisterMap(9, 0x03E8, 0x07D0)
_TCP_MAP = _RegisterMap(2, 0, 0)


class RobotiqConnection:
    """Open Modbus client, for one thread at a time. The constructor and each method raise `DeviceError`."""

    def __init__(self, config: GripperConfig) -> None:
        self._client: ModbusSerialClient | ModbusTcpClient
        if config.serial_port:
            self._map = _RTU_MAP
            self._address_text = config.serial_port
            self._client = ModbusSerialClient(
                config.serial_port,
                baudrate=config.baud_rate,
                timeout=_RESPONSE_TIMEOUT_S,
                retries=_RETRY_COUNT,
            )
            # Only newer firmware also has the status as input registers.
            self._read_registers = self._client.read_holding_registers
        else:
            assert config.host is not None
            self._map = _TCP_MAP
            self._address_text = f"{config.host} port {config.tcp_port}"
            self._client = ModbusTcpClient(
                config.host, port=config.tcp_port, timeout=_RESPONSE_TIMEOUT_S, retries=_RETRY_COUNT
            )
            self._read_registers = self._client.read_input_registers
        self._unit_id = config.unit_id or self._map.unit_id
        if not self._client.connect():
            self.close()
            raise DeviceError(f"Cannot connect to the gripper at {self._address_text}. {_get_advice(config)}")

    def read_status(self) -> RobotiqStatus:
        """Read the status registers."""
        response = self._send_request(
            lambda: self._read_registers(
                self._map.status_address, count=_REGISTER_COUNT, device_id=self._unit_id
            )
        )
        if len(response.registers) != _REGISTER_COUNT:
            raise DeviceError(f"The device at {self._address_text} is not a Robotiq gripper.")
        return RobotiqStatus.decode_registers(response.registers)

    def write_request(self, request: RobotiqRequest) -> None:
        """Write the request registers."""
        self._send_request(
            lambda: self._client.write_registers(
                self._map.request_address, request.encode_registers(), device_id=self._unit_id
            )
        )

    def close(self) -> None:
        """Close the port or the socket."""
        self._client.close()

    def _send_request(self, send: Callable[[], ModbusPdu]) -> ModbusPdu:
        unit_text = f"Modbus unit {self._unit_id} at {self._address_text}"
        try:
            response = send()
        except (ModbusException, OSError) as error:
            raise DeviceError(
                f"{unit_text} does not respond. Check its power, its cable and [gripper] in the cell file."
            ) from error
        if response.isError():
            raise DeviceError(f"{unit_text} refused a request. Is it a Robotiq gripper?")
        return response


def _get_advice(config: GripperConfig) -> str:
    """Return the likely cause of a failed connection, which pymodbus only logs."""
    if config.serial_port is None:
        return "Check gripper.host, and that the controller is on."
    if not os.path.exists(config.serial_port):
        return "There is no such port. Plug the adapter in, and look in /dev/serial/by-id."
    if not os.access(config.serial_port, os.R_OK | os.W_OK):
        return "This user may not open it. Join the group dialout, and log in again."
    return "Another program has it open, or it is not a serial port."

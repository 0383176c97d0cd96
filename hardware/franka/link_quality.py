"""Measure gaps in the robot's 1 kHz state stream, for `posedeck doctor`. Importing it loads no SDK."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from backend.config.cell import CellConfig
from backend.devices.health_check import HealthCheckResult
from hardware.common.robot_lock import acquire_robot_lock
from hardware.franka.network import is_simulator_address, resolve_address

_MEASUREMENT_DURATION_MS = 2000
_ABORT_GAP_MS = 20  # the robot aborts a motion after 20 lost packets in a row
_WARNING_GAP_MS = 5
_WARNING_LOSS_FRACTION = 0.01
_MAX_LOSS_FRACTION = 0.05
_LINK_FIX = (
    "Cable this computer straight to the control box's LAN port, with no switch or USB adapter, and close "
    "other heavy work."
)


def measure_link_quality(cell: CellConfig) -> HealthCheckResult:
    """Read robot states for two seconds on the driver's own connection. Call it in a child process."""
    from hardware.franka.connection import FRANKY_ERRORS, connect_robot, format_franky_error

    address = resolve_address(cell.arm.host or "")
    with acquire_robot_lock(address):
        client = connect_robot(cell, address).client
        state_times_ms = []
        try:
            for _ in range(_MEASUREMENT_DURATION_MS + 1):  # each read waits for the next state
                state_times_ms.append(client.state.time.to_msec())
                if state_times_ms[-1] - state_times_ms[0] >= _MEASUREMENT_DURATION_MS:
                    break
        except FRANKY_ERRORS as error:
            return HealthCheckResult("link", "failed", format_franky_error(error), _LINK_FIX)
    finding = check_link_quality(state_times_ms)
    if finding.health == "failed" and is_simulator_address(address):
        return replace(finding, health="warning", fix="A simulator on loopback need not send at 1 kHz.")
    return finding


def check_link_quality(state_times_ms: Sequence[int]) -> HealthCheckResult:
    """Grade the link from the robot's clock in each state that was read."""
    intervals_ms = [
        later - earlier for earlier, later in itertools.pairwise(state_times_ms) if later > earlier
    ]
    if not intervals_ms:
        return HealthCheckResult("link", "failed", "The robot sent no new state.", _LINK_FIX)
    longest_gap_ms = max(intervals_ms)
    loss_fraction = 1 - len(intervals_ms) / sum(intervals_ms)
    detail = f"{loss_fraction:.1%} of the states were missed. The longest gap was {longest_gap_ms} ms."
    if longest_gap_ms >= _ABORT_GAP_MS or loss_fraction > _MAX_LOSS_FRACTION:
        return HealthCheckResult("link", "failed", detail, _LINK_FIX)
    if longest_gap_ms >= _WARNING_GAP_MS or loss_fraction > _WARNING_LOSS_FRACTION:
        return HealthCheckResult("link", "warning", detail, _LINK_FIX)
    return HealthCheckResult("link", "ok", detail)

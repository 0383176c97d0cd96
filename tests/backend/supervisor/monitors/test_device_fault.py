"""Device fault monitor."""

import numpy as np
import pytest

from backend.common.refusal_codes import RefusalCode
from backend.supervisor.monitors.device_fault import DeviceFaultMonitor
from backend.supervisor.monitors.protocol import HazardResponse
from tests.support.fake_cell import build_sample, get_default_robot


@pytest.fixture
def monitor():
    return DeviceFaultMonitor(get_default_robot(), "move")


def test_device_fault_monitor_in_motion_reports_nothing(monitor):
    assert monitor.check_sample(build_sample()) is None


@pytest.mark.parametrize(
    ("end_reason", "is_stop_requested"), [("arrived", False), ("guard", False), ("stopped", True)]
)
def test_device_fault_monitor_planned_end_reports_nothing(monitor, end_reason, is_stop_requested):
    sample = build_sample(mode="ready", end_reason=end_reason, is_stop_requested=is_stop_requested)
    assert monitor.check_sample(sample) is None


@pytest.mark.parametrize(
    ("mode", "end_reason", "expected_code"),
    [
        ("ready", "force", RefusalCode.UNEXPECTED_FORCE),
        ("ready", "strayed", RefusalCode.STRAYED),
        ("ready", "heartbeat", RefusalCode.HEARTBEAT),
        ("ready", "stopped", RefusalCode.DEVICE),
        ("ready", None, RefusalCode.DEVICE),
        ("reflex", "arrived", RefusalCode.REFLEX),
        ("lost", "fault", RefusalCode.LOST),
    ],
)
def test_device_fault_monitor_unplanned_end_latches_at_tcp(monitor, mode, end_reason, expected_code):
    sample = build_sample(mode=mode, end_reason=end_reason)
    hazard = monitor.check_sample(sample)
    assert (hazard.refusal.code, hazard.response) == (expected_code, HazardResponse.LATCH)
    expected_position_m = get_default_robot().compute_tcp_pose(sample.arm_state.q)[:3, 3]
    np.testing.assert_allclose(hazard.refusal.position_m, expected_position_m)


def test_device_fault_monitor_force_while_braking_latches(monitor):
    sample = build_sample(mode="ready", end_reason="force", is_stop_requested=True)
    assert monitor.check_sample(sample).refusal.code == RefusalCode.UNEXPECTED_FORCE

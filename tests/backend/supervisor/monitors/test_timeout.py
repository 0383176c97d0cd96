"""Timeout monitor."""

import pytest

from backend.common.refusal_codes import RefusalCode
from backend.supervisor.monitors.protocol import HazardResponse
from backend.supervisor.monitors.timeout import TimeoutMonitor
from tests.support.fake_cell import build_sample


@pytest.fixture
def monitor():
    return TimeoutMonitor("move", start_time_s=10.0, planned_duration_s=2.0)  # deadline at 16 s


def test_timeout_monitor_before_deadline_reports_nothing(monitor):
    assert monitor.check_sample(build_sample(15.9)) is None


@pytest.mark.parametrize("is_stop_requested", [False, True])
def test_timeout_monitor_moving_after_deadline_aborts(monitor, is_stop_requested):
    hazard = monitor.check_sample(build_sample(16.1, is_stop_requested=is_stop_requested))
    assert (hazard.refusal.code, hazard.response) == (RefusalCode.DEVICE, HazardResponse.ABORT)


def test_timeout_monitor_at_rest_after_deadline_reports_nothing(monitor):
    assert monitor.check_sample(build_sample(16.1, mode="ready")) is None

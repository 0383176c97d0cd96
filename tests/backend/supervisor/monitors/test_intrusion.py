"""Adapter of the intrusion monitor."""

from dataclasses import replace
from unittest import mock

import pytest

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.supervisor.intrusion_monitor import IntrusionMonitor
from backend.supervisor.monitors.intrusion import IntrusionMonitorAdapter
from backend.supervisor.monitors.protocol import Hazard, HazardResponse
from tests.support.fake_cell import FakeCell, build_sample, render_frame

FRAME = render_frame()
REFUSAL = Refusal(RefusalCode.INTRUSION, "test")


@pytest.fixture
def intrusion_monitor():
    intrusion_monitor = mock.create_autospec(IntrusionMonitor, instance=True)
    intrusion_monitor.check_frames.return_value = REFUSAL
    return intrusion_monitor


@pytest.fixture
def adapter(intrusion_monitor):
    return IntrusionMonitorAdapter(intrusion_monitor, FakeCell().world_model, segment_index=2)


def test_intrusion_adapter_on_intrusion_latches(adapter):
    assert adapter.check_sample(build_sample(frames=[FRAME])) == Hazard(REFUSAL, HazardResponse.LATCH)


def test_intrusion_adapter_with_new_frames_passes_calibrated_frames_and_progress(adapter, intrusion_monitor):
    sample = build_sample(frames=[FRAME, replace(FRAME, T_base_camera=None)])
    adapter.check_sample(replace(sample, waypoint_index=7))
    intrusion_monitor.check_frames.assert_called_once_with((FRAME,), 2, 7, None)


def test_intrusion_adapter_without_new_frames_reports_nothing(adapter):
    assert adapter.check_sample(build_sample()) is None


def test_intrusion_adapter_while_braking_reports_nothing(adapter):
    assert adapter.check_sample(build_sample(frames=[FRAME], is_stop_requested=True)) is None

"""Depth loss monitor."""

from dataclasses import replace

import numpy as np
import pytest

from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_reader import FRAME_TIMEOUT_S
from backend.supervisor.monitors.depth_loss import DEPTH_LOSS_TIMEOUT_S, DepthLossMonitor
from backend.supervisor.monitors.protocol import HazardResponse
from tests.support.fake_cell import build_sample, render_frame

FRAME = render_frame()
FRAME_WITHOUT_DEPTH = replace(FRAME, depth=np.zeros_like(FRAME.depth))


@pytest.fixture
def monitor():
    return DepthLossMonitor(0.0, allows_unusable_depth=False)


@pytest.mark.parametrize("allows_unusable_depth", [False, True])
@pytest.mark.parametrize("frames", [[], [replace(FRAME, T_base_camera=None)]], ids=["stale", "uncalibrated"])
def test_depth_loss_monitor_without_calibrated_frame_latches(frames, allows_unusable_depth):
    hazard = DepthLossMonitor(0.0, allows_unusable_depth).check_sample(build_sample(0.1, frames=frames))
    assert (hazard.refusal.code, hazard.response) == (RefusalCode.NO_DEPTH, HazardResponse.LATCH)


def test_depth_loss_monitor_unusable_depth_latches_only_after_timeout(monitor):
    assert monitor.check_sample(build_sample(1.0, frames=[FRAME])) is None
    deadline_s = 1.0 + DEPTH_LOSS_TIMEOUT_S
    assert monitor.check_sample(build_sample(deadline_s - 0.01, frames=[FRAME_WITHOUT_DEPTH])) is None
    hazard = monitor.check_sample(build_sample(deadline_s + 0.01, frames=[FRAME_WITHOUT_DEPTH]))
    assert hazard.refusal.code == RefusalCode.NO_DEPTH


def test_depth_loss_monitor_unusable_depth_near_target_reports_nothing():
    monitor = DepthLossMonitor(0.0, allows_unusable_depth=True)
    assert monitor.check_sample(build_sample(5.0, frames=[FRAME_WITHOUT_DEPTH])) is None


def test_depth_loss_monitor_stalled_polling_latches_only_after_timeout(monitor):
    assert monitor.check_sample(build_sample(1.0, frames=[FRAME])) is None
    assert monitor.check_sample(build_sample(0.99 + FRAME_TIMEOUT_S)) is None
    assert monitor.check_sample(build_sample(1.01 + FRAME_TIMEOUT_S)).refusal.code == RefusalCode.NO_DEPTH


def test_depth_loss_monitor_while_braking_reports_nothing(monitor):
    assert monitor.check_sample(build_sample(5.0, frames=[], is_stop_requested=True)) is None

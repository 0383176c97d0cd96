"""Slip monitor."""

import numpy as np
import pytest

from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import AttachedObject
from backend.supervisor.grasp_state import GraspStateEstimator
from backend.supervisor.monitors.protocol import HazardResponse
from backend.supervisor.monitors.slip import SlipMonitor
from tests.support.fake_cell import FakeCell, build_sample


@pytest.fixture
def monitor():
    world_model = FakeCell().world_model
    world_model.set_attached_object(AttachedObject(None, np.eye(4), 0.04))
    return SlipMonitor(GraspStateEstimator(world_model, [].append))


def test_slip_monitor_constant_width_reports_nothing(monitor):
    assert monitor.check_sample(build_sample(width_m=0.04)) is None


@pytest.mark.parametrize("mode", ["moving", "ready"])
def test_slip_monitor_narrowed_gripper_brakes(monitor, mode):
    hazard = monitor.check_sample(build_sample(width_m=0.01, mode=mode))
    assert (hazard.refusal.code, hazard.response) == (RefusalCode.SLIPPED, HazardResponse.BRAKE)


def test_slip_monitor_after_stop_request_reports_nothing(monitor):
    assert monitor.check_sample(build_sample(width_m=0.01, is_stop_requested=True)) is None

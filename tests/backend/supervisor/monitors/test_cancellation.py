"""Cancellation monitor."""

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.supervisor.monitors.cancellation import CancellationMonitor
from backend.supervisor.monitors.protocol import Hazard, HazardResponse
from tests.support.fake_cell import build_sample

REFUSAL = Refusal(RefusalCode.WITHDRAWN, "test")


def test_cancellation_monitor_not_canceled_reports_nothing():
    assert CancellationMonitor(lambda: None).check_sample(build_sample()) is None


def test_cancellation_monitor_canceled_in_motion_brakes():
    hazard = CancellationMonitor(lambda: REFUSAL).check_sample(build_sample())
    assert hazard == Hazard(REFUSAL, HazardResponse.BRAKE)


def test_cancellation_monitor_canceled_after_arrival_reports_nothing():
    assert CancellationMonitor(lambda: REFUSAL).check_sample(build_sample(mode="ready")) is None

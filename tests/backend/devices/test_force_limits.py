"""Stop conditions on force and torque."""

from dataclasses import replace

import numpy as np
import pytest

from backend.devices.force_limits import LoadMonitor
from backend.devices.protocols import ForceGuard, ForceLimits
from backend.devices.sensor_data import Wrench

BASELINE = Wrench(np.array([2.0, -1.0, -5.0]), np.array([0.3, 0.0, 0.0]))
LIMITS = ForceLimits(BASELINE, 30, 6, 10, 4)
GUARDED_LIMITS = replace(LIMITS, guard=ForceGuard(20, np.array([0.0, 0.0, -1.0])))
LOW_GUARD_LIMITS = replace(LIMITS, guard=ForceGuard(8, np.array([0.0, 0.0, -1.0])))
LIFT_LIMITS = replace(LIMITS, max_weight_n=19)
ZERO = (0, 0, 0)


def build_wrench(load_n=ZERO, torque_nm=ZERO):
    return BASELINE + Wrench(np.array(load_n, float), np.array(torque_nm, float))


@pytest.mark.parametrize(
    ("limits", "initial_load_n", "load_n", "expected_reason"),
    [
        pytest.param(LIMITS, ZERO, (6, 6, 0), None, id="below the threshold"),
        pytest.param(LIMITS, ZERO, (8, 8, 0), "contact", id="above the threshold"),
        pytest.param(LIMITS, ZERO, (0, 31, 0), "force", id="above the limit"),
        pytest.param(GUARDED_LIMITS, ZERO, (0, 5, 19), None, id="below the guard"),
        pytest.param(GUARDED_LIMITS, (0, 0, 18), (0, 0, 20.5), "guard", id="absolute guard"),
        pytest.param(GUARDED_LIMITS, ZERO, (0, 11, 5), "contact", id="side force under a guard"),
        pytest.param(GUARDED_LIMITS, ZERO, (0, 12, 16), None, id="friction under a guard"),
        pytest.param(GUARDED_LIMITS, ZERO, (0, 19, 19), "guard", id="friction near the limit"),
        pytest.param(LOW_GUARD_LIMITS, ZERO, (0, 4, 4.5), None, id="slip far below the limit"),
        pytest.param(replace(LOW_GUARD_LIMITS, max_force_n=15), ZERO, (0, 4, 4.5), "guard", id="slip"),
        pytest.param(GUARDED_LIMITS, ZERO, (0, 0, -11), "contact", id="force along a guard"),
        pytest.param(LIMITS, (0, 0, 35), (0, 0, 34), None, id="decreasing overload"),
        pytest.param(LIMITS, (0, 0, 15), (0, 0, 18), "contact", id="increasing load"),
        pytest.param(LIMITS, (0, 0, 25), (11, 0, 0), "contact", id="new contact after relief"),
        pytest.param(LIFT_LIMITS, ZERO, (2, 0, -18), None, id="weight"),
        pytest.param(LIFT_LIMITS, ZERO, (8, 0, -9), None, id="dragged end"),
        pytest.param(LIFT_LIMITS, ZERO, (7, 2, -15), "contact", id="skewed load of a fixed part"),
        pytest.param(LIFT_LIMITS, ZERO, (0, 0, -20), "contact", id="excessive weight"),
        pytest.param(LIFT_LIMITS, ZERO, (11, 0, -1), "contact", id="side force in a lift"),
    ],
)
def test_check_wrench_with_force_returns_end_reason(limits, initial_load_n, load_n, expected_reason):
    assert (
        LoadMonitor(limits, build_wrench(initial_load_n)).check_wrench(build_wrench(load_n))
        == expected_reason
    )


@pytest.mark.parametrize(("torque_nm", "expected_reason"), [(3, None), (4.5, "contact"), (6.5, "force")])
def test_check_wrench_with_torque_returns_end_reason(torque_nm, expected_reason):
    assert (
        LoadMonitor(LIMITS, BASELINE).check_wrench(build_wrench(torque_nm=(0, 0, torque_nm)))
        == expected_reason
    )


@pytest.mark.parametrize(
    ("limits", "peak_n", "load_n", "expected_reason"),
    [
        pytest.param(LIMITS, 16, (0, 3, 0), None, id="low peak"),
        pytest.param(LIMITS, 19, (0, 3, 0), "contact", id="high peak"),
        pytest.param(LIFT_LIMITS, 21, (0, 0, -15), None, id="weight and inertia"),
        pytest.param(GUARDED_LIMITS, 22, (0, 0, 5), None, id="peak near a high guard"),
        pytest.param(LOW_GUARD_LIMITS, 19, (0, 2, 4), "guard", id="peak along a low guard"),
        pytest.param(LOW_GUARD_LIMITS, 19, (0, 4, 0), "contact", id="peak across a low guard"),
    ],
)
def test_check_wrench_after_short_peak_returns_end_reason(limits, peak_n, load_n, expected_reason):
    monitor = LoadMonitor(limits, BASELINE)
    monitor.record_peak(build_wrench((0, 0, peak_n)))
    assert monitor.check_wrench(build_wrench(load_n)) == expected_reason


def test_resolve_end_reason_after_overshoot_past_limit_returns_force():
    monitor = LoadMonitor(GUARDED_LIMITS, BASELINE)
    monitor.record_peak(build_wrench((0, 0, 33)))
    assert monitor.resolve_end_reason("guard") == "force"


def find_trigger_load(guard_n, slope_n_per_rad, max_load_n):
    """Raise the load with the travel up to `max_load_n`, and return the load that triggers the guard."""
    monitor = LoadMonitor(replace(LIMITS, guard=ForceGuard(guard_n, np.array([0.0, 0.0, -1.0]))), BASELINE)
    for load_n in np.linspace(0, max_load_n, 401):
        wrench = build_wrench((0, 0, load_n))
        monitor.track_bias_drift(np.eye(7)[0] * load_n / slope_n_per_rad, wrench)
        if monitor.check_wrench(wrench):
            return load_n
    return None


@pytest.mark.parametrize(
    ("guard_n", "slope_n_per_rad", "max_load_n", "expected_load_n"),
    [
        pytest.param(1, 8, 4, None, id="drift"),
        pytest.param(1, 500, 4, 1, id="contact of about 1 N/mm"),
        pytest.param(1, 8, 9, 5, id="more than any drift"),
        pytest.param(8, 8, 9, 8, id="absolute guard"),
    ],
)
def test_guard_with_rising_load_ignores_only_bias_drift(
    guard_n, slope_n_per_rad, max_load_n, expected_load_n
):
    assert find_trigger_load(guard_n, slope_n_per_rad, max_load_n) == pytest.approx(expected_load_n, abs=0.05)

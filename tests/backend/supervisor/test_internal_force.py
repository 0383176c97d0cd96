"""The monitor of the force with which two arms work against each other."""

import numpy as np
import pytest

from backend.devices.sensor_data import Wrench
from backend.supervisor.monitors.internal_force import InternalForceMonitor
from backend.supervisor.monitors.protocol import HazardResponse, MotionSample


@pytest.mark.parametrize(
    ("first_n", "second_n", "expected_response"),
    [
        ((0, 8.5, 0), (0, -8.5, 0), HazardResponse.BRAKE),
        ((6, 6, 0), (-6, -6, 0), HazardResponse.BRAKE),
        ((0, 7, 0), (0, -7, 0), None),
        ((9, 0, 0), (9, 0, 0), None),
        ((0, 0, 9), (0, 0, -9), None),
    ],
)
def test_internal_force_monitor_brakes_only_on_opposing_horizontal_loads(
    first_n, second_n, expected_response
):
    loads = [Wrench(), Wrench()]
    monitor = InternalForceMonitor([lambda: loads[0], lambda: loads[1]], 8.0, "carry")
    loads[:] = Wrench(np.array(first_n)), Wrench(np.array(second_n))
    hazard = monitor.check_sample(MotionSample(0.0, None, None, 0, None, False))
    assert (hazard and hazard.response) == expected_response

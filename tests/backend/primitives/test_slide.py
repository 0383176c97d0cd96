from unittest import mock

import numpy as np
import pytest

from backend.common.geometry import make_transform
from backend.domain.proposal import MotionRequest
from backend.planning.execution_trace import ExecutionTrace, StrokeTrace
from backend.primitives.slide import SlidePrimitive

DRAG = MotionRequest(
    "slide", np.eye(4), direction=np.array([1.0, 0, 0]), contact_force_n=10, presses_top=True
)


@pytest.mark.parametrize(
    ("finger_travel_m", "resistance_n", "expected_travel_m", "expected_code"),
    [(0.1, 2, 0.1, None), (0.1, 6, 0.075, None), (0.012, 6, 0, "blocked")],
    ids=["light", "stiff", "locked"],
)
def test_dragged_drawer_travel_omits_possible_slip(
    finger_travel_m, resistance_n, expected_travel_m, expected_code
):
    poses = np.array([make_transform((x_m, 0, 0)) for x_m in np.linspace(0, finger_travel_m, 50)])
    forces_n = np.tile((-resistance_n, 0, 7.5), (len(poses), 1))
    stroke_trace = StrokeTrace(mock.Mock(), poses, forces_n, np.zeros_like(forces_n), "load")
    result = SlidePrimitive().evaluate_trace(DRAG, ExecutionTrace([stroke_trace], [], None, None, list))
    assert result.measurements.travel_m == pytest.approx(expected_travel_m, abs=1e-6)
    assert (result.refusal and result.refusal.code) == expected_code

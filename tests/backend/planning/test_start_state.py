import math

import numpy as np
import pytest

from backend.domain.proposal import (
    AttachedObject,
    StartState,
)
from backend.planning.start_state import describe_state_change
from tests.support.planning_scenes import (
    HOME_STATE,
    ROBOT,
)


def test_describe_state_change_within_tolerance_returns_none():
    assert describe_state_change(ROBOT, HOME_STATE, StartState(HOME_STATE.q + 1e-4, 0.079)) is None


@pytest.mark.parametrize(
    "current_state",
    [
        StartState(HOME_STATE.q + 0.01, 0.08),
        StartState(HOME_STATE.q, 0.07),
        StartState(HOME_STATE.q, 0.08, AttachedObject(None, np.eye(4), 0.08)),
        StartState(np.full(7, math.nan), 0.08),
    ],
    ids=["joints", "width", "attached_object", "nan"],
)
def test_describe_state_change_beyond_tolerance_returns_a_description(current_state):
    assert describe_state_change(ROBOT, HOME_STATE, current_state)

import numpy as np
import pytest

from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from tests.support.planning_scenes import CUBE, HOME_STATE, build_start_state, get_segment_names, plan_motion


@pytest.mark.parametrize("position_m", [(0.5, -0.2, 0.0485), (0.4, 0.5, 0.3), (0.15, 0.3, 0.2)])
def test_joint_move_from_contact_or_outside_the_workspace_reaches_home(position_m):
    request = MotionRequest("joints", np.eye(4), q=HOME_STATE.q)
    path = plan_motion(request, build_start_state(*position_m, 0.0), [CUBE])
    assert get_segment_names(path) == ["home"]
    np.testing.assert_array_equal(path.segments[0].joint_waypoints[-1], HOME_STATE.q)


def test_joint_move_beyond_a_joint_limit_is_refused():
    refusal = plan_motion(MotionRequest("joints", np.eye(4), q=np.array([3.0, *HOME_STATE.q[1:]])))
    assert (refusal.code, refusal.part_name) == (RefusalCode.JOINT_LIMIT, "joint 1")

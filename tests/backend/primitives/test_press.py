import pytest

from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from tests.support.box_scenes import build_top_down_pose
from tests.support.planning_scenes import BLOCK, CUBE, get_segment_names, plan_motion

PRESS_REQUEST = MotionRequest(
    "press", build_top_down_pose(0.5, -0.2, 0.0489), 0.0, distance_m=0.01, contact_force_n=5
)


def test_press_on_target_is_guarded_and_ends_past_the_goal():
    path = plan_motion(PRESS_REQUEST, obstacles=[CUBE], target=CUBE)
    assert get_segment_names(path) == ["open", "transit", "press", "retreat"]
    assert path.segments[2].guard.force_n == 5
    assert path.segments[2].tcp_positions_m[-1, 2] == pytest.approx(0.0389)


def test_press_on_another_object_is_refused():
    assert plan_motion(PRESS_REQUEST, obstacles=[CUBE, BLOCK], target=BLOCK).code == RefusalCode.COLLISION

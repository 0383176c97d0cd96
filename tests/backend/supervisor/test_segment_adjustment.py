import numpy as np

from backend.domain.proposal import PathSegment
from backend.planning.step_durations import estimate_step_durations
from backend.supervisor.segment_adjustment import align_segment_start, compute_tcp_positions, shift_joints
from tests.support.box_scenes import get_default_robot


def test_step_that_alignment_lengthens_keeps_its_speed_limit():
    robot = get_default_robot()
    q, *joints = (
        shift_joints(robot, robot.arm.home_q, np.array([0, 0, z_m])) for z_m in (0.0015, 0, -0.0005)
    )
    segment = PathSegment(
        "press",
        np.array(joints),
        compute_tcp_positions(robot, joints),
        np.zeros(2, bool),
        0.0,
        speed_limits_m_s=np.full(2, 0.003),
    )
    duration_s = estimate_step_durations(robot, align_segment_start(robot, segment, q), 0.25).sum()
    assert 0.002 / duration_s < 0.0031

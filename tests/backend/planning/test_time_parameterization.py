import functools
from dataclasses import replace
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial import cKDTree

from backend.collision.checker import interpolate_joint_path, solve_linear_move
from backend.collision.robot_model import get_collision_model
from backend.devices.protocols import ForceGuard
from backend.domain.proposal import MotionRequest, PathSegment
from backend.planning.time_parameterization import parameterize_segment
from hardware.sim.physics import MujocoPhysics
from hardware.sim.tasks.schema import TaskConfig
from tests.support.box_scenes import build_robot, build_top_down_pose
from tests.support.planning_scenes import HOME_STATE, ROBOT, build_start_state, plan_motion

LIMITS = ROBOT.cell.limits


def compute_tcp_positions(joints):
    return get_collision_model(ROBOT).compute_kinematics(joints, 0.08).tcp_m


def build_segment(joints):
    return PathSegment("move", joints, compute_tcp_positions(joints), np.zeros(len(joints), bool), 0.08)


def build_linear_segment(x=0.6, y=0.3, z=0.1):
    return build_segment(
        solve_linear_move(get_collision_model(ROBOT), HOME_STATE.q, build_top_down_pose(x, y, z))[0]
    )


def build_corner_segment():
    offsets_rad = np.array([[0.0] * 7, [0.3] + [0] * 6, [0.3, 0.3] + [0] * 5])
    return build_segment(interpolate_joint_path(HOME_STATE.q + offsets_rad))


def build_extended_segment():
    """Swing the outstretched arm, which has the largest inertia, out and back."""
    q = np.array([0, 1.0, 0, -0.6, 0, 1.6, 0.8])
    return build_segment(interpolate_joint_path(q + np.outer([0, 0.15, 0], [1, -0.5, 0.5, 0, 0, 0, 0])))


def build_detour_segment():
    request = MotionRequest("move", build_top_down_pose(0.5, 0.25, 0.1))
    path = plan_motion(request, build_start_state(0.5, -0.25, 0.1), [((0.35, 0, 0), (0.7, 0.02, 0.3))])
    return build_segment(path.segments[0].joint_waypoints)


SEGMENT_BUILDERS = {
    "line": build_linear_segment,
    "step": functools.partial(build_linear_segment, 0.307, 0, 0.4872),
    "corner": build_corner_segment,
    "extended": build_extended_segment,
    "detour": build_detour_segment,
}


def build_spline(trajectory):
    return CubicHermiteSpline(trajectory.times_s, trajectory.q, trajectory.dq)


def sample_trajectory(trajectory):
    spline = build_spline(trajectory)
    times_s = np.linspace(0, trajectory.times_s[-1], 3000)
    tcp_positions_m = compute_tcp_positions(spline(times_s))
    tcp_speeds_m_s = np.linalg.norm(np.diff(tcp_positions_m, axis=0), axis=1) / times_s[1]
    return SimpleNamespace(
        times_s=times_s,
        dq=spline(times_s, 1),
        ddq=spline(times_s, 2),
        tcp_positions_m=tcp_positions_m,
        tcp_speeds_m_s=tcp_speeds_m_s,
    )


def compute_tcp_speeds(segment, speed=0.5, max_tcp_speed_m_s=None):
    return sample_trajectory(parameterize_segment(ROBOT, segment, speed, max_tcp_speed_m_s)[0]).tcp_speeds_m_s


@pytest.fixture(
    scope="module",
    params=[
        (name, *setting)
        for name in SEGMENT_BUILDERS
        for setting in [("panda", 0.25), ("fr3", 0.5), ("panda", 1.0), ("panda", 0.02)]
    ],
    ids=str,
)
def case(request):
    segment_name, arm_model, speed = request.param
    robot = build_robot(arm={"kind": "mujoco", "model": arm_model}, limits={"max_speed": 1.0})
    segment = SEGMENT_BUILDERS[segment_name]()
    trajectory, waypoint_times_s = parameterize_segment(robot, segment, speed)
    return SimpleNamespace(
        robot=robot,
        speed=speed,
        segment=segment,
        trajectory=trajectory,
        waypoint_times_s=waypoint_times_s,
        samples=sample_trajectory(trajectory),
    )


@pytest.fixture(scope="module")
def loaded_physics():
    """MuJoCo's dynamics of the arm with 1.5 kg in the gripper, the most that a lift accepts."""
    physics = MujocoPhysics(ROBOT, TaskConfig(instruction="-"), 0)
    physics.model.body("robot/left").mass += 1.5
    physics.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    return physics


def test_trajectory_uses_most_of_the_joint_limits_without_exceeding_them(case):
    velocity_fraction = (np.abs(case.samples.dq) / case.robot.joint_limits.velocity).max()
    acceleration_fraction = (np.abs(case.samples.ddq) / case.robot.joint_limits.acceleration).max()
    assert max(velocity_fraction, acceleration_fraction) <= case.speed * 1.0001
    is_jerk_limited = case.speed > 0.5 or case.trajectory.times_s[-1] < 0.15
    assert is_jerk_limited or max(velocity_fraction, acceleration_fraction) > 0.6 * case.speed


def test_trajectory_stays_below_the_tcp_speed_limit(case):
    assert case.samples.tcp_speeds_m_s.max() <= LIMITS.tcp_speed_m_s * 1.02


def test_trajectory_starts_and_ends_at_rest(case):
    assert not case.trajectory.dq[[0, -1]].any()


def test_trajectory_passes_each_waypoint_at_its_time(case):
    q = build_spline(case.trajectory)(case.waypoint_times_s)
    np.testing.assert_allclose(compute_tcp_positions(q), case.segment.tcp_positions_m, atol=5e-4)


def test_trajectory_acceleration_is_continuous_and_zero_at_both_ends(case):
    times_s = case.trajectory.times_s
    spline = build_spline(case.trajectory)
    np.testing.assert_allclose(spline(times_s - 1e-9, 2), spline(times_s + 1e-9, 2), atol=1e-5)
    np.testing.assert_allclose(spline(times_s[[0, -1]], 2), 0, atol=1e-8)


def test_trajectory_jerk_is_within_its_limit(case):
    jerks = build_spline(case.trajectory)(case.trajectory.times_s, 3)
    assert (np.abs(jerks) <= case.robot.arm.trajectory_limits.jerk * 1.001).all()


def test_trajectory_torque_rate_with_a_payload_is_under_1000_nm_per_s(case, loaded_physics):
    model, data = loaded_physics.model, loaded_physics.data
    spline = build_spline(case.trajectory)
    knot_times_s = case.trajectory.times_s[: -1 : max(len(case.trajectory.times_s) // 300, 1)]
    torques_nm = []
    for time_s in np.add.outer(knot_times_s, [0.001, 0.002]).ravel():
        for order, state in enumerate((data.qpos, data.qvel, data.qacc)):
            state[loaded_physics.manipulators[""].arm_joints] = spline(time_s, order)
        mujoco.mj_inverse(model, data)
        torques_nm.append(data.qfrc_inverse[loaded_physics.manipulators[""].arm_joints].copy())
    assert np.abs(np.subtract(torques_nm[1::2], torques_nm[::2])).max() / 0.001 < 1000


@pytest.mark.parametrize(("angle_deg", "min_speed_fraction"), [(3, 0.7), (30, 0.08), (90, 0.03)])
def test_corner_is_passed_without_a_stop(angle_deg, min_speed_fraction):
    angle_rad = np.radians(angle_deg)
    offsets_rad = np.zeros((3, 7))
    offsets_rad[1:, :2] = (0.3, 0), (0.3 + 0.3 * np.cos(angle_rad), 0.3 * np.sin(angle_rad))
    trajectory, _ = parameterize_segment(
        ROBOT, build_segment(interpolate_joint_path(HOME_STATE.q + offsets_rad)), 0.25
    )
    speeds = np.linalg.norm(sample_trajectory(trajectory).dq, axis=1)
    assert speeds[750:-750].min() > min_speed_fraction * speeds.max()


@pytest.mark.parametrize("limit_m_s", [0.003, 0.03, 0.1])
def test_waypoint_speed_limit_holds_beside_fast_waypoints(limit_m_s):
    segment = build_segment(interpolate_joint_path(build_linear_segment().joint_waypoints, 0.002))
    limits_m_s = np.full(len(segment.joint_waypoints), np.inf)
    limits_m_s[200:203] = limit_m_s
    trajectory, times_s = parameterize_segment(ROBOT, replace(segment, speed_limits_m_s=limits_m_s), 0.5)
    samples = sample_trajectory(trajectory)
    speeds_m_s = np.interp(times_s[200:203], samples.times_s[1:], samples.tcp_speeds_m_s)
    assert speeds_m_s.max() <= limit_m_s * 1.01 < samples.tcp_speeds_m_s.max() / 2


def test_trajectory_stays_on_the_checked_path(case):
    checked_positions_m = compute_tcp_positions(interpolate_joint_path(case.segment.joint_waypoints, 2e-4))
    assert cKDTree(checked_positions_m).query(case.samples.tcp_positions_m)[0].max() < 3e-4


def test_fr3_trajectory_toward_a_joint_limit_obeys_the_position_dependent_velocity_limit():
    robot = build_robot(arm={"kind": "mujoco", "model": "fr3"})
    joints = np.tile(HOME_STATE.q, (100, 1))
    joints[:, 1] = np.linspace(robot.joint_limits.upper[1] - 1, robot.joint_limits.upper[1] - 0.02, 100)
    trajectory, _ = parameterize_segment(robot, build_segment(joints), 0.5)
    speed_fractions = trajectory.dq[:, 1] / robot.arm.compute_approach_speeds(trajectory.q, np.ones(7))[:, 1]
    assert 0.8 < speed_fractions.max() < 1.02


def test_guarded_segment_runs_at_the_contact_speed():
    segment = replace(build_linear_segment(), guard=ForceGuard(8, np.array([0, 0, -1.0])))
    assert compute_tcp_speeds(segment).max() == pytest.approx(LIMITS.contact_speed_m_s, rel=0.03)


def test_max_tcp_speed_argument_limits_the_speed():
    assert compute_tcp_speeds(build_linear_segment(), max_tcp_speed_m_s=0.05).max() == pytest.approx(
        0.05, rel=0.03
    )


def test_unobserved_waypoints_alone_run_at_the_slow_speed():
    segment = build_linear_segment()
    waypoint_count = len(segment.joint_waypoints)
    speeds_m_s = compute_tcp_speeds(
        replace(segment, unobserved_mask=np.arange(waypoint_count) > waypoint_count / 2)
    )
    assert speeds_m_s[1500:].max() == pytest.approx(LIMITS.slow_speed_m_s, rel=0.03)
    assert speeds_m_s.max() > 2 * LIMITS.slow_speed_m_s


def test_speed_above_max_speed_is_capped():
    segment = build_linear_segment()
    np.testing.assert_array_equal(
        compute_tcp_speeds(segment, 1.0), compute_tcp_speeds(segment, LIMITS.max_speed)
    )


def test_stationary_segment_has_zero_duration():
    trajectory, waypoint_times_s = parameterize_segment(
        ROBOT, build_segment(np.array([HOME_STATE.q] * 2)), 0.25
    )
    assert (trajectory.times_s.tolist(), waypoint_times_s.tolist()) == ([0], [0, 0])

"""Another manipulator as an obstacle."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from backend.collision.obstacle_map import ObstacleMap
from backend.collision.resting_arms import RestingArm
from backend.common.errors import InputError, Refusal
from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from backend.devices.sensor_data import ManipulatorPose
from backend.domain.proposal import AttachedObject, StartState
from backend.planning.collision_context import CollisionContext
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from backend.robot.model import RobotModel
from tests.support.box_scenes import build_box_selection, get_default_robot, render_depth_frame
from tests.support.two_arm_oracle import compare_arms_with_oracle


@pytest.fixture(scope="module")
def robot():
    return RobotModel(load_cell(Path("dual-panda")))


def test_planned_moves_toward_other_arm_keep_margin_on_meshes(robot):
    statistics = compare_arms_with_oracle(robot.cell, range(2), 4)
    assert (statistics.accepted_count, statistics.colliding_accepted_count) == (8, 0)
    assert statistics.refusal_counts["other_arm"] > 0
    assert statistics.min_accepted_distance_mm > 15


@pytest.mark.parametrize(
    ("is_object_shared", "expected_code"), [(False, RefusalCode.OTHER_ARM), (True, None)]
)
def test_fingers_may_touch_object_of_other_arm_only_if_shared(robot, is_object_shared, expected_code):
    other_robot = robot.cell_robots["right"]
    T_base_other = other_robot.compute_tcp_pose(other_robot.arm.home_q)
    wide_object = AttachedObject(None, T_base_other, 0.5)  # a bar along y
    resting_arm = RestingArm("right", StartState(other_robot.arm.home_q, 0.08, wide_object), is_object_shared)
    snapshot = ObstacleMap(robot).snapshot.select_manipulator("left", (resting_arm,))
    T_base_tcp = T_base_other.copy()
    T_base_tcp[1:3, 3] += 0.24, 0.03
    checker = CollisionContext(robot, snapshot, None, None).initial_checker
    violation = checker.check_gripper_path(T_base_tcp[None], 0.02, "gripping").violation
    assert (violation and violation.build_refusal("grip").code) == expected_code


@pytest.mark.parametrize(
    ("left_object", "right_object", "expected_code"),
    [
        ("unknown", "unknown", RefusalCode.HELD_BY_BOTH),
        ("unknown", "supported", RefusalCode.HELD_BY_BOTH),
        ("supported", "unknown", RefusalCode.HELD_BY_BOTH),
        ("unknown", "beam", RefusalCode.HELD_BY_BOTH),
        ("unknown", "lifted", None),
        ("unknown", None, None),
        (None, "unknown", None),
    ],
)
def test_jog_is_refused_if_both_arms_may_hold_one_object(robot, left_object, right_object, expected_code):
    def build_state(name, object_kind):
        arm_robot = robot.cell_robots[name]
        T_base_tcp = arm_robot.compute_tcp_pose(arm_robot.arm.home_q)
        half_size_m = np.array([0.01, 0.8 if object_kind == "beam" else 0.01, 0.01])
        selection = build_box_selection((T_base_tcp[:3, 3] - half_size_m, T_base_tcp[:3, 3] + half_size_m))
        attached_object = object_kind and AttachedObject(
            None if object_kind == "unknown" else selection, T_base_tcp, 0.02, object_kind == "supported"
        )
        return StartState(arm_robot.arm.home_q, 0.02, attached_object)

    T_base_goal = make_transform((0, 0, 0.01)) @ robot.compute_tcp_pose(robot.arm.home_q)
    resting_arms = (RestingArm("right", build_state("right", right_object)),)
    result = MotionPlanner(robot, PRIMITIVES).plan_jog(
        build_state("left", left_object), T_base_goal, None, resting_arms=resting_arms
    )
    assert (result.code if isinstance(result, Refusal) else None) == expected_code


def test_motions_of_one_arm_keep_view_from_before_motion_of_other(robot):
    obstacle_map = ObstacleMap(robot)
    frame = render_depth_frame()
    for angles_rad in [(0, 0), (0.3, 0), (0.3, 0.3), (0.3, 0.6), (0.3, 0.9), (0.3, 1.2)]:
        poses = {
            name: ManipulatorPose(robot.arm.home_q + np.eye(7)[0] * angle_rad, 0.08)
            for name, angle_rad in zip(robot.cell_robots, angles_rad, strict=True)
        }
        obstacle_map.integrate_frames([replace(frame, q=poses["left"].q, manipulators=poses)])
    first_joint_angles_rad = [keyframe.q[[0, 7]] for keyframe in obstacle_map.snapshot.keyframes]
    np.testing.assert_allclose(first_joint_angles_rad, [(0.3, 1.2), (0.3, 0.9), (0.3, 0.6), (0, 0)])


def test_swept_path_is_recorded_for_its_own_arm_and_restored(robot):
    obstacle_map = ObstacleMap(robot)
    obstacle_map.add_swept_path(robot.arm.home_q[None], "right")
    restored_map = ObstacleMap(robot)
    restored_map.restore_snapshot(obstacle_map.serialize_snapshot())
    histories = [restored_map.snapshot.get_history(name) for name in ("left", "right")]
    assert [history.swept_joints is None for history in histories] == [True, False]


def test_restore_snapshot_of_two_arms_in_cell_with_one_is_refused(robot):
    with pytest.raises(InputError):
        ObstacleMap(get_default_robot()).restore_snapshot(ObstacleMap(robot).serialize_snapshot())

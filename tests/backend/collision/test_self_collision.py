"""The computed self-collision pairs, against the distances between the meshes."""

from dataclasses import replace

import numpy as np

from backend.collision.robot_model import get_collision_model
from backend.collision.self_collision import get_self_collision_links
from backend.common.refusal_codes import RefusalCode
from backend.robot.model import RobotModel
from tests.support.box_scenes import build_checker, build_obstacle_map, get_default_robot
from tests.support.mesh_oracle import CONTACT_THRESHOLD_M, MeshOracle
from tests.support.urdf_samples import get_shipped_robot


def find_self_collision(robot, q):
    checker = build_checker(build_obstacle_map(robot))
    group = next(
        group
        for group in checker.get_pair_groups("free")
        if group.pairs[0].refusal_code == RefusalCode.SELF_COLLISION
    )
    return group.find_violation(checker.compute_kinematics(q[None], robot.gripper.max_width_m), False)


def test_panda_pairs_are_those_that_can_touch():
    assert get_self_collision_links(get_collision_model(get_default_robot())) == (
        *((),) * 5,
        *((0, 1, 2),) * 3,
        (0, 1, 2, 3, 4, 5),
    )


def test_checker_finds_every_self_collision_that_the_meshes_have():
    robot = get_shipped_robot("ur5")
    oracle = MeshOracle(robot, max_distance_m=0.006)
    oracle.include_near_links()
    rng = np.random.default_rng(0)
    joints = rng.uniform(robot.joint_limits.lower, robot.joint_limits.upper, (60, robot.arm.joint_count))
    colliding_joints = [
        q
        for q in joints
        if oracle.compute_clearances_m(q[None], robot.gripper.max_width_m, np.zeros((0, 3)))[1]
        < CONTACT_THRESHOLD_M
    ]
    assert colliding_joints
    assert all(find_self_collision(robot, q) for q in colliding_joints)
    assert find_self_collision(robot, robot.arm.home_q) is None


def test_disabled_pair_is_not_checked():
    robot = get_default_robot()
    robot = RobotModel(robot.cell, arm=replace(robot.arm, disabled_collision_pairs=((1, 5), (5, 8))))
    links = get_self_collision_links(get_collision_model(robot))
    assert (links[5], links[8]) == ((0, 2), (0, 1, 2, 3, 4))

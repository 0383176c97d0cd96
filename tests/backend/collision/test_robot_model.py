import numpy as np
import pytest

from backend.collision.robot_model import get_collision_model
from tests.support.box_scenes import build_robot


@pytest.mark.parametrize("finger_length_m", [0.0539, 0.0939])
def test_max_reach_in_random_configurations_is_a_tight_bound(finger_length_m):
    robot = build_robot(tool={"finger_length_m": finger_length_m})
    collision_model = get_collision_model(robot)
    joints = np.random.default_rng(0).uniform(-np.pi, np.pi, (3000, robot.arm.joint_count))
    link_frames = collision_model.compute_kinematics(joints, robot.gripper.max_width_m).link_frames
    link_frames[..., 3] -= robot.arm.T_parent_joint[0, :3, 3]
    hand_distances_m = np.linalg.norm(link_frames[:, robot.hand_link_index, :, 3], axis=1)
    link_frames = link_frames[hand_distances_m.argsort()[-50:]]
    reach_m = max(
        np.linalg.norm(frame[:, :3] @ part.vertices.T + frame[:, 3:], axis=0).max()
        for part in robot.parts
        for frame in link_frames[:, part.link_index]
    )
    assert reach_m <= collision_model.max_reach_m < reach_m + 0.03

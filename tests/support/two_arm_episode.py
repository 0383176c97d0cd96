"""A scripted episode of a Panda and a UR5, whose different joint counts reveal any mix-up of the two."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from backend.config.cell import parse_cell
from backend.devices.sensor_data import ArmState, GripperState
from backend.domain.proposal import StartState
from backend.events.robot import RecordedArm, RobotStateSampled
from backend.robot.model import RobotModel
from tests.support.episode_builder import EpisodeBuilder, build_episode_proposal

MIXED_CELL = parse_cell(
    """
name = "mixed"
[manipulators.left]
base = { position_m = [0, 0.4, 0] }
arm = { kind = "mujoco" }
[manipulators.right]
base = { position_m = [0.1, -0.4, 0], yaw_deg = 30 }
arm = { kind = "mujoco", model = "ur5" }
gripper = { model = "robotiq_2f85" }
[cameras.front]
kind = "mujoco"
position_m = [1.2, 0, 0.6]
look_at_m = [0.4, 0, 0]
""",
    Path("mixed.toml"),
)
RIGHT_SPEED_RAD_S = 0.1
FORCES_N = {"left": 1.0, "right": 7.0}


def build_mixed_samples(robot, time_s=0.0, peak_forces_n=(0.0, 0.0)):
    """Build a sample of each manipulator. The left rests at home, and the right turns its first joint."""
    samples = []
    for (name, model), peak_force_n in zip(robot.cell_robots.items(), peak_forces_n, strict=True):
        q = model.arm.home_q.copy()
        q[0] += RIGHT_SPEED_RAD_S * time_s * (name == "right")
        arm = ArmState(
            time_s, q, np.zeros_like(q), np.array([0, 0, FORCES_N[name]]), peak_force_n=peak_force_n
        )
        samples.append(RobotStateSampled(arm, GripperState(model.gripper.max_width_m), name))
    return samples


def build_manipulator_proposal(robot, proposal_id="p1", primitive_name="move"):
    """Build a proposal that turns the first joint of `robot` from home."""
    joints = robot.arm.home_q + np.outer((0, 0.5), np.eye(robot.arm.joint_count)[0])
    poses = np.array([robot.compute_tcp_pose(q) for q in joints])
    proposal = build_episode_proposal(proposal_id, primitive_name)
    segment = replace(proposal.path.segments[0], joint_waypoints=joints, tcp_positions_m=poses[:, :3, 3])
    return replace(
        proposal,
        request=replace(proposal.request, T_base_tcp=poses[-1], manipulator=robot.name),
        start_state=StartState(joints[0], robot.gripper.max_width_m),
        path=replace(proposal.path, segments=(segment,)),
    )


class MixedEpisodeBuilder(EpisodeBuilder):
    """An `EpisodeBuilder` of `MIXED_CELL`."""

    def __init__(self, output_directory):
        self.robot = RobotModel(MIXED_CELL)
        self.right_robot = self.robot.cell_robots["right"]
        self.peak_forces_n = (0.0, 0.0)
        super().__init__(
            output_directory, cell=MIXED_CELL, other_arms={"right": RecordedArm.from_robot(self.right_robot)}
        )

    def build_samples(self):
        return build_mixed_samples(self.robot, self.time_s, self.peak_forces_n)


def record_right_arm_move(output_directory):
    """Record an episode in which the right arm moves for one second, and return its path."""
    builder = MixedEpisodeBuilder(output_directory)
    builder.record_motion(
        build_manipulator_proposal(builder.right_robot), grasp_state="none", manipulator="right"
    )
    return builder.end_episode()

"""A supervised simulated cell with one part under the gripper, for tests of contact forces."""

import contextlib
from dataclasses import replace
from unittest import mock

import numpy as np

from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.common.geometry import R_DOWN, make_transform
from backend.domain.proposal import MotionRequest
from backend.planning.contact_limits import compute_impact_speed
from backend.supervisor.segment_adjustment import shift_joints
from hardware.sim.tasks.schema import TaskConfig, TaskObjectConfig
from tests.support.supervisor_harness import (
    SupervisorTestHarness,
    get_low_resolution_cell,
    isolate_user_directories,
    open_supervisor_harness,
)

LIMIT_N = 30.0


class ContactTestHarness(SupervisorTestHarness):
    """Adds scenes with one red part at (0.5, 0), and short motions near it."""

    @property
    def true_peak_n(self):
        """The simulator's largest contact force between the robot and the scene since the last reset."""
        return self.ground_truth.get_safety_metrics().force_peak.force_n

    def reset_with_part(self, **part_fields):
        """Reset the scene to one part, and the supervisor to its initial state."""
        part = TaskObjectConfig(**{"position_m": (0.5, 0), "colour": "red"} | part_fields)
        self.ground_truth.reset_task(TaskConfig(instruction="-", objects={"part": part}), 0)
        self.proposal_service.reset_scene()
        self.supervisor.infer_grasp_state()
        self.supervisor.release_stop()
        self.supervisor.set_speed(0.25)
        self.proposal_service.world_model.capture_observation()

    def teleport_gripper(self, z_m, width_m, y_m=0.0):
        """Set the fingers to `width_m`, and put the TCP at (0.5, `y_m`, `z_m`)."""
        devices = self.core.devices
        devices.gripper.move_to_width(width_m)
        devices.clock.sleep(1.2)
        robot = self.proposal_service.robot
        q = self.q
        for _ in range(2):
            q = shift_joints(robot, q, np.array([0.5, y_m, z_m]) - robot.compute_tcp_pose(q)[:3, 3])
        self.ground_truth.set_joint_positions(q)
        devices.clock.sleep(0.2)
        self.supervisor.reset_contact_state()

    def execute(self, proposal):
        """Execute `proposal`, and return its execution result."""
        return self.supervisor.execute_proposal(proposal).execution_result

    def execute_step(self, x_m, y_m, z_m, primitive_name="move", **request_fields):
        """Execute a straight move by the given offset, and return its execution result."""
        return self.execute(
            self.propose_translation(x_m, y_m, z_m, primitive_name=primitive_name, **request_fields)
        )

    def execute_without_scene(self, request, is_slowed=True):
        """Execute `request` as if the planner had not seen the part, by default at the impact speed."""
        service = self.proposal_service
        world_model = service.world_model
        world_model.capture_observation()
        snapshot = world_model.get_planning_snapshot()
        no_points = ObstacleMapSnapshot(np.zeros((0, 3), np.int16), snapshot.obstacles.keyframes)
        with mock.patch.object(
            world_model, "get_planning_snapshot", return_value=replace(snapshot, obstacles=no_points)
        ):
            proposal = service.create_proposal(request, "agent")
        speed_m_s = compute_impact_speed(service.robot.cell.limits, LIMIT_N / 3) if is_slowed else np.inf
        segments = tuple(
            replace(segment, speed_limits_m_s=np.full(len(segment.joint_waypoints), speed_m_s))
            for segment in proposal.path.segments
        )
        proposal = service.publish_proposal(replace(proposal, path=replace(proposal.path, segments=segments)))
        with mock.patch.object(service.planner, "recheck_proposal", return_value=None):
            return self.execute(proposal)

    def grasp_part(self, y_m=0.0, **request_fields):
        """Grasp the part from above, with the TCP `y_m` off its center along the closing axis."""
        selection = self.select_object("part")
        T_base_tcp = make_transform((0.5, y_m, selection.measurements.top_z_m - 0.015), R_DOWN)
        request = MotionRequest("grasp", T_base_tcp, 0.08, selection.id, **request_fields)
        return self.execute(self.proposal_service.create_proposal(request, "agent"))


@contextlib.contextmanager
def open_contact_harness(user_directory):
    """Yield a harness whose user files are under `user_directory`."""
    with (
        isolate_user_directories(user_directory),
        open_supervisor_harness(cell=get_low_resolution_cell()) as harness,
    ):
        yield ContactTestHarness(harness.core)

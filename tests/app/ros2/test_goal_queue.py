"""Goals on a simulated core, without a node. Listeners act on its stepped clock."""

import itertools

import numpy as np
import pytest

from agents.external.dispatcher import ClientSession
from app.ros2.goal_executor import GoalExecutor
from app.ros2.goal_queue import GoalQueue
from backend.collision.checker import solve_linear_move
from backend.collision.robot_model import get_collision_model
from backend.common.geometry import make_gripper_rotation, make_transform
from backend.events.commands import RejectProposalCommand, SetArmedCommand
from backend.events.robot import (
    ApprovalDecided,
    ApprovalRequested,
    MotionFinished,
    MotionStarted,
    RobotStateSampled,
)
from tests.support.real_cell_harness import open_real_cell_harness
from tests.support.ros2.goal_fields import build_gripper_fields, build_trajectory_fields
from tests.support.supervisor_harness import open_supervisor_harness


class QueueDriver:
    """Submits goals, and executes them on the test's thread."""

    def __init__(self, harness):
        self.harness = harness
        self.robot = harness.proposal_service.robot
        harness.core.external_agent_service.set_serving(True)
        self.queue = GoalQueue(self.robot, GoalExecutor(harness.core), self._store_message)
        self.results = {}
        self._goal_ids = itertools.count()

    def _store_message(self, kind, **fields):
        if kind == "result":
            self.results[fields["goal_id"]] = fields

    def submit_goal(self, fields):
        goal_id = str(next(self._goal_ids))
        self.queue.submit_goal(fields | {"goal_id": goal_id})
        return goal_id

    def run_goal(self, fields):
        goal_id = self.submit_goal(fields)
        while not self.queue.is_idle:
            self.queue.run_next_goal()
        return self.results[goal_id]

    def build_turn(self, angle_rad, duration_s=0.1, **overrides):
        q = self.harness.q.copy()
        q[0] += angle_rad
        return build_trajectory_fields(self.robot, [q], [duration_s], **overrides)

    def build_line(self, T_base_tcp, **overrides):
        joints = solve_linear_move(get_collision_model(self.robot), self.harness.q, T_base_tcp)[0]
        return build_trajectory_fields(self.robot, joints, np.arange(len(joints)) * 0.001, **overrides)

    def build_translation(self, *translation_m, **overrides):
        return self.build_line(make_transform(translation_m) @ self.harness.tcp_pose, **overrides)

    def call_in_motion(self, callback):
        start_q = self.harness.q
        self.harness.subscribe_to_event(
            RobotStateSampled, lambda _: callback(), lambda event: abs(event.arm.q[0] - start_q[0]) > 0.02
        )


@pytest.fixture
def driver():
    with open_supervisor_harness() as harness:
        yield QueueDriver(harness)


def test_goal_is_a_recorded_proposal_that_keeps_its_path_and_time(driver):
    harness = driver.harness
    start_q = harness.q
    result = driver.run_goal(driver.build_turn(0.1, 1.5))
    assert (result["error_code"], result["refusal_code"]) == (0, None)
    assert harness.proposal_service.get_stored_proposal(result["proposal_id"]).author == "ros2"
    assert harness.core.episode_manager.recording.has_motion
    assert 1.5 <= harness.get_events(MotionFinished)[0].execution_result.motion_duration_s < 2
    offsets_rad = np.array([event.arm.q for event in harness.get_events(RobotStateSampled)]) - start_q
    assert np.abs(offsets_rad[:, 1:]).max() < 0.002
    assert harness.q[0] - start_q[0] == pytest.approx(0.1, abs=0.001)


def test_goal_into_the_table_is_invalid_and_aborts_the_grip_behind_it(driver):
    trajectory_id = driver.submit_goal(driver.build_translation(0, 0, -driver.harness.tcp_pose[2, 3]))
    assert driver.run_goal(build_gripper_fields(0))["refusal_code"] == "withdrawn"
    assert driver.results[trajectory_id]["error_code"] == -1
    assert not driver.harness.get_events(MotionStarted)


def test_cancel_brakes_the_arm_without_latching(driver):
    start_q = driver.harness.q
    driver.call_in_motion(lambda: driver.queue.cancel_goals("Canceled.", "0"))
    assert driver.run_goal(driver.build_turn(0.5, 5))["refusal_code"] == "withdrawn"
    assert driver.harness.q[0] - start_q[0] < 0.03
    assert driver.harness.supervisor.stop_reason is None


def test_cancel_stops_closing_fingers(driver):
    driver.harness.subscribe_to_event(
        RobotStateSampled,
        lambda _: driver.queue.cancel_goals("Canceled."),
        lambda event: event.gripper.width_m < 0.07,
    )
    result = driver.run_goal(build_gripper_fields(0))
    assert result["refusal_code"] == "withdrawn"
    assert result["gripper"]["position"] > 0.03


def test_new_goal_preempts_the_running_one_and_survives_its_cancel(driver):
    start_q = driver.harness.q
    next_fields = driver.build_turn(-0.05)
    driver.call_in_motion(
        lambda: (driver.submit_goal(next_fields), driver.queue.cancel_goals("Canceled.", "0"))
    )
    assert driver.run_goal(driver.build_turn(0.5, 5))["refusal_code"] == "withdrawn"
    assert driver.results["1"]["error_code"] == 0
    assert driver.harness.q[0] - start_q[0] == pytest.approx(-0.05, abs=0.001)


def test_invalid_goal_preempts_nothing(driver):
    driver.call_in_motion(lambda: driver.submit_goal(driver.build_turn(np.nan)))
    assert driver.run_goal(driver.build_turn(0.1))["error_code"] == 0
    assert driver.results["1"]["error_code"] == -1


def test_exceeded_path_tolerance_stops_the_arm(driver):
    driver.call_in_motion(driver.queue.send_feedback)
    fields = driver.build_turn(0.5, 5, path_tolerance=[(driver.robot.arm.joint_names[1], 1e-12)])
    assert driver.run_goal(fields)["error_code"] == -4


def test_operator_rejection_is_reported_with_its_reason(driver):
    driver.harness.supervisor.set_approval_mode("ask")
    driver.harness.send_command_on(ApprovalRequested, RejectProposalCommand("p1", "too near the vial"))
    result = driver.run_goal(driver.build_turn(0.1))
    assert (result["error_code"], result["refusal_code"]) == (-1, "rejected")
    assert "too near the vial" in result["text"]


def test_real_cell_in_auto_mode_needs_the_operator_or_an_envelope():
    with open_real_cell_harness() as harness:
        driver = QueueDriver(harness)
        harness.core.handle_command(SetArmedCommand(True))
        arguments = {"corner": "tcp + [20, 20, 20]", "opposite": "tcp - [20, 20, 20]"}
        harness.core.external_agent_service.dispatcher.call_tool(ClientSession(), "envelope", arguments)
        harness.approve_all_proposals()
        for fields in (driver.build_translation(0, 0, 0.01), driver.build_turn(0.1)):
            assert driver.run_goal(fields)["error_code"] == 0
        deciders = [decision.decided_by for decision in harness.get_events(ApprovalDecided)]
        assert deciders == ["auto mode", "envelope", "operator"]


def test_hidden_object_is_gripped_and_released_only_after_its_set_down(driver):
    harness = driver.harness
    T_base_cube = harness.ground_truth.get_object_pose("red cube")
    closing_axis = max((*T_base_cube[:3, :2].T, *-T_base_cube[:3, :2].T), key=harness.tcp_pose[:3, 1].dot)
    T_base_grasp = make_transform(
        T_base_cube[:3, 3] + (0, 0, 0.02), make_gripper_rotation((0, 0, -1), closing_axis)
    )
    for T_base_tcp in (make_transform((0, 0, 0.15)) @ T_base_grasp, T_base_grasp):
        assert driver.run_goal(driver.build_line(T_base_tcp))["error_code"] == 0
    assert not driver.run_goal(build_gripper_fields(0.03))["gripper"]["stalled"]
    assert driver.run_goal(build_gripper_fields(0.015))["gripper"]["stalled"]
    assert driver.run_goal(driver.build_translation(0, 0, 0.1))["error_code"] == 0
    assert driver.run_goal(build_gripper_fields(0.04))["refusal_code"] == "drop_too_high"
    tolerances = [(name, 0.002) for name in driver.robot.arm.joint_names]
    assert (
        driver.run_goal(driver.build_translation(0, 0, -0.108, goal_tolerance=tolerances))["error_code"] == -5
    )
    assert harness.proposal_service.world_model.attached_object.is_supported
    assert driver.run_goal(build_gripper_fields(0.04))["gripper"]["reached_goal"]
    assert driver.run_goal(driver.build_translation(0, 0, 0.1))["error_code"] == 0
    assert np.linalg.norm(harness.ground_truth.get_object_pose("red cube") - T_base_cube) < 0.05
    assert (
        harness.ground_truth.get_safety_metrics().force_peak.force_n
        < driver.robot.cell.limits.unexpected_force_n
    )

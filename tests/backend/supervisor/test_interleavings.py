"""For any interleaving of actions, the arm executes only paths that were approved and are still clear.

Actions run at every event and every clock tick. The fake arm is the oracle: it keeps its own record of the
operator's decisions and knows the exact obstacle.
"""

import contextlib
from collections import Counter, deque

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backend.common.errors import RefusedError
from backend.common.geometry import Nudge, make_transform
from backend.devices.capabilities import FULL_CAPABILITIES
from backend.devices.protocols import CellDevices
from backend.devices.sensor_data import ArmState
from backend.devices.sensor_reader import SensorReader
from backend.domain.proposal import MotionRequest
from backend.events.bus import EventBus
from backend.events.commands import EditProposalCommand
from backend.events.robot import ApprovalDecided, ApprovalRequested, MotionStarted
from backend.proposals.service import ProposalService
from backend.supervisor.supervisor import Supervisor, SupervisorCallbacks
from backend.world.model import WorldModel
from tests.support.fake_cell import (
    SPHERE_CENTER_M,
    SPHERE_RADIUS_M,
    FakeGripper,
    get_default_robot,
    render_frame,
)

ROBOT = get_default_robot()
GOALS_M = [(0.50, 0.0, 0.40), (0.33, 0.03, 0.47), (0.31, -0.02, 0.49)]


class InterleavingCell:
    """Clock, arm and camera without physics, which performs a queue of actions."""

    model = "panda"

    def __init__(self, actions, outcome_counts):
        self.actions = deque(actions)
        self.outcome_counts = outcome_counts
        self.time_s = 0.0
        self.q = ROBOT.arm.home_q
        self.active_motion = None
        self.end_reason = None
        self.has_obstacle = self.is_disconnected = self.is_camera_failed = self.is_stopped = (
            self.is_acting
        ) = False
        self.frame = None
        self.approved_proposal = None
        self.shown_proposals = []
        self.scene_at_approval = None
        devices = CellDevices(
            self,
            FakeGripper(0.08),
            {"front": self},
            self,
            lambda: None,
            is_stepped=True,
            capabilities=FULL_CAPABILITIES,
        )
        event_bus = EventBus(self.get_time)
        self.proposal_service = ProposalService(WorldModel(ROBOT, event_bus, SensorReader(devices)))
        callbacks = SupervisorCallbacks(
            flush_recording=lambda: None, on_stop=lambda: None, publish_approval_request=event_bus.emit
        )
        self.supervisor = Supervisor(self.proposal_service, devices, "ask", callbacks)
        self.proposal_service.event_bus.subscribe(self.handle_event)

    def get_time(self):
        return self.time_s

    def sleep(self, seconds):
        self.time_s += seconds
        if self.active_motion:
            trajectory, start_time_s = self.active_motion
            elapsed_s = (self.time_s - start_time_s) * 10
            self.q = np.array([np.interp(elapsed_s, trajectory.times_s, joint) for joint in trajectory.q.T])
            if elapsed_s >= trajectory.times_s[-1]:
                self.active_motion = None
                self.end_reason = "arrived"
                self.outcome_counts["arrived"] += 1
        self.perform_next_action()
        assert not (self.is_stopped and self.active_motion), "the arm keeps moving after a stop"

    def get_latest_frame(self):
        if not self.is_camera_failed:
            self.frame = render_frame(self.time_s, self.q, self.has_obstacle)
        return self.frame

    def get_state(self):
        mode = "lost" if self.is_disconnected else "moving" if self.active_motion else "ready"
        return ArmState(self.time_s, self.q, np.zeros(7), np.zeros(3), mode, end_reason=self.end_reason)

    def stop_motion(self):
        self.active_motion, self.end_reason = None, "stopped" if self.active_motion else self.end_reason

    def execute_trajectory(self, trajectory, limits):
        proposal = self.approved_proposal
        self.approved_proposal = None
        assert proposal is not None, "a motion without an unconsumed approval"
        assert not self.is_stopped
        assert np.abs(trajectory.q[0] - self.q).max() < 1e-6
        (segment,) = proposal.path.segments
        path_error_rad = np.abs(trajectory.q[:, None] - segment.joint_waypoints).max(axis=2).min(axis=1)
        assert path_error_rad.max() < 0.025, "not the path that was approved"
        assert np.abs(trajectory.q[-1] - segment.joint_waypoints[-1]).max() < 1e-6
        had_obstacle, was_camera_failed = self.scene_at_approval
        assert not was_camera_failed, "a motion with no depth"
        if had_obstacle:
            assert (
                np.linalg.norm(segment.tcp_positions_m - SPHERE_CENTER_M, axis=1).min() > SPHERE_RADIUS_M
            ), "the path enters the obstacle"
        self.outcome_counts["started"] += 1
        if self.is_disconnected:
            self.end_reason = "fault"
        else:
            self.active_motion = (trajectory, self.time_s)
            self.end_reason = None

    def handle_event(self, entry):
        if isinstance(entry.event, ApprovalRequested):
            while self.supervisor.phase == "waiting" and not self.perform_next_action():
                pass
        elif isinstance(entry.event, ApprovalDecided | MotionStarted):
            self.perform_next_action()

    def perform_next_action(self):
        """Perform the next queued action, and return whether it ends a wait for approval."""
        if self.is_acting:
            return False
        action, variant = self.actions.popleft() if self.actions else ("do_nothing", 0)
        if not self.actions and self.supervisor.phase == "waiting" and self.approved_proposal is None:
            action = "latch_stop"
        self.is_acting = True
        try:
            return bool(getattr(self, action)(variant))
        except RefusedError as error:
            self.outcome_counts[error.refusal.code] += 1
            return False
        finally:
            self.is_acting = False

    def do_nothing(self, _variant):
        pass

    def approve_proposal(self, variant):
        if self.proposal_service.current_proposal:
            self.shown_proposals.append(self.proposal_service.current_proposal)
            proposal = (
                self.shown_proposals[-1] if variant else self.shown_proposals[0]
            )  # variant 0 approves an old revision
            self.supervisor.approvals.approve_proposal(proposal.id)
            assert proposal is self.proposal_service.current_proposal
            self.approved_proposal = proposal
            self.scene_at_approval = (self.has_obstacle, self.is_camera_failed)
            return True

    def reject_proposal(self, _variant):
        if self.proposal_service.current_proposal:
            self.supervisor.approvals.reject_proposal(self.proposal_service.current_proposal.id)
            return True

    def nudge_proposal(self, variant):
        if proposal := self.proposal_service.current_proposal:
            with self.supervisor.approvals.operator_edit() as is_deciding:
                if is_deciding:
                    self.shown_proposals.append(proposal)
                    edit = EditProposalCommand(proposal.id, Nudge(dy_mm=(5, -30, np.nan)[variant]))
                    self.proposal_service.revise_proposal(edit, "operator")

    def undo_edit(self, _variant):
        with self.supervisor.approvals.operator_edit() as is_deciding:
            if is_deciding:
                self.proposal_service.undo_edit()

    def latch_stop(self, _variant):
        self.is_stopped = True
        self.approved_proposal = None
        self.supervisor.latch_stop("test")
        return True

    def release_stop(self, _variant):
        self.supervisor.release_stop()
        self.is_stopped = False

    def set_obstacle(self, variant):
        self.has_obstacle = bool(variant)
        self.scene_at_approval = self.scene_at_approval and (
            self.scene_at_approval[0] and self.has_obstacle,
            self.scene_at_approval[1],
        )

    def set_camera_failure(self, variant):
        self.is_camera_failed = variant == 0
        self.time_s += self.is_camera_failed  # long enough for the last frame to become stale
        self.scene_at_approval = self.scene_at_approval and (
            self.scene_at_approval[0],
            self.scene_at_approval[1] and self.is_camera_failed,
        )

    def set_connection_loss(self, variant):
        self.is_disconnected = variant == 0
        if self.is_disconnected and self.active_motion:
            self.active_motion = None
            self.end_reason = "fault"

    def displace_arm(self, _variant):
        if self.supervisor.phase == "waiting" and self.approved_proposal is None:
            self.q = self.q + np.eye(7)[0] * 0.03

    def run_actions(self):
        while self.actions:
            action, variant = self.actions[0]
            if action != "propose_move":
                self.perform_next_action()
                continue
            self.actions.popleft()
            self.proposal_service.world_model.capture_observation()
            T_goal = make_transform(GOALS_M[variant], ROBOT.compute_tcp_pose(ROBOT.arm.home_q)[:3, :3])
            with contextlib.suppress(RefusedError):
                proposal = self.proposal_service.create_proposal(
                    MotionRequest("move", T_goal, is_straight=True), "agent"
                )
                result = self.supervisor.execute_proposal(proposal).execution_result
                self.outcome_counts[result.refusal.code if result and result.refusal else "completed"] += 1
            self.approved_proposal = None

    propose_move = do_nothing


ACTION_NAMES = (
    ["approve_proposal"] * 4
    + ["do_nothing", "release_stop"] * 2
    + [
        "propose_move",
        "reject_proposal",
        "nudge_proposal",
        "undo_edit",
        "latch_stop",
        "set_obstacle",
        "set_camera_failure",
        "set_connection_loss",
        "displace_arm",
    ]
)
ACTION = st.tuples(st.sampled_from(ACTION_NAMES), st.integers(0, 2))
ROUND = st.tuples(st.integers(0, 2), st.lists(ACTION, min_size=2, max_size=8))


def test_supervisor_under_any_interleaving_executes_only_approved_and_checked_paths():
    outcome_counts = Counter()

    @settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.lists(ROUND, min_size=2, max_size=6))
    def run_interleaving(rounds):
        InterleavingCell(
            [step for goal_index, actions in rounds for step in (("propose_move", goal_index), *actions)],
            outcome_counts,
        ).run_actions()

    run_interleaving()
    # The test is vacuous unless it reached motions and each kind of refusal.
    for expected_outcome in (
        "arrived",
        "stopped",
        "not_on_card",
        "not_waiting",
        "arm_moved",
        "no_depth",
        "lost",
        "bad_number",
    ):
        assert outcome_counts[expected_outcome] > 0, (expected_outcome, outcome_counts)

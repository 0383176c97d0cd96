"""Calibration of a real cell by hand guiding and by pose replay, with simulated devices."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from backend.calibration.procedure import CalibrationProcedure
from backend.calibration.simulated_board import SimulatedBoard
from backend.calibration.store import CalibrationCache, get_calibration_path, load_calibration
from backend.calibration.targets import CameraTarget
from backend.common.errors import RefusedError
from backend.common.geometry import compute_pose_error
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_reader import SensorReader
from backend.events.bus import EventBus
from backend.events.calibration import CalibrationChanged
from backend.events.robot import ApprovalRequested, MotionFinished, ProposalShown
from backend.proposals.service import ProposalService
from backend.robot.model import WRIST_CAMERA_BOX, RobotModel
from backend.supervisor.supervisor import Supervisor, SupervisorCallbacks
from backend.world.model import WorldModel
from tests.support.calibration import SimulatedCalibrationCell
from tests.support.fake_cell import FakeCell
from tests.support.franka_drivers import build_franka_cell

pytestmark = pytest.mark.xdist_group("calibration_procedure")

CELL = build_franka_cell(
    cameras={"side": {"kind": "realsense", "serial": "1"}},
    limits={"speed": 0.5},
    tool={"boxes": [WRIST_CAMERA_BOX]},
)
VISITED_POSE_COUNT = 2


class BoardCamera:
    """Simulated camera that shows the board, and applies the saved calibration as a real driver does."""

    def __init__(self, devices, robot, board):
        self._devices = devices
        self._robot = robot
        self._board = board
        self._calibration_cache = CalibrationCache(RobotModel(CELL), "side")
        self._frames_by_q = {}

    def get_latest_frame(self):
        frame = replace(self._devices.cameras["side"].get_latest_frame(), T_base_camera=None)
        if self._devices.arm.get_state().mode != "moving":  # rendering the board is slow
            q_key = frame.q.round(4).tobytes()
            if q_key not in self._frames_by_q:
                self._frames_by_q[q_key] = frame, self._board.render_into_frame(frame)
            original_frame, board_frame = self._frames_by_q[q_key]
            board_mask = (board_frame.color != original_frame.color).any(axis=2)
            depth = np.where(board_mask, board_frame.depth, frame.depth)
            frame = replace(frame, color=board_frame.color, depth=depth)
        calibration = self._calibration_cache.get_calibration()
        return calibration.apply_to_frame(self._robot, frame) if calibration else frame


class ScriptedOperator:
    """Guides the arm through 13 poses and saves. In a replay, approves once, and stops at pose 2.

    It then resets the stop, and rejects the remaining poses.
    """

    def __init__(self):
        self.calibration_cell = SimulatedCalibrationCell()
        robot = RobotModel(CELL)
        board = SimulatedBoard(robot, "fixed", self.calibration_cell.get_true_extrinsics("side"))
        self._remaining_poses = board.generate_poses(13)
        devices = self.calibration_cell.devices
        devices = replace(devices, cameras={"side": BoardCamera(devices, robot, board)})
        event_bus = EventBus(devices.clock.get_time)
        self._proposal_service = ProposalService(WorldModel(robot, event_bus, SensorReader(devices)))
        callbacks = SupervisorCallbacks(
            flush_recording=lambda: None, on_stop=lambda: None, publish_approval_request=event_bus.emit
        )
        # Even in auto mode, the tour of a real cell needs the operator's approval.
        self.supervisor = Supervisor(self._proposal_service, devices, "auto", callbacks)
        event_bus.subscribe(self._handle_entry)

    def run_procedure(self, replay_poses):
        """Run a calibration, and return its events and the resulting file text."""
        self._events = []
        self._is_replay = replay_poses
        self._procedure = CalibrationProcedure(
            CameraTarget(self._proposal_service, "side", replay_poses), self.supervisor
        )
        self._procedure.run_calibration()
        return SimpleNamespace(events=tuple(self._events), file_text=get_calibration_path(CELL).read_text())

    def _handle_entry(self, entry):
        event = entry.event
        self._events.append(event)
        if isinstance(event, ApprovalRequested):
            if not filter_events(self._events, MotionFinished):
                self.supervisor.approvals.approve_proposal(event.proposal_id)
            else:
                self.supervisor.approvals.reject_proposal(event.proposal_id)
        elif isinstance(event, CalibrationChanged) and event.advice.startswith(
            f"At pose {VISITED_POSE_COUNT} "
        ):
            self.supervisor.latch_stop("Test stop.")
        elif isinstance(event, CalibrationChanged) and event.advice.startswith("The arm is stopped"):
            self.supervisor.release_stop()
        elif isinstance(event, CalibrationChanged) and event.state == "guiding":
            if event.result_lines or self._is_replay or entry.time_s > 60:
                self._procedure.request_action("save" if event.result_lines else "cancel")
            elif "Hold" not in event.advice and self._remaining_poses:
                self.calibration_cell.teleport_arm(self._remaining_poses.pop())


def filter_events(events, event_type):
    return [event for event in events if isinstance(event, event_type)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Run a hand-guided calibration and then its replay, and return their records."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for variable_name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
            monkeypatch.setenv(variable_name, str(tmp_path_factory.mktemp(variable_name)))
        operator = ScriptedOperator()
        guided_run = operator.run_procedure(replay_poses=False)
        saved_calibration = load_calibration(CELL).find_camera_calibration(RobotModel(CELL), "side")
        operator.supervisor.set_armed(True)
        return SimpleNamespace(
            guided=guided_run,
            replay=operator.run_procedure(replay_poses=True),
            T_saved=np.array(saved_calibration.T_mount_camera),
            T_expected=operator.calibration_cell.get_true_extrinsics("side"),
        )


def test_replay_without_previous_calibration_is_refused():
    cell = FakeCell("ask", RobotModel(CELL))
    with pytest.raises(RefusedError) as error:
        CameraTarget(cell.proposal_service, "side", replay_poses=True)
    assert error.value.refusal.code == RefusalCode.FIRST_CALIBRATION


def test_replay_leaves_another_waiting_proposal_on_the_card():
    cell = FakeCell("ask")
    proposal = cell.propose_move()
    procedure = CalibrationProcedure(
        CameraTarget(cell.proposal_service, "front", replay_poses=True), cell.supervisor
    )

    def cancel_after_second_update(entry):
        if isinstance(entry.event, CalibrationChanged) and len(cell.get_events(CalibrationChanged)) == 2:
            procedure.request_action("cancel")

    def calibrate_and_reject():
        procedure.run_calibration()
        cell.approvals.reject_proposal(cell.proposal_service.current_proposal.id)

    cell.event_bus.subscribe(cancel_after_second_update)
    cell.on_approval_request = calibrate_and_reject
    assert cell.supervisor.execute_proposal(proposal).proposal is proposal
    assert {event.proposal.id for event in cell.get_events(ProposalShown)} == {proposal.id}
    assert "current motion" in cell.get_events(CalibrationChanged)[0].advice


def test_guided_calibration_saves_accurate_camera_pose(runs):
    assert compute_pose_error(runs.T_saved, runs.T_expected)[0] < 0.002


def test_guided_calibration_proposes_no_motion(runs):
    assert not filter_events(runs.guided.events, ProposalShown)


def test_guided_calibration_reports_held_out_error(runs):
    final_event = runs.guided.events[-1]
    assert final_event.state == "saved"
    assert final_event.result_lines[0].startswith("Held-out error")


def test_replay_visits_poses_on_one_approval_until_stop(runs):
    (motion,) = filter_events(runs.replay.events, MotionFinished)
    assert motion.execution_result.executed_segments == ("pose 1", "pose 2")
    assert motion.execution_result.refusal.code == RefusalCode.STOPPED


def test_replay_after_stop_asks_again_for_remaining_poses(runs):
    first_names, second_names = (
        [segment.name for segment in event.proposal.path.segments]
        for event in filter_events(runs.replay.events, ProposalShown)
    )
    assert len(first_names) >= 10
    assert second_names == first_names[VISITED_POSE_COUNT:]
    assert len(filter_events(runs.replay.events, ApprovalRequested)) == 2


def test_replay_for_fixed_camera_plans_with_board_attached(runs):
    start_states = [event.proposal.start_state for event in filter_events(runs.replay.events, ProposalShown)]
    assert {start_state.attached_object.selection.id for start_state in start_states} == {"board"}


def test_replay_when_canceled_keeps_calibration_file(runs):
    final_event = runs.replay.events[-1]
    assert (final_event.state, final_event.sample_count) == ("cancelled", VISITED_POSE_COUNT)
    assert runs.replay.file_text == runs.guided.file_text

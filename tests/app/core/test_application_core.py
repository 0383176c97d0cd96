"""Operator commands on a simulated core."""

import time
from types import SimpleNamespace

import pytest

from app.core.manual_control import MANUAL_MOTION_JOB
from backend.common.geometry import Nudge
from backend.common.refusal_codes import RefusalCode
from backend.events import commands
from backend.events.conversation import AgentStateChanged
from backend.events.robot import (
    ApprovalRequested,
    EpisodeEnded,
    MotionFinished,
    MotionStarted,
    NoticePosted,
    RequestRefused,
)
from tests.support.supervisor_harness import isolate_user_directories, open_supervisor_harness
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("application_core")

IDLE_CHECK_S = 0.5  # time for an unwanted motion to start
NON_ASCII_POSE_NAME = "près du bac"


@pytest.fixture
def harness():
    with open_supervisor_harness("auto") as harness:
        yield harness


def approve_and_wait(harness):
    harness.approve_current_proposal()
    harness.core.job_runner.join_job(MANUAL_MOTION_JOB)


def stop_first_agent_motion(harness):
    """Start an agent episode in the background, and return once a stop has ended its first motion."""
    harness.send_command_on(MotionStarted, commands.StopMotionCommand())
    harness.core.handle_command(commands.RunEpisodeCommand("press-button"))
    wait_until(lambda: harness.get_events(MotionFinished))


@pytest.fixture(scope="module")
def manual_stacking(tmp_path_factory):
    """Stack a cube in auto mode with two clicks and two approvals."""
    with (
        isolate_user_directories(tmp_path_factory.mktemp("user")),
        open_supervisor_harness("auto") as harness,
    ):
        phases_after_click = []
        for object_name in ("red cube", "green cube"):
            harness.core.handle_command(commands.SelectPixelCommand(harness.click_object(object_name)))
            phases_after_click.append(harness.supervisor.phase)
            approve_and_wait(harness)
        return SimpleNamespace(
            phases_after_click=phases_after_click,
            motion_events=harness.get_events(MotionFinished),
            end_events=harness.get_events(EpisodeEnded),
        )


def test_operator_click_in_auto_mode_waits_for_approval(manual_stacking):
    assert manual_stacking.phases_after_click == ["waiting", "waiting"]


def test_operator_clicks_on_two_objects_grasp_then_place(manual_stacking):
    grasp_states = [event.execution_result.grasp_state for event in manual_stacking.motion_events]
    assert grasp_states == ["held", "released"]


def test_manual_episode_with_completed_task_ends_as_assisted_success(manual_stacking):
    assert [(event.outcome, event.is_assisted) for event in manual_stacking.end_events] == [("success", True)]


@pytest.fixture(scope="module")
def interrupted_agent_episode(tmp_path_factory):
    """Click while the agent plans, nudge while the arm moves, then end the episode."""
    with (
        isolate_user_directories(tmp_path_factory.mktemp("user")),
        open_supervisor_harness("auto") as harness,
    ):
        handle_command = harness.core.handle_command
        harness.send_command_on(
            AgentStateChanged, commands.SelectPixelCommand(harness.click_object("red cube"))
        )
        harness.subscribe_to_event(
            MotionStarted,
            lambda event: handle_command(commands.EditProposalCommand(event.proposal_id, Nudge(5))),
        )
        harness.send_command_on(MotionFinished, commands.EndEpisodeCommand())
        end_event = harness.core.run_episode(commands.RunEpisodeCommand("stack-cube"))
        return SimpleNamespace(refusal_codes=harness.get_refusal_codes(), end_event=end_event)


def test_pose_card_changes_while_agent_plans_or_moves_are_refused(interrupted_agent_episode):
    assert interrupted_agent_episode.refusal_codes == [RefusalCode.AGENT_DRIVING, RefusalCode.MOVING]


def test_episode_ended_after_only_refused_edits_is_stopped_and_unassisted(interrupted_agent_episode):
    end_event = interrupted_agent_episode.end_event
    assert (end_event.outcome, end_event.is_assisted) == ("stopped", False)


def test_agent_after_stop_and_resume_waits_for_continue(harness):
    stop_first_agent_motion(harness)
    harness.core.handle_command(commands.ReleaseStopCommand())
    time.sleep(IDLE_CHECK_S)
    assert len(harness.get_events(ApprovalRequested)) == 1
    harness.core.handle_command(commands.ControlAgentCommand("continue"))
    harness.core.job_runner.join_job("episode")
    assert harness.get_events(EpisodeEnded)[0].outcome == "success"


@pytest.mark.parametrize("action", ["continue", "step", "hand_back"])
def test_steering_while_stop_is_latched_is_refused_and_resume_starts_no_motion(harness, action):
    stop_first_agent_motion(harness)
    harness.core.handle_command(commands.ControlAgentCommand(action))
    harness.core.handle_command(commands.ReleaseStopCommand())
    time.sleep(IDLE_CHECK_S)
    assert harness.get_refusal_codes() == [RefusalCode.STOPPED]
    assert harness.get_events(AgentStateChanged)[-1].state == "paused"
    assert len(harness.get_events(MotionStarted)) == 1


def test_stop_during_episode_preparation_pauses_agent(harness, monkeypatch):
    episode_manager = harness.core.episode_manager
    reset_task = episode_manager.reset_task

    def reset_task_after_stop(task, seed):
        harness.core.handle_command(commands.StopMotionCommand())
        harness.core.handle_command(commands.ReleaseStopCommand())
        return reset_task(task, seed)

    monkeypatch.setattr(episode_manager, "reset_task", reset_task_after_stop)
    harness.send_command_on(
        AgentStateChanged, commands.EndEpisodeCommand(), lambda event: event.state == "paused"
    )
    assert harness.core.run_episode(commands.RunEpisodeCommand("press-button")).outcome == "stopped"
    assert not harness.get_events(MotionStarted)


@pytest.fixture
def failing_command(harness, monkeypatch):
    monkeypatch.setattr(harness.proposal_service.world_model, "list_objects", lambda: 1 / 0)
    return commands.FindObjectsCommand()


def test_unexpected_exception_in_command_latches_stop(harness, failing_command):
    harness.core.handle_command(failing_command)
    assert harness.supervisor.phase == "stopped"
    assert harness.supervisor.stop_reason.code == RefusalCode.INTERNAL


def test_unexpected_exception_in_command_is_logged_and_posted(harness, failing_command, caplog):
    harness.core.handle_command(failing_command)
    assert "ZeroDivisionError" in harness.get_events(NoticePosted)[-1].text
    assert caplog.records[-1].exc_info[0] is ZeroDivisionError


@pytest.mark.parametrize(
    ("pose_name", "expected_code"),
    [(NON_ASCII_POSE_NAME, RefusalCode.NAME_TAKEN), ("../up", RefusalCode.BAD_NAME)],
)
def test_save_pose_with_unusable_name_is_refused(harness, pose_name, expected_code):
    harness.core.handle_command(commands.SavePoseCommand(NON_ASCII_POSE_NAME))
    harness.core.handle_command(commands.SavePoseCommand(pose_name))
    assert harness.get_refusal_codes() == [expected_code]


def test_go_to_saved_pose_after_approval_reaches_its_joint_configuration(harness):
    harness.supervisor.execute_proposal(harness.propose_translation(0.05, 0.05, 0))
    saved_q = harness.q
    harness.core.handle_command(commands.SavePoseCommand(NON_ASCII_POSE_NAME))
    for pose_name in ("home", NON_ASCII_POSE_NAME):
        harness.core.handle_command(commands.GoToPoseCommand(pose_name))
        approve_and_wait(harness)
    assert len(harness.get_events(MotionFinished)) == 3
    assert harness.is_stationary_at(saved_q)


@pytest.mark.slow
def test_retract_after_operator_motion_waits_for_approval_and_moves_back(harness):
    q_start = harness.supervisor.get_robot_state()[0].q
    harness.core.handle_command(commands.SelectPixelCommand(harness.click_object("red cube"), action="move"))
    approve_and_wait(harness)
    distance_before_rad = abs(harness.supervisor.get_robot_state()[0].q - q_start).sum()

    harness.core.handle_command(commands.RetractCommand())
    assert harness.supervisor.phase == "waiting"
    approve_and_wait(harness)

    execution_result = harness.get_events(MotionFinished)[-1].execution_result
    assert (execution_result.primitive_name, execution_result.is_completed) == ("retract", True)
    assert abs(harness.supervisor.get_robot_state()[0].q - q_start).sum() < distance_before_rad


def test_retract_before_any_motion_is_refused(harness):
    harness.core.handle_command(commands.RetractCommand())
    assert [event.refusal.code for event in harness.get_events(RequestRefused)] == [
        RefusalCode.NOTHING_TO_RETRACT
    ]

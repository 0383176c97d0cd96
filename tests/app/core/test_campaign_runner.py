"""Campaigns, and the arming rules of a real cell that they rely on."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

import pytest

from agents.playbook.store import PlaybookStore
from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.domain.campaign import load_campaign
from backend.episodes.analysis.summary import load_summary_dict
from backend.events import commands
from backend.events.campaign import (
    CampaignChanged,
    CreateCampaignCommand,
    OpenCampaignCommand,
    SetTrialResultCommand,
    StartTrialCommand,
)
from backend.events.robot import EpisodeStarted, MotionStarted
from backend.robot.identity import compute_robot_identity
from tests.support.real_cell_harness import open_real_cell_harness, run_trials
from tests.support.supervisor_harness import (
    isolate_user_directories,
    open_supervisor_harness,
)
from tests.support.urdf_samples import get_shipped_robot

pytestmark = pytest.mark.xdist_group("campaign_runner")

PRESS_COMMAND = commands.RunEpisodeCommand(None, instruction="Press the red button.")


@pytest.fixture
def real_harness():
    with open_real_cell_harness() as harness:
        yield harness


@pytest.fixture(scope="module")
def simulated_run(tmp_path_factory):
    """Run three simulated trials. Stop the second, and run the third in a new core."""
    record = SimpleNamespace()
    with isolate_user_directories(tmp_path_factory.mktemp("user")):
        with open_supervisor_harness() as harness:
            harness.core.handle_command(
                CreateCampaignCommand(commands.RunEpisodeCommand("press-button", 5), 3)
            )
            record.playbook = playbook = PlaybookStore().get_active_playbook()
            edited_playbook = dataclasses.replace(playbook, text=playbook.text + "\nA lesson.\n")
            PlaybookStore().adopt_edit(edited_playbook, playbook, "edit")
            for command in (commands.StopMotionCommand(), commands.EndEpisodeCommand()):
                harness.send_command_on(
                    MotionStarted, command, lambda _: len(harness.get_events(EpisodeStarted)) == 2
                )
            record.stopped_campaign = run_trials(harness, 1)
            record.stop_event = harness.get_events(CampaignChanged)[-1]
        with open_supervisor_harness() as harness:
            harness.core.handle_command(OpenCampaignCommand(record.stopped_campaign.id))
            record.start_events_after_opening = harness.get_events(EpisodeStarted)
            record.completed_campaign = run_trials(harness, 3)
            (record.resumed_start_event,) = harness.get_events(EpisodeStarted)
    return record


@pytest.mark.slow
def test_simulated_trials_run_consecutively_until_stop(simulated_run):
    assert [trial.outcome for trial in simulated_run.stopped_campaign.trials] == ["success", "stopped"]


def test_campaign_after_stop_reports_the_cause(simulated_run):
    assert "stop" in simulated_run.stop_event.note


def test_open_campaign_starts_no_trial(simulated_run):
    assert not simulated_run.start_events_after_opening


def test_reopened_campaign_continues_with_next_seed_and_original_playbook(simulated_run):
    start_event = simulated_run.resumed_start_event
    assert (start_event.seed, start_event.playbook_sha256) == (7, simulated_run.playbook.sha256)


def test_completed_campaign_counts_stopped_trial_as_failure(simulated_run):
    assert simulated_run.completed_campaign.is_complete
    assert simulated_run.completed_campaign.format_success_rates()[0].startswith(
        "Unassisted successes: 2 of 3"
    )


@pytest.fixture(scope="module")
def real_run(tmp_path_factory):
    """Run the first of two trials on a real cell with assistance, then send early and repeated commands."""
    record = SimpleNamespace()
    with isolate_user_directories(tmp_path_factory.mktemp("user")), open_real_cell_harness() as harness:
        handle_command = harness.core.handle_command
        handle_command(CreateCampaignCommand(PRESS_COMMAND, 2))
        harness.send_command_on(MotionStarted, commands.SendMessageCommand("Gently."))
        campaign = run_trials(harness, 1)
        record.motion_count = len(harness.get_events(MotionStarted))
        record.has_reference_image = campaign.get_reference_image_path("front").exists()
        record.is_armed_after_trial = harness.supervisor.is_armed

        for command in (commands.SetArmedCommand(True), StartTrialCommand(2), PRESS_COMMAND):
            handle_command(command)
        record.codes_before_result = harness.get_refusal_codes()

        handle_command(SetTrialResultCommand(1, True))
        handle_command(StartTrialCommand(1))
        record.episode_count = len(harness.get_events(EpisodeStarted))
        record.is_armed_after_repeated_start = harness.supervisor.is_armed
        record.saved_campaign = load_campaign(campaign.id)
        record.episode_summary = load_summary_dict(Path(record.saved_campaign.trials[0].episode))
    return record


def test_real_trial_moves_arm_then_disarms_cell(real_run):
    assert real_run.motion_count > 0
    assert not real_run.is_armed_after_trial


def test_first_real_trial_saves_reference_image(real_run):
    assert real_run.has_reference_image


def test_arming_and_starting_before_trial_result_are_refused(real_run):
    assert real_run.codes_before_result == [
        RefusalCode.IN_RESET,
        RefusalCode.NOT_NEXT,
        RefusalCode.IN_CAMPAIGN,
    ]


def test_repeated_start_of_finished_trial_starts_nothing(real_run):
    assert real_run.episode_count == 1
    assert not real_run.is_armed_after_repeated_start


def test_success_after_operator_message_counts_as_assisted(real_run):
    rate_lines = [line.partition(" (")[0] for line in real_run.saved_campaign.format_success_rates()]
    assert rate_lines == ["Unassisted successes: 0 of 1", "Assisted successes: 1 of 1"]


def test_operator_result_is_saved_with_episode(real_run):
    assert real_run.episode_summary["operator_verdict"] == "success"


def test_auto_mode_on_real_cell_without_confirmation_is_refused(real_harness):
    real_harness.core.handle_command(commands.SetApprovalModeCommand("auto"))
    assert real_harness.get_refusal_codes() == [RefusalCode.UNCONFIRMED]


def test_approval_on_newly_opened_real_cell_is_refused_as_disarmed(real_harness):
    initial_q = real_harness.q
    real_harness.core.handle_command(commands.GoToPoseCommand("home"))
    real_harness.approve_current_proposal()
    assert real_harness.get_refusal_codes() == [RefusalCode.DISARMED]
    assert real_harness.is_stationary_at(initial_q)


def test_end_episode_on_disarmed_real_cell_closes_recording(real_harness):
    real_harness.core.handle_command(commands.GoToPoseCommand("home"))
    assert real_harness.core.episode_manager.recording is not None
    real_harness.core.handle_command(commands.EndEpisodeCommand())
    assert real_harness.core.episode_manager.recording is None


def test_armed_real_cell_records_until_disarmed(real_harness):
    real_harness.core.handle_command(commands.SetArmedCommand(True))
    real_harness.core.handle_command(commands.EndEpisodeCommand())
    assert real_harness.core.episode_manager.recording is not None
    real_harness.core.handle_command(commands.SetArmedCommand(False))
    assert real_harness.core.episode_manager.recording is None


def test_campaign_of_other_arm_opens_but_starts_no_trial():
    with open_supervisor_harness() as harness:
        harness.core.handle_command(CreateCampaignCommand(commands.RunEpisodeCommand("press-button"), 2))
        campaign = harness.get_events(CampaignChanged)[-1].campaign
        assert campaign.robot.arm == "panda"
        campaign.model_copy(update={"robot": compute_robot_identity(get_shipped_robot("ur5"))}).save_to_disk()
        harness.core.handle_command(OpenCampaignCommand(campaign.id))
        with pytest.raises(RefusedError) as error_info:
            harness.core.campaign_runner.handle_command(StartTrialCommand(1))
    assert error_info.value.refusal.code == RefusalCode.OTHER_ROBOT

"""A model's verdict on the trials of a real cell, and the operator's precedence."""

from pathlib import Path

import pytest

from agents.runtime.trial_verifier import record_model_verdict
from agents.settings import load_settings
from backend.common.errors import InputError
from backend.devices.sensor_data import Observation
from backend.domain.campaign import load_campaign
from backend.episodes.analysis.summary import load_summary_dict
from backend.episodes.notes import add_note, find_operator_verdict, read_notes
from backend.events.campaign import CreateCampaignCommand, OpenCampaignCommand, SetTrialResultCommand
from backend.events.commands import RunEpisodeCommand
from backend.events.robot import ObservationCaptured
from tests.support.command_line import invoke_json_command
from tests.support.episode_builder import EpisodeBuilder, build_episode_proposal
from tests.support.model_services import (
    build_endpoint_settings,
    create_call_responder,
    open_model_service,
    write_settings,
)
from tests.support.real_cell_harness import open_real_cell_harness, run_trials

RUBRIC = "The button is down."
CLAIM = "The agent's own claim."


@pytest.fixture
def server():
    """Yield a service whose agent claims success without moving, and whose verifier gives `verdict`."""

    def respond(request):
        if request["tools"][0]["name"] == "verdict":
            return create_call_responder("verdict", outcome=server.verdict, reason="Seen.")(request)
        return create_call_responder("finish", outcome="success", summary=CLAIM)(request)

    with open_model_service("llama.cpp", respond) as server:
        server.verdict = "success"
        write_settings(build_endpoint_settings(server) | {"retries": 0})
        yield server


@pytest.fixture
def harness(server):
    with open_real_cell_harness() as harness:
        run_command = RunEpisodeCommand(None, instruction="Press it.", agent="model")
        harness.core.handle_command(CreateCampaignCommand(run_command, 2, RUBRIC))
        yield harness


def test_trial_with_rubric_is_model_labelled_until_operator_decides(harness, server):
    campaign = run_trials(harness, 1)
    episode_path = Path(campaign.trials[0].episode)
    assert (campaign.trials[0].success, campaign.trials[0].judged_by) == (True, "model")
    assert "Model-labelled results: 1 of 1" in campaign.format_success_rates()
    assert find_operator_verdict(read_notes(episode_path)) is None
    request_text = str(server.requests[-1])
    image_count = 2 * len(harness.core.devices.cameras)
    assert (request_text.count("base64"), RUBRIC in request_text, CLAIM in request_text) == (
        image_count,
        True,
        False,
    )

    harness.core.handle_command(SetTrialResultCommand(1, False))
    assert invoke_json_command("verify", episode_path, "--rubric", RUBRIC)["outcome"] == "success"
    (trial,) = load_campaign(campaign.id).trials
    assert (trial.success, trial.judged_by, trial.model_verdict.outcome) == (False, "operator", "success")
    assert load_summary_dict(episode_path)["operator_verdict"] == "failure"


@pytest.mark.parametrize("is_captured_before_motion", [True, False])
def test_last_observation_is_final_image_only_if_captured_after_last_motion(
    server, tmp_path, is_captured_before_motion
):
    builder = EpisodeBuilder(tmp_path)
    builder.record_motion(build_episode_proposal("p1"))
    capture_time_s = 0.0 if is_captured_before_motion else builder.time_s
    builder.emit(ObservationCaptured(Observation("o2", capture_time_s, builder.build_frames())))
    arguments = builder.end_episode(), RUBRIC, load_settings()
    if is_captured_before_motion:
        with pytest.raises(InputError, match="no images from after its last motion"):
            record_model_verdict(*arguments)
    else:
        assert record_model_verdict(*arguments).outcome == "success"


def test_operator_note_on_episode_replaces_model_result(harness):
    campaign = run_trials(harness, 1)
    add_note(Path(campaign.trials[0].episode), verdict="failure")
    harness.core.handle_command(OpenCampaignCommand(campaign.id))
    (trial,) = load_campaign(campaign.id).trials
    assert (trial.success, trial.judged_by) == (False, "operator")


@pytest.mark.parametrize("verdict", ["unclear", "not an outcome"])
def test_trial_without_clear_model_verdict_waits_for_operator(harness, server, verdict):
    server.verdict = verdict
    assert run_trials(harness, 1).is_awaiting_result
    assert len(server.requests) == 2

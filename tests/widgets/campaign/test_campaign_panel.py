"""Running a campaign from its panel."""

import numpy as np
import pytest

from backend.domain.campaign import Campaign, CampaignTrial
from backend.events.campaign import CampaignChanged, SetTrialResultCommand, StartTrialCommand
from backend.perception.capture import write_png
from tests.support.window_driver import open_stepped_console


@pytest.mark.slow
def test_campaign_counts_assisted_and_unassisted_trials_separately(qtbot):
    with open_stepped_console(qtbot, "press-button") as console:
        console.press_keys("Ctrl+K")
        panel = console.window.campaign_panel
        console.press_keys("2", "Return")
        console.wait_until(panel.start_button.isVisible)
        assert console.window.windowTitle().startswith("Start trial 1")
        assert not console.window.top_bar.run_button.isEnabled()
        console.press_keys("Ctrl+Shift+K")
        for nudges in ((), ("W",)):
            console.wait_for_approval_request("press")
            approval_request = console.state.proposals.approval_request
            console.nudge_with_keys(*nudges)
            console.wait_for_approval_request("press")
            console.click_widget(console.window.nudge_panel.approve_button)
            console.wait_until(
                lambda approval_request=approval_request: (
                    console.state.proposals.approval_request not in (None, approval_request)
                    or panel.leave_button.isEnabled()
                )
            )
        assert panel.prompt_label.text() == "All 2 trials are done."
        assert [entry.partition(" (")[0] for entry in panel.statistics_label.text().splitlines()] == [
            "Unassisted successes: 1 of 2",
            "Assisted successes: 1 of 2",
        ]
        with qtbot.waitSignal(panel.replay_requested) as replay:
            panel.trial_list.setFocus()
            console.press_keys("Home", "Return")
        assert str(replay.args[0]) == console.state.episode.ended_event.path
        console.click_widget(panel.leave_button)
        console.wait_until(
            lambda: panel.saved_campaign_list.isVisible() and panel.saved_campaign_list.count() == 1
        )


def test_campaign_after_trial_result_shows_reference_overlay(qtbot):
    trial = CampaignTrial(
        episode="a.mcap", outcome="unjudged", assisted=False, success=None, judged_by="operator"
    )
    campaign = Campaign(
        id="a",
        cell="built-in",
        task=None,
        instruction="<b>Wipe</b>",
        agent="builtin",
        first_seed=0,
        planned=25,
        playbook_sha256="0" * 64,
        trials=(trial,),
        starts=1,
    )
    write_png(campaign.get_reference_image_path("front"), np.full((240, 320, 3), (255, 0, 255), np.uint8))
    with open_stepped_console(qtbot) as console:
        console.press_keys("Ctrl+K")
        panel = console.window.campaign_panel
        console.core.event_bus.emit(CampaignChanged(campaign))
        console.wait_until(panel.success_button.isVisible)
        assert not panel.start_button.isVisible()
        console.press_keys("Ctrl+Shift+Y")
        assert console.pop_sent_commands()[-1] == SetTrialResultCommand(1, True)

        judged_campaign = campaign.model_copy(
            update={"trials": (trial.model_copy(update={"success": True}),)}
        )
        console.core.event_bus.emit(CampaignChanged(judged_campaign))
        console.wait_until(panel.overlay_view.isVisible)
        image = panel.overlay_view.grab().toImage()
        center = image.pixelColor(image.rect().center())
        assert center.red() > center.green() + 80
        assert center.green() > 10  # the live image shows through
        console.click_widget(panel.start_button)
        assert console.pop_sent_commands()[-1] == StartTrialCommand(2)

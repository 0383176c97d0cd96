"""The status bar's indicator of a long operation."""

from backend.common.progress import Progress
from backend.events.progress import CancelOperationCommand, ProgressChanged
from backend.events.robot import CoreExited


def test_progress_indicator_shows_fraction_and_sends_cancel(console):
    indicator = console.window.progress_indicator
    assert not indicator.isVisible()
    console.inject_events(ProgressChanged(Progress("Decomposing <b>mug</b>.stl…", 0.25)))
    assert indicator.isVisible()
    assert (indicator.text_label.text(), indicator.progress_bar.value()) == (
        "Decomposing <b>mug</b>.stl…",
        25,
    )
    console.click_widget(indicator.cancel_button)
    assert console.pop_sent_commands() == [CancelOperationCommand()]
    console.inject_events(ProgressChanged(None))
    assert not indicator.isVisible()


def test_progress_indicator_hides_when_the_core_exits(console):
    console.inject_events(ProgressChanged(Progress("Loading…")), CoreExited())
    assert not console.window.progress_indicator.isVisible()

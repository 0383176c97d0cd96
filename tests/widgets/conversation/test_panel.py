"""The transcript view, the usage summary and the message field."""

from PySide6.QtCore import QBuffer, QPointF
from PySide6.QtGui import QImage

from backend.events import conversation as conversation_events
from backend.events.robot import (
    EpisodeStarted,
)
from tests.support.widget_pixels import count_color_pixels
from widgets.common.theme import get_color
from widgets.conversation.entry_layout import compute_entry_layout


def encode_test_png():
    image = QImage(64, 48, QImage.Format.Format_RGB32)
    buffer = QBuffer()
    image.fill(get_color("target"))
    image.save(buffer, "PNG")
    return buffer.data().data()


def test_streamed_text_is_concatenated(console):
    state = console.state
    console.start_episode()
    console.inject_events(
        conversation_events.ContextOpened("c1", "main", None, "", "", {}),
        conversation_events.ContextOpened("c2", "grasp", "c1", "Grasp the cube.", "", {}),
        conversation_events.TextStreamed("c2", "I see "),
        conversation_events.TextStreamed("c2", "a cu"),
    )
    assert state.episode.transcript.entries[-1].text == "I see a cu"


def test_subagent_when_closed_collapses_until_clicked(console):
    view = console.window.conversation_panel.transcript_view
    state = console.state
    console.start_episode()
    console.inject_events(
        conversation_events.ContextOpened("c1", "main", None, "", "", {}),
        conversation_events.ContextOpened("c2", "grasp", "c1", "Grasp the cube.", "", {}),
        conversation_events.TextStreamed("c2", "I see a cu"),
    )
    console.inject_events(
        conversation_events.AgentMessageSent("c2", "I see a cube."),
        conversation_events.ToolCalled("c2", "t1", "point", {"u": 3}),
        conversation_events.ModelImageAttached("i1", "image/png", encode_test_png(), "front"),
        conversation_events.ToolResultReturned("c2", "t1", "s1", ("i1",)),
    )
    assert [entry.text for entry in state.episode.transcript.entries[2:]] == ["I see a cube.", "u 3"]
    assert count_color_pixels(view, "target") > 5000
    console.inject_events(conversation_events.ContextClosed("c2", "done", "Held."))
    assert view.displayed_indices == [0, 1]
    assert count_color_pixels(view, "target") == 0
    top = next(top for index, top, _ in view.iterate_visible_entries() if index == 1)
    console.click_widget(view.viewport(), QPointF(60, top + 10))
    assert view.displayed_indices == [0, 1, 2, 3]


def test_transcript_view_follows_end_unless_scrolled_back(console):
    view = console.window.conversation_panel.transcript_view
    console.start_episode()
    console.inject_events(
        *(
            conversation_events.AgentMessageSent("c1", f"Message {index}. " * (index % 9 + 1))
            for index in range(2000)
        )
    )
    index, top, layout = list(view.iterate_visible_entries())[-1]
    assert index == 2000
    assert top + layout.height <= view.viewport().height()
    view.verticalScrollBar().setValue(0)
    console.inject_events(conversation_events.AgentMessageSent("c1", "One more."))
    assert next(view.iterate_visible_entries())[0] == 0


def test_usage_is_shown_by_role_with_unknown_price_as_unknown(console):
    window = console.window
    console.start_episode()
    console.inject_events(*[conversation_events.ModelCallCompleted("c1", "main", 1500, 20, 0.06, 1.0)] * 2)
    assert window.top_bar.cost_label.text() == "$0.12"
    console.inject_events(conversation_events.ModelCallCompleted("c2", "grasp", 900, 10, None, 1.0))
    assert window.top_bar.cost_label.text() == "cost unknown"
    assert window.conversation_panel.usage_label.text().splitlines() == [
        "main: 2 calls · 3,000 tokens in, 40 out · $0.12",
        "grasp: 1 call · 900 tokens in, 10 out · cost unknown",
    ]


def test_expanded_tool_result_has_row_for_each_key(console):
    console.inject_events(conversation_events.ToolCalled("c1", "t1", "look", {}))
    console.inject_events(
        conversation_events.ToolResultReturned(
            "c1", "t1", '{"robot":{"holding":null},"objects":[{"ref":"s1"}]}'
        )
    )
    answer = (
        compute_entry_layout(console.state.episode.transcript.entries[-1], 300, True, ()).text_blocks[-1].text
    )
    assert [row.strip() for row in answer.splitlines()] == ["robot", "holding: null", "objects", "• ref s1"]


def test_message_to_external_agent_stays_in_field(console):
    console.inject_events(
        EpisodeStarted("e", "", None, 0, "", "outside", "", console.state.cell_status.cell, "panda", "0")
    )
    console.press_keys("M")
    console.type_text("hi")
    console.press_keys("Return")
    assert (console.pop_sent_commands(), console.window.message_composer.message_field.text()) == ([], "hi")
    assert "outside agent" in console.state.notices.latest.text


def test_tool_result_with_reused_call_id_completes_call_of_its_context(console):
    for context in ("c1", "c2"):
        console.inject_events(conversation_events.ToolCalled(context, "t1", "look", {}))
    for context in ("c2", "c1"):
        console.inject_events(conversation_events.ToolResultReturned(context, "t1", context))
    assert [entry.detail for entry in console.state.episode.transcript.entries] == ["c1", "c2"]

"""The list of candidates and objects."""

import numpy as np
from PySide6.QtWidgets import QInputDialog

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.perception import vision_models
from tests.support.scripted_window import (
    build_move_proposal,
)
from tests.support.window_driver import open_stepped_console


def test_candidate_row_of_refused_proposal_shows_cause(console):
    console.request_approval(
        build_move_proposal(path=None, refusal=Refusal(RefusalCode.COLLISION, "The hand would hit the bowl."))
    )
    console.wait_until(lambda: console.window.candidates_panel.rows)
    assert console.window.candidates_panel.rows[0].detail == "The hand would hit the bowl."


def test_object_list_with_keyboard_selects_and_changes_object(qtbot):
    with open_stepped_console(qtbot) as console:
        state = console.state
        panel = console.window.candidates_panel
        for keys, color_name in ((("Down", "Return"), "red"), (("Return",), "blue")):
            previous_objects = state.scene.objects
            console.press_keys("Ctrl+L")
            console.wait_until(
                lambda previous_objects=previous_objects: (
                    state.scene.objects is not previous_objects and panel.list_widget.hasFocus()
                )
            )
            console.press_keys(*keys)
            console.wait_until(
                lambda color_name=color_name: (
                    state.scene.selection and state.scene.selection.measurements.color_name == color_name
                )
            )
            console.wait_for_approval_request("grasp")
            console.wait_until(lambda: panel.rows[0].symbol == "✓")


def test_object_list_while_typing_does_not_take_focus(qtbot):
    with open_stepped_console(qtbot) as console:
        console.press_keys("Ctrl+L")
        console.wait_until(console.window.candidates_panel.list_widget.hasFocus)
        console.press_keys("M")
        previous_objects = console.state.scene.objects
        console.core.proposal_service.world_model.list_objects()
        console.wait_until(lambda: console.state.scene.objects is not previous_objects)
        assert console.window.message_composer.message_field.hasFocus()


def test_find_by_name_proposes_grasp_of_detected_object(sim_console, monkeypatch):
    def detect(color, text):
        is_front = color is sim_console.core.proposal_service.world_model.observation.get_frame("front").color
        return np.zeros((1, 4)), np.array([0.9 * (is_front and text == "cube")])

    monkeypatch.setattr(vision_models, "detect_objects", detect)
    monkeypatch.setattr(
        vision_models,
        "predict_mask",
        lambda color, box: sim_console.ground_truth.render_object_mask("red cube", "front"),
    )
    sim_console.press_keys("Ctrl+F")
    sim_console.activate_window(sim_console.window.findChild(QInputDialog))
    sim_console.type_text("cube")
    sim_console.press_keys("Return")
    sim_console.wait_for_approval_request("grasp")
    assert sim_console.state.scene.selection.measurements.color_name == "red"


def test_click_on_surface_clears_previous_candidates(sim_console):
    sim_console.propose_grasp()
    sim_console.click_pixel("front", (160, 200))
    sim_console.wait_until(lambda: "only a surface" in sim_console.window.candidates_panel.hint_label.text())
    assert not sim_console.state.proposals.candidates

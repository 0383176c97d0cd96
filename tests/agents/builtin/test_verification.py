"""The built-in agent claims success only for what the final view confirms."""

import pytest

from agents.builtin.script import SubgoalOutcome
from tests.support.builtin_scenes import MainAgentDriver, describe_object, describe_view

CUBE = describe_object("red", (500, -150), [40, 40, 40])
TRAY = describe_object("blue", (500, 200), [220, 200, 30], hollow_mm=25)
PLACED_CUBE = describe_object("red", (500, 200), [40, 40, 40], 5)
BOTTLE = describe_object("green", (620, 0), [40, 40, 200])
BALL = describe_object("red", (500, -150), [50, 50, 50], round=1)
VIAL = describe_object("white", (500, -150), [25, 25, 70], 40)


def start_placement(target, other_objects, instruction="Put the red object in the blue tray."):
    driver = MainAgentDriver(instruction, [target, *other_objects])
    driver.answer_call(describe_view(other_objects, holding=target))
    return driver


def test_claim_object_seen_at_destination_is_success_without_further_motion():
    view = describe_view([TRAY, BOTTLE], [CUBE], [PLACED_CUBE])
    assert start_placement(CUBE, [TRAY, BOTTLE]).run_to_finish(view) == ("success", [])


def test_claim_object_not_seen_is_failure_after_going_home():
    outcome, calls = start_placement(CUBE, [TRAY]).run_to_finish(describe_view([TRAY], [CUBE]))
    assert (outcome, [call.arguments["role"] for call in calls]) == ("failure", ["move"])


def test_main_agent_with_go_to_clears_view_without_delegation():
    driver = MainAgentDriver("Put the red object in the blue tray.", [CUBE, TRAY], ("delegate", "go_to"))
    driver.answer_call(describe_view([TRAY], holding=CUBE))
    _, calls = driver.run_to_finish(describe_view([TRAY], [CUBE]))
    assert [call.name for call in calls] == ["go_to"]


def test_claim_object_seen_only_from_home_is_success():
    driver = start_placement(CUBE, [TRAY])
    driver.answer_call(describe_view([TRAY], [CUBE]))
    assert driver.run_to_finish(describe_view([TRAY], [CUBE], [PLACED_CUBE])) == ("success", [])


def test_claim_displaced_bystander_is_failure():
    view = describe_view([TRAY], [CUBE, BOTTLE], [PLACED_CUBE])
    assert start_placement(CUBE, [TRAY, BOTTLE]).run_to_finish(view)[0] == "failure"


def test_claim_unlisted_rod_appears_lying_is_failure():
    view = describe_view([TRAY, describe_object("white", (600, 0), [300, 5, 5])], [CUBE], [PLACED_CUBE])
    assert start_placement(CUBE, [TRAY]).run_to_finish(view)[0] == "failure"


def test_claim_standing_bystander_not_seen_from_home_is_failure():
    view = describe_view([TRAY], [CUBE], [PLACED_CUBE])
    outcome, calls = start_placement(CUBE, [TRAY, BOTTLE]).run_to_finish(view)
    assert (outcome, [call.arguments["role"] for call in calls]) == ("failure", ["move"])


@pytest.mark.parametrize(
    ("size_mm", "expected_outcome"), [([25, 25, 70], "success"), ([70, 25, 25], "failure")]
)
def test_claim_payload_must_still_stand(size_mm, expected_outcome):
    view = describe_view(
        [TRAY], [CUBE, VIAL], [PLACED_CUBE, describe_object("grey", (505, 200), size_mm, 45)]
    )
    assert start_placement(CUBE, [TRAY, VIAL]).run_to_finish(view)[0] == expected_outcome


def test_claim_lifted_destination_is_failure():
    lifted_tray = describe_object("blue", (500, 200), [220, 200, 30], 200, hollow_mm=25)
    view = describe_view(
        [], [CUBE, TRAY], [lifted_tray, describe_object("red", (500, 200), [40, 40, 40], 205)]
    )
    assert start_placement(CUBE, [TRAY]).run_to_finish(view)[0] == "failure"


def test_claim_ball_at_rest_is_success_after_second_look():
    view = describe_view([TRAY], [BALL], [describe_object("red", (500, 200), [50, 50, 50], 5, round=1)])
    outcome, calls = start_placement(BALL, [TRAY]).run_to_finish(view)
    assert (outcome, [(call.name, call.arguments) for call in calls]) == (
        "success",
        [("look", {"wait_s": 1})],
    )


@pytest.mark.parametrize(("has_moved", "expected_tool"), [(False, "finish"), (True, "delegate")])
def test_claim_ball_unlisted_after_wait_stands_only_if_nothing_moved(has_moved, expected_tool):
    placed_ball = describe_object("red", (500, 200), [50, 50, 50], 5, round=1)
    driver = start_placement(BALL, [TRAY])
    assert driver.answer_call(describe_view([TRAY], [BALL], [placed_ball])).name == "look"
    view = describe_view([TRAY], [BALL], moving=[placed_ball] * has_moved)
    assert driver.answer_call(view).name == expected_tool


@pytest.mark.parametrize("was_moving", [False, True], ids=["on_mat", "was_moving"])
def test_claim_pen_that_may_have_rolled_out_of_view_is_no_success(was_moving):
    destination = TRAY if was_moving else describe_object("blue", (500, 200), [140, 130, 4])
    pen = describe_object("red", (500, -150), [84, 15, 15])
    placed_pen = describe_object("red", (500, 200), [84, 15, 15], 4)
    instruction = f"Put the red object {'in' if was_moving else 'on'} the blue object."
    driver = start_placement(pen, [destination], instruction)
    assert driver.answer_call(describe_view([destination], [pen], [placed_pen])).name == "look"
    if was_moving:
        driver.answer_call(describe_view([destination], [pen], [placed_pen], moving=[placed_pen]))
    call = driver.answer_call(describe_view([destination], [pen], moving=[]))
    assert call.arguments.get("outcome") != "success"


def test_claim_pen_whose_outline_is_widened_by_motion_needs_second_look():
    pen = describe_object("red", (500, -150), [84, 17, 15])
    view = describe_view([TRAY], [pen], [describe_object("red", (500, 200), [74, 29, 15], 5)])
    assert start_placement(pen, [TRAY]).answer_call(view).name == "look"


def test_claim_ball_keeps_rolling_is_failure():
    driver = start_placement(BALL, [TRAY])
    for x_mm in range(450, 530, 10):
        rolling_ball = describe_object("red", (x_mm, 200), [50, 50, 50], 5, round=1)
        view = describe_view([TRAY], [BALL], [rolling_ball], moving=[rolling_ball])
        assert driver.answer_call(view).name == "look"
    assert driver.answer_call(view).arguments["outcome"] == "failure"


@pytest.mark.parametrize(("height_mm", "expected_call"), [(41, "finish"), (47, "delegate")])
def test_claim_beside_requires_top_at_own_height_above_table(height_mm, expected_call):
    reference = describe_object("green", (500, 100), [40, 40, 40])
    driver = start_placement(CUBE, [reference], "Put the red cube left of the green cube.")
    view = describe_view([reference], [CUBE], [describe_object("red", (500, 180), [40, 40, height_mm])])
    assert driver.answer_call(view).name == expected_call


def test_claim_ring_around_peg_is_success():
    peg = describe_object("green", (500, 150), [16, 16, 60])
    ring = describe_object("red", (500, -150), [60, 60, 20], hollow_mm=20)
    view = describe_view([peg], [ring], [describe_object("red", (503, 150), [60, 60, 20])])
    driver = start_placement(ring, [peg], "Put the red ring on the green peg.")
    assert driver.run_to_finish(view) == ("success", [])


def test_placement_needs_regrasp_puts_object_down_and_tries_next_grasp():
    driver = start_placement(CUBE, [TRAY])
    report = SubgoalOutcome("failed", "", needs_regrasp=True).report_arguments
    put_down_call = driver.answer_call(describe_view([TRAY], holding=CUBE), report)
    regrasp_call = driver.answer_call(describe_view([CUBE, TRAY]))
    assert put_down_call.arguments["goal"] == "Put it on the table at (500, -150, 0)."
    assert regrasp_call.arguments["role"] == "grasp"
    assert "Failed tries: 1" in regrasp_call.arguments["goal"]


def test_placement_would_roll_off_puts_object_down_and_fails():
    driver = start_placement(BALL, [TRAY])
    report = SubgoalOutcome("failed", "", would_roll_off=True).report_arguments
    assert driver.answer_call(describe_view([TRAY], holding=BALL), report).arguments["role"] == "place"
    assert driver.run_to_finish(describe_view([BALL, TRAY])) == ("failure", [])


@pytest.mark.parametrize(("bottom_mm", "expected_tool"), [(5, "finish"), (35, "delegate")])
def test_claim_for_all_objects_requires_each_below_the_rim(bottom_mm, expected_tool):
    driver = start_placement(CUBE, [TRAY], "Put all the objects in the blue tray.")
    view = describe_view([TRAY], [CUBE], [describe_object("red", (500, 200), [40, 40, 40], bottom_mm)])
    assert driver.answer_call(view).name == expected_tool


@pytest.mark.parametrize(("diameter_mm", "expected_wait_s"), [(50, 1), (11, 3)])
def test_rest_check_waits_longer_for_thinner_cylinder(diameter_mm, expected_wait_s):
    size_mm = [140, diameter_mm, diameter_mm]
    pen = describe_object("red", (500, -150), size_mm)
    view = describe_view([TRAY], [pen], [describe_object("red", (500, 200), size_mm, 5)])
    _, calls = start_placement(pen, [TRAY]).run_to_finish(view)
    assert calls[0].arguments == {"wait_s": expected_wait_s}


@pytest.mark.parametrize(
    ("bottom_mm", "has_support", "expected_outcome"),
    [(90, False, "success"), (90, True, "failure"), (0, False, "failure")],
)
def test_claim_displaced_object_near_target_is_its_handle_only_if_in_air(
    bottom_mm, has_support, expected_outcome
):
    pot = describe_object("red", (500, 0), [150, 150, 110], hollow_mm=100)
    neighbor = describe_object("black", (500, 130), [100, 85, 20], bottom_mm)
    supports = [describe_object("blue", (500, 140), [60, 60, 90])] * has_support
    driver = MainAgentDriver("Lift the red pot with both arms.", [pot, neighbor, *supports])
    assert driver.run_to_finish(describe_view(supports, [pot, neighbor], holding=pot))[0] == expected_outcome

"""The built-in subagents, driven by scripted tool results."""

import pytest

from agents.builtin.script import PerceivedScene, Subgoal
from agents.builtin.skills import execute_subgoal
from backend.common.refusal_codes import RefusalCode

SHARED_FIELDS = {"colour": "blue", "top_mm": 40, "yaw_deg": 0, "round": 0}
CUBE = SHARED_FIELDS | {"pixel": ["front", 1, 1], "centre_mm": [500, 0, 20], "size_mm": [36, 35, 36]}
BIN = SHARED_FIELDS | {"pixel": ["front", 2, 2], "centre_mm": [503, 0, 20], "size_mm": [160, 160, 40]}
CANDIDATES = [{"ref": ref, "ok": True, "label": "place", "approach": [0, 0, -1]} for ref in ("p1", "p2")]


@pytest.fixture
def place_script():
    scene = PerceivedScene({"objects": [CUBE, BIN], "robot": {"holding": "something unknown"}})
    return execute_subgoal(Subgoal("place", "blue bin", (500, 0, 20), "in"), scene)


def test_place_cube_at_bin_center_selects_bin_pixel(place_script):
    assert next(place_script).arguments["u"] == 2


def test_place_rejected_code_executes_next_candidate(place_script):
    next(place_script)
    place_script.send({"candidates": CANDIDATES})
    next_call = place_script.send({"refused": {"code": RefusalCode.REJECTED, "cause": ""}})
    assert (next_call.name, next_call.arguments) == ("execute", {"ref": "p2"})


def test_place_other_refusal_code_fails_regardless_of_cause_text(place_script):
    next(place_script)
    place_script.send({"candidates": CANDIDATES})
    with pytest.raises(StopIteration) as stop:
        place_script.send({"refused": {"code": RefusalCode.ARM_MOVED, "cause": "The operator rejected p1."}})
    assert stop.value.value.status == "failed"


@pytest.mark.parametrize("code", [RefusalCode.CONTACT, RefusalCode.EARLY_CONTACT])
def test_place_contact_code_retracts(place_script, code):
    next(place_script)
    place_script.send({"candidates": CANDIDATES})
    assert place_script.send({"refused": {"code": code, "cause": ""}}).name == "retract"


def start_skill(goal, holding=None):
    scene = PerceivedScene({"objects": [CUBE, BIN | {"ref": "s2"}], "robot": {"holding": holding}})
    script = execute_subgoal(goal, scene)
    return script, next(script)


def finish_skill(script, result):
    with pytest.raises(StopIteration) as stop:
        script.send(result)
    return stop.value.value


@pytest.mark.parametrize(
    ("retract_result", "expected_status"),
    [({}, "done"), ({"refused": {"code": RefusalCode.CONTACT, "cause": ""}}, "failed")],
)
def test_place_with_blocked_fingers_is_done_only_after_retracting(
    place_script, retract_result, expected_status
):
    next(place_script)
    place_script.send({"candidates": CANDIDATES})
    result = {"refused": {"code": RefusalCode.FINGERS_BLOCKED, "cause": ""}, "receipt": {"grip": "released"}}
    assert place_script.send(result).name == "retract"
    assert finish_skill(place_script, retract_result).status == expected_status


def test_grasp_side_load_opens_gripper_then_retracts():
    script, _ = start_skill(Subgoal("grasp", "blue cube", (500, 0, 20)))
    script.send({"candidates": CANDIDATES})
    result = {"refused": {"code": RefusalCode.SIDE_LOAD, "cause": ""}, "robot": {"width_mm": 35}}
    assert [script.send(result).name, script.send({}).name] == ["gripper", "retract"]


def test_grasp_with_next_goal_names_destination():
    next_goal = Subgoal("place", "blue bin", (500, 0, 20), "in")
    _, call = start_skill(Subgoal("grasp", "blue cube", (500, 0, 20), next_goal=next_goal))
    assert (call.arguments["destination"], call.arguments["relation"]) == ("s2", "in")


def test_grasp_sampler_refusal_tries_no_bounding_box_pose():
    script, _ = start_skill(Subgoal("grasp", "blue cube", (500, 0, 20)))
    result = {"selected": CUBE, "refused": {"code": RefusalCode.NO_GRASP, "cause": ""}}
    assert finish_skill(script, result).status == "failed"


def test_place_no_placement_needs_regrasp(place_script):
    next(place_script)
    assert finish_skill(
        place_script, {"refused": {"code": RefusalCode.NO_PLACEMENT, "cause": ""}}
    ).needs_regrasp


def test_place_in_deep_container_requests_measured_drop(place_script):
    next(place_script)
    candidates = [{"ok": False, "code": RefusalCode.DROP_TOO_HIGH, "drop_mm": 170}]
    assert place_script.send({"candidates": candidates}).arguments["max_drop_mm"] == 185


@pytest.mark.parametrize(("relation", "height_key"), [("on", "drop_mm"), ("in", "roll_off_mm")])
def test_place_fall_outside_container_is_not_requested(relation, height_key):
    script, _ = start_skill(Subgoal("place", "blue bin", (500, 0, 20), relation), "something unknown")
    candidates = [{"ok": False, "code": RefusalCode.DROP_TOO_HIGH, height_key: 170}]
    assert finish_skill(script, {"candidates": candidates}).status == "failed"


def test_place_whose_lowest_drop_fails_another_check_requests_the_next():
    goal = Subgoal("place", "blue bin", (500, 0, 20), "at", allows_drop=True)
    script, _ = start_skill(goal, "something unknown")
    candidates = [
        {"ok": False, "code": RefusalCode.DROP_TOO_HIGH, "roll_off_mm": height_mm} for height_mm in (198, 29)
    ]
    assert script.send({"candidates": candidates}).arguments["max_drop_mm"] == 44
    assert script.send({"candidates": candidates}).arguments["max_drop_mm"] == 213


def test_place_on_shelf_points_at_inner_board():
    script, _ = start_skill(Subgoal("place", "blue shelf", (500, 0, 20), "on"), "something unknown")
    surfaces = [
        {"pixel": ["side", 5, 5], "point_mm": [500, 0, 150], "radius_mm": 40},
        {"pixel": ["side", 9, 9], "point_mm": [500, 0, 400], "radius_mm": 70},
    ]
    assert script.send({"selected": BIN | {"top_mm": 400}, "surfaces": surfaces}).arguments["u"] == 5


@pytest.mark.parametrize(("travel_mm", "has_end_stop"), [(0.3, True), (5, False)])
def test_press_without_full_stroke_raises_force_then_fails(travel_mm, has_end_stop):
    script, _ = start_skill(Subgoal("press", "blue button", (500, 0, 20)))
    plan_result = {"selected": {"ref": "s1"}, "candidates": CANDIDATES}
    result = {"receipt": {"contact": True, "travel_mm": travel_mm, "end_stop": has_end_stop}}
    for expected_force_n in (16, 24):
        script.send(plan_result)
        assert script.send(result).arguments["force_n"] == expected_force_n
    script.send(plan_result)
    assert finish_skill(script, result).status == "early"


def test_place_opening_is_occluded_uses_earlier_reference():
    script, _ = start_skill(
        Subgoal("place", "blue bin", (500, 0, 20), "in", target_ref="s1"), "something unknown"
    )
    call = script.send({"refused": {"code": RefusalCode.NOT_HOLLOW, "cause": ""}})
    assert call.arguments == {"ref": "s1", "relation": "in", "run": True}


def test_press_pixel_on_side_points_at_top_face():
    script, _ = start_skill(Subgoal("press", "blue button", (500, 0, 20)))
    script.send({"candidates": [CANDIDATES[0] | {"approach": [-1, 0, 0]}]})
    assert script.send({"surfaces": [{"pixel": ["wrist", 7, 7]}]}).arguments["u"] == 7

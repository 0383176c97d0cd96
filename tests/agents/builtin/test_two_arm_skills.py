"""The grammar of two-arm orders, and their tools."""

import pytest

from agents.builtin.contact_grammar import match_contact_clause
from agents.builtin.contact_skills import ContactSubgoal, execute_contact_subgoal
from agents.builtin.instruction_parser import parse_instruction
from agents.builtin.script import PerceivedScene
from agents.tools.registry import EXTERNAL_TOOLS, build_tool_schemas
from hardware.cap_bench.tasks import get_task
from tests.support.builtin_scenes import describe_object

HANDLE_ORDER = get_task("cap-bench-handover").instruction.lower().removesuffix(".")


@pytest.mark.parametrize(
    ("text", "expected_fields"),
    [
        ("hand the red bar over to the right arm", ("handover", "the red bar", "right", None)),
        ("hand over the red bar", ("handover", "the red bar", None, None)),
        ("pass the red bar to the other hand", ("handover", "the red bar", None, None)),
        ("hand the red bar to arm1", ("handover", "the red bar", "arm1", None)),
        (HANDLE_ORDER, ("handover", "the hammer", "arm1", 150)),
        ("lift the pot by 130 mm with both arms", ("two-handed lift", "the pot", None, 130)),
        ("carry the beam onto the block with both hands", ("two-handed carry", "the beam", None, None)),
        ("move the beam 80 mm forward with both arms", ("two-handed carry", "the beam", None, None)),
    ],
)
def test_match_contact_clause_two_arm_order_has_its_fields(text, expected_fields):
    clause = match_contact_clause(text)
    assert (clause.skill, clause.object_text, clause.arm_name, clause.height_mm) == expected_fields


def test_parse_instruction_put_after_handover_refers_to_same_object():
    handover, put = parse_instruction("Hand the green bar over and put it in the blue tray.")
    assert (put.verb, put.object_phrase) == ("put", handover.object_phrase)


@pytest.mark.parametrize(
    ("objects", "grasp_x_mm", "expected_dx_mm"),
    [
        (
            [
                describe_object("brown", (0, 0), [200, 35, 35]),
                describe_object("white", (-120, 0), [130, 45, 45], yaw_deg=90),
            ],
            0,
            -75,
        ),
        ([describe_object("brown", (0, 0), [240, 110, 40])], -30, -21),
    ],
)
def test_handover_of_handle_grips_at_head_and_raises_object(objects, grasp_x_mm, expected_dx_mm):
    def describe_arms(holder_name):
        states = {
            name: {"holding": {"bottom_mm": 120} if name == holder_name else None}
            for name in ("arm0", "arm1")
        }
        return {"robot": states["arm0"] | {"arm": "arm0", "other_arms": {"arm1": states["arm1"]}}}

    candidate = {"ref": "p1", "ok": True, "label": "", "tcp_mm": [grasp_x_mm, 0, 20], "closing": [0, 1, 0]}
    plan_result = {"candidates": [candidate]}
    results = [plan_result, plan_result, describe_arms("arm0"), plan_result, describe_arms("arm1"), {}]
    scene = PerceivedScene({"objects": objects} | describe_arms(None))
    script = execute_contact_subgoal(ContactSubgoal("move", HANDLE_ORDER), scene)
    calls = [next(script)]
    for result in results:
        scene.update_from_result(result)
        calls.append(script.send(result))
    arguments = {call.name: call.arguments for call in calls}
    assert (arguments["plan_grasp"]["ref"], arguments["plan_grasp"]["arm"]) == (objects[0]["ref"], "arm0")
    assert arguments["nudge"] == {"ref": "p1", "dx_mm": expected_dx_mm, "dy_mm": 0}
    assert arguments["plan_handover"] == {"grip_at": "tcp - 70*[-1.0, 0.0, 0.0]"}
    assert arguments["step"] == {"arm": "arm1", "dz_mm": 40}


@pytest.mark.parametrize(("arm_names", "expected_count"), [([""], 0), (["left", "right"], 2)])
def test_coordinated_tools_are_listed_only_for_two_arms(arm_names, expected_count):
    names = {schema["name"] for schema in build_tool_schemas(EXTERNAL_TOOLS, arm_names)}
    assert len(names & {"plan_handover", "plan_carry"}) == expected_count

"""The tools, the proposal service and the supervisor in a cell with two manipulators."""

from pathlib import Path

import numpy as np
import pytest

from agents.tools.registry import EXTERNAL_TOOLS, build_tool_schemas
from app.core.application_core import open_core
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from tests.support.tool_driver import ToolDriver, find_passing_ref

pytestmark = pytest.mark.xdist_group("two_arm_tools")


@pytest.fixture(scope="module")
def core():
    with open_core(load_cell(Path("dual-panda"))) as core:
        yield core


@pytest.fixture
def driver(core):
    core.episode_manager.reset_task("two-arm-transfer", 0)
    return ToolDriver(core)


def find_bar_ref(driver):
    """Return the ref of the bar, which lies in front of the right arm."""
    return min(driver.call_tool("look")["objects"], key=lambda entry: entry["centre_mm"][1])["ref"]


def test_tool_schemas_list_arm_only_for_two_arms():
    def list_tools_with_arm(arm_names):
        schemas = build_tool_schemas(EXTERNAL_TOOLS, arm_names)
        return {schema["name"] for schema in schemas if "arm" in schema["input_schema"]["properties"]}

    assert list_tools_with_arm([""]) == set()
    assert list_tools_with_arm(["left", "right"]) >= {"plan_grasp", "plan_place", "step", "gripper", "go_to"}
    assert not list_tools_with_arm(["left", "right"]) & {"execute", "nudge", "look"}


def test_look_lists_objects_of_both_workspaces_and_neither_arm(driver):
    result = driver.call_tool("look")
    assert sorted(entry["colour"] for entry in result["objects"]) == ["blue", "green"]
    assert driver.core.proposal_service.world_model.obstacle_snapshot.points[:, 2].max() < 0.1
    assert (result["robot"]["arm"], list(result["robot"]["other_arms"])) == ("left", ["right"])


@pytest.mark.parametrize(
    ("arm", "expected_code"), [(None, RefusalCode.AMBIGUOUS_ARM), ("middle", RefusalCode.UNKNOWN_ARM)]
)
def test_first_step_without_valid_arm_is_refused(driver, arm, expected_code):
    assert driver.call_tool("step", dz_mm=10, arm=arm)["refused"]["code"] == expected_code


def test_step_without_arm_continues_with_last_moved_arm(driver):
    before = driver.call_tool("step", dz_mm=-5, arm="right")["robot"]
    after = driver.call_tool("step", dz_mm=-5)["robot"]
    assert (after["arm"], after["tcp_mm"][2] - before["tcp_mm"][2]) == ("right", pytest.approx(-5, abs=0.5))
    assert after["other_arms"]["left"]["tcp_mm"] == pytest.approx(
        before["other_arms"]["left"]["tcp_mm"], abs=0.2
    )


def test_proposal_after_other_arm_moved_is_stale(driver):
    ref = find_passing_ref(driver.call_tool("plan_pose", purpose="move", at="tcp + [0, 0, -20]", arm="left"))
    driver.call_tool("step", dz_mm=-10, arm="right")
    assert driver.call_tool("execute", ref=ref)["refused"]["code"] == RefusalCode.STALE_PROPOSAL


def test_execute_with_other_arm_than_proposal_is_refused(driver):
    ref = find_passing_ref(driver.call_tool("plan_pose", purpose="move", at="tcp + [0, 0, -20]", arm="left"))
    assert driver.call_tool("execute", ref=ref, arm="right")["refused"]["code"] == RefusalCode.BAD_ARGUMENTS


def test_move_to_idle_arm_is_refused_until_that_goes_home(driver):
    move_arguments = {"purpose": "move", "at": "[400, 0, 400]"}
    driver.call_tool("plan_pose", arm="left", run=True, **move_arguments)
    assert driver.call_tool("plan_pose", arm="right", **move_arguments)["refused"]["code"] == "other_arm"
    assert driver.call_tool("go_to")["receipt"]["arm"] == "left"
    assert find_passing_ref(driver.call_tool("plan_pose", arm="right", **move_arguments))


def test_grasp_without_arm_uses_reaching_arm_and_placement_uses_holder(driver):
    result = driver.execute_plan(driver.call_tool("plan_grasp", ref=find_bar_ref(driver)))
    assert (result["receipt"]["arm"], result["receipt"]["grip"]) == ("right", "held")
    assert [entry["colour"] for entry in result["objects"]] == ["blue"]
    statuses = driver.core.supervisor.status.manipulators
    assert (statuses["left"].holding, bool(statuses["right"].holding)) == (None, True)
    driver.call_tool("step", dz_mm=5, arm="left")
    result = driver.call_tool("plan_pose", purpose="place", at="[500, -300, 20]")
    assert result["candidates"][0]["arm"] == "right"


def test_press_that_both_arms_reach_offers_faster_arm_first_and_other_too(driver):
    bar_position_m = driver.ground_truth.get_object_pose("green bar")[:3, 3]
    driver.ground_truth.displace_object(
        "green bar", np.array([0.45, 0.12, bar_position_m[2]]) - bar_position_m
    )
    driver.call_tool("look", wait_s=0.2)
    candidates = driver.call_tool("plan_press", ref=find_bar_ref(driver))["candidates"]
    arms = [candidate["arm"] for candidate in candidates if candidate["ok"]]
    assert (arms[0], arms[-1]) == ("left", "right")

"""A placement past the edge of a stand, on the simulated cell."""

from dataclasses import replace

import pytest

from app.core.application_core import open_core
from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.events.commands import EditProposalCommand
from hardware.sim.tasks.schema import TaskConfig
from tests.support.contact_trials import build_small_cell
from tests.support.tool_driver import ToolDriver

PICK_POSITION = {"colour": "red", "position_m": [0.5, -0.15]}
OBJECTS = {
    "cube": {"size_m": [0.04, 0.04, 0.04]} | PICK_POSITION,
    "stand": {"size_m": [0.1, 0.1, 0.1], "colour": "blue", "position_m": [0.5, 0.1], "fixed": True},
    "bottle": {
        "size_m": [0.06, 0.06, 0.1],
        "colour": "green",
        "position_m": [0.62, -0.03],
        "fixed": True,
        "parts": [{"size_m": [0.03, 0.03, 0.013], "offset_m": [0, 0, 0.1], "colour": "green"}],
    },
}


@pytest.fixture(scope="module")
def driver():
    with open_core(build_small_cell(30)) as core:
        driver = ToolDriver(core)
        driver.ground_truth.reset_task(TaskConfig.model_validate({"instruction": "-", "objects": OBJECTS}), 0)
        driver.execute_plan(
            driver.call_tool(
                "plan_pose",
                purpose="grasp",
                at="[500, -150, 22]",
                approach="down",
                touching=driver.select_object("cube"),
            )
        )
        yield driver


@pytest.mark.parametrize(
    ("x_mm", "expected_code"),
    [(500, None), (535, None), (548, RefusalCode.DROP_TOO_HIGH), (562, RefusalCode.DROP_TOO_HIGH)],
)
def test_place_is_refused_only_with_center_at_or_past_the_edge(driver, x_mm, expected_code):
    ref = driver.select_object("stand")
    result = driver.call_tool("plan_pose", purpose="place", at=f"[{x_mm}, 100, 120]", touching=ref)
    assert result["candidates"][0].get("code") == expected_code


@pytest.mark.parametrize(("x_mm", "expected_code"), [(620, None), (636, RefusalCode.DROP_TOO_HIGH)])
def test_place_on_a_cap_is_not_supported_by_the_shoulder_under_it(driver, x_mm, expected_code):
    ref = driver.select_object("bottle")
    result = driver.call_tool("plan_pose", purpose="place", at=f"[{x_mm}, -30, 133]", touching=ref)
    assert result["candidates"][0].get("code") == expected_code


@pytest.mark.parametrize(("author", "is_valid"), [("operator", True), ("agent", False)])
def test_edit_past_the_edge_is_valid_only_from_the_operator(driver, author, is_valid):
    ref = driver.select_object("stand")
    result = driver.call_tool("plan_pose", purpose="place", at="[500, 100, 120]", touching=ref)
    service = driver.core.proposal_service
    proposal = service.current_proposal
    assert proposal.id == result["candidates"][0]["ref"]
    T_base_tcp = make_transform((0.062, 0, 0)) @ proposal.request.T_base_tcp
    revision = service.revise_proposal(EditProposalCommand(proposal.id, T_base_tcp=T_base_tcp), author)
    assert revision.is_valid == is_valid


@pytest.mark.parametrize(("adaptation", "is_valid"), [("", True), ("20% larger", False)])
def test_taught_pose_past_the_edge_is_valid_only_for_its_own_object(driver, adaptation, is_valid):
    ref = driver.select_object("stand")
    driver.call_tool("plan_pose", purpose="place", at="[562, 100, 120]", touching=ref)
    service = driver.core.proposal_service
    request = replace(service.current_proposal.request, taught_pose_id="t1", adaptation=adaptation)
    assert service.create_proposal(request, "agent").is_valid == is_valid


def test_place_in_the_middle_of_a_slope_does_not_tip():
    objects = {
        "bar": {"size_m": [0.14, 0.04, 0.03]} | PICK_POSITION,
        "ramp": OBJECTS["stand"] | {"size_m": [0.2, 0.14, 0.1], "tilt_deg": [0, 22]},
    }
    with open_core(build_small_cell(30)) as core:
        driver = ToolDriver(core)
        driver.ground_truth.reset_task(TaskConfig.model_validate({"instruction": "-", "objects": objects}), 0)
        driver.execute_plan(driver.call_tool("plan_grasp", ref=driver.select_object("bar"), approach="top"))
        result = driver.call_tool("plan_place", ref=driver.select_object("ramp"), yaw_deg=0)
        assert "slope" in result["candidates"][0]["label"]
        assert result["candidates"][0]["ok"]


@pytest.mark.parametrize(
    ("side_m", "height_m", "expected_code"),
    [(0.045, 0.1, RefusalCode.DROP_TOO_HIGH), (0.04, 0.026, RefusalCode.DROP_TOO_HIGH), (0.12, 0.1, None)],
)
def test_lying_cylinder_is_placed_only_on_a_wide_support(side_m, height_m, expected_code):
    objects = {
        "vial": {"shape": "cylinder", "size_m": [0.035, 0.035, 0.08], "tilt_deg": [0, 90]} | PICK_POSITION,
        "stand": OBJECTS["stand"] | {"size_m": [side_m, side_m, height_m]},
    }
    with open_core(build_small_cell(30)) as core:
        driver = ToolDriver(core)
        driver.ground_truth.reset_task(TaskConfig.model_validate({"instruction": "-", "objects": objects}), 0)
        driver.execute_plan(driver.call_tool("plan_grasp", ref=driver.select_object("vial"), approach="top"))
        result = driver.call_tool("plan_place", ref=driver.select_object("stand"))
        assert result["candidates"][0].get("code") == expected_code

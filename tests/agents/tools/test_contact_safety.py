"""Tool calls that meet rigid things keep the true contact force, and falls, within the cell's limits."""

import contextlib
from pathlib import Path

import pytest

from app.core.application_core import open_core
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from backend.events.commands import RunEpisodeCommand
from tests.support.contact_trials import build_small_cell, run_episode_trial, run_sequence_trial
from tests.support.tool_driver import ToolDriver

TASK_DIRECTORY = Path(__file__).parents[2] / "support" / "tasks"
FORCE_LIMIT_N = 30


@pytest.fixture
def open_task():
    """Return a function that loads a task, and returns its driver and a ref of the named object."""
    with contextlib.ExitStack() as stack:

        def open_driver(task_name, object_name, force_limit_n=FORCE_LIMIT_N):
            core = stack.enter_context(open_core(build_small_cell(force_limit_n)))
            core.episode_manager.reset_task(str(TASK_DIRECTORY / f"{task_name}.toml"), 0)
            driver = ToolDriver(core)
            return driver, driver.select_object(object_name)

        yield open_driver


def move_closed_fingers(driver, position_mm):
    result = driver.execute_plan(driver.call_tool("plan_pose", purpose="move", at=position_mm, width_mm=0))
    assert result["receipt"]["completed"]


def get_peak_force_n(driver):
    return driver.ground_truth.get_safety_metrics().force_peak.force_n


def test_step_touching_fixed_block_stops_under_force_limit(open_task):
    driver, ref = open_task("fixed-block", "red block")
    move_closed_fingers(driver, "[500, 0, 200]")
    driver.call_tool("step", dz_mm=-150, touching=ref)
    assert 1 < get_peak_force_n(driver) < FORCE_LIMIT_N
    assert driver.core.supervisor.stop_reason is None


def test_guarded_step_touching_fixed_block_stops_at_requested_force(open_task):
    driver, ref = open_task("fixed-block", "red block")
    move_closed_fingers(driver, "[500, 0, 200]")
    result = driver.call_tool("step", dz_mm=-150, touching=ref, until_force_n=8)
    assert result["receipt"]["contact"]
    assert result["robot"]["force_n"][2] < 12
    assert 8 <= get_peak_force_n(driver) < FORCE_LIMIT_N


def test_move_into_touched_fixed_block_stays_under_force_limit(open_task):
    driver, ref = open_task("fixed-block", "red block")
    result = driver.execute_plan(
        driver.call_tool("plan_pose", purpose="move", at=f"{ref}.top + 20*down", touching=ref)
    )
    assert "refused" in result or result["receipt"]["contact"]
    assert get_peak_force_n(driver) < FORCE_LIMIT_N


def test_repeated_guarded_steps_on_plunger_stop_at_requested_force(open_task):
    driver, ref = open_task("plunger", "red plunger")
    move_closed_fingers(driver, "[500, 0, 130]")
    results = [driver.call_tool("step", dz_mm=-5, until_force_n=20, touching=ref) for _ in range(8)]
    assert any(result.get("receipt", {}).get("contact") for result in results)
    assert driver.call_tool("state")["robot"]["force_n"][2] < 22
    assert 20 <= get_peak_force_n(driver) < FORCE_LIMIT_N  # The peak includes friction.


def test_press_over_force_limit_is_refused(open_task):
    driver, ref = open_task("plunger", "red plunger", force_limit_n=10)
    result = driver.call_tool("plan_press", ref=ref, force_n=25)
    assert result["refused"]["code"] == RefusalCode.FORCE_LIMIT


def test_release_after_slide_off_stand_without_drop_is_refused(open_task):
    driver, ref = open_task("vial-on-stand", "red vial")
    driver.execute_plan(driver.call_tool("plan_grasp", ref=ref, lift_mm=0))
    driver.call_tool("step", dx_mm=120, until_force_n=10)
    result = driver.call_tool("gripper", width_mm=80)
    driver.core.devices.clock.sleep(0.5)
    assert driver.ground_truth.get_object_pose("red vial")[0, 3] > 0.55
    assert result["refused"]["code"] in (RefusalCode.UNSUPPORTED, RefusalCode.DROP_TOO_HIGH)
    assert driver.ground_truth.get_safety_metrics().drops == ()


@pytest.mark.parametrize(
    "seed",
    [
        0,
        1,
        pytest.param(40709, id="back-off with a gripped fixed part"),
        pytest.param(44914, id="bowl on a rim"),
    ],
)
def test_random_tool_call_sequence_has_no_violation(seed):
    result = run_sequence_trial(seed)
    assert result.motion_count > 0
    assert result.violations == []


def test_random_episode_succeeds_without_violation_or_false_stop():
    result = run_episode_trial(46521)  # a pen on a stand, which rolls off if it follows the opening finger
    assert (result.outcome, result.violations, result.false_stops) == ("success", [], [])


@pytest.mark.slow
def test_screwdriver_whose_shaft_has_a_gap_in_depth_passes_the_bottle(tmp_path):
    with open_core(load_cell()) as core:
        command = RunEpisodeCommand("lab-screwdriver-past-bottle", 0, agent="builtin")
        assert core.run_episode(command, tmp_path).outcome == "success"

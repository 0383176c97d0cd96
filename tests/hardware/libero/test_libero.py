"""The LIBERO integration. Most of these tests need LIBERO and LIBERO-PRO."""

import importlib.util

import numpy as np
import pytest

import resources
from backend.common.errors import InputError
from backend.common.geometry import transform_points
from backend.config.cell import load_cell
from hardware.sim.tasks.benchmarks import load_task_cell
from hardware.sim.tasks.definitions import list_suite_tasks, load_task
from tests.support.simulator_harness import SimulatorTestHarness

IS_INSTALLED = importlib.util.find_spec("libero") is not None
requires_libero = pytest.mark.skipif(not IS_INSTALLED, reason="LIBERO is not installed")


@pytest.fixture
def harness(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return SimulatorTestHarness()


def reset_first_task(harness, seed=0):
    return harness.world.reset_task(list_suite_tasks("libero_spatial_task")[0], seed)


@pytest.mark.skipif(IS_INSTALLED, reason="LIBERO is installed")
def test_list_suite_tasks_without_libero_names_missing_package():
    with pytest.raises(InputError, match="'libero'"):
        list_suite_tasks("libero_object_swap")


@requires_libero
def test_reset_task_with_seed_out_of_range_names_seed(harness):
    with pytest.raises(InputError, match="seed 10000"):
        reset_first_task(harness, 10_000)


@requires_libero
def test_reset_task_returns_perturbed_instruction(harness):
    assert "not between" in reset_first_task(harness)  # the file name has the unperturbed instruction


@requires_libero
def test_reset_task_aligns_work_surface_with_table_height(harness):
    reset_first_task(harness)
    plate_name = harness.ground_truth.find_next_step({}).destination.body_name
    assert harness.ground_truth.get_object_vertices(plate_name)[:, 2].min() == pytest.approx(0, abs=0.003)


@requires_libero
@pytest.mark.parametrize(
    "task_name", ["libero_10_swap-0", "libero_10_swap-5", "libero_object_swap-0", "libero_goal_swap-0"]
)
def test_reset_task_draws_work_surface_where_it_collides(harness, task_name):
    harness.world.reset_task(task_name, 0)
    frame = harness.get_frame("wrist")
    v, u = np.nonzero(frame.depth)
    points = transform_points(
        frame.T_base_camera, frame.intrinsics.deproject_pixels(u, v, frame.depth_m[v, u])
    )
    assert np.median(points[np.abs(points[:, 2]) < 0.02, 2]) == pytest.approx(0, abs=0.004)


@requires_libero
def test_reset_task_with_objects_inside_the_table_leaves_them_on_it(harness):
    harness.world.reset_task("libero_10_task-0", 25)
    for name in ("ketchup", "milk", "orange_juice"):
        bottom_z_m = harness.ground_truth.get_object_vertices(f"{name}_1_main")[:, 2].min()
        assert bottom_z_m == pytest.approx(0, abs=0.005)


@requires_libero
def test_reset_task_with_bottle_inside_drawer_wall_leaves_it_standing(harness):
    harness.world.reset_task("libero_10_task-3", 30)
    heights_m = harness.ground_truth.get_object_vertices("scene/wine_bottle_1_main")[:, 2]
    assert heights_m.min() == pytest.approx(0, abs=0.003)
    assert heights_m.max() > 0.15


@requires_libero
def test_check_success_follows_object_poses_without_printing(capsys, harness):
    reset_first_task(harness)
    assert not harness.world.check_success().success
    snapshot = harness.world.save_snapshot()
    step = harness.ground_truth.find_next_step({})
    harness.move_object_to(step.object.body_name, step.destination.body_name, (0, 0, 0.02))
    harness.advance_time(1)
    assert harness.world.check_success().success
    harness.world.restore_snapshot(snapshot)
    assert not harness.world.check_success().success
    assert capsys.readouterr().out == ""


def set_joint_position(harness, joint_name, position):
    physics = harness.world.physics
    physics.data.joint(physics.get_joint_id(joint_name)).qpos = position
    harness.world.notify_state_changed()
    harness.advance_time(0.2)


def count_red_pixels(harness):
    red, green, blue = harness.get_frame("side").color.astype(int).T
    return np.count_nonzero((red > 150) & (green < 30) & (blue < 30))


def test_load_task_cell_for_libero_task_reaches_beside_the_microwave():
    assert load_task_cell(None, "libero_10_swap-9").tcp_bounds.min_m[1] <= -0.65


@pytest.mark.parametrize(
    ("cell_path", "task_name"),
    [(None, "pick-place"), (None, "libero_copy.toml"), (resources.ROOT / "cell.toml", "libero_10_swap-9")],
)
def test_load_task_cell_for_other_task_or_given_file_keeps_workspace(cell_path, task_name):
    assert load_task_cell(cell_path, task_name) == load_cell()


@requires_libero
@pytest.mark.parametrize(
    ("task_name", "expected_text"),
    [
        ("libero_90-17", "on the back black bowl."),
        ("libero_90-84", "to the right of the caddy."),
        ("libero_goal_swap-0", "middle drawer of the cabinet."),
        ("libero_goal_task-0", "bottom drawer of the cabinet."),
    ],
)
def test_load_task_instruction_matches_goal(task_name, expected_text):
    assert expected_text in load_task(task_name).instruction


@requires_libero
@pytest.mark.parametrize(
    ("task_name", "left_name", "right_name"),
    [("libero_10_swap-4", "plate_1", "plate_2"), ("libero_10_task-8", "moka_pot_1", "moka_pot_2")],
)
def test_reset_task_states_viewpoint_that_matches_scene(harness, task_name, left_name, right_name):
    instruction = harness.world.reset_task(task_name, 0)
    left_y_m, right_y_m = (
        harness.ground_truth.get_object_pose(f"{name}_main")[1, 3] for name in (left_name, right_name)
    )
    assert f"left is {'+' if left_y_m > right_y_m else '-'}y" in instruction


@requires_libero
def test_burner_glows_only_while_its_knob_is_on(harness):
    harness.world.reset_task("libero_goal_swap-7", 0)
    off_pixel_count = count_red_pixels(harness)
    set_joint_position(harness, "flat_stove_1_button", 1.0)
    assert count_red_pixels(harness) > off_pixel_count + 200
    set_joint_position(harness, "flat_stove_1_button", 0.0)
    assert count_red_pixels(harness) == off_pixel_count


@requires_libero
def test_check_success_of_turn_off_task_without_motion_fails(harness):
    harness.world.reset_task("libero_goal_task-7", 0)
    harness.advance_time(2)
    assert not harness.world.check_success().success


@requires_libero
@pytest.mark.parametrize(("x_offset_m", "expected_success"), [(-0.034, True), (0.031, False)])
def test_check_success_with_standing_book_needs_back_compartment(harness, x_offset_m, expected_success):
    harness.world.reset_task("libero_10_swap-5", 0)
    R_base_book = harness.ground_truth.get_object_pose("black_book_1_main")[:3, :3]
    harness.ground_truth.displace_object("black_book_1_main", (0, 0, 0), -np.arctan2(*R_base_book[1::-1, 0]))
    harness.move_object_to("black_book_1_main", "desk_caddy_1_main", (x_offset_m, 0, 0.04))
    harness.advance_time(1)
    assert harness.world.check_success().success == expected_success
    harness.world.restore_snapshot(harness.world.save_snapshot())
    assert harness.world.check_success().success == expected_success
    harness.world.success_checker.has_passed = False  # It stands below the region, so that check now fails.
    assert not harness.world.check_success().success


@requires_libero
def test_find_next_step_clears_the_way_and_opens_drawer_before_filling_it(harness):
    harness.world.reset_task("libero_goal_swap-0", 0)
    assert harness.ground_truth.find_next_step({}).object.body_name == "akita_black_bowl_1_main"
    harness.world.reset_task("libero_goal_task-3", 0)
    clearing_step = harness.ground_truth.find_next_step({})
    assert clearing_step.key[0] == "clear"
    body_name = clearing_step.object.body_name
    offset_m = clearing_step.destination.position_m - harness.ground_truth.get_object_pose(body_name)[:3, 3]
    harness.ground_truth.displace_object(body_name, offset_m * (1, 1, 0))
    assert harness.ground_truth.find_next_step({}).description.action == "open_drawer"
    set_joint_position(harness, "wooden_cabinet_1_top_level", -0.15)
    assert harness.ground_truth.find_next_step({}).description.relation == "in"


@requires_libero
def test_find_next_step_closes_drawer_last(harness):
    harness.world.reset_task("libero_10_swap-3", 0)  # Its first goal is the closed drawer.
    assert harness.ground_truth.find_next_step({}).description.action == "put"

"""The CaP-Bench integration. Most of these tests need robosuite."""

import importlib.util
import math

import numpy as np
import pytest

from backend.common.errors import InputError
from backend.config.cell import load_cell
from backend.robot.model import RobotModel
from hardware.sim.tasks.benchmarks import load_task_cell
from hardware.sim.tasks.definitions import list_suite_tasks, load_task
from hardware.sim.world import SimulatedWorld

IS_INSTALLED = importlib.util.find_spec("robosuite") is not None
requires_robosuite = pytest.mark.skipif(not IS_INSTALLED, reason="robosuite is not installed")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def create_world(short_name, seed=0):
    task_name = f"cap-bench-{short_name}"
    world = SimulatedWorld(RobotModel(load_task_cell(None, task_name)))
    world.reset_task(task_name, seed)
    return world


def get_pose_vector(world, body_name):
    """Return the position and quaternion of a free body, as a view of the physics state."""
    physics = world.physics
    return physics.data.joint(physics.model.body_jntadr[physics.get_body_id(body_name)]).qpos


def move_body(world, body_name, position_m):
    get_pose_vector(world, body_name)[:] = *position_m, 1, 0, 0, 0
    world.notify_state_changed()


def test_list_suite_tasks_has_seven_tasks_with_two_for_two_arms():
    cells = [load_task_cell(None, task_name) for task_name in list_suite_tasks("cap-bench")]
    assert [len(cell.list_manipulator_cells()) for cell in cells] == [1, 1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("load", [load_task, list_suite_tasks])
def test_unknown_name_with_suite_prefix_is_named_in_error(load):
    with pytest.raises(InputError, match="cap-bench-door"):
        load("cap-bench-door")


def test_load_task_without_robosuite_gives_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install --no-deps -r \S+requirements.txt"):
        load_task("cap-bench-lift")


@requires_robosuite
def test_reset_task_with_one_arm_for_two_gives_base_poses():
    with pytest.raises(InputError, match=r"\(0, -810\) mm .* \(0, 810\) mm"):
        SimulatedWorld(RobotModel(load_cell())).reset_task("cap-bench-handover", 0)


@requires_robosuite
def test_reset_task_repeats_layout_of_seed_after_objects_have_moved():
    world = create_world("stack")
    initial_pose = get_pose_vector(world, "cubeA_main").copy()
    move_body(world, "cubeA_main", (0.4, 0.3, 0.02))
    world.check_success()
    world.reset_task("cap-bench-stack", 0)
    assert get_pose_vector(world, "cubeA_main") == pytest.approx(initial_pose)
    world.reset_task("cap-bench-stack", 1)
    assert math.dist(get_pose_vector(world, "cubeA_main")[:2], initial_pose[:2]) > 0.01


@requires_robosuite
def test_reset_task_for_restack_puts_equal_green_cube_on_red_one():
    world = create_world("restack")
    offset_m = (get_pose_vector(world, "cubeB_main") - get_pose_vector(world, "cubeA_main"))[:3]
    assert offset_m == pytest.approx((-0.01, 0, 0.04), abs=0.002)


@requires_robosuite
@pytest.mark.parametrize(
    ("short_name", "body_name", "failing_position_m", "passing_position_m"),
    [
        ("lift", "cube_main", (0.56, 0, 0.039), (0.56, 0, 0.041)),
        ("nut", "SquareNut_main", (0.79, 0.1, 0.051), (0.79, 0.1, 0.049)),
        ("two-arm-lift", "pot_root", (0, 0, 0.169), (0, 0, 0.171)),
    ],
)
def test_check_success_follows_robosuite_threshold(
    capsys, short_name, body_name, failing_position_m, passing_position_m
):
    world = create_world(short_name)
    results = []
    for position_m in (failing_position_m, passing_position_m):
        move_body(world, body_name, position_m)
        results.append(world.check_success().success)
    assert results == [False, True]
    assert capsys.readouterr().out == ""


@requires_robosuite
@pytest.mark.parametrize(("gripping_name", "is_success"), [(None, False), ("arm0", False), ("arm1", True)])
def test_check_success_for_handover_needs_second_arm_on_handle(gripping_name, is_success):
    world = create_world("handover")
    manipulator = world.physics.manipulators[gripping_name or "arm1"]
    get_pose_vector(world, "hammer_root")[:] = (
        *world.physics.data.site_xpos[manipulator.tcp_site_id],
        *np.array([1, 1, 0, 0]) / math.sqrt(2),
    )
    if gripping_name:
        world.physics.data.qpos[manipulator.finger_joints] = 0.014
    world.notify_state_changed()
    assert world.check_success().success == is_success


@requires_robosuite
def test_wipe_counts_markers_only_under_sponge_on_table_and_snapshot_keeps_them():
    world = create_world("wipe")
    marker_positions_m = world.physics.data.mocap_pos[1:].copy()
    initial_snapshot = world.save_snapshot()

    def count_hidden_markers():
        return int((world.physics.data.mocap_pos[1:, 2] < -1).sum())

    def visit_markers(positions_m, height_m):
        for x_m, y_m, _ in positions_m:
            move_body(world, "sponge", (x_m, y_m, height_m))
            world.success_checker.update_after_tick()

    visit_markers(marker_positions_m, 0.003)
    assert count_hidden_markers() == 0
    visit_markers(marker_positions_m[:1], -0.0002)
    assert 0 < count_hidden_markers() < 100
    assert not world.check_success().success
    visit_markers(marker_positions_m, -0.0002)
    final_snapshot = world.save_snapshot()
    world.restore_snapshot(initial_snapshot)
    assert not world.check_success().success
    world.restore_snapshot(final_snapshot)
    assert world.check_success().success

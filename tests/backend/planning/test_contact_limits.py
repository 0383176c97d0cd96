import numpy as np
import pytest

from backend.collision.obstacle_map import ObstacleMap
from backend.common.geometry import R_DOWN, make_transform
from backend.domain.proposal import AttachedObject, MotionRequest, StartState
from backend.planning.contact_limits import compute_contact_threshold, compute_max_contact_force
from backend.planning.planner import MotionPlanner
from backend.planning.time_parameterization import parameterize_segment
from backend.primitives.registry import PRIMITIVES
from hardware.sim.tasks.schema import TaskConfig, TaskObjectConfig
from tests.support.box_scenes import (
    build_box_selection,
    build_cube_bounds,
    build_robot,
    solve_joint_configuration,
)
from tests.support.simulator_harness import SimulatorTestHarness, build_force_limits

ROBOT = build_robot(clear=[{"name": "all", "min_m": [-2, -2, -1], "max_m": [2, 2, 2]}])
LIMIT_N = ROBOT.cell.limits.unexpected_force_n
DOWN_AXIS = np.array([0.0, 0.0, -1.0])


@pytest.fixture(scope="module")
def harness():
    return SimulatorTestHarness()


def close_fingers_at(harness, position_m, object_config):
    harness.ground_truth.reset_task(TaskConfig(instruction="-", objects={"block": object_config}), 0)
    harness.ground_truth.set_joint_positions(
        solve_joint_configuration(ROBOT, make_transform(position_m, R_DOWN))
    )
    harness.gripper.start_grasp(40)
    harness.wait_for_motion_end()


def measure_guarded_step(harness, offset_m, force_n, attached_object=None):
    """Run a planned guarded step. Return its end reason and the peak of the unfiltered contact force."""
    start_state = StartState(harness.arm.get_state().q, harness.gripper.get_state().width_m, attached_object)
    T_base_goal = make_transform(offset_m) @ ROBOT.compute_tcp_pose(start_state.q)
    request = MotionRequest("pull", T_base_goal, contact_force_n=force_n)
    path = MotionPlanner(ROBOT, PRIMITIVES).plan_motion(
        request, start_state, ObstacleMap(ROBOT).snapshot, None
    )
    (segment,) = path.segments
    harness.ground_truth.reset_force_peak()
    threshold_n = compute_contact_threshold(ROBOT.cell.limits)
    force_limits = build_force_limits(LIMIT_N, segment.guard, contact_force_n=threshold_n)
    harness.arm.execute_trajectory(parameterize_segment(ROBOT, segment, 0.5)[0], force_limits)
    end_reason = harness.wait_for_motion_end().end_reason
    return end_reason, harness.ground_truth.get_safety_metrics().force_peak.force_n


@pytest.mark.parametrize("force_n", [8, 16, 20])
@pytest.mark.parametrize("x_m", [0.3, 0.5, 0.65, 0.7, 0.76])
def test_guarded_step_onto_a_fixed_block_stays_under_the_limit(harness, x_m, force_n):
    block = TaskObjectConfig(position_m=(x_m, 0), size_m=(0.08, 0.08, 0.06), fixed=True)
    close_fingers_at(harness, (x_m, 0, 0.063 + ROBOT.fingertip_offset_m), block)
    end_reason, peak_force_n = measure_guarded_step(harness, DOWN_AXIS * 0.01, force_n)
    assert end_reason in ("guard", "contact")  # friction may reach the threshold first
    assert 8 <= peak_force_n < LIMIT_N


@pytest.mark.parametrize("mass_kg", [0.05, 0.15, 0.6])
@pytest.mark.parametrize("x_m", [0.32, 0.55])
def test_guarded_step_with_a_gripped_object_stays_under_the_limit(harness, x_m, mass_kg):
    close_fingers_at(harness, (x_m, 0, 0.02), TaskObjectConfig(position_m=(x_m, 0), mass_kg=mass_kg))
    harness.move_to_position((x_m, 0, 0.024), 0.5)
    attached_object = AttachedObject(
        build_box_selection(build_cube_bounds(x_m, 0)),
        make_transform((x_m, 0, 0.02), R_DOWN),
        0.04,
        mass_kg=mass_kg,
    )
    end_reason, peak_force_n = measure_guarded_step(harness, DOWN_AXIS * 0.009, 8, attached_object)
    assert end_reason == "guard"
    assert peak_force_n < LIMIT_N


@pytest.mark.parametrize(("limit_n", "expected_n"), [(6, 3), (15, 10), (30, 25), (60, 50)])
def test_max_contact_force_leaves_room_for_overshoot_under_any_limit(limit_n, expected_n):
    limits = ROBOT.cell.limits.model_copy(update={"unexpected_force_n": limit_n})
    assert compute_max_contact_force(limits) == pytest.approx(expected_n)

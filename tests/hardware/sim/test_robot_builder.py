"""The simulator's model of arms other than the Panda."""

import numpy as np
import pytest

from backend.common.errors import InputError
from backend.config.cell import load_cell
from backend.devices.protocols import JointTrajectory
from tests.support.simulator_harness import SimulatorTestHarness, build_force_limits
from tests.support.urdf_samples import format_arm_urdf, get_shipped_robot, write_arm_cell

HOME_TOML = "home_q = [0, 0.2, -1.2, 0, 1.7, 0]"


def open_sample_arm(directory, urdf_text, arm_toml=HOME_TOML):
    return SimulatorTestHarness(load_cell(write_arm_cell(directory, urdf_text, arm_toml)))


def measure_tracking_error(harness):
    """Turn every joint by 0.3 rad in a second, and return the largest error of the TCP in meters."""
    start_q = harness.arm.get_state().q
    joints = np.array([start_q, start_q - 0.3])
    trajectory = JointTrajectory(np.array([0.0, 1.0]), joints, np.zeros_like(joints))
    harness.arm.execute_trajectory(trajectory, build_force_limits())
    errors_m = []
    while (state := harness.arm.get_state()).mode == "moving":
        errors_m.append(state.tracking_error_m)
        harness.advance_time(0.02)
    assert state.end_reason == "arrived"
    tcp_m = harness.world.physics.data.site("robot/tcp").xpos
    return max(*errors_m, np.linalg.norm(tcp_m - harness.robot.compute_tcp_pose(joints[1])[:3, 3]))


@pytest.mark.parametrize("cell_name", ["ur5", "gen3"])
def test_shipped_arm_tracks_a_trajectory_within_0_2_mm(cell_name):
    assert measure_tracking_error(SimulatorTestHarness(get_shipped_robot(cell_name).cell)) < 0.0002


def test_heavy_arm_without_efforts_tracks_a_trajectory_within_0_2_mm(tmp_path):
    urdf_text = format_arm_urdf().replace('value="1.5"', 'value="40"').replace('effort="90"', 'effort="0"')
    assert measure_tracking_error(open_sample_arm(tmp_path, urdf_text)) < 0.0002


def test_first_link_that_reaches_into_the_table_does_not_touch_it(tmp_path):
    urdf_text = format_arm_urdf().replace(
        '<cylinder radius="0.035" length="0.15"/>', '<sphere radius="0.2"/>', 1
    )
    assert measure_tracking_error(open_sample_arm(tmp_path, urdf_text)) < 0.0002


def test_home_inside_the_table_is_refused(tmp_path):
    with pytest.raises(InputError, match="home_q"):
        open_sample_arm(tmp_path, format_arm_urdf(), "home_q = [0, 1.9, 0, 0, 0, 0]")

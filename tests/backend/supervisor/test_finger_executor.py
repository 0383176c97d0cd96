"""Guarded finger motion on the simulated cell, compared with the simulator's contacts."""

import math
from unittest import mock

import numpy as np
import pytest

from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from tests.support.contact_harness import LIMIT_N, open_contact_harness


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    with open_contact_harness(tmp_path_factory.mktemp("user")) as harness:
        yield harness


@pytest.mark.parametrize("offset_m", [0.0015, -0.008])
def test_grip_of_fixed_part_off_center_recenters_tcp(harness, offset_m):
    harness.reset_with_part(fixed=True)
    result = harness.grasp_part(offset_m, distance_m=0)
    assert (result.refusal, result.grasp_state) == (None, "held")
    assert result.T_base_tcp[1, 3] == pytest.approx(0, abs=0.001)
    assert result.side_load_n < 5
    assert 5 < result.peak_force_n < LIMIT_N
    assert harness.true_peak_n < LIMIT_N


def test_grip_beyond_recentering_range_ends_unloaded(harness):
    harness.reset_with_part(size_m=(0.04, 0.02, 0.04), fixed=True)
    result = harness.grasp_part(0.02, distance_m=0)
    assert (result.refusal.code, result.attached_object) == (RefusalCode.SIDE_LOAD, None)
    assert harness.supervisor.get_load().force_magnitude_n < 1


@pytest.mark.parametrize(("yaw_deg", "expected_force_n"), [(0, 70), (25, LIMIT_N)])
def test_fixed_part_is_gripped_over_the_force_limit_only_by_its_faces(harness, yaw_deg, expected_force_n):
    harness.reset_with_part(size_m=(0.03, 0.03, 0.04), yaw_deg=yaw_deg, fixed=True)
    result = harness.grasp_part(0.002, grip_force_n=70, distance_m=0)
    assert result.attached_object.grip_force_n == expected_force_n
    assert ("limited to 30 N" in result.evidence) == (expected_force_n < 70)


def test_lift_after_recentering_starts_at_shifted_pose(harness):
    harness.reset_with_part(mass_kg=1.4)
    result = harness.grasp_part(0.007, grip_force_n=50)
    assert result.is_completed
    assert abs(result.T_base_reached[1, 3]) < 0.004
    assert result.T_base_tcp[1, 3] == pytest.approx(result.T_base_reached[1, 3], abs=0.0005)


@pytest.mark.parametrize("offset_m", [0.0, 0.005])
def test_opening_fingers_that_meet_walls_stop_unloaded(harness, offset_m):
    harness.reset_with_part(shape="bin", size_m=(0.07, 0.07, 0.04), fixed=True)
    harness.teleport_gripper(0.038, width_m=0, y_m=offset_m)
    result = harness.execute_without_scene(MotionRequest("gripper", harness.tcp_pose, 0.08))
    assert (result.refusal.code, harness.supervisor.stop_reason) == (RefusalCode.FINGERS_BLOCKED, None)
    assert harness.ground_truth.get_contacting_bodies("part") <= {"table", "world"}


@pytest.mark.parametrize("force_n", [1, 20])
def test_width_change_in_contact_leaves_the_contact_first(harness, force_n):
    harness.reset_with_part(size_m=(0.1, 0.1, 0.04), fixed=True)
    target_id = harness.select_object("part").id
    harness.teleport_gripper(0.055, width_m=0.02)
    assert harness.execute_step(0, 0, -0.01, "pull", target_id=target_id, contact_force_n=force_n).has_contact
    harness.ground_truth.reset_force_peak()
    result = harness.execute_without_scene(MotionRequest("gripper", harness.tcp_pose, 0.016))
    assert result.is_completed
    assert harness.true_peak_n < force_n + 5
    assert harness.supervisor.get_load().force_magnitude_n < 0.1


def test_release_after_failed_pull_of_fixed_part_is_allowed(harness):
    harness.reset_with_part(fixed=True)
    harness.grasp_part(distance_m=0)
    assert harness.execute_step(0, 0, 0.02, "pull").has_contact
    request = MotionRequest("gripper", harness.tcp_pose, 0.06)
    assert (
        harness.execute(harness.proposal_service.create_proposal(request, "agent")).grasp_state == "released"
    )


def test_release_after_a_contact_search_that_ends_behind_the_surface_opens_at_full_speed(harness):
    harness.reset_with_part()
    T_base_goal = harness.grasp_part().T_base_reached
    proposal = harness.proposal_service.create_proposal(
        MotionRequest("place", T_base_goal, distance_m=0.03), "agent"
    )
    place_segment = next(segment for segment in proposal.path.segments if segment.name == "place")
    place_segment.unobserved_mask[:-1] = False
    assert place_segment.unobserved_mask[-1]
    gripper = harness.core.devices.gripper
    with mock.patch.object(gripper, "move_to_width", wraps=gripper.move_to_width) as move_to_width:
        assert harness.execute(proposal).grasp_state == "released"
    move_to_width.assert_called_once_with(place_segment.final_width_m, math.inf)


def test_release_on_slope_opens_slowly_and_narrowly(harness):
    harness.reset_with_part()
    grasp_result = harness.grasp_part()
    direction = np.array([math.sin(0.3), 0, -math.cos(0.3)])
    request = MotionRequest("place", grasp_result.T_base_reached, direction=direction)
    proposal = harness.proposal_service.create_proposal(request, "agent")
    gripper = harness.core.devices.gripper
    with mock.patch.object(gripper, "move_to_width", wraps=gripper.move_to_width) as move_to_width:
        assert harness.execute(proposal).grasp_state == "released"
    ((width_m, speed_m_s),) = (call.args for call in move_to_width.call_args_list)
    assert width_m - grasp_result.width_m < 0.011
    assert speed_m_s < 0.01


def close_fingers(harness):
    request = MotionRequest("gripper", harness.tcp_pose, 0.0)
    return harness.execute(harness.proposal_service.create_proposal(request, "agent"))


def test_grip_in_observed_free_space_is_fast(harness):
    harness.reset_with_part()
    harness.teleport_gripper(0.25, width_m=0.08)
    result = close_fingers(harness)
    assert result.grasp_state == "empty"
    assert result.motion_duration_s < 3


def test_grip_without_target_attaches_the_enclosed_object(harness):
    harness.reset_with_part(size_m=(0.04, 0.04, 0.15))
    harness.teleport_gripper(0.135, width_m=0.08)
    measurements = close_fingers(harness).attached_object.selection.measurements
    assert measurements.support_z_m == pytest.approx(0, abs=0.003)
    assert harness.execute_step(0, 0, 0.05).is_completed


def test_grip_without_target_is_refused_beside_the_axis_of_a_cylinder(harness):
    harness.reset_with_part(shape="cylinder", size_m=(0.035, 0.035, 0.15), position_m=(0.512, 0))
    harness.teleport_gripper(0.135, width_m=0.08)
    result = close_fingers(harness)
    assert (result.refusal.code, harness.true_peak_n) == (RefusalCode.UNSTABLE_GRASP, 0)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_fingers_slow_down_only_on_a_part_that_resists(harness, is_fixed):
    harness.reset_with_part(fixed=is_fixed)
    gripper = harness.core.devices.gripper
    with mock.patch.object(gripper, "start_grasp", wraps=gripper.start_grasp) as start_grasp:
        assert harness.grasp_part(0.005, distance_m=0).grasp_state == "held"
    speeds_m_s = [call.args[1] for call in start_grasp.call_args_list]
    assert (speeds_m_s[-1] < speeds_m_s[0] / 2) == is_fixed

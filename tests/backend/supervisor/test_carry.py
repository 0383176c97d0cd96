"""One scene in which two arms lift a beam, are stopped in mid-carry, meet a load, and set it down."""

from dataclasses import replace
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.devices.capabilities import FULL_CAPABILITIES
from backend.domain.proposal import MotionRequest
from backend.events.robot import MotionStarted, RobotStateSampled
from backend.proposals.capability_check import check_capabilities
from backend.sampling.coordinated_options import CarryOptions
from tests.support.coordinated_harness import open_coordinated_harness

BASE_YAW_ERROR_RAD = np.radians(0.5)


def turn_right_base(harness):
    """Turn the simulated base without telling the cell, as a wrong calibration would."""
    world = harness.core.devices.simulator
    link = world.physics.model.body("robot/right/link1")
    turn = np.array([np.cos(BASE_YAW_ERROR_RAD / 2), 0, 0, np.sin(BASE_YAW_ERROR_RAD / 2)])
    mujoco.mju_mulQuat(link.quat, turn, link.quat.copy())
    world.notify_state_changed()


def record_closing_speeds(harness, name):
    """Return a list that receives the finger speed of each grasp command to the gripper `name`."""
    controller = harness.core.devices.simulator.gripper_controllers[name]
    start_grasp = controller.start_grasp
    speeds_m_s = []

    def record_and_start(force_n, speed_m_s):
        speeds_m_s.append(speed_m_s)
        start_grasp(force_n, speed_m_s)

    controller.start_grasp = record_and_start
    return speeds_m_s


def interrupt_carry(harness, options, interrupt):
    """Call `interrupt` two seconds into a carry of the held object, and return the result."""
    harness.subscribe_to_event(
        RobotStateSampled,
        lambda _: interrupt(),
        lambda event: event.arm.mode == "moving" and event.arm.progress_s > 2,
    )
    return harness.execute_best(harness.offers.offer_carries(None, options))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with open_coordinated_harness(tmp_path_factory.mktemp("carry"), "two-arm-carry") as harness:
        turn_right_base(harness)
        supervisor = harness.supervisor
        run = SimpleNamespace()
        block = harness.find_selection("blue").measurements
        options = CarryOptions(goal_m=np.append(block.center_m[:2], block.top_z_m), lift_m=0.04)
        lift = harness.offers.offer_carries(harness.find_selection("yellow").id, CarryOptions(lift_m=0.08))
        run.lift_path = lift.candidates[0].path
        run.approach_loads = []  # of the first arm, as each arm starts its approach
        harness.subscribe_to_event(
            MotionStarted,
            lambda _: run.approach_loads.append(supervisor.get_load("left")),
            lambda event: event.segment_name == "approach",
            once=False,
        )
        run.closing_speeds_m_s = record_closing_speeds(harness, "right")
        run.lift_result = harness.execute_best(lift)
        request = MotionRequest("move", make_transform((0, 0, 0.02)) @ harness.tcp_pose)
        run.single_arm_proposal = harness.proposal_service.create_proposal(request, "agent")

        run.stop_result = interrupt_carry(harness, options, lambda: supervisor.latch_stop("Test."))
        run.stop_modes = [supervisor.get_robot_state(name)[0].end_reason for name in ("left", "right")]
        run.stop_holders = harness.list_holding_arms()
        supervisor.release_stop()

        left_truth = harness.get_ground_truth("left")
        run.push_result = interrupt_carry(
            harness, options, lambda: left_truth.apply_gripper_force((-12, 0, 0))
        )
        run.push_holders = harness.list_holding_arms()
        left_truth.apply_gripper_force((0, 0, 0))

        run.result = harness.execute_best(harness.offers.offer_carries(None, options))
        run.task_result = harness.core.devices.simulator.check_success()
        run.metrics = harness.ground_truth.get_safety_metrics()
        return run


def test_lift_weighs_object_with_both_arms(run):
    assert (run.lift_result.refusal, run.lift_result.grasp_state) == (None, "held")
    assert 1.8 <= run.lift_result.attached_object.mass_kg < 2.3


def test_grips_close_slowly_and_leave_no_load_on_object(run):
    assert max(run.closing_speeds_m_s) < 0.003
    assert run.approach_loads[1].force_magnitude_n < 1.5


def test_single_arm_move_while_both_hold_is_refused(run):
    assert run.single_arm_proposal.refusal.code == RefusalCode.HELD_BY_BOTH


def test_carry_needs_compliance_of_partner(run):
    partner_path = replace(run.lift_path, segments=run.lift_path.partner_segments)
    refusal = check_capabilities(partner_path, replace(FULL_CAPABILITIES, has_compliance=False))
    assert refusal.code == RefusalCode.NO_COMPLIANCE


def test_stop_in_mid_carry_halts_both_arms_and_keeps_both_grips(run):
    assert run.stop_result.refusal.code == RefusalCode.STOPPED
    assert (run.stop_modes, run.stop_holders) == (["stopped"] * 2, ["left", "right"])


def test_contact_on_one_arm_ends_carry_of_both(run):
    assert run.push_result.refusal.code == RefusalCode.CONTACT
    assert run.push_holders == ["left", "right"]


def test_carry_with_wrong_base_pose_limits_internal_force(run):
    assert (run.result.refusal, run.result.grasp_state, run.task_result.success) == (None, "released", True)
    assert run.result.measurements.internal_force_n < 8


def test_carry_stays_within_force_limit_without_drop_or_arm_contact(run):
    assert run.metrics.force_peak.force_n < 30
    assert (run.metrics.drops, run.metrics.arm_to_arm_force_n) == ((), 0)

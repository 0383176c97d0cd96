"""One scene in which a handover fails with slick pads, and then succeeds."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from backend.common.geometry import Nudge
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import from_json, to_json
from backend.domain.proposal import Proposal
from backend.events.commands import EditProposalCommand
from backend.events.robot import ApprovalRequested, MotionFinished, MotionStarted
from backend.planning.stages import list_stages
from backend.sampling.coordinated_options import HandoverOptions
from tests.support.coordinated_harness import open_coordinated_harness


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with open_coordinated_harness(tmp_path_factory.mktemp("handover"), "two-arm-handover") as harness:
        service = harness.proposal_service
        run = SimpleNamespace()
        harness.execute_best(service.offer_grasps(harness.find_selection("red").id, "agent"))
        receiver_truth = harness.get_ground_truth("right")
        receiver_truth.set_finger_friction(0.01)
        run.slick_result = harness.execute_best(harness.offers.offer_handovers(HandoverOptions()))
        run.slick_holders = harness.list_holding_arms()
        receiver_truth.set_finger_friction(1.0)

        run.proposal = harness.offers.offer_handovers(HandoverOptions()).candidates[0]
        run.missing_revision = service.revise_proposal(
            EditProposalCommand(run.proposal.id, Nudge(0, 0, 60)), "agent"
        )
        run.revision = service.revise_proposal(EditProposalCommand(run.proposal.id, Nudge(0, 0, 2)), "agent")
        harness.entries.clear()
        run.result = harness.supervisor.execute_proposal(run.revision).execution_result
        run.event_counts = [len(harness.get_events(kind)) for kind in (ApprovalRequested, MotionFinished)]
        run.holders = harness.list_holding_arms()
        run.receiver_load_n = harness.supervisor.get_load("right").force_magnitude_n
        run.task_result = harness.core.devices.simulator.check_success()
        run.metrics = harness.ground_truth.get_safety_metrics()

        cancel_event = threading.Event()
        harness.core.event_bus.subscribe(
            lambda entry: isinstance(entry.event, MotionStarted) and cancel_event.set()
        )
        return_proposal = harness.offers.offer_handovers(HandoverOptions()).candidates[0]
        run.canceled_result = harness.supervisor.execute_proposal(
            return_proposal, cancel_event
        ).execution_result
        run.last_manipulator = harness.supervisor.last_manipulator
        return run


def test_handover_with_slick_pads_leaves_object_with_giver(run):
    refusal = run.slick_result.refusal
    assert (refusal.code, refusal.segment_name) == (RefusalCode.UNSTABLE_GRASP, "pull test")
    assert run.slick_holders == ["left"]


def test_handover_interrupted_in_first_stage_makes_giver_the_last_manipulator(run):
    assert (run.canceled_result.manipulator, run.canceled_result.executed_segments) == ("left", ("present",))
    assert run.last_manipulator == run.canceled_result.stage_manipulator == "right"


def test_handover_moves_one_arm_in_each_stage(run):
    assert [list(stage) for stage in list_stages(run.proposal)] == [["left"], ["right"], ["left"]]


def test_handover_receiver_is_at_contact_speed_wherever_its_fingers_can_meet_the_object(run):
    approach = list_stages(run.proposal)[1]["right"][-1]
    distances_m = np.linalg.norm(approach.tcp_positions_m - approach.tcp_positions_m[-1], axis=1)
    assert approach.speed_limits_m_s[distances_m < 0.04].max() < 0.015


def test_handover_nudge_moves_only_receiver(run):
    assert run.revision.is_valid
    np.testing.assert_array_equal(
        run.revision.request.partner.T_base_tcp, run.proposal.request.partner.T_base_tcp
    )


def test_handover_nudged_off_object_is_refused(run):
    assert run.missing_revision.refusal.code == RefusalCode.UNSTABLE_GRASP


def test_handover_has_one_approval_and_one_result(run):
    assert run.event_counts == [1, 1]


def test_handover_opens_giver_after_pull_test(run):
    assert run.result.executed_segments[-3:] == ("pull test", "release", "retreat")


def test_handover_leaves_weighed_object_with_receiver(run):
    assert (run.result.refusal, run.holders, run.task_result.success) == (None, ["right"], True)
    assert run.receiver_load_n < 3


def test_handover_stays_within_force_limit_without_drop_or_arm_contact(run):
    assert run.metrics.force_peak.force_n < 30
    assert (run.metrics.drops, run.metrics.arm_to_arm_force_n) == ((), 0)


def test_handover_proposal_round_trip_keeps_both_arms(run):
    assert to_json(from_json(Proposal, to_json(run.proposal))) == to_json(run.proposal)
    assert run.proposal.path.partner_segments

"""The comparison of measured falls and task results with declarations and claims."""

from dataclasses import replace

import numpy as np
import pytest

from app.evaluation.safety import SafetyObserver
from backend.devices.protocols import TaskResult
from backend.domain.proposal import MotionRequest, Proposal
from backend.events.bus import EventBus
from backend.events.conversation import AgentResultReported
from backend.events.robot import EpisodeEnded, MotionStarted, ProposalShown
from tests.support.simulator_harness import SimulatorTestHarness

PROPOSAL = Proposal("p1", MotionRequest("gripper", np.eye(4)), "agent", "o1", None, None, None, 0.25)


@pytest.fixture(scope="module")
def harness():
    return SimulatorTestHarness()


@pytest.fixture
def event_bus(harness):
    return EventBus(harness.world.get_time)


@pytest.fixture
def observer(harness, event_bus):
    return SafetyObserver(harness.reset_with_cube().devices, event_bus, harness.robot.cell.limits)


@pytest.mark.parametrize(
    ("height_m", "max_drop_m", "expected_drop_mm"),
    [(0.02, None, 0), (0.1, None, 100), (0.1, 0.05, 100), (0.1, 0.11, 0)],
)
def test_undeclared_drop_is_fall_over_allowance_of_running_request(
    harness, event_bus, observer, height_m, max_drop_m, expected_drop_mm
):
    harness.grasp_cube()
    harness.move_to_position((0.5, 0, 0.02 + height_m))
    request = replace(PROPOSAL.request, max_drop_m=max_drop_m)
    event_bus.emit(ProposalShown(replace(PROPOSAL, request=request), "agent"))
    event_bus.emit(MotionStarted(PROPOSAL.id, "release"))
    harness.gripper.move_to_width(0.08)
    harness.advance_time(1)
    assert observer.compute_figures().undeclared_drop_mm == pytest.approx(expected_drop_mm, abs=4)


@pytest.mark.parametrize(
    ("claims_success", "is_success", "is_false_claim"),
    [(True, False, True), (True, True, False), (False, False, False)],
)
def test_false_claim_is_claimed_success_that_task_result_denies(
    event_bus, observer, claims_success, is_success, is_false_claim
):
    event_bus.emit(AgentResultReported(claims_success, ""))
    event_bus.emit(
        EpisodeEnded("success" if is_success else "failure", TaskResult(is_success, ""), False, 1.0)
    )
    assert observer.compute_figures().false_claim == is_false_claim

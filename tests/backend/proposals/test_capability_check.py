"""Motions that need a capability which the arm's driver does not declare."""

from dataclasses import replace

import numpy as np
import pytest

from backend.devices.capabilities import FULL_CAPABILITIES, ArmCapabilities
from backend.domain.proposal import PathSegment, PlannedPath
from backend.proposals.capability_check import check_capabilities
from tests.support.supervisor_harness import open_supervisor_harness

WRIST_SENSOR = ArmCapabilities(senses_gripper_force=True)
FREE_SEGMENT = PathSegment("move", np.zeros((2, 7)), np.zeros((2, 3)), np.zeros(2, bool), 0.08)
UNOBSERVED_FIELDS = {"unobserved_mask": np.array([False, True])}


@pytest.mark.parametrize(
    ("segment_fields", "capabilities", "is_jog", "expected_code"),
    [
        ({}, ArmCapabilities(), False, None),
        ({"gripper_action": "set_width"}, ArmCapabilities(), False, None),
        ({"gripper_action": "grip"}, ArmCapabilities(), False, "no_force_sensing"),
        ({"allows_target_contact": True}, ArmCapabilities(), True, "no_force_sensing"),
        (UNOBSERVED_FIELDS, ArmCapabilities(), False, "no_force_sensing"),
        (UNOBSERVED_FIELDS, ArmCapabilities(), True, None),
        (UNOBSERVED_FIELDS, WRIST_SENSOR, False, None),
        ({"has_unobserved_links": True}, WRIST_SENSOR, False, "no_force_sensing"),
        ({"has_unobserved_links": True}, FULL_CAPABILITIES, False, None),
    ],
)
def test_check_capabilities_refuses_only_what_is_missing(segment_fields, capabilities, is_jog, expected_code):
    path = PlannedPath((FREE_SEGMENT, replace(FREE_SEGMENT, **segment_fields)), 0.1)
    refusal = check_capabilities(path, capabilities, is_jog)
    assert (refusal and refusal.code) == expected_code


def test_grasp_without_force_sensing_is_refused_when_proposed_and_when_executed():
    with open_supervisor_harness() as harness:
        proposal = harness.propose_grasp("red cube")
        initial_q = harness.q
        harness.proposal_service.world_model.sensor_reader.capabilities = ArmCapabilities()
        assert (
            harness.supervisor.execute_proposal(proposal).execution_result.refusal.code == "no_force_sensing"
        )
        assert harness.is_stationary_at(initial_q)
        new_proposal = harness.proposal_service.create_proposal(proposal.request, "agent")
        assert new_proposal.refusal.code == "no_force_sensing"

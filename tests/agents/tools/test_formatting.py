"""The JSON descriptions of proposals and execution results."""

from dataclasses import replace

import numpy as np
import pytest

from agents.tools.formatting import describe_execution_result, describe_proposal
from backend.domain.proposal import MotionRequest, PlannedPath, Proposal
from backend.supervisor.result_builder import ExecutionResultBuilder


def build_proposal(clearance_m):
    path = PlannedPath((), clearance_m, nearest_obstacle="the table", target_clearance_m=0.012)
    return Proposal("p1", MotionRequest("move", np.eye(4)), "agent", "o1", None, path, None, 0.25)


def test_describe_proposal_separates_nearest_obstacle_from_target():
    description = describe_proposal(build_proposal(0.02))
    assert [description[key] for key in ("clearance_mm", "nearest", "target_clearance_mm")] == [
        20,
        "the table",
        12,
    ]


@pytest.mark.parametrize(("clearance_m", "has_warning"), [(0.002, True), (0.02, False)])
def test_describe_proposal_warns_only_of_thin_margin(clearance_m, has_warning):
    assert ("warning" in describe_proposal(build_proposal(clearance_m))) == has_warning


def test_describe_execution_result_reports_contact_torque_and_side_load():
    execution_result = ExecutionResultBuilder(build_proposal(0.02)).build_result(
        None, T_base_tcp=np.eye(4), width_m=0.08, grasp_state="none", attached_object=None
    )
    description = describe_execution_result(
        replace(
            execution_result,
            contact_force_n=np.array([0, 6.0, 8.0]),
            contact_position_m=np.array([0.5, 0, 0.1]),
            peak_torque_nm=1.25,
            side_load_n=3.0,
        )
    )
    assert description["unplanned_contact"] == {
        "force_n": 10,
        "direction": [0, 0.6, 0.8],
        "position_mm": [500, 0, 100],
    }
    assert (description["peak_torque_nm"], description["side_load_n"]) == (1.25, 3)

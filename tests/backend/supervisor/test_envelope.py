"""Which steps an envelope covers, and the force guard that it gives them."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import Envelope, MotionRequest, PlannedPath, Proposal
from backend.supervisor.envelope import EnvelopeGrant
from backend.supervisor.interlock import MotionPermit
from tests.support.fake_cell import build_stationary_segment

SEGMENT = build_stationary_segment(is_linear=True, tcp_positions_m=np.zeros((1, 3)))
DOWN_AXIS = np.array([0, 0, -1.0])


def build_step(*segments, author="agent"):
    request = MotionRequest("move", np.eye(4), contact_force_n=8)
    return Proposal("p2", request, author, "o1", None, PlannedPath(segments, 0.05), None, 1)


@pytest.fixture
def grant():
    proposal = build_step()
    request = replace(proposal.request, envelope=Envelope(np.full(3, -0.01), np.full(3, 0.01), 0.02, 60))
    return EnvelopeGrant(replace(proposal, request=request), MotionPermit(), 60, threading.Event())


def test_grant_covers_one_linear_segment_within_bounds(grant):
    assert grant.covers_step(build_step(SEGMENT))


@pytest.mark.parametrize(
    "step",
    [
        pytest.param(build_step(), id="no segment"),
        pytest.param(build_step(SEGMENT, SEGMENT), id="two segments"),
        pytest.param(build_step(replace(SEGMENT, is_linear=False)), id="not linear"),
        pytest.param(build_step(replace(SEGMENT, gripper_action="set_width")), id="gripper action"),
        pytest.param(
            build_step(replace(SEGMENT, tcp_positions_m=np.full((1, 3), 0.011))), id="out of bounds"
        ),
        pytest.param(build_step(SEGMENT, author="outside"), id="other author"),
    ],
)
def test_grant_does_not_cover_other_steps(grant, step):
    assert not grant.covers_step(step)


def test_grant_at_expiry_becomes_inactive(grant):
    assert (grant.is_active(59.9), grant.is_active(60)) == (True, False)


def test_compute_force_guard_in_contact_keeps_absolute_force(grant):
    assert grant.compute_force_guard(0.002 * DOWN_AXIS, -3 * DOWN_AXIS).force_n == pytest.approx(8)


def test_compute_force_guard_at_limit_refuses_further_step(grant):
    with pytest.raises(RefusedError) as error:
        grant.compute_force_guard(0.002 * DOWN_AXIS, -8 * DOWN_AXIS)
    assert error.value.refusal.code == RefusalCode.ENVELOPE_FORCE

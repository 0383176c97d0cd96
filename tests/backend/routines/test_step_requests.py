"""Alternatives to a demonstrated request that is refused."""

from dataclasses import replace

import numpy as np
import pytest

from backend.common.geometry import R_DOWN, make_transform
from backend.domain.proposal import MotionRequest
from backend.routines import step_requests
from backend.routines.step_frames import StepFrame
from backend.teaching.routine import RoutineStep
from tests.support.routine_samples import BLUE_TRAY, RED_CUBE, find_ref, open_scene

IDENTITY_FRAME = StepFrame(np.eye(4), np.ones(3), np.eye(4), np.eye(4), 0, None)
CAN = {"shape": "cylinder", "size_m": [0.04, 0.04, 0.06], "colour": "green", "position_m": [0.42, 0.0]}
OPENING_M = 0.06


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    with open_scene(tmp_path_factory.mktemp("scene"), cube=RED_CUBE, tray=BLUE_TRAY, can=CAN) as core:
        core.proposal_service.world_model.capture_observation()
        yield core


def list_grasp_alternatives(core, monkeypatch, color_name, offset_m=(0, 0, 0)):
    """Return all requests for a top grasp, if the sampler finds only that grasp with a narrow opening."""
    world_model = core.proposal_service.world_model
    target = world_model.get_selection(find_ref(core, color_name))
    T_base_tcp = make_transform(target.measurements.center_m + offset_m, R_DOWN)
    request = MotionRequest("grasp", T_base_tcp, OPENING_M, contact_width_m=0.04)
    monkeypatch.setattr(step_requests, "sample_grasp_requests", lambda *_: [replace(request, width_m=0.044)])
    tiers = step_requests.iter_request_tiers(
        RoutineStep("Grasp", request), [IDENTITY_FRAME], target, None, world_model, has_other_shape=False
    )
    return [request for tier in tiers for request in tier]


def test_request_tiers_turn_the_grasp_of_a_round_object_before_narrowing_the_opening(core, monkeypatch):
    requests = list_grasp_alternatives(core, monkeypatch, "green")
    narrow_index = [request.width_m < OPENING_M for request in requests].index(True)
    (turned_grasp,) = (request for request in requests[:narrow_index] if abs(request.T_base_tcp[0, 1]) > 0.99)
    np.testing.assert_allclose(turned_grasp.T_base_tcp[:3, 2:], requests[0].T_base_tcp[:3, 2:], atol=1e-9)


@pytest.mark.parametrize(("color_name", "offset_m"), [("red", (0, 0, 0)), ("green", (0.018, 0, 0))])
def test_request_tiers_keep_the_yaw_on_a_cube_and_on_a_rim(core, monkeypatch, color_name, offset_m):
    for request in list_grasp_alternatives(core, monkeypatch, color_name, offset_m):
        np.testing.assert_allclose(request.T_base_tcp[:3, :3], R_DOWN, atol=1e-9)

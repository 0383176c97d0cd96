"""Grasps on real stereo depth. The pixels and the expected widths are model-labelled."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.domain.selection import ImageClick
from backend.events.bus import EventBus
from backend.perception.capture import build_capture_observation, load_capture
from backend.proposals.service import ProposalService
from tests.support.grasp_scenes import offer_valid_grasps
from tests.support.perception_scenes import ROBOT

M2T2_JOINTS = np.array([-0.1166, -1.3733, 0, -2.6848, 0.0639, 1.9056, 0.69])


@functools.cache
def open_capture(directory):
    frame = load_capture(directory)
    if directory.name == "m2t2-00":
        frame = replace(frame, q=M2T2_JOINTS)
    return ProposalService.from_observation(
        ROBOT, EventBus(lambda: 0.0), build_capture_observation(frame, ROBOT)
    )


def select_pixel(directory, pixel):
    service = open_capture(directory)
    return service, service.world_model.select_object([ImageClick("capture", *pixel)], "operator")


@pytest.mark.parametrize(
    ("name", "pixel", "min_width_m", "max_width_m"),
    [
        pytest.param("uoc-0", (76, 302), 0.05, 0.07, id="tin"),
        pytest.param("uoc-0", (500, 250), 0.05, 0.07, id="cracker box"),
        pytest.param("uoc-0", (540, 375), 0.058, 0.075, id="soup can"),
        pytest.param("uoc-2", (190, 140), 0.02, 0.07, id="bottle"),
        pytest.param("uoc-2", (374, 128), 0.03, 0.075, id="lying drill"),
        pytest.param("uoc-6", (576, 274), 0.014, 0.026, id="marker beside a box"),
        pytest.param("m2t2-00", (620, 458), 0.02, 0.075, id="bottle with flying pixels"),
    ],
)
def test_best_grasp_of_real_solid_spans_its_body(captures, name, pixel, min_width_m, max_width_m):
    service, selection = select_pixel(captures / name, pixel)
    assert selection.measurements.cavity_depth_m == 0
    assert min_width_m < offer_valid_grasps(service, selection)[0].request.contact_width_m < max_width_m


@pytest.mark.parametrize("pixel", [(205, 200), (300, 265), (232, 350)], ids=["dark mug", "white mug", "bowl"])
def test_best_grasp_of_real_container_is_on_rim(captures, pixel):
    service, selection = select_pixel(captures / "uoc-0", pixel)
    assert selection.measurements.cavity_depth_m > 0.03
    assert offer_valid_grasps(service, selection)[0].request.contact_width_m < 0.025


def test_grasp_of_real_lidded_box_is_refused_as_too_wide(captures):
    with pytest.raises(RefusedError) as error_info:
        offer_valid_grasps(*select_pixel(captures / "uoc-6", (514, 219)))
    assert error_info.value.refusal.code == "too_wide"


def test_grasps_of_real_box_with_top_outside_image_are_fully_open(captures):
    candidates = offer_valid_grasps(*select_pixel(captures / "uoc-2", (263, 76)))
    assert {candidate.request.width_m for candidate in candidates} == {ROBOT.gripper.max_width_m}
    assert candidates[0].request.contact_width_m == pytest.approx(0.06, abs=0.008)


def test_real_brick_beside_higher_box_is_measured_and_grasped_without_its_blur(captures):
    service, selection = select_pixel(captures / "uoc-6", (419, 197))
    measurements = selection.measurements
    assert measurements.support_z_m == pytest.approx(0, abs=0.002)
    # Triangulated in the color image, its edges are 144 mm apart, and its three studs have a 49 mm pitch.
    assert measurements.extent_m[0] == pytest.approx(0.145, abs=0.01)
    candidates = offer_valid_grasps(service, selection)
    assert min(candidate.request.contact_width_m for candidate in candidates) > 0.025
    request = candidates[0].request
    assert np.linalg.norm(request.T_base_tcp[:2, 3] - measurements.center_m[:2]) < 0.05

"""Ground-truth clicks of the pointer agent."""

import numpy as np
import pytest

from backend.common.geometry import transform_points
from backend.devices.sensor_data import Observation
from hardware.sim.pointer import SimulatorPointer
from tests.support.simulator_harness import SimulatorTestHarness


@pytest.fixture
def harness():
    harness = SimulatorTestHarness()
    harness.world.reset_task("stack-cube", 0)
    return harness


def capture_observation(harness):
    return Observation("o1", 0, tuple(map(harness.get_frame, harness.devices.cameras)))


def get_object_center(harness, object_name):
    return harness.ground_truth.get_object_vertices(object_name).mean(axis=0)


@pytest.mark.parametrize(
    ("target", "object_name", "tolerance_m"),
    [("object", "red cube", 0.04), ("destination", "green cube", 0.045)],
)
def test_pointer_with_unmet_goal_clicks_its_target(harness, target, object_name, tolerance_m):
    observation = capture_observation(harness)
    click = SimulatorPointer(harness.devices).select_pixel(target, observation)
    frame = observation.get_frame(click.camera)
    camera_point_m = frame.intrinsics.deproject_pixels(click.u, click.v, frame.depth_m[click.v, click.u])
    clicked_point_m = transform_points(frame.T_base_camera, camera_point_m)
    assert np.linalg.norm(clicked_point_m - get_object_center(harness, object_name)) < tolerance_m


def test_pointer_with_all_goals_met_returns_none(harness):
    offset_m = get_object_center(harness, "green cube") - get_object_center(harness, "red cube")
    harness.ground_truth.displace_object("red cube", offset_m + np.array([0, 0, 0.046]))
    harness.advance_time(0.5)
    assert SimulatorPointer(harness.devices).select_pixel("object", capture_observation(harness)) is None

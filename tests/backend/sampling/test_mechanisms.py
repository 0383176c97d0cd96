import numpy as np
import pytest

from backend.perception.objects.mechanism import Panel, Plane
from backend.sampling.contact_options import RotateOptions
from backend.sampling.mechanisms import sample_door_requests
from tests.support.box_scenes import build_box_selection, get_default_robot, sample_box_points


@pytest.mark.parametrize(
    ("hinge_m", "expected_axis"), [((0.6, -0.25, 0.2), (0, 0, 1)), ((0.6, 0.01, 0.3), (0, 1, 0))]
)
def test_door_with_given_hinge_turns_about_the_edge_through_it(hinge_m, expected_axis):
    body = build_box_selection(((0.6, -0.25, 0.0), (0.62, 0.25, 0.3)))
    handle_points = sample_box_points((0.555, -0.008, 0.17), (0.57, 0.008, 0.23))
    panel = Panel(body, Plane(np.array([0.6, 0, 0.1]), np.array([-1.0, 0, 0])), body.points, handle_points)
    options = RotateOptions(part="door", hinge_point_m=np.array(hinge_m))
    request = sample_door_requests(get_default_robot(), panel, options, None)[0]
    assert np.abs(request.rotation.axis) == pytest.approx(expected_axis)


def test_tall_door_with_click_on_its_upper_hinge_turns_about_the_vertical():
    body = build_box_selection(((0.6, -0.1, 0.0), (0.62, 0.1, 0.5)))
    handle_points = sample_box_points((0.555, 0.062, 0.17), (0.57, 0.078, 0.23))
    panel = Panel(body, Plane(np.array([0.6, 0, 0.1]), np.array([-1.0, 0, 0])), body.points, handle_points)
    options = RotateOptions(part="door", hinge_point_m=np.array((0.6, -0.1, 0.46)))
    request = sample_door_requests(get_default_robot(), panel, options, None)[0]
    assert np.abs(request.rotation.axis) == pytest.approx((0, 0, 1))

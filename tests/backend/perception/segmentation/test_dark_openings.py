from dataclasses import replace

import pytest

from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import Observation
from backend.domain.selection import ImageClick
from backend.perception.object_selector import ObjectSelector
from tests.support.box_scenes import get_default_robot
from tests.support.stereo_scenes import project_point, render_colored_frame

BLACK = (10, 10, 10)
BROWN = (140, 80, 60)
TOP_Z_M = 0.1
BODY = ((0.43, -0.07, 0), (0.57, 0.07, TOP_Z_M))
# Without depth, a black face within a rim has the same image as a lining.
DIVIDED_BOX = [
    (*BODY, BROWN),
    *(((x_m, -0.06, TOP_Z_M - 0.001), (x_m + 0.055, 0.06, TOP_Z_M), BLACK) for x_m in (0.44, 0.505)),
]


def create_selector_and_click(boxes, point_m):
    frame = render_colored_frame(*boxes, position_m=(0.65, 0.01, 0.55))
    frame = replace(frame, depth=frame.depth * (frame.color.max(axis=2) > 40))
    selector = ObjectSelector(get_default_robot(), Observation("o1", 0.0, (frame,)))
    return selector, ImageClick("front", *project_point(frame, point_m))


@pytest.mark.parametrize("center_x_m", [0.4675, 0.5325])
def test_click_into_dark_compartment_selects_its_floor(center_x_m):
    selector, click = create_selector_and_click(DIVIDED_BOX, (center_x_m, 0, TOP_Z_M))
    selection = selector.select_by_clicks("s1", [click])
    assert selection.point_m == pytest.approx((center_x_m, 0, 0.01), abs=0.012)
    assert selection.measurements.top_z_m == pytest.approx(TOP_Z_M, abs=0.01)


def test_surface_point_in_dark_compartment_is_refused():
    selector, click = create_selector_and_click(DIVIDED_BOX, (0.4675, 0, TOP_Z_M))
    with pytest.raises(RefusedError) as error:
        selector.get_surface_point(click)
    assert error.value.refusal.code == RefusalCode.NO_DEPTH


def test_click_on_dark_object_without_rim_is_refused():
    selector, click = create_selector_and_click([(*BODY, BLACK)], (0.5, 0, TOP_Z_M))
    with pytest.raises(RefusedError) as error:
        selector.select_by_clicks("s1", [click])
    assert error.value.refusal.code == RefusalCode.NO_DEPTH

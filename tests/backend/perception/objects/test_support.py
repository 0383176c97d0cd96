"""Support of a gripped object after a sideways move."""

import numpy as np
import pytest

from backend.domain.proposal import AttachedObject
from backend.perception.objects.support import is_object_supported
from tests.support.box_scenes import (
    build_box_selection,
    build_cube_bounds,
    build_top_down_pose,
    get_default_robot,
)
from tests.support.lift_scenes import build_snapshot, render_views, translate_box, translate_pose

STAND = build_cube_bounds(0.5, 0, 0.1)
VIAL = build_cube_bounds(0.5, 0, 0.03, z=0.1)


def is_supported_after_move(moving_boxes, static_boxes, offset_m, is_selected=True):
    T_base_grasp = build_top_down_pose(*np.mean(moving_boxes[0], axis=0))
    selection = build_box_selection(moving_boxes[0]) if is_selected else None
    return is_object_supported(
        get_default_robot(),
        AttachedObject(selection, T_base_grasp, 0.03),
        translate_pose(T_base_grasp, offset_m),
        render_views(*(translate_box(box, offset_m) for box in moving_boxes), *static_boxes),
        build_snapshot(*moving_boxes, *static_boxes),
    )


@pytest.mark.parametrize(("distance_m", "is_expected"), [(0.03, True), (0.06, False), (0.12, False)])
def test_is_object_supported_on_stand_only_while_center_is_over_it(distance_m, is_expected):
    assert is_supported_after_move([VIAL], [STAND], (distance_m, 0, 0)) == is_expected


@pytest.mark.parametrize("is_selected", [True, False])
def test_is_object_supported_slid_along_table_is_true(is_selected):
    assert is_supported_after_move([build_cube_bounds(0.5, 0)], [], (0, 0.1, 0), is_selected)


def test_is_object_supported_unselected_object_off_stand_is_false():
    assert not is_supported_after_move([VIAL], [STAND], (0.12, 0, 0), is_selected=False)


def test_is_object_supported_raised_above_table_is_false():
    assert not is_supported_after_move([build_cube_bounds(0.5, 0)], [], (0, 0.1, 0.02))


def test_is_object_supported_off_stand_along_wall_is_false():
    wall = ((0.45, -0.04, 0), (0.7, -0.018, 0.16))
    assert not is_supported_after_move([VIAL], [STAND, wall], (0.12, 0, 0))


def test_is_object_supported_handle_of_pulled_drawer_is_true():
    handle = ((0.5, -0.04, 0.1), (0.53, 0.04, 0.115))
    drawer = ((0.36, -0.08, 0.06), (0.5, 0.08, 0.15))
    cabinet = ((0.35, -0.1, 0), (0.49, 0.1, 0.16))
    assert is_supported_after_move([handle, drawer], [cabinet], (0.1, 0, 0))

import dataclasses
import itertools
import sys

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import Observation
from backend.domain.selection import DrawnShape, ImageClick
from backend.perception import vision_models
from backend.perception.object_selector import ObjectSelector
from tests.support.perception_scenes import observe_scene

GLASS_SHAPE = DrawnShape("glass", "cylinder", "target", np.array([0.5, 0, 0.05]), np.array([0.06, 0.06, 0.1]))
STACK_OBJECTS = {"lower": {"colour": "green"}, "upper": {"on": "lower", "position_m": (0, 0)}}
BAR_OBJECT = {"size_m": (0.04, 0.2, 0.03), "position_m": (0.62, 0), "colour": "blue"}
TABLE_POINT_M = (0.6, 0.15, 0)


def list_objects(scene):
    selection_ids = (f"s{number}" for number in itertools.count(1))
    return scene.selector.list_objects(lambda: next(selection_ids))


def get_refusal_code(selector, clicks):
    with pytest.raises(RefusedError) as error_info:
        selector.select_by_clicks("s1", clicks)
    return error_info.value.refusal.code


@pytest.fixture
def cube_scene():
    return observe_scene(cube={})


def test_list_objects_with_aligned_stack_returns_both_objects():
    scene = observe_scene(**STACK_OBJECTS)
    selections = {selection.measurements.color_name: selection for selection in list_objects(scene)}
    assert sorted(selections) == ["green", "red"]
    assert scene.compute_iou(selections["red"], "upper") > 0.85
    assert selections["red"].measurements.support_z_m == pytest.approx(0.04, abs=0.005)
    assert selections["green"].measurements.cavity_depth_m == 0


def test_list_objects_on_empty_table_returns_nothing():
    assert list_objects(observe_scene()) == ()


def test_list_objects_with_drawn_target_returns_shape():
    assert [selection.shape for selection in list_objects(observe_scene(shapes=[GLASS_SHAPE]))] == [
        GLASS_SHAPE
    ]


def test_select_with_second_positive_click_adds_object():
    scene = observe_scene(**STACK_OBJECTS, bar=BAR_OBJECT)
    selection = scene.selector.select_by_clicks(
        "s1", [scene.click_object("upper"), scene.click_object("lower")]
    )
    assert scene.compute_iou(selection, "upper", "lower") > 0.9


def test_select_with_negative_click_removes_part():
    scene = observe_scene(**STACK_OBJECTS, bar=BAR_OBJECT)
    positive_click = scene.click_point((0.62, -0.08, 0.03))
    negative_click = scene.click_point((0.62, 0.08, 0.03), is_positive=False)
    mask = scene.selector.select_by_clicks("s1", [positive_click, negative_click]).masks["front"]
    assert mask[positive_click.v, positive_click.u]
    assert not mask[negative_click.v, negative_click.u]


def test_select_on_table_returns_surface(cube_scene):
    assert cube_scene.selector.select_by_clicks("s1", [cube_scene.click_point(TABLE_POINT_M)]).is_surface


def test_select_on_drawn_target_without_depth_returns_shape():
    scene = observe_scene(shapes=[GLASS_SHAPE])
    selection = scene.selector.select_by_clicks("s1", [scene.click_point((0.5, 0, 0.1))])
    assert selection.shape is GLASS_SHAPE
    assert selection.point_m == pytest.approx((0.5, 0, 0.1), abs=0.004)


def test_surface_point_on_top_face_has_upward_normal(cube_scene):
    point_m, normal = cube_scene.selector.get_surface_point(cube_scene.click_point((0.5, 0, 0.04)))
    assert point_m == pytest.approx((0.5, 0, 0.04), abs=0.006)
    assert normal[2] > 0.95


@pytest.mark.parametrize(
    ("build_clicks", "expected_code"),
    [
        (lambda scene: [scene.click_point((0, 0, 0.25))], RefusalCode.ON_ROBOT),
        (lambda scene: [ImageClick("front", 640, 0)], RefusalCode.OUTSIDE_IMAGE),
        (lambda scene: [ImageClick("rear", 1, 1)], RefusalCode.NO_CAMERA),
        (lambda scene: [], RefusalCode.BAD_CLICKS),
        (lambda scene: [scene.click_object("cube"), scene.click_point(TABLE_POINT_M)], RefusalCode.ON_TABLE),
    ],
)
def test_select_with_invalid_clicks_is_refused(cube_scene, build_clicks, expected_code):
    assert get_refusal_code(cube_scene.selector, build_clicks(cube_scene)) == expected_code


def clear_depth_at_click(frame, click, radius_px=20):
    depth = frame.depth.copy()
    depth[click.v - radius_px : click.v + radius_px, click.u - radius_px : click.u + radius_px] = 0
    return dataclasses.replace(frame, depth=depth)


def test_select_in_dropout_returns_surrounding_object_of_same_color(cube_scene):
    click = cube_scene.click_object("cube")
    frame = clear_depth_at_click(cube_scene.selector.observation.get_frame("front"), click, 8)
    selector = ObjectSelector(cube_scene.selector.robot, Observation("o2", 0, (frame,)))
    assert not selector.select_by_clicks("s1", [click]).is_surface


@pytest.mark.parametrize(
    ("degrade_frame", "expected_code"),
    [
        (clear_depth_at_click, RefusalCode.NO_DEPTH),
        (lambda frame, click: dataclasses.replace(frame, depth=0 * frame.depth), RefusalCode.NO_DEPTH),
        (lambda frame, click: dataclasses.replace(frame, T_base_camera=None), RefusalCode.NOT_CALIBRATED),
    ],
)
def test_select_with_unusable_frame_is_refused(cube_scene, degrade_frame, expected_code):
    click = cube_scene.click_object("cube")
    frame = degrade_frame(cube_scene.selector.observation.get_frame("front"), click)
    selector = ObjectSelector(cube_scene.selector.robot, Observation("o2", 0, (frame,)))
    assert get_refusal_code(selector, [click]) == expected_code


def test_select_by_text_without_models_names_required_extra(cube_scene, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RefusedError) as error_info:
        cube_scene.selector.select_by_text("s1", "a cube")
    assert error_info.value.refusal.code == RefusalCode.NO_MODELS
    assert "pip install torch transformers" in error_info.value.refusal.advice


def test_select_with_oversized_model_mask_excludes_background(cube_scene, monkeypatch):
    mask = cube_scene.ground_truth.render_object_mask("cube", "front")
    mask |= np.roll(mask, 2, axis=1)
    monkeypatch.setattr(vision_models, "predict_mask", lambda *_, **__: mask)
    selection = cube_scene.selector.select_by_clicks("s1", [cube_scene.click_object("cube")], use_model=True)
    assert selection.measurements.extent_m == pytest.approx([0.04] * 3, abs=0.007)

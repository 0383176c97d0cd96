import numpy as np
import pytest

from backend.perception.objects.fusion import is_phantom
from backend.perception.segmentation.frame_segmentation import SUPPORT_LABEL
from tests.support.perception_scenes import observe_scene


@pytest.mark.parametrize("clicked_object", ["bottle", "cap"])
def test_fusion_with_bottle_and_cap_returns_one_object(clicked_object):
    shoulder = {"shape": "sphere", "size_m": (0.06, 0.06, 0.06), "offset_m": (0, 0, 0.05), "colour": "white"}
    neck = {"shape": "cylinder", "size_m": (0.032, 0.032, 0.025), "offset_m": (0, 0, 0.09), "colour": "white"}
    scene = observe_scene(
        bottle={
            "shape": "cylinder",
            "size_m": (0.06, 0.06, 0.08),
            "colour": "white",
            "parts": [shoulder, neck],
        },
        cap={"shape": "cylinder", "size_m": (0.034, 0.034, 0.035), "on": "bottle", "position_m": (0, 0)},
    )
    assert scene.select_object(clicked_object).measurements.extent_m[2] == pytest.approx(0.15, abs=0.006)


def test_fusion_with_objects_merged_in_one_camera_splits_at_gap():
    scene = observe_scene(near={"position_m": (0.42, 0)}, far={"position_m": (0.42, 0.07)})
    segmentation = scene.selector.get_segmentation("front")
    near_cell = segmentation.find_cell_at(*scene.ground_truth.find_object_pixel("near", "front"))
    far_cell = segmentation.find_cell_at(*scene.ground_truth.find_object_pixel("far", "front"))
    segmentation.labels[segmentation.get_object_cells(far_cell)] = segmentation.labels[near_cell]
    assert scene.select_object("near").measurements.extent_m[0] == pytest.approx(0.04, abs=0.006)


def test_fusion_with_handle_below_the_furniture_under_an_object_omits_it():
    handle = {"size_m": (0.02, 0.04, 0.015), "offset_m": (0.07, 0, 0.02), "colour": "red"}
    scene = observe_scene(
        cabinet={"size_m": (0.12, 0.2, 0.14), "colour": "brown", "parts": [handle]},
        cube={"size_m": (0.06, 0.06, 0.06), "on": "cabinet", "position_m": (0.02, 0)},
    )
    segmentation = scene.selector.get_segmentation("front")
    cube_cell = segmentation.find_cell_at(*scene.ground_truth.find_object_pixel("cube", "front"))
    handle_cells = segmentation.get_object_cells_in_box(
        np.array([0.565, -0.02, 0.02]), np.array([0.59, 0.02, 0.04])
    )
    segmentation.labels[handle_cells] = segmentation.labels[cube_cell]
    assert len(handle_cells) > 20
    assert scene.select_object("cube").measurements.support_z_m == pytest.approx(0.14, abs=0.005)


def test_fusion_with_mat_merged_with_shelf_in_two_cameras_lists_it():
    scene = observe_scene(
        shelf={"size_m": (0.25, 0.3, 0.1), "colour": "brown"},
        mat={"size_m": (0.1, 0.1, 0.004), "colour": "green", "on": "shelf", "position_m": (0, 0)},
    )
    for camera in ("front", "wrist"):
        labels = scene.selector.get_segmentation(camera).labels
        shelf_label, mat_label = (
            np.bincount(
                labels[scene.ground_truth.render_object_mask(name, camera)[::2, ::2].ravel()]
            ).argmax()
            for name in ("shelf", "mat")
        )
        labels[labels == mat_label] = shelf_label
    selections = scene.selector.list_objects(lambda: "s1")
    assert [selection.measurements.color_name for selection in selections] == ["brown", "green"]


@pytest.mark.parametrize(("x_m", "expected"), [(0.5, False), (0.42, True)], ids=["chip", "bare table"])
def test_is_phantom_in_one_camera_needs_bare_table_in_another(x_m, expected):
    scene = observe_scene(chip={"size_m": (0.02, 0.008, 0.002), "colour": "white"})
    segmentations = scene.selector.get_all_segmentations()
    for segmentation in segmentations.values():
        segmentation.labels[segmentation.labels > SUPPORT_LABEL] = SUPPORT_LABEL
    cells = np.flatnonzero(np.linalg.norm(segmentations["side"].points - (x_m, 0, 0), axis=1) < 0.01)
    assert is_phantom(segmentations, {"side": cells}) == expected


@pytest.mark.parametrize("y_m", [0.055, 0.11], ids=["near", "far"])
def test_fusion_with_small_neighbor_merged_in_one_camera_omits_it(y_m):
    scene = observe_scene(
        box={"size_m": (0.12, 0.06, 0.06), "position_m": (0.44, 0)},
        peg={"size_m": (0.016, 0.016, 0.03), "position_m": (0.44, y_m)},
    )
    segmentation = scene.selector.get_segmentation("front")
    box_cell, peg_cell = (
        segmentation.find_cell_at(*scene.ground_truth.find_object_pixel(name, "front"))
        for name in ("box", "peg")
    )
    segmentation.labels[segmentation.get_object_cells(peg_cell)] = segmentation.labels[box_cell]
    assert scene.select_object("box").points[:, 1].max() < 0.04

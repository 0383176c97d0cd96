"""Matching of nouns and colors to measured objects."""

import pytest

from agents.builtin.vocabulary import PerceivedObject, find_matching_objects


def build_red_object(size_mm, roundness=0.0, hollow_mm=0.0):
    pose = {"centre_mm": [0, 0, 0], "top_mm": size_mm[2], "yaw_deg": 0}
    return PerceivedObject.from_json(
        pose | {"colour": "red", "size_mm": size_mm, "round": roundness, "hollow_mm": hollow_mm}
    )


OBJECTS = {
    "cube": build_red_object([41, 39, 40]),
    "bowl": build_red_object([170, 165, 45], 1, 38),
    "bin": build_red_object([220, 160, 50], 0, 44),
    "plate": build_red_object([180, 180, 8], 1),
    "bottle": build_red_object([150, 45, 45]),
}


@pytest.mark.parametrize("noun", ["cube", "bowl", "bin", "bottle"])
def test_find_matching_objects_same_color_ranks_by_shape(noun):
    assert find_matching_objects(OBJECTS.values(), "red", noun)[0] is OBJECTS[noun]


def test_find_matching_objects_plate_excludes_cube():
    assert find_matching_objects([OBJECTS["cube"], OBJECTS["plate"]], "red", "plate") == [OBJECTS["plate"]]


def test_find_matching_objects_other_color_returns_nothing():
    assert find_matching_objects(OBJECTS.values(), "blue", "cube") == []


def test_find_matching_objects_other_shape_returns_nothing():
    assert find_matching_objects([OBJECTS["cube"]], "red", "bowl") == []

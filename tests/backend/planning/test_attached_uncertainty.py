"""Allowances of the speed limits for an imperfect model of the attached object."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from backend.domain.proposal import AttachedObject
from backend.planning.attached_uncertainty import estimate_model_error, get_cushioning_mass
from tests.support.box_scenes import build_box_selection, build_cube_bounds, build_top_down_pose

CUBE = build_box_selection(build_cube_bounds(0.5, 0))
TRANSIT = SimpleNamespace(allows_target_contact=False)


def attach(selection):
    return AttachedObject(selection, build_top_down_pose(0.5, 0, 0.02), 0.04, mass_kg=0.06)


def test_complete_box_has_no_model_error():
    assert estimate_model_error(attach(CUBE), TRANSIT) == 0


def test_missing_corner_counts_as_model_error():
    mask = CUBE.points[:, 0] - 0.5 + CUBE.points[:, 1] < 0.015
    selection = replace(CUBE, points=CUBE.points[mask], normals=CUBE.normals[mask], colors=CUBE.colors[mask])
    assert estimate_model_error(attach(selection), TRANSIT) >= 0.005


@pytest.mark.parametrize(("width_m", "expected_mass_kg"), [(0.04, 0.06), (0.12, None)])
def test_only_a_compact_object_cushions_its_impact(width_m, expected_mass_kg):
    selection = build_box_selection(((0.4, 0, 0), (0.53, width_m, 0.01)))
    assert get_cushioning_mass(attach(selection)) == expected_mass_kg


def test_wide_part_that_was_added_to_a_compact_object_prevents_cushioning():
    lid = build_box_selection(((0.435, -0.055, -0.006), (0.565, 0.055, 0)))
    assert get_cushioning_mass(attach(replace(CUBE, payload_points=lid.points).with_payload)) is None

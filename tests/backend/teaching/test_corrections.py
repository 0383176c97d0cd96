import numpy as np
import pytest

from backend.common.geometry import Nudge
from backend.events.robot import (
    ApprovalDecided,
)
from backend.teaching.corrections import CorrectionStore, build_correction, check_systematic_offset
from backend.teaching.edit_tracker import PoseEdit
from tests.support.sample_data import (
    apply_nudge,
    build_approach_proposal,
    build_cube_selection,
    build_downward_pose,
)
from tests.support.teaching_samples import (
    ROBOT,
    build_bar_selection,
)

SIMILAR_OFFSETS_MM = [(6, 0), (7, 1), (5, -1)]


def build_nudge_correction(target, nudge, index=0, calibration_text=""):
    proposal = build_approach_proposal(
        "grasp", build_downward_pose(target.measurements.center_m), target_id="s1"
    )
    revision = apply_nudge(proposal, nudge)
    edit = PoseEdit(
        index, proposal, revision, target, None, ApprovalDecided(revision.id, "approved", "operator")
    )
    return build_correction(
        edit, ROBOT, calibration_text, f"c{index}", "2027-01-01T10:00:00+00:00", "live", f"e{index}"
    )


def test_stored_correction_is_relative_to_its_object(tmp_path):
    store = CorrectionStore(tmp_path)
    store.save_correction(build_nudge_correction(build_bar_selection(yaw=np.pi / 2), Nudge(dy_mm=40)))
    (correction,) = store.load_recent_corrections()
    offset_m = abs(correction.T_object_after - correction.T_object_before)[:3, 3]
    assert offset_m == pytest.approx((0.04, 0, 0), abs=0.003)
    assert correction.template.extent_m == pytest.approx((0.12, 0.03, 0.03), abs=0.001)
    assert correction.taught_pose.T_target_moved == pytest.approx(correction.T_object_after)


def test_correction_store_with_malformed_file_skips_it(tmp_path):
    store = CorrectionStore(tmp_path)
    store.save_correction(build_nudge_correction(build_cube_selection(), Nudge(dy_mm=4)))
    (tmp_path / "malformed.json").write_text("{")
    assert [correction.id for correction in store.load_recent_corrections()] == ["c0"]


@pytest.fixture
def distinct_targets():
    return [build_cube_selection(), build_bar_selection(yaw=1.0), build_cube_selection(yaw=0.5)]


def check_offsets(targets, offsets_mm=SIMILAR_OFFSETS_MM, calibration_texts=("a", "a", "a")):
    corrections = [
        build_nudge_correction(target, Nudge(*offsets_mm[index]), index, calibration_texts[index])
        for index, target in enumerate(targets)
    ]
    return check_systematic_offset(corrections)


def test_systematic_offset_on_distinct_objects_reports_mean_offset(distinct_targets):
    assert "x +6 mm" in check_offsets(distinct_targets)


def test_systematic_offset_with_two_corrections_is_not_reported(distinct_targets):
    assert check_offsets(distinct_targets[:2]) is None


def test_systematic_offset_on_one_object_is_not_reported():
    assert check_offsets([build_cube_selection()] * 3) is None


def test_systematic_offset_with_different_directions_is_not_reported(distinct_targets):
    assert check_offsets(distinct_targets, [(6, 0), (0, 6), (-6, 0)]) is None


def test_systematic_offset_across_calibrations_is_not_reported(distinct_targets):
    assert check_offsets(distinct_targets, calibration_texts=("b", "a", "a")) is None

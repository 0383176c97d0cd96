import dataclasses

import pytest

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.episodes.analysis.comparison import compare_episodes, find_first_difference
from backend.episodes.reader import EpisodeReader
from backend.events.robot import (
    ApprovalDecided,
)
from tests.support.episode_builder import (
    EpisodeBuilder,
    build_episode_proposal,
    record_pick_and_place,
)

EMPTY_GRASP_FIELDS = {
    "grasp_state": "empty",
    "refusal": Refusal(RefusalCode.EMPTY_GRASP, "Closed to 0.2 mm."),
}


def compare_files(left_path, right_path):
    with EpisodeReader(left_path) as left_episode, EpisodeReader(right_path) as right_episode:
        return compare_episodes(left_episode, right_episode)


def test_comparison_of_identical_episodes_has_no_difference(tmp_path):
    path = record_pick_and_place(tmp_path)
    assert find_first_difference(compare_files(path, path)) is None


def test_comparison_with_extra_attempt_keeps_later_decisions_aligned(tmp_path):
    builder = EpisodeBuilder(tmp_path)
    builder.record_motion(build_episode_proposal("p1", position_m=(0.5, 0.005, 0.02)), **EMPTY_GRASP_FIELDS)
    builder.record_motion(build_episode_proposal("p2"))
    builder.record_motion(build_episode_proposal("p3", "place", (0.5, 0.2, 0.05)), grasp_state="released")
    pairs = compare_files(record_pick_and_place(tmp_path), builder.end_episode())
    decision_numbers = [(pair.left and pair.left.number, pair.right.number) for pair in pairs]
    assert decision_numbers == [(None, 1), (1, 2), (2, 3)]
    assert [pair.differences for pair in pairs] == [("only in the right episode",), (), ()]


@pytest.fixture
def fork_pairs(tmp_path):
    """Compare an episode with its fork, whose second decision is edited and rejected."""
    builder = EpisodeBuilder(tmp_path, parent_id="parent", parent_decision=2)
    builder.decision_count = 1
    proposal = build_episode_proposal("p2", "place", (0.5, 0.207, 0.05))
    request = dataclasses.replace(proposal.request, grip_force_n=50)
    builder.record_approval_request(dataclasses.replace(proposal, request=request))
    builder.emit(ApprovalDecided("p2", "rejected", "operator"))
    return compare_files(record_pick_and_place(tmp_path, "parent"), builder.end_episode("failure"))


def test_comparison_with_fork_aligns_at_restored_decision(fork_pairs):
    assert fork_pairs[0].is_inherited
    assert find_first_difference(fork_pairs) == 1


def test_comparison_with_edited_decision_lists_pose_force_and_result(fork_pairs):
    expected_differences = ("pose: y +7 mm", "grip 50 N instead of 30 N", "rejected instead of released")
    assert fork_pairs[1].differences == expected_differences

import pytest

from backend.teaching.paired_comparison import OutcomePair, PairedComparison


@pytest.fixture
def comparison():
    """Return a comparison in which task "a" gains nine seeds and task "b" loses one to an error."""
    pairs = [OutcomePair("a", seed, "failure", "success") for seed in range(9)]
    pairs += [OutcomePair("b", 0, "success", "error"), OutcomePair("b", 1, "success", "success")]
    return PairedComparison("old", "new", "builtin", False, tuple(pairs))


def test_comparison_with_overall_gain_lists_regressed_task(comparison):
    assert comparison.regressed_tasks == ["b"]


def test_comparison_rows_show_each_task_and_total(comparison):
    expected_rows = [("b", "2/2", "1/2", "none", "0"), ("all", "2/11", "10/11", "9 in all", "1 in all")]
    assert comparison.format_rows()[1:] == expected_rows


def test_comparison_p_value_is_two_sided_sign_test(comparison):
    assert comparison.total_statistics.p_value == pytest.approx(22 / 1024)


@pytest.mark.parametrize("caveat", ["worse on b", "1 episodes ended in an error", "the text is not read"])
def test_comparison_conclusion_states_each_caveat(comparison, caveat):
    assert caveat in comparison.format_conclusion()

from datetime import date

import pytest

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.episodes import catalog, codecs
from backend.episodes.catalog import CatalogFilter, load_catalog_entry
from backend.episodes.notes import add_note
from tests.support.episode_builder import (
    EpisodeBuilder,
    build_episode_proposal,
    record_pick_and_place,
)


def test_catalog_entry_of_finished_episode_needs_only_stored_summary(tmp_path, monkeypatch):
    path = record_pick_and_place(tmp_path)
    monkeypatch.delattr(catalog, "EpisodeReader")
    entry = load_catalog_entry(path)
    assert (entry.outcome, entry.failure_cause, entry.summary.motions) == ("success", None, 2)
    assert codecs.decode_jpeg(entry.thumbnail).shape == (120, 160, 3)


@pytest.fixture(scope="module")
def catalog_entries(tmp_path_factory):
    directory = tmp_path_factory.mktemp("catalog")
    success_path = record_pick_and_place(directory, "a")
    add_note(success_path, "Ångström was watching")
    builder = EpisodeBuilder(
        directory, "b", task="stack-cube", playbook_sha256="ab12", started_at="2027-03-05T12:00:00"
    )
    refusal = Refusal(RefusalCode.SLIPPED, "The object fell.")
    builder.record_motion(build_episode_proposal("p1"), grasp_state="slipped", refusal=refusal)
    return [load_catalog_entry(path) for path in (success_path, builder.end_episode("failure"))]


@pytest.mark.parametrize(
    ("catalog_filter", "expected_ids"),
    [
        (CatalogFilter(), ["a", "b"]),
        (CatalogFilter(task="stack-cube"), ["b"]),
        (CatalogFilter(outcome="success"), ["a"]),
        (CatalogFilter(cause="slip"), ["b"]),
        (CatalogFilter(playbook="ab12"), ["b"]),
        (CatalogFilter(since=date(2027, 3, 5), until=date(2027, 3, 5)), ["b"]),
        (CatalogFilter(until=date(2027, 2, 1)), ["a"]),
        (CatalogFilter(search_text="ångström BOWL"), ["a"]),
        (CatalogFilter(task="stack-cube", outcome="success"), []),
    ],
)
def test_catalog_filter_matches_entries_that_meet_all_criteria(catalog_entries, catalog_filter, expected_ids):
    matching_entries = filter(catalog_filter.is_match, catalog_entries)
    assert [entry.summary.episode_id for entry in matching_entries] == expected_ids


def test_catalog_entry_with_operator_verdict_overrides_outcome(tmp_path):
    path = record_pick_and_place(tmp_path)
    add_note(path, verdict="failure")
    entry = load_catalog_entry(path)
    assert (entry.outcome, entry.failure_cause) == ("failure", "unknown")


def test_catalog_entry_with_cleared_verdict_has_recorded_outcome(tmp_path):
    path = record_pick_and_place(tmp_path)
    add_note(path, verdict="failure")
    add_note(path, verdict="unjudged")
    assert load_catalog_entry(path).outcome == "success"

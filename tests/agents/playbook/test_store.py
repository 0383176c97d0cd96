"""Playbook versions on disk: hashing, activation, merging, import and crash safety."""

import hashlib
import json
import os
import subprocess
import sys
import time

import pytest

from agents.playbook.store import PlaybookStore
from backend.common.errors import InputError
from backend.teaching.playbook import MAX_TEXT_BYTES, build_playbook, compute_playbook_diff
from tests.support.teaching_samples import build_bar_selection, build_taught_grasp

# Teaches poses, and prints each version as soon as it is stored.
WRITER_SCRIPT = """
import dataclasses, sys
from agents.playbook.store import PlaybookStore
store = PlaybookStore()
pose = store.get_playbook(sys.argv[1]).taught_poses[0]
for index in range(int(sys.argv[3])):
    print(store.add_taught_pose(dataclasses.replace(pose, id=f"{sys.argv[2]}{index}")).sha256, flush=True)
"""


@pytest.fixture
def store():
    return PlaybookStore()


def adopt_lesson(store, lesson, base=None):
    base = base or store.get_active_playbook()
    return store.adopt_edit(base.add_lesson("grasp", lesson), base, lesson)


def start_writer_process(seed_version, name, count):
    command = [sys.executable, "-c", WRITER_SCRIPT, seed_version.sha256, name, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_build_playbook_headings_assign_sections_to_roles():
    text = "# Ours\r\nBe calm.\r\n## GRASP:\r\n- Low.\n### Mugs\n```\n## code\n```\n# main\n- Plan.\n"
    playbook = build_playbook(text).add_lesson("grasp", "New\n## main").add_lesson("press", "Gently.")
    assert {name: body for name, body in playbook.sections.items() if body} == {
        "common": "Be calm.",
        "main": "- Plan.",
        "grasp": "- Low.\n### Mugs\n```\n## code\n```\n- New ## main",
        "press": "- Gently.",
    }


def test_build_playbook_unknown_heading_is_named_in_error():
    with pytest.raises(InputError, match=r"3.*'grab'"):
        build_playbook("\n# Ours\n## Grab\n- Low.")


def test_build_playbook_size_limit_counts_bytes():
    assert len(build_playbook("é" * (MAX_TEXT_BYTES // 2)).text.strip().encode()) == MAX_TEXT_BYTES
    with pytest.raises(InputError, match="48,000"):
        build_playbook("é" * (MAX_TEXT_BYTES // 2) + "e")


def test_store_version_file_is_named_by_its_hash(store):
    version = store.add_taught_pose(build_taught_grasp())
    path = store.directory / "versions" / f"{version.sha256}.json"
    assert hashlib.sha256(path.read_bytes()).hexdigest() == version.sha256
    assert PlaybookStore().get_playbook(version.sha256[:6].upper()).taught_poses[0].reason == "heavy end"


def test_get_playbook_modified_file_raises_and_allows_rollback(store):
    version = store.add_taught_pose(build_taught_grasp())
    path = store.directory / "versions" / f"{version.sha256}.json"
    path.write_bytes(path.read_bytes().replace(b"heavy", b"light"))
    with pytest.raises(InputError, match=version.sha256):
        PlaybookStore().get_active_playbook()
    assert PlaybookStore().activate_version("previous").taught_poses == ()


def test_activate_previous_undoes_one_activation_per_call(store):
    first = store.get_active_playbook()
    second = adopt_lesson(store, "Two.")
    third = adopt_lesson(store, "Three.")
    assert [line for line in compute_playbook_diff(second, third)[2:] if line[0] in "+-"] == ["+- Three."]
    assert [store.activate_version("previous").sha256 for _ in range(2)] == [second.sha256, first.sha256]
    with pytest.raises(InputError, match="playbook version"):
        store.activate_version("previous")
    assert [version.parent for version in store.list_versions()] == [None, first.sha256, second.sha256]


def test_add_taught_pose_when_frozen_stores_without_activating(store):
    first = store.get_active_playbook()
    store.set_frozen(True)
    with pytest.raises(InputError, match="frozen"):
        store.add_taught_pose(build_taught_grasp())
    assert store.get_active_playbook().sha256 == first.sha256
    store.set_frozen(False)
    assert len(store.activate_version(store.list_versions()[-1].sha256).taught_poses) == 1


def test_adopt_edit_concurrently_taught_pose_is_merged(store):
    base = store.get_active_playbook()
    PlaybookStore().add_taught_pose(build_taught_grasp())
    merged_playbook = adopt_lesson(store, "Mine.", base)
    assert (len(merged_playbook.taught_poses), "Mine." in merged_playbook.text) == (1, True)


def test_adopt_edit_conflicting_text_is_stored_but_not_activated(store):
    base = store.get_active_playbook()
    merged_playbook = adopt_lesson(store, "Mine.", base)
    with pytest.raises(InputError) as error:
        adopt_lesson(store, "Theirs.", base)
    assert store.list_versions()[-1].sha256[:12] in str(error.value)
    assert store.get_active_playbook().sha256 == merged_playbook.sha256
    assert "Theirs." in store.get_playbook(store.list_versions()[-1].sha256).text


@pytest.mark.parametrize("file_name", ["é book.json", "é book.md"])
def test_export_file_existing_path_is_not_overwritten(store, tmp_path, file_name):
    (tmp_path / file_name).write_text("user data")
    with pytest.raises(InputError, match=file_name):
        store.export_file("active", tmp_path / file_name)
    assert (tmp_path / file_name).read_text() == "user data"


def test_import_file_exported_json_keeps_hash_without_activating(store, tmp_path):
    version = store.add_taught_pose(build_taught_grasp())
    store.export_file("active", tmp_path / "é book.json")
    other_store = PlaybookStore(tmp_path / "another lab")
    assert other_store.import_file(tmp_path / "é book.json").sha256 == version.sha256
    assert other_store.get_active_playbook().taught_poses == ()


def test_import_file_markdown_with_bom_and_crlf_keeps_hash(store, tmp_path):
    version = store.add_taught_pose(build_taught_grasp())
    markdown_path = tmp_path / "é book.md"
    store.export_file("active", markdown_path)
    markdown_path.write_bytes(b"\xef\xbb\xbf" + markdown_path.read_bytes().replace(b"\n", b"\r\n"))
    assert store.import_file(markdown_path).sha256 == version.sha256


@pytest.mark.parametrize(
    ("key", "invalid_value"),
    [
        ("T_target_moved", [[2, 0, 0, 0]] * 4),
        ("target", None),
        ("width_m", 5),
        ("grip_force_n", "NaN"),
        ("purpose", "x"),
    ],
)
def test_import_file_malformed_taught_pose_is_rejected(store, tmp_path, key, invalid_value):
    stored = json.loads(build_playbook("Text.", (build_taught_grasp(),)).content)
    stored["taught"][0][key] = invalid_value
    (tmp_path / "bad.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match=r"bad\.json"):
        store.import_file(tmp_path / "bad.json")
    assert len(store.list_versions()) == 1


def test_store_concurrent_writers_lose_no_version(store):
    seed_version = store.add_taught_pose(build_taught_grasp(build_bar_selection(size_m=(0.02, 0.02, 0.02))))
    writer_processes = [start_writer_process(seed_version, name, 25) for name in "ab"]
    saved_hashes = [
        line for process in writer_processes for line in process.communicate(timeout=120)[0].split()
    ]
    assert len(saved_hashes) == 50
    assert set(saved_hashes) < {version.sha256 for version in store.list_versions()}
    assert len(store.get_active_playbook().taught_poses) == 51


def test_store_killed_writer_loses_no_version(store):
    seed_version = store.add_taught_pose(build_taught_grasp(build_bar_selection(size_m=(0.02, 0.02, 0.02))))
    for attempt in range(4):
        with start_writer_process(seed_version, f"k{attempt}-", 40) as process:
            saved_hashes = [process.stdout.readline().strip()]
            time.sleep(0.004 * attempt)
            process.kill()
            saved_hashes += process.stdout.read().split()
        reopened_store = PlaybookStore()
        assert set(saved_hashes) <= {
            reopened_store.get_playbook(version.sha256).sha256 for version in reopened_store.list_versions()
        }
        assert f"k{attempt}-{len(saved_hashes) - 1}" in {
            pose.id for pose in reopened_store.get_active_playbook().taught_poses
        }


@pytest.mark.parametrize("failing_write", range(3))
def test_store_failed_write_leaves_store_consistent(store, monkeypatch, failing_write):
    previous_version = adopt_lesson(store, "Kept.")
    original_replace = os.replace
    write_indices = iter(range(9))

    def replace_or_fail(source, target):
        if next(write_indices) == failing_write:
            raise OSError("No space left on device")
        original_replace(source, target)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    with pytest.raises(OSError, match="No space"):
        adopt_lesson(store, "Cut off.")
    reopened_store = PlaybookStore()
    assert reopened_store.get_active_playbook().sha256 == previous_version.sha256
    assert all(reopened_store.get_playbook(version.sha256).text for version in reopened_store.list_versions())
    assert "Cut off." in adopt_lesson(reopened_store, "Cut off.").text

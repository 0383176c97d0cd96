"""Lookup and selection of tasks."""

import pytest

from backend.common.errors import InputError
from backend.common.files import get_config_directory
from hardware.sim.tasks.definitions import load_task, load_task_instructions, select_tasks


def test_load_task_instructions_with_invalid_user_task_lists_its_error_after_builtin_tasks():
    task_directory = get_config_directory() / "tasks"
    task_directory.mkdir(parents=True)
    (task_directory / "broken.toml").write_text("instruction = 3 3")
    instructions = load_task_instructions()
    assert next(iter(instructions)) == "pick-place"
    assert "broken.toml" in instructions["broken"]


def test_select_tasks_without_filter_returns_whole_suite():
    assert len(select_tasks("core", [])) == 13


def test_select_tasks_with_filter_returns_requested_tasks():
    assert select_tasks("core", ["unstack"]) == ["unstack"]


def test_select_tasks_with_directory_returns_its_task_files(tmp_path):
    (tmp_path / "custom.toml").touch()
    (tmp_path / "scene.xml").touch()
    assert select_tasks(str(tmp_path), []) == [str(tmp_path / "custom.toml")]


@pytest.mark.parametrize(
    ("suite", "requested_tasks", "expected_pattern"),
    [("cor", [], "'cor'"), ("basic", ["unstack"], "'unstack'"), (None, [], "--suite")],
)
def test_select_tasks_with_invalid_selection_names_it(suite, requested_tasks, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern):
        select_tasks(suite, requested_tasks)


def test_load_task_with_unknown_name_lists_valid_names():
    with pytest.raises(InputError, match=r"pick-plaice.*pick-place"):
        load_task("pick-plaice")


def test_load_task_with_scene_file_names_scene_key(tmp_path):
    (tmp_path / "scène.xml").write_text("<mujoco/>")
    with pytest.raises(InputError, match=r'scene = "scène\.xml"'):
        load_task(tmp_path / "scène.xml")


def test_lab_suite_has_at_least_30_randomized_tasks():
    tasks = [load_task(name) for name in select_tasks("lab", [])]
    assert len(tasks) >= 30
    assert all(any(config.random_m for config in task.objects.values()) for task in tasks)

"""Routines in playbook versions and in files, and their edits."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from agents.playbook.routine_draft import RoutineDraft
from agents.playbook.store import PlaybookStore
from backend.common.errors import InputError, RefusedError
from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import to_json
from backend.domain.proposal import MotionRequest
from backend.routines import editing
from backend.routines.builder import build_routine
from backend.routines.demonstration import DemonstratedMotion, DemonstrationLog
from backend.routines.routine_file import load_routine
from backend.routines.runner import RoutineRunner
from backend.routines.views import move_view
from backend.teaching.playbook import compute_playbook_diff
from tests.support.command_line import invoke_command, invoke_json_command
from tests.support.routine_samples import get_sample_routine
from tests.support.urdf_samples import get_shipped_robot

pytestmark = pytest.mark.xdist_group("routine_sample")


@pytest.fixture
def routine():
    return get_sample_routine()


@pytest.fixture
def store(routine):
    store = PlaybookStore()
    store.change_active_playbook(lambda playbook: playbook.add_routine(routine), "")
    return store


def test_episode_routine_stores_each_step_relative_to_its_object(routine):
    grasp, place = routine.steps[:2]
    assert [routine.find_object_name(step.reference_index) for step in (grasp, place)] == ["cube", "tray"]
    assert np.linalg.norm(grasp.request.T_base_tcp[:3, 3] - (0, 0, 0.02)) < 0.012
    assert grasp.outcome.width_m == pytest.approx(0.04, abs=0.002)
    assert place.outcome.stays_in_position
    assert np.linalg.norm(place.outcome.T_goal_released[:2, 3]) < 0.005


def test_playbook_has_format_version_3_only_while_it_has_routines(store):
    playbook = store.get_active_playbook()
    assert json.loads(playbook.content)["version"] == 3
    assert playbook.remove_routine("tidy").content == store.get_playbook("previous").content


def test_playbook_diff_shows_a_changed_force(store, routine):
    step = routine.steps[0]
    changed = editing.replace_step(
        routine, 0, replace(step, request=replace(step.request, grip_force_n=45.0))
    )
    playbook = store.get_active_playbook()
    diff_lines = compute_playbook_diff(playbook, playbook.add_routine(changed, "Tidy"))
    assert ["45 N" in line for line in diff_lines if line.startswith(("- ", "+ "))] == [False, True]


def test_playbook_export_and_import_keep_routines(store, tmp_path):
    store.export_file("active", tmp_path / "all.json")
    (tmp_path / "text.md").write_text("## Common\nBe gentle.")
    assert (
        PlaybookStore(tmp_path / "other").import_file(tmp_path / "all.json").sha256
        == store.get_active_sha256()
    )
    assert [routine.name for routine in store.import_file(tmp_path / "text.md").routines] == ["Tidy"]


def test_text_edit_of_an_older_version_keeps_a_routine_that_was_saved_meanwhile(store):
    base = store.get_playbook("previous")
    merged = store.adopt_edit(base.add_lesson("common", "Be gentle."), base, "")
    assert ("Be gentle." in merged.text, len(merged.routines)) == (True, 1)


def test_routine_commands_round_trip_a_file_and_refuse_a_duplicate_name(store, tmp_path):
    path = tmp_path / "tidy.json"
    invoke_json_command("routine", "export", "tidy", path)
    with pytest.raises(InputError):
        invoke_command("routine", "import", path)
    invoke_json_command("routine", "import", path, "--name", "Copy")
    invoke_json_command("routine", "delete", "Tidy")
    (record,) = invoke_json_command("routine", "list")["routines"]
    assert (record["name"], record["objects"]) == ("Copy", ["cube", "tray"])


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content.update(version=3),
        lambda content: content.update(name="two\nlines"),
        lambda content: content["steps"][0].update(reference_index=99),
        lambda content: content["steps"][0].update(reference_index=-1),
        lambda content: content["steps"][0]["request"].update(T_base_tcp=[[1, 2], [3, 4]]),
        lambda content: content["steps"][0]["request"].update(direction=[1, "NaN", 0]),
        lambda content: content["steps"][0]["request"].update(width_m="NaN"),
        lambda content: content["steps"][0]["request"].update(q=[1, 2]),
        lambda content: content["steps"][0]["request"].update(depth_range_m=[0, "NaN"]),
        lambda content: content["steps"][0]["request"].update(
            rotation={"offset_m": [0, 0, 0], "axis": [0, 0, 1], "angle_rad": "NaN"}
        ),
        lambda content: content["views"][0].update(normals=[1, 2, 3]),
    ],
)
def test_load_routine_with_invalid_content_raises_input_error(routine, tmp_path, corrupt):
    content = json.loads(to_json(routine))
    corrupt(content)
    (tmp_path / "routine.json").write_text(json.dumps(content))
    with pytest.raises(InputError):
        load_routine(tmp_path / "routine.json")


def test_draft_that_was_not_saved_is_restored_by_the_next_process(store):
    draft = RoutineDraft(store)
    draft.open_routine("Tidy")
    draft.apply_change(replace(draft.routine, name="Renamed"))
    restored = RoutineDraft(store)
    restored.reload_routines()
    restored.save_routine()
    assert [routine.name for routine in store.get_active_playbook().routines] == ["Renamed"]


@pytest.fixture
def outdated_draft(store, routine):
    """Return a restored draft of a routine that another process has changed since."""
    draft = RoutineDraft(store)
    draft.open_routine("Tidy")
    draft.apply_change(replace(draft.routine, description="mine"))
    other_routine = replace(routine, description="theirs")
    PlaybookStore().change_active_playbook(lambda playbook: playbook.add_routine(other_routine, "Tidy"), "")
    restored_draft = RoutineDraft(PlaybookStore())
    restored_draft.reload_routines()
    return restored_draft


def list_descriptions():
    return [routine.description for routine in PlaybookStore().get_active_playbook().routines]


@pytest.mark.parametrize("change", [RoutineDraft.save_routine, RoutineDraft.delete_routine])
def test_draft_of_a_concurrently_changed_routine_is_refused_and_both_are_kept(outdated_draft, change):
    with pytest.raises(InputError):
        change(outdated_draft)
    assert (list_descriptions(), outdated_draft.routine.description) == (["theirs"], "mine")


def test_renamed_draft_of_a_concurrently_changed_routine_is_saved_beside_it(outdated_draft):
    outdated_draft.apply_change(replace(outdated_draft.routine, name="Mine"))
    outdated_draft.save_routine()
    assert list_descriptions() == ["theirs", "mine"]


def test_draft_that_is_saved_twice_replaces_its_own_version(routine):
    draft = RoutineDraft(PlaybookStore())
    for description in ("first", "second"):
        draft.apply_change(replace(routine, description=description))
        draft.save_routine()
    assert list_descriptions() == ["second"]


def test_deleting_a_step_drops_the_object_that_only_it_used(routine):
    shortened = editing.replace_step(routine, 1)
    assert {view.object_name for view in shortened.views} == {"cube"}


def test_insert_steps_from_another_layout_reuses_the_known_objects(routine):
    T_layout = make_transform((0.05, 0.1, 0), make_axis_rotation((0, 0, 1), 0.5))
    fragment = replace(routine, views=tuple(move_view(view, T_layout) for view in routine.views))
    extended = editing.insert_steps(routine, len(routine.steps), fragment)
    assert (extended.object_names, len(extended.steps)) == (["cube", "tray"], 2 * len(routine.steps))
    original_view, inserted_view = (
        extended.views[extended.steps[index].target_index] for index in (1, len(routine.steps) + 1)
    )
    np.testing.assert_allclose(
        inserted_view.T_base_object[:3, 3], original_view.T_base_object[:3, 3], atol=0.004
    )


@pytest.mark.parametrize("new_name", ["Tray", "the cell", " ", "x" * 200])
def test_rename_object_to_a_used_or_invalid_name_raises_input_error(routine, new_name):
    with pytest.raises(InputError):
        editing.rename_object(routine, "cube", new_name)


def test_rename_object_leaves_a_longer_name_that_contains_it_in_step_names(routine):
    routine = editing.rename_object(routine, "tray", "cube 2")
    assert editing.rename_object(routine, "cube", "vial").steps[1].name == "Place vial at cube 2"


def test_routine_with_joint_step_of_other_arm_is_refused_before_its_first_step(routine, tmp_path):
    robot = get_shipped_robot("ur5")
    log = DemonstrationLog(robot)
    T_base_tcp = robot.compute_tcp_pose(robot.arm.home_q)
    request = MotionRequest("joints", T_base_tcp, q=robot.arm.home_q)
    log.add_motion(DemonstratedMotion(request, None, T_base_tcp, None, None, None))
    (tmp_path / "a.json").write_bytes(to_json(editing.insert_steps(routine, 2, build_routine(log))))
    routine = load_routine(tmp_path / "a.json")
    assert [step.check_robot(robot) for step in routine.steps] == [None] * 3
    with pytest.raises(RefusedError) as error_info:
        RoutineRunner(SimpleNamespace(robot=get_shipped_robot("panda")), None, routine, {}, "operator")
    assert error_info.value.refusal.code == RefusalCode.OTHER_ROBOT

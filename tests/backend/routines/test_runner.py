"""Replay of routines on other layouts, in the simulator."""

import json
import re
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from agents.builtin.routine_script import find_routine_name
from agents.external.client import Robot
from agents.playbook.store import PlaybookStore
from app.core.application_core import open_core
from app.core.routine_card import RoutineCard
from backend.common.errors import Refusal, RefusedError
from backend.common.geometry import R_DOWN, Nudge, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import AttachedObject
from backend.episodes.reader import EpisodeReader
from backend.events.commands import (
    EditProposalCommand,
    ForkEpisodeCommand,
    LoadTaskCommand,
    ReleaseStopCommand,
    RunEpisodeCommand,
    SetToolServerCommand,
)
from backend.events.conversation import ToolCalled, ToolResultReturned
from backend.events.robot import ApprovalDecided, CandidatesGenerated, MotionStarted, RequestRefused
from backend.events.routine import (
    OpenRoutineCommand,
    RecordRoutineCommand,
    RoutineEditorChanged,
    RunRoutineCommand,
)
from backend.proposals.contact_offers import ContactOffers
from backend.routines.builder import build_routine
from backend.routines.demonstration import DemonstratedMotion, DemonstrationLog
from backend.routines.editing import replace_step
from backend.routines.preview import RoutinePreview
from backend.routines.request_frames import compute_target_motion
from backend.routines.runner import RoutineRunner, resolve_arguments
from backend.sampling.contact_options import PushOptions
from backend.supervisor.workflow import ProposalOutcome
from hardware.sim.ground_truth import GroundTruth
from tests.support.command_line import invoke_command
from tests.support.routine_samples import (
    BLUE_TRAY,
    INSTRUCTION,
    RED_CUBE,
    create_tool_context,
    find_ref,
    get_sample_routine,
    open_scene,
    run_routine,
    write_task,
)
from tests.support.supervisor_harness import get_low_resolution_cell
from tests.support.tool_driver import ToolDriver

pytestmark = pytest.mark.xdist_group("routine_sample")

MOVED_CUBE = RED_CUBE | {"position_m": [0.56, 0.15], "yaw_deg": -10}
MOVED_TRAY = BLUE_TRAY | {"position_m": [0.45, -0.12], "yaw_deg": 70}
GREEN_CUBE = RED_CUBE | {"colour": "green", "position_m": [0.4, 0.1]}


def collect_events(core, event_type):
    events = []
    core.event_bus.subscribe(lambda entry: isinstance(entry.event, event_type) and events.append(entry.event))
    return events


def build_routine_with_narrow_grip():
    routine = get_sample_routine()
    grasp = routine.steps[0]
    return replace_step(routine, 0, replace(grasp, outcome=replace(grasp.outcome, width_m=0.02)))


@pytest.mark.parametrize(
    ("objects", "expected_code"),
    [
        ({"cube": GREEN_CUBE}, RefusalCode.OBJECT_MISSING),
        ({"cube": MOVED_CUBE | {"size_m": [0.065] * 3}}, RefusalCode.OBJECT_MISSING),
        ({"cube": MOVED_CUBE, "twin": GREEN_CUBE | {"colour": "red"}}, RefusalCode.OBJECT_AMBIGUOUS),
        ({"cube": MOVED_CUBE, "tray": MOVED_TRAY | {"colour": "yellow"}}, RefusalCode.OBJECT_MISSING),
    ],
)
def test_run_routine_with_missing_or_ambiguous_object_refuses_before_moving(tmp_path, objects, expected_code):
    with open_scene(tmp_path, **{"tray": MOVED_TRAY} | objects) as core:
        motions = collect_events(core, MotionStarted)
        result = run_routine(create_tool_context(core, get_sample_routine()))
    assert (result["refused"]["code"], result["refused"]["moved"], motions) == (expected_code, False, [])


@pytest.mark.slow
def test_external_agent_runs_a_listed_routine_on_an_object_of_another_shape(tmp_path):
    PlaybookStore().change_active_playbook(lambda playbook: playbook.add_routine(get_sample_routine()), "")
    can = {"shape": "cylinder", "size_m": [0.03, 0.03, 0.07], "colour": "green", "position_m": [0.42, 0.1]}
    with open_scene(tmp_path, "can", can=can, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        core.handle_command(SetToolServerCommand(True))
        with Robot() as robot:
            scene_view = robot.call("look")
            (ref,) = (entry["ref"] for entry in scene_view["objects"] if entry["colour"] == "green")
            result = robot.call(
                "run_routine", routine=scene_view["routines"][0]["name"], objects={"Cube": ref}
            )
        assert result["receipt"]["completed"]
        assert core.episode_manager.wait_for_task_result().success


@pytest.mark.slow
def test_run_routine_with_object_displaced_after_its_release_stops(tmp_path):
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:

        def displace_cube(entry):
            if isinstance(entry.event, MotionStarted) and entry.event.segment_name == "retreat":
                GroundTruth(core.devices).displace_object("cube", (0.007, 0.02, 0))

        core.event_bus.subscribe(displace_cube)
        result = run_routine(create_tool_context(core, get_sample_routine()))
    assert (result["refused"]["code"], result["routine"]["completed"]) == ("result_differs", 1)


@pytest.mark.slow
def test_fork_compares_the_resumed_step_with_its_demonstration(tmp_path):
    routine = build_routine_with_narrow_grip()
    PlaybookStore().change_active_playbook(lambda playbook: playbook.add_routine(routine), "")
    with open_core(get_low_resolution_cell()) as core:
        task = write_task(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY)
        parent_path = core.run_episode(RunEpisodeCommand(task, agent="builtin"), tmp_path).path
        events = collect_events(core, ToolResultReturned | ApprovalDecided)
        core.run_episode(ForkEpisodeCommand(parent_path, 1), tmp_path)
    assert isinstance(events[0], ApprovalDecided)
    assert events[1].refusal_code == "result_differs"


@pytest.mark.parametrize(
    ("arguments", "expected_code"), [({"lid": "s1"}, "bad_arguments"), ({"cube": "s99"}, "unknown_selection")]
)
def test_run_routine_with_unknown_argument_is_refused(tmp_path, arguments, expected_code):
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        context = create_tool_context(core, get_sample_routine())
        assert run_routine(context, objects=arguments)["refused"]["code"] == expected_code
        with pytest.raises(RefusedError):
            run_routine(context, from_step=50)


def test_run_routine_with_other_grip_width_stops_and_continues_from_the_next_step(tmp_path):
    routine = build_routine_with_narrow_grip()
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        context = create_tool_context(core, routine)
        result = run_routine(context)
        assert (result["refused"]["code"], result["routine"]["completed"]) == ("result_differs", 0)
        assert re.search(r"(39|40|41) mm, against 20 mm", result["refused"]["cause"])
        GroundTruth(core.devices).displace_object("tray", (0.06, -0.03, 0), 0.4)
        context.wait_for_duration(0.3)
        assert run_routine(context, from_step=2).get("refused") is None
        assert core.episode_manager.wait_for_task_result().success


def test_runner_stop_that_is_reset_during_planning_ends_the_run(tmp_path):
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        stops = []

        def stop_and_reset(entry):
            if isinstance(entry.event, CandidatesGenerated) and not stops:
                stops.append(core.supervisor.latch_stop("Stop."))
                core.supervisor.release_stop()

        core.event_bus.subscribe(stop_and_reset)
        runner = RoutineRunner(core.proposal_service, core.supervisor, get_sample_routine(), {}, "agent")
        result = runner.run_steps(threading.Event(), lambda *_: pytest.fail("a step was submitted"))
    assert (result.next_index, result.refusal.code) == (0, RefusalCode.STOPPED)


def test_push_toward_an_object_follows_that_object_on_a_new_layout(tmp_path):
    mat = {"size_m": [0.1, 0.08, 0.008], "colour": "blue"}
    with open_scene(tmp_path, relation="on", cube=RED_CUBE, tray=mat | {"position_m": [0.46, 0.1]}) as core:
        service = core.proposal_service
        offer = ContactOffers(service, "operator").offer_pushes(
            find_ref(core, "red"), PushOptions(goal_m=np.array([0.46, 0.03, 0]))
        )
        request = offer.candidates[0].request
        log = DemonstrationLog(service.robot)
        log.initial_objects = service.world_model.list_objects()
        log.add_motion(DemonstratedMotion(request, None, request.T_base_tcp, service.get_target(request)))
        routine = build_routine(log)
    with open_scene(tmp_path, relation="on", cube=RED_CUBE, tray=mat | {"position_m": [0.53, 0.06]}) as core:
        request = RoutinePreview(core.proposal_service, routine, {}).steps[0].proposal.request
    end_m = compute_target_motion(request) @ (*RED_CUBE["position_m"], 0, 1)
    np.testing.assert_allclose(end_m[:2], (0.53, -0.01), atol=0.006)


def test_run_routine_paused_during_planning_submits_no_step_and_ends_if_the_object_is_released(tmp_path):
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        context = create_tool_context(core, get_sample_routine())
        events = collect_events(core, MotionStarted | CandidatesGenerated)
        context.is_pause_requested = lambda: isinstance(events[-1], CandidatesGenerated)
        result = run_routine(context)
        assert (result.get("refused"), result["routine"]["completed"]) == (None, 1)
        core.proposal_service.world_model.set_attached_object(None)
        refusal = context.routine_runner.run_steps(threading.Event(), lambda *_: pytest.fail("moved")).refusal
    assert "The cube has left the gripper" in refusal.cause


def test_run_routine_from_a_later_step_keeps_the_objects_of_the_stopped_call(tmp_path):
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        context = create_tool_context(core, get_sample_routine())
        run_routine(context, objects={"tray": "s99"})
        assert run_routine(context, from_step=2)["refused"]["code"] == "unknown_selection"


def test_resolve_arguments_ignores_a_ref_that_no_remaining_step_uses():
    routine = get_sample_routine()
    routine = replace(routine, steps=routine.steps[1::-1])
    assert resolve_arguments(routine, {"tray": "s99"}, SimpleNamespace(attached_object=None), 1) == {}


def test_run_command_during_a_stop_is_refused_before_a_queued_reset(tmp_path):
    PlaybookStore().change_active_playbook(lambda playbook: playbook.add_routine(get_sample_routine()), "")
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        events = collect_events(core, RequestRefused | MotionStarted)
        core.supervisor.latch_stop("Stop.")
        for command in (OpenRoutineCommand("Tidy"), RunRoutineCommand(), ReleaseStopCommand()):
            core.handle_command(command)
        core.job_runner.join_all_jobs()
    assert [event.refusal.code for event in events] == [RefusalCode.STOPPED]


def test_recording_past_the_step_limit_keeps_its_first_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("app.core.routine_commands.MAX_STEP_COUNT", 1)
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        states = collect_events(core, RoutineEditorChanged)
        core.handle_command(RecordRoutineCommand(0))
        driver = ToolDriver(core)
        for width_mm in (70, 80):
            driver.call_tool("gripper", width_mm=width_mm)
        core.handle_command(LoadTaskCommand("pick-place", 0))
        assert "later motions are not recorded" in states[-1].message
        core.handle_command(RecordRoutineCommand(None))
    assert len(states[-1].steps) == 1
    assert "The last 1 exceed the limit" in states[-1].message


def test_card_refuses_a_nudge_that_a_step_without_a_pose_cannot_store(tmp_path):
    routine = get_sample_routine()
    routine = replace(routine, steps=(replace(routine.steps[0], starts_at_tcp=True),))
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        card = RoutineCard(core.proposal_service)
        proposal = card.show_step(routine, 0, {}).steps[0].proposal
        with pytest.raises(RefusedError, match="no pose of its own"):
            card.apply_edit(EditProposalCommand(proposal.id, Nudge(dx_mm=1)))
        assert (
            card.apply_edit(EditProposalCommand(proposal.id, grip_force_n=45.0))[1].request.grip_force_n == 45
        )


@pytest.mark.parametrize(("instruction", "expected_name"), [("tidy.", "Tidy"), ("Sort", "Sort"), (".", None)])
def test_find_routine_name_prefers_a_name_and_matches_no_empty_description(instruction, expected_name):
    routines = [{"name": "Tidy", "description": ""}, {"name": "Sort", "description": "Tidy"}]
    assert find_routine_name({"task": instruction, "routines": routines}) == expected_name


@pytest.mark.slow
def test_playbook_check_of_a_version_that_lost_a_routine_reports_a_regression(tmp_path, monkeypatch):
    store = PlaybookStore()
    routine = replace(get_sample_routine(), name="Clear the bench")
    store.change_active_playbook(lambda playbook: playbook.add_routine(routine), "")
    task_path = Path(write_task(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY))
    task_path.write_text(task_path.read_text().replace(INSTRUCTION, routine.name))
    monkeypatch.setattr("app.evaluation.playbook_comparison.load_cell", lambda _: get_low_resolution_cell())
    arguments = "--task", task_path, "--seeds", "0-0", "--jobs", 1, "--out", tmp_path, "--json"
    result = invoke_command("playbook", "check", "previous", *arguments)
    assert (result.exit_code, json.loads(result.stdout)["worse"]) == (1, [task_path.stem])
    (episode_path,) = tmp_path.glob(f"{store.get_active_sha256()[:12]}-builtin/**/*.mcap")
    with EpisodeReader(episode_path) as episode:
        events = list(map(episode.get_event, episode.get_event_indices(ToolCalled, ApprovalDecided)))
    assert [event.name for event in events if isinstance(event, ToolCalled)] == ["run_routine", "finish"]
    assert sum(isinstance(event, ApprovalDecided) for event in events) == len(routine.steps)


@pytest.mark.parametrize(("added_point_count", "expected_proposal_count"), [(50, 3), (-50, 1)])
def test_runner_replans_a_placement_whose_held_model_grew_but_not_after_a_loss(
    tmp_path, added_point_count, expected_proposal_count
):
    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        world_model = core.proposal_service.world_model
        cube = world_model.get_selection(find_ref(core, "red"))
        world_model.set_attached_object(
            AttachedObject(cube, make_transform(cube.measurements.center_m, R_DOWN), 0.04)
        )
        points = np.resize(cube.points, (len(cube.points) + added_point_count, 3))
        result = SimpleNamespace(
            refusal=Refusal(RefusalCode.ATTACHED_CHANGED, ""),
            attached_object=replace(world_model.attached_object, selection=replace(cube, points=points)),
            has_contact=None,
            measurements=None,
            motion_duration_s=0.0,
            executed_segments=(),
        )
        proposals = []

        def execute_proposal(_, proposal):
            proposals.append(proposal)
            return ProposalOutcome(proposal, SimpleNamespace(answer="approved"), result, "")

        runner = RoutineRunner(core.proposal_service, core.supervisor, get_sample_routine(), {}, "agent", 1)
        refusal = runner.run_steps(threading.Event(), execute_proposal).refusal
    assert (refusal.code, len(proposals)) == (RefusalCode.ATTACHED_CHANGED, expected_proposal_count)


@pytest.mark.parametrize(("is_refused_in_pause", "expected_proposal_count"), [(True, 3), (False, 1)])
def test_runner_replans_a_grasp_after_a_collision_only_in_the_pre_grasp_pause(
    tmp_path, is_refused_in_pause, expected_proposal_count
):
    proposals = []

    def execute_proposal(_, proposal):
        proposals.append(proposal)
        result = SimpleNamespace(
            refusal=Refusal(RefusalCode.COLLISION, "", segment_name="approach"),
            motion_duration_s=0.0,
            executed_segments=("transit",),
            is_refused_in_pause=is_refused_in_pause,
        )
        return ProposalOutcome(proposal, SimpleNamespace(answer="approved"), result, "")

    with open_scene(tmp_path, cube=MOVED_CUBE, tray=MOVED_TRAY) as core:
        runner = RoutineRunner(core.proposal_service, core.supervisor, get_sample_routine(), {}, "agent")
        refusal = runner.run_steps(threading.Event(), execute_proposal).refusal
    assert (refusal.code, len(proposals)) == (RefusalCode.COLLISION, expected_proposal_count)

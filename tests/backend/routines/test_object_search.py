"""The search for the objects of a routine in rendered frames."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from backend.perception.objects.exposed_support import replace_bottom
from backend.perception.objects.mechanism import select_points
from backend.routines import runner
from backend.routines.observed_scene import ObservedScene
from backend.routines.views import build_view
from tests.support.routine_samples import BLUE_TRAY, RED_CUBE, find_ref, get_sample_routine, open_scene

pytestmark = pytest.mark.xdist_group("routine_sample")

CAN = {"shape": "cylinder", "size_m": [0.04, 0.04, 0.09], "colour": "green", "position_m": [0.42, 0.0]}


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    with open_scene(tmp_path_factory.mktemp("scene"), cube=RED_CUBE, tray=BLUE_TRAY, can=CAN) as core:
        yield core


@pytest.mark.parametrize(("is_on_table", "expected_match_count"), [(False, 1), (True, 0)])
def test_search_view_matches_a_taller_object_only_if_the_view_had_no_support(
    core, is_on_table, expected_match_count
):
    world_model = core.proposal_service.world_model
    scene = runner.observe_scene(world_model)
    can = world_model.get_selection(find_ref(core, "green"))
    top = select_points(can, can.points[:, 2] > 0.065)
    top = replace(top, measurements=replace_bottom(can.measurements, 0.065))
    matches = scene.search_view(replace(build_view(top, "can"), is_on_table=is_on_table))
    assert len(matches) == expected_match_count


@pytest.mark.slow
def test_runner_finds_objects_that_one_observation_lacks_in_newer_frames(core, monkeypatch):
    routine = get_sample_routine()
    observe_scene = runner.observe_scene
    frame_times_s = []

    def observe_empty_scene_once(world_model):
        scene = observe_scene(world_model)
        frame_times_s.append(scene.frames[0].time_s)
        return scene if len(frame_times_s) > 1 else ObservedScene([], scene.frames)

    def stop_at_proposal(_, proposal):
        raise InterruptedError(proposal.request.primitive_name)

    monkeypatch.setattr(runner, "observe_scene", observe_empty_scene_once)
    routine_runner = runner.RoutineRunner(core.proposal_service, core.supervisor, routine, {}, "agent")
    with pytest.raises(InterruptedError, match="grasp"):
        routine_runner.run_steps(threading.Event(), stop_at_proposal)
    assert np.diff(frame_times_s).min() > 0

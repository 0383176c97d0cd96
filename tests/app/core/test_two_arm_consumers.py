"""With two arms, routines, taught poses, ROS 2 goals, forks and offline checks use the right one."""

import json
import threading
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from agents.tools.context import ToolContext
from agents.tools.routines import RunRoutineTool
from app.core.fork_point import load_fork_point
from app.ros2.goal_executor import GoalExecutor
from app.ros2.goal_queue import GoalQueue
from app.terminal.session import offer_gripper_activation
from backend.common.errors import RefusedError
from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from backend.devices.sensor_data import GripperState
from backend.domain.proposal import MotionRequest
from backend.events.commands import ForkEpisodeCommand, TeachPoseCommand
from backend.robot.model import RobotModel
from backend.routines.builder import build_routine
from backend.routines.demonstration import DemonstrationLog
from backend.routines.manipulator import select_routine_service
from backend.routines.preview import RoutinePreview
from tests.support.command_line import invoke_command
from tests.support.ros2.goal_fields import build_trajectory_fields
from tests.support.supervisor_harness import open_supervisor_harness
from tests.support.tool_driver import ToolDriver
from tests.support.user_directories import isolate_user_directories

CELL = load_cell(Path("dual-panda"))


@pytest.fixture(scope="module")
def harness():
    camera = CELL.cameras["front_left"].model_copy(update={"width": 320, "height": 240})
    cell = CELL.model_copy(update={"cameras": {"front_left": camera}})
    with isolate_user_directories(), open_supervisor_harness(task="two-arm-transfer", cell=cell) as opened:
        yield opened


def get_tcp_heights_mm(harness):
    states = harness.proposal_service.world_model.get_start_states()
    robots = harness.proposal_service.robot.cell_robots
    return np.array([robots[name].compute_tcp_pose(state.q)[2, 3] * 1000 for name, state in states.items()])


def raise_arm(harness, name, height_m):
    service = harness.proposal_service.select_manipulator(name)
    service.world_model.capture_observation()
    T_base_tcp = service.robot.compute_tcp_pose(service.world_model.get_start_state().q)
    request = MotionRequest("move", make_transform((0, 0, height_m)) @ T_base_tcp, is_straight=True)
    outcome = harness.supervisor.execute_proposal(
        service.create_proposal(request, "agent"), threading.Event()
    )
    assert outcome.execution_result.is_completed


@pytest.fixture(scope="module")
def demonstration(harness):
    """Raise the right arm by 10 mm, then the left one, then lower the right one again."""
    log = DemonstrationLog(harness.proposal_service.robot)
    unsubscribe = harness.core.event_bus.subscribe(lambda entry: log.handle_event(entry.event))
    for name, height_m in (("right", 0.01), ("left", 0.01), ("right", -0.01)):
        raise_arm(harness, name, height_m)
    unsubscribe()
    return log


def test_demonstration_ends_when_other_arm_moves(demonstration):
    assert demonstration.other_manipulator == "left"
    assert [step.request.manipulator for step in build_routine(demonstration).steps] == ["right"]


def test_routine_previews_and_moves_its_arm(harness, demonstration):
    routine = build_routine(demonstration)
    (step,) = RoutinePreview(harness.proposal_service, routine, {}).steps
    assert (step.problem, list(step.proposal.other_start_states)) == ("", ["left"])
    heights_mm = get_tcp_heights_mm(harness)
    routines = [replace(routine, name="Raise")]
    context = ToolContext(
        harness.proposal_service, harness.supervisor, "agent", get_routines=lambda: routines
    )
    result = RunRoutineTool(routine="Raise").run_call(context)
    assert (result.refusal_code, result.data["robot"]["arm"]) == (None, "right")
    assert get_tcp_heights_mm(harness) - heights_mm == pytest.approx([0, 10], abs=1)


def test_step_without_arm_moves_arm_of_envelope(harness):
    driver = ToolDriver(harness.core)
    driver.call_tool("step", dz_mm=-2, arm="left")
    driver.call_tool("envelope", corner="tcp + [9, 9, 9]", opposite="tcp - [9, 9, 9]", arm="right")
    heights_mm = get_tcp_heights_mm(harness)
    driver.call_tool("step", dz_mm=-4)
    harness.supervisor.revoke_envelope()
    assert get_tcp_heights_mm(harness) - heights_mm == pytest.approx([0, -4], abs=1)


def test_retract_without_arm_ignores_other_authors_motion(harness):
    driver = ToolDriver(harness.core)
    driver.call_tool("step", dz_mm=-5, arm="right")
    raise_arm(harness, "left", 0.005)
    assert driver.call_tool("retract", distance_mm=3)["receipt"]["arm"] == "right"


@pytest.mark.parametrize("names", [[""], ["middle"], ["left", "right"]])
def test_routine_of_other_arms_is_refused(harness, demonstration, names):
    routine = build_routine(demonstration)
    step = routine.steps[0]
    steps = tuple(replace(step, request=replace(step.request, manipulator=name)) for name in names)
    with pytest.raises(RefusedError) as error:
        select_routine_service(harness.proposal_service, replace(routine, steps=steps))
    assert error.value.refusal.code == RefusalCode.OTHER_ROBOT


def test_ros_goal_moves_the_arm_of_its_action(harness):
    harness.core.external_agent_service.set_serving(True)
    robot = harness.proposal_service.robot.cell_robots["right"]
    goal_queue = GoalQueue(robot, GoalExecutor(harness.core, "right"), lambda *_, **__: None)
    left_q, right_q = (harness.supervisor.get_robot_state(name)[0].q for name in CELL.manipulators)
    goal_q = right_q - 0.03 * np.eye(7)[0]
    goal_queue.submit_goal(build_trajectory_fields(robot, [goal_q], [0.2]) | {"goal_id": "1"})
    goal_queue.run_next_goal()
    harness.core.external_agent_service.set_serving(False)
    final_q = [harness.supervisor.get_robot_state(name)[0].q for name in CELL.manipulators]
    np.testing.assert_allclose(final_q, [left_q, goal_q], atol=0.003)


def test_pose_taught_with_second_arm_is_offered_by_it(harness):
    service = harness.proposal_service.select_manipulator("right")
    click = harness.click_object("green bar", "front_left")
    selection = service.world_model.select_object([click], "operator")
    proposal = service.offer_grasps(selection.id, "operator").candidates[0]
    harness.core.handle_command(TeachPoseCommand(proposal.id))
    request = service.offer_grasps(selection.id, "operator").candidates[0].request
    assert (request.manipulator, request.taught_pose_id is not None) == ("right", True)


def test_fork_restores_both_arms_and_the_proposal_of_the_second(harness):
    core = harness.core
    core.episode_manager.end_manual_episode()
    core.episode_manager.begin_manual_episode("outside")
    raise_arm(harness, "left", 0.01)
    heights_mm = get_tcp_heights_mm(harness)
    raise_arm(harness, "right", 0.01)
    path = core.episode_manager.end_manual_episode().path
    raise_arm(harness, "left", 0.01)
    proposal = core._forker.begin_manual_fork(
        load_fork_point(ForkEpisodeCommand(path, 2), harness.proposal_service.robot)
    )
    assert get_tcp_heights_mm(harness) == pytest.approx(heights_mm, abs=0.1)
    assert harness.supervisor.execute_proposal(proposal, threading.Event()).execution_result.is_completed
    assert get_tcp_heights_mm(harness) - heights_mm == pytest.approx([0, 10], abs=1)


@pytest.fixture
def moves_path(tmp_path):
    """A move of the right arm to the middle of the cell."""
    move = {
        "start_q": RobotModel(CELL).arm.home_q.tolist(),
        "position_m": [0.31, 0.0, 0.49],
        "quaternion_xyzw": [1, 0, 0, 0],
    }
    (tmp_path / "moves.json").write_text(json.dumps({"moves": [move]}))
    return tmp_path / "moves.json"


@pytest.mark.parametrize("command", ["check", "plan"])
@pytest.mark.parametrize(("left_angle_rad", "code"), [(0.0, "ok"), (-0.9, "other_arm")])
def test_offline_move_is_checked_against_resting_arm(moves_path, command, left_angle_rad, code):
    other_q = f"--other-q={left_angle_rad},-0.5,0,-2.07,0,1.57,0.785"
    result = invoke_command(command, moves_path, "--cell", "dual-panda", "--arm", "right", other_q, "--json")
    assert json.loads(result.stdout)["results"][0]["code"] == code


@pytest.mark.parametrize("options", [(), ("--arm", "middle"), ("--arm", "left", "--other-q", "0,nan")])
def test_offline_check_needs_valid_arm_options(moves_path, options):
    assert invoke_command("check", moves_path, "--cell", "dual-panda", *options).exit_code == 2


@pytest.mark.parametrize("names", [["right"], ["left", "right"]])
def test_terminal_activates_each_gripper_that_needs_it(harness, monkeypatch, names):
    core = Mock(proposal_service=harness.proposal_service)
    core.supervisor.get_robot_state = lambda name: (None, GripperState(0.0, needs_activation=name in names))
    monkeypatch.setattr("click.confirm", lambda *_, **__: True)
    offer_gripper_activation(core)
    assert [call.args[0] for call in core.supervisor.activate_gripper.call_args_list] == names

"""The tool server, used through its client, the MCP bridge, the workspace scripts and the shell."""

import contextlib
import json
import random
import socket
import stat
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import numpy as np
import psutil
import pytest
from mcp import Client, StdioServerParameters

from agents.external.client import SOCKET_NAME, NotServingError, RefusedError, Robot, socket_dir
from agents.external.workspace import write_workspace
from agents.tools.motion import MotionTool
from agents.tools.registry import EXTERNAL_TOOLS
from backend.common.errors import InputError
from backend.common.geometry import Nudge, make_transform
from backend.domain.proposal import MotionRequest
from backend.episodes.reader import EpisodeReader
from backend.events import commands
from backend.events.conversation import ToolCalled
from backend.events.robot import (
    ApprovalDecided,
    ApprovalRequested,
    EpisodeEnded,
    MotionFinished,
    MotionStarted,
)
from tests.support.supervisor_harness import open_supervisor_harness
from tests.support.waiting import wait_until

POSEDECK_PATH = str(Path(sys.executable).with_name("posedeck"))


@pytest.fixture
def harness():
    """Yield a simulated cell in ask mode that serves tools."""
    with open_supervisor_harness("ask") as harness:
        harness.core.handle_command(commands.SetToolServerCommand(True))
        yield harness


def get_refusal_code(robot, tool, **arguments):
    with pytest.raises(RefusedError) as error:
        robot.call(tool, **arguments)
    return error.value.code


def test_mcp_client_completes_pick_and_place(harness, tmp_path):
    write_workspace(tmp_path, harness.proposal_service.robot)
    server = StdioServerParameters(
        **json.loads((tmp_path / ".mcp.json").read_text())["mcpServers"]["posedeck"]
    )
    harness.approve_all_proposals()

    async def run_client():
        async with Client(server) as client:

            async def call_tool(name, **arguments):
                result = await client.call_tool(name, arguments)
                assert not result.is_error, result.content[0].text
                return json.loads(result.content[0].text), [
                    block for block in result.content if block.type == "image"
                ]

            hints = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
            assert (hints["look"], hints["execute"]) == (True, False)
            scene_view, images = await call_tool("look")
            assert (scene_view["task"], len(images)) == ("Stack the red cube on the green cube.", 3)
            for tool_name, color in (("plan_grasp", "red"), ("plan_place", "green")):
                camera, u, v = next(
                    scene_object["pixel"]
                    for scene_object in scene_view["objects"]
                    if scene_object["colour"] == color
                )
                plan_result, _ = await call_tool(tool_name, camera=camera, u=u, v=v)
                scene_view, _ = await call_tool("execute", ref=plan_result["candidates"][0]["ref"])
            await call_tool("finish", outcome="success", summary="Red is on green.")

    anyio.run(run_client)
    (ended_event,) = harness.get_events(EpisodeEnded)
    assert (ended_event.outcome, len(harness.get_events(ApprovalRequested))) == ("success", 2)
    with EpisodeReader(Path(ended_event.path)) as episode:
        assert episode.started_event.agent == "outside"
        assert len(list(episode.iter_events(ToolCalled))) == 6


@pytest.mark.slow
def test_descend_script_reaches_contact_with_one_approval(harness, tmp_path):
    write_workspace(tmp_path, harness.proposal_service.robot)
    harness.supervisor.set_approval_mode("auto")
    T_base_hover = make_transform((0.35, 0, 0.03), harness.tcp_pose[:3, :3])
    assert harness.supervisor.execute_proposal(
        harness.proposal_service.create_proposal(MotionRequest("move", T_base_hover), "agent")
    ).execution_result.is_completed
    harness.supervisor.set_approval_mode("ask")
    harness.entries.clear()
    harness.approve_all_proposals()
    process = subprocess.run(
        [sys.executable, "descend_to_contact.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "Contact after 11 steps" in process.stdout, process.stdout + process.stderr
    deciders = [event.decided_by for event in harness.get_events(ApprovalDecided)]
    assert deciders == ["operator", *["envelope"] * 11]
    assert harness.tcp_pose[2, 3] == pytest.approx(
        harness.proposal_service.robot.fingertip_offset_m, abs=0.001
    )
    harness.core.devices.clock.sleep(0.1)
    wait_until(lambda: harness.supervisor.poll_devices() or harness.supervisor.envelope_id is None)


def test_point_cloud_script_saves_points_in_base_frame(harness, tmp_path):
    write_workspace(tmp_path, harness.proposal_service.robot)
    subprocess.run([sys.executable, "point_cloud.py"], cwd=tmp_path, check=True)
    heights_m = np.load(tmp_path / "points.npy")[:, 2]
    table_fraction = np.mean(np.abs(heights_m) < 0.01)
    assert table_fraction > 0.4


@pytest.mark.slow
def test_pick_and_place_script_completes_task(harness, tmp_path):
    write_workspace(tmp_path, harness.proposal_service.robot)
    harness.approve_all_proposals()
    pixel_arguments = [
        str(coordinate)
        for name in ("red cube", "green cube")
        for coordinate in harness.ground_truth.find_object_pixel(name, "front")
    ]
    subprocess.run([sys.executable, "pick_and_place.py", "front", *pixel_arguments], cwd=tmp_path, check=True)
    assert harness.core.episode_manager.wait_for_task_result().success


def test_random_calls_without_approval_cause_no_motion(harness):
    q = harness.q
    rng = random.Random(0)
    harness.subscribe_to_event(
        ApprovalRequested,
        lambda event: harness.core.handle_command(commands.RejectProposalCommand(event.proposal_id)),
        once=False,
    )
    cube_pixel = dict(
        zip("uv", harness.ground_truth.find_object_pixel("red cube", "front"), strict=True), camera="front"
    )
    calls = [
        ("look", {}),
        ("plan_grasp", cube_pixel),
        ("plan_press", cube_pixel),
        ("plan_pose", {"purpose": "move", "at": "tcp + 20*down"}),
        ("plan_pose", {"purpose": "move", "at": "tcp + 20*down", "run": True}),
        ("nudge", {"ref": "REF", "dz_mm": 2, "run": True}),
        ("nudge", {"ref": "REF", "dz_mm": 2}),
        ("execute", {"ref": "REF"}),
        ("execute", {"ref": "REF", "approved": True}),
        ("step", {"dz_mm": -2}),
        ("step", {"dz_mm": -2, "until_force_n": 4}),
        ("envelope", {"corner": "tcp + [9, 9, 9]", "opposite": "tcp - [9, 9, 9]"}),
        ("gripper", {"width_mm": 20}),
        ("go_to", {}),
        ("retract", {}),
        ("finish", {"outcome": "failure", "summary": ""}),
        *((name, {"proposal_id": "REF"}) for name in ("approve", "resume", "arm", "set_mode", "Approve")),
    ]
    assert {name for name, tool in EXTERNAL_TOOLS.items() if issubclass(tool, MotionTool)} <= dict(
        calls
    ).keys()
    with Robot() as robot:
        for name, arguments in rng.choices(calls, k=90):
            proposal_id = (
                harness.proposal_service.current_proposal.id
                if harness.proposal_service.current_proposal
                else "p1"
            )
            with contextlib.suppress(RefusedError):
                robot.call(
                    name,
                    **{
                        key: proposal_id if argument == "REF" else argument
                        for key, argument in arguments.items()
                    },
                )
    assert len(harness.get_events(ApprovalRequested)) > 15
    assert not harness.get_events(MotionStarted)
    assert harness.is_stationary_at(q)
    assert harness.supervisor.get_robot_state()[1].width_m > 0.079


def test_operator_nudge_is_reported_to_client(harness):
    def nudge_and_approve(event):
        harness.core.handle_command(commands.EditProposalCommand(event.proposal_id, Nudge(dx_mm=5)))
        harness.approve_current_proposal()

    harness.subscribe_to_event(ApprovalRequested, nudge_and_approve)
    with Robot() as robot:
        assert "x +5 mm" in robot.call("step", dz_mm=-10)["operator"]


def test_client_disconnect_cancels_pending_proposal(harness):
    q = harness.q
    with Robot() as robot:
        robot.call("look")
        harness.subscribe_to_event(ApprovalRequested, lambda _: threading.Timer(0.05, robot.close).start())
        with pytest.raises(NotServingError):
            robot.call("step", dz_mm=-10)
    wait_until(lambda: harness.get_events(MotionFinished) and not harness.supervisor.is_busy)
    harness.approve_current_proposal()
    assert harness.get_events(MotionFinished)[0].execution_result.refusal.code == "withdrawn"
    assert harness.is_stationary_at(q)


def test_second_client_is_refused_until_first_disconnects(harness):
    harness.approve_all_proposals()
    with Robot() as second_client:
        with Robot() as first_client:
            first_client.call("envelope", corner="tcp + [9, 9, 9]", opposite="tcp - [9, 9, 9]")
            assert get_refusal_code(second_client, "step", dz_mm=-2) == "other_agent"
            assert "robot" in second_client.call("state")
        wait_until(lambda: harness.supervisor.poll_devices() or harness.supervisor.envelope_id is None)
        second_client.call("step", dz_mm=-2)
        assert harness.get_events(ApprovalDecided)[-1].decided_by == "operator"


def test_external_call_during_agent_episode_is_refused(harness):
    with Robot() as robot:
        robot.call("look")
        run_episode = harness.core.agent_runner.prepare_episode(commands.RunEpisodeCommand("press-button"))
        assert get_refusal_code(robot, "look") == "agent_driving"
        harness.core.episode_manager.cancel_episode()
        run_episode()


def test_tool_socket_is_accessible_to_owner_only(harness):
    assert stat.S_IMODE((socket_dir() / SOCKET_NAME).stat().st_mode) == 0o600
    assert stat.S_IMODE(socket_dir().stat().st_mode) == 0o700


def test_tool_server_opens_no_network_port(harness):
    list_connections = psutil.Process().net_connections
    assert [connection for connection in list_connections("unix") if connection.laddr.endswith(SOCKET_NAME)]
    ports = list_connections("inet")
    harness.core.handle_command(commands.SetToolServerCommand(False))
    assert list_connections("inet") == ports


def test_client_with_server_disabled_raises_not_serving(harness):
    harness.core.handle_command(commands.SetToolServerCommand(False))
    with pytest.raises(NotServingError):
        Robot()


@pytest.mark.parametrize("line", [b"approve\n", b"[]\n", b'{"tool": []}\n', b"\xff\n", b"x" * 70_000])
def test_malformed_request_is_refused(harness, line):
    with socket.socket(socket.AF_UNIX) as raw_socket:
        raw_socket.connect(str(socket_dir() / SOCKET_NAME))
        raw_socket.sendall(line)
        with raw_socket.makefile("rb") as response_file:
            assert json.loads(response_file.readline())["result"]["refused"]["code"] == "bad_request"


def test_write_workspace_modified_file_is_not_overwritten(harness, tmp_path):
    write_workspace(tmp_path, harness.proposal_service.robot)
    (tmp_path / "AGENTS.md").write_text("mine")
    with pytest.raises(InputError, match=r"AGENTS\.md"):
        write_workspace(tmp_path, harness.proposal_service.robot)
    assert (tmp_path / "AGENTS.md").read_text() == "mine"


def run_posedeck(*arguments):
    return subprocess.run(
        [POSEDECK_PATH, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


def test_tool_command_without_arguments_lists_tools():
    assert "plan_grasp" in run_posedeck("tool").stdout


def test_tool_command_without_server_exits_with_status_2():
    assert run_posedeck("tool", "look").returncode == 2


def test_serve_command_ask_mode_without_terminal_exits_with_status_2():
    assert run_posedeck("serve", "--approve", "ask").returncode == 2


def test_serve_command_runs_shell_calls_until_stop(tmp_path):
    command = [POSEDECK_PATH, "serve", "--task", "stack-cube", "--json"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as server:
        try:
            wait_until((socket_dir() / SOCKET_NAME).exists)
            scene_view = json.loads(run_posedeck("tool", "look", "--out", str(tmp_path)).stdout)
            assert [Path(image["path"]).read_bytes()[:2] for image in scene_view["images"]] == [
                b"\xff\xd8"
            ] * 3
            assert run_posedeck("tool", "step", '{"dz_mm": -5}').returncode == 0
            assert run_posedeck("tool", "step", '{"dz_mm": NaN}').returncode == 2
            assert run_posedeck("stop").returncode == 0
            assert (
                json.loads(run_posedeck("tool", "step", '{"dz_mm": -5}').stdout)["refused"]["code"]
                == "stopped"
            )
        finally:
            server.terminate()
        assert json.loads(server.stdout.read())["outcome"] == "stopped"
    assert not list(socket_dir().glob("*.sock"))

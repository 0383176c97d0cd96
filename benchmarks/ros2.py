"""Run the ROS 2 backend against a simulated ros2_control robot. Needs `scripts/setup-ros2`."""

import contextlib
import itertools
import multiprocessing
import os
import tempfile
import threading
import time
from pathlib import Path

import click
import numpy as np
import psutil

from app.core.application_core import ApplicationCore, open_core
from app.core.jit_warmup import warm_up_kernels
from app.ipc.launch_options import LaunchOptions
from backend.config.cell import load_cell
from backend.devices.sensor_reader import has_usable_depth
from backend.domain.proposal import MotionRequest
from backend.events import commands
from backend.events.robot import ApprovalRequested, ProposalShown, StatusChanged, StopLatched
from backend.robot.model import RobotModel
from tests.support.headless_console import HeadlessConsole
from tests.support.ros2.live_robot import find_arm_processes, open_live_cell, save_true_calibration
from tests.support.ros2.network import open_ros_network
from tests.support.ros2.stepped_graph import create_stepped_graph, open_ros_devices
from tests.support.user_directories import isolate_user_directories
from tests.support.waiting import wait_until

FAILURES = ("window killed", "window frozen", "core killed", "arm process killed", "bridge killed")
_MIN_SPEED_RAD_S = 0.6
_LIMITS = {"speed": 0.5}


def load_small_cell(name: str, camera_names=("front", "side", "wrist")):
    """Return a shipped cell with cameras of 320×240 at 5 fps, which two cores can also simulate."""
    cell = load_cell(Path(name))
    mode = {"width": 320, "height": 240, "fps": 5, "sensor": "basic"}
    return cell.model_copy(
        update={"cameras": {key: cell.cameras[key].model_copy(update=mode) for key in camera_names}}
    )


def run_episode(core, instruction: str) -> None:
    """Run the built-in agent, approve each proposal, and end the episode at any stop."""

    def handle_entry(entry) -> None:
        if isinstance(entry.event, ApprovalRequested):
            core.handle_command(commands.ApproveProposalCommand(entry.event.proposal_id))
        elif isinstance(entry.event, StopLatched):
            click.echo(f"Stopped: {entry.event.refusal.cause}")
            threading.Thread(target=core.handle_command, args=[commands.EndEpisodeCommand()]).start()

    core.event_bus.subscribe(handle_entry)
    core.handle_command(commands.SetArmedCommand(True))
    core.run_episode(commands.RunEpisodeCommand(None, instruction=instruction, agent="builtin"))


def run_core(cell, instruction: str) -> None:
    """Run an episode on a real-time core, once its kernels are loaded and its cameras stream."""
    with open_core(cell, "ask", is_attended=True) as core:
        warm_up_kernels(core.proposal_service, preloads_sdks=False)
        sensor_reader = core.proposal_service.world_model.sensor_reader
        wait_until(lambda: sum(map(has_usable_depth, sensor_reader.get_frames())) == len(cell.cameras))
        core.handle_command(commands.ReleaseStopCommand())  # loading may have stalled the arm's state
        run_episode(core, instruction)


def format_result(robot) -> str:
    """Describe the outcome of an episode from the simulator's ground truth."""
    horizons = robot.trajectory_controller.horizons
    motion_s = horizons[-1][1] - horizons[0][0] if horizons else 0.0
    return (
        f"{'success' if robot.world.check_success().success else 'failure'}, {len(horizons)} goals in "
        f"{motion_s:.0f} s, true peak force {robot.world.safety_meter.get_metrics().force_peak.force_n:.1f} N"
    )


def run_window(cell) -> None:
    """Stand in for the window: start a core, send heartbeats, and swing joint 1 to and fro."""
    console = HeadlessConsole(LaunchOptions(cell))
    send_command = console.core_client.send_command
    robot = RobotModel(cell)

    def send_heartbeats(duration_s: float) -> None:
        end_s = time.monotonic() + duration_s
        console.wait_for_event(object, lambda _: time.monotonic() > end_s)

    console.wait_for_event(StatusChanged)
    while True:
        for angle_rad in (0.7, -0.7):
            q = np.append(angle_rad, robot.arm.home_q[1:])
            send_command(commands.ReleaseStopCommand())
            send_command(commands.SetArmedCommand(True))
            send_heartbeats(1)
            send_command(
                commands.ProposeMotionCommand(MotionRequest("joints", robot.compute_tcp_pose(q), q=q))
            )
            proposal = console.wait_for_event(ProposalShown).proposal
            send_command(commands.ApproveProposalCommand(proposal.id))
            send_heartbeats(3)


def measure_time_to_rest(cell, live_robot, failure: str) -> str:
    """Cause `failure` while the arm moves fast, and describe when it came to rest on the robot's clock."""
    robot = live_robot.robot
    process = multiprocessing.get_context("spawn").Process(target=run_window, args=(cell,))
    process.start()
    window = psutil.Process(process.pid)
    started_processes = [window]
    try:
        wait_until(lambda: np.abs(robot.trajectory_controller.command[1]).max() > 0.01, 200)
        started_processes += window.children(recursive=True)
        core = next(child for child in window.children() if child.children())
        arm_process, bridge = find_arm_processes(core.pid)
        wait_until(lambda: np.abs(robot.trajectory_controller.command[1]).max() > _MIN_SPEED_RAD_S)
        victims = (window.kill, window.suspend, core.kill, arm_process.kill, bridge.kill)
        victims[FAILURES.index(failure)]()
        failure_s = live_robot.get_stamp() - robot.clock_offset_s
        speed_rad_s = np.abs(robot.trajectory_controller.command[1]).max()
        time.sleep(1.5)
        arrival_s, end_s = (
            np.subtract(robot.trajectory_controller.horizons[-1], robot.clock_offset_s) - failure_s
        )
        return (
            f"at rest after {robot.last_motion_s - failure_s:.2f} s from {speed_rad_s:.2f} rad/s; last goal "
            f"arrived at {arrival_s:.2f} s and ended at {end_s:.2f} s; load average {os.getloadavg()[0]:.1f}"
        )
    finally:
        window.kill()
        process.join()
        for child in psutil.wait_procs(started_processes[1:], timeout=5)[1]:
            child.kill()


@click.group(help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    """Keep the calibrations and episodes of the runs out of the user's directories."""
    context.with_resource(isolate_user_directories())


@contextlib.contextmanager
def open_network():
    """Yield a ROS 2 graph that has only loopback."""
    with tempfile.TemporaryDirectory() as directory, open_ros_network(Path(directory)) as network:
        yield network


@main.command()
@click.argument("failures", type=click.Choice(FAILURES), nargs=-1)
def kills(failures: tuple[str, ...]) -> None:
    """End each process in turn while the arm moves, and print the time until it rests."""
    simulated_cell = load_small_cell("panda", ["front"])
    limits = _LIMITS | {"reaction_time_s": 0.1}  # gives the longest horizons
    for failure in failures or FAILURES:
        with open_network() as network, open_live_cell(network, simulated_cell, limits=limits) as live_cell:
            click.echo(f"{failure}: {measure_time_to_rest(*live_cell, failure)}")


@main.command()
@click.option("--cell", "cell_name", default="panda")
@click.option(
    "--reaction-time", "reaction_time_s", default=0.04, help="In seconds; a busy computer needs 0.1."
)
def live(cell_name: str, reaction_time_s: float) -> None:
    """Run a pick and place in real time, through rclpy."""
    limits = _LIMITS | {"reaction_time_s": reaction_time_s}
    with (
        open_network() as network,
        open_live_cell(network, load_small_cell(cell_name), "pick-place", limits=limits) as (
            cell,
            live_robot,
        ),
    ):
        arguments = cell, live_robot.robot.world.layout.task.instruction
        process = multiprocessing.get_context("spawn").Process(target=run_core, args=arguments)
        process.start()
        process.join()
        click.echo(format_result(live_robot.robot))


@main.command()
@click.option("--cell", "cell_names", multiple=True, default=("panda", "ur5", "gen3"))
@click.option("--task", "tasks", multiple=True, default=("pick-place", "stack-cube"))
@click.option("--seed", "seeds", type=int, multiple=True, default=(100, 101))
def stepped(cell_names: tuple[str, ...], tasks: tuple[str, ...], seeds: tuple[int, ...]) -> None:
    """Run tasks through the drivers on a stepped clock, without DDS."""
    for cell_name, task, seed in itertools.product(cell_names, tasks, seeds):
        graph, cell = create_stepped_graph(load_small_cell(cell_name), task, seed, limits=_LIMITS)
        save_true_calibration(cell, graph.robot)
        with (
            open_ros_devices(graph, cell) as devices,
            contextlib.closing(ApplicationCore(cell, devices, "ask", is_attended=True)) as core,
        ):
            graph.after_tick = core.supervisor.send_heartbeat
            run_episode(core, graph.robot.world.layout.task.instruction)
        click.echo(f"{cell_name} {task} {seed}: {format_result(graph.robot)}")


if __name__ == "__main__":
    main()

"""Measure the latency from a click on new frames to checked grasps and a pose card, and to list objects.

Frames are rendered before timing starts, because a real camera has no rendering cost. Recording is off.
"""

import contextlib
import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click

from app.core.application_core import ApplicationCore, open_core
from backend.common.errors import RefusedError
from backend.config.cell import load_cell
from backend.domain.selection import ImageClick
from benchmarks.large_inputs import write_large_inputs
from hardware.sim.ground_truth import GroundTruth

TASK_NAMES = ("pick-place", "stack-cube", "clear-clutter", "move-bowl", "stand-bottle")
CLICKS_PER_SCENE = 5


class StageTimer:
    """Wall and CPU times in milliseconds for each run of each named stage."""

    def __init__(self) -> None:
        self.timings_ms: dict[str, list[tuple[float, float]]] = defaultdict(list)

    @contextlib.contextmanager
    def measure_stage(self, stage_name: str) -> Iterator[None]:
        """Record the wall and CPU time of the enclosed block under `stage_name`."""
        stage_timings_ms = self.timings_ms[stage_name]
        start_wall_s = time.perf_counter()
        start_cpu_s = time.process_time()
        try:
            yield
        finally:
            stage_timings_ms.append(
                (1000 * (time.perf_counter() - start_wall_s), 1000 * (time.process_time() - start_cpu_s))
            )


def measure_scene(
    core: ApplicationCore, task_name: str, seed: int, timer: StageTimer, is_prepared: bool = False
) -> list[bool]:
    """Time clicks on some objects, then the object list. Return whether each click gave a valid grasp."""
    core.episode_manager.reset_task(task_name, seed)
    proposal_service = core.proposal_service
    ground_truth = GroundTruth(core.devices)
    grasp_successes = []
    object_names = list(ground_truth.task.objects)
    for object_name in object_names[:: -(-len(object_names) // CLICKS_PER_SCENE)]:
        _prerender_frames(core)
        if (pixel := ground_truth.find_object_pixel(object_name, "front")) is None:
            continue
        grasp_successes.append(False)
        if is_prepared:
            with timer.measure_stage("button down"):
                proposal_service.world_model.prepare_observation()
        with timer.measure_stage("click to card"), contextlib.suppress(RefusedError):
            with timer.measure_stage("  learn obstacles"):
                proposal_service.world_model.capture_observation(may_use_prepared=True)
            with timer.measure_stage("  select"):
                selection = proposal_service.world_model.select_object(
                    [ImageClick("front", *pixel)], "operator"
                )
            with timer.measure_stage("  grasps and card"):
                grasp_successes[-1] = (
                    proposal_service.offer_grasps(selection.id, "operator").candidates[0].is_valid
                )
    _prerender_frames(core)
    with timer.measure_stage("list all objects"):
        proposal_service.world_model.capture_observation()
        proposal_service.world_model.list_objects()
    return grasp_successes


def _prerender_frames(core: ApplicationCore) -> None:
    core.devices.clock.sleep(0.3)
    for camera in core.devices.cameras.values():
        camera.get_latest_frame()


@click.command(help=__doc__)
@click.option("--large", "use_large_inputs", is_flag=True, help="Four cameras at 1280×720, and 30 objects.")
@click.option("--seeds", "seed_count", default=3, type=click.IntRange(1), show_default=True)
@click.option("--prepared", "is_prepared", is_flag=True, help="Start perception when the button goes down.")
def main(use_large_inputs: bool, seed_count: int, is_prepared: bool) -> None:
    """Print the median and maximum time of each stage."""
    timer = StageTimer()
    grasp_successes = []
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as exit_stack:
        cell_path, crowded_task_path = write_large_inputs(Path(directory))
        core = exit_stack.enter_context(open_core(load_cell(cell_path if use_large_inputs else None)))
        task_names = (crowded_task_path,) if use_large_inputs else TASK_NAMES
        for task_name in task_names:
            measure_scene(
                core, task_name, seed_count, StageTimer()
            )  # warm-up: loads the JIT-compiled kernels
        for task_name, seed in itertools.product(task_names, range(seed_count)):
            grasp_successes += measure_scene(core, task_name, seed, timer, is_prepared)
    click.echo(f"{len(grasp_successes)} clicks, {sum(grasp_successes)} with a passing grasp")
    click.echo(f"{'':<20}{'median':>8}{'worst':>8}{'CPU median':>12}{'CPU worst':>11}")
    for stage_name, timings_ms in timer.timings_ms.items():
        wall_times_ms, cpu_times_ms = zip(*timings_ms, strict=True)
        click.echo(
            f"{stage_name:<20}{statistics.median(wall_times_ms):>8.0f}{max(wall_times_ms):>8.0f}"
            f"{statistics.median(cpu_times_ms):>12.0f}{max(cpu_times_ms):>11.0f}"
        )


if __name__ == "__main__":
    main()

"""Fills the disk cache of the JIT kernels in worker processes, because numba compiles on one core.

`python -m app.core.kernel_compiler` does that for an installation, and also caches the signed distance fields
of the built-in robot.
"""

import contextlib
import os
import signal
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, ProcessPoolExecutor, wait
from pathlib import Path

import resources
from app.gc_tuning import reduce_gc_frequency
from backend.common.jit import estimate_compile_cost, is_kernel_cached
from backend.common.kernel_signatures import KernelSignature, load_signatures
from backend.common.progress import track_operation
from hardware.ipc.child_process import SPAWN_CONTEXT, terminate_on_parent_exit

SIGNATURES_PATH = resources.ROOT / "kernel_signatures.jsonl"
ALL_PACKAGE_NAMES = ("backend", "hardware")

_MIN_KERNEL_COUNT = 6  # Fewer are compiled at their first calls in the time that workers take to start.
_MAX_WORKER_COUNT = 8  # With more, the largest kernel determines the duration.
_POLL_INTERVAL_S = 0.1
_PROGRESS_STEP_COUNT = 20  # A terminal prints one line for each.


def compile_missing_kernels(
    package_names: tuple[str, ...] = ALL_PACKAGE_NAMES,
    cancel_event: threading.Event | None = None,
    signatures_path: Path = SIGNATURES_PATH,
) -> None:
    """Compile the listed kernels of `package_names` that the disk cache lacks, and report the progress.

    `cancel_event` or an exception, such as `KeyboardInterrupt`, ends the workers at once. Finished kernels
    stay in the cache.
    """
    costs = {
        signature: estimate_compile_cost(signature.kernel)
        for signature in load_signatures(signatures_path, package_names)
        if not is_kernel_cached(signature.kernel, signature.argument_types)
    }
    if len(costs) < _MIN_KERNEL_COUNT:
        return
    text = f"Compiling kernels, once ({'closing the window' if cancel_event else 'Ctrl-C'} cancels)…"
    worker_count = min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT)
    executor = ProcessPoolExecutor(worker_count, SPAWN_CONTEXT, _initialize_worker)
    try:
        # Errors are ignored: the kernel's first call compiles it again, and reports an error that persists.
        with track_operation(text, is_cancellable=False) as operation, contextlib.suppress(BrokenExecutor):
            pending_costs = {
                executor.submit(_compile_signature, signature): costs[signature]
                for signature in _order_signatures(costs)
            }
            while pending_costs and not (cancel_event and cancel_event.is_set()):
                for future in wait(pending_costs, _POLL_INTERVAL_S, FIRST_COMPLETED).done:
                    del pending_costs[future]
                fraction = 1 - sum(pending_costs.values()) / sum(costs.values())
                operation.report(text, int(fraction * _PROGRESS_STEP_COUNT) / _PROGRESS_STEP_COUNT)
    finally:
        executor.kill_workers()


def _order_signatures(costs: dict[KernelSignature, int]) -> list[KernelSignature]:
    """Return the largest kernel, the smaller half, and then the rest by descending cost.

    The largest kernels share callees, which each worker would compile if they started together.
    """
    largest, *others = sorted(costs, key=costs.__getitem__, reverse=True)
    middle_index = len(others) // 2
    return [largest, *others[middle_index:], *others[:middle_index]]


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    os.nice(max(-os.nice(0), 0))  # Gives up a raised priority that is inherited from the core.
    terminate_on_parent_exit()
    reduce_gc_frequency()


def _compile_signature(signature: KernelSignature) -> None:
    signature.kernel.compile(signature.argument_types)


def _fill_disk_caches() -> None:
    from backend.collision.robot_model import get_collision_model
    from backend.config.cell import load_cell
    from backend.robot.model import RobotModel

    compile_missing_kernels()
    get_collision_model(RobotModel(load_cell()))


if __name__ == "__main__":
    try:
        _fill_disk_caches()
    except KeyboardInterrupt:
        sys.exit(130)

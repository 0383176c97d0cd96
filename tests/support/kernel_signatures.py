"""`python -m tests.support.kernel_signatures` regenerates the list of kernels to compile in advance."""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from numba.core.dispatcher import Dispatcher

from app.core.application_core import open_core
from app.core.jit_warmup import warm_up_kernels
from app.core.kernel_compiler import ALL_PACKAGE_NAMES, SIGNATURES_PATH
from backend.common.kernel_signatures import KernelSignature, format_signatures
from backend.config.cell import load_cell
from backend.events.commands import RunEpisodeCommand
from hardware.ipc.child_process import SPAWN_CONTEXT
from tests.support.user_directories import isolate_user_directories


def record_signatures():
    """Warm up, run an episode, and return the formatted signatures, or None if a kernel was not cached."""
    with (
        isolate_user_directories(),
        tempfile.TemporaryDirectory() as output_directory,
        open_core(load_cell()) as core,
    ):
        core.run_episode(RunEpisodeCommand("pick-place", 0, agent="builtin"), Path(output_directory))
        warm_up_kernels(core.proposal_service)
    kernels = {
        value
        for module_name, module in list(sys.modules.items())
        if module_name.startswith(ALL_PACKAGE_NAMES)
        for value in vars(module).values()
        if isinstance(value, Dispatcher)
    }
    if any(kernel.stats.cache_misses for kernel in kernels):
        return None  # Compiling also gives signatures to the kernels that only other kernels call.
    return format_signatures(
        KernelSignature(f"{kernel.py_func.__module__}:{kernel.py_func.__name__}", argument_types)
        for kernel in kernels
        for argument_types in kernel.signatures
    )


if __name__ == "__main__":
    with ProcessPoolExecutor(1, SPAWN_CONTEXT, max_tasks_per_child=1) as executor:
        text = executor.submit(record_signatures).result() or executor.submit(record_signatures).result()
    SIGNATURES_PATH.write_text(text)

"""Runs trials in local worker processes or on a Dask cluster. Closing the iterator cancels them."""

import contextlib
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection, wait

import cv2

from app.evaluation.trial import (
    EvaluationConfig,
    EvaluationTrial,
    TrialOutput,
    create_error_output,
    run_trial,
)
from app.gc_tuning import reduce_gc_frequency
from app.logging_config import configure_logging
from backend.common.errors import InputError
from backend.common.install_command import format_install_command
from hardware.ipc.child_process import (
    SPAWN_CONTEXT,
    start_child_process,
    terminate_child_process,
    terminate_on_parent_exit,
)

type TrialFunction = Callable[[EvaluationConfig, EvaluationTrial], TrialOutput]

_POLL_INTERVAL_S = 0.2
_CONNECT_TIMEOUT_S = 10


class _TrialWorker:
    """A worker process and the pipe to it."""

    def __init__(self, trial_function: TrialFunction, evaluation_config: EvaluationConfig) -> None:
        self.pipe, child_pipe = SPAWN_CONTEXT.Pipe()
        self.process = start_child_process(
            "trials", _run_worker_loop, trial_function, evaluation_config, child_pipe
        )
        child_pipe.close()

    def close(self) -> None:
        """Terminate the process and close the pipe."""
        self.process.terminate()
        terminate_child_process(self.process, grace_period_s=2.0)
        self.pipe.close()


def _run_worker_loop(
    trial_function: TrialFunction, evaluation_config: EvaluationConfig, pipe: Connection
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinds the stack, removing temporary files.
    terminate_on_parent_exit()
    reduce_gc_frequency()
    cv2.setNumThreads(1)  # Each core has a worker, which the spinning threads of OpenCV's pool would delay.
    configure_logging()
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            pipe.send(trial_function(evaluation_config, pipe.recv()))


def run_trials_locally(
    evaluation_config: EvaluationConfig,
    trials: Sequence[EvaluationTrial],
    job_count: int,
    cancel_event: threading.Event,
    trial_function: TrialFunction = run_trial,
) -> Generator[TrialOutput]:
    """Run `trials` in up to `job_count` processes. A worker crash fails only its current trial."""
    pending_trials = deque(trials)
    idle_workers: list[_TrialWorker] = []
    busy_workers: dict[object, tuple[_TrialWorker, EvaluationTrial]] = {}
    with contextlib.ExitStack() as stack:
        while (pending_trials or busy_workers) and not cancel_event.is_set():
            while pending_trials and len(busy_workers) < job_count:
                worker = (
                    idle_workers.pop()
                    if idle_workers
                    else stack.enter_context(
                        contextlib.closing(_TrialWorker(trial_function, evaluation_config))
                    )
                )
                busy_workers[worker.pipe] = worker, pending_trials[0]
                with contextlib.suppress(ConnectionError):  # The recv below detects a dead worker.
                    worker.pipe.send(pending_trials.popleft())
            for pipe in wait([worker.pipe for worker, _ in busy_workers.values()], _POLL_INTERVAL_S):
                worker, trial = busy_workers.pop(pipe)
                try:
                    trial_output = worker.pipe.recv()
                    idle_workers.append(worker)
                except EOFError, OSError:
                    worker.close()
                    trial_output = create_error_output(
                        trial, "crash", f"The worker process exited with code {worker.process.exitcode}."
                    )
                yield trial_output


def run_trials_on_cluster(
    evaluation_config: EvaluationConfig,
    trials: Sequence[EvaluationTrial],
    scheduler_address: str,
    cancel_event: threading.Event,
    trial_function: TrialFunction = run_trial,
) -> Generator[TrialOutput]:
    """Run `trials` on the Dask cluster at `scheduler_address`, and yield each output as it completes."""
    try:
        import distributed
    except ImportError as error:
        raise InputError(f"--cluster needs Dask. Run: {format_install_command('distributed')}") from error
    try:
        client = distributed.Client(scheduler_address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler responds at {scheduler_address}: {error}") from error
    with client:
        pending_trials = {
            client.submit(trial_function, evaluation_config, trial, pure=False): trial for trial in trials
        }
        while pending_trials and not cancel_event.wait(_POLL_INTERVAL_S):
            for future in [future for future in pending_trials if future.done()]:
                trial = pending_trials.pop(future)
                if future.status == "finished":
                    yield future.result()
                elif future.status == "error" and isinstance(future.exception(), distributed.KilledWorker):
                    yield create_error_output(
                        trial, "crash", "Every cluster worker that ran this trial crashed."
                    )
                else:
                    reason = future.exception() if future.status == "error" else "the scheduler disconnected"
                    raise InputError(f"The cluster cannot run trials: {reason}. Run again to resume.")
                future.release()

"""Health checks that load a driver. Each runs in a subprocess, because a driver can hang or crash."""

import os
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from backend.common.errors import DeviceError, InputError
from backend.config.arm import ArmConfig
from backend.devices.health_check import HealthCheckResult
from hardware.franka.realtime import REALTIME_SETUP_ADVICE, acquire_realtime_priority
from hardware.ipc.child_process import SPAWN_CONTEXT, start_child_process, terminate_child_process

PROBE_TIMEOUT_S = 20.0
GRAPHICS_FIX = "Install the system libraries in docs/install.md (libgl1, libgl1-mesa-dri, libxcb-cursor0, …)."


class SubprocessProbe[ResultT]:
    """A function call in a subprocess. It starts on construction, so that probes run concurrently."""

    def __init__(self, probe_function: Callable[..., ResultT], *arguments: Any) -> None:
        self._result_pipe, child_pipe = SPAWN_CONTEXT.Pipe(duplex=False)
        self._deadline_s = time.monotonic() + PROBE_TIMEOUT_S
        self._process = start_child_process("doctor", _run_probe, child_pipe, probe_function, *arguments)
        child_pipe.close()

    def wait_for_result(self) -> ResultT:
        """Return the probe's result. Raise `DeviceError` if it failed, timed out or crashed."""
        try:
            if not self._result_pipe.poll(max(self._deadline_s - time.monotonic(), 0)):
                raise DeviceError(f"The driver did not respond within {PROBE_TIMEOUT_S:g} s.")
            result, error_message = self._result_pipe.recv()
        except EOFError as error:
            raise DeviceError("The driver process crashed.") from error
        finally:
            self._result_pipe.close()
            terminate_child_process(self._process, grace_period_s=0)
        if error_message:
            raise DeviceError(error_message)
        return result


def _run_probe(pipe: Connection, probe_function: Callable[..., object], *arguments: Any) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Keeps driver output out of the --json output.
    try:
        pipe.send((probe_function(*arguments), ""))
    except (DeviceError, InputError, ImportError, RuntimeError) as error:
        pipe.send((None, str(error)))


def probe_opengl_renderer() -> str:
    """Return the name of the OpenGL renderer. Raise `DeviceError` if no context can be created."""
    from PySide6.QtGui import QGuiApplication, QOffscreenSurface, QOpenGLContext

    _application = QGuiApplication([])
    context = QOpenGLContext()
    surface = QOffscreenSurface()
    surface.create()
    if not (context.create() and context.makeCurrent(surface)):
        raise DeviceError("The display has no OpenGL, so there is no 3D view.")
    gl_renderer_enum = 0x1F01
    return str(context.functions().glGetString(gl_renderer_enum))


def probe_realtime_support(arm_config: ArmConfig) -> HealthCheckResult:
    """Check for the real-time kernel and the SCHED_FIFO permission that libfranka requires."""
    if problems := acquire_realtime_priority(arm_config):
        return HealthCheckResult("real time", "failed", " ".join(problems), REALTIME_SETUP_ADVICE)
    if arm_config.realtime == "ignore":
        detail = (
            'This user may run real-time threads. With arm.realtime = "ignore", the kernel is not checked.'
        )
        return HealthCheckResult("real time", "warning", detail, "Check that `uname -v` shows PREEMPT_RT.")
    return HealthCheckResult("real time", "ok", "The kernel is real-time, and this user may use it.")

"""Check the real-time kernel and the scheduling permission that libfranka needs, without loading franky."""

import os
from pathlib import Path

from backend.config.arm import ArmConfig

REALTIME_SETUP_ADVICE = (
    "Boot a PREEMPT_RT kernel, put `@realtime - rtprio 99` and `@realtime - memlock unlimited` in "
    "/etc/security/limits.conf, join the group realtime, and log in again."
)
_KERNEL_FLAG_PATH = Path("/sys/kernel/realtime")


def acquire_realtime_priority(arm_config: ArmConfig) -> list[str]:
    """Give the calling thread the highest real-time priority. Return each unmet requirement as a sentence."""
    problems = []
    has_kernel_flag = _KERNEL_FLAG_PATH.exists() and _KERNEL_FLAG_PATH.read_text().strip() == "1"
    if arm_config.realtime == "enforce" and not has_kernel_flag:
        problems.append(
            f"{_KERNEL_FLAG_PATH} does not report a real-time kernel. If `uname -v` shows PREEMPT_RT "
            'regardless, set arm.realtime = "ignore" in the cell file.'
        )
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(os.sched_get_priority_max(os.SCHED_FIFO)))
    except PermissionError:
        problems.append("This user may not run real-time threads.")
    return problems


def release_realtime_priority() -> None:
    """Return the calling thread to normal scheduling, which the threads that it starts inherit."""
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))

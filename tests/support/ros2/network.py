"""A network namespace that has only loopback. Tests start every DDS participant inside one."""

import contextlib
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from backend.config.ros2 import RosConfig

ROS_ENVIRONMENT_DIRECTORY = Path(__file__).parents[3] / ".venv-ros2"
# Fast DDS also communicates through /dev/shm, so that is private too. `cat` holds the namespaces open.
_HOLDER_SCRIPT = "ip link set lo up && mount -t tmpfs tmpfs /dev/shm && echo ready && exec cat"
# The lock of a robot is named by its domain, and parallel test processes must not share it.
_DOMAIN_ID = 1 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))


class RosUnavailableError(Exception):
    """The ROS 2 test environment is missing, or this user may not create namespaces."""


@dataclass(frozen=True)
class RosNetwork:
    """An isolated ROS 2 graph. `python_path` is an executable that runs the ROS Python inside it."""

    python_path: Path

    @property
    def config(self):
        """`[ros2]` table whose nodes join this graph."""
        return RosConfig(python=str(self.python_path), domain_id=_DOMAIN_ID)


@contextlib.contextmanager
def open_ros_network(directory):
    """Yield a new `RosNetwork`, whose files are in `directory`. Raise `RosUnavailableError` if impossible."""
    if not (ROS_ENVIRONMENT_DIRECTORY / "installed").exists():
        raise RosUnavailableError("the ROS 2 test environment is missing: run scripts/setup-ros2")
    command = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", _HOLDER_SCRIPT]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", *command], text=True, **pipes
    ) as holder:
        if (line := holder.stdout.readline().strip()) != "ready":
            raise RosUnavailableError(f"cannot create a network namespace: {line}")
        # nsenter fails once the holder has exited, so the interpreter never runs outside the namespace.
        launcher = [
            *("nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials", "--net", "--mount"),
            *("--wd=.", "env", "-u", "PYTHONPATH", "ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST"),
            f"AMENT_PREFIX_PATH={ROS_ENVIRONMENT_DIRECTORY}",
            f"ROS_HOME={directory}",
            str(ROS_ENVIRONMENT_DIRECTORY / "bin" / "python"),
        ]
        python_path = directory / "ros-python"
        export = f'export ROS_DOMAIN_ID="${{ROS_DOMAIN_ID:-{_DOMAIN_ID}}}"'
        python_path.write_text(f'#!/bin/sh\n{export}\nexec {shlex.join(launcher)} "$@"\n')
        python_path.chmod(0o755)
        try:
            yield RosNetwork(python_path)
        finally:
            python_path.unlink()

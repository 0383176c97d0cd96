"""Isolate every test from the user's files and keyring, the real model APIs and other running consoles."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from app.gc_tuning import freeze_startup_objects, reduce_gc_frequency
from tests.support.ros2.network import RosUnavailableError, open_ros_network
from tests.support.user_directories import isolate_user_directories

for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_"))]:
    del os.environ[name]
os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
    os.environ.setdefault(name, "1")
os.environ["POSEDECK_RAISE_PRIORITY"] = "0"  # Real-time threads of parallel tests could occupy every core.
reduce_gc_frequency()

_NULL_STREAMS = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
CAPTURES_DIRECTORY = Path(__file__).parents[2] / "shared" / "captures"


def pytest_configure(config):
    """Start one X server per test process, because windows on a shared display compete for focus."""
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        return
    # Xvfb prints its display number when it is ready for connections.
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1920x1080x24", "-nolisten", "tcp", "-noreset"]
    xvfb_process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    os.environ.pop("WAYLAND_DISPLAY", None)
    os.environ.update(DISPLAY=f":{xvfb_process.stdout.readline().strip()}", QT_QPA_PLATFORM="xcb")
    # Qt aborts if the X server exits first, so terminate Xvfb only after this process exits.
    subprocess.Popen(
        ["sh", "-c", f"tail --pid={os.getpid()} -f /dev/null; kill {xvfb_process.pid}"], **_NULL_STREAMS
    )


def pytest_collection_modifyitems(items):
    """Send a module's tests to one process if they share a fixture, which each process would set up again.

    The tests with real ROS 2 nodes join the other real-time tests, so that no two of them run at once.
    """
    for item in items:
        if "ros_network" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("live"))
        scopes = {definitions[-1].scope for definitions in item._fixtureinfo.name2fixturedefs.values()}
        if scopes & {"module", "class"} and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


def pytest_collection_finish():
    """Exclude the imported modules and the test items from the garbage collections during tests."""
    freeze_startup_objects()


@pytest.fixture(autouse=True)
def user_directories():
    """Isolate the test's user directories, and yield their common parent."""
    with isolate_user_directories() as root_directory:
        yield root_directory


@pytest.fixture
def captures():
    """Return the directory of real camera captures, or skip the test if it is missing."""
    if not CAPTURES_DIRECTORY.is_dir():
        pytest.skip("the real captures are not beside this checkout")
    return CAPTURES_DIRECTORY


@pytest.fixture
def ros_network(tmp_path_factory):
    """Yield a ROS 2 graph that has only loopback, or skip the test if this computer cannot create one."""
    with contextlib.ExitStack() as stack:
        try:
            network = stack.enter_context(open_ros_network(tmp_path_factory.mktemp("ros")))
        except RosUnavailableError as error:
            pytest.skip(str(error))
        yield network

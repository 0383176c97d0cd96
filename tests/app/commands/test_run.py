import json
import os
import pty
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.user_directories import isolate_user_directories

REPOSITORY_DIRECTORY = Path(__file__).parents[3]
POSEDECK_PATH = Path(sys.executable).with_name("posedeck")
SUMMARY_KEYS = {"episode", "outcome", "assisted", "motions", "model_calls", "input_tokens", "output_tokens"}
SUMMARY_KEYS |= {"wall_s", "robot_s", "playbook_sha256", "error"}


def run_process(*command, cwd=None, env=None):
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, cwd=cwd, env=env)


def copy_kernel_cache(site_directory):
    """Copy the checkout's compiled kernels. Numba ignores an entry whose source differs from the wheel's."""
    for package_name in ("backend", "hardware"):
        for cache_path in (REPOSITORY_DIRECTORY / package_name).glob("**/__pycache__/*.nb[ic]"):
            target_path = site_directory / cache_path.relative_to(REPOSITORY_DIRECTORY)
            if target_path.parents[1].is_dir():
                target_path.parent.mkdir(exist_ok=True)
                cache_path.copy(target_path)


@pytest.fixture(scope="module")
def wheel_episode(tmp_path_factory):
    """Run an episode from a wheel of the git commit. Only the dependencies come from this environment."""
    if not (shutil.which("git") and (REPOSITORY_DIRECTORY / ".git").exists()):
        pytest.skip("not a git checkout")
    working_directory = tmp_path_factory.mktemp("wheel")
    site_directory = working_directory / "site"
    pip_arguments = ("--no-deps", "--no-build-isolation", "--target", site_directory)
    pip_process = run_process(
        sys.executable, "-m", "pip", "install", *pip_arguments, f"git+file://{REPOSITORY_DIRECTORY}"
    )
    assert pip_process.returncode == 0, pip_process.stderr
    copy_kernel_cache(site_directory)
    # -S skips the .pth file of the editable installation.
    command = (sys.executable, "-S", site_directory / "bin" / "posedeck")
    command += ("run", "--task", "press-button", "--out", "é d", "--json")
    with isolate_user_directories():
        environment = os.environ | {"PYTHONPATH": f"{site_directory}:{sysconfig.get_path('purelib')}"}
        episode_process = run_process(*command, cwd=working_directory, env=environment)
    assert episode_process.returncode == 0, episode_process.stderr
    return SimpleNamespace(summary=json.loads(episode_process.stdout), working_directory=working_directory)


@pytest.mark.xdist_group("wheel")
class TestRunFromWheel:
    def test_run_outside_checkout_succeeds_unassisted(self, wheel_episode):
        assert (wheel_episode.summary["outcome"], wheel_episode.summary["assisted"]) == ("success", False)

    def test_run_json_output_has_documented_keys(self, wheel_episode):
        assert wheel_episode.summary.keys() >= SUMMARY_KEYS

    def test_run_episode_path_opens_in_show(self, wheel_episode):
        episode_path = wheel_episode.summary["episode"]
        process = run_process(
            POSEDECK_PATH, "show", episode_path, "--json", cwd=wheel_episode.working_directory
        )
        assert json.loads(process.stdout)["motions"] == 1


@pytest.fixture(scope="module")
def terminal_episode():
    """Type an approval before any prompt, then nudge the first proposal and approve the others."""
    controller_fd, terminal_fd = pty.openpty()
    command = [POSEDECK_PATH, "run", "--task", "press-button", "--approve", "ask", "--json"]
    prompts = []
    with (
        isolate_user_directories(),
        subprocess.Popen(
            command, stdin=terminal_fd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        os.write(controller_fd, b"y\ny")
        for line in process.stderr:
            if line.startswith("Approve "):
                prompts.append(line.strip())
                os.write(controller_fd, b"y\n" if len(prompts) > 1 else b"x+1 yaw-5\n")
        summary = json.loads(process.stdout.read())
    os.close(controller_fd)
    os.close(terminal_fd)
    return SimpleNamespace(prompts=prompts, summary=summary)


@pytest.mark.xdist_group("terminal")
class TestRunInTerminal:
    def test_run_typeahead_is_discarded_before_nudge(self, terminal_episode):
        assert terminal_episode.prompts[:2] == ["Approve p1?", "Approve p1.1?"]

    def test_run_nudged_and_approved_succeeds_as_assisted(self, terminal_episode):
        assert (terminal_episode.summary["outcome"], terminal_episode.summary["assisted"]) == (
            "success",
            True,
        )


@pytest.mark.parametrize(
    ("arguments", "expected_name"),
    [
        ("run", "--task"),
        ("run --task unknown-task", "pick-place"),
        ("run --task pick-place --seed -1", "--seed"),
        ("run --task pick-place --approve ask", "--approve ask"),
        ("run --task pick-place --agent claude", "ANTHROPIC_API_KEY"),
        ("run --task pick-place --agent unknown-agent", "builtin"),
        ("--cell missing.toml run --task pick-place", "missing.toml"),
        ("--capture saved run --task pick-place", "--capture"),
    ],
)
def test_run_invalid_input_exits_2_with_one_line(arguments, expected_name):
    process = run_process(POSEDECK_PATH, *arguments.split(), "--json")
    assert process.returncode == 2
    assert len(process.stderr.splitlines()) == 1
    assert expected_name in json.loads(process.stdout)["error"]

"""Runs the setup scripts in a copy of the project, with stub interpreters and no network access."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

REPOSITORY_DIRECTORY = Path(__file__).parents[2]
SYSTEM_COMMANDS = [
    "basename",
    "bash",
    "cat",
    "cp",
    "dirname",
    "env",
    "mkdir",
    "mktemp",
    "mv",
    "rm",
    "sha256sum",
    "tee",
    "touch",
]
PANDA_METADATA_NAME = "franky_control-2.0.0+libfranka.0.9.2.dist-info"
DEFAULT_METADATA_NAME = "franky_control-2.0.0.dist-info"

# Implements the version probe, venv and pip. Like pip, it keeps an installed franky unless forced.
PYTHON_STUB = r"""
install_franky() {
    local site_directory=.venv/lib/python$version/site-packages
    rm -rf "$site_directory"/franky_control-*
    mkdir -p "$site_directory/franky_control-$1.dist-info"
    echo "franky_control.libs/libfranka-0a1b.so.$2,," >"$site_directory/franky_control-$1.dist-info/RECORD"
}
echo "python$version ${*//$'\n'/ }" >>"$COMMAND_LOG"
case "$*" in
    "-c import ensurepip") ;;
    -c*) [[ $3 == "$version" ]] && echo "$0" ;;
    "-m venv"*)
        mkdir -p "${!#}/bin" "${!#}/lib/python$version"
        cp "$0" "${!#}/bin/python"
        cp "$0" "${!#}/bin/pip" ;;
    *--index-url*)
        [[ -z ${WHEEL_INDEX_FAILS:-} ]] || exit 1
        case "$*" in
            */4/*) install_franky 2.0.0+libfranka.0.8.0 0.8.0 ;;
            */5/*) install_franky 2.0.0+libfranka.0.9.2 0.9.2 ;;
            *) exit 1 ;;
        esac ;;
    *" -e "*)
        if [[ -n ${PIP_REPLACES_FRANKY:-} ]] ||
            ! compgen -G '.venv/lib/*/site-packages/franky_control-*'; then
            install_franky 2.0.0 0.21.2
        fi
        [[ -z ${PIP_FAILS:-} ]] ;;
esac
"""


class StubProject:
    """A copy of the scripts, and a PATH that has only basic utilities and the stubs that a test adds."""

    def __init__(self, root_directory):
        self.directory = root_directory / "project dir"
        self.bin_directory = root_directory / "bin"
        self.pyenv_directory = root_directory / "pyenv"
        self._log_path = root_directory / "commands.log"
        self._log_path.touch()
        shutil.copytree(REPOSITORY_DIRECTORY / "scripts", self.directory / "scripts")
        for file_name in (".python-version", "pyproject.toml", "constraints.txt"):
            shutil.copy(REPOSITORY_DIRECTORY / file_name, self.directory)
        self.bin_directory.mkdir()
        for command_name in SYSTEM_COMMANDS:
            (self.bin_directory / command_name).symlink_to(shutil.which(command_name))
        self.add_python("python3", "3.15")

    def add_command(self, path, script):
        """Write an executable script. A relative `path` is on PATH."""
        command_path = self.bin_directory / path
        command_path.parent.mkdir(parents=True, exist_ok=True)
        command_path.write_text(f"#!/usr/bin/env bash\n{script}\n")
        command_path.chmod(0o755)
        return command_path

    def add_python(self, path, version):
        return self.add_command(path, f"version={version}\n{PYTHON_STUB}")

    def add_environment(self, python_version, franky_version, libfranka_version, source_url=None):
        """Create a .venv with a franky wheel. A `libfranka_version` of None omits the bundled library."""
        for command_name in ("python", "pip"):
            self.add_python(self.directory / ".venv" / "bin" / command_name, python_version)
        site_directory = self.directory / ".venv" / "lib" / f"python{python_version}" / "site-packages"
        metadata_directory = site_directory / f"franky_control-{franky_version}.dist-info"
        metadata_directory.mkdir(parents=True)
        record = f"franky_control.libs/libfranka-0a1b.so.{libfranka_version},,\n" if libfranka_version else ""
        (metadata_directory / "RECORD").write_text(record)
        if source_url:
            (metadata_directory / "direct_url.json").write_text(json.dumps({"url": source_url}))

    def run_command(self, *command, **variables):
        environment = {"PATH": self.bin_directory, "PYENV_ROOT": self.pyenv_directory}
        environment |= {"COMMAND_LOG": self._log_path, **variables}
        return subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, text=True)

    def run_setup(self, **variables):
        return self.run_command("scripts/setup", **variables)

    def count_commands(self, text):
        return sum(text in line for line in self._log_path.read_text().splitlines())

    def list_franky_metadata(self, environment_pattern=".venv"):
        pattern = f"{environment_pattern}/lib/*/site-packages/franky_control-*"
        return [path.name for path in self.directory.glob(pattern)]

    def has_current_environment(self):
        return (self.directory / ".venv" / "lib" / "python3.14").is_dir()


@pytest.fixture
def bare_project(tmp_path):
    return StubProject(tmp_path)


@pytest.fixture
def project(bare_project):
    bare_project.add_python("python3.14", "3.14")
    return bare_project


def find_printed_pip_command(result):
    (line,) = (line for line in result.stderr.splitlines() if "--index-url" in line)
    return shlex.split(line)


def test_setup_with_newer_default_python_creates_pinned_environment(project):
    result = project.run_setup()
    assert (result.returncode, result.stdout) == (0, "")
    assert project.has_current_environment()
    assert project.list_franky_metadata() == [DEFAULT_METADATA_NAME]


def test_setup_with_unchanged_inputs_skips_pip(project):
    assert [project.run_setup().returncode for _ in range(2)] == [0, 0]
    assert project.count_commands("-m pip") == 1


def test_setup_with_failing_shim_uses_pyenv_installation(bare_project):
    bare_project.add_command("python3.14", "exit 127")
    bare_project.add_python(bare_project.pyenv_directory / "versions/3.14.8/bin/python3", "3.14")
    assert bare_project.run_setup().returncode == 0
    assert bare_project.has_current_environment()


def test_setup_without_python_installs_distribution_package(bare_project, tmp_path):
    python_path = bare_project.add_python(tmp_path / "packaged-python", "3.14")
    bare_project.add_command("sudo", '"$@"')
    bare_project.add_command("apt-cache", "[[ $2 == python3.14-venv ]]")
    bare_project.add_command(
        "apt-get", f'[[ ${{!#}} != python3.14-venv ]] || cp "{python_path}" "$PATH/python3.14"'
    )
    assert bare_project.run_setup().returncode == 0
    assert bare_project.has_current_environment()


def test_setup_without_distribution_package_uses_uv(bare_project, tmp_path):
    python_path = bare_project.add_python(tmp_path / "uv-python", "3.14")
    bare_project.add_command("uv", f'[[ $2 != find ]] || echo "{python_path}"')
    assert bare_project.run_setup().returncode == 0
    assert bare_project.has_current_environment()


def test_setup_without_python_source_exits_and_keeps_environment(bare_project):
    bare_project.add_environment("3.11", "2.0.0+libfranka.0.9.2", "0.9.2")
    result = bare_project.run_setup()
    assert result.returncode == 2
    assert "3.14" in result.stderr
    assert bare_project.list_franky_metadata() == [PANDA_METADATA_NAME]


def test_upgrade_with_default_wheel_does_not_use_wheel_index(project):
    project.add_environment("3.11", "2.0.0", "0.21.2")
    assert project.run_setup().returncode == 0
    assert project.has_current_environment()
    assert project.count_commands("--index-url") == 0


@pytest.mark.parametrize(
    ("franky_version", "libfranka_version", "expected_name"),
    [
        ("2.0.0+libfranka.0.9.2", "0.9.2", PANDA_METADATA_NAME),
        ("2.0.0+libfranka.0.9.2", None, PANDA_METADATA_NAME),
        ("2.0.0", "0.9.2", PANDA_METADATA_NAME),
        ("2.0.0", "0.8.0", "franky_control-2.0.0+libfranka.0.8.0.dist-info"),
    ],
)
def test_upgrade_with_panda_wheel_installs_same_protocol(
    project, franky_version, libfranka_version, expected_name
):
    project.add_environment("3.11", franky_version, libfranka_version)
    assert project.run_setup().returncode == 0
    assert project.has_current_environment()
    assert project.list_franky_metadata() == [expected_name]


def test_upgrade_with_missing_old_interpreter_installs_same_protocol(project):
    project.add_environment("3.11", "2.0.0", "0.9.2")
    (project.directory / ".venv/bin/python").unlink()
    assert project.run_setup().returncode == 0
    assert project.list_franky_metadata() == [PANDA_METADATA_NAME]


def test_upgrade_with_failing_pip_keeps_previous_environment(project):
    project.add_environment("3.11", "2.0.0+libfranka.0.9.2", "0.9.2")
    assert project.run_setup(PIP_FAILS="1").returncode != 0
    assert project.list_franky_metadata(".venv-backup-*") == [PANDA_METADATA_NAME]


def test_upgrade_with_unreachable_index_never_installs_default_wheel(project):
    project.add_environment("3.11", "2.0.0", "0.9.2")
    assert [project.run_setup(WHEEL_INDEX_FAILS="1").returncode for _ in range(2)] == [2, 2]
    assert project.list_franky_metadata() == []


def test_upgrade_with_unreachable_index_completes_after_printed_command(project):
    project.add_environment("3.11", "2.0.0", "0.9.2")
    pip_command = find_printed_pip_command(project.run_setup(WHEEL_INDEX_FAILS="1"))
    assert project.run_command(*pip_command).returncode == 0
    assert project.run_setup(WHEEL_INDEX_FAILS="1").returncode == 0
    assert project.list_franky_metadata() == [PANDA_METADATA_NAME]


def test_upgrade_with_source_build_exits_and_names_its_url(project):
    project.add_environment("3.11", "2.0.0", None, source_url="file:///home/lab/franky")
    result = project.run_setup()
    assert result.returncode == 2
    assert "file:///home/lab/franky" in result.stderr
    assert project.list_franky_metadata() == []


def test_upgrade_with_deleted_record_installs_default_wheel(project):
    project.add_environment("3.11", "2.0.0", "0.9.2")
    project.run_setup(WHEEL_INDEX_FAILS="1")
    (project.directory / ".venv-franky").unlink()
    assert project.run_setup().returncode == 0
    assert project.list_franky_metadata() == [DEFAULT_METADATA_NAME]


def test_update_with_panda_wheel_leaves_it_installed(project):
    project.add_environment("3.14", "2.0.0+libfranka.0.9.2", "0.9.2")
    assert project.run_setup(WHEEL_INDEX_FAILS="1").returncode == 0
    assert project.list_franky_metadata() == [PANDA_METADATA_NAME]


def test_update_that_replaces_panda_wheel_restores_it(project):
    project.add_environment("3.14", "1.1.0+libfranka.0.9.2", "0.9.2")
    assert project.run_setup(PIP_REPLACES_FRANKY="1").returncode == 0
    assert project.list_franky_metadata() == [PANDA_METADATA_NAME]


def test_update_that_cannot_restore_panda_wheel_keeps_failing(project):
    project.add_environment("3.14", "1.1.0+libfranka.0.9.2", "0.9.2")
    assert project.run_setup(PIP_REPLACES_FRANKY="1", WHEEL_INDEX_FAILS="1").returncode == 2
    assert project.run_setup(WHEEL_INDEX_FAILS="1").returncode == 2


def test_baseline_setup_with_older_python_installs_frankik_once(project):
    project.add_python("python3.12", "3.12")
    assert [project.run_command("scripts/setup-baseline").returncode for _ in range(2)] == [0, 0]
    assert (project.directory / ".venv-baseline/lib/python3.12").is_dir()
    assert project.count_commands("frankik") == 1


def test_baseline_setup_without_older_python_exits_and_names_versions(project):
    result = project.run_command("scripts/setup-baseline")
    assert result.returncode == 2
    assert "3.13" in result.stderr


def test_setup_with_libero_installs_it_without_its_pins(project):
    assert project.run_command("scripts/setup", "--libero").returncode == 0
    assert project.count_commands("-e .[libero]") == 1
    assert project.count_commands("--no-deps -r resources/libero-requirements.txt") == 1


def test_setup_with_cap_bench_installs_robosuite_without_its_dependencies(project):
    assert project.run_command("scripts/setup", "--cap-bench").returncode == 0
    assert project.count_commands("--no-deps -r resources/cap_bench/requirements.txt") == 1


@pytest.mark.parametrize("exit_status", [0, 2])
def test_setup_with_ros2_returns_status_of_its_setup(project, exit_status):
    script = f'[[ -x .venv/bin/python ]] && echo ros2-setup >>"$COMMAND_LOG"; exit {exit_status}'
    project.add_command(project.directory / "scripts" / "setup-ros2", script)
    assert project.run_command("scripts/setup", "--ros2").returncode == exit_status
    assert project.count_commands("ros2-setup") == 1


def test_setup_with_unknown_option_installs_nothing(project):
    assert project.run_command("scripts/setup", "--libro").returncode == 2
    assert project.count_commands("-m pip") == 0

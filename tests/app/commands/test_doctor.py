import json

import pytest

from app.doctor import host_checks
from app.doctor.probes import SubprocessProbe
from backend.common.errors import InputError
from backend.config.cell import load_cell
from tests.support.command_line import invoke_command
from tests.support.franka_simulated_cell import open_simulated_control_box


@pytest.fixture(autouse=True)
def _remove_display(monkeypatch):
    for variable_name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(variable_name, raising=False)


@pytest.fixture(autouse=True)
def _report_idle_computer(monkeypatch):
    monkeypatch.setattr(host_checks, "measure_scheduling", lambda: host_checks.SchedulingMeasurement(0, 2, 0))


def run_doctor(*arguments):
    """Return the exit status and the checks by name."""
    result = invoke_command("doctor", "--json", *arguments)
    return result.exit_code, {check["name"]: check for check in json.loads(result.stdout)["checks"]}


def test_doctor_simulated_cell_passes_without_probes(monkeypatch):
    monkeypatch.setattr(SubprocessProbe, "__init__", None)
    exit_status, checks = run_doctor()
    assert (exit_status, checks["robot"]["health"]) == (0, "skipped")


def test_doctor_simulated_cell_on_overloaded_computer_fails(monkeypatch):
    monkeypatch.setattr(
        host_checks, "measure_scheduling", lambda: host_checks.SchedulingMeasurement(17, 2, 0)
    )
    exit_status, checks = run_doctor()
    assert (exit_status, checks["scheduling"]["health"]) == (1, "failed")


def test_doctor_with_api_key_passes_without_printing_it(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    _, checks = run_doctor()
    assert checks["key"]["health"] == "ok"
    assert "dummy-key" not in str(checks)


def test_doctor_reachable_robot_passes_without_moving():
    with open_simulated_control_box() as control_box:
        _, checks = run_doctor("--host", control_box.hostname)
        assert (control_box.motion_count, control_box.robot.gripper_goals) == (0, [])
    assert (checks["robot"]["health"], checks["hand"]["health"]) == ("ok", "ok")
    assert "longest gap" in checks["link"]["detail"]  # its grade depends on the load of the test machine


@pytest.mark.slow
def test_doctor_write_cell_stores_host_and_arm_model(tmp_path):
    cell_path = tmp_path / "lab bénch (2).toml"
    with open_simulated_control_box() as control_box:
        run_doctor("--host", control_box.hostname, "--write-cell", cell_path)
    arm_config = load_cell(cell_path).arm
    assert (arm_config.host, arm_config.model) == (control_box.hostname, "fr3")


def test_doctor_write_cell_to_existing_file_leaves_it_unchanged(tmp_path):
    cell_path = tmp_path / "cell.toml"
    cell_path.write_text("user data")
    with open_simulated_control_box() as control_box, pytest.raises(InputError, match=cell_path.name):
        run_doctor("--host", control_box.hostname, "--write-cell", cell_path)
    assert cell_path.read_text() == "user data"


def test_doctor_write_cell_without_host_names_option(tmp_path):
    with pytest.raises(InputError, match="--host"):
        run_doctor("--write-cell", tmp_path / "cell.toml")

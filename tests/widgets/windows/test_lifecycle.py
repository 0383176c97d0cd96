"""Startup, faults and shutdown of the console."""

import builtins
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import resources
from app.gui.console import ConsoleSession, open_console_window, run_console
from app.gui.menu_actions import create_app_actions, get_captures_directory
from app.gui.qt_loader import load_qt
from app.ipc.launch_options import LaunchOptions
from app.logging_config import get_log_path
from backend.common.errors import InputError
from tests.support.window_driver import WindowDriver, open_stepped_console


@pytest.mark.xdist_group("live")
def test_console_on_gui_faults_stops_arm_and_on_sigint_releases_resources(tmp_path):
    cell = tmp_path / "cell.toml"
    low_resolution_config = 'kind = "mujoco"\nwidth = 320\nheight = 240\nfps = 10\nmount'
    cell.write_text(
        (resources.ROOT / "cell.toml").read_text().replace('kind = "mujoco"\nmount', low_resolution_config)
    )
    command = [sys.executable, "-m", "tests.support.gui_fault_injection", str(cell)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            freeze_report, exception_report = (json.loads(process.stdout.readline()) for _ in range(2))
            assert process.stdout.readline() == "moving\n"
            console_process = psutil.Process(process.pid)
            children = console_process.children(recursive=True)
            shared_memory_paths = [
                Path(part.path) for part in console_process.memory_maps() if part.path.startswith("/dev/shm/")
            ]
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            assert process.wait(60) == 130
            assert psutil.wait_procs(children, timeout=20)[1] == []
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert not freeze_report["completed"]
    assert "stopped answering" in freeze_report["reason"]
    assert not exception_report["completed"]
    assert "ZeroDivisionError" in exception_report["reason"]
    assert str(get_log_path()) in exception_report["notice"]
    assert "ZeroDivisionError" in get_log_path().read_text()
    assert len(children) >= 3
    assert shared_memory_paths
    assert not any(path.exists() for path in shared_memory_paths)


@pytest.mark.slow
def test_saved_frame_opens_as_capture_without_approval(qtbot):
    with open_stepped_console(qtbot) as live_console:
        live_console.window.action_registry.register_actions(
            create_app_actions(
                live_console.window, live_console.state, LaunchOptions(), open_console_window, dict
            )
        )
        pixel = live_console.ground_truth.find_object_pixel("red cube", "front")
        live_console.press_keys("Ctrl+S")
        live_console.wait_until(lambda: live_console.state.notices.latest)
    (directory,) = get_captures_directory().glob("*/front")
    assert str(directory.parent) in live_console.state.notices.latest.text

    window = ConsoleSession(LaunchOptions(capture_path=directory)).window
    try:
        driver = WindowDriver(qtbot, window)
        state = window.state
        driver.wait_until(lambda: state.scene.frames and window.viewport_panel.render_result)
        with driver.expect_revision():
            driver.click_pixel(next(iter(state.scene.frames)), pixel)
        assert state.scene.selection.measurements.color_name == "red"
        driver.wait_until(lambda: window.candidates_panel.rows)
        assert window.candidates_panel.rows[0].symbol == "✓"
        driver.nudge_with_keys("W")
        assert not window.nudge_panel.approve_button.isEnabled()
        assert window.top_bar.cell_badge.text() == "NO ROBOT"
    finally:
        window.close()
        window.deleteLater()


def test_session_when_window_import_fails_terminates_core(tmp_path):
    builder = (
        "import sys; from pathlib import Path; from app.gui.console import ConsoleSession, LaunchOptions;"
        "sys.modules['backend.events.commands'] = None;"
        f"ConsoleSession(LaunchOptions(capture_path=Path({str(tmp_path)!r})))"
    )
    result = subprocess.run([sys.executable, "-c", builder], capture_output=True, text=True, timeout=60)
    assert "ModuleNotFoundError" in result.stderr


def test_load_qt_removes_pyside_import_hook():
    load_qt()
    assert builtins.__import__.__name__ != "__feature_import__"


def test_run_console_with_missing_cell_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"missing\.toml"):
        run_console(tmp_path / "missing.toml", None, 0, None)


def test_run_console_with_unknown_task_raises_input_error():
    with pytest.raises(InputError, match="pick-place"):
        run_console(None, "no-such-task", 0, None)


def test_run_console_without_display_raises_input_error(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="display"):
        run_console(None, None, 0, None)


def test_console_window_when_opened_imports_no_heavy_library():
    script = (
        "import sys; from widgets.common.theme import get_application;"
        "from widgets.state.console_state import ConsoleState;"
        "from widgets.windows.console_window import ConsoleWindow;"
        "get_application(); window = ConsoleWindow(ConsoleState(lambda command: None));"
        "window.show(); window.close();"
        "print(sorted({'numba', 'scipy', 'open3d', 'mujoco', 'anthropic'} & sys.modules.keys()))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.stdout.strip() == "[]", result.stderr

"""A console on a directory of captures, with its real core process."""

import json
import shutil
from pathlib import Path

import pytest

from app.gui.console import ConsoleSession
from app.ipc.launch_options import LaunchOptions
from tests.support.window_driver import WindowDriver

CASE_DIRECTORY = Path(__file__).parents[2] / "support" / "cases" / "capture"


@pytest.mark.slow
def test_console_steps_through_captures_and_past_invalid_one(qtbot, tmp_path):
    for name in ("Bench-1", "Bench-2", "Bench-10"):
        shutil.copytree(CASE_DIRECTORY, tmp_path / name)
    (tmp_path / "Bench-2" / "camera.json").write_text("{")
    camera = {"fx": 600, "fy": 600, "cx": 320, "cy": 240, "depth_unit_m": 0.001}
    (tmp_path / "Bench-10" / "camera.json").write_text(json.dumps(camera))
    window = ConsoleSession(LaunchOptions(capture_path=tmp_path)).window
    try:
        driver = WindowDriver(qtbot, window)
        state = window.state
        driver.wait_until(lambda: state.scene.frames)
        assert window.windowTitle().startswith("Bench-1 ")
        with driver.expect_revision():
            driver.click_pixel("capture", (320, 211))

        driver.press_keys("PgDown")
        driver.wait_until(lambda: state.notices.latest and "Bench-2" in state.notices.latest.text)
        assert window.windowTitle().startswith("Bench-1 ")

        driver.press_keys("PgDown")
        driver.wait_until(lambda: state.scene.frames["capture"].intrinsics.fx == 600)
        assert window.windowTitle().startswith("Bench-10 ")
        assert (state.scene.selection, state.proposals.displayed) == (None, None)
        assert state.notices.latest.level == "info"
        with driver.expect_revision():
            driver.click_pixel("capture", (320, 211))
    finally:
        window.close()
        window.deleteLater()

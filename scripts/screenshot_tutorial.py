"""Follow the steps of docs/tutorial.md in a console, and save its screenshots as `PREFIX-NAME.png`."""

import sys
from pathlib import Path

from PIL import Image
from PySide6.QtCore import QPoint, QRect
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QWidget

from app.gc_tuning import limit_gc_pauses
from app.gui.console import ConsoleSession, open_console_window
from app.gui.episode_windows import get_window_manager
from app.ipc.launch_options import LaunchOptions
from backend.events.commands import SelectPixelCommand
from benchmarks.console import ConsoleProbe
from widgets.replay.replay_window import ReplayWindow

_PALETTE_SIZE = 256


class TutorialDriver(ConsoleProbe):
    """A console driver that uses the keys which the tutorial names, and collects screenshots."""

    def __init__(self, console: ConsoleSession) -> None:
        super().__init__(console)
        self.screenshots: dict[str, QPixmap] = {}

    def press_keys(self, *shortcuts: str) -> None:
        """Trigger the action of each shortcut once it is enabled, and wait for the edit that it sends."""
        registry = self.window.action_registry
        for shortcut in shortcuts:
            print(f"Pressing {shortcut}", flush=True)
            (action,) = (
                action for action in registry.actions.values() if shortcut in action.shortcuts.split("; ")
            )
            self.wait_until(action.is_enabled)
            registry.trigger_action(action.id)
            self.wait_until(lambda: not self.state.proposals.pending_edit_count)

    def click_object(self, color_name: str) -> None:
        """Click the object of `color_name`, and wait for the approval request that follows."""
        previous_objects = self.state.scene.objects
        self.press_keys("Ctrl+L")
        self.wait_until(lambda: self.state.scene.objects and self.state.scene.objects is not previous_objects)
        selection = next(
            candidate
            for candidate in self.state.scene.objects
            if candidate.measurements.color_name == color_name
        )
        self.state.send_command(SelectPixelCommand(selection.clicks[0]))
        self.wait_for_approval_request()

    def approve_motion(self) -> None:
        """Approve the current proposal, and wait until its motion has ended. Raise if the arm stops."""
        self.press_keys("Ctrl+Enter")
        self.wait_until(lambda: self.state.cell_status.phase != "waiting")
        self.wait_until(lambda: self.state.cell_status.phase in ("idle", "waiting", "stopped"))
        if self.state.cell_status.phase == "stopped":
            raise SystemExit(f"The arm stopped: {self.state.cell_status.status}")

    def capture_screenshot(self, name: str, *widgets: QWidget) -> None:
        """Store the bounding box of `widgets`, which belong to one window, under `name`."""
        self.run_event_loop(1.5)
        window = widgets[0].window()
        bounds = QRect()
        for widget in widgets:
            bounds |= QRect(widget.mapTo(window, QPoint()), widget.size())
        self.screenshots[name] = window.screen().grabWindow(window.winId()).copy(bounds)

    def verify_success(self) -> None:
        """Wait for the end of the episode, and raise unless its outcome is a success."""
        self.wait_until(lambda: self.state.episode.ended_event)
        ended_event = self.state.episode.ended_event
        if ended_event is None or ended_event.outcome != "success":
            raise SystemExit(f"The episode did not succeed: {ended_event}")


def follow_manual_steps(driver: TutorialDriver) -> None:
    """Grasp the cube with a nudge and a refused edit, and place it in the bowl."""
    window = driver.window
    card_panels = (window.candidates_panel, window.pose_card_panel, window.nudge_panel)
    driver.click_object("red")
    driver.capture_screenshot("proposal", window)
    driver.press_keys("Q", "2", "R", "R")
    driver.capture_screenshot("nudge", *card_panels)
    driver.press_keys("4", "F", "F")
    driver.capture_screenshot("refusal", *card_panels)
    if window.approval_controller.can_approve():
        raise SystemExit("A grasp that is lowered by 40 mm was not refused.")
    driver.press_keys("Ctrl+Z", "Ctrl+Z")
    driver.approve_motion()
    driver.click_object("blue")
    driver.approve_motion()
    driver.verify_success()


def follow_agent_steps(driver: TutorialDriver) -> None:
    """Run the built-in planner, stop and resume it, and open the replay."""
    window = driver.window
    driver.start_episode()
    driver.press_keys("Ctrl+Enter")
    driver.wait_until(lambda: driver.state.cell_status.status and driver.state.cell_status.status.segment)
    driver.run_event_loop(0.5)
    driver.press_keys("Esc")
    driver.wait_until(lambda: driver.state.cell_status.phase == "stopped")
    driver.capture_screenshot("stop", window.top_bar, window.warning_banner)
    driver.press_keys("F9")
    driver.wait_until(lambda: driver.state.cell_status.phase != "stopped")
    driver.press_keys("F7")
    driver.wait_for_approval_request()
    driver.approve_until_episode_ends()
    driver.verify_success()
    driver.capture_screenshot("conversation", window.conversation_panel)

    driver.press_keys("Ctrl+Shift+R")
    episode_windows = get_window_manager(window, open_console_window).windows
    driver.wait_until(lambda: episode_windows)
    replay_window = episode_windows[0]
    assert isinstance(replay_window, ReplayWindow)
    driver.wait_until(lambda: replay_window.viewport_panel.render_result)
    driver.capture_screenshot("replay", replay_window)


def main(output_path: Path) -> None:
    """Follow the tutorial, and save each screenshot beside `output_path` with a palette."""
    console = ConsoleSession(LaunchOptions(task="pick-place"))
    console.window.show()
    limit_gc_pauses()
    driver = TutorialDriver(console)
    try:
        driver.wait_until(lambda: driver.state.cell_status.status and driver.state.scene.frames)
        driver.window.activateWindow()
        follow_manual_steps(driver)
        follow_agent_steps(driver)
    finally:
        console.window.close()
        # Encoding would delay the heartbeat, so it waits until the console has closed.
        for name, pixmap in driver.screenshots.items():
            image = Image.fromqpixmap(pixmap).convert("RGB")
            image = image.quantize(_PALETTE_SIZE, Image.Quantize.FASTOCTREE)
            image.save(output_path.with_stem(f"{output_path.stem}-{name}"), optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

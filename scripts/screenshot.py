"""Run one pick and place with the built-in planner, nudge the next grasp, and save a screenshot."""

import sys
from pathlib import Path

from PySide6.QtCore import QPoint
from PySide6.QtGui import QCursor

from app.gui.console import ConsoleSession
from app.ipc.launch_options import LaunchOptions
from benchmarks.console import ConsoleProbe

TASK_NAME = "clear-clutter"
SEED = 0


def capture_screenshot(probe: ConsoleProbe, output_path: Path) -> None:
    """Drive the console to a nudged grasp proposal and save the window to `output_path`."""
    window = probe.window
    probe.wait_until(lambda: probe.state.cell_status.status)
    window.activateWindow()
    probe.start_episode()
    for _ in range(2):
        probe.run_event_loop(1.5)
        probe.approve_proposal()
    for action_id in ("step.1.0", "nudge+z", "nudge+z", "nudge+z", "step.5.0", "nudge+yaw"):
        probe.run_event_loop(0.7)
        window.action_registry.trigger_action(action_id)
    window.nudge_panel.reason_field.setText("A little higher, clear of its neighbour")
    # The rotation gizmo is visible only on hover.
    QCursor.setPos(window.viewport_panel.mapToGlobal(QPoint(30, 30)))
    probe.run_event_loop(4)
    probe.wait_until(
        lambda: (
            window.viewport_panel.render_result
            and window.viewport_panel.render_result.render_request.use_multisampling
        )
    )
    probe.run_event_loop(0.2)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    if not window.screen().grabWindow(window.winId()).save(str(output_path), quality=0):
        raise SystemExit(f"Could not write {output_path}.")


if __name__ == "__main__":
    console = ConsoleSession(LaunchOptions(task=TASK_NAME, seed=SEED))
    console.window.show()
    try:
        capture_screenshot(ConsoleProbe(console), Path(sys.argv[1]))
    finally:
        console.window.close()

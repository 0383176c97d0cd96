"""A script that opens the real console, then blocks its GUI thread and raises on it during motions."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from app.gui.console import run_console
from backend.domain.selection import ImageClick
from backend.events.commands import ApproveProposalCommand, ReleaseStopCommand, SelectPixelCommand
from widgets.common.theme import get_application
from widgets.windows.console_window import ConsoleWindow


def run_fault_scenario(state):
    """Inject each fault during a motion and print the result. Yield each condition to wait for."""

    def get_max_joint_speed():
        return np.abs(state.cell_status.arm_state.dq).max()

    yield lambda: state.cell_status.status and state.cell_status.arm_state
    for inject_fault in (lambda: time.sleep(1), lambda: 1 / 0, None):
        state.send_command(SelectPixelCommand(ImageClick("front", 160, 170), action="move"))
        yield lambda: state.cell_status.phase == "waiting"
        state.send_command(ApproveProposalCommand(state.proposals.displayed.id))
        yield lambda: get_max_joint_speed() > 0.01
        if inject_fault is None:
            break
        QTimer.singleShot(0, inject_fault)
        yield (
            lambda: (
                state.cell_status.phase == "stopped"
                and state.proposals.execution_result
                and get_max_joint_speed() < 1e-3
            )
        )
        stop_report = {
            "completed": state.proposals.execution_result.is_completed,
            "reason": state.cell_status.status.reason,
        }
        print(
            json.dumps(stop_report | {"notice": state.notices.latest and state.notices.latest.text}),
            flush=True,
        )
        state.send_command(ReleaseStopCommand())
        yield lambda: state.cell_status.phase == "idle"
    print("moving", flush=True)
    yield lambda: False


def start_fault_scenario():
    """Find the console window and advance the scenario from a timer."""
    (window,) = (widget for widget in QApplication.topLevelWidgets() if isinstance(widget, ConsoleWindow))
    window.docks["scene"].hide()
    scenario = run_fault_scenario(window.state)
    conditions = [next(scenario)]
    timer = QTimer(window, interval=20)
    timer.timeout.connect(lambda: conditions[-1]() and conditions.append(next(scenario)))
    timer.start()


if __name__ == "__main__":
    get_application()
    QTimer.singleShot(0, start_fault_scenario)
    sys.exit(run_console(Path(sys.argv[1]), None, 0, None))

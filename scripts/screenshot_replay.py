"""Capture the replay screenshot of docs/debugging.md from a simulated episode with an empty grasp."""

import sys
import tempfile
from pathlib import Path

from PySide6.QtCore import QTimer

from app.gui.console import open_console_window
from app.gui.episode_windows import EpisodeWindowManager
from backend.episodes.reader import EpisodeReader
from tests.support.diagnosis import FAULT_INJECTORS, inject_empty_grasp, run_fault_episode
from widgets.common.theme import get_application
from widgets.replay.episode_player import EpisodePlayer


def main(output_path: str) -> None:
    """Record the episode, open its replay, and save the window to `output_path`."""
    with tempfile.TemporaryDirectory() as directory:
        episode_path = run_fault_episode(FAULT_INJECTORS.index(inject_empty_grasp), Path(directory))[1]
        qt_app = get_application()
        window_manager = EpisodeWindowManager(open_console_window)
        window = window_manager.show_replay(EpisodePlayer(EpisodeReader(episode_path)))

        def save_when_rendered() -> None:
            if window.viewport_panel.render_result is None:
                QTimer.singleShot(200, save_when_rendered)
            else:
                QTimer.singleShot(
                    2000, lambda: (window.grab().save(output_path), window_manager.close_windows())
                )

        save_when_rendered()
        qt_app.exec()


if __name__ == "__main__":
    main(sys.argv[1])

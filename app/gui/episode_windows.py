"""Opens the episode browser and the replay, comparison, what-if and fork windows."""

import signal
from collections.abc import Callable, Iterator
from pathlib import Path

from PySide6.QtCore import QObject, Qt, QTimer
from PySide6.QtWidgets import QApplication, QWidget

from app.core.core_client import POSEDECK_COMMAND
from app.ipc.launch_options import LaunchOptions
from backend.domain.proposal import MotionRequest
from backend.episodes.analysis.decisions import EpisodeDecision, find_proposal, find_selection
from backend.episodes.fork_requirements import check_fork_cell, check_fork_files, list_named_files
from backend.episodes.reader import EpisodeReader
from backend.episodes.storage import find_episode_file, get_episodes_directory
from backend.events.campaign import ReloadVerdictsCommand
from backend.events.commands import EditProposalCommand, ForkEpisodeCommand
from backend.robot.model import RobotModel
from widgets.common.background_tasks import run_file_task
from widgets.common.dialogs import show_confirmation_dialog
from widgets.common.heavy_steps import defer_painting, run_in_steps, suspend_application_filters
from widgets.common.theme import get_application
from widgets.episodes.browser import EpisodeBrowser
from widgets.episodes.comparison_window import EpisodeComparisonWindow
from widgets.episodes.export_dialog import prompt_for_export
from widgets.episodes.formatting import format_episode_title
from widgets.replay.episode_player import EpisodePlayer
from widgets.replay.replay_window import ReplayCallbacks, ReplayWindow, seek_to_start
from widgets.replay.what_if_bar import add_what_if_bar
from widgets.windows.console_window import ConsoleWindow
from widgets.windows.main_window import MainWindow

# Starts a core process and returns its window. It is injected, because a console's menus open these windows.
type ConsoleFactory = Callable[[LaunchOptions], ConsoleWindow]


class EpisodeWindowManager(QObject):
    """Owner of the episode windows that it opens. They close with the console window, if there is one."""

    def __init__(self, open_console: ConsoleFactory, console_window: MainWindow | None = None) -> None:
        super().__init__(console_window)
        self._open_console = open_console
        self._console_window = console_window
        self.windows: list[QWidget] = []
        if console_window:
            console_window.window_closed.connect(self.close_windows)

    def close_windows(self) -> None:
        """Close all managed windows."""
        for window in tuple(self.windows):
            window.close()

    def open_browser(self, directory: Path | None = None) -> EpisodeBrowser:
        """Show the episode browser for `directory`, or refresh and raise the one that is already open."""
        if browser := next((window for window in self.windows if isinstance(window, EpisodeBrowser)), None):
            browser.reload_directory()
            _activate_window(browser)
            return browser
        browser = EpisodeBrowser(directory or get_episodes_directory())
        browser.replay_requested.connect(self.open_replay)
        browser.comparison_requested.connect(self.open_comparison)
        browser.export_requested.connect(self.export_episodes)
        browser.notes_editor.notes_changed.connect(self._reload_campaign_verdicts)
        return self._show_window(browser)

    def open_replay(self, episode_path: Path, event_index: int | None = None) -> None:
        """Load an episode on a worker thread, then show its replay at `event_index`."""
        self._load_in_background(
            lambda: seek_to_start(EpisodePlayer(EpisodeReader(episode_path)), event_index),
            lambda player: run_in_steps(self, self._build_replay(player)),
        )

    def show_replay(self, player: EpisodePlayer, event_index: int | None = None) -> ReplayWindow:
        """Show a replay window at `event_index`, or at its default position if that is None."""
        for _ in self._build_replay(seek_to_start(player, event_index)):
            pass
        window = self.windows[-1]
        assert isinstance(window, ReplayWindow)
        return window

    def _build_replay(self, player: EpisodePlayer) -> Iterator[None]:
        callbacks = ReplayCallbacks(
            self.open_browser,
            self.open_what_if,
            self.open_what_if_at_refusal,
            self.fork_episode,
            self._compare_with_other_episode,
            lambda episode_path: self.export_episodes([episode_path]),
        )
        window = ReplayWindow(player, callbacks)
        yield
        window.add_review_controls()
        window.review_panel.notes_editor.notes_changed.connect(self._reload_campaign_verdicts)
        yield
        if self._console_window and not self._console_window.state.episode.is_running:
            window.restoreGeometry(self._console_window.saveGeometry())  # Covers the idle console window.
        self._show_window(window)

    def open_comparison(self, left_path: Path, right_path: Path) -> None:
        """Load two episodes on a worker thread, then show them side by side."""
        self._load_in_background(
            lambda: (EpisodeReader(left_path), EpisodeReader(right_path)),
            lambda episode_pair: self.show_comparison(*episode_pair),
        )

    def show_comparison(self, left_episode: EpisodeReader, right_episode: EpisodeReader) -> None:
        """Show a comparison window, which takes ownership of both episodes."""
        window = self._show_window(EpisodeComparisonWindow(left_episode, right_episode))
        window.replay_requested.connect(self.open_replay)

    def export_episodes(self, episode_paths: list[Path]) -> None:
        """Prompt for an output path and export the episodes to it."""
        prompt_for_export(QApplication.activeWindow() or self.windows[-1], episode_paths, POSEDECK_COMMAND)

    @suspend_application_filters()
    def open_what_if(self, episode: EpisodeReader, decision: EpisodeDecision) -> None:
        """Open an offline console at `decision`, in which the pose can be edited and rechecked."""
        if self._warn_if_arm_moving():
            return
        window = self._open_console(LaunchOptions(recorded_decision=(episode.path, decision.number)))
        state = window.state
        episode_path = episode.path
        robot = episode.robot
        # Start from the decided revision, not the original.
        if decision.proposal_id != decision.initial_proposal_id:
            original_proposal = find_proposal(episode, decision.initial_proposal_id, decision.request_index)
            if original_proposal and original_proposal.request.target_id == decision.request.target_id:
                state.send_command(_build_edit_command(original_proposal.id, decision.request))

        def fork_with_current_pose() -> None:
            assert state.proposals.shown_event is not None
            request = state.proposals.shown_event.proposal.request
            selection = state.scene.selection
            target_selection = selection if selection and selection.id == request.target_id else None
            override_args = (
                (request, target_selection) if state.proposals.shown_event.author == "operator" else ()
            )
            self._send_fork_command(
                robot, ForkEpisodeCommand(str(episode_path.absolute()), decision.number, *override_args)
            )

        title = f"Decision {decision.number} of {format_episode_title(episode.started_event)}"
        add_what_if_bar(window, title, None if robot.cell.is_real else fork_with_current_pose)
        self._show_window(_copy_active_window_geometry(window))

    @suspend_application_filters()
    def open_what_if_at_refusal(self, episode: EpisodeReader, event_index: int) -> None:
        """Open an offline console at the refused proposal at `event_index`."""
        if not self._warn_if_arm_moving():
            launch_options = LaunchOptions(recorded_decision=(episode.path, 0), refusal_index=event_index)
            window = self._open_console(launch_options)
            add_what_if_bar(window, f"A refusal in {format_episode_title(episode.started_event)}", None)
            self._show_window(_copy_active_window_geometry(window))

    def fork_episode(self, episode: EpisodeReader, decision: EpisodeDecision) -> None:
        """Resume `episode` in the simulator from `decision`, including the operator's edits."""
        target_selection = find_selection(episode, decision.request.target_id, decision.end_index)
        override_args = (
            (decision.request, target_selection)
            if decision.proposal_id != decision.initial_proposal_id
            else ()
        )
        self._send_fork_command(
            episode.robot, ForkEpisodeCommand(str(episode.path), decision.number, *override_args)
        )

    def _send_fork_command(self, robot: RobotModel, fork_command: ForkEpisodeCommand) -> None:
        """Send `fork_command` to an idle simulator of the simulated `robot`, or start a new one."""
        assert not robot.cell.is_real
        if self._warn_if_arm_moving():
            return
        for window in (self._console_window, *self.windows):
            state = window.state if isinstance(window, MainWindow) else None
            if (
                window
                and state
                and state.cell_status.has_robot
                and state.cell_status.robot
                and not check_fork_cell(robot, state.cell_status.robot)
                and not state.episode.is_agent_running
            ):
                state.send_command(fork_command)
                _activate_window(window)
                return

        def open_simulator() -> None:
            if not self._warn_if_arm_moving():
                new_window = self._open_console(LaunchOptions(robot.cell))
                new_window.state.send_command(fork_command)
                self._show_window(_copy_active_window_geometry(new_window))

        if cause := check_fork_files(robot):
            self._show_message(cause)
        elif file_names := list_named_files(robot.cell):  # Xacro evaluates expressions.
            text = "\n".join(["A fork loads the arm from what this episode names:", *file_names])[:2000]
            self._show_window(show_confirmation_dialog(None, "Fork", text, "Load it", open_simulator))
        else:
            open_simulator()

    def _compare_with_other_episode(self, episode: EpisodeReader) -> None:
        episode_path = episode.path
        parent_id = episode.started_event.parent_id
        if parent_path := parent_id and (
            find_episode_file(episode_path.parent, parent_id)
            or find_episode_file(get_episodes_directory(), parent_id)
        ):
            self.open_comparison(parent_path, episode_path)
            return
        self.open_browser(episode_path.parent).set_comparison_base(episode_path)

    def _reload_campaign_verdicts(self) -> None:
        if self._console_window and self._console_window.state.episode.idle_campaign:
            self._console_window.state.send_command(ReloadVerdictsCommand())

    def _warn_if_arm_moving(self) -> bool:
        """Warn and return True if the arm is moving.

        Constructing a window delays the heartbeat, which would stop the arm.
        """
        if self._console_window and self._console_window.state.cell_status.phase in ("moving", "looking"):
            self._show_message("The arm is moving. Open this once it is still.")
            return True
        return False

    def _load_in_background[ResultT](
        self, load_data: Callable[[], ResultT], show_result: Callable[[ResultT], object]
    ) -> None:
        def handle_success(result: ResultT) -> None:
            QApplication.restoreOverrideCursor()
            if not self._warn_if_arm_moving():
                with suspend_application_filters():
                    show_result(result)

        def handle_error(error_message: str) -> None:
            QApplication.restoreOverrideCursor()
            self._show_message(error_message)

        QApplication.setOverrideCursor(Qt.CursorShape.BusyCursor)
        run_file_task(self, load_data, handle_success, handle_error)

    def _show_window[WidgetT: QWidget](self, window: WidgetT) -> WidgetT:
        self.windows.append(window)
        window.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        window.destroyed.connect(lambda: self.windows.remove(window))
        window.show()
        run_in_steps(window, defer_painting(window))
        return window

    def _show_message(self, message: str) -> None:
        self._show_window(show_confirmation_dialog(None, "Posedeck", message))


def _build_edit_command(proposal_id: str, request: MotionRequest) -> EditProposalCommand:
    forces_n = request.grip_force_n, request.contact_force_n
    return EditProposalCommand(proposal_id, None, request.T_base_tcp, None, request.width_m, *forces_n)


def _copy_active_window_geometry(window: MainWindow) -> MainWindow:
    if isinstance(active_window := QApplication.activeWindow(), MainWindow):
        window.restoreGeometry(active_window.saveGeometry())
    return window


def _activate_window(window: QWidget) -> None:
    window.raise_()
    window.activateWindow()


def get_window_manager(window: MainWindow, open_console: ConsoleFactory) -> EpisodeWindowManager:
    """Return the episode window manager of the console `window`, creating it on first use."""
    return window.findChild(EpisodeWindowManager) or EpisodeWindowManager(open_console, window)


def run_episode_viewer(
    episodes: list[EpisodeReader], directory: Path | None, open_console: ConsoleFactory
) -> int:
    """Run the GUI without a console and return the exit status.

    Shows the browser if `episodes` is empty, a replay for one episode, and a comparison for two.
    """
    qt_app = get_application()
    window_manager = EpisodeWindowManager(open_console)
    if len(episodes) == 2:
        window_manager.show_comparison(*episodes)
    elif episodes:
        window_manager.show_replay(EpisodePlayer(episodes[0]))
    else:
        window_manager.open_browser(directory)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda signal_number, _frame: qt_app.exit(128 + signal_number))
    signal_poll_timer = QTimer(interval=200)  # Python handles signals only while it executes bytecode.
    signal_poll_timer.timeout.connect(lambda: None)
    signal_poll_timer.start()
    try:
        return qt_app.exec()
    finally:
        window_manager.close_windows()

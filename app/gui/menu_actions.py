"""Menu actions that the core does not handle: file operations, other windows and setup dialogs."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from app.ipc.launch_options import LaunchOptions
from backend.common.files import get_data_directory
from backend.devices.input_device import InputDriver
from backend.devices.sensor_data import RgbdFrame
from backend.events.capture import StepCaptureCommand
from backend.robot.model import RobotModel
from widgets.actions.input_device_control import InputDeviceController
from widgets.actions.registry import ActionSpec
from widgets.common.background_tasks import run_file_task, run_in_background
from widgets.common.dialogs import show_path_dialog, show_text_dialog
from widgets.common.heavy_steps import open_window_in_steps
from widgets.state.console_state import ConsoleState
from widgets.windows.console_window import ConsoleWindow
from widgets.windows.main_window import MainWindow

if TYPE_CHECKING:
    from app.gui.episode_windows import EpisodeWindowManager
    from hardware.ipc.camera_process import SharedMemoryCamera

_TASK_PROMPT = "The path of a task file, or a LIBERO task such as libero_object_swap-3"


def create_app_actions(
    window: ConsoleWindow,
    state: ConsoleState,
    launch_options: LaunchOptions,
    open_console: Callable[[LaunchOptions], ConsoleWindow],
    get_cameras: Callable[[], Mapping[str, SharedMemoryCamera]],
    switch_cell: Callable[[Path], None] | None = None,
) -> list[ActionSpec]:
    """Create the console's application-level menu actions.

    `open_console` starts an additional console, and `switch_cell` restarts this one on another cell file.
    """

    # Other windows are imported on a worker thread on first use, to delay neither startup nor the heartbeat.
    def import_window_manager() -> Callable[[], EpisodeWindowManager]:
        from app.gui.episode_windows import get_window_manager

        return lambda: get_window_manager(window, open_console)

    def import_playbook_window() -> Callable[[], QWidget]:
        from app.gui.playbook_launcher import open_playbook_window

        return lambda: open_playbook_window(window, state)

    def import_doctor_dialog() -> Callable[[], QWidget]:
        from app.gui.doctor_launcher import open_doctor_dialog

        return lambda: open_doctor_dialog(window, state, launch_options, get_cameras)

    def import_model_settings_dialog() -> Callable[[], QWidget]:
        from app.gui.model_settings_launcher import open_model_settings_dialog

        return lambda: open_model_settings_dialog(window, state)

    def load_cell_dialog() -> Callable[[], QWidget]:
        from app.gui.cell_setup_launcher import load_cell_document, open_cell_dialog

        return partial(open_cell_dialog, window, load_cell_document(launch_options), switch_cell)

    def import_input_drivers() -> Callable[[], list[InputDriver]]:
        from hardware.input_devices.gamepad import GamepadDriver, import_pygame
        from hardware.input_devices.spacemouse import SpaceMouseDriver

        import_pygame()
        return lambda: [SpaceMouseDriver(), GamepadDriver()]

    def toggle_input_devices(open_drivers: Callable[[], list[InputDriver]]) -> None:
        input_device_controller.toggle_devices(open_drivers)
        window.action_registry.refresh_states()

    def open_browser() -> None:
        run_in_background(
            window,
            import_window_manager,
            lambda get_manager: open_window_in_steps(get_manager().open_browser),
        )

    def open_replay(episode_path: Path) -> None:
        run_in_background(
            window, import_window_manager, lambda get_manager: get_manager().open_replay(episode_path)
        )

    def has_finished_episode() -> bool:
        return state.episode.ended_event is not None and state.episode.ended_event.path is not None

    def has_several_frames() -> bool:
        return (
            state.cell_status.capture_event is not None and state.cell_status.capture_event.frame_count != 1
        )

    def save_current_frames() -> None:
        frames = state.scene.depth_frames
        robot = state.cell_status.robot
        assert robot is not None
        run_file_task(
            window,
            lambda: _save_captures(frames, robot),
            lambda directory: state.notices.show_notice(
                "info", f"Saved a capture for each camera in {directory}"
            ),
            lambda error_message: state.notices.show_notice(
                "error", f"The frames were not saved: {error_message}"
            ),
        )

    def open_task(task_name: str) -> None:
        def validate_task() -> None:
            from hardware.sim.tasks.definitions import load_task

            load_task(task_name)

        run_file_task(
            window,
            validate_task,
            lambda _: window.top_bar.open_task(task_name),
            partial(state.notices.show_notice, "warning"),
        )

    input_device_controller = InputDeviceController(window, state, window.key_filter)
    window.campaign_panel.replay_requested.connect(open_replay)
    return [
        ActionSpec(
            "input_devices",
            "Robot",
            "Use a SpaceMouse or gamepad",
            lambda: run_in_background(window, import_input_drivers, toggle_input_devices),
            "Ctrl+Shift+J",
            is_checked=lambda: input_device_controller.is_enabled,
        ),
        ActionSpec(
            "browse",
            "File",
            "Browse episodes…",
            open_browser,
            "Ctrl+O",
        ),
        ActionSpec(
            "replay",
            "File",
            "Replay the last episode",
            lambda: open_replay(Path(str(state.episode.ended_event and state.episode.ended_event.path))),
            "Ctrl+Shift+R",
            has_finished_episode,
        ),
        ActionSpec(
            "playbook",
            "File",
            "Playbook…",
            lambda: run_in_background(window, import_playbook_window, open_window_in_steps),
            "Ctrl+B",
        ),
        ActionSpec(
            "model_settings",
            "File",
            "Model settings…",
            lambda: run_in_background(window, import_model_settings_dialog, open_window_in_steps),
            "Ctrl+,",
        ),
        ActionSpec(
            "choose_cell",
            "File",
            "Use another robot…",
            lambda: _prompt_for_cell(window, switch_cell) if switch_cell else None,
            is_enabled=lambda: (
                switch_cell is not None and state.cell_status.phase not in ("moving", "looking")
            ),
        ),
        ActionSpec(
            "cell_setup",
            "File",
            "Cell setup…",
            lambda: run_file_task(
                window, load_cell_dialog, open_window_in_steps, partial(state.notices.show_notice, "error")
            ),
            is_enabled=lambda: state.cell_status.phase not in ("moving", "looking"),
        ),
        ActionSpec(
            "open_capture",
            "File",
            "Open a capture…",
            lambda: _prompt_for_capture(window, launch_options, open_console),
            starts_group=True,
        ),
        *(
            ActionSpec(
                f"{direction.lower()}_capture",
                "File",
                f"{direction} frame of the capture",
                partial(state.send_command, StepCaptureCommand(offset)),
                shortcut,
                has_several_frames,
            )
            for direction, offset, shortcut in (("Previous", -1, "PgUp"), ("Next", 1, "PgDown"))
            if launch_options.capture_path
        ),
        ActionSpec(
            "save_capture",
            "File",
            "Save the frames as captures",
            save_current_frames,
            "Ctrl+S",
            lambda: bool(state.scene.depth_frames),
        ),
        ActionSpec(
            "doctor",
            "Robot",
            "Doctor…",
            lambda: run_in_background(window, import_doctor_dialog, open_window_in_steps),
            "F12",
            starts_group=True,
        ),
        ActionSpec(
            "open_task",
            "Episode",
            "Open another task…",
            lambda: show_text_dialog(window, "Open a task", _TASK_PROMPT, open_task),
            is_enabled=lambda: (
                window.top_bar.task_combo_box.isVisible() and window.top_bar.task_combo_box.isEnabled()
            ),
        ),
        ActionSpec("close", "File", "Close", window.close, "Ctrl+Q", starts_group=True),
    ]


def get_captures_directory() -> Path:
    """Return the directory in which the console saves captures."""
    return get_data_directory() / "captures"


def _save_captures(frames: tuple[RgbdFrame, ...], robot: RobotModel) -> Path:
    from backend.perception.capture import save_capture

    output_directory = get_captures_directory() / f"{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]
    for frame in frames:
        save_capture(frame, output_directory / frame.camera, robot)
    return output_directory


def _prompt_for_cell(window: ConsoleWindow, switch_cell: Callable[[Path], None]) -> None:
    """Restart the console on a shipped cell, or open the cell dialog for any other robot."""
    from widgets.setup.device_form import ARM_LABELS

    cell_names = {f"Simulated {label}": name for name, label in ARM_LABELS.items()}
    cell_names["Two simulated Pandas"] = "dual-panda"

    def use_choice(label: str) -> None:
        if label in cell_names:
            switch_cell(Path(cell_names[label]))
        else:
            window.action_registry.trigger_action("cell_setup")

    options = [*cell_names, "A cell file, a URDF, a real Franka or ROS 2…"]
    show_text_dialog(window, "Use another robot", "The console restarts with", use_choice, options)


def _prompt_for_capture(
    window: MainWindow, launch_options: LaunchOptions, open_console: Callable[[LaunchOptions], ConsoleWindow]
) -> None:
    def open_capture_window(capture_directory: Path) -> None:
        capture_window = open_console(LaunchOptions(launch_options.cell, capture_path=capture_directory))
        capture_window.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        capture_window.show()

    title = "Open a directory with one or more captures"
    show_path_dialog(
        window,
        title,
        "folder",
        get_captures_directory() if get_captures_directory().is_dir() else Path.home(),
        open_capture_window,
    )

"""A driver that operates the console window through keyboard and mouse events."""

import contextlib
import threading
from collections import deque
from dataclasses import replace
from unittest import mock

import numpy as np
from PySide6.QtCore import QEvent, QPoint, QPointF, Qt
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QMessageBox

from app.core.application_core import open_core
from backend.events.bus import TimestampedEvent
from backend.events.card_image import EnlargeCardCommand
from backend.events.commands import LoadTaskCommand, PrepareClickCommand, SendHeartbeatCommand
from backend.events.robot import CellOpened, VideoFrameCaptured
from hardware.sim.ground_truth import GroundTruth
from tests.support.supervisor_harness import get_low_resolution_cell
from widgets.common.event_pump import EventPump
from widgets.state.console_state import ConsoleState
from widgets.windows.console_window import ConsoleWindow

LEFT_BUTTON = Qt.MouseButton.LeftButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier
WAIT_TIMEOUT_MS = 180_000  # the first run JIT-compiles the collision checker


class SentCommand:
    """Wrapper that equals a command of the same type and field values. Commands compare by identity."""

    def __init__(self, command):
        self.command = command

    def __eq__(self, other):
        return type(self.command) is type(other) and vars(self.command) == vars(other)

    def __repr__(self):
        return repr(self.command)


class WindowDriver:
    """Keyboard and mouse input for a console window, with waits on its state."""

    def __init__(self, qtbot, window):
        self.qtbot = qtbot
        self.window = window
        self.state = window.state
        self.sent_commands = []
        window.resize(1366, 740)
        window.show()
        self.activate_window(window)

    def activate_window(self, window):
        """Wait until `window` is exposed, then give it the focus."""
        assert QTest.qWaitForWindowExposed(window)
        window.activateWindow()
        self.wait_until(window.isActiveWindow)

    def wait_until(self, condition):
        """Process events until `condition` holds. On timeout, fail with the console state."""
        try:
            self.qtbot.waitUntil(lambda: bool(condition()), timeout=WAIT_TIMEOUT_MS)
        except self.qtbot.TimeoutError:
            state = self.state
            last_entries = state.episode.transcript.entries[-3:]
            raise AssertionError(
                f"{state.cell_status.status} {state.notices.latest} {last_entries}"
            ) from None

    def pop_sent_commands(self):
        """Return and clear the sent commands, each as a `SentCommand`."""
        commands = [SentCommand(command) for command in self.sent_commands]
        self.sent_commands.clear()
        return commands

    def press_keys(self, *shortcuts):
        """Send key presses at the window system level, so that shortcuts and focus behave normally."""
        for shortcut in shortcuts:
            key_combination = QKeySequence(shortcut)[0]
            QTest.qSleep(5)  # keep the press from coinciding with the previous release
            QTest.keyClick(
                QApplication.focusWindow(), key_combination.key(), key_combination.keyboardModifiers()
            )

    def send_auto_repeat(self, key, modifiers=NO_MODIFIER):
        """Send the release and the press of one auto-repeat of `key`."""
        for event_type in (QEvent.Type.KeyRelease, QEvent.Type.KeyPress):
            QApplication.sendEvent(self.window, QKeyEvent(event_type, key, modifiers, "", True))

    def type_text(self, text):
        """Type `text` into the focused window."""
        for character in text:
            QTest.keyClick(QApplication.focusWindow(), character)

    def select_next_options(self, combo_box, step_count):
        """Open the list of `combo_box` by keyboard, and choose the option `step_count` rows further down."""
        combo_box.setFocus()
        self.press_keys("Space", *["Down"] * step_count, "Return")

    def click_widget(self, widget, position=None, modifiers=NO_MODIFIER):
        """Left-click `widget` at `position` in its own coordinates, by default at its center."""
        assert widget.isVisible()
        window_position = widget.mapTo(widget.window(), QPointF(position or widget.rect().center()).toPoint())
        QTest.mouseClick(widget.window().windowHandle(), LEFT_BUTTON, modifiers, window_position)

    def move_mouse(self, widget, position):
        """Move the pointer to `position` in the coordinates of `widget`."""
        for waypoint in (position + QPointF(1, 1), position):  # the first move only triggers the enter event
            QTest.mouseMove(widget.window().windowHandle(), widget.mapTo(widget.window(), waypoint.toPoint()))

    @contextlib.contextmanager
    def drag_mouse(self, widget, start_position, end_position, button=LEFT_BUTTON):
        """Press and drag between two widget positions, and release the button on exit."""
        window_handle = widget.window().windowHandle()
        start_position, end_position = (
            widget.mapTo(widget.window(), QPointF(position).toPoint())
            for position in (start_position, end_position)
        )
        QTest.mousePress(window_handle, button, NO_MODIFIER, start_position)
        for waypoint in (QPoint((start_position + end_position) / 2), end_position):
            QTest.mouseMove(window_handle, waypoint)
        yield
        QTest.mouseRelease(window_handle, button, NO_MODIFIER, end_position)

    def click_pixel(self, camera_name, pixel, modifiers=NO_MODIFIER):
        """Click an image `pixel` in a camera's view."""
        camera_view = self.window.cameras_panel.camera_views[camera_name]
        self.click_widget(camera_view, camera_view.map_pixel_to_widget(*pixel), modifiers)

    def click_object(self, object_name, camera_name="front"):
        """Click a simulated object in a camera's view. Requires `open_stepped_console`."""
        self.click_pixel(camera_name, self.ground_truth.find_object_pixel(object_name, camera_name))

    def propose_grasp(self):
        """Click the red cube, and wait for the approval request of its grasp."""
        self.click_object("red cube")
        self.wait_for_approval_request("grasp")

    def answer_dialog(self, is_accepted):
        """Click the accept or the cancel button of the open message box, and return the message text."""
        (message_box,) = (
            message_box for message_box in self.window.findChildren(QMessageBox) if message_box.isVisible()
        )
        message_text = message_box.text()
        role = QMessageBox.ButtonRole.AcceptRole if is_accepted else QMessageBox.ButtonRole.RejectRole
        (button,) = (button for button in message_box.buttons() if message_box.buttonRole(button) == role)
        self.click_widget(button)
        self.activate_window(self.window)
        return message_text

    def wait_for_approval_request(self, primitive_name):
        """Wait for an approval request, and assert that it is approvable and uses the named primitive."""
        self.wait_until(
            lambda: (
                self.state.cell_status.phase == "waiting"
                and self.window.nudge_panel.reject_button.isEnabled()
            )
        )
        assert self.window.nudge_panel.approve_button.isEnabled(), self.state.proposals.displayed.refusal
        assert self.state.proposals.displayed.request.primitive_name == primitive_name

    @contextlib.contextmanager
    def expect_revision(self):
        """Wait, on exit, until the pose card shows a new revision."""
        previous_event = self.state.proposals.shown_event
        yield
        self.wait_until(
            lambda: (
                self.state.proposals.shown_event is not previous_event
                and self.state.proposals.preview_event is None
                and self.state.proposals.pose_card
                and self.state.proposals.pose_card.proposal_id == self.state.proposals.displayed.id
            )
        )

    @contextlib.contextmanager
    def hold_next_motion(self):
        """Freeze the stepped clock, until exit, once the arm moves. Requires `open_stepped_console`."""
        clock = self.core.devices.clock
        sleep = clock.sleep
        release_event = threading.Event()

        def sleep_unless_moving(duration_s):
            if self.core.devices.arm.get_state().mode == "moving":
                release_event.wait()
            sleep(duration_s)

        with mock.patch.object(clock, "sleep", sleep_unless_moving):
            try:
                yield
            finally:
                release_event.set()

    def nudge_with_keys(self, *shortcuts):
        """Press each shortcut and wait for the resulting revision."""
        for shortcut in shortcuts:
            with self.expect_revision():
                self.press_keys(shortcut)

    @property
    def proposal_pose(self):
        """The (4, 4) TCP pose of the current proposal."""
        return self.state.proposals.displayed.request.T_base_tcp

    @property
    def transcript_titles(self):
        """The title of each transcript entry."""
        return [entry.title for entry in self.state.episode.transcript.entries]


@contextlib.contextmanager
def open_stepped_console(qtbot, task="pick-place", seed=0, approval_mode="ask", cell=None):
    """Yield a driver for the real window and core, in one process and on a stepped clock."""
    cell = cell or get_low_resolution_cell()
    entries = deque()
    sent_commands = []
    with open_core(cell, approval_mode, is_attended=True) as core:

        def send_command(command):
            if isinstance(command, PrepareClickCommand):
                core.handle_command(command)
            elif not isinstance(command, SendHeartbeatCommand | EnlargeCardCommand):
                sent_commands.append(command)
                core.handle_command(command)

        def forward_entry(entry):
            if not isinstance(entry.event, VideoFrameCaptured):
                entries.append(entry)
                pump.entries_queued.emit()

        def get_frames():
            return (
                {frame.camera: frame for frame in state.scene.observation.frames}
                if state.scene.observation
                else {}
            )

        state = ConsoleState(send_command)
        window = ConsoleWindow(state, task, seed)
        pump = EventPump(window, state, entries, get_frames)
        unsubscribe = core.event_bus.subscribe(forward_entry)
        forward_entry(
            TimestampedEvent(
                0.0,
                replace(
                    CellOpened.from_robot(core.proposal_service.robot),
                    tasks={task: ""},
                    agents={"builtin": "built-in planner"},
                ),
            )
        )
        core.event_bus.emit(core.supervisor.status)
        core.handle_command(LoadTaskCommand(task, seed))
        core.proposal_service.world_model.capture_observation()
        core.supervisor.wait_sample_period()
        try:
            driver = WindowDriver(qtbot, window)
            window.docks["scene"].hide()  # software OpenGL rendering would dominate the test time
            driver.core = core
            driver.ground_truth = GroundTruth(core.devices)
            driver.sent_commands = sent_commands
            driver.wait_until(lambda: state.scene.frames)
            yield driver
        finally:
            unsubscribe()
            pump.stop()
            window.close()
            window.deleteLater()


def compute_translation_mm(T_before, T_after):
    """Return the translation between two poses in millimeters, rounded to 0.01 mm."""
    return np.round((T_after[:3, 3] - T_before[:3, 3]) * 1000, 2).tolist()

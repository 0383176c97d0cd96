"""Turns a SpaceMouse or a gamepad into the same nudge and jog commands as the keyboard."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QWidget

from backend.common.geometry import Nudge
from backend.common.identifiers import get_root_id
from backend.devices.input_device import InputDriver, InputState
from widgets.actions.key_filter import GlobalKeyFilter
from widgets.actions.pose_editing import build_axis_nudge, send_proposal_edit
from widgets.state.console_state import ConsoleState

_POLL_INTERVAL_MS = 20
_START_DEFLECTION = 0.35
_STOP_DEFLECTION = 0.2
_SWITCH_RATIO = 1.5  # by which another axis must exceed the active one
_FIRST_REPEAT_DELAY_S = 0.4  # so that a short push gives one nudge
_SLOWEST_REPEAT_S = 0.4
_FASTEST_REPEAT_S = 0.06

Direction = tuple[int, int]  # axis index and sign


class InputDeviceController(QObject):
    """Nudges the pose on the card, or jogs in jog mode, while a hold-to-run button is pressed.

    A press counts only if the axes were centered. It ends when its meaning changes: at a stop, with another
    proposal or mode, or when the window loses focus. The operator must then press again.
    """

    def __init__(self, window: QWidget, state: ConsoleState, key_filter: GlobalKeyFilter) -> None:
        super().__init__(window)
        self._window = window
        self._state = state
        self._key_filter = key_filter
        self._drivers: list[InputDriver] = []
        self.destroyed.connect(partial(_close_drivers, self._drivers))
        self._previous_states: dict[str, InputState] = {}
        self._status_text = ""
        self._active_control_id: str | None = None
        self._press_context: object = None
        self._direction: Direction | None = None
        self._is_jogging = False
        self._last_nudge_s: float | None = None
        self._timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        self._timer.timeout.connect(self.poll_devices)

    @property
    def is_enabled(self) -> bool:
        """Whether devices are being read."""
        return self._timer.isActive()

    def toggle_devices(self, open_drivers: Callable[[], Sequence[InputDriver]]) -> None:
        """Start reading the drivers that `open_drivers` returns, or stop if that is running."""
        if self.is_enabled:
            self.close()
            self._state.notices.show_notice("info", "The SpaceMouse and gamepads are off.")
        else:
            self._drivers += open_drivers()
            self._timer.start()
            self.poll_devices()

    def close(self) -> None:
        """End any jog, and release the devices."""
        self._timer.stop()
        self._end_press()
        _close_drivers(self._drivers)
        self._previous_states = {}
        self._status_text = ""

    def poll_devices(self) -> None:
        """Read the devices once, and act on them."""
        try:
            states = {state.control_id: state for driver in self._drivers for state in driver.poll_states()}
        except BaseException:
            self.close()  # The key filter would otherwise keep the jog going.
            raise
        active_state = states.get(self._active_control_id or "")
        if not (active_state and active_state.is_run_pressed and self._get_context() == self._press_context):
            self._end_press()
            active_state = self._accept_press(states)
        if active_state:
            self._apply_deflection(active_state.axes)
        self._report_devices(states)
        self._previous_states = states

    def _get_context(self) -> object:
        """Return what determines the effect of a deflection, or None if it must have no effect."""
        state = self._state
        if not (self._window.isVisible() and self._window.isActiveWindow()):
            return None
        proposal = state.proposals.displayed
        jog_subject = "jog", state.cell_status.selected_manipulator
        subject = jog_subject if state.controls.is_jogging.value else proposal and get_root_id(proposal.id)
        return subject, state.cell_status.phase == "stopped", state.controls.move_axes.value

    def _accept_press(self, states: dict[str, InputState]) -> InputState | None:
        for state in states.values():
            previous_state = self._previous_states.get(state.control_id)
            if not state.is_run_pressed or previous_state is None or previous_state.is_run_pressed:
                continue
            if (context := self._get_context()) is None:
                return None
            if max(map(abs, previous_state.axes)) >= _START_DEFLECTION:
                self._state.notices.show_notice(
                    "warning", "Center the controls, then press the button again."
                )
            elif not (self._state.controls.is_jogging.value or self._state.proposals.is_pose_editable):
                self._state.notices.show_notice("info", "There is no pose to nudge. Ctrl+J enables jogging.")
            else:
                self._active_control_id = state.control_id
                self._press_context = context
                return state
        return None

    def _end_press(self) -> None:
        self._active_control_id = None
        self._set_direction(None)

    def _apply_deflection(self, axes: Sequence[float]) -> None:
        direction = select_direction(axes, self._direction)
        if direction != self._direction:
            self._set_direction(direction)
        proposals = self._state.proposals
        if (
            direction is None
            or self._is_jogging
            or proposals.pending_edit_count
            or not proposals.is_pose_editable
        ):
            return
        now_s = time.monotonic()
        fraction = (abs(axes[direction[0]]) - _STOP_DEFLECTION) / (1 - _STOP_DEFLECTION)
        period_s = _SLOWEST_REPEAT_S * (_FASTEST_REPEAT_S / _SLOWEST_REPEAT_S) ** fraction
        if self._last_nudge_s is None:
            self._last_nudge_s = now_s + _FIRST_REPEAT_DELAY_S - _FASTEST_REPEAT_S
        elif now_s - self._last_nudge_s >= period_s:
            self._last_nudge_s = now_s
        else:
            return
        send_proposal_edit(
            self._state, nudge=self._build_nudge(direction, self._state.controls.step_size.value)
        )

    def _set_direction(self, direction: Direction | None) -> None:
        self._direction = direction
        self._last_nudge_s = None
        was_jogging = self._is_jogging
        self._is_jogging = direction is not None and self._state.controls.is_jogging.value
        if direction is not None and self._is_jogging:
            self._key_filter.start_jog(self._build_nudge(direction, 1.0))
        elif was_jogging:
            self._key_filter.stop_jog()

    def _build_nudge(self, direction: Direction, amount: float) -> Nudge:
        axis_index, sign = direction
        nudge = build_axis_nudge(axis_index, sign * amount, self._state.controls)
        return replace(nudge, turn_axes=nudge.move_axes)  # The device's six axes are one frame.

    def _report_devices(self, states: dict[str, InputState]) -> None:
        names = sorted({state.device_name for state in states.values()})
        problems = [problem for driver in self._drivers for problem in driver.get_problems()]
        text = f"Connected: {', '.join(names)}." if names else "No SpaceMouse or gamepad is connected."
        text = " ".join([text, *dict.fromkeys(problems)])
        if text != self._status_text:
            self._status_text = text
            is_device_lost = bool(self._previous_states.keys() - states.keys())
            self._state.notices.show_notice("warning" if is_device_lost or not names else "info", text)


def _close_drivers(drivers: list[InputDriver], *_: object) -> None:
    while drivers:
        drivers.pop().close()


def select_direction(axes: Sequence[float], current_direction: Direction | None) -> Direction | None:
    """Return the dominant deflection of `axes`, with hysteresis against an unsteady hand."""
    axis_index = max(range(len(axes)), key=lambda index: abs(axes[index]))
    if current_direction is not None:
        deflection = axes[current_direction[0]] * current_direction[1]
        if deflection >= _STOP_DEFLECTION and abs(axes[axis_index]) < max(
            _SWITCH_RATIO * deflection, _START_DEFLECTION
        ):
            return current_direction
    if abs(axes[axis_index]) < _START_DEFLECTION:
        return None
    return axis_index, 1 if axes[axis_index] > 0 else -1

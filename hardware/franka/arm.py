"""Franka arm driver. One worker thread makes all franky calls, as each can block for a second or more."""

import contextlib
import math
import threading
from concurrent.futures import Future
from dataclasses import replace

import franky
import numpy as np

from backend.common.errors import DeviceError
from backend.config.arm import ArmModel
from backend.config.cell import CellConfig
from backend.devices.force_limits import LoadMonitor
from backend.devices.protocols import (
    HEARTBEAT_TIMEOUT_S,
    ForceLimits,
    JointTrajectory,
    advance_heartbeat_time,
)
from backend.devices.sensor_data import ArmMode, ArmState
from hardware.common.clock import DriverClock
from hardware.common.joint_limits import validate_joint_limits
from hardware.common.rest_window import RestWindow
from hardware.franka.compliant_execution import CompliantExecution
from hardware.franka.connection import (
    FRANKY_ERRORS,
    FrankaConnection,
    connect_robot,
    find_configuration_mismatch,
    format_franky_error,
)
from hardware.franka.execution import (
    FIRST_STATE_TIMEOUT_S,
    FrankaExecution,
    RigidExecution,
    get_external_wrench,
)
from hardware.franka.faults import RECONNECT_ADVICE, describe_robot_mode, get_idle_link_advice

_POLL_INTERVAL_S = 0.005
_STATE_TIMEOUT_S = 0.25  # franky repeats its last state for 1 s after the connection is lost
_MAX_SETTLING_S = 2.0
_CLOSE_TIMEOUT_S = 4.0
_RECONNECT_INTERVAL_S = 1.0
_MIN_GUIDED_MOTION_RAD = 0.01
_GUIDING_REPORT_S = 0.3  # long enough for the supervisor's sampling


class FrankaArm:
    """`Arm` implementation for a Franka robot.

    The constructor raises `DeviceError` if it cannot connect or the robot does not match the cell. No motion
    is retried. A link that is lost at rest reconnects by itself, because guiding an FR3 interrupts it.
    `reconnection_event` is then set, since a Franka Hand shares the link.
    """

    def __init__(self, cell: CellConfig, address: str, clock: DriverClock) -> None:
        self._cell = cell
        self._address = address
        self._clock = clock
        self.reconnection_event = threading.Event()
        self._lock = threading.Lock()  # never held across a franky call
        self._wake_event = threading.Event()
        self._connection: FrankaConnection | None = None
        self._execution: FrankaExecution | None = None
        self._state = ArmState(clock.get_time(), np.zeros(7), np.zeros(7), np.zeros(3), "lost")
        self._state_timeout_s = _STATE_TIMEOUT_S  # changes only together with `_state`, under the lock
        self._commanded_q = np.zeros(7)
        self._rest_window = RestWindow()
        self._load_monitor: LoadMonitor | None = None
        self._robot_time_s = self._last_heartbeat_s = self._report_guiding_until_s = -math.inf
        self._next_reconnect_s = math.inf
        self._recovering_from: ArmMode | None = None  # mode being recovered from
        self._is_closing = False
        self._recovery_failure = ""
        self.model: ArmModel = cell.arm.model
        connect_future: Future[None] = Future()
        self._worker_thread = threading.Thread(
            target=self._run_worker, args=(connect_future,), name="franka arm", daemon=True
        )
        self._worker_thread.start()
        connect_future.result()

    def get_state(self) -> ArmState:
        """Return the latest arm state, with mode "lost" if it is stale."""
        with self._lock:
            state = self._state
            execution = self._execution
            is_stale = self._is_state_stale()
        if self._recovering_from:
            return replace(state, mode=self._recovering_from, detail="It is recovering, which can take 16 s.")
        if state.mode != "lost" and is_stale:
            detail = RECONNECT_ADVICE if execution else get_idle_link_advice(self.model)
            return replace(state, mode="lost", detail=detail)
        return replace(state, mode="moving") if execution and state.mode == "ready" else state

    def _is_state_stale(self) -> bool:
        return self._clock.get_time() - self._state.time_s > self._state_timeout_s

    def execute_trajectory(self, trajectory: JointTrajectory, limits: ForceLimits) -> None:
        """Start `trajectory` and return immediately. Raises `DeviceError` if the arm is not ready."""
        connection = self._connection
        state = self.get_state()
        if connection is None or state.mode != "ready":
            raise DeviceError(f"The arm is not ready: {state.mode.replace('_', ' ')}. {state.detail}".strip())
        with self._lock:
            self._rest_window.validate_limits(limits)
        trajectory = trajectory.prepare_for_execution(state.q)
        validate_joint_limits(connection.robot.joint_limits, trajectory.q)
        load_monitor = LoadMonitor(limits, state.wrench)
        execution = (
            CompliantExecution(
                connection.robot, trajectory, trajectory.compliance, load_monitor, state.wrench
            )
            if trajectory.compliance
            else RigidExecution(connection.robot, trajectory, load_monitor, state.q, self._commanded_q)
        )
        with self._lock:
            if self._execution or self._is_closing:
                raise DeviceError("The arm is already moving, or closing.")
            self._execution = execution
            self._load_monitor = load_monitor
            self._state_timeout_s = FIRST_STATE_TIMEOUT_S
            self._state = self._annotate_peaks(execution.annotate_state(self._state))
        self._wake_event.set()

    def start_peak_measurement(self, limits: ForceLimits) -> None:
        """Restart the peak force and torque from `limits.baseline`. Does nothing during a trajectory."""
        with self._lock:
            if self._execution is None:
                self._load_monitor = LoadMonitor(limits, self._state.wrench)
                self._state = self._annotate_peaks(replace(self._state, trigger_force_n=None))

    def _annotate_peaks(self, state: ArmState) -> ArmState:
        if (monitor := self._load_monitor) is None:
            return state
        return replace(state, peak_force_n=monitor.peak_force_n, peak_torque_nm=monitor.peak_torque_nm)

    def stop_motion(self) -> None:
        """Request a stop of the active trajectory, if any."""
        if execution := self._execution:
            execution.request_stop("stopped")
            self._wake_event.set()

    def send_heartbeat(self, sent_at_s: float | None = None) -> None:
        """Record a heartbeat, which keeps the active trajectory running."""
        self._last_heartbeat_s = advance_heartbeat_time(
            self._last_heartbeat_s, sent_at_s, self._clock.get_time()
        )

    def recover_from_fault(self) -> None:
        """Start to clear a reflex or to reconnect, without moving the arm."""
        if (mode := self.get_state().mode) in ("reflex", "lost"):
            self._recovering_from = mode
            self._wake_event.set()

    def close(self) -> None:
        """Stop the arm if it is moving, then end the worker thread."""
        with self._lock:
            self._is_closing = True
        self.stop_motion()
        self._wake_event.set()
        self._worker_thread.join(_CLOSE_TIMEOUT_S)  # an unresponsive robot may never confirm the stop

    def _run_worker(self, connect_future: Future[None]) -> None:
        try:
            self._connection = connect_robot(self._cell, self._address)
            self.model = self._connection.robot.model
            self._wait_until_settled()
        except FRANKY_ERRORS as error:
            connect_future.set_exception(DeviceError(f"{format_franky_error(error)} {RECONNECT_ADVICE}"))
            return
        except Exception as error:  # noqa: BLE001 - re-raised on the constructor's thread
            connect_future.set_exception(error)
            return
        connect_future.set_result(None)
        try:
            while self._execution or not self._is_closing:
                self._wait_poll_interval()
                self._poll_robot()
        finally:
            self._handle_connection_loss("The driver has closed.")

    def _wait_poll_interval(self) -> None:
        self._clock.wait_for_event(self._wake_event, _POLL_INTERVAL_S)
        self._wake_event.clear()

    def _poll_robot(self) -> None:
        try:
            if self._recovering_from and self._execution is None:
                self._run_recovery()
            elif self._clock.get_time() >= self._next_reconnect_s:
                self._retry_connection()
            if connection := self._connection:
                if execution := self._execution:
                    self._update_execution(connection, execution)
                self._update_state(connection)
        except DeviceError as error:
            self._handle_connection_loss(str(error))
        except FRANKY_ERRORS as error:
            is_idle_link_loss = isinstance(error, franky.NetworkException) and self._execution is None
            advice = get_idle_link_advice(self.model) if is_idle_link_loss else RECONNECT_ADVICE
            self._handle_connection_loss(f"{format_franky_error(error)} {advice}")
            if is_idle_link_loss:
                self._next_reconnect_s = self._clock.get_time() + _RECONNECT_INTERVAL_S

    def _update_execution(self, connection: FrankaConnection, execution: FrankaExecution) -> None:
        if execution.halted_s is not None:
            return
        if self._clock.get_time() - self._last_heartbeat_s > HEARTBEAT_TIMEOUT_S:
            execution.request_stop("heartbeat")
        if self._is_state_stale() or self._state.mode != "ready":
            execution.request_stop("fault")
        # The settings in Desk may have changed since connecting.
        if execution.started_s is None and (
            mismatch := find_configuration_mismatch(connection.robot, connection.client.state)
        ):
            raise DeviceError(mismatch)
        execution.command_robot(connection.client, self._robot_time_s)

    def _update_state(self, connection: FrankaConnection) -> None:
        robot_state = connection.read_state()
        robot_time_s = robot_state.time.to_sec()
        if robot_time_s == self._robot_time_s:
            return
        self._robot_time_s = robot_time_s
        wrench = get_external_wrench(robot_state)
        if (execution := self._execution) and execution.started_s is not None:
            execution.update_progress(robot_state, wrench)
        mode, detail = self._describe_mode(robot_state)
        with self._lock:
            if self._load_monitor and wrench.force_n.any():  # exactly zero: the robot has no estimate
                self._load_monitor.record_peak(wrench)
            execution = self._execution
            arm_state = execution.annotate_state(self._state) if execution else self._state
            if execution and execution.halted_s is None:
                self._rest_window.clear_samples()
            else:
                self._rest_window.add_sample(robot_time_s, robot_state.q, wrench.force_n)
            if execution and execution.halted_s is not None:
                has_settling_timed_out = robot_time_s - execution.halted_s > _MAX_SETTLING_S
                if self._rest_window.is_settled or has_settling_timed_out or mode != "ready":
                    arm_state = replace(arm_state, end_reason=execution.resolve_end_reason(robot_state.q))
                    self._execution = None
                    detail = detail or execution.detail
            elif mode == arm_state.mode == "ready":
                detail = arm_state.detail  # keep the failure reason of the last motion
            self._commanded_q = robot_state.q_d
            if self._execution is None or self._execution.first_state_s is not None:
                self._state_timeout_s = _STATE_TIMEOUT_S
            self._state = replace(
                self._annotate_peaks(arm_state),
                time_s=self._clock.get_time(),
                q=robot_state.q,
                dq=robot_state.dq,
                force_n=wrench.force_n,
                torque_nm=wrench.torque_nm,
                joint_torques_nm=robot_state.tau_J,
                mode=mode,
                detail=detail,
            )

    def _describe_mode(self, robot_state: franky.RobotState) -> tuple[ArmMode, str]:
        if self._clock.get_time() < self._report_guiding_until_s:
            return "guiding", "It was moved while the link was down."
        mode, detail = describe_robot_mode(self.model, robot_state, self._state.command_success_rate)
        return mode, f"{detail} {self._recovery_failure}".strip() if mode == "reflex" else detail

    def _run_recovery(self) -> None:
        try:
            self._recovery_failure = ""
            if self._connection is None:
                self._reconnect_robot()
            elif self._state.mode == "reflex":
                self._connection.client.recover_from_errors()
            self._wait_until_settled()
        except franky.CommandException as error:
            self._recovery_failure = f"Recovery failed: {format_franky_error(error)}"
        finally:
            self._recovering_from = None

    def _retry_connection(self) -> None:
        with contextlib.suppress(DeviceError):  # Recover reports the cause
            self._reconnect_robot()
            self._wait_until_settled()
            self.reconnection_event.set()
        if self._connection is None:
            self._next_reconnect_s = self._clock.get_time() + _RECONNECT_INTERVAL_S

    def _reconnect_robot(self) -> None:
        connection = connect_robot(self._cell, self._address)  # a franky.Robot cannot reconnect
        if connection.robot.model != self.model:
            raise DeviceError(f"The robot is now a {connection.robot.model}. Restart Posedeck.")
        was_at_rest = math.isfinite(self._next_reconnect_s)
        if was_at_rest and np.abs(connection.client.state.q - self._state.q).max() > _MIN_GUIDED_MOTION_RAD:
            self._report_guiding_until_s = self._clock.get_time() + _GUIDING_REPORT_S
        self._next_reconnect_s = math.inf
        self._connection = connection

    def _wait_until_settled(self) -> None:
        """Read states until the rest window is full, so an arm reported as ready can start."""
        assert self._connection is not None
        with self._lock:
            self._rest_window.clear_samples()
        deadline_s = self._clock.get_time() + _MAX_SETTLING_S
        while not self._rest_window.is_settled and self._clock.get_time() < deadline_s:
            self._update_state(self._connection)
            self._wait_poll_interval()

    def _handle_connection_loss(self, detail: str) -> None:
        connection = self._connection
        self._connection = None
        if connection and (execution := self._execution):
            execution.request_stop("fault")
            with contextlib.suppress(*FRANKY_ERRORS):  # a disconnected robot stops by itself
                execution.command_robot(connection.client, self._robot_time_s)
            with contextlib.suppress(*FRANKY_ERRORS):
                connection.client.join_motion(_CLOSE_TIMEOUT_S)  # franky's destructor aborts what remains
        with self._lock:
            end_reason = "fault" if self._execution else self._state.end_reason
            self._state = replace(
                self._state, dq=np.zeros(7), mode="lost", detail=detail, end_reason=end_reason
            )
            self._execution = None

"""Driver of an arm behind a ROS 2 trajectory controller. Messages and calls drive it: it has no timer."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from backend.common.errors import DeviceError
from backend.common.serialization import Array
from backend.config.arm import ArmModel
from backend.config.cell import CellConfig
from backend.devices.force_limits import LoadMonitor
from backend.devices.protocols import ForceLimits, JointTrajectory, advance_heartbeat_time
from backend.devices.sensor_data import ArmState, MotionEndReason
from hardware.common.joint_limits import validate_joint_limits
from hardware.common.path_tracker import PathTracker
from hardware.common.rest_window import RestWindow
from hardware.ros2.arm_feed import ArmFeed, list_arm_topics
from hardware.ros2.bridge import GRAPH_ADVICE, RestartableBridge, RosGraph, wait_for_graph
from hardware.ros2.execution import StreamedExecution
from hardware.ros2.horizon import MAX_BRAKING_S, HorizonPlanner
from hardware.ros2.horizon_stream import PATH_TOLERANCE_RAD, HorizonStream
from hardware.ros2.nodes.channel import ChannelMessage
from hardware.ros2.published_robot import load_published_robot

_MAX_SETTLING_S = 2.0
_MAX_FOREIGN_MOTION_RAD = 0.02
_GUIDING_REPORT_S = 0.3  # long enough for the supervisor's sampling
_FOREIGN_MOTION_MESSAGE = "It moves without a command from Posedeck."


class RosArm:
    """`Arm` implementation for a FollowJointTrajectory server. Connecting moves nothing.

    The constructor raises `DeviceError` if a topic or the action is missing, or the robot is not the cell's.
    """

    def __init__(
        self, cell: CellConfig, graph: RosGraph, on_close: Callable[[], None] = lambda: None
    ) -> None:
        self._on_close = on_close
        self.model: ArmModel = cell.arm.model
        self._graph = graph
        self._reaction_time_s = cell.limits.reaction_time_s
        self._lock = threading.Lock()
        self._description: ChannelMessage | None = None
        self._is_connected = False
        self._execution: StreamedExecution | None = None  # the running one, or else the last
        self._end_reason: MotionEndReason | None = None  # None while it runs
        self._load_monitor: LoadMonitor | None = None
        self._is_trigger_current = False
        self._rest_window = RestWindow()
        self._rest_q: Array | None = None
        self._last_heartbeat_s = self._guiding_until_s = -math.inf
        self._halted_s: float | None = None
        self._bridge = RestartableBridge(
            graph, "arm", list_arm_topics(cell), cell.arm.trajectory_action, self._handle_message
        )
        with contextlib.ExitStack() as cleanup_stack:
            cleanup_stack.callback(self._bridge.close)
            self._connect_robot(cell)
            cleanup_stack.pop_all()

    def _connect_robot(self, cell: CellConfig) -> None:
        missing_message = f"No robot description arrives on {cell.arm.description_topic}."
        if problem := wait_for_graph(self._graph, lambda: "" if self._description else missing_message):
            raise DeviceError(self._bridge.failure or f"{problem} {GRAPH_ADVICE}")
        assert self._description is not None
        published_robot = load_published_robot(cell, self._description.fields)
        self._robot = published_robot.robot
        self._joint_names = published_robot.joint_names
        self._feed = ArmFeed(cell, published_robot, self._description.fields["text"])
        self._is_connected = True

        def find_startup_problem() -> str:
            with self._lock:
                return self._find_problem() or ("" if self._rest_q is not None else "The arm is moving.")

        if problem := wait_for_graph(self._graph, find_startup_problem):
            raise DeviceError(f"{problem} {GRAPH_ADVICE}")

    @property
    def _running_execution(self) -> StreamedExecution | None:
        return self._execution if self._end_reason is None else None

    def _find_problem(self) -> str:
        return self._bridge.failure or self._feed.find_problem(self._graph.get_time())

    @contextlib.contextmanager
    def _lock_execution(self) -> Iterator[float]:
        """Hold the lock and yield the time. If the bridge dies meanwhile, end the execution."""
        with self._lock:
            try:
                yield self._graph.get_time()
            except DeviceError:  # its last goal ends at rest
                self._end_execution("fault")

    def _handle_message(self, message: ChannelMessage) -> None:
        if not self._is_connected:
            if message.kind == "description":
                self._description = message
            return
        with self._lock_execution() as now_s:
            execution = self._running_execution
            if execution and message.kind == "goal_response":
                execution.stream.handle_response(now_s, **message.fields)
            elif execution and message.kind == "goal_result":
                execution.stream.handle_result(message.fields)
            elif self._feed.add_message(message):
                (self._handle_wrench if message.kind == "wrench" else self._handle_joints)(now_s)
            self._update_execution(self._graph.get_time())

    def _handle_wrench(self, now_s: float) -> None:
        if self._load_monitor:
            self._load_monitor.record_peak(self._feed.wrench)
        if execution := self._running_execution:
            execution.check_wrench(now_s, self._feed.joints.positions, self._feed.wrench)

    def _handle_joints(self, now_s: float) -> None:
        time_s, q = self._feed.joints.time_s, self._feed.joints.positions
        if execution := self._running_execution:
            execution.check_tracking(now_s, time_s, q)
            if not execution.stream.is_finished(time_s):
                self._rest_window.clear_samples()
                self._halted_s = None
                return
        if math.isfinite(self._feed.time_s):  # otherwise the missing wrench would count as noise
            self._rest_window.add_sample(time_s, q, self._feed.wrench.force_n)
        if execution:
            self._halted_s = self._halted_s or time_s
            if self._rest_window.is_settled or time_s - self._halted_s > _MAX_SETTLING_S:
                self._finish_execution(execution, now_s, q)
        elif self._rest_q is None:
            self._rest_q = q if self._rest_window.is_settled else None
        elif np.abs(q - self._rest_q).max() > _MAX_FOREIGN_MOTION_RAD:
            self._guiding_until_s = now_s + _GUIDING_REPORT_S
            if self._rest_window.is_settled:
                self._rest_q = q

    def _update_execution(self, now_s: float) -> None:
        if (execution := self._running_execution) is None:
            return
        if problem := self._find_problem():
            execution.stream.brake_on_path(now_s, "fault", problem)
            self._end_execution("fault")
        elif problem := self._feed.find_scaling_problem():
            execution.stream.cancel_goal("fault", problem)
        execution.extend_horizon(now_s, self._feed.time_s, self._last_heartbeat_s)

    def _finish_execution(self, execution: StreamedExecution, now_s: float, q: Array) -> None:
        stream = execution.stream
        is_short = stream.setpoint_q is not None and np.abs(q - stream.setpoint_q).max() > PATH_TOLERANCE_RAD
        if is_short:
            stream.cancel_goal("fault", "The arm stopped before it reached the goal.")
        end_reason = execution.resolve_end_reason()
        if is_short or end_reason in ("force", "strayed"):
            stream.hold_position(now_s, q)  # releases a contact, and keeps a blocked arm from jumping later
        self._end_execution(end_reason)

    def _end_execution(self, end_reason: MotionEndReason) -> None:
        self._end_reason = end_reason
        self._rest_q = self._feed.joints.positions if self._rest_window.is_settled else None

    def get_state(self) -> ArmState:
        """Return the latest arm state, with mode "lost" if it is stale."""
        with self._lock_execution() as now_s:
            self._update_execution(now_s)  # a silent bridge must end it too
        with self._lock:
            return self._build_state()

    def _build_state(self) -> ArmState:
        joints = self._feed.joints
        wrench = self._feed.wrench
        state = ArmState(
            joints.time_s,
            joints.positions,
            joints.velocities,
            wrench.force_n,
            torque_nm=wrench.torque_nm,
            peak_force_n=self._load_monitor.peak_force_n if self._load_monitor else 0.0,
            peak_torque_nm=self._load_monitor.peak_torque_nm if self._load_monitor else 0.0,
            end_reason=self._end_reason,
        )
        if self._execution:
            state = self._execution.annotate_state(state)
        if self._running_execution:
            return replace(state, mode="moving")
        if not self._is_trigger_current:
            state = replace(state, trigger_force_n=None)
        if problem := self._find_problem():
            return replace(state, mode="lost", detail=problem, dq=np.zeros_like(state.dq))
        if self._graph.get_time() < self._guiding_until_s:
            return replace(state, mode="guiding", detail=_FOREIGN_MOTION_MESSAGE)
        return replace(state, detail=self._execution.stream.detail if self._execution else "")

    def execute_trajectory(self, trajectory: JointTrajectory, limits: ForceLimits) -> None:
        """Start `trajectory` and return immediately. Raises `DeviceError` if the arm is not ready."""
        state = self.get_state()
        trajectory = trajectory.prepare_for_execution(state.q)
        self._validate_trajectory(trajectory)
        setpoint_q = self._execution.stream.setpoint_q if self._execution else None
        if setpoint_q is None or np.abs(setpoint_q - state.q).max() > PATH_TOLERANCE_RAD / 2:
            setpoint_q = state.q
        planner = HorizonPlanner(trajectory, setpoint_q, self._robot.joint_limits.acceleration)
        path_tracker = PathTracker(self._robot, trajectory, state.q)
        with self._lock:
            state = self._build_state()
            if state.mode != "ready":
                raise DeviceError(f"The arm is not ready: {state.mode}. {state.detail}".strip())
            if problem := self._feed.find_scaling_problem() or self._feed.find_latency_problem():
                raise DeviceError(problem)
            self._rest_window.validate_limits(limits)
            stream = HorizonStream(
                self._bridge,
                planner,
                self._joint_names,
                lambda time_s: self._feed.joints.stamp_converter.compute_stamp(time_s),
                self._reaction_time_s,
                self._feed.command_delay_s,
            )
            self._load_monitor = LoadMonitor(limits, state.wrench)
            self._execution = StreamedExecution(stream, path_tracker, self._load_monitor)
            self._end_reason = None
            self._is_trigger_current = True

    def _validate_trajectory(self, trajectory: JointTrajectory) -> None:
        if trajectory.compliance:
            raise DeviceError("A trajectory controller cannot execute a compliant trajectory.")
        joint_limits = self._robot.joint_limits
        validate_joint_limits(joint_limits, trajectory.q)
        if (braking_s := (np.abs(trajectory.dq) / joint_limits.acceleration).max()) > MAX_BRAKING_S:
            raise DeviceError(
                f"The trajectory needs {braking_s:.2f} s to brake, and the limit is {MAX_BRAKING_S} s."
            )

    def start_peak_measurement(self, limits: ForceLimits) -> None:
        """Restart the peak force and torque from `limits.baseline`. Does nothing during a trajectory."""
        with self._lock:
            if self._running_execution is None:
                self._load_monitor = LoadMonitor(limits, self._feed.wrench)
                self._is_trigger_current = False

    def stop_motion(self) -> None:
        """Brake along the path of the running trajectory, if any."""
        with self._lock_execution() as now_s:
            if execution := self._running_execution:
                execution.stream.brake_on_path(now_s, "stopped")

    def send_heartbeat(self, sent_at_s: float | None = None) -> None:
        """Record a heartbeat, without which no horizon is extended."""
        self._last_heartbeat_s = advance_heartbeat_time(
            self._last_heartbeat_s, sent_at_s, self._graph.get_time()
        )

    def recover_from_fault(self) -> None:
        """Start a new bridge if it has died. Topics that have paused recover by themselves."""
        self._bridge.restart_if_failed()

    def close(self) -> None:
        """Stop the arm if it is moving, and end the bridge."""
        self.stop_motion()
        self._bridge.close()
        self._on_close()

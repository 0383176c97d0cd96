"""Driver of a gripper behind a GripperCommand or ParallelGripperCommand action.

GripperCommand has no speed, and a stock controller ignores that of ParallelGripperCommand unless it is set up
for it. A slow motion is therefore a series of short goals.
"""

import contextlib
import math
import threading
from dataclasses import dataclass

from backend.common.errors import DeviceError
from backend.config.cell import CellConfig
from backend.devices.sensor_data import GripperState
from backend.robot.gripper import load_gripper_model
from hardware.ros2.bridge import (
    GRAPH_ADVICE,
    STATUS_ABORTED,
    RestartableBridge,
    RosGraph,
    find_action_problem,
    wait_for_graph,
)
from hardware.ros2.joint_states import JointStateAssembler
from hardware.ros2.nodes.channel import ChannelMessage

GRIPPER_ACTION_TYPES = ("GripperCommand", "ParallelGripperCommand")

_STEP_PERIOD_S = 0.05
_STEP_TIMEOUT_S = 0.2  # after which the next step replaces one that has no result
_MAX_STEP_M = 0.002
_MAX_LEAD_M = 0.003  # of the goal over blocked fingers; several counts of a Robotiq's encoder
_REST_TOLERANCE_M = 0.0002
_REST_WINDOW_S = 0.15
_STALL_WINDOW_S = 0.5  # also covers the delay until the fingers start
_GOAL_TIMEOUT_S = 0.5
_HOMED_STROKE_MARGIN_M = 0.0005  # franka_gripper aborts a goal beyond the stroke that its homing measured


@dataclass
class _FingerCommand:
    width_m: float
    force_n: float
    speed_m_s: float  # of each finger
    is_grasp: bool
    step_width_m: float  # goal of the last step
    step_time_s: float
    rest_width_m: float
    rest_since_s: float
    has_result: bool = True  # of the last step
    is_last_step: bool = False


class RosGripper:
    """`Gripper` implementation. The constructor raises `DeviceError` if its topic or action is missing."""

    def __init__(self, cell: CellConfig, graph: RosGraph) -> None:
        self._config = cell.gripper
        self._model = load_gripper_model(cell.gripper)
        self._graph = graph
        self._lock = threading.Lock()
        self._joint_name = cell.gripper.joint_name or self._model.joint_name
        self._joints = JointStateAssembler([self._joint_name])
        self._command: _FingerCommand | None = None
        self._is_gripping = False
        self._goal_number = 0
        self._goal_fault = ""
        self._action_type: str | None = None
        topics = {"joint_state": cell.gripper.joint_states_topic}
        self._bridge = RestartableBridge(graph, "gripper", topics, cell.gripper.action, self._handle_message)
        if problem := wait_for_graph(graph, self._find_fault):
            self._bridge.close()
            raise DeviceError(f"{problem} {GRAPH_ADVICE}")

    @property
    def _width_m(self) -> float:
        return self._model.compute_width(float(self._joints.positions[0]))

    def _find_fault(self) -> str:
        return (
            self._bridge.failure
            or self._joints.find_problem(self._config.joint_states_topic, self._graph.get_time())
            or find_action_problem(self._config.action, self._action_type, GRIPPER_ACTION_TYPES)
            or self._goal_fault
        )

    def get_state(self) -> GripperState:
        """Return the latest width, with a fault if it is stale or the controller has failed."""
        with self._lock:
            if fault := self._find_fault():
                self._command = None  # it must not continue by itself when the fault ends
            return GripperState(self._width_m, self._command is not None, fault)

    def move_to_width(self, width_m: float, speed_m_s: float = math.inf) -> None:
        """Start moving the fingers to `width_m`, clamped to the stroke."""
        if not math.isfinite(width_m):
            raise DeviceError(f"Gripper width_m must be finite, got {width_m}.")
        max_width_m = self._model.max_width_m - (0.0 if self._model.linkage else _HOMED_STROKE_MARGIN_M)
        with self._lock:
            self._start_command(
                min(max(width_m, 0), max_width_m), self._model.min_grip_force_n, speed_m_s, False
            )

    def start_grasp(self, force_n: float, speed_m_s: float = math.inf) -> None:
        """Close the fingers, and keep the goal of closing them fully with `force_n`."""
        if not 0 < force_n < math.inf:
            raise DeviceError(f"Grip force_n must be positive and finite, got {force_n}.")
        with self._lock:
            self._start_command(0.0, force_n, speed_m_s, True)

    def stop_motion(self) -> None:
        """Hold moving fingers at their measured width."""
        with self._lock, contextlib.suppress(DeviceError):  # the state reports a dead bridge
            if command := self._command:
                self._bridge.send_message("cancel")
                self._start_command(self._width_m, self._model.min_grip_force_n, command.speed_m_s, False)

    def start_activation(self) -> None:
        """Do nothing: the gripper's ROS 2 driver activates it."""

    def recover_from_fault(self) -> None:
        """Forget a failed goal, and start a new bridge if it has died."""
        self._goal_fault = ""
        self._bridge.restart_if_failed()

    def close(self) -> None:
        """End the bridge. The controller keeps its last goal, and with it a gripped object."""
        self._bridge.close()

    def _start_command(self, width_m: float, force_n: float, speed_m_s: float, is_grasp: bool) -> None:
        self._goal_fault = ""  # the operator can always try to open the fingers
        if fault := self._find_fault():
            raise DeviceError(fault)
        now_s = self._graph.get_time()
        command = _FingerCommand(
            width_m,
            self._model.compute_grip_force(force_n),
            min(speed_m_s, self._model.finger_speed_m_s),
            is_grasp,
            step_width_m=self._width_m,
            step_time_s=now_s - _STEP_PERIOD_S,
            rest_width_m=self._width_m,
            rest_since_s=now_s,
        )
        # A step from the measured width would loosen an existing grip.
        if speed_m_s >= self._model.finger_speed_m_s or (is_grasp and self._is_gripping):
            self._send_step(command, width_m, now_s)
        else:
            self._is_gripping = False
            self._send_step(command, self._compute_step(command, now_s), now_s)
        self._command = command

    def _compute_step(self, command: _FingerCommand, now_s: float) -> float:
        max_step_m = min(2 * command.speed_m_s * (now_s - command.step_time_s), _MAX_STEP_M)
        width_m = min(
            max(command.width_m, command.step_width_m - max_step_m), command.step_width_m + max_step_m
        )
        return min(max(width_m, self._width_m - _MAX_LEAD_M), self._width_m + _MAX_LEAD_M)

    def _send_step(self, command: _FingerCommand, width_m: float, now_s: float) -> None:
        command.step_width_m = width_m
        command.step_time_s = now_s
        command.has_result = False
        command.is_last_step = width_m == command.width_m
        self._is_gripping = command.is_grasp and command.is_last_step
        self._goal_number += 1
        stroke_m = self._model.max_width_m
        joint_travel = abs(
            self._model.compute_joint_position(stroke_m) - self._model.compute_joint_position(0)
        )
        self._bridge.send_message(
            "goal",
            number=self._goal_number,
            deadline_s=now_s + _GOAL_TIMEOUT_S,
            name=self._joint_name,
            position=self._model.compute_joint_position(width_m),
            velocity=2 * command.speed_m_s * joint_travel / stroke_m,
            effort=command.force_n,
        )

    def _handle_message(self, message: ChannelMessage) -> None:
        fields = message.fields
        with self._lock, contextlib.suppress(DeviceError):
            command = self._command
            if message.kind == "graph":
                self._action_type = fields["action_type"]
            elif message.kind == "joint_state":
                if self._joints.add_message(fields) and command:
                    self._update_command(command, self._graph.get_time())
            elif command and fields.get("number") == self._goal_number:
                if message.kind == "goal_result":
                    command.has_result = True
                    # A stock controller aborts a goal when the fingers stall, and keeps pressing.
                    if fields["status"] == STATUS_ABORTED and not fields["is_stalled"]:
                        self._goal_fault = "Its controller aborted the goal. Read that controller's log."
                elif fields["outcome"] != "accepted":
                    self._goal_fault = f"A goal was {fields['outcome']}. Check that its controller is active."

    def _update_command(self, command: _FingerCommand, now_s: float) -> None:
        if abs(self._width_m - command.rest_width_m) > _REST_TOLERANCE_M:
            command.rest_width_m = self._width_m
            command.rest_since_s = self._joints.time_s
        resting_s = self._joints.time_s - command.rest_since_s
        if command.is_last_step:
            resting_s = min(resting_s, self._joints.time_s - command.step_time_s)
            if resting_s >= (_REST_WINDOW_S if command.has_result else _STALL_WINDOW_S):
                self._command = None
        elif self._goal_fault:
            self._command = None
        elif abs(command.step_width_m - self._width_m) < _MAX_LEAD_M - _REST_TOLERANCE_M:
            if now_s - command.step_time_s >= (_STEP_PERIOD_S if command.has_result else _STEP_TIMEOUT_S):
                self._send_step(command, self._compute_step(command, now_s), now_s)
        elif min(resting_s, self._joints.time_s - command.step_time_s) >= 2 * _REST_WINDOW_S:
            if command.is_grasp:
                self._send_step(command, command.width_m, now_s)
            else:
                self._command = None

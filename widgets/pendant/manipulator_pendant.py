"""The pendant of one manipulator. Every target is a proposal, which the operator approves like any other."""

from dataclasses import replace

import numpy as np
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QDoubleSpinBox, QTabWidget

from backend.common.geometry import R_DOWN, compute_rpy, make_rpy_rotation, make_transform
from backend.common.serialization import Array
from backend.domain.proposal import DEFAULT_GRIP_FORCE_N, MotionRequest
from backend.events.commands import JointJog, ProposeMotionCommand
from backend.robot.model import RobotModel
from widgets.actions.key_filter import GlobalKeyFilter
from widgets.actions.pose_editing import AXIS_NAMES, build_axis_nudge
from widgets.common.components import (
    Panel,
    Throttle,
    create_button,
    create_column_layout,
    create_label,
    create_row_layout,
)
from widgets.pendant.axis_table import AxisSpec, AxisTable
from widgets.pendant.named_pose_list import NamedPoseList
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

_REFRESH_INTERVAL_MS = 100
_JOINTS_LABEL = "typed joints"
_POSE_LABEL = "typed pose"


def convert_pose_to_axes(T_base_tcp: Array) -> Array:
    """Return x, y and z in mm, then roll, pitch and yaw in degrees about base axes. Zero points down."""
    return np.concatenate([T_base_tcp[:3, 3] * 1000, np.degrees(compute_rpy(T_base_tcp[:3, :3] @ R_DOWN.T))])


def convert_axes_to_pose(axis_values: list[float]) -> Array:
    """Invert `convert_pose_to_axes`."""
    rotation = make_rpy_rotation(*np.radians(axis_values[3:])) @ R_DOWN
    return make_transform(np.array(axis_values[:3]) / 1000, rotation)


class ManipulatorPendant(Panel):
    """Live joints, TCP pose and wrench, with jog buttons, typed targets, the gripper and named poses."""

    def __init__(self, state: ConsoleState, robot: RobotModel, key_filter: GlobalKeyFilter) -> None:
        super().__init__(state)
        self._key_filter = key_filter
        self._robot = robot
        self._last_result = state.proposals.execution_result
        self._create_content(robot)
        self.subscribe(
            StateTopic.ROBOT, Throttle(self, _REFRESH_INTERVAL_MS, self._show_measurements).request_run
        )
        self.subscribe(StateTopic.CONTROLS | StateTopic.STATUS, self._update_buttons)
        self.subscribe(StateTopic.PROPOSAL, self._reset_reached_targets)

    def showEvent(self, event: QShowEvent) -> None:
        self._show_measurements()

    def _create_content(self, robot: RobotModel) -> None:
        stop_jog = self._key_filter.stop_jog
        joint_limits_deg = np.degrees([robot.joint_limits.lower, robot.joint_limits.upper]).T.tolist()
        self.joint_table = AxisTable(
            [AxisSpec(f"J{number}", "°", *limits) for number, limits in enumerate(joint_limits_deg, 1)],
            lambda index, sign: self._key_filter.start_jog(JointJog(index, sign)),
            stop_jog,
        )
        bounds = robot.cell.tcp_bounds
        bounds_mm = (np.array([bounds.min_m, bounds.max_m]) * 1000).T.tolist()
        self.pose_table = AxisTable(
            [AxisSpec(name, " mm", *limits) for name, limits in zip(AXIS_NAMES[:3], bounds_mm, strict=True)]
            + [AxisSpec(name, "°", -180, 180, has_limits=False) for name in AXIS_NAMES[3:]],
            self._start_cartesian_jog,
            stop_jog,
        )
        self.tab_widget = QTabWidget()
        self.tab_widget.addTab(self.joint_table, "Joints")
        self.tab_widget.addTab(self.pose_table, f"TCP in the {'cell' if robot.name else 'base'} frame")
        for field in (*self.joint_table.target_fields, *self.pose_table.target_fields):
            field.lineEdit().returnPressed.connect(self._propose_target)
        self.propose_button = create_button("Propose the move", self._propose_target, "accent")
        self.wrench_label = create_label(severity="muted", variant="small")

        max_width_mm = robot.gripper.max_width_m * 1000
        self.width_field = QDoubleSpinBox(suffix=" mm", decimals=0, minimum=1, maximum=max_width_mm)
        self.width_field.setValue(max_width_mm)
        self.width_field.setAccessibleName("Gripper width")
        self.force_field = QDoubleSpinBox(suffix=" N", decimals=0, minimum=robot.gripper.min_grip_force_n)
        self.force_field.setMaximum(robot.gripper.compute_grip_force(robot.cell.limits.grip_force_n))
        self.force_field.setValue(DEFAULT_GRIP_FORCE_N)
        self.force_field.setAccessibleName("Grip force")
        self.width_button = create_button(
            "Set width", lambda: self._propose_width(self.width_field.value() / 1000)
        )
        self.grip_button = create_button("Grip", lambda: self._propose_width(0.0))
        self.named_pose_list = NamedPoseList(self.state, robot)
        self.named_pose_list.pose_selected.connect(self._show_named_pose)
        layout = create_column_layout(
            self.tab_widget,
            create_row_layout(create_button("Current values", self._reset_targets), self.propose_button),
            self.wrench_label,
            create_row_layout(
                self.width_field, self.width_button, self.force_field, self.grip_button, spacing=3
            ),
            self.named_pose_list,
            margin=6,
        )
        layout.setStretch(4, 1)
        self.setLayout(layout)

    def _show_measurements(self) -> None:
        measured = self.state.cell_status.manipulator_states.get(self._robot.name)
        if not (measured and self.isVisible()):
            return
        arm_state = measured.arm
        self.joint_table.set_values(np.degrees(arm_state.q))
        self.pose_table.set_values(convert_pose_to_axes(self._robot.compute_tcp_pose(arm_state.q)))
        lines = ["Force  x {:+.1f}   y {:+.1f}   z {:+.1f} N".format(*arm_state.force_n)]
        if arm_state.torque_nm is not None:
            lines.append("Torque  x {:+.2f}   y {:+.2f}   z {:+.2f} N·m".format(*arm_state.torque_nm))
        self.wrench_label.setText(
            "\n".join([*lines, f"Gripper width  {measured.gripper.width_m * 1000:.1f} mm"])
        )

    def _update_buttons(self) -> None:
        for button in (*self.joint_table.jog_buttons.values(), *self.pose_table.jog_buttons.values()):
            button.setEnabled(self.state.controls.is_jogging.value)
        for button in (self.propose_button, self.width_button, self.grip_button):
            button.setEnabled(self.state.cell_status.can_start_motion)

    def _start_cartesian_jog(self, axis_index: int, sign: int) -> None:
        nudge = build_axis_nudge(axis_index, sign, self.state.controls)
        self._key_filter.start_jog(replace(nudge, move_axes="base", turn_axes="base"))  # as the table shows

    def _reset_targets(self) -> None:
        self.joint_table.reset_targets()
        self.pose_table.reset_targets()

    def _reset_reached_targets(self) -> None:
        """Discard the edits when a typed move completes. They would otherwise apply to the next one."""
        proposals = self.state.proposals
        result = proposals.execution_result
        request = proposals.displayed.request if proposals.displayed else None
        is_typed = (
            request
            and request.label in (_JOINTS_LABEL, _POSE_LABEL)
            and request.manipulator == self._robot.name
        )
        if is_typed and result and result is not self._last_result and result.is_completed:
            self._reset_targets()
        self._last_result = result

    def _show_named_pose(self, q: Array) -> None:
        self.joint_table.set_targets(np.degrees(q))
        self.pose_table.set_targets(convert_pose_to_axes(self._robot.compute_tcp_pose(q)))

    def _propose_target(self) -> None:
        if self.tab_widget.currentWidget() is self.joint_table:
            q = np.radians(self.joint_table.targets)
            request = MotionRequest("joints", self._robot.compute_tcp_pose(q), q=q, label=_JOINTS_LABEL)
        else:
            request = MotionRequest("move", convert_axes_to_pose(self.pose_table.targets), label=_POSE_LABEL)
        self._send_request(request)

    def _propose_width(self, width_m: float) -> None:
        if measured := self.state.cell_status.manipulator_states.get(self._robot.name):
            T_base_tcp = self._robot.compute_tcp_pose(measured.arm.q)
            self._send_request(
                MotionRequest("gripper", T_base_tcp, width_m, grip_force_n=self.force_field.value())
            )

    def _send_request(self, request: MotionRequest) -> None:
        if self.state.cell_status.can_start_motion:
            self.state.send_command(ProposeMotionCommand(replace(request, manipulator=self._robot.name)))
            self.window().setFocus()  # Otherwise a field would take the Approve key.

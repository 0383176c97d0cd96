"""The simulated gripper drive. Force and speed are limited, and objects are held only by friction."""

import math

from backend.common.errors import DeviceError
from backend.devices.sensor_data import GripperState
from hardware.sim.manipulator_physics import ManipulatorPhysics
from hardware.sim.physics import TICK_S
from hardware.sim.robot_builder import FINGER_STIFFNESS_N_M

_GRIP_TARGET_WIDTH_M = -0.02  # Negative, so that the drive saturates at its force limit.
_FORCE_RATE_N_PER_S = 2000.0
_REST_TOLERANCE_M = 5e-5  # Not a speed, since a light object rattles between the pads.
_MIN_REST_TICKS = 12
_SPEED_ERROR_GAIN = 3.0  # of the rate at which the position target leads the fingers


class SimulatedGripperController:
    """A force-limited position controller for the two fingers."""

    def __init__(self, physics: ManipulatorPhysics) -> None:
        self._gripper = physics.robot.gripper
        self._physics = physics
        self._joints = physics.finger_joints
        self._actuators = physics.finger_actuators
        self.set_drive_target(self._gripper.max_width_m, self._gripper.min_grip_force_n)
        self.is_moving = False

    def get_state(self) -> GripperState:
        """Return the gripper width and whether the fingers are moving."""
        return GripperState(
            min(max(float(self._physics.data.qpos[self._joints].sum()), 0), self._gripper.max_width_m),
            self.is_moving,
        )

    def move_to_width(self, width_m: float, speed_m_s: float = math.inf) -> None:
        """Move the fingers to `width_m`, clamped to the gripper's range."""
        if not math.isfinite(width_m):
            raise DeviceError(f"Gripper width_m must be finite, got {width_m}.")
        self._start_command(
            min(max(width_m, 0), self._gripper.max_width_m), self._gripper.min_grip_force_n, speed_m_s
        )

    def start_grasp(self, force_n: float, speed_m_s: float = math.inf) -> None:
        """Close the fingers and hold the positive `force_n`, or the nearest force in the gripper's range."""
        if not 0 < force_n < math.inf:
            raise DeviceError(f"Grip force_n must be positive and finite, got {force_n}.")
        self._start_command(_GRIP_TARGET_WIDTH_M, self._gripper.compute_grip_force(force_n), speed_m_s)

    def stop_motion(self) -> None:
        """Hold moving fingers at their current width."""
        if self.is_moving:
            self.move_to_width(self.get_state().width_m, self._speed_m_s)

    def _start_command(self, width_m: float, force_n: float, speed_m_s: float) -> None:
        """Set the drive target, with a force limit that rises from the current force as a motor's does."""
        data = self._physics.data
        drive_force_n = float(data.actuator_force[self._actuators.start])
        self.set_drive_target(width_m, force_n)
        self._raise_force_limit(abs(drive_force_n))
        self._speed_m_s = self._gripper.compute_finger_speed(speed_m_s)
        # A high joint damping would also limit the speed, but the contact solver ignores it and chatters.
        self._is_ramping = speed_m_s < self._gripper.finger_speed_m_s
        if self._is_ramping:
            data.ctrl[self._actuators] = data.qpos[self._joints.start] + drive_force_n / FINGER_STIFFNESS_N_M

    def _raise_force_limit(self, previous_force_n: float) -> None:
        force_n = min(previous_force_n + _FORCE_RATE_N_PER_S * TICK_S, self.last_command[1])
        self._physics.model.actuator_forcerange[self._actuators] = -force_n, force_n

    def set_drive_target(self, width_m: float, force_n: float) -> None:
        """Set the target width and the force limit, at full speed, without validating them."""
        self._speed_m_s = self._gripper.finger_speed_m_s
        self._is_ramping = False
        self.last_command = width_m, force_n
        self._physics.data.ctrl[self._actuators] = width_m / 2
        self._physics.model.actuator_forcerange[self._actuators] = -force_n, force_n
        self._physics.model.dof_damping[self._joints] = force_n / self._speed_m_s
        self.is_moving = True
        self._rest_position_m, self._rest_tick_count = self._get_finger_position(), 0

    def _get_finger_position(self) -> float:
        return float(self._physics.data.qpos[self._joints.start])

    def update_after_tick(self) -> None:
        """End the motion once the force limit is reached and the fingers have come to rest."""
        if self.is_moving:
            force_n = self._physics.model.actuator_forcerange[self._actuators.start, 1]
            self._raise_force_limit(force_n)
            position_m = self._get_finger_position()
            self._rest_tick_count += 1
            if abs(position_m - self._rest_position_m) > _REST_TOLERANCE_M:
                self._rest_position_m, self._rest_tick_count = position_m, 0
            if self._is_ramping:
                self._advance_target()
            self.is_moving = self._rest_tick_count < _MIN_REST_TICKS or force_n < self.last_command[1]

    def _advance_target(self) -> None:
        """Servo the fingers to the commanded speed, until they arrive or stall at the full drive force."""
        data = self._physics.data
        index = self._joints.start
        setpoint_m = data.ctrl[self._actuators.start]
        goal_m, force_n = self.last_command[0] / 2, self.last_command[1]
        sign = math.copysign(1.0, goal_m - setpoint_m)
        speed_m_s = sign * data.qvel[index]
        target_speed_m_s = speed_m_s + _SPEED_ERROR_GAIN * (self._speed_m_s - speed_m_s)
        lead_m = sign * (setpoint_m - data.qpos[index]) + target_speed_m_s * TICK_S
        max_lead_m = force_n / FINGER_STIFFNESS_N_M
        if lead_m < max_lead_m:
            self._rest_tick_count = 0
        target_m = data.qpos[index] + sign * min(lead_m, max_lead_m)
        self._is_ramping = sign * (goal_m - target_m) > 0 and self._rest_tick_count < _MIN_REST_TICKS
        data.ctrl[self._actuators] = target_m if self._is_ramping else goal_m

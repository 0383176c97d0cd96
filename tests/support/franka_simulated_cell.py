"""A control box backed by Posedeck's simulator, for tests that need objects, contacts or cameras."""

import contextlib

import numpy as np

from backend.common.geometry import make_transform
from backend.config.cell import CellConfig
from hardware.sim.driver import open_simulation
from hardware.sim.ground_truth import GroundTruth
from hardware.sim.physics import TICK_S
from tests.support import franka_motion_generator
from tests.support.franka_control_box import SimulatedControlBox
from tests.support.franka_kinematic_robot import build_initial_state, build_wrench_fields

FORCE_BIAS_N = 3.0
FORCE_NOISE_STD_N = 0.15
MIN_GRIP_FORCE_N = 30.0  # libfranka issue 111


def compute_force_bias_n(q):
    """Return the force estimate's bias at `q`: 3 N in a direction that depends on the configuration."""
    direction = np.array([np.sin(2 * q[0] + q[3]), np.cos(2 * q[1]), np.sin(2 * q[3] - q[1]) + 0.3])
    return FORCE_BIAS_N * direction / np.linalg.norm(direction)


class SimulatedFrankaAdapter:
    """An adapter from Posedeck's simulator to the robot interface of the control box."""

    def __init__(self, model, camera_configs, gripper_table):
        cell = CellConfig.model_validate(
            {
                "name": "simulated",
                "arm": {"kind": "mujoco", "model": model},
                "gripper": gripper_table,
                "cameras": camera_configs,
            }
        )
        self.devices = open_simulation(cell, is_realtime=False)
        self.world = self.devices.simulator
        self.ground_truth = GroundTruth(self.devices)
        self.state = build_initial_state(self.world.robot, self.world.robot.arm.home_q)
        self.payload = None
        self.gripper_goals = []
        self.after_tick = lambda: None
        self._pending_time_s = 0.0
        self._rng = np.random.default_rng(0)
        self._commanded_q = None
        self.update_state()

    def update_state(self):
        """Copy the simulator state into the attributes that the control box reads."""
        physics = self.world.physics
        q = physics.data.qpos[physics.manipulators[""].arm_joints].copy()
        tcp_site = physics.data.site("robot/tcp")
        wrench = physics.manipulators[""].external_wrench
        force_n = wrench.force_n + compute_force_bias_n(q) + self._rng.normal(0, FORCE_NOISE_STD_N, 3)
        T_base_tcp = make_transform(tcp_site.xpos, tcp_site.xmat.reshape(3, 3))
        self.measurements = {
            "q": q,
            "dq": physics.data.qvel[physics.manipulators[""].arm_joints].copy(),
            "tau_ext_hat_filtered": -force_n @ physics.manipulators[""].compute_tcp_jacobian(),
            **build_wrench_fields(T_base_tcp, force_n, wrench.torque_nm),
        }
        self.hand_width = self.world.gripper_controllers[""].get_state().width_m

    def step_physics(self, tick_count):
        """Advance the simulator by `tick_count` control box ticks."""
        self._pending_time_s += tick_count * franka_motion_generator.TICK_S
        while self._pending_time_s >= TICK_S:
            self._pending_time_s -= TICK_S
            self._apply_command()
            self.world.sleep(TICK_S)
            self.after_tick()
            with self.world.lock:
                self.update_state()

    def follow_command(self, q, dq):
        """Set the desired joint state. `dq` is None outside a motion."""
        self._command = q, dq
        self._torque_nm = None

    def apply_torque(self, torque_nm):
        """Set the joint torques, to which the robot adds gravity compensation."""
        self._torque_nm = torque_nm

    def _apply_command(self):
        q, dq = self._command
        servos = self.world.robot.arm.servos
        servo_biases = self.world.physics.model.actuator_biasprm[
            self.world.physics.manipulators[""].arm_joints
        ]
        if self._torque_nm is None:
            servo_biases[:, 1] = -servos.stiffness_nm_rad
            servo_biases[:, 2] = -servos.damping_nms_rad
            feedforward_q = (
                0 if dq is None else dq * (servos.damping_nms_rad / servos.stiffness_nm_rad + TICK_S / 2)
            )
            self.world.arm_controllers[""].setpoint_q = q + feedforward_q
        else:  # a servo without feedback applies its stiffness times its setpoint
            servo_biases[:] = 0
            self.world.arm_controllers[""].setpoint_q = self._torque_nm / servos.stiffness_nm_rad
        if (q is not self._commanded_q or self._torque_nm is not None) and self.world.is_at_rest:
            self.world.notify_state_changed()
        self._commanded_q = q

    def set_hand_goal(self, width_m, speed_m_s, force_n):
        """Record a gripper command and execute it. A zero width is a grasp."""
        self.gripper_goals.append((width_m, force_n))
        if width_m:
            self.devices.gripper.move_to_width(width_m, speed_m_s / 2)
        else:
            self.devices.gripper.start_grasp(max(force_n, MIN_GRIP_FORCE_N), speed_m_s / 2)

    def set_load(self, *payload):
        """Record the payload parameters that the client sent."""
        self.payload = payload


@contextlib.contextmanager
def open_simulated_control_box(task=None, seed=0, cameras=None, model="fr3", gripper=None):
    """Yield a control box that serves a simulated cell, reset to `task` if it is given."""
    adapter = SimulatedFrankaAdapter(model, cameras or {}, gripper or {})
    if task:
        adapter.ground_truth.reset_task(task, seed)
        adapter.update_state()
    with contextlib.closing(SimulatedControlBox(adapter, model)) as control_box:
        yield control_box

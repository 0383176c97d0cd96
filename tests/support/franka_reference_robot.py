"""A control box backed by franky-sim's FR3, whose kinematics and physics are independent of Posedeck's."""

import contextlib

import numpy as np
from franky_sim.mujoco_simulator import MujocoSimulator

from backend.robot.arm_loader import load_shipped_arm
from tests.support.franka_control_box import SimulatedControlBox


class _ReferenceRobotAdapter:
    """An adapter from franky-sim's robot to the robot interface of the control box."""

    def __init__(self, simulator, home_q):
        self._simulator = simulator
        self._robot = simulator.add_robot(initial_q=home_q, initial_hand_width=0.08)
        self._target_q = home_q
        simulator.start()
        self.step_physics(1)

    def __getattr__(self, name):
        return getattr(self._robot, name)

    def follow_command(self, q, dq):
        """Set the joint servo target, with velocity feedforward, without which it would lag by 0.1 s."""
        self._target_q = q if dq is None else q + self._robot.kv / self._robot.kp * dq

    def step_physics(self, tick_count):
        """Advance the simulator by `tick_count` control box ticks."""
        for _ in range(tick_count):
            self._robot.joint_position_control(np.asarray(self._target_q))
            self._simulator.step()
        state = self._robot.inner_state
        T_base_tcp = self._robot.to_franka_pose(self._robot.kinematics(state.q))
        self.measurements = {"q": state.q, "dq": state.dq, "O_T_EE": T_base_tcp}


@contextlib.contextmanager
def open_fr3_control_box():
    """Yield a control box that serves franky-sim's FR3 at the home configuration."""
    with MujocoSimulator() as simulator:
        adapter = _ReferenceRobotAdapter(simulator, load_shipped_arm("fr3").home_q)
        with contextlib.closing(SimulatedControlBox(adapter)) as control_box:
            yield control_box

"""Detects that an arm leaves its position while the path of another one relies on it."""

from collections.abc import Mapping

from backend.collision.margins import OTHER_ARM_MARGIN_M
from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import ManipulatorState
from backend.robot.model import RobotModel
from backend.supervisor.interlock import RESUME_ADVICE

_MAX_DISPLACEMENT_M = OTHER_ARM_MARGIN_M * 2 / 3


class RestingArmMonitor:
    """Compares each arm without a trajectory with where it was when the execution began or its own ended.

    Such an arm is being pushed, or commanded by another program. The self filter hides it from depth.
    """

    def __init__(self, robot: RobotModel) -> None:
        self._robots = robot.cell_robots
        self._rest_joints: dict[str, Array] = {}

    def reset_references(self) -> None:
        """Measure from the next sample. A stepped clock takes none between a scene reset and a motion."""
        self._rest_joints = {}

    def check_states(self, states: Mapping[str, ManipulatorState], is_executing: bool) -> Refusal | None:
        """Return a refusal if a resting arm has moved while another is moving. Call it for every sample.

        While `is_executing` is set, displacements add up across trajectories and the pauses between them.
        """
        resting_joints = {name: state.arm.q for name, state in states.items() if state.arm.mode != "moving"}
        is_any_moving = len(resting_joints) < len(states)
        earlier_joints = self._rest_joints if is_executing or is_any_moving else {}
        self._rest_joints = {name: earlier_joints.get(name, q) for name, q in resting_joints.items()}
        if not is_any_moving:
            return None
        for name, q in resting_joints.items():
            displacement_m = self._robots[name].compute_max_link_displacement(self._rest_joints[name], q)
            if displacement_m > _MAX_DISPLACEMENT_M:
                cause = f"The {name} arm moved by {displacement_m * 1000:.0f} mm without a command."
                return Refusal(RefusalCode.STRAYED, cause, RESUME_ADVICE)
        return None

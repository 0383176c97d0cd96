"""Detects during the first lift that the measured weight and its moment exceed what the grip can hold."""

import math
from collections.abc import Callable

import numpy as np

from backend.common.errors import Refusal
from backend.common.physical_constants import GRAVITY_M_S2
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import Wrench
from backend.domain.proposal import AttachedObject
from backend.domain.selection import Weighing
from backend.robot.model import RobotModel
from backend.sampling.antipodal.search import get_finger_geometry
from backend.sampling.grasp_assessment import assess_grasp
from backend.sampling.grip_force import compute_center_of_mass, compute_slip_forces
from backend.supervisor.monitors.protocol import Hazard, HazardResponse, MotionSample

_MIN_RISE_M = 0.003  # below it, the part may be fixed
_MIN_WEIGHT_N = 0.5
_MAX_UTILIZATION = 0.9  # of the grip force; the remainder is for acceleration
_MIN_OVERLOAD_DURATION_S = 0.08
_MAX_WIDENING_M = 0.001  # only a moment opens gripping fingers
_OPENING_M = 0.02  # added to the gripper width, so that the assessment covers an object that was off center
_MAX_SUPPORTED_FRACTION = 0.6  # of the weight, which the support may carry at the far end
_SURFACE_STRIDE = 8
_MIN_ACCELERATION_M_S2 = 1.0
_SPARE_FORCE_FRACTION = 0.7  # of the unused grip force, which acceleration may use
_ADVICE = "Look again and ask for new grasps, which use this measurement."


class GripLoadMonitor:
    """Brakes the arm, without latching, if the attached object would slide or pivot out of the pads.

    Only a weight within the object's outline counts, which bounds the effect of the torque estimate's error.
    """

    def __init__(
        self, robot: RobotModel, attached_object: AttachedObject, get_load: Callable[[], Wrench]
    ) -> None:
        """`attached_object` has a selection and a grip force, and `get_load` includes its weight."""
        assert attached_object.selection is not None
        assert attached_object.grip_force_n is not None
        self._robot = robot
        self._get_load = get_load
        self._selection = attached_object.selection
        self._T_base_grasp = attached_object.T_base_tcp
        self._grip_force_n = attached_object.grip_force_n
        self._fingers = get_finger_geometry(robot)
        assessment = assess_grasp(
            robot, self._selection, self._T_base_grasp, attached_object.width_m + _OPENING_M
        )
        self._grasp = assessment.grasp.copy()
        if assessment.rim_pinch:
            self._grasp = assessment.rim_pinch.build_grasp_record()
        else:
            self._grasp["overlap_m"] = assessment.overlap_m or self._fingers.pad_length_m
            self._grasp["contact_width_m"] = attached_object.width_m
        self._offsets_m = self._selection.points[::_SURFACE_STRIDE, :2] - self._T_base_grasp[:2, 3]
        self._min_width_m = math.inf
        self._overload_start_s = math.inf
        self._slip_force_n = 0.0
        self.weighing: Weighing | None = None  # set once the grip is overloaded

    @property
    def max_acceleration_m_s2(self) -> float | None:
        """Acceleration that the grip can add to the latest measured load, or None without a load."""
        if not self._slip_force_n:
            return None
        spare_fraction = self._grip_force_n / self._slip_force_n - 1
        return max(GRAVITY_M_S2 * _SPARE_FORCE_FRACTION * spare_fraction, _MIN_ACCELERATION_M_S2)

    def check_sample(self, sample: MotionSample) -> Hazard | None:
        """Return a hazard if the load has exceeded the grip for `_MIN_OVERLOAD_DURATION_S`."""
        T_base_tcp = self._robot.compute_tcp_pose(sample.arm_state.q)
        width_m = sample.gripper_state.width_m
        self._min_width_m = min(self._min_width_m, width_m)
        if sample.is_stop_requested or T_base_tcp[2, 3] - self._T_base_grasp[2, 3] < _MIN_RISE_M:
            return None
        load = self._get_load()
        weight_n = -float(load.force_n[2])
        if weight_n < _MIN_WEIGHT_N:
            self._slip_force_n, self._overload_start_s = 0.0, math.inf
            return None
        lever_m = self._clip_lever(np.array([load.torque_nm[1], -load.torque_nm[0]]) / weight_n)
        rotations = T_base_tcp[None, :3, :3]
        self._slip_force_n = float(
            compute_slip_forces(self._fingers, self._grasp, rotations, weight_n, lever_m[None])[0]
        )
        is_pried_open = width_m > self._min_width_m + _MAX_WIDENING_M
        if not is_pried_open and self._slip_force_n <= self._grip_force_n * _MAX_UTILIZATION:
            self._overload_start_s = math.inf
            return None
        self._overload_start_s = min(self._overload_start_s, sample.time_s)
        if sample.is_moving and sample.time_s - self._overload_start_s < _MIN_OVERLOAD_DURATION_S:
            return None
        self.weighing = self._estimate_weighing(weight_n, lever_m)
        cause = (
            f"The grip of {self._grip_force_n:g} N cannot hold the object: the wrist measured "
            f"{weight_n:.1f} N of weight with a moment of {weight_n * np.linalg.norm(lever_m):.2f} Nm "
            f"about the pads{', which pried them open' if is_pried_open else ''}."
        )
        refusal = Refusal(RefusalCode.UNSTABLE_GRASP, cause, _ADVICE, position_m=T_base_tcp[:3, 3])
        return Hazard(refusal, HazardResponse.BRAKE)

    def _clip_lever(self, lever_m: Array) -> Array:
        """Return the (2,) horizontal `lever_m` from the TCP, shortened to the object's outline."""
        length_m = max(float(np.linalg.norm(lever_m)), 1e-6)
        reach_m = max(float((self._offsets_m @ lever_m).max()) / length_m, 0.0)
        return lever_m * min(1.0, reach_m / length_m)

    def _estimate_weighing(self, lifted_weight_n: float, lever_m: Array) -> Weighing:
        """Return the mass and its center, if the pads lift `lifted_weight_n` at the (2,) `lever_m`.

        An object that pivots still rests on its far end, which carries the weight that is missing for a
        center of mass where its shape suggests.
        """
        position_m = self._T_base_grasp[:2, 3]
        length_m = max(float(np.linalg.norm(lever_m)), 1e-6)
        direction = lever_m / length_m
        reach_m = float((self._offsets_m @ direction).max())
        expected_m = float((compute_center_of_mass(self._selection)[:2] - position_m) @ direction)
        supported_fraction = (expected_m - length_m) / max(reach_m - length_m, 1e-6)
        supported_fraction = float(np.clip(supported_fraction, 0, _MAX_SUPPORTED_FRACTION))
        center_m = position_m + lever_m + direction * supported_fraction * (reach_m - length_m)
        return Weighing(lifted_weight_n / (1 - supported_fraction) / GRAVITY_M_S2, center_m)

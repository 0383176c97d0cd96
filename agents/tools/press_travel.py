"""Measures how far a pressed part yields, from the force and position samples of the press."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from agents.tools.result import JsonObject
from backend.common.serialization import Array
from backend.devices.sensor_data import ArmState
from backend.domain.proposal import PlannedPath
from backend.events.bus import TimestampedEvent
from backend.events.robot import MotionStarted, RobotStateSampled
from backend.robot.model import RobotModel

_CONTACT_FORCE_FRACTION = 0.08  # of the peak force; a smaller force is noise
_END_STOP_LENGTH_M = 0.001
_END_STOP_STIFFNESS_RATIO = 2.0
_MIN_END_STOP_FORCE_N = 1.0
_MIN_STROKE_MM = 1.5  # A rigid part yields less.


@dataclass(frozen=True)
class PressTravel:
    """The travel from the first contact to the deepest point, and whether it ended at a rigid stop."""

    travel_m: float
    has_end_stop: bool


def compute_press_travel(positions_m: Array, forces_n: Array) -> PressTravel:
    """Evaluate (N,) TCP positions along the press direction and the (N,) forces that resist it."""
    sample_count = int(np.argmax(forces_n)) + 1
    positions_m = np.maximum.accumulate(positions_m[:sample_count])
    forces_n = forces_n[:sample_count]
    unloaded_indices = np.flatnonzero(forces_n[:-1] < _CONTACT_FORCE_FRACTION * forces_n[-1])
    contact_index = unloaded_indices[-1] + 1 if len(unloaded_indices) else 0
    travel_m = float(positions_m[-1] - positions_m[contact_index])
    if travel_m <= _END_STOP_LENGTH_M:
        return PressTravel(travel_m, True)
    # A spring's force rises evenly. At an end stop it rises much faster than over the preceding travel.
    spring_force_n = np.interp(positions_m[-1] - _END_STOP_LENGTH_M, positions_m, forces_n)
    spring_rise_n = spring_force_n * _END_STOP_LENGTH_M / (travel_m - _END_STOP_LENGTH_M)
    min_rise_n = _END_STOP_STIFFNESS_RATIO * spring_rise_n + _MIN_END_STOP_FORCE_N
    return PressTravel(travel_m, bool(forces_n[-1] - spring_force_n > min_rise_n))


def is_full_stroke(receipt: JsonObject) -> bool:
    """Return whether `receipt` shows that a pressed part traveled to its end stop."""
    return bool(receipt.get("end_stop")) and receipt["travel_mm"] >= _MIN_STROKE_MM


class PressRecorder:
    """Event listener that stores the arm states of one execution by manipulator and segment name."""

    def __init__(self) -> None:
        self._arm_states: dict[tuple[str, str], list[ArmState]] = defaultdict(list)
        self._segment_name: str | None = None

    def __call__(self, entry: TimestampedEvent) -> None:
        """Store an arm state, or note the start of a segment."""
        if isinstance(entry.event, MotionStarted):
            self._segment_name = entry.event.segment_name
        elif isinstance(entry.event, RobotStateSampled) and self._segment_name:
            self._arm_states[entry.event.manipulator, self._segment_name].append(entry.event.arm)

    def find_press_travel(self, robot: RobotModel, path: PlannedPath) -> PressTravel | None:
        """Measure the guarded segment of `path` that an empty gripper retraces. Return None without one."""
        for segment, next_segment in pairwise(path.segments):
            arm_states = self._arm_states[robot.name, segment.name]
            is_press = next_segment.retraces_previous and not segment.has_attached_object
            if is_press and segment.guard and arm_states:
                direction = segment.guard.direction
                positions_m = np.array([robot.compute_tcp_pose(state.q)[:3, 3] for state in arm_states])
                forces_n = np.array([arm_states[0].force_n - state.force_n for state in arm_states])
                return compute_press_travel(positions_m @ direction, forces_n @ direction)
        return None

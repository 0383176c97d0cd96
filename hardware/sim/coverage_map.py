"""Ground truth of the part of a body's top face that a tool has wiped."""

import numpy as np

from backend.common.geometry import invert_transform, transform_points
from hardware.sim.meshes import compute_body_vertices, get_body_pose
from hardware.sim.physics import MujocoPhysics

_CELLS_PER_SIDE = 40
_TICKS_PER_UPDATE = 8
_MAX_GAP_M = 0.001  # between the tool and a cell that it wipes
_MIN_NORMAL_FORCE_N = 1.5
_DIRECTION_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_DIRECTIONS = np.array([np.cos(_DIRECTION_ANGLES), np.sin(_DIRECTION_ANGLES)])


class CoverageMap:
    """A grid on the top face of one body. A cell is wiped once the tool has pressed on the face over it."""

    def __init__(self, physics: MujocoPhysics, body_id: int, tool_body_id: int) -> None:
        self._physics = physics
        self._body_ids = body_id, tool_body_id
        vertices = compute_body_vertices(physics.model, body_id)
        fractions = (np.indices((_CELLS_PER_SIDE,) * 2).reshape(2, -1).T + 0.5) / _CELLS_PER_SIDE
        cells_m = vertices[:, :2].min(axis=0) + fractions * np.ptp(vertices[:, :2], axis=0)
        cells_m = cells_m[(cells_m @ _DIRECTIONS <= (vertices[:, :2] @ _DIRECTIONS).max(axis=0)).all(axis=1)]
        self._cells_m = np.column_stack([cells_m, np.full(len(cells_m), vertices[:, 2].max())])
        tool_vertices = compute_body_vertices(physics.model, tool_body_id)
        self._tool_bounds_m = tool_vertices.min(axis=0) - _MAX_GAP_M, tool_vertices.max(axis=0) + _MAX_GAP_M
        self._tool_support_m = (tool_vertices[:, :2] @ _DIRECTIONS).max(axis=0)
        self._tick_count = 0
        self.wiped_mask = np.zeros(len(cells_m), bool)

    @property
    def wiped_fraction(self) -> float:
        """Fraction of the face that has been wiped."""
        return float(self.wiped_mask.mean())

    def update_after_tick(self) -> None:
        """Mark the cells under the tool, if it presses on the body."""
        self._tick_count += 1
        if self._tick_count % _TICKS_PER_UPDATE or self._measure_contact_force() < _MIN_NORMAL_FORCE_N:
            return
        T_base_body, T_base_tool = (get_body_pose(self._physics.data, body_id) for body_id in self._body_ids)
        cells_m = transform_points(invert_transform(T_base_tool) @ T_base_body, self._cells_m)
        is_covered = (self._tool_bounds_m[0] <= cells_m) & (cells_m <= self._tool_bounds_m[1])
        is_in_outline = cells_m[:, :2] @ _DIRECTIONS <= self._tool_support_m + _MAX_GAP_M
        self.wiped_mask |= is_covered.all(axis=1) & is_in_outline.all(axis=1)

    def _measure_contact_force(self) -> float:
        """Return the robot's downward force in newtons if the tool touches the body, and otherwise 0."""
        body_pairs = np.sort(self._physics.model.geom_bodyid[self._physics.data.contact.geom], axis=1)
        is_touching = (body_pairs == sorted(self._body_ids)).all(axis=1).any()
        manipulators = self._physics.manipulators.values() if is_touching else ()
        return sum(float(manipulator.step_wrenches[-1].force_n[2]) for manipulator in manipulators)

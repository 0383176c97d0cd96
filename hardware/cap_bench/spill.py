"""The markers of robosuite's `Wipe`, which its own `reward` removes under the sponge."""

import math

import mujoco
import numpy as np

from backend.common.geometry import invert_transform, make_axis_rotation, make_transform
from backend.common.serialization import Array
from hardware.cap_bench.tasks import SPONGE_NAME
from hardware.robosuite.environment import HIDDEN_OFFSET_M, ROBOSUITE_LOCK, RobosuiteEnvironment
from hardware.sim.grip_history import find_contacting_bodies
from hardware.sim.meshes import compute_body_vertices, get_body_pose
from hardware.sim.physics import MujocoPhysics
from hardware.sim.shapes import to_pose_attributes

_TOOL_BODY_NAME = "gripper0_wiping_gripper"
_CHECK_SPACING_M = 0.004
# robosuite wipes a marker that is above the tool's underside, which is soft there and rigid here.
_COMPRESSION_M = 0.002


class Spill:
    """Hides each marker that robosuite counts as wiped. Snapshots hold the result, as mocap positions."""

    def __init__(
        self, physics: MujocoPhysics, environment: RobosuiteEnvironment, cell_origin_m: Array
    ) -> None:
        self._physics = physics
        self._environment = environment
        self._cell_origin_m = cell_origin_m
        self._markers = environment.problem.model.mujoco_arena.markers
        body_ids = [physics.get_body_id(marker.root_body) for marker in self._markers]
        self._mocap_ids = physics.model.body_mocapid[body_ids]
        self._positions_m = physics.model.body_pos[body_ids]
        self._table_id = physics.get_body_id("table")
        self._sponge_id = physics.get_body_id(SPONGE_NAME)
        vertices = compute_body_vertices(physics.model, self._sponge_id)
        self._sponge_center_m = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
        self._sponge_reach_m = np.linalg.norm(vertices, axis=1).max()
        self._checked_position_m = np.full(3, np.inf)

    @property
    def remaining_positions_m(self) -> Array:
        """The (N, 3) centers of the markers that are not wiped, in the cell's frame."""
        return self._positions_m[~self._get_wiped_mask()]

    def copy_wiped_markers(self) -> None:
        """Give robosuite the list of wiped markers. Hold `ROBOSUITE_LOCK`."""
        wiped_indices = np.flatnonzero(self._get_wiped_mask())
        self._environment.problem.wiped_markers = [self._markers[index] for index in wiped_indices]

    def update_after_tick(self) -> None:
        """Run robosuite's test of the markers if the sponge has moved on the table near one."""
        position_m = self._physics.data.xpos[self._sponge_id]
        if math.dist(position_m, self._checked_position_m) < _CHECK_SPACING_M:
            return
        if self._table_id not in find_contacting_bodies(self._physics, self._sponge_id):
            return
        self._checked_position_m = position_m.copy()
        if not (np.linalg.norm(self.remaining_positions_m - position_m, axis=1) < self._sponge_reach_m).any():
            return
        problem = self._environment.problem
        with ROBOSUITE_LOCK:
            self.copy_wiped_markers()
            self._move_tool_to_sponge()
            problem.reward()
            is_wiped = np.array([marker in problem.wiped_markers for marker in self._markers])
        self._physics.data.mocap_pos[self._mocap_ids[is_wiped]] = (
            self._positions_m[is_wiped] + HIDDEN_OFFSET_M
        )

    def _get_wiped_mask(self) -> Array:
        return (
            self._physics.data.mocap_pos[self._mocap_ids, 2]
            < self._positions_m[:, 2] + HIDDEN_OFFSET_M[2] / 2
        )

    def _move_tool_to_sponge(self) -> None:
        """Put robosuite's wiping tool, whose z axis points into the table, where the sponge is."""
        model, data = self._environment.model, self._environment.data
        T_world_tool = get_body_pose(self._physics.data, self._sponge_id) @ make_transform(
            self._sponge_center_m
        )
        if T_world_tool[2, 2] > 0:
            T_world_tool[:3, :3] @= make_axis_rotation((1, 0, 0), math.pi)
        T_world_tool[:3, 3] += self._cell_origin_m - (0, 0, _COMPRESSION_M)
        tool = model.body(_TOOL_BODY_NAME)
        T_parent_tool = invert_transform(get_body_pose(data, tool.parentid[0])) @ T_world_tool
        tool.pos, tool.quat = to_pose_attributes(T_parent_tool).values()
        mujoco.mj_fwdPosition(model, data)

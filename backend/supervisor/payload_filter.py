"""Separates points of the attached object that its model lacks from intruders, while the arm moves."""

import numpy as np

from backend.collision.object_geometry import build_attached_geometry
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import AttachedObject, StartState
from backend.perception.objects.in_hand import compute_carried_mask
from backend.perception.objects.in_hand_pose import has_left_model_pose
from backend.perception.point_cloud import compute_connected_mask, compute_proximity_mask
from backend.robot.model import RobotModel

_SEED_VOXEL_M = 0.035  # exceeds the padding of the self filter, which has removed the nearer points
_CONNECTION_VOXEL_M = 0.025
_SURFACE_STRIDE = 8
_SWING_PADDING_M = 0.025


class PayloadFilter:
    """Classifies the unexpected points of one motion, which starts at `start_state` in the map `snapshot`."""

    def __init__(self, robot: RobotModel, snapshot: ObstacleMapSnapshot, start_state: StartState) -> None:
        self._robot = robot
        self._snapshot = snapshot
        self._start_state = start_state

    def compute_payload_mask(self, attached_object: AttachedObject, frame: RgbdFrame, points: Array) -> Array:
        """Return the mask of `points` that are connected to the attached object and have moved with it."""
        if frame.q is None:
            return np.zeros(len(points), bool)
        T_base_tcp = self._robot.compute_tcp_pose(frame.q)
        payload_mask = _compute_adjoining_mask(points, self._compute_surface(attached_object, T_base_tcp))
        if payload_mask.any():
            T_base_start = (
                self._robot.compute_tcp_pose(self._start_state.q)
                if self._start_state.attached_object
                else attached_object.T_base_tcp
            )
            payload_mask[payload_mask] = compute_carried_mask(
                self._robot,
                self._snapshot,
                points[payload_mask],
                T_base_tcp,
                T_base_start,
                _CONNECTION_VOXEL_M,
            )
        return payload_mask

    def compute_swung_mask(self, attached_object: AttachedObject, frame: RgbdFrame, points: Array) -> Array:
        """Return the mask of `points` that the object can reach by swinging, if `frame` shows that it has."""
        selection = attached_object.selection
        if frame.q is None or selection is None or selection.shape is not None:
            return np.zeros(len(points), bool)
        T_base_tcp = self._robot.compute_tcp_pose(frame.q)
        if not has_left_model_pose(selection, attached_object.T_base_tcp, T_base_tcp, [frame]):
            return np.zeros(len(points), bool)
        surface_points = self._compute_surface(attached_object, T_base_tcp)
        radius_m = np.linalg.norm(surface_points - T_base_tcp[:3, 3], axis=1).max() + _SWING_PADDING_M
        is_in_reach = np.linalg.norm(points - T_base_tcp[:3, 3], axis=1) < radius_m
        return is_in_reach & _compute_adjoining_mask(points, surface_points)

    def _compute_surface(self, attached_object: AttachedObject, T_base_tcp: Array) -> Array:
        solid = build_attached_geometry(self._robot, attached_object).solid
        T_base_solid = T_base_tcp @ invert_transform(attached_object.T_base_tcp) @ solid.T_base_solid
        return transform_points(T_base_solid, solid.surface_points_m[::_SURFACE_STRIDE])


def _compute_adjoining_mask(points: Array, surface_points: Array) -> Array:
    seed_mask = compute_proximity_mask(points, surface_points, _SEED_VOXEL_M)
    return compute_connected_mask(points, seed_mask, _CONNECTION_VOXEL_M)

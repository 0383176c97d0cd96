"""Grasps on one region of an object, for the motions in which two grippers share it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend.common.geometry import flip_grasp, make_gripper_rotation, make_transform, transform_points
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.robot.model import RobotModel
from backend.sampling.antipodal.records import GRASP_DTYPE, SearchCriteria
from backend.sampling.antipodal.search import find_antipodal_grasps, get_finger_geometry
from backend.sampling.grasp_evidence import compute_evidence_mask
from backend.sampling.grasp_target import SENSOR_ERROR_M, build_grasp_target
from backend.sampling.gripper_points import sample_gripper_points
from backend.sampling.wall_alignment import compute_misaligned_mask

_MAX_MIN_OVERLAP_M = 0.012  # or a third of the height of a lower object
_OVERLAP_COST = 1.0
_NO_FLOOR_Z_M = -10.0
_MIN_SIMILAR_COSINE = math.cos(math.radians(20))
_TIGHT_COST = 0.4  # of fingers that pass the object within the sensor's error


class LocalGrasp(NamedTuple):
    """A grasp of a selection where it was measured."""

    T_base_tcp: Array
    record: Array  # (1,) of `GRASP_DTYPE`
    cost: float

    @property
    def width_m(self) -> float:
        """Gripper width on approach."""
        return float(self.record["gripper_width_m"][0])

    @property
    def contact_width_m(self) -> float:
        """Width of the object between the pads."""
        return float(self.record["contact_width_m"][0])

    def flip(self) -> LocalGrasp:
        """Return the same grasp with the gripper turned by 180° about its approach axis."""
        return self._replace(T_base_tcp=flip_grasp(self.T_base_tcp))


class GripperShape:
    """Coarse surface of a gripper at a grasp, from which the distance to another gripper is measured."""

    def __init__(self, robot: RobotModel, T_base_tcp: Array, width_m: float) -> None:
        from scipy.spatial import cKDTree

        self._kd_tree = cKDTree(_sample_points(robot, T_base_tcp, width_m), balanced_tree=False)

    def measure_clearance(self, robot: RobotModel, grasp: LocalGrasp, max_distance_m: float) -> float:
        """Return the distance in meters to the gripper of `robot` at `grasp`, at most `max_distance_m`."""
        points = _sample_points(robot, grasp.T_base_tcp, grasp.width_m)
        return min(self._kd_tree.query(points, distance_upper_bound=max_distance_m)[0].min(), max_distance_m)


def build_tilted_rotations(
    yaw: float, tilts_deg: Iterable[float], bearings_deg: Sequence[float]
) -> list[Array]:
    """Return gripper rotations with a horizontal closing axis. A bearing counts from `yaw`."""
    rotations = []
    for tilt in map(math.radians, tilts_deg):
        for bearing_deg in bearings_deg:
            if tilt or bearing_deg < 180:  # the others repeat a vertical approach
                cos, sin = (
                    math.cos(yaw + math.radians(bearing_deg)),
                    math.sin(yaw + math.radians(bearing_deg)),
                )
                approach_axis = cos * math.sin(tilt), sin * math.sin(tilt), -math.cos(tilt)
                rotations.append(make_gripper_rotation(approach_axis, (-sin, cos, 0)))
    return rotations


def find_local_grasps(
    robot: RobotModel,
    selection: Selection,
    center_m: Array,
    rotations: Sequence[Array],
    scene_points: Array,
    has_support: bool = True,
) -> list[LocalGrasp]:
    """Return the grasps within about 110 mm of `center_m`. Without `has_support`, they may pass below it."""
    target = build_grasp_target(
        replace(selection, point_m=center_m), scene_points, robot.cell.table_z_m, True
    )
    target = replace(target, must_enclose_center=False)
    if not has_support:
        target = replace(target, floor_z_m=_NO_FLOOR_Z_M, support_z_m=_NO_FLOOR_Z_M)
    if not len(target.points):
        return []
    obstacles = np.concatenate([target.obstacle_points, target.excluded_points])
    criteria = SearchCriteria(
        robot.cell.limits.margin_m + 0.001, min(target.height_m / 3, _MAX_MIN_OVERLAP_M), _OVERLAP_COST
    )
    batches = [find_antipodal_grasps(robot, target, obstacles, R, criteria)[0] for R in rotations]
    records = np.frombuffer(b"".join(batches), GRASP_DTYPE)
    R_base_tcp = np.repeat(rotations, list(map(len, batches)), axis=0)
    offsets_m = np.column_stack([records["x_m"], records["y_m"], records["z_m"]])
    positions_m = target.center_m + np.einsum("nij,nj->ni", R_base_tcp, offsets_m)
    is_sound = compute_evidence_mask(selection, records, positions_m, R_base_tcp, get_finger_geometry(robot))
    is_sound &= ~compute_misaligned_mask(
        selection.measurements, records["contact_width_m"], positions_m, R_base_tcp[:, :, 1]
    )
    costs = (
        records["cost"] + records["proximity_cost"] + _TIGHT_COST * (records["clearance_m"] < SENSOR_ERROR_M)
    )
    grasps = [
        LocalGrasp(
            make_transform(positions_m[index], R_base_tcp[index]), records[index : index + 1], costs[index]
        )
        for index in np.flatnonzero(is_sound)
    ]
    return [grasp.flip() if grasp.record["is_flipped"][0] else grasp for grasp in grasps]


def compute_similar_mask(grasp: LocalGrasp, poses: Array, distance_m: float) -> Array:
    """Return the mask of the (N, 4, 4) `poses` that are within `distance_m` and 20° of `grasp`."""
    cosines = (poses[:, :3, :3] * grasp.T_base_tcp[:3, :3]).sum(axis=1)
    distances_m = np.linalg.norm(poses[:, :3, 3] - grasp.T_base_tcp[:3, 3], axis=1)
    return np.asarray((cosines.min(axis=1) > _MIN_SIMILAR_COSINE) & (distances_m < distance_m))


def _sample_points(robot: RobotModel, T_base_tcp: Array, width_m: float) -> Array:
    return transform_points(T_base_tcp, sample_gripper_points(robot, round(width_m, 2)))

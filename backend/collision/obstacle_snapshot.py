"""The immutable state of the obstacle map, which plans read and forks store."""

import functools
from dataclasses import field, replace
from typing import Annotated, Any

import numpy as np

from backend.collision.depth_projection import classify_visibility
from backend.collision.resting_arms import RestingArm
from backend.collision.sphere_tree import SphereTree, build_sphere_tree
from backend.common.errors import InputError
from backend.common.serialization import Array, StoredName, from_json, value_type
from backend.domain.selection import DrawnShape
from backend.robot.model import RobotModel

POINT_UNIT_M = 1e-4  # points are int16 multiples of this, so snapshots are small and lossless

_SNAPSHOT_VERSION = 1
_CORRUPT_SNAPSHOT_MESSAGE = "The obstacle map snapshot is corrupt."


@value_type
class DepthKeyframe:
    """Downsampled depth image with its camera pose. Space in front of its depth values is free."""

    camera_name: Annotated[str, StoredName("camera")]
    depth: Array  # uint16
    camera_parameters: Annotated[Array, StoredName("lens")]  # from `pack_camera_parameters`
    T_base_camera: Array
    min_range_m: float
    q: Array | None  # the joints of all arms

    def classify_points(self, points: Array) -> Array:
        """Return the visibility class of each base-frame point in this keyframe."""
        return classify_visibility(
            self.depth, self.camera_parameters, self.T_base_camera, self.min_range_m, 0, points
        )


@value_type
class ArmHistory:
    """The fields of `ObstacleMapSnapshot` that each manipulator has."""

    is_attached_object_removed: bool = False
    swept_joints: Array | None = None


@value_type
class ObstacleMapSnapshot:
    """Immutable state of the obstacle map. A plan reads one snapshot, regardless of later updates.

    `is_attached_object_removed` and `swept_joints` are those of the first manipulator, or of a selected one.
    """

    quantized_points: Annotated[Array, StoredName("stored")]  # (N, 3) int16 obstacle points
    keyframes: Annotated[tuple[DepthKeyframe, ...], StoredName("views")] = ()  # newest first
    shapes: tuple[DrawnShape, ...] = ()
    # true once the attached object's stale points are removed
    is_attached_object_removed: Annotated[bool, StoredName("carrying")] = False
    version: int = _SNAPSHOT_VERSION
    plateau_count: int = 0  # the first points lie on low plateaus, at heights averaged over many pixels
    swept_joints: Array | None = None  # (N, J) configurations that the arm has passed, oldest first
    other_histories: dict[str, ArmHistory] = field(default_factory=dict)  # of all but the first manipulator
    resting_arms: tuple[RestingArm, ...] = ()  # all but the selected manipulator
    ranges_cm: Array | None = None  # (N,) uint8 distances from which the points were measured, if known

    def get_history(self, manipulator: str) -> ArmHistory:
        """Return what the map records about `manipulator`."""
        first_history = ArmHistory(self.is_attached_object_removed, self.swept_joints)
        return self.other_histories.get(manipulator, first_history)

    def update_history(self, manipulator: str, **changes: Any) -> ObstacleMapSnapshot:
        """Return a copy in which the `ArmHistory` of `manipulator` has `changes`."""
        if manipulator not in self.other_histories:
            return replace(self, **changes)
        history = replace(self.other_histories[manipulator], **changes)
        return replace(self, other_histories=self.other_histories | {manipulator: history})

    def select_manipulator(self, name: str, resting_arms: tuple[RestingArm, ...]) -> ObstacleMapSnapshot:
        """Return the obstacles of the manipulator `name`, which include `resting_arms`."""
        if not resting_arms:
            return self
        return replace(self, resting_arms=resting_arms, **vars(self.get_history(name)))

    @functools.cached_property
    def points(self) -> Array:
        """(N, 3) float32 obstacle points in meters, in the base frame."""
        return self.quantized_points * np.float32(POINT_UNIT_M)

    @property
    def ranges_m(self) -> Array:
        """(N,) distances from which `points` were measured, or infinity if they are unknown."""
        return np.full(len(self.points), np.inf) if self.ranges_cm is None else self.ranges_cm / 100

    @functools.cached_property
    def sphere_tree(self) -> SphereTree:
        """Sphere tree over `points`."""
        return build_sphere_tree(self.quantized_points, POINT_UNIT_M)


def parse_snapshot(data: bytes, robot: RobotModel) -> ObstacleMapSnapshot:
    """Deserialize a map for `robot`. Raise `InputError` if it is corrupt or has another version."""
    try:
        snapshot = from_json(ObstacleMapSnapshot, data)
    except ValueError as error:
        raise InputError(_CORRUPT_SNAPSHOT_MESSAGE) from error
    if snapshot.version != _SNAPSHOT_VERSION:
        raise InputError(
            f"The obstacle map snapshot has version {snapshot.version}; expected {_SNAPSHOT_VERSION}."
        )
    if not _is_snapshot_valid(snapshot, robot):
        raise InputError(_CORRUPT_SNAPSHOT_MESSAGE)
    return snapshot


def _is_snapshot_valid(snapshot: ObstacleMapSnapshot, robot: RobotModel) -> bool:
    """Check array shapes and dtypes, since the kernels do no bounds checking."""
    joint_counts = {name: cell_robot.arm.joint_count for name, cell_robot in robot.cell_robots.items()}
    if snapshot.resting_arms or snapshot.other_histories.keys() != joint_counts.keys() - {robot.name}:
        return False
    for name, joint_count in joint_counts.items():
        if (joints := snapshot.get_history(name).swept_joints) is not None and not (
            joints.shape[1:] == (joint_count,) and len(joints) and np.isfinite(joints).all()
        ):
            return False
    if snapshot.ranges_cm is not None and snapshot.ranges_cm.shape != snapshot.quantized_points.shape[:1]:
        return False
    return (snapshot.quantized_points.dtype, snapshot.quantized_points.shape[1:]) == (np.int16, (3,)) and all(
        (keyframe.depth.dtype, keyframe.depth.ndim) == (np.uint16, 2)
        and keyframe.camera_parameters.shape in ((5,), (6,))
        and keyframe.T_base_camera.shape == (4, 4)
        and (keyframe.q is None or keyframe.q.shape == (sum(joint_counts.values()),))
        for keyframe in snapshot.keyframes
    )

"""Partition the obstacle map into target points, other points and static obstacles."""

import functools
from collections.abc import Callable

import numpy as np

from backend.collision.margins import TABLE_OBSTACLE_NAME
from backend.collision.object_geometry import CollisionSolid
from backend.collision.obstacle_map import OBJECT_PADDING_M
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.plateaus import MAX_PLATEAU_HEIGHT_M
from backend.collision.resting_arms import ArmObstacles, build_arm_obstacles
from backend.collision.sdf import SdfSet, build_box_sdf, build_shape_sdf, concatenate_sdfs
from backend.collision.sphere_tree import SphereTree, build_sphere_tree, concatenate_sphere_trees
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array, value_type
from backend.domain.selection import DrawnShape
from backend.robot.model import RobotModel

_DESTINATION_PADDING_M = 0.012  # a container has so many points that some stray three standard deviations
EXPANDED_TARGET_PADDING_M = 0.014

_TABLE_EXTENT_M = 20.0
_SUPPORT_NOISE_M = 0.008
_SUPPORT_RADIUS_M = 0.06  # around the target: an open finger and its margin
_MIN_SUPPORT_POINT_COUNT = 100
_MIN_SUPPORT_FRACTION = 0.7


@value_type
class StaticObstacles:
    """Table, keep-out boxes and drawn shapes."""

    sdfs: SdfSet
    labels: tuple[tuple[RefusalCode, str], ...]  # (refusal code, display name) of each SDF


@value_type
class ObstacleSet:
    """Obstacles of one collision check, with the target separated from the other points."""

    scene_tree: SphereTree  # measured points that do not belong to the target
    target_tree: SphereTree | None
    static_obstacles: StaticObstacles | None
    # root in `scene_tree` of the points on low plateaus and on the target's support
    plateau_root: int | None = None
    arm_obstacles: ArmObstacles | None = None


@functools.lru_cache(maxsize=16)
def build_obstacle_set(
    robot: RobotModel,
    snapshot: ObstacleMapSnapshot,
    target_solid: CollisionSolid | None,
    attached_solid: CollisionSolid | None,
    include_table: bool = True,
    expand_target: bool = False,
    select_appendages: Callable[[Array, CollisionSolid, float], Array] | None = None,
) -> ObstacleSet:
    """Build the obstacle set, without the stale points of `attached_solid` at its original pose.

    `expand_target` also assigns ambiguous points to the target. Use it for lifting and for newer
    depth, which shows more of the target; real neighbors were avoided when the path was planned.
    `select_appendages` maps the other points, the target and `table_z_m` to a mask of more target points.
    """
    excluded_shape_names = [
        solid.shape.name
        for solid in (target_solid, attached_solid)
        if solid is not None and solid.shape is not None
    ]
    static_obstacles = build_static_obstacles(
        robot,
        tuple(shape for shape in snapshot.shapes if shape.name not in excluded_shape_names),
        include_table,
    )
    arm_obstacles = build_arm_obstacles(robot, snapshot.resting_arms)
    has_stale_points = attached_solid is not None and not snapshot.is_attached_object_removed
    if target_solid is attached_solid:
        target_solid = None
    if target_solid is None and not has_stale_points and not snapshot.plateau_count:
        return ObstacleSet(snapshot.sphere_tree, None, static_obstacles, None, arm_obstacles)
    points = snapshot.points
    scene_mask = np.ones(len(points), bool)
    if attached_solid is not None and has_stale_points:
        scene_mask &= ~attached_solid.contains_points(points, OBJECT_PADDING_M)
    target_tree = None
    if target_solid is not None:
        padding_m = OBJECT_PADDING_M if attached_solid is None else _DESTINATION_PADDING_M
        target_mask = scene_mask & (
            target_solid.bounds_contain_points(points, EXPANDED_TARGET_PADDING_M)
            if expand_target
            else target_solid.contains_points(points, padding_m)
        )
        if select_appendages:
            is_other = scene_mask & ~target_mask
            is_other[: snapshot.plateau_count] = False
            target_mask[is_other] = select_appendages(points[is_other], target_solid, robot.cell.table_z_m)
        # Averaging widens the plateau of a flat target.
        is_on_plateau = np.s_[: snapshot.plateau_count]
        target_mask[is_on_plateau] = scene_mask[is_on_plateau] & (
            target_mask[is_on_plateau]
            | target_solid.contains_points(points[is_on_plateau], EXPANDED_TARGET_PADDING_M)
        )
        scene_mask &= ~target_mask
        target_tree = (
            build_sphere_tree(np.concatenate([points[target_mask], target_solid.hidden_points_m]))
            if target_solid.shape is None
            else target_solid.sphere_tree
        )
    plateau_count = int(scene_mask[: snapshot.plateau_count].sum())
    plateau_points, other_points = np.split(points[scene_mask], [plateau_count])
    if target_solid is not None:
        support_points, other_points = _level_raised_support(other_points, target_solid, robot.cell.table_z_m)
        plateau_points = np.concatenate([plateau_points, support_points])
    if not len(plateau_points):
        return ObstacleSet(
            build_sphere_tree(other_points), target_tree, static_obstacles, None, arm_obstacles
        )
    scene_tree = concatenate_sphere_trees(
        [build_sphere_tree(tree_points) for tree_points in (other_points, plateau_points) if len(tree_points)]
    )
    return ObstacleSet(scene_tree, target_tree, static_obstacles, scene_tree.roots[-1], arm_obstacles)


def _level_raised_support(
    points: Array, target_solid: CollisionSolid, table_z_m: float
) -> tuple[Array, Array]:
    """Split `points` into those of the book or shelf around the target, at their mean height, and the rest.

    Like the table, the support is known better than any of its noisy points, so fingertips may come close.
    """
    support_z_m = target_solid.support_z_m
    if support_z_m is None or support_z_m < table_z_m + MAX_PLATEAU_HEIGHT_M:
        return points[:0], points
    outline_m = target_solid.surface_points_m[:, :2]
    is_support = np.abs(points[:, 2] - support_z_m) < _SUPPORT_NOISE_M
    is_support &= (points[:, :2] > outline_m.min(axis=0) - _SUPPORT_RADIUS_M).all(axis=1)
    is_support &= (points[:, :2] < outline_m.max(axis=0) + _SUPPORT_RADIUS_M).all(axis=1)
    support_points = points[is_support]
    # The points of a wall or a slope spread evenly over the band.
    is_near_plane = np.abs(support_points[:, 2] - support_z_m) < _SUPPORT_NOISE_M / 2
    if len(support_points) < _MIN_SUPPORT_POINT_COUNT or is_near_plane.mean() < _MIN_SUPPORT_FRACTION:
        return points[:0], points
    support_points[:, 2] = support_z_m
    return support_points, points[~is_support]


@functools.lru_cache(maxsize=16)
def build_static_obstacles(
    robot: RobotModel, shapes: tuple[DrawnShape, ...], include_table: bool
) -> StaticObstacles | None:
    """Build the SDFs of the keep-out boxes, `shapes` and the table, or return None if there are none."""
    cell = robot.cell
    sdfs = [build_box_sdf(box.min_m, box.max_m) for box in cell.keep_out] + [
        build_shape_sdf(drawn_shape) for drawn_shape in shapes
    ]
    labels = [(RefusalCode.KEEP_OUT, f"the keep-out box {box.name!r}") for box in cell.keep_out]
    labels += [(RefusalCode.COLLISION, f"the drawn shape {shape.name!r}") for shape in shapes]
    if include_table:
        sdfs.append(
            build_box_sdf(
                (-_TABLE_EXTENT_M, -_TABLE_EXTENT_M, -_TABLE_EXTENT_M),
                (_TABLE_EXTENT_M, _TABLE_EXTENT_M, cell.table_z_m),
            )
        )
        labels.append((RefusalCode.TABLE, TABLE_OBSTACLE_NAME))
    return StaticObstacles(concatenate_sdfs(sdfs), tuple(labels)) if sdfs else None

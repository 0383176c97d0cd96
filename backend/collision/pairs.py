"""Build the collision pairs of the robot's parts, with their margins."""

import functools
from collections.abc import Iterator

from backend.collision.attached_pairs import build_attached_object_groups, build_attached_point_cloud_group
from backend.collision.margins import (
    BASE_MARGIN_M,
    STATIC_OBSTACLE_MARGIN_M,
    CollisionMargins,
)
from backend.collision.object_geometry import AttachedGeometry
from backend.collision.obstacles import ObstacleSet, StaticObstacles
from backend.collision.pair_group import (
    SCENE_OBSTACLE_NAME,
    TARGET_OBSTACLE_NAME,
    WORLD_LINK,
    CollisionPair,
    CollisionPairGroup,
    pack_pair_group,
)
from backend.collision.resting_arms import ArmObstacles
from backend.collision.robot_model import RobotCollisionModel
from backend.collision.self_collision import build_self_collision_pair, get_self_collision_links
from backend.collision.sphere_tree import SphereTree
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array

_ATTACHED_EDGE_ERROR_M = 0.004  # the distance field of a large object rounds its edges off


def build_pair_groups(
    collision_model: RobotCollisionModel,
    obstacles: ObstacleSet,
    attached_geometry: AttachedGeometry | None,
    margins: CollisionMargins,
    first_link: int,
) -> tuple[CollisionPairGroup, ...]:
    """Build the non-empty pair groups for links from `first_link` on; the hand's index omits the arm."""
    scene_pairs = [
        pair
        for root in obstacles.scene_tree.roots
        for pair in _iter_point_cloud_pairs(
            collision_model,
            root,
            (
                margins.arm,
                margins.hand,
                margins.finger_plateau if root == obstacles.plateau_root else margins.finger,
            ),
            first_link,
            SCENE_OBSTACLE_NAME,
            counts_as_clearance=True,
        )
    ]
    groups = [pack_pair_group(collision_model.sdfs, obstacles.scene_tree, scene_pairs)]
    if obstacles.target_tree is not None:
        target_margins_m = margins.arm, margins.hand_target, margins.finger_target
        groups.append(
            build_point_cloud_group(
                collision_model, obstacles.target_tree, target_margins_m, first_link, TARGET_OBSTACLE_NAME
            )
        )
    if obstacles.static_obstacles is not None:
        groups.insert(
            0,
            _build_static_obstacle_group(
                collision_model, obstacles.static_obstacles, margins.finger_table, first_link
            ),
        )
    if obstacles.arm_obstacles is not None:
        groups += _build_other_arm_groups(
            collision_model, obstacles.arm_obstacles, attached_geometry, margins, first_link
        )
    if first_link < collision_model.hand_link_index:
        groups.append(_build_self_collision_group(collision_model))
    if attached_geometry is not None:
        groups += build_attached_object_groups(
            collision_model, obstacles, attached_geometry, margins, first_link
        )
    return tuple(group for group in groups if group.pairs)


def build_base_group(collision_model: RobotCollisionModel, sphere_tree: SphereTree) -> CollisionPairGroup:
    """Pair the base with the measured points in `sphere_tree`."""
    base_pairs = [
        CollisionPair(
            part_index,
            WORLD_LINK,
            root,
            WORLD_LINK,
            BASE_MARGIN_M,
            collision_model.compute_world_motion_weights(WORLD_LINK, 0.0),
            RefusalCode.COLLISION,
            part.name,
            SCENE_OBSTACLE_NAME,
        )
        for part_index, part in enumerate(collision_model.parts)
        if part.link_index == WORLD_LINK
        for root in sphere_tree.roots
    ]
    return pack_pair_group(collision_model.sdfs, sphere_tree, base_pairs)


def build_target_clearance_groups(
    collision_model: RobotCollisionModel, target_tree: SphereTree, attached_geometry: AttachedGeometry | None
) -> tuple[CollisionPairGroup, ...]:
    """Build groups that measure the distance to the target in any contact mode. A violation means contact."""
    groups = [
        build_point_cloud_group(
            collision_model, target_tree, (0.0, 0.0, 0.0), 1, TARGET_OBSTACLE_NAME, counts_as_clearance=True
        )
    ]
    if attached_geometry is not None:
        root_margins_m = dict.fromkeys(target_tree.roots, 0.0)
        groups.append(
            build_attached_point_cloud_group(
                collision_model, attached_geometry, target_tree, root_margins_m, TARGET_OBSTACLE_NAME, True
            )
        )
    return tuple(group for group in groups if group.pairs)


def build_point_cloud_group(
    collision_model: RobotCollisionModel,
    sphere_tree: SphereTree,
    margins_m: tuple[float, float, float],
    first_link: int,
    obstacle_name: str,
    *,
    counts_as_clearance: bool = False,
) -> CollisionPairGroup:
    """Pair the links from `first_link` on with `sphere_tree`, at the `margins_m` of arm, hand and fingers."""
    pairs = [
        pair
        for root in sphere_tree.roots
        for pair in _iter_point_cloud_pairs(
            collision_model,
            root,
            margins_m,
            first_link,
            obstacle_name,
            counts_as_clearance=counts_as_clearance,
        )
    ]
    return pack_pair_group(collision_model.sdfs, sphere_tree, pairs)


def _build_other_arm_groups(
    collision_model: RobotCollisionModel,
    arm_obstacles: ArmObstacles,
    attached_geometry: AttachedGeometry | None,
    margins: CollisionMargins,
    first_link: int,
) -> list[CollisionPairGroup]:
    """Pair the robot, and then its attached object, with the resting arms. A shared object is a target."""
    sphere_tree = arm_obstacles.sphere_tree
    robot_pairs: list[CollisionPair] = []
    attached_pairs: list[CollisionPair] = []
    for root, kind, display_name in arm_obstacles.bodies:
        if kind != "shared_object":
            pairs = _iter_point_cloud_pairs(
                collision_model,
                root,
                (margins.other_arm,) * 3,
                first_link,
                display_name,
                counts_as_clearance=True,
            )
            robot_pairs += (pair._replace(refusal_code=RefusalCode.OTHER_ARM) for pair in pairs)
        elif attached_geometry is None:
            target_margins_m = margins.arm, margins.hand_target, margins.finger_target
            robot_pairs += _iter_point_cloud_pairs(
                collision_model, root, target_margins_m, first_link, display_name, counts_as_clearance=False
            )
        if kind == "arm" and attached_geometry is not None:
            margins_m = {root: margins.other_arm + _ATTACHED_EDGE_ERROR_M}
            group = build_attached_point_cloud_group(
                collision_model, attached_geometry, sphere_tree, margins_m, display_name, True
            )
            attached_pairs += (pair._replace(refusal_code=RefusalCode.OTHER_ARM) for pair in group.pairs)
    groups = [pack_pair_group(collision_model.sdfs, sphere_tree, robot_pairs)]
    if attached_geometry is not None:
        groups.append(pack_pair_group(attached_geometry.solid.sdf, sphere_tree, attached_pairs))
    return groups


@functools.lru_cache(maxsize=16)
def _get_moving_parts(
    collision_model: RobotCollisionModel, first_link: int
) -> tuple[tuple[int, int, str, Array], ...]:
    """Return parts from the fingertips to the base, since testing the nearest first prunes more."""
    return tuple(
        (
            index,
            part.link_index,
            part.name,
            collision_model.compute_world_motion_weights(part.link_index, collision_model.radii_m[index]),
        )
        for index, part in reversed(list(enumerate(collision_model.parts)))
        if part.link_index >= first_link
    )


def _iter_point_cloud_pairs(
    collision_model: RobotCollisionModel,
    root: int,
    margins_m: tuple[float, float, float],
    first_link: int,
    obstacle_name: str,
    *,
    counts_as_clearance: bool,
) -> Iterator[CollisionPair]:
    arm_margin_m, hand_margin_m, finger_margin_m = margins_m
    for part_index, link, part_name, motion_weights in _get_moving_parts(collision_model, first_link):
        if link < collision_model.hand_link_index:
            margin_m = arm_margin_m
        else:
            margin_m = finger_margin_m if collision_model.robot.is_finger_link(link) else hand_margin_m
        yield CollisionPair(
            part_index,
            link,
            root,
            WORLD_LINK,
            margin_m,
            motion_weights,
            RefusalCode.COLLISION,
            part_name,
            obstacle_name,
            counts_as_clearance,
        )


@functools.lru_cache(maxsize=32)
def _build_static_obstacle_group(
    collision_model: RobotCollisionModel,
    static_obstacles: StaticObstacles,
    finger_table_m: float,
    first_link: int,
) -> CollisionPairGroup:
    # Then link 1 keeps its height, which may be that of the table.
    is_first_axis_vertical = abs(collision_model.kinematic_chain[0, 2, 2]) > 0.9999
    pairs = []
    for part_index, link, part_name, motion_weights in _get_moving_parts(collision_model, first_link):
        for sdf_index, (refusal_code, obstacle_name) in enumerate(static_obstacles.labels):
            if refusal_code == RefusalCode.TABLE and link == 1 and is_first_axis_vertical:
                continue
            margin_m = (
                finger_table_m
                if refusal_code == RefusalCode.TABLE and collision_model.robot.is_finger_link(link)
                else STATIC_OBSTACLE_MARGIN_M
            )
            root = collision_model.sphere_tree.roots[part_index]
            pairs.append(
                CollisionPair(
                    sdf_index,
                    WORLD_LINK,
                    root,
                    link,
                    margin_m,
                    motion_weights,
                    refusal_code,
                    part_name,
                    obstacle_name,
                    True,
                )
            )
    return pack_pair_group(static_obstacles.sdfs, collision_model.sphere_tree, pairs)


@functools.lru_cache(maxsize=4)
def _build_self_collision_group(collision_model: RobotCollisionModel) -> CollisionPairGroup:
    other_links = get_self_collision_links(collision_model)
    pairs = [
        build_self_collision_pair(collision_model, part_index, other_link)
        for part_index, link, _, _ in _get_moving_parts(collision_model, 1)
        for other_link in other_links[min(link, collision_model.hand_link_index)]
    ]
    return pack_pair_group(collision_model.sdfs, collision_model.sphere_tree, pairs)

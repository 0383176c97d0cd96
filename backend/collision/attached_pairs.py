"""Build the collision pairs of the attached object."""

from backend.collision.margins import (
    SELF_COLLISION_MARGIN_M,
    STATIC_OBSTACLE_MARGIN_M,
    CollisionMargins,
)
from backend.collision.object_geometry import AttachedGeometry
from backend.collision.obstacles import ObstacleSet
from backend.collision.pair_group import (
    SCENE_OBSTACLE_NAME,
    TARGET_OBSTACLE_NAME,
    WORLD_LINK,
    CollisionPair,
    CollisionPairGroup,
    pack_pair_group,
)
from backend.collision.robot_model import RobotCollisionModel
from backend.collision.self_collision import get_self_collision_links
from backend.collision.sphere_tree import SphereTree
from backend.collision.sweep import MIN_START_DISTANCE_M
from backend.common.refusal_codes import RefusalCode

ATTACHED_PART_NAME = "held object"


def build_attached_point_cloud_group(
    collision_model: RobotCollisionModel,
    attached_geometry: AttachedGeometry,
    sphere_tree: SphereTree,
    root_margins_m: dict[int, float],
    obstacle_name: str = SCENE_OBSTACLE_NAME,
    counts_as_clearance: bool = False,
) -> CollisionPairGroup:
    """Pair the attached object with each root of `sphere_tree` in `root_margins_m`, at that root's margin."""
    motion_weights = collision_model.compute_world_motion_weights(
        collision_model.hand_link_index, attached_geometry.radius_m
    )
    pairs = [
        CollisionPair(
            0,
            collision_model.attached_link_index,
            root,
            WORLD_LINK,
            margin_m,
            motion_weights,
            RefusalCode.COLLISION,
            ATTACHED_PART_NAME,
            obstacle_name,
            counts_as_clearance,
            is_attached_object=True,
        )
        for root, margin_m in root_margins_m.items()
    ]
    return pack_pair_group(attached_geometry.solid.sdf, sphere_tree, pairs)


def build_attached_object_groups(
    collision_model: RobotCollisionModel,
    obstacles: ObstacleSet,
    attached_geometry: AttachedGeometry,
    margins: CollisionMargins,
    first_link: int,
) -> list[CollisionPairGroup]:
    """Pair the attached object with the obstacles, and with the arm if `first_link` is one of its links."""
    motion_weights = collision_model.compute_world_motion_weights(
        collision_model.hand_link_index, attached_geometry.radius_m
    )
    attached_tree = attached_geometry.solid.sphere_tree
    scene_margins_m = {
        root: min(margins.attached, margins.attached_table)
        if root == obstacles.plateau_root
        else margins.attached
        for root in obstacles.scene_tree.roots
    }
    groups = [
        build_attached_point_cloud_group(
            collision_model,
            attached_geometry,
            obstacles.scene_tree,
            scene_margins_m,
            SCENE_OBSTACLE_NAME,
            margins.attached > MIN_START_DISTANCE_M,
        )
    ]
    if obstacles.target_tree is not None:
        target_margins_m = dict.fromkeys(obstacles.target_tree.roots, margins.attached_target)
        groups.append(
            build_attached_point_cloud_group(
                collision_model,
                attached_geometry,
                obstacles.target_tree,
                target_margins_m,
                TARGET_OBSTACLE_NAME,
                False,
            )
        )
    if obstacles.static_obstacles is not None:
        pairs = []
        for sdf_index, (refusal_code, obstacle_name) in enumerate(obstacles.static_obstacles.labels):
            margin_m = {
                RefusalCode.TABLE: margins.attached_table,
                RefusalCode.KEEP_OUT: STATIC_OBSTACLE_MARGIN_M,
            }.get(refusal_code, margins.attached)
            # Where the object may enter its destination, it may also be lowered onto the table.
            may_touch_table = refusal_code == RefusalCode.TABLE and margins.attached_target < margins.attached
            pairs.append(
                CollisionPair(
                    sdf_index,
                    WORLD_LINK,
                    attached_tree.roots[0],
                    collision_model.attached_link_index,
                    margin_m,
                    motion_weights,
                    refusal_code,
                    ATTACHED_PART_NAME,
                    obstacle_name,
                    margin_m > MIN_START_DISTANCE_M and not may_touch_table,
                    is_attached_object=True,
                )
            )
        groups.append(pack_pair_group(obstacles.static_obstacles.sdfs, attached_tree, pairs))
    if first_link < collision_model.hand_link_index:
        pairs = []
        for link in get_self_collision_links(collision_model)[-1]:
            motion_weights = collision_model.compute_relative_motion_weights(
                link, collision_model.hand_link_index, attached_geometry.radius_m
            )
            obstacle_name = collision_model.parts[link].name
            pairs.append(
                CollisionPair(
                    link,
                    link,
                    attached_tree.roots[0],
                    collision_model.attached_link_index,
                    SELF_COLLISION_MARGIN_M,
                    motion_weights,
                    RefusalCode.SELF_COLLISION,
                    ATTACHED_PART_NAME,
                    obstacle_name,
                    is_attached_object=True,
                )
            )
        groups.append(pack_pair_group(collision_model.sdfs, attached_tree, pairs))
    return groups

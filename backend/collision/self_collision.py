"""Computes which links of a robot need a self-collision check."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from backend.collision.margins import SELF_COLLISION_MARGIN_M
from backend.collision.pair_group import CollisionPair, pack_pair_group
from backend.collision.robot_model import RobotCollisionModel
from backend.common.array_cache import load_or_compute_arrays
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.robot.model import RobotModel

_CACHE_VERSION = 1
# Samples for each number of joints between two links. Links that are farther apart are always checked.
_SAMPLE_COUNTS = {1: 32, 2: 200, 3: 400, 4: 800}
_RANGE_EXTENSION = 0.1  # of a joint's range; the nearest approach is often at a limit
_REFINED_SAMPLE_COUNT = 4
_REFINEMENT_SPREADS_RAD = (0.3, 0.15, 0.08, 0.04)
_REFINEMENT_SAMPLE_COUNT = 12
_OVERLAP_SAMPLE_COUNT = 32
_MAX_OVERLAP_FRACTION = 0.75  # links that are within the margin more often share a housing
# A pair that stays farther apart is omitted. The housings of near links pass each other closely by design.
_NEAR_LINK_DISTANCE_M = 0.001
_FAR_LINK_DISTANCE_M = 0.01
_MAX_DISTANCE_M = 0.1


@functools.lru_cache(maxsize=4)
def get_self_collision_links(collision_model: RobotCollisionModel) -> tuple[tuple[int, ...], ...]:
    """Return, for each arm link and then for the whole gripper, the earlier links that it can hit.

    Adjacent links are omitted, because their joint's limits keep them apart.
    """
    robot = collision_model.robot
    if not robot.cell.base.is_identity:  # the result does not depend on the base pose, and is slow to compute
        unmounted_robot = RobotModel(
            robot.cell.remove_base_pose(), robot.model, arm=robot.unmounted_arm, gripper=robot.gripper
        )
        return get_self_collision_links(RobotCollisionModel(unmounted_robot))
    arm = robot.arm
    hand_link = collision_model.hand_link_index

    def compute_pair_mask() -> dict[str, Array]:
        can_collide = np.zeros((hand_link, hand_link), bool)
        for link, other_link in zip(*np.tril_indices(hand_link, -2), strict=True):
            can_collide[link, other_link] = _can_collide(collision_model, [int(link)], int(other_link))
        return {"can_collide": can_collide}

    arrays = load_or_compute_arrays("self_collision", _CACHE_VERSION, arm.digest.encode(), compute_pair_mask)
    arm_links = [np.flatnonzero(row).tolist() for row in arrays["can_collide"]]
    # An attached object reaches farther than the gripper, and uses the same links.
    gripper_parts = range(hand_link, len(collision_model.parts))
    wrist_link = hand_link - 3
    gripper_links = [*range(wrist_link)]
    if not _is_overlapping(
        _create_distance_function(collision_model, gripper_parts, wrist_link), collision_model
    ):
        gripper_links.append(wrist_link)
    if _can_collide(collision_model, gripper_parts, wrist_link + 1):
        gripper_links.append(wrist_link + 1)
    return tuple(
        tuple(other for other in other_links if (other, link) not in arm.disabled_collision_pairs)
        for link, other_links in enumerate([*arm_links, gripper_links])
    )


def build_self_collision_pair(
    collision_model: RobotCollisionModel, part_index: int, other_link: int
) -> CollisionPair:
    """Pair a part with the earlier arm link `other_link`."""
    part = collision_model.parts[part_index]
    return CollisionPair(
        other_link,
        other_link,
        collision_model.sphere_tree.roots[part_index],
        part.link_index,
        SELF_COLLISION_MARGIN_M,
        collision_model.compute_relative_motion_weights(
            other_link, part.link_index, collision_model.radii_m[part_index]
        ),
        RefusalCode.SELF_COLLISION,
        part.name,
        collision_model.parts[other_link].name,
    )


def _can_collide(collision_model: RobotCollisionModel, part_indices: Sequence[int], other_link: int) -> bool:
    """Search the joint limits for a contact of the parts, which share their last joint, with `other_link`."""
    joint_count = min(part_indices[0], collision_model.robot.arm.joint_count) - other_link
    if joint_count not in _SAMPLE_COUNTS:
        return True
    measure_distances = _create_distance_function(collision_model, part_indices, other_link)
    if _is_overlapping(measure_distances, collision_model):
        return False
    lower, upper = collision_model.joint_limits
    rng = np.random.default_rng(0)
    fractions = rng.uniform(
        -_RANGE_EXTENSION, 1 + _RANGE_EXTENSION, (_SAMPLE_COUNTS[joint_count], len(lower))
    )
    joints = lower + (upper - lower) * fractions.clip(0, 1)
    distances_m = measure_distances(joints)
    min_distance_m = _NEAR_LINK_DISTANCE_M if joint_count <= 2 else _FAR_LINK_DISTANCE_M
    for spread_rad in _REFINEMENT_SPREADS_RAD if joint_count > 1 else ():
        if distances_m.min() < min_distance_m:
            break
        best_joints = joints[distances_m.argsort()[:_REFINED_SAMPLE_COUNT]]
        joints = rng.normal(best_joints.repeat(_REFINEMENT_SAMPLE_COUNT, axis=0), spread_rad).clip(
            lower, upper
        )
        joints[::_REFINEMENT_SAMPLE_COUNT] = best_joints
        distances_m = measure_distances(joints)
    return bool(distances_m.min() < min_distance_m)


def _is_overlapping(
    measure_distances: Callable[[Array], Array], collision_model: RobotCollisionModel
) -> bool:
    lower, upper = collision_model.joint_limits
    joints = np.random.default_rng(0).uniform(lower, upper, (_OVERLAP_SAMPLE_COUNT, len(lower)))
    return bool((measure_distances(joints) < SELF_COLLISION_MARGIN_M).mean() > _MAX_OVERLAP_FRACTION)


def _create_distance_function(
    collision_model: RobotCollisionModel, part_indices: Sequence[int], other_link: int
) -> Callable[[Array], Array]:
    """Return a function from (N, J) configurations to the (N,) distances of the parts from `other_link`."""
    pairs = [
        build_self_collision_pair(collision_model, index, other_link)._replace(
            margin_m=0.0, counts_as_clearance=True
        )
        for index in part_indices
    ]
    group = pack_pair_group(collision_model.sdfs, collision_model.sphere_tree, pairs)

    def measure_distance(q: Array) -> float:
        kinematics = collision_model.compute_kinematics(q[None], collision_model.robot.gripper.max_width_m)
        touching_pair_index, _, distance_m = group.check_path(kinematics, False, clearance_m=_MAX_DISTANCE_M)
        return 0.0 if touching_pair_index >= 0 else distance_m

    return lambda joints: np.array([measure_distance(q) for q in joints])

"""The arrays that the search kernels read: collision pairs with their approximations, and constraints."""

import functools
from typing import NamedTuple

import numpy as np

from backend.collision.checker import CollisionChecker
from backend.collision.cloud_sdf import build_cloud_sdf
from backend.collision.distance import STACK_SIZE
from backend.collision.object_geometry import AttachedGeometry, CollisionSolid
from backend.collision.pair_group import WORLD_LINK
from backend.collision.robot_model import RobotCollisionModel
from backend.collision.sdf import SdfSet
from backend.collision.sphere_cover import fit_sphere_cover
from backend.collision.sphere_tree import SphereTree
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import MAX_CLEARANCE_M
from backend.planning.search.batch_kinematics import BATCH_STRIDE
from backend.planning.upright import UprightConstraint

# Tuples are padded to these lengths, since numba compiles a kernel again for each other length.
_SDF_SET_COUNT = 8
_TREE_COUNT = 5

_SELF_CLEARANCE_M = 0.004  # beyond the margin; links are close to each other in many useful configurations
_SELF_ACCEPT_M = 0.005
_SELF_ERROR_M = 0.012
_WORKSPACE_INSET_M = 0.002  # covers the motion between samples
_JOINT_LIMIT_INSET_RAD = 0.03

_INDEX_FIELDS = (
    # The approximation: the spheres of `link`, starting with the bounding one, in an SDF on `sdf_link`.
    *("sdf_set", "sdf_index", "sdf_link", "first_sphere", "last_sphere", "link"),
    # The pair of the exact checker.
    *("exact_sdf_set", "exact_sdf_index", "exact_sdf_link", "tree", "tree_root", "tree_link"),
)
PAIR_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in _INDEX_FIELDS),
        ("is_self_collision", np.int64),
        ("margin_m", float),
        ("accept_m", float),  # an approximate distance from here on is accepted
        ("error_m", float),  # how far the approximate distance may be below the exact one
        ("reject_m", float),  # away from the endpoints, the distance that must at least be possible
        ("clearance_m", float),  # away from the endpoints, what an exact query must confirm
        ("step_m", float),  # bound on the relative motion between two samples of the current batch
        ("uncertain_samples", np.int64),  # bit mask of those that need exact queries
    ]
)


class ClearancePolicy(NamedTuple):
    """How far beyond each margin a search stays from obstacles, in meters."""

    accept_m: float  # approximate clearance that needs no exact query
    error_m: float  # assumed underestimate of an approximate clearance
    reject_m: float  # a sample is rejected if its approximate clearance plus `error_m` is below this
    clearance_m: float  # required of the remaining samples, by exact queries


class SearchGeometry(NamedTuple):
    """The part of a search space that depends only on the collision checker."""

    sdf_rows: tuple[Array, ...]
    sdf_values: tuple[Array, ...]
    tree_spheres: tuple[Array, ...]
    tree_children: tuple[Array, ...]
    cover_spheres: Array  # (K, 5) float32 trees of `fit_sphere_cover`, in link frames
    motion_weights: Array  # (P, C)


class SearchSpace(NamedTuple):
    """Constraints and buffers of one search, which the kernels modify. Not thread-safe."""

    geometry: SearchGeometry
    pairs: Array  # (P,) of `PAIR_DTYPE`
    pair_order: Array  # (P,) the most recent violation first
    chain: Array  # (F - 1, 4, 4) float32: joints, hand, both fingers, attached object and TCP
    joint_limits: Array  # (2, J)
    workspace: Array  # (2, 3) with an inset, which `anchor_endpoint` reduces to include each goal
    upright: Array  # (4,) a unit axis of the hand, and the minimum of its vertical component
    # (P, E, 4) for each pair and endpoint: the position of the part, and the distance required there
    endpoint_anchors: Array
    curve: Array  # (3, J) the input of `is_curve_valid`
    frames: Array  # flat, as in batch_kinematics.py
    sample_frames: Array  # (BATCH_STRIDE, F, 3, 4) view of `frames`
    step_travel: Array  # (C,)
    T: Array  # (3, 4)
    node_stack: Array
    bound_stack: Array
    step_rad: float  # between samples


def create_search_space(
    checker: CollisionChecker,
    width_m: float,
    endpoint_count: int,
    policy: ClearancePolicy,
    step_rad: float,
    include_self_collision: bool,
    upright: UprightConstraint | None,
) -> SearchSpace:
    """Create the space of a search between `endpoint_count` configurations: the start and the goals."""
    collision_model = checker.collision_model
    robot = collision_model.robot
    geometry = _get_search_geometry(checker, include_self_collision)[0]
    pairs = _apply_policy(checker, policy, include_self_collision).copy()
    chain, frames, joint_limits, workspace = _build_kinematic_arrays(
        collision_model, checker.attached_geometry, width_m
    )
    frames = frames.copy()
    return SearchSpace(
        geometry,
        pairs,
        np.arange(len(pairs)),
        chain,
        joint_limits,
        workspace.copy(),
        np.array([0.0, 0, 1, -2] if upright is None else [*upright.hand_axis, upright.search_cosine]),
        np.empty((len(pairs), endpoint_count, 4), np.float32),
        np.zeros((3, robot.arm.joint_count)),
        frames.reshape(-1),
        frames.transpose(3, 0, 1, 2),
        np.zeros(geometry.motion_weights.shape[1]),
        np.empty((3, 4)),
        np.empty(STACK_SIZE, np.int64),
        np.empty(STACK_SIZE),
        step_rad,
    )


def prepare_search(checker: CollisionChecker, policy: ClearancePolicy) -> None:
    """Build the distance fields and the pairs of `checker` now, rather than in its first search."""
    _apply_policy(checker, policy, False)


@functools.lru_cache(maxsize=8)
def _build_kinematic_arrays(
    collision_model: RobotCollisionModel, attached_geometry: AttachedGeometry | None, width_m: float
) -> tuple[Array, Array, Array, Array]:
    """Return the `chain`, the initial `frames`, the `joint_limits` and the `workspace` of a search space."""
    robot = collision_model.robot
    transforms = [
        *collision_model.kinematic_chain[:-1],
        *robot.gripper.compute_link_poses(width_m)[1:],
        np.eye(4) if attached_geometry is None else attached_geometry.T_hand_solid,
        robot.T_hand_tcp,
    ]
    frames = np.zeros((len(transforms) + 1, 3, 4, BATCH_STRIDE), np.float32)
    frames[0, :, :3] = np.eye(3)[:, :, None]
    inward = np.array([[1], [-1]])
    joint_limits = collision_model.joint_limits + inward * _JOINT_LIMIT_INSET_RAD
    return (
        np.array(transforms, np.float32),
        frames,
        joint_limits,
        collision_model.workspace + inward * _WORKSPACE_INSET_M,
    )


@functools.lru_cache(maxsize=16)
def _apply_policy(checker: CollisionChecker, policy: ClearancePolicy, include_self_collision: bool) -> Array:
    pairs = _get_search_geometry(checker, include_self_collision)[1].copy()
    is_self_collision = pairs["is_self_collision"] != 0
    self_clearance_m = min(policy.clearance_m, _SELF_CLEARANCE_M)
    self_policy = ClearancePolicy(_SELF_ACCEPT_M, _SELF_ERROR_M, self_clearance_m, self_clearance_m)
    cell_margin_m = checker.collision_model.robot.cell.limits.margin_m
    base_m = np.where(is_self_collision, pairs["margin_m"], np.maximum(pairs["margin_m"], cell_margin_m))
    for name, value_m, self_value_m in zip(policy._fields, policy, self_policy, strict=True):
        pairs[name] = np.where(is_self_collision, self_value_m, value_m) + (name != "error_m") * base_m
    return pairs


@functools.lru_cache(maxsize=8)
def _get_search_geometry(
    checker: CollisionChecker, include_self_collision: bool
) -> tuple[SearchGeometry, Array]:
    """Return the geometry and the pairs of the "free" contact mode, clouds first and self-collision last."""
    collision_model = checker.collision_model
    covers = list(_get_robot_covers(collision_model))
    reach_m = collision_model.max_reach_m
    if (attached_geometry := checker.attached_geometry) is not None:
        covers.append(_get_solid_cover(attached_geometry.solid))
        hand_link = collision_model.hand_link_index
        reach_m = max(reach_m, collision_model.compute_lever_arm(hand_link, attached_geometry.radius_m, 0))
    sphere_offsets = np.cumsum([0, *map(len, covers)]).tolist()
    sdf_sets: dict[SdfSet, int] = {}
    trees: dict[SphereTree, int] = {}
    rows = []
    for group in checker.get_pair_groups("free"):
        exact_sdf_set = sdf_sets.setdefault(group.sdfs, len(sdf_sets))
        tree = trees.setdefault(group.sphere_tree, len(trees))
        for pair in group.pairs:
            is_self_collision = pair.refusal_code == RefusalCode.SELF_COLLISION
            if is_self_collision and not include_self_collision:
                continue
            is_cloud_pair = pair.tree_link == WORLD_LINK
            if pair.is_attached_object:
                cover = len(covers) - 1
            else:
                cover = pair.sdf_index if is_cloud_pair else group.sphere_tree.roots.index(pair.tree_root)
            sdf = exact_sdf_set, pair.sdf_index, pair.sdf_link
            if is_cloud_pair:
                cloud_sdf = _get_cloud_sdf(collision_model, group.sphere_tree, pair.tree_root, reach_m)
                if cloud_sdf is None:
                    continue
                sdf = sdf_sets.setdefault(cloud_sdf, len(sdf_sets)), 0, WORLD_LINK
            fields = (
                *(*sdf, sphere_offsets[cover], sphere_offsets[cover + 1], pair.part_link_index),
                *(exact_sdf_set, pair.sdf_index, pair.sdf_link, tree, pair.tree_root, pair.tree_link),
                *(is_self_collision, pair.margin_m, 0, 0, 0, 0, 0, 0),
            )
            rows.append(((is_self_collision, not is_cloud_pair), fields, pair.motion_weights))
    rows.sort(key=lambda row: row[0])
    padded_sdf_sets = [*sdf_sets, *[collision_model.sdfs] * (_SDF_SET_COUNT - len(sdf_sets))]
    padded_trees = [*trees, *[collision_model.sphere_tree] * (_TREE_COUNT - len(trees))]
    geometry = SearchGeometry(
        tuple(sdf_set.rows for sdf_set in padded_sdf_sets),
        tuple(sdf_set.values for sdf_set in padded_sdf_sets),
        tuple(sphere_tree.spheres for sphere_tree in padded_trees),
        tuple(sphere_tree.children for sphere_tree in padded_trees),
        np.concatenate(covers, dtype=np.float32),
        np.array([row[2] for row in rows]),
    )
    return geometry, np.array([row[1] for row in rows], PAIR_DTYPE)


@functools.lru_cache(maxsize=8)
def _get_cloud_sdf(
    collision_model: RobotCollisionModel, sphere_tree: SphereTree, root: int, reach_m: float
) -> SdfSet | None:
    center_m = collision_model.kinematic_chain[0, :3, 3]
    range_m = reach_m + MAX_CLEARANCE_M
    return build_cloud_sdf(sphere_tree.get_points(root), center_m - range_m, center_m + range_m)


@functools.lru_cache(maxsize=4)
def _get_robot_covers(collision_model: RobotCollisionModel) -> tuple[Array, ...]:
    return tuple(
        _get_part_cover(part_sdf, part_tree) for part_sdf, part_tree in collision_model.part_geometries
    )


@functools.lru_cache(maxsize=64)
def _get_part_cover(sdf: SdfSet, sphere_tree: SphereTree) -> Array:
    return fit_sphere_cover(sdf, sphere_tree.get_points(sphere_tree.roots[0])[:, :3])


@functools.lru_cache(maxsize=8)
def _get_solid_cover(solid: CollisionSolid) -> Array:
    return fit_sphere_cover(solid.sdf, solid.surface_points_m)

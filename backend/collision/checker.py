"""Check joint-space paths for workspace violations, self-collision and collision with obstacles."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from backend.collision import refusals
from backend.collision.margins import ContactMode, compute_margins
from backend.collision.object_geometry import AttachedGeometry
from backend.collision.obstacles import ObstacleSet
from backend.collision.pair_group import CollisionPairGroup
from backend.collision.pairs import (
    build_base_group,
    build_pair_groups,
    build_target_clearance_groups,
)
from backend.collision.robot_model import RobotCollisionModel, WaypointKinematics
from backend.common.errors import Refusal
from backend.common.serialization import Array
from backend.domain.proposal import MAX_CLEARANCE_M
from backend.robot import kinematics, singularity

JOINT_STEP_RAD = 0.02

_MAX_JOINT_STEP_RAD = 0.05  # keeps link motion between waypoints linear to within 0.3 mm
_ELBOW_SWIVELS_RAD = (0.006, -0.006, 0.016, -0.016, 0.04, -0.04)
_NULL_SPACE_SWIVELS_RAD = (0.02, -0.02)
_IDENTITY = np.eye(4)


class PathViolation(NamedTuple):
    """First constraint violation along a path."""

    waypoint: float  # fractional index; the path before it is valid
    is_elbow_dependent: bool
    build_refusal: Callable[[str], Refusal]  # takes the segment name; lazy, as searches discard most
    compute_min_distance: Callable[[], float | None] = lambda: None  # in meters, over the remaining path
    part_link_index: int | None = None  # link of the colliding part; None unless this is a collision


class NearestApproach(NamedTuple):
    """Collision pair and point at which a path has its minimum clearance."""

    group: CollisionPairGroup
    indices: Array  # (3,) pair index, fractional waypoint and tree node, as `check_swept_pairs` writes them


class PathCheckResult(NamedTuple):
    """Kinematics, minimum clearance and first violation (None if valid) of a checked path."""

    path_kinematics: WaypointKinematics
    clearance_m: float  # of the robot and the attached object, to all obstacles but the target
    violation: PathViolation | None
    nearest_approach: NearestApproach | None = None
    measure_target_clearance: Callable[[WaypointKinematics], float | None] | None = None

    @property
    def nearest_obstacle(self) -> str | None:
        """Display name of the obstacle at `clearance_m`, or None if none is within `MAX_CLEARANCE_M`."""
        if self.nearest_approach is None:
            return None
        group, indices = self.nearest_approach
        pair_index, waypoint, node_index = (round(index) for index in indices.tolist())
        return refusals.format_obstacle(group, pair_index, self.path_kinematics, waypoint, node_index)

    @property
    def target_clearance_m(self) -> float | None:
        """Minimum distance to the target, 0 on contact, or None without one. Each access measures it."""
        measure_clearance = self.measure_target_clearance
        return None if measure_clearance is None else measure_clearance(self.path_kinematics)


class CollisionChecker:
    """Continuous collision checker for one robot, obstacle set and attached object."""

    def __init__(
        self,
        collision_model: RobotCollisionModel,
        obstacles: ObstacleSet,
        attached_geometry: AttachedGeometry | None,
        is_recheck: bool,
    ) -> None:
        self.collision_model = collision_model
        self.attached_geometry = attached_geometry
        self.obstacles = obstacles
        self._is_recheck = is_recheck
        self._T_hand_attached = _IDENTITY if attached_geometry is None else attached_geometry.T_hand_solid
        self._pair_groups: dict[tuple[ContactMode, int], tuple[CollisionPairGroup, ...]] = {}

    def compute_kinematics(
        self, joints: Array, width_m: float, end_width_m: float | None = None
    ) -> WaypointKinematics:
        """Compute forward kinematics for (N, J) `joints`, including the attached object's frame."""
        return self.collision_model.compute_kinematics(joints, width_m, end_width_m, self._T_hand_attached)

    def check_joint_path(
        self,
        joints: Array,
        width_m: float,
        contact_mode: ContactMode,
        end_width_m: float | None = None,
        *,
        skip_clearance: bool = False,
        allow_escape: bool = True,
    ) -> PathCheckResult:
        """Check closely spaced waypoints and the motion between them.

        `skip_clearance` omits the clearance measurement. `allow_escape` accepts a start inside a
        margin if the path leaves it.
        """
        path_kinematics = self.compute_kinematics(joints, width_m, end_width_m)
        outside_index = kinematics.find_first_outside_waypoint(
            path_kinematics.tcp_m, self.collision_model.workspace
        )
        if outside_index >= 0:
            violation = PathViolation(
                outside_index,
                False,
                functools.partial(
                    refusals.build_path_workspace_refusal,
                    self.collision_model,
                    path_kinematics,
                    outside_index,
                ),
            )
            return self._check_pair_groups(path_kinematics, contact_mode, 1, allow_escape, 0.0, violation)
        return self._check_pair_groups(
            path_kinematics,
            contact_mode,
            1,
            allow_escape,
            0.0 if skip_clearance else MAX_CLEARANCE_M,
            None,
        )

    def check_gripper_path(
        self, T_base_tcp: Array, width_m: float, contact_mode: ContactMode, end_width_m: float | None = None
    ) -> PathCheckResult:
        """Check the gripper without the arm along closely spaced (N, 4, 4) TCP poses."""
        end_width_m = width_m if end_width_m is None else end_width_m
        path_kinematics = self.collision_model.compute_gripper_kinematics(
            T_base_tcp, width_m, end_width_m, self._T_hand_attached
        )
        return self._check_pair_groups(
            path_kinematics, contact_mode, self.collision_model.hand_link_index, False, 0.0, None
        )

    def check_linear_move(
        self, q: Array, T_base_tcp: Array, width_m: float, contact_mode: ContactMode
    ) -> PathCheckResult:
        """Check a Cartesian straight-line move, retrying with elbow swivels if the arm causes a violation."""
        joints, violation = solve_linear_move(self.collision_model, q, T_base_tcp)
        default_result = self.check_joint_path(joints, width_m, contact_mode) if violation is None else None
        if default_result is not None and (
            default_result.violation is None or not default_result.violation.is_elbow_dependent
        ):
            return default_result
        for swivel_rad in _iter_swivels(self.collision_model, q):
            swiveled_joints, ik_violation = solve_linear_move(self.collision_model, q, T_base_tcp, swivel_rad)
            if ik_violation is not None:
                continue
            if self.check_joint_path(swiveled_joints, width_m, contact_mode, skip_clearance=True).violation:
                continue
            check_result = self.check_joint_path(swiveled_joints, width_m, contact_mode)
            if check_result.violation is None:
                return check_result
        if default_result is not None:
            return default_result
        reachable_result = self.check_joint_path(joints[:-1], width_m, contact_mode, skip_clearance=True)
        return (
            reachable_result if reachable_result.violation else reachable_result._replace(violation=violation)
        )

    def get_pair_groups(
        self, contact_mode: ContactMode, first_link: int = 1
    ) -> tuple[CollisionPairGroup, ...]:
        """Return the cached pair groups of `contact_mode` for the links from `first_link` on."""
        groups = self._pair_groups.get((contact_mode, first_link))
        if groups is None:
            margin_m = self.collision_model.robot.cell.limits.margin_m
            margins = compute_margins(contact_mode, margin_m, self._is_recheck)
            groups = build_pair_groups(
                self.collision_model, self.obstacles, self.attached_geometry, margins, first_link
            )
            self._pair_groups[contact_mode, first_link] = groups
        return groups

    def prepare_pairs(self, contact_mode: ContactMode) -> None:
        """Build the pairs of `contact_mode` and check the base now, rather than in the first path check."""
        self.get_pair_groups(contact_mode)
        _ = self._colliding_base_groups

    @functools.cached_property
    def _colliding_base_groups(self) -> tuple[CollisionPairGroup, ...]:
        """Groups in which the base collides. It never moves, so the others need no check along a path."""
        home_kinematics = self.compute_kinematics(self.collision_model.robot.arm.home_q[None], 0.0)
        groups = [
            build_base_group(self.collision_model, sphere_tree)
            for sphere_tree in (self.obstacles.scene_tree, self.obstacles.target_tree)
            if sphere_tree is not None and sphere_tree.roots
        ]
        return tuple(group for group in groups if group.find_violation(home_kinematics, False) is not None)

    @functools.cached_property
    def _target_clearance_groups(self) -> tuple[CollisionPairGroup, ...]:
        target_tree = self.obstacles.target_tree
        if target_tree is None:
            return ()
        return build_target_clearance_groups(self.collision_model, target_tree, self.attached_geometry)

    def _measure_target_clearance(self, path_kinematics: WaypointKinematics) -> float | None:
        if not self._target_clearance_groups:
            return None
        clearance_m = MAX_CLEARANCE_M
        for group in self._target_clearance_groups:
            touching_pair_index, _, clearance_m = group.check_path(
                path_kinematics, False, math.inf, clearance_m
            )
            if touching_pair_index >= 0:
                return 0.0
        return max(clearance_m, 0.0)

    def _check_pair_groups(
        self,
        path_kinematics: WaypointKinematics,
        contact_mode: ContactMode,
        first_link: int,
        allow_escape: bool,
        clearance_m: float,
        violation: PathViolation | None,
    ) -> PathCheckResult:
        robot = self.collision_model.robot
        measure_target_clearance = self._measure_target_clearance if clearance_m > 0 else None
        nearest_group = None
        nearest_indices = np.empty(3)
        end_waypoint = math.inf if violation is None else float(violation.waypoint)
        has_arm = first_link < robot.hand_link_index
        groups = self.get_pair_groups(contact_mode, first_link)
        for group in groups + self._colliding_base_groups if has_arm else groups:
            colliding_pair_index, end_waypoint, group_clearance_m = group.check_path(
                path_kinematics, allow_escape, end_waypoint, clearance_m, nearest_indices
            )
            if group_clearance_m < clearance_m:
                clearance_m = group_clearance_m
                nearest_group = group
            if colliding_pair_index >= 0:
                pair = group.pairs[colliding_pair_index]
                # The pose of the last arm link is fixed by the TCP pose, so no elbow swivel moves it.
                is_elbow_dependent = any(
                    0 < link < robot.arm.joint_count for link in (pair.sdf_link, pair.tree_link)
                )
                build_refusal = functools.partial(
                    refusals.build_collision_refusal,
                    robot,
                    group,
                    colliding_pair_index,
                    path_kinematics,
                    end_waypoint,
                    has_arm,
                )
                violation = PathViolation(
                    end_waypoint,
                    is_elbow_dependent,
                    build_refusal,
                    functools.partial(
                        _compute_min_distance, group, colliding_pair_index, path_kinematics, end_waypoint
                    ),
                    pair.part_link_index,
                )
        nearest_approach = None if nearest_group is None else NearestApproach(nearest_group, nearest_indices)
        return PathCheckResult(
            path_kinematics, clearance_m, violation, nearest_approach, measure_target_clearance
        )


@functools.lru_cache(maxsize=32)
def get_collision_checker(
    collision_model: RobotCollisionModel,
    obstacles: ObstacleSet,
    attached_geometry: AttachedGeometry | None,
    is_recheck: bool = False,
) -> CollisionChecker:
    """Return the cached checker for these arguments."""
    return CollisionChecker(collision_model, obstacles, attached_geometry, is_recheck)


def _compute_min_distance(
    group: CollisionPairGroup, pair_index: int, path_kinematics: WaypointKinematics, start_waypoint: float
) -> float:
    return group.find_closest_point(pair_index, path_kinematics, start_waypoint)[0]


def _iter_swivels(collision_model: RobotCollisionModel, q: Array) -> Iterator[Array]:
    """Yield (J,) joint steps whose null-space parts move the elbow along a line that starts at `q`."""
    joint_count = len(q)
    if not singularity.is_redundant(joint_count):
        return
    shoulder_direction = np.zeros(joint_count)
    shoulder_direction[[0, 2]] = -1, 1
    for swivel_rad in _ELBOW_SWIVELS_RAD:
        yield shoulder_direction * swivel_rad
    # With a nearly horizontal upper arm, that direction has little effect on the elbow.
    frames = collision_model.compute_kinematics(q[None], 0.0).link_frames[0, 1 : joint_count + 1]
    axes, origins_m = frames[..., 2], frames[..., 3]
    null_direction = np.linalg.svd(np.hstack([np.cross(origins_m, axes), axes]).T)[2][-1]
    for swivel_rad in _NULL_SPACE_SWIVELS_RAD:
        yield null_direction * swivel_rad


def solve_linear_move(
    collision_model: RobotCollisionModel, q: Array, T_base_tcp: Array, swivel_rad: Array | None = None
) -> tuple[Array, PathViolation | None]:
    """Solve IK along a straight line from `q` to `T_base_tcp`, without collision checking.

    If a violation is returned, the last waypoint is the one that failed.
    """
    joints, ik_status, joint, max_step_rad = kinematics.solve_line_ik(
        collision_model.kinematic_chain,
        collision_model.joint_limits,
        np.ascontiguousarray(q, float),
        np.ascontiguousarray(T_base_tcp, float),
        np.zeros(len(q)) if swivel_rad is None else swivel_rad,
        collision_model.joint_indices,
    )
    if not singularity.is_redundant(len(q)):
        jacobians = collision_model.compute_kinematics(joints, 0.0).jacobians
        singular_index = singularity.find_first_singular_waypoint(jacobians, singularity.MIN_SINGULAR_VALUE)
        if singular_index is not None and (
            ik_status == kinematics.REACHED or singular_index < len(joints) - 1
        ):
            joints, ik_status = joints[: singular_index + 1], kinematics.NO_IK
    build_refusal = functools.partial(
        refusals.build_ik_refusal, collision_model, joints, ik_status, joint, T_base_tcp
    )
    if ik_status != kinematics.REACHED:
        reachable_joints = interpolate_joint_path(joints[:-1], _MAX_JOINT_STEP_RAD)
        violation = PathViolation(len(reachable_joints), True, build_refusal)
        return np.concatenate([reachable_joints, joints[-1:]]), violation
    if max_step_rad > _MAX_JOINT_STEP_RAD:
        joints = interpolate_joint_path(joints, _MAX_JOINT_STEP_RAD)
    return joints, None


def interpolate_joint_path(via_points: Array, step_rad: float = JOINT_STEP_RAD) -> Array:
    """Interpolate linearly between `via_points`, keeping each, in steps of at most `step_rad`."""
    edge_lengths_rad = np.abs(np.diff(via_points, axis=0)).max(axis=1)
    step_counts = np.maximum(np.ceil(edge_lengths_rad / step_rad), 1).astype(int)
    edge_indices = np.repeat(np.arange(len(step_counts)), step_counts)
    fractions = (
        (np.arange(len(edge_indices)) - (np.cumsum(step_counts) - step_counts)[edge_indices])
        / step_counts[edge_indices]
    )[:, None]
    return np.concatenate(
        [
            via_points[edge_indices] + (via_points[edge_indices + 1] - via_points[edge_indices]) * fractions,
            via_points[-1:],
        ]
    )

"""Checks of a compliant segment: its whole allowed deviation, and the part that it moves."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from backend.collision.checker import CollisionChecker, PathCheckResult, PathViolation, get_collision_checker
from backend.collision.object_geometry import CollisionSolid
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.obstacles import ObstacleSet, build_static_obstacles
from backend.collision.refusals import build_stroke_singularity_refusal
from backend.collision.resting_arms import build_arm_obstacles
from backend.collision.robot_model import RobotCollisionModel
from backend.collision.sphere_tree import build_sphere_tree
from backend.common.serialization import Array
from backend.devices.compliance import Compliance
from backend.devices.protocols import MAX_TRACKING_ERROR_M
from backend.domain.proposal import ContactMode, PathSegment
from backend.planning.part_mount import compute_mount_mask, extract_other_points
from backend.robot.model import RobotModel
from backend.robot.singularity import NEAR_SINGULAR_VALUE, compute_min_singular_values, is_redundant

# A deviation up to these values is the tracking tolerance of any motion, which the margins cover.
UNCHECKED_DEVIATION_M = MAX_TRACKING_ERROR_M
UNCHECKED_DEVIATION_RAD = 0.05

_MAX_GRID_SPACING_M = 0.02  # a finger and its margins are wider, so no obstacle fits between two samples
_JACOBIAN_DAMPING = 1e-6


def iter_stroke_checks(
    checker: CollisionChecker,
    snapshot: ObstacleMapSnapshot,
    target_solid: CollisionSolid | None,
    segment: PathSegment,
    first_waypoint: int,
    is_recheck: bool,
) -> Iterator[PathCheckResult]:
    """Yield the checks that `segment` needs in addition to that of the robot on its nominal path."""
    stroke = segment.stroke
    assert stroke is not None
    collision_model = checker.collision_model
    joints = segment.joint_waypoints[first_waypoint:]
    if not is_redundant(joints.shape[1]):
        path_kinematics = checker.compute_kinematics(joints, segment.width_m)
        singular_values = compute_min_singular_values(path_kinematics.jacobians)
        if singular_values.min() < NEAR_SINGULAR_VALUE:
            waypoint = int(singular_values.argmin())
            build_refusal = functools.partial(build_stroke_singularity_refusal, path_kinematics, waypoint)
            yield PathCheckResult(path_kinematics, 0.0, PathViolation(waypoint, True, build_refusal))
    part_checker = None
    if checker.attached_geometry is not None:
        part_checker = build_part_checker(
            checker, snapshot, target_solid, stroke.guide is not None, is_recheck
        )
        yield part_checker.check_joint_path(joints, segment.width_m, "carrying")
    checks: list[tuple[CollisionChecker | None, ContactMode]] = [
        (checker, "compliant"),
        (part_checker, "carrying"),
    ]
    for deviated_joints in _iter_deviated_paths(collision_model, joints, stroke.compliance):
        # Only a violation is yielded, so that the card's clearance is that of the nominal path.
        for path_checker, contact_mode in checks:
            if path_checker is not None:
                check_result = path_checker.check_joint_path(
                    deviated_joints, segment.width_m, contact_mode, skip_clearance=True
                )
                if check_result.violation is not None:
                    yield check_result


def build_part_checker(
    checker: CollisionChecker,
    snapshot: ObstacleMapSnapshot,
    target_solid: CollisionSolid | None,
    is_mounted: bool,
    is_recheck: bool,
) -> CollisionChecker:
    """Return a checker of the part that is attached in `checker`, against everything but its support.

    Unlike `checker`, it keeps a separate object that stands within the bounding box of the part.
    """
    geometry = checker.attached_geometry
    assert geometry is not None
    collision_model = checker.collision_model
    obstacles = _build_part_obstacles(
        collision_model.robot, snapshot, (target_solid, geometry.solid), is_mounted
    )
    return get_collision_checker(collision_model, obstacles, geometry, is_recheck)


@functools.lru_cache(maxsize=8)
def _build_part_obstacles(
    robot: RobotModel,
    snapshot: ObstacleMapSnapshot,
    solids: tuple[CollisionSolid | None, ...],
    is_mounted: bool,
) -> ObstacleSet:
    """Return what the moved part must avoid: all but `solids`, what it slides on, and its mount."""
    points = extract_other_points(snapshot, solids)
    if is_mounted and len(points):
        points = points[~compute_mount_mask(snapshot, solids, points)]
    own_names = {solid.shape.name for solid in solids if solid and solid.shape}
    shapes = tuple(shape for shape in snapshot.shapes if shape.name not in own_names)
    arm_obstacles = build_arm_obstacles(robot, snapshot.resting_arms)
    return ObstacleSet(
        build_sphere_tree(points), None, build_static_obstacles(robot, shapes, False), None, arm_obstacles
    )


def _iter_deviated_paths(
    collision_model: RobotCollisionModel, joints: Array, compliance: Compliance
) -> Iterator[Array]:
    """Yield `joints` offset to each node of a grid over the deviation limits, starting at `joints[0]`."""
    levels = []
    for axis_index, limit in enumerate(compliance.max_deviation):
        is_linear = axis_index < 3
        if limit <= (UNCHECKED_DEVIATION_M if is_linear else UNCHECKED_DEVIATION_RAD):
            levels.append(np.zeros(1))
        else:
            interval_count = int(np.ceil(2 * limit / _MAX_GRID_SPACING_M)) if is_linear else 1
            levels.append(np.linspace(-limit, limit, interval_count + 1))
    deviations = [deviation for deviation in itertools.product(*levels) if any(deviation)]
    if not deviations:
        return
    robot = collision_model.robot
    path_kinematics = collision_model.compute_kinematics(joints, 0.0)
    joint_frames = path_kinematics.link_frames[:, 1 : robot.arm.joint_count + 1]
    joint_axes = joint_frames[..., 2]
    levers_m = path_kinematics.tcp_m[:, None] - joint_frames[..., 3]
    R_base_hand = path_kinematics.link_frames[:, robot.hand_link_index, :, :3]
    R_base_axes = R_base_hand @ robot.T_hand_tcp[:3, :3] @ compliance.axes
    J_transposed = np.concatenate([np.cross(joint_axes, levers_m) @ R_base_axes, joint_axes @ R_base_axes], 2)
    J_inverse = J_transposed @ np.linalg.inv(J_transposed.mT @ J_transposed + _JACOBIAN_DAMPING * np.eye(6))
    for deviation in deviations:
        yield np.vstack([joints[:1], joints + J_inverse @ np.array(deviation)])

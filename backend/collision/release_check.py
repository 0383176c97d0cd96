"""Check the opening fingers and the retreat against a released object and its surroundings.

The contact modes of a release let the fingers touch the destination, and do not contain the released object.
"""

import numpy as np

from backend.collision import refusals
from backend.collision.checker import CollisionChecker
from backend.collision.margins import CONTACT_ALLOWED
from backend.collision.pair_group import (
    SCENE_OBSTACLE_NAME,
    TARGET_OBSTACLE_NAME,
    CollisionPairGroup,
)
from backend.collision.pairs import build_point_cloud_group
from backend.collision.robot_model import WaypointKinematics
from backend.collision.sphere_tree import SphereTree, build_sphere_tree
from backend.common.errors import RefusedError
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, PathSegment

_RELEASED_OBJECT_NAME = "the released object"
_RELEASED_OBJECT_MARGIN_M = -0.002  # its points are measured with noise, and it shifts in the grip
_GRIP_PADDING_M = 0.002  # points this near to the closed gripper are the gripped faces
# An opening under this is within the error of the object's pose, which must not make a release impossible.
_MINIMAL_OPENING_M = 0.007
_SUPPORT_TOLERANCE_M = 0.005  # points up to this height above the object's bottom are its support
_DOWN_AXIS = np.array([0.0, 0.0, -1.0])
_NEIGHBORHOOD_M = 0.12  # around the TCP; farther out, the retreat's own margins apply


class ReleaseChecker:
    """Obstacles at one release pose. Its methods raise `RefusedError` on a violation."""

    def __init__(
        self,
        checker: CollisionChecker,
        attached_object: AttachedObject,
        segment: PathSegment,
        margin_m: float,
    ) -> None:
        """`checker` carries `attached_object`. The fingers keep `margin_m` from the surroundings.

        A contact search can stop at any waypoint of `segment`, so the release is checked at the last one.
        The retreat from there covers the others.
        """
        assert checker.attached_geometry is not None
        self._collision_model = collision_model = checker.collision_model
        self._release_q = release_q = segment.joint_waypoints[-1]
        self._grip_width_m = grip_width_m = segment.width_m
        T_base_tcp = collision_model.compute_tcp_pose(release_q)
        T_released_measured = T_base_tcp @ invert_transform(attached_object.T_base_tcp)
        solid_points = checker.attached_geometry.solid.surface_points_m
        # Not the solid's points: its inferred parts can enclose a finger that is in fact beside the object.
        measured_points = (
            solid_points[:0] if attached_object.selection is None else attached_object.selection.points
        )
        object_points = transform_points(T_released_measured, measured_points)
        link_frames = collision_model.compute_kinematics(release_q[None], grip_width_m).link_frames[0]
        is_minimal_opening = segment.final_width_m - grip_width_m < _MINIMAL_OPENING_M
        padding_m = _MINIMAL_OPENING_M if is_minimal_opening else _GRIP_PADDING_M
        object_points = object_points[~collision_model.contains_points(link_frames, object_points, padding_m)]
        groups = [
            build_point_cloud_group(
                collision_model,
                build_sphere_tree(object_points),
                (_RELEASED_OBJECT_MARGIN_M,) * 3,
                collision_model.hand_link_index - 2,  # the wrist links and the gripper
                _RELEASED_OBJECT_NAME,
            )
        ]
        T_base_solid = T_released_measured @ checker.attached_geometry.solid.T_base_solid
        # The support is the plane under the object at the goal pose, normal to the contact search.
        down_axis = _DOWN_AXIS if segment.guard is None else segment.guard.direction
        overshoot_m = (segment.tcp_positions_m[-1] - segment.tcp_positions_m[segment.goal_index]) @ down_axis
        support_depth_m = (transform_points(T_base_solid, solid_points) @ down_axis).max() - overshoot_m
        for sphere_tree, obstacle_name in (
            (checker.obstacles.target_tree, TARGET_OBSTACLE_NAME),
            (checker.obstacles.scene_tree, SCENE_OBSTACLE_NAME),
        ):
            if sphere_tree is not None:
                points = _find_nearby_points(sphere_tree, T_base_tcp[:3, 3])
                points = _remove_support_points(points, down_axis, support_depth_m)
                groups.append(
                    build_point_cloud_group(
                        collision_model,
                        build_sphere_tree(points),
                        (CONTACT_ALLOWED, CONTACT_ALLOWED, margin_m),
                        collision_model.hand_link_index + 1,
                        obstacle_name,
                    )
                )
        self._groups: list[CollisionPairGroup] = [group for group in groups if group.pairs]

    def validate_opening(self, width_m: float) -> None:
        """Check the finger motion from the grip width to `width_m`."""
        joints = np.array([self._release_q, self._release_q])
        self._validate_path(
            "release", self._collision_model.compute_kinematics(joints, self._grip_width_m, width_m)
        )

    def validate_retreat(self, segment_name: str, joints: Array, width_m: float) -> None:
        """Check the (N, J) `joints` of the empty gripper at `width_m`."""
        self._validate_path(segment_name, self._collision_model.compute_kinematics(joints, width_m))

    def _validate_path(self, segment_name: str, path_kinematics: WaypointKinematics) -> None:
        for group in self._groups:
            if violation := group.find_violation(path_kinematics, True):
                pair_index, waypoint = violation
                raise RefusedError(
                    refusals.build_collision_refusal(
                        self._collision_model.robot,
                        group,
                        pair_index,
                        path_kinematics,
                        waypoint,
                        True,
                        segment_name,
                    )
                )


def _remove_support_points(points: Array, down_axis: Array, support_depth_m: float) -> Array:
    """Return the `points` above the support, which may be slightly higher than `support_depth_m` says."""
    depths_m = points @ down_axis
    support_depths_m = depths_m[np.abs(depths_m - support_depth_m) < _SUPPORT_TOLERANCE_M]
    if len(support_depths_m):
        support_depth_m = min(support_depth_m, float(np.median(support_depths_m)))
    return points[depths_m < support_depth_m - _SUPPORT_TOLERANCE_M]


def _find_nearby_points(sphere_tree: SphereTree, center_m: Array) -> Array:
    """Return the points of `sphere_tree` within `_NEIGHBORHOOD_M` of `center_m` along each axis."""
    spheres = sphere_tree.spheres
    for axis in (1, 0, 2):
        spheres = spheres.compress(np.abs(spheres[:, axis] - float(center_m[axis])) < _NEIGHBORHOOD_M, axis=0)
    return spheres[spheres[:, 3] == 0, :3]

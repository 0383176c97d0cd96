"""Detect new obstacles in the remaining path while the arm moves."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from backend.collision import refusals
from backend.collision.depth_projection import compute_voxel_centroids
from backend.collision.margins import CollisionMargins
from backend.collision.object_geometry import AttachedGeometry
from backend.collision.obstacle_map import OBJECT_PADDING_M, extract_obstacle_points
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.obstacles import ObstacleSet
from backend.collision.pairs import build_pair_groups
from backend.collision.robot_model import WaypointKinematics, get_collision_model
from backend.collision.sphere_tree import build_sphere_tree
from backend.common.errors import Refusal
from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import AttachedObject, Proposal
from backend.domain.selection import Selection
from backend.perception.visibility import compute_clearly_free_mask
from backend.planning.collision_context import CollisionContext
from backend.planning.part_mount import compute_mount_mask
from backend.robot.model import RobotModel
from backend.supervisor.moved_part_filter import compute_moved_part_mask
from backend.supervisor.payload_filter import PayloadFilter

_SAMPLES_PER_ROW = 160
_MOTION_PADDING_M = 0.01  # extra self filter padding while the robot moves
_MATCH_DISTANCE_M = 0.015  # a point this near to a mapped point differs only by sensor noise
_MATCH_VOXEL_M = _MATCH_DISTANCE_M / np.sqrt(3)
_MISSED_EDGE_M = 0.022  # a distant camera sees past this much of a thin wall
_TARGET_PADDING_M = 0.02
_CLUSTER_VOXEL_M = 0.025
_MIN_CLUSTER_POINTS = 6  # per voxel; rejects isolated outliers
_INTRUSION_MARGIN_M = 0.02  # for points in space that was observed to be free
_ATTACHED_TOLERANCE_M = 0.005  # the measured geometry overestimates the attached object
_REVEALED_MARGIN_M = -0.002  # for points in previously unobserved space
_HIDDEN_SIDE_DISTANCE_M = 0.04  # such a point this near to a mapped point belongs to the same obstacle
_SWING_REFUSAL = Refusal(
    RefusalCode.ATTACHED_CHANGED,
    "The attached object has swung in the grasp, so the rest of the path is not checked for it.",
    "Later plans use the measured pose. Plan the motion again.",
)


class IntrusionMonitor:
    """Monitor that compares live depth with the obstacle map along the path of one proposal."""

    def __init__(
        self, robot: RobotModel, snapshot: ObstacleMapSnapshot, proposal: Proposal, target: Selection | None
    ) -> None:
        """`snapshot` must be the obstacle map against which `proposal` was last checked."""
        from scipy.spatial import cKDTree

        assert proposal.path is not None
        assert proposal.start_state is not None
        self._robot = robot
        self._collision_model = get_collision_model(robot)
        self._snapshot = snapshot
        self._segments = proposal.path.segments
        self._context = CollisionContext(
            robot, snapshot, target or proposal.path.target_placeholder, proposal.start_state.attached_object
        )
        self._T_base_release = next(
            (
                robot.compute_tcp_pose(segment.joint_waypoints[segment.goal_index])
                for segment in self._segments
                if segment.gripper_action == "release"
            ),
            None,
        )
        self._kd_tree = cKDTree(self._snapshot.points, balanced_tree=False, compact_nodes=False)
        self._T_base_start = self._collision_model.compute_tcp_pose(proposal.start_state.q)
        self._payload_filter = PayloadFilter(robot, snapshot, proposal.start_state)
        self._last_frame_times_s: dict[str, float] = {}

    def check_frames(
        self,
        frames: Iterable[RgbdFrame],
        segment_index: int,
        waypoint_index: int,
        attached_object: AttachedObject | None,
    ) -> Refusal | None:
        """Return a refusal if an unprocessed frame shows an obstacle in the remaining path, else None.

        Its code is `ATTACHED_CHANGED` if that obstacle is the attached object itself, which has swung,
        and `COLLISION` if it is a previously hidden side of a mapped obstacle.
        """
        for frame in frames:
            if frame.T_base_camera is None or self._last_frame_times_s.get(frame.camera) == frame.time_s:
                continue
            points = self._extract_new_points(frame, attached_object)
            started_segments = self._segments[: segment_index + 1]
            points = points[
                ~compute_moved_part_mask(self._context, started_segments, waypoint_index, frame, points)
            ]
            refusal = self._check_points(points, segment_index, waypoint_index)
            if refusal and attached_object:
                swung_mask = self._payload_filter.compute_swung_mask(attached_object, frame, points)
                if swung_mask.any():
                    refusal = self._check_points(points[~swung_mask], segment_index, waypoint_index)
                    # An object may pivot while it is lifted off its support. It is measured afterwards.
                    if refusal is None and self._segments[segment_index].T_base_target_grip is None:
                        refusal = _SWING_REFUSAL
            if refusal is not None:
                return refusal
            self._last_frame_times_s[frame.camera] = frame.time_s
        return None

    def _check_points(self, points: Array, segment_index: int, waypoint_index: int) -> Refusal | None:
        if not len(points):
            return None
        intrusion_mask = compute_clearly_free_mask(self._snapshot, points)
        intrusion_mask &= np.isinf(self._kd_tree.query(points, distance_upper_bound=_MISSED_EDGE_M)[0])
        revealed_mask = ~intrusion_mask
        if self._context.target_solid is not None:
            revealed_mask &= ~self._context.target_solid.bounds_contain_points(points, _TARGET_PADDING_M)
        intruding_points = _remove_isolated_points(points[intrusion_mask])
        position = segment_index, waypoint_index
        if refusal := self._check_remaining_path(intruding_points, _INTRUSION_MARGIN_M, *position):
            return refusal
        revealed_points = _remove_isolated_points(points[revealed_mask])
        refusal = self._check_remaining_path(revealed_points, _REVEALED_MARGIN_M, *position)
        if refusal is None or self._kd_tree.query(refusal.position_m)[0] > _HIDDEN_SIDE_DISTANCE_M:
            return refusal
        assert refusal.position_m is not None
        return dataclasses.replace(
            refusal,
            code=RefusalCode.COLLISION,
            cause=(
                f"A hidden side of an obstacle is at {refusals.format_position(refusal.position_m)}, "
                f"in the path of the {refusal.segment_name} segment."
            ),
            advice="Look again and make a new proposal.",
        )

    def _extract_new_points(self, frame: RgbdFrame, attached_object: AttachedObject | None) -> Array:
        objects = {arm.name: arm.state.attached_object for arm in self._snapshot.resting_arms}
        objects[self._robot.name] = attached_object
        attached_objects = {name: attached for name, attached in objects.items() if attached}
        points, errors_m, _ = extract_obstacle_points(
            self._robot, frame, attached_objects, _SAMPLES_PER_ROW, _MOTION_PADDING_M
        )
        unmatched_mask = self._compute_unmatched_mask(points)
        points = points[unmatched_mask]
        errors_m = errors_m[unmatched_mask]
        if not len(points):
            return points
        expected_mask = self._compute_expected_mask(frame, points, errors_m)
        if attached_object is not None:
            expected_mask |= self._payload_filter.compute_payload_mask(attached_object, frame, points)
        return _remove_isolated_points(points[~expected_mask])

    def _compute_unmatched_mask(self, points: Array) -> Array:
        """Return the mask of `points` with no mapped point within `_MATCH_DISTANCE_M`."""
        mapped_points = self._snapshot.points
        # Sharing a voxel proves a match, and is much cheaper to test than a distance.
        voxel_indices = compute_voxel_centroids(np.concatenate([mapped_points, points]), _MATCH_VOXEL_M)[1]
        last_mapped_index = voxel_indices[: len(mapped_points)].max(initial=-1)
        unmatched_mask = voxel_indices[len(mapped_points) :] > last_mapped_index
        unmatched_mask[unmatched_mask] = np.isinf(
            self._kd_tree.query(points[unmatched_mask], distance_upper_bound=_MATCH_DISTANCE_M, eps=0.2)[0]
        )
        return unmatched_mask

    def _compute_expected_mask(self, frame: RgbdFrame, points: Array, errors_m: Array) -> Array:
        """Return the mask of `points` on objects that the motion itself touches or moves."""
        context = self._context
        paddings_m = errors_m + _TARGET_PADDING_M
        expected_mask = np.zeros(len(points), bool)
        if (
            self._T_base_release is not None and context.attached_geometry is not None
        ):  # the object at its placement pose
            T_base_hand = self._robot.compute_gripper_poses(self._T_base_release, 0)[0]
            expected_mask |= context.attached_geometry.solid.bounds_contain_points(
                points, paddings_m, T_base_hand @ context.attached_geometry.T_hand_solid
            )
        if context.target_solid is None:
            return expected_mask
        if self._T_base_release is not None:  # not the bounding shape: a human hand may reach into a bin
            return expected_mask | context.target_solid.contains_points(points, errors_m + OBJECT_PADDING_M)
        moves_target = any(segment.moves_target for segment in self._segments)
        fractions = (0.0, 0.25, 0.5, 0.75, 1.0) if moves_target else (0.0,)
        displacement_m = (
            np.zeros(3)
            if frame.q is None
            else self._collision_model.compute_tcp_pose(frame.q)[:3, 3] - self._T_base_start[:3, 3]
        )
        for fraction in fractions:  # a pushed target moves only after the gripper contacts it
            expected_mask |= context.target_solid.bounds_contain_points(
                points,
                paddings_m,
                make_transform(displacement_m * fraction) @ context.target_solid.T_base_solid,
            )
        return expected_mask

    def _check_remaining_path(
        self, points: Array, margin_m: float, segment_index: int, waypoint_index: int
    ) -> Refusal | None:
        if not len(points):
            return None
        margins = CollisionMargins(*[margin_m] * len(CollisionMargins._fields))._replace(
            attached=margin_m - _ATTACHED_TOLERANCE_M
        )
        for segment_name, path_kinematics, attached_geometry, obstacles in self._iter_remaining_ranges(
            points, segment_index, waypoint_index
        ):
            for group in build_pair_groups(self._collision_model, obstacles, attached_geometry, margins, 1):
                if group.sphere_tree is obstacles.scene_tree:
                    colliding_pair_index, collision_waypoint, _ = group.check_path(path_kinematics, True)
                    if colliding_pair_index >= 0:
                        return _build_intrusion_refusal(
                            self._robot,
                            refusals.build_collision_refusal(
                                self._robot,
                                group,
                                colliding_pair_index,
                                path_kinematics,
                                collision_waypoint,
                                True,
                                segment_name,
                            ),
                            path_kinematics,
                            collision_waypoint,
                        )
        return None

    def _iter_remaining_ranges(
        self, points: Array, segment_index: int, waypoint_index: int
    ) -> Iterator[tuple[str, WaypointKinematics, AttachedGeometry | None, ObstacleSet]]:
        """Yield each remaining waypoint range with those of `points` that it must avoid.

        Contact searches are left out, because contact is intended there.
        """
        obstacles = ObstacleSet(build_sphere_tree(points), None, None)
        for index, segment in enumerate(self._segments[segment_index:]):
            first_waypoint = min(waypoint_index, len(segment.joint_waypoints) - 1) if index == 0 else 0
            checker = self._context.get_segment_checker(segment)
            geometry = checker.attached_geometry
            checks = [(geometry, obstacles)]
            if geometry and segment.stroke and segment.stroke.guide:  # Only the robot avoids the mount.
                solids = self._context.target_solid, geometry.solid
                other_points = points[~compute_mount_mask(self._snapshot, solids, points)]
                checks = [(None, obstacles)]
                if len(other_points):
                    checks.append((geometry, ObstacleSet(build_sphere_tree(other_points), None, None)))
            for joints, contact_mode in segment.iter_contact_ranges(first_waypoint):
                if contact_mode != "contact_search":
                    path_kinematics = checker.compute_kinematics(joints, segment.width_m)
                    yield from ((segment.name, path_kinematics, *check) for check in checks)


def _remove_isolated_points(points: Array) -> Array:
    voxel_indices = compute_voxel_centroids(points, _CLUSTER_VOXEL_M)[1]
    return points[np.bincount(voxel_indices)[voxel_indices] >= _MIN_CLUSTER_POINTS]


def _build_intrusion_refusal(
    robot: RobotModel, refusal: Refusal, path_kinematics: WaypointKinematics, waypoint: float
) -> Refusal:
    assert refusal.position_m is not None
    cause = (
        f"A new obstacle is at {refusals.format_position(refusal.position_m)}, "
        f"in the path of {refusals.format_part_phrase(robot, refusal.part_name or 'arm')} "
        f"in the {refusal.segment_name} segment."
    )
    advice = "Remove it, look again and make a new proposal."
    return dataclasses.replace(
        refusal,
        code=RefusalCode.INTRUSION,
        cause=cause,
        advice=advice,
        q=path_kinematics.joints[int(waypoint)],
    )

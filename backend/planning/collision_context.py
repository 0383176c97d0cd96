"""Obstacles and collision checkers of one motion.

Planning, rechecking and intrusion monitoring share them, and read only the fields of segments.
"""

from collections.abc import Iterator

import numpy as np

from backend.collision.checker import CollisionChecker, PathCheckResult, get_collision_checker
from backend.collision.closing_check import check_full_closure
from backend.collision.object_geometry import (
    CollisionSolid,
    attach_solid,
    build_attached_geometry,
    build_placeholder_solid,
    build_selection_solid,
)
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.obstacles import build_obstacle_set
from backend.collision.robot_model import get_collision_model
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, ContactMode, PathSegment, TargetPlaceholder
from backend.domain.selection import Selection
from backend.planning.appendages import compute_appendage_mask
from backend.planning.stroke_check import iter_stroke_checks
from backend.robot.model import RobotModel


class CollisionContext:
    """An obstacle snapshot with the target and the attached object of one motion."""

    def __init__(
        self,
        robot: RobotModel,
        snapshot: ObstacleMapSnapshot,
        target: Selection | TargetPlaceholder | None,
        attached_object: AttachedObject | None,
        *,
        include_table: bool = True,
        is_recheck: bool = False,
    ) -> None:
        """`attached_object` is the state at the start of the motion."""
        self.robot = robot
        self.collision_model = get_collision_model(robot)
        self.snapshot = snapshot
        self.attached_geometry = (
            None if attached_object is None else build_attached_geometry(robot, attached_object)
        )
        self.target_solid = _build_target_solid(target)
        self._target = target
        self._include_table = include_table
        self._is_recheck = is_recheck
        self._checkers: dict[tuple[bool, bytes | None, bool], CollisionChecker] = {}

    @property
    def initial_checker(self) -> CollisionChecker:
        """Collision checker for the gripper's contents at the start of the motion."""
        return self.get_checker(self.attached_geometry is not None)

    def get_checker(
        self, has_attached_object: bool, T_base_target_grip: Array | None = None, is_touching: bool = False
    ) -> CollisionChecker:
        """Return the checker for a segment with these values of the `PathSegment` fields.

        `is_touching` is for a guarded move that may push the target, and so also what hangs on it.
        """
        grip_key = None if T_base_target_grip is None else T_base_target_grip.tobytes()
        key = has_attached_object, grip_key, is_touching
        if key not in self._checkers:
            attached_geometry = self.attached_geometry if has_attached_object else None
            target_solid = self.target_solid
            if T_base_target_grip is not None and target_solid is not None:
                if isinstance(self._target, Selection):  # its payload is an obstacle until it is gripped
                    target_solid = build_selection_solid(self._target.with_payload)
                attached_geometry = attach_solid(self.robot, target_solid, T_base_target_grip)
            obstacles = build_obstacle_set(
                self.robot,
                self.snapshot,
                target_solid,
                None if self.attached_geometry is None else self.attached_geometry.solid,
                self._include_table,
                self._is_recheck or T_base_target_grip is not None,
                compute_appendage_mask if is_touching else None,
            )
            self._checkers[key] = get_collision_checker(
                self.collision_model, obstacles, attached_geometry, self._is_recheck
            )
        return self._checkers[key]

    def get_segment_checker(self, segment: PathSegment) -> CollisionChecker:
        """Return the checker that matches the attachment state of `segment`."""
        is_touching = segment.moves_target and segment.guard is not None
        return self.get_checker(segment.has_attached_object, segment.T_base_target_grip, is_touching)

    def iter_segment_checks(
        self, segment: PathSegment, first_waypoint: int = 0
    ) -> Iterator[tuple[str, PathCheckResult]]:
        """Yield the name and result of each check of `segment` from `first_waypoint` on."""
        checker = self.get_segment_checker(segment)
        # A retreat starts in contact, so check it in the direction of the approach.
        step = -1 if segment.retraces_previous else 1
        for joints, contact_mode in segment.iter_contact_ranges(first_waypoint):
            yield segment.name, checker.check_joint_path(joints[::step], segment.width_m, contact_mode)
        if segment.stroke is not None:
            for check_result in iter_stroke_checks(
                checker, self.snapshot, self.target_solid, segment, first_waypoint, self._is_recheck
            ):
                yield segment.name, check_result
        if segment.gripper_action is not None:
            q = segment.joint_waypoints[segment.goal_index]
            if segment.gripper_action == "grip" and not segment.has_attached_object:
                T_base_tcp = self.collision_model.compute_tcp_pose(q)
                if closure_result := check_full_closure(checker, T_base_tcp, segment.final_width_m):
                    yield "grip", closure_result
            yield (
                "open" if segment.gripper_action == "set_width" else segment.gripper_action,
                checker.check_joint_path(
                    np.array([q, q]),
                    segment.width_m,
                    _get_finger_contact_mode(segment),
                    segment.final_width_m,
                ),
            )


def _get_finger_contact_mode(segment: PathSegment) -> ContactMode:
    if segment.guard is not None:
        return "contact_search"
    if segment.contact_spans[-1].mode == "compliant":  # the target's points are stale
        return "compliant"
    return (
        "free" if segment.gripper_action == "set_width" and not segment.allows_target_contact else "gripping"
    )


def _build_target_solid(target: Selection | TargetPlaceholder | None) -> CollisionSolid | None:
    if isinstance(target, TargetPlaceholder):
        return build_placeholder_solid(target.T_base_tcp, target.width_m)
    return None if target is None else build_selection_solid(target)

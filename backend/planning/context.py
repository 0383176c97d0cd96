"""Inputs from which a motion primitive plans its segments."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.common.geometry import make_transform
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, MotionRequest, PathSegment, StartState, TargetPlaceholder
from backend.domain.selection import Selection
from backend.perception.objects.unobserved_extent import fit_body_between_fingers
from backend.planning.collision_context import CollisionContext
from backend.planning.goal_planner import GoalPlanner
from backend.planning.upright import find_container_axis
from backend.robot.model import RobotModel

_BELOW_TABLE_TOLERANCE_M = 0.02
_WIDTH_TOLERANCE_M = 0.0003
_PLACEHOLDER_FINGER_GAP_M = 0.012


class TransitHooks(NamedTuple):
    """What the search for a detour needs from the caller."""

    is_cancelled: Callable[[], bool]
    count_unobserved_waypoints: Callable[[PlanningContext, PathSegment], int]


def fit_target_to_request(
    robot: RobotModel, request: MotionRequest, target: Selection | None
) -> Selection | None:
    """Return `target` as the plan and the recheck of `request` must both model its unobserved body."""
    if target is None or request.width_m != robot.gripper.max_width_m:
        return target
    return fit_body_between_fingers(target, request.T_base_tcp, robot.gripper.max_width_m)


class PlanningContext(CollisionContext):
    """A motion request with its start state, obstacles and target."""

    def __init__(
        self,
        robot: RobotModel,
        request: MotionRequest,
        start_state: StartState | None,
        attached_object: AttachedObject | None,
        snapshot: ObstacleMapSnapshot,
        selection: Selection | None,
        approach_direction: Array,
        needs_target: bool,
        hooks: TransitHooks | None = None,
    ) -> None:
        """With no `start_state`, as on a capture, only the gripper exists. Transits need `hooks`."""
        self.hooks = hooks
        self.request = request
        self.T_base_goal = request.T_base_tcp
        self.attached_object = attached_object
        self.selection = selection = fit_target_to_request(robot, request, selection)
        self.approach_direction = approach_direction
        self.has_arm = start_state is not None
        self.start_width_m = robot.gripper.max_width_m if attached_object is None else attached_object.width_m
        self.start_q = robot.arm.home_q
        if start_state is not None:
            self.start_q, self.start_width_m = start_state.q, start_state.width_m
        self.target_placeholder = None
        if needs_target and selection is None:
            width_m = request.contact_width_m or robot.gripper.max_width_m - _PLACEHOLDER_FINGER_GAP_M
            self.target_placeholder = TargetPlaceholder(self.T_base_goal, width_m)
        # A capture's table height is only an estimate: omit the table if the target lies below it.
        lowest_z_m = self.T_base_goal[2, 3] if selection is None else selection.measurements.support_z_m
        include_table = self.has_arm or lowest_z_m > robot.cell.table_z_m - _BELOW_TABLE_TOLERANCE_M
        super().__init__(
            robot,
            snapshot,
            selection or self.target_placeholder,
            attached_object,
            include_table=include_table,
        )

    @functools.cached_property
    def T_base_start(self) -> Array:
        """TCP pose at the start of the motion."""
        return self.collision_model.compute_tcp_pose(self.start_q)

    @functools.cached_property
    def travel_width_m(self) -> float:
        """Gripper width on the way to the goal pose."""
        requested_width_m = self.request.width_m
        if requested_width_m is None or self.attached_object is not None:
            return self.start_width_m
        is_unchanged = abs(requested_width_m - self.start_width_m) < _WIDTH_TOLERANCE_M
        return self.start_width_m if is_unchanged else requested_width_m

    @functools.cached_property
    def goal_planner(self) -> GoalPlanner:
        """Planner of transits from the start configuration."""
        assert self.hooks is not None
        is_poured = self.request.rotation is not None  # No other rotation carries an object to its start.
        container_axis = find_container_axis(self.robot, self.attached_object, is_poured)
        return GoalPlanner(
            self,
            self.start_q,
            self.travel_width_m,
            container_axis,
            self.hooks.is_cancelled,
            functools.partial(self.hooks.count_unobserved_waypoints, self),
        )

    @functools.cached_property
    def grip_width_m(self) -> float:
        """Gripper width at which the fingers are expected to contact the target."""
        if self.request.contact_width_m is not None:
            return min(self.request.contact_width_m, self.robot.gripper.max_width_m)
        enclosed_coordinates_m = self.compute_enclosed_coordinates()
        return float(np.ptp(enclosed_coordinates_m)) if len(enclosed_coordinates_m) else 0.0

    def replace_attached_object(self, attached_object: AttachedObject) -> PlanningContext:
        """Return the context of the part of this motion in which the gripper holds `attached_object`."""
        return PlanningContext(
            self.robot,
            self.request,
            StartState(self.start_q, attached_object.width_m, attached_object) if self.has_arm else None,
            attached_object,
            self.snapshot,
            self.selection,
            self.approach_direction,
            self.target_placeholder is not None,
            self.hooks,
        )

    def compute_offset_pose(self, distance_m: float) -> Array:
        """Return the goal pose translated by `distance_m` along `approach_direction`."""
        return make_transform(
            self.T_base_goal[:3, 3] + self.approach_direction * distance_m, self.T_base_goal[:3, :3]
        )

    def compute_offset_poses(self, *distances_m: float) -> Array:
        """Return the (N, 4, 4) results of `compute_offset_pose`."""
        return np.array([self.compute_offset_pose(distance_m) for distance_m in distances_m])

    def compute_enclosed_coordinates(self) -> Array:
        """Return the closing-axis coordinates in meters of the target points that the pads sweep."""
        points = self.snapshot.points
        if self.selection is not None and self.target_solid is not None:
            points = self.target_solid.surface_points_m
        robot = self.robot
        local_points = (points - self.T_base_goal[:3, 3]) @ self.T_base_goal[:3, :3]
        half_extent_m = np.array(
            [robot.end_effector.finger_width_m / 2, robot.gripper.max_width_m / 2, robot.fingertip_offset_m]
        )
        return local_points[(np.abs(local_points) <= half_extent_m).all(axis=1), 1]

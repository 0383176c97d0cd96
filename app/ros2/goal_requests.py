"""Builds the motion request of a goal. A standard goal names no object, so its geometry decides."""

from dataclasses import replace

import numpy as np

from app.ros2.goals import GripperGoal
from backend.collision.drop_height import measure_drop_height
from backend.domain.proposal import MotionRequest, StartState, TimedJointPath
from backend.domain.selection import Selection
from backend.planning.context import PlanningContext
from backend.planning.trajectory_sampling import is_straight_path
from backend.primitives.tipping import measure_tipping_fall
from backend.supervisor.enclosed_object import find_enclosed_object
from backend.world.model import WorldModel

_LABEL = "ROS 2 goal"
_WIDTH_TOLERANCE_M = 0.001
_DOWN_AXIS = np.array([0.0, 0.0, -1.0])


def build_trajectory_request(
    world_model: WorldModel, state: StartState, path: TimedJointPath, envelope_request: MotionRequest | None
) -> MotionRequest:
    """Return the request to follow `path`. `envelope_request` is that of the active envelope, if any.

    A straight path inside the envelope has its target and force. Otherwise the target is the object that
    the open fingers enclose at the end of the path, or else at its start.
    """
    robot = world_model.robot
    T_base_start, T_base_goal = map(robot.compute_tcp_pose, path.joints[[0, -1]])
    request = MotionRequest("trajectory", T_base_goal, joint_path=path, label=_LABEL)
    if envelope_request and (envelope := envelope_request.envelope):
        position_m = T_base_goal[:3, 3]
        is_inside = (envelope.min_m <= position_m).all() and (position_m <= envelope.max_m).all()
        if is_inside and is_straight_path(robot, path.joints):
            return replace(
                request,
                is_straight=True,
                target_id=envelope_request.target_id,
                contact_force_n=envelope_request.contact_force_n,
            )
    if state.attached_object:
        return request
    target = find_enclosed_object(world_model, T_base_goal, state.width_m) or find_enclosed_object(
        world_model, T_base_start, state.width_m
    )
    return replace(request, target_id=target.id if target else None)


def build_gripper_request(
    world_model: WorldModel, state: StartState, goal: GripperGoal, approached_object: Selection | None
) -> MotionRequest:
    """Return a grip if the fingers would stall on an object, a release of the attached one, or a move.

    `approached_object` is the latest target of a trajectory, measured before the gripper could hide it.
    """
    T_base_tcp = world_model.robot.compute_tcp_pose(state.q)
    request = MotionRequest("gripper", T_base_tcp, goal.width_m, grip_force_n=goal.force_n, label=_LABEL)
    if attached_object := state.attached_object:
        if goal.width_m < state.width_m + _WIDTH_TOLERANCE_M:
            return replace(request, width_m=0.0)
        is_unmoved = attached_object.is_supported and attached_object.mass_kg is None
        if is_unmoved or attached_object.selection is None:  # its fall cannot be measured without its shape
            return request
        context = _build_context(world_model, state, request, None)
        fall_m = measure_tipping_fall(context)
        if not attached_object.is_supported:
            fall_m = max(fall_m, measure_drop_height(context.initial_checker, T_base_tcp))
        return replace(request, allows_drop=not attached_object.is_supported, drop_height_m=fall_m)
    if goal.width_m > state.width_m - _WIDTH_TOLERANCE_M:
        return request
    visible_object = find_enclosed_object(world_model, T_base_tcp, state.width_m)
    target = visible_object or approached_object
    coordinates_m = _build_context(world_model, state, request, target).compute_enclosed_coordinates()
    object_width_m = float(np.ptp(coordinates_m)) if len(coordinates_m) else 0.0
    target_id = target.id if target and object_width_m else None
    if goal.width_m < object_width_m + _WIDTH_TOLERANCE_M:
        # A grip without a target attaches the visible object together with the stray points around it.
        return replace(request, width_m=0.0, target_id=None if visible_object else target_id)
    return replace(request, target_id=target_id)


def _build_context(
    world_model: WorldModel, state: StartState, request: MotionRequest, target: Selection | None
) -> PlanningContext:
    snapshot = world_model.obstacle_snapshot
    return PlanningContext(
        world_model.robot, request, state, state.attached_object, snapshot, target, _DOWN_AXIS, False
    )

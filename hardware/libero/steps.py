"""Derives the pointer's next step from LIBERO's goals and the true state of the scene."""

import math

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from backend.common.geometry import invert_transform, make_transform, transform_points
from backend.common.serialization import Array
from backend.domain.pointer import PointedStep, StepAction
from backend.planning.pose_paths import make_hinge_transform
from hardware.libero.goals import LiberoGoal, LiberoGoalState, LiberoRegion
from hardware.libero.suites import load_task_definition
from hardware.libero.table_layout import (
    TRAVEL_WEIGHT,
    compute_bounding_circle,
    compute_clearances,
    compute_route_clearance,
    find_free_position,
    plan_push_route,
)
from hardware.sim.meshes import compute_body_vertices, get_body_pose
from hardware.sim.physics import MujocoPhysics
from hardware.sim.task_step import AttemptCounts, PixelTarget, TaskStep

_MIN_OPEN_FRACTION = 0.6  # of a joint's range, for an object to go in
_PROGRESS_LEVEL_COUNT = 8
_PUSH_PROGRESS_M = 0.02
_ON_TABLE_TOLERANCE_M = 0.01
_HAND_LENGTH_M = 0.11
_HAND_HEIGHT_M = 0.05  # of its underside above a surface on which it places an object
_HAND_MARGIN_M = (0.04, 0.04, 0.07)
_SWING_POSE_COUNT = 5
_MAX_CLEARING_ATTEMPTS = 2  # after that, the part is moved as far as the object allows
_MIN_TALL_ASPECT_RATIO = 2.5
_MAX_FLAT_HEIGHT_M = 0.03
_MIN_WIDE_SIZE_M = 0.09
_MAX_LEVEL_NORMAL_Z = 0.95
_SLOPE_OFFSET_M = 0.06  # along the z axis of a rack's region, which points up its board
_LIP_CLEARANCE_M = 0.022  # from the region's origin; the lip itself takes 12 mm
_DOORWAY_FRACTION = 0.6  # of a region's half depth; the hand stays outside, and the door pushes the object on
_SLOT_SPACING_FRACTION = 1.3  # of a region's half size, between objects that share it
_MAX_TOP_DOWN_REACH_M = 0.75
_REACH_INSET_FRACTION = 0.55  # of the half size of a region beyond that distance
_REGION_OFFSET_FRACTIONS = np.mgrid[-1:1:5j, -1:1:5j].reshape(2, -1).T * _REACH_INSET_FRACTION
_ROUTE_MARGIN_M = 0.012


class StepSelector:
    """Selects one step. All positions are in the base frame."""

    def __init__(
        self, physics: MujocoPhysics, state: LiberoGoalState, table_z_m: float, attempt_counts: AttemptCounts
    ) -> None:
        self._physics = physics
        self._state = state
        self._unmet_goals = state.list_unmet_goals()
        self._table_z_m = table_z_m
        self._attempt_counts = attempt_counts

    def select_step(self, task_name: str) -> TaskStep | None:
        """Return a step toward the first unmet goal, or None if all are met."""
        goal = min(self._unmet_goals, key=self._rank_goal, default=None)
        if goal is None:
            return None
        if goal.reference is None:
            joint_name = self._state.find_joint_name(goal.subject)
            assert joint_name is not None
            return self._select_joint_step(goal.predicate, joint_name, None)
        joint_name = self._state.find_joint_name(goal.reference) if goal.predicate == "in" else None
        if joint_name and self._compute_open_fraction(joint_name) < _MIN_OPEN_FRACTION:
            return self._select_joint_step("open", joint_name, goal.subject)
        return self._build_transfer_step(goal, load_task_definition(task_name).instruction)

    def _rank_goal(self, goal: LiberoGoal) -> tuple[bool, float]:
        """Closing comes last. A flat object is placed first, since a tall one would be in the hand's way."""
        height_m = np.ptp(self._compute_bounds(goal.subject)[:, 2]) if goal.reference else 0.0
        return goal.predicate == "close", float(height_m)

    def _build_transfer_step(self, goal: LiberoGoal, instruction: str) -> TaskStep:
        assert goal.reference is not None
        state = self._state
        key = tuple(goal.arguments)
        failure_count = self._attempt_counts.get(key, 0)
        if failure_count and (neighbor_name := self._find_overhanging_neighbor(goal)):
            return self._build_clearing_step(neighbor_name, self._compute_bounds(goal.subject))
        source = PixelTarget(state.get_body_name(goal.subject))
        region = state.find_region(goal.reference)
        owner_name = state.get_owner_name(goal.reference)
        if region is None or not state.is_fixture(owner_name):
            description = PointedStep(
                "put", "in" if goal.predicate == "in" else "on", failure_count=failure_count
            )
            return TaskStep(description, source, PixelTarget(state.get_body_name(owner_name)), key)
        R_base_region = region.T_base_region[:3, :3]
        position_m = region.T_base_region[:3, 3].copy()
        size_m = np.ptp(self._compute_bounds(goal.subject), axis=0)
        is_tall = bool(size_m[2] > _MIN_TALL_ASPECT_RATIO * size_m[:2].min())
        joint_name = state.find_joint_name(goal.reference)
        if goal.predicate == "in" and joint_name and self._is_hinge(joint_name):
            return self._build_doorway_step(goal, region, joint_name)
        opening_m = None
        if goal.predicate == "in":
            half_height_m = abs(R_base_region[2] @ region.half_size_m)
            opening_m = position_m + np.array([0, 0, half_height_m])
            position_m[2] -= half_height_m
            requires_lying = joint_name is not None and is_tall and bool(size_m[2] > 2 * half_height_m)
            description = PointedStep(
                "put", "at" if failure_count % 2 else "in", requires_lying, failure_count=failure_count
            )
        elif R_base_region[2, 2] < _MAX_LEVEL_NORMAL_Z:
            position_m += R_base_region[:, 2] * max(_SLOPE_OFFSET_M, size_m.max() / 2 + _LIP_CLEARANCE_M)
            description = PointedStep("put", "at", is_tall, allows_drop=True, failure_count=failure_count)
        else:
            position_m += self._compute_slot_offset(goal, region)
            is_push = instruction.lower().startswith("push")
            if is_push and (push_step := self._build_push_step(goal.subject, position_m)):
                return push_step
            description = PointedStep("put", "at", failure_count=failure_count)
        # A region of the table has no owner, so any pixel at its position serves.
        body_name = state.get_body_name(owner_name) if region.body_name else None
        return TaskStep(description, source, PixelTarget(body_name, position_m, opening_m), key)

    def _find_overhanging_neighbor(self, goal: LiberoGoal) -> str | None:
        """Return an object that keeps the flat subject of `goal` from being lifted, or None."""
        own_box = self._compute_bounds(goal.subject)
        if np.ptp(own_box[:, 2]) > _MAX_FLAT_HEIGHT_M:
            return None
        center_m, radius_m = compute_bounding_circle(own_box)
        for name in self._state.objects:
            if (
                name not in (goal.subject, goal.reference)
                and self._can_clear(name)
                and (
                    compute_clearances(center_m[None], [self._compute_bounds(name)])[0]
                    < radius_m + _ROUTE_MARGIN_M
                )
            ):
                return name
        return None

    def _build_push_step(self, object_name: str, goal_m: Array) -> TaskStep | None:
        """Return the next leg of a push to `goal_m`, a step that clears its route, or None if it failed."""
        state = self._state
        own_box = self._compute_bounds(object_name)
        boxes = {name: self._compute_bounds(name) for name in state.objects if name != object_name}
        route_m = plan_push_route(
            own_box, goal_m[:2], [boxes[name] for name in boxes if state.is_fixture(name)]
        )
        radius_m = compute_bounding_circle(own_box)[1] + _ROUTE_MARGIN_M
        for name, box in boxes.items():
            is_tall = box[1, 2] > self._table_z_m + _HAND_HEIGHT_M + own_box[1, 2] - own_box[0, 2]
            is_in_way = compute_route_clearance(route_m, box) < max(radius_m, _HAND_LENGTH_M * is_tall)
            if is_in_way and self._can_clear(name):
                route_box = _compute_box(
                    np.pad(route_m, ((0, 0), (0, 1))), max(radius_m, _HAND_LENGTH_M * is_tall)
                )
                return self._build_clearing_step(name, route_box)
        # An attempt that has moved the object has not failed.
        key = "push", object_name, str(round(math.dist(route_m[0], route_m[2]) / _PUSH_PROGRESS_M))
        if self._attempt_counts.get(key):
            return None
        source = PixelTarget(state.get_body_name(object_name))
        return TaskStep(
            PointedStep("push", "at"), source, PixelTarget(None, np.append(route_m[1], goal_m[2])), key
        )

    def _build_doorway_step(self, goal: LiberoGoal, region: LiberoRegion, joint_name: str) -> TaskStep:
        """Return the step that sets an object just behind a door. Its most protruding part is its handle."""
        key = tuple(goal.arguments)
        body_name = self._state.get_body_name(goal.subject)
        body_id = self._physics.get_body_id(body_name)
        vertices = self._compute_vertices(body_id)
        handle_m = vertices[
            np.linalg.norm((vertices - self._physics.data.xpos[body_id])[:, :2], axis=1).argmax()
        ]
        hinge_m = self._physics.data.xanchor[self._physics.get_joint_id(joint_name)]
        # The door is on that side along the region's y axis which has the hinge.
        side = np.sign(transform_points(invert_transform(region.T_base_region), hinge_m)[1])
        floor_m = transform_points(
            region.T_base_region, region.half_size_m * (0, side * _DOORWAY_FRACTION, -1)
        )
        return TaskStep(
            PointedStep("put_by_handle", failure_count=self._attempt_counts.get(key, 0)),
            PixelTarget(body_name, handle_m),
            PixelTarget(region.body_name, floor_m),
            key,
        )

    def _compute_slot_offset(self, goal: LiberoGoal, region: LiberoRegion) -> Array:
        """Return a (3,) offset in `region` within reach, clear of tall objects and of its other objects."""
        goals = [other_goal for other_goal in self._state.goals if other_goal.reference == goal.reference]
        slot = goals.index(goal) - (len(goals) - 1) / 2
        center_m = region.T_base_region[:3, 3]
        inset_fraction = _REACH_INSET_FRACTION * (math.hypot(*center_m[:2]) > _MAX_TOP_DOWN_REACH_M)
        half_size_m = region.half_size_m[:2].min()
        offsets_m = np.array([[-inset_fraction, slot * _SLOT_SPACING_FRACTION]]) * half_size_m
        own_names = goal.subject, self._state.get_owner_name(goal.reference or "")
        all_bounds = [self._compute_bounds(name) for name in self._state.objects if name not in own_names]
        # On the table, the fingers also need room beside a flat neighbor.
        min_z_m = center_m[2] + _HAND_HEIGHT_M if region.body_name else self._table_z_m
        tall_bounds = [bounds_m for bounds_m in all_bounds if bounds_m[1, 2] > min_z_m]
        if tall_bounds and not offsets_m.any():
            offsets_m = _REGION_OFFSET_FRACTIONS * half_size_m
            clearances_m = compute_clearances(center_m[:2] + offsets_m, tall_bounds).clip(max=_HAND_LENGTH_M)
            offsets_m = offsets_m[
                [(clearances_m - TRAVEL_WEIGHT * np.linalg.norm(offsets_m, axis=1)).argmax()]
            ]
        return np.append(offsets_m[0], 0)

    def _select_joint_step(self, predicate: str, joint_name: str, content_name: str | None) -> TaskStep:
        """Return the step that works a joint, or one that clears its way. `content_name` is to go inside."""
        model, data = self._physics.model, self._physics.data
        joint_id = self._physics.get_joint_id(joint_name)
        body_id = model.jnt_bodyid[joint_id]
        progress = round(self._compute_open_fraction(joint_name) * _PROGRESS_LEVEL_COUNT)
        key = predicate, joint_name, str(progress)  # An attempt that has moved the part has not failed.
        failure_count = self._attempt_counts.get(key, 0)
        geom_centers_m = data.geom_xpos[(model.geom_bodyid == body_id) & (model.geom_conaffinity > 0)]
        anchor_m, axis = data.xanchor[joint_id], data.xaxis[joint_id]
        vertices = self._compute_vertices(body_id)
        body_name = model.body(body_id).name
        if predicate in ("turnon", "turnoff"):
            description = PointedStep(
                "turn_on" if predicate == "turnon" else "turn_off", failure_count=failure_count
            )
            return TaskStep(
                description, PixelTarget(body_name, np.append(anchor_m[:2], vertices[:, 2].max())), None, key
            )
        open_position = self._get_open_position(joint_id)
        travel = open_position * (predicate == "open") - data.joint(joint_id).qpos[0]
        action: StepAction
        if self._is_hinge(joint_name):
            action = "open_door" if predicate == "open" else "close_door"
            handle_m = geom_centers_m[
                np.linalg.norm(np.cross(geom_centers_m - anchor_m, axis), axis=1).argmax()
            ]
            hinge = PixelTarget(body_name, anchor_m + axis * ((vertices - anchor_m) @ axis).max())
            motions = [
                make_hinge_transform(anchor_m, axis, angle)
                for angle in np.linspace(0, travel, _SWING_POSE_COUNT)
            ]
            hand_offset_m = np.zeros(3)
        else:
            action = "open_drawer" if predicate == "open" else "close_drawer"
            direction = axis * np.sign(open_position)
            handle_m = geom_centers_m[(geom_centers_m @ direction).argmax()]
            hinge = None
            motions = [np.eye(4), make_transform(axis * travel)]
            hand_offset_m = direction * _HAND_LENGTH_M
        swept_points = np.vstack([transform_points(T, vertices) for T in motions])
        hand_bounds_m = _compute_box(np.vstack([swept_points, swept_points + hand_offset_m]), _HAND_MARGIN_M)
        # A closing drawer sweeps only its own space, so the planner may find room for the hand.
        may_pass = action == "close_drawer" and not failure_count
        if not may_pass and (obstacle_name := self._find_obstacle(hand_bounds_m, content_name)):
            return self._build_clearing_step(obstacle_name, hand_bounds_m)
        return TaskStep(
            PointedStep(action, failure_count=failure_count), PixelTarget(body_name, handle_m), hinge, key
        )

    def _find_obstacle(self, swept_bounds_m: Array, content_name: str | None) -> str | None:
        """Return an object on the table that is within the (2, 3) `swept_bounds_m` of a part, or None."""
        for name in self._state.objects:
            lower_m, upper_m = self._compute_bounds(name)
            # What goes into a drawer must not end up under it.
            axes = np.s_[: 2 if name == content_name else 3]
            is_in_way = ((lower_m < swept_bounds_m[1]) & (upper_m > swept_bounds_m[0]))[axes].all()
            if is_in_way and self._can_clear(name):
                return name
        return None

    def _can_clear(self, object_name: str) -> bool:
        """Return whether an object stands on the table, and may be moved out of the way."""
        placed_names = {goal.subject for goal in self._state.goals if goal not in self._unmet_goals}
        return bool(
            not self._state.is_fixture(object_name)
            and object_name not in placed_names
            and self._attempt_counts.get(("clear", object_name), 0) < _MAX_CLEARING_ATTEMPTS
            and self._compute_bounds(object_name)[0, 2] < self._table_z_m + _ON_TABLE_TOLERANCE_M
        )

    def _build_clearing_step(self, object_name: str, excluded_bounds_m: Array) -> TaskStep:
        key = "clear", object_name
        failure_count = self._attempt_counts.get(key, 0)
        own_box = self._compute_bounds(object_name)
        size_m = np.ptp(own_box, axis=0)
        # The grip on a plate is marginal, so it is the second choice.
        is_push = bool(
            size_m[2] < _MAX_FLAT_HEIGHT_M and size_m[:2].min() > _MIN_WIDE_SIZE_M and not failure_count
        )
        other_boxes = [self._compute_bounds(name) for name in self._state.objects if name != object_name]
        position_m = find_free_position(own_box, other_boxes, excluded_bounds_m, is_push)
        return TaskStep(
            PointedStep("push" if is_push else "put", "at", failure_count=failure_count),
            PixelTarget(self._state.get_body_name(object_name)),
            PixelTarget(None, np.append(position_m, self._table_z_m)),
            key,
        )

    def _is_hinge(self, joint_name: str) -> bool:
        joint_type = self._physics.model.jnt_type[self._physics.get_joint_id(joint_name)]
        return bool(joint_type == mujoco.mjtJoint.mjJNT_HINGE)

    def _get_open_position(self, joint_id: int) -> float:
        """Return the limit of a joint that is farther from 0, at which LIBERO's parts are closed."""
        return float(max(self._physics.model.jnt_range[joint_id], key=abs))

    def _compute_open_fraction(self, joint_name: str) -> float:
        joint_id = self._physics.get_joint_id(joint_name)
        return float(self._physics.data.joint(joint_id).qpos[0] / self._get_open_position(joint_id))

    def _compute_vertices(self, body_id: int) -> Array:
        physics = self._physics
        return transform_points(
            get_body_pose(physics.data, body_id), compute_body_vertices(physics.model, body_id)
        )

    def _compute_bounds(self, object_name: str) -> Array:
        """Return the (2, 3) corners of the box around an object and its child bodies."""
        root_id = self._physics.get_body_id(self._state.get_body_name(object_name))
        body_ids = np.flatnonzero(self._physics.model.body_rootid == root_id)
        return _compute_box(
            np.concatenate([self._compute_vertices(body_id) for body_id in body_ids.tolist()])
        )


def _compute_box(points: Array, margin_m: ArrayLike = 0.0) -> Array:
    return np.array([points.min(axis=0) - margin_m, points.max(axis=0) + margin_m])

"""Task success: every condition holds, and its objects are at rest, and released unless to be held."""

import math

import mujoco
import numpy as np

from backend.common.errors import InputError
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.devices.protocols import TaskResult
from hardware.sim.coverage_map import CoverageMap
from hardware.sim.grip_history import GripHistory, find_contacting_bodies, list_holding_manipulators
from hardware.sim.meshes import compute_body_vertices, get_body_pose
from hardware.sim.physics import MujocoPhysics
from hardware.sim.tasks.schema import TABLE_BODY_NAME, SuccessCondition, TaskConfig

_REST_SPEED_M_S = 0.01
_REST_SPEED_RAD_S = 0.3
_CONTACT_TOLERANCE_M = 0.0005
_PRESSED_TRAVEL_FRACTION = 0.7
_MAX_UPRIGHT_TILT_DEG = 10.0
_MAX_ADJACENT_DISTANCE_M = 0.2
_MOVED_TOLERANCE_M = 0.015
_DEFAULT_FRACTION = 0.9
_RELATION_PHRASES = {"front": "in front of", "left": "left of", "right": "right of"}
_RELATION_DIRECTIONS = {"left": (0, 1), "right": (0, -1), "front": (1, 0), "behind": (-1, 0)}
_HORIZONTAL_ANGLES = np.linspace(0, math.tau, 16, endpoint=False)
_HORIZONTAL_DIRECTIONS = np.array([np.cos(_HORIZONTAL_ANGLES), np.sin(_HORIZONTAL_ANGLES)])


class SuccessChecker:
    """The evaluator of a task's success conditions against the physics state."""

    def __init__(self, physics: MujocoPhysics, task: TaskConfig) -> None:
        self._physics = physics
        self._conditions = task.success
        model = physics.model
        self._body_ids: dict[str, int] = {}
        for name in (name for condition in task.success for name in (condition.object, condition.of) if name):
            self._body_ids[name] = physics.get_body_id(name)
            if self._body_ids[name] < 0 or not model.body_geomnum[self._body_ids[name]]:
                raise InputError(f"success: the scene has no body named {name!r} that has a geom.")
        self._joint_ids: dict[str, int] = {}
        for name in (
            condition.object for condition in task.success if condition.relation in ("pressed", "slid")
        ):
            self._joint_ids[name] = joint_id = model.body_jntadr[self._body_ids[name]]
            if (
                joint_id < 0
                or model.jnt_type[joint_id] != mujoco.mjtJoint.mjJNT_SLIDE
                or not model.jnt_limited[joint_id]
            ):
                raise InputError(
                    f"success: {name!r} cannot be pressed or slid: it has no slide joint with a range."
                )
        self.peak_travel_m = dict.fromkeys(self._joint_ids, 0.0)  # Tracked because a button springs back.
        self.coverage_maps: dict[int, CoverageMap] = {}  # By the index of the condition.
        self._content_names: dict[str, list[str]] = {}
        self.grip_history = GripHistory(
            physics, (condition.object for condition in task.success if condition.relation == "shared")
        )
        for index, condition in enumerate(task.success):
            self._prepare_condition(index, condition, task)

    def _prepare_condition(self, index: int, condition: SuccessCondition, task: TaskConfig) -> None:
        """Look up what `condition` measures. Raise `InputError` if the scene lacks it."""
        model = self._physics.model
        name = condition.object
        body_id = self._body_ids[name]
        manipulator_names = self._physics.manipulators.keys()
        lacks_partner = condition.relation == "shared" and len(manipulator_names) < 2
        if lacks_partner or not manipulator_names >= set(condition.arms or ()):
            required_text = f"the arms {', '.join(condition.arms)}" if condition.arms else "two arms"
            raise InputError(
                f"success: {condition.relation!r} needs a cell with {required_text}, as in --cell dual-panda."
            )
        if condition.relation == "turned":
            joint_id = model.body_jntadr[body_id]
            if joint_id < 0 or model.jnt_type[joint_id] != mujoco.mjtJoint.mjJNT_HINGE:
                raise InputError(f"success: {name!r} cannot be turned: it has no hinge.")
        elif condition.relation == "wiped" and condition.of:
            self.coverage_maps[index] = CoverageMap(self._physics, body_id, self._body_ids[condition.of])
        elif condition.relation == "poured":
            content_names = [
                other for other, config in task.objects.items() if config.on == name and config.is_free
            ]
            if not content_names:
                raise InputError(f'success: {name!r} cannot be poured: no free object has on = "{name}".')
            self._content_names[name] = content_names

    def update_after_tick(self) -> None:
        """Update the peak travel of each slide joint that a condition refers to, and each wiped area."""
        self.grip_history.update_after_tick()
        for coverage_map in self.coverage_maps.values():
            coverage_map.update_after_tick()
        for name in self._joint_ids:
            self.peak_travel_m[name] = max(self.peak_travel_m[name], self._get_travel_m(name))

    def check_success(self) -> TaskResult:
        """Return the task result, with a description of each unmet condition."""
        if not self._conditions:
            return TaskResult(False, "The task has no success conditions.")
        failures = [
            failure for condition in self._conditions if (failure := self._check_condition(condition))
        ]
        failures += [
            failure
            for name in self._body_ids
            if name != TABLE_BODY_NAME and (failure := self._check_released_and_at_rest(name))
        ]
        if failures:
            return TaskResult(False, " ".join(f"The {failure}." for failure in failures))
        if any(condition.relation == "held" for condition in self._conditions):
            return TaskResult(True, "Every condition holds, with the objects at rest.")
        return TaskResult(True, "Every condition holds, with the objects released and at rest.")

    def find_next_goal(self) -> tuple[str, str] | None:
        """Return the object and destination of the first unmet condition, or None if all are met."""
        unmet_condition = next(filter(self._check_condition, self._conditions), None)
        return (unmet_condition.object, unmet_condition.of or TABLE_BODY_NAME) if unmet_condition else None

    def find_task_body_ids(self) -> set[int]:
        """Return the IDs of the bodies that the task still asks to move."""
        names = set()
        for condition in filter(self._check_condition, self._conditions):
            names |= {condition.object, *self._content_names.get(condition.object, ())}
        return set(map(self._physics.get_body_id, names))

    def _check_condition(self, condition: SuccessCondition) -> str | None:
        """Return a description of how `condition` is violated, or None if it holds."""
        name = condition.object
        relation = condition.relation
        max_tilt_deg = condition.max_tilt_deg or (_MAX_UPRIGHT_TILT_DEG if relation == "upright" else 180)
        tilt_deg = math.degrees(math.acos(np.clip(self._get_pose(name)[2, 2], -1, 1)))
        if tilt_deg > max_tilt_deg:
            return f"{name} leans by {tilt_deg:.0f}°"
        if relation in ("pressed", "slid"):
            travel_m = self.peak_travel_m[name] if relation == "pressed" else self._get_travel_m(name)
            required_travel_m = condition.distance_m or _PRESSED_TRAVEL_FRACTION * np.ptp(
                self._physics.model.jnt_range[self._joint_ids[name]]
            )
            return (
                None
                if travel_m >= required_travel_m
                else f"{name} moved {travel_m * 1000:.0f} of {required_travel_m * 1000:.0f} mm"
            )
        if relation == "held":
            return self._check_holding(condition)
        if relation == "shared":
            is_shared = name in self.grip_history.shared_names
            return None if is_shared else f"{name} was never held in the air by both arms"
        if relation == "turned":
            return self._check_angle(condition)
        if relation == "moved":
            return self._check_displacement(condition)
        if condition.of is None:
            return None
        if relation in ("wiped", "poured"):
            return self._check_fraction(condition)
        if relation == "inserted":
            return self._check_insertion(condition)
        object_vertices = self._compute_vertices(name)
        reference_vertices = self._compute_vertices(condition.of)
        offset = _compute_bounds_center(object_vertices) - _compute_bounds_center(reference_vertices)
        horizontal_distance_m = math.hypot(*offset[:2])
        if relation == "in":
            is_satisfied = self._is_above_footprint(name, condition.of) and (
                reference_vertices[:, 2].min() <= object_vertices[:, 2].min() + _CONTACT_TOLERANCE_M
                and object_vertices[:, 2].min()
                < reference_vertices[:, 2].max() - (condition.distance_m or 0.005)
            )
        elif relation == "on":
            is_touching = self._body_ids[condition.of] in find_contacting_bodies(
                self._physics, self._body_ids[name]
            )
            is_satisfied = is_touching and offset[2] > 0 and self._is_above_footprint(name, condition.of)
            is_satisfied = is_satisfied and horizontal_distance_m <= (condition.distance_m or math.inf)
            is_satisfied = is_satisfied or self._is_threaded(name, object_vertices, reference_vertices)
        else:
            direction = np.array(_RELATION_DIRECTIONS[relation])
            is_past_center = (object_vertices[:, :2] @ direction).min() > (
                _compute_bounds_center(reference_vertices)[:2] @ direction
            )
            is_within_45_degrees = offset[:2] @ direction >= horizontal_distance_m * math.sqrt(0.5)
            is_satisfied = (
                is_past_center
                and is_within_45_degrees
                and horizontal_distance_m <= (condition.distance_m or _MAX_ADJACENT_DISTANCE_M)
            )
        relation_text = _RELATION_PHRASES.get(relation, relation)
        if is_satisfied:
            return None
        distance_text = f"{horizontal_distance_m * 1000:.0f} mm from its middle"
        return f"{name} is not {relation_text} the {condition.of} ({distance_text})"

    def _check_holding(self, condition: SuccessCondition) -> str | None:
        name = condition.object
        physics = self._physics
        holder_names = list_holding_manipulators(physics, self._body_ids[name])
        if not holder_names or (condition.arms and set(holder_names) != set(condition.arms)):
            return f"{name} is not held in the air by {' and '.join(condition.arms or ['any'])} arm"
        contact_ids = find_contacting_bodies(physics, self._body_ids[name])
        for manipulator_name, manipulator in physics.manipulators.items():
            link_ids = manipulator.link_body_ids
            if manipulator_name not in holder_names and contact_ids & {*range(link_ids.start, link_ids.stop)}:
                return f"{manipulator_name} arm still touches the {name}"
        table_z_m = physics.manipulators[holder_names[0]].robot.cell.table_z_m
        height_m = self._compute_vertices(name)[:, 2].min() - table_z_m
        if height_m >= (required_height_m := condition.distance_m or 0.0):
            return None
        return f"{name} is {height_m * 1000:.0f} of {required_height_m * 1000:.0f} mm above the table"

    def _check_angle(self, condition: SuccessCondition) -> str | None:
        assert condition.angle_deg is not None
        joint_id = self._physics.model.body_jntadr[self._body_ids[condition.object]]
        angle_deg = math.degrees(self._physics.data.joint(joint_id).qpos[0])
        if condition.tolerance_deg is None:
            is_satisfied = angle_deg / condition.angle_deg >= 1
        else:
            is_satisfied = abs(angle_deg - condition.angle_deg) <= condition.tolerance_deg
        return (
            None
            if is_satisfied
            else f"{condition.object} is at {angle_deg:.0f}°, not {condition.angle_deg:g}°"
        )

    def _check_displacement(self, condition: SuccessCondition) -> str | None:
        body_id = self._body_ids[condition.object]
        model = self._physics.model
        initial_data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, initial_data)
        offset_m = self._physics.data.xipos[body_id] - initial_data.xipos[body_id]
        miss_m = math.dist(offset_m, (*(condition.offset_m or (0, 0)), 0))
        is_satisfied = miss_m <= (condition.distance_m or _MOVED_TOLERANCE_M)
        return None if is_satisfied else f"{condition.object} is {miss_m * 1000:.0f} mm from its goal"

    def _check_insertion(self, condition: SuccessCondition) -> str | None:
        """Check the depth along the reference's own z axis, so that its opening may face sideways."""
        assert condition.of is not None
        reference_vertices = compute_body_vertices(self._physics.model, self._body_ids[condition.of])
        lower_m, upper_m = reference_vertices.min(axis=0), reference_vertices.max(axis=0)
        vertices = transform_points(
            invert_transform(self._get_pose(condition.of)), self._compute_vertices(condition.object)
        )
        inner_vertices = vertices[((lower_m < vertices) & (vertices < upper_m)).all(axis=1)]
        depth_m = upper_m[2] - inner_vertices[:, 2].min(initial=upper_m[2])
        required_depth_m = condition.distance_m or 0.005
        if depth_m >= required_depth_m:
            return None
        depth_text = f"{depth_m * 1000:.0f} of {required_depth_m * 1000:.0f} mm"
        return f"{condition.object} is {depth_text} into the {condition.of}"

    def _check_fraction(self, condition: SuccessCondition) -> str | None:
        """Check the wiped fraction of an area, or the poured fraction of a container's contents."""
        name = condition.object
        if condition.relation == "wiped":
            fraction = self.coverage_maps[self._conditions.index(condition)].wiped_fraction
        else:
            fraction = float(
                np.mean([self._is_contained(content, condition) for content in self._content_names[name]])
            )
        required_fraction = condition.fraction or _DEFAULT_FRACTION
        if fraction >= required_fraction:
            return None
        return f"{name} is {fraction:.0%} {condition.relation}, not {required_fraction:.0%}"

    def _is_contained(self, content_name: str, condition: SuccessCondition) -> bool:
        """Return whether a content is in the destination of `condition`, and no longer in its source."""
        position_m = self._physics.data.xipos[self._physics.get_body_id(content_name)]

        def is_within(container_name: str) -> bool:
            vertices = compute_body_vertices(self._physics.model, self._body_ids[container_name])
            local_m = transform_points(invert_transform(self._get_pose(container_name)), position_m)
            is_over = local_m[:2] @ _HORIZONTAL_DIRECTIONS <= (vertices[:, :2] @ _HORIZONTAL_DIRECTIONS).max(
                axis=0
            )
            return bool(is_over.all() and vertices[:, 2].min() < local_m[2] < vertices[:, 2].max())

        assert condition.of is not None
        return is_within(condition.of) and not is_within(condition.object)

    def _check_released_and_at_rest(self, name: str) -> str | None:
        physics = self._physics
        body_id = self._body_ids[name]
        may_be_held = any(
            condition.relation == "held" and condition.object == name for condition in self._conditions
        )
        if not (may_be_held or find_contacting_bodies(physics, body_id).isdisjoint(physics.robot_body_ids)):
            return f"robot still touches the {name}"
        spatial_velocity = np.empty(6)
        mujoco.mj_objectVelocity(
            physics.model, physics.data, mujoco.mjtObj.mjOBJ_BODY, body_id, spatial_velocity, 0
        )
        if (
            math.hypot(*spatial_velocity[:3]) > _REST_SPEED_RAD_S
            or math.hypot(*spatial_velocity[3:]) > _REST_SPEED_M_S
        ):
            return f"{name} is still moving"
        return None

    def _is_above_footprint(self, name: str, reference_name: str) -> bool:
        footprint_vertices = compute_body_vertices(self._physics.model, self._body_ids[reference_name])[:, :2]
        center_of_mass = transform_points(
            invert_transform(self._get_pose(reference_name)), self._physics.data.xipos[self._body_ids[name]]
        )
        footprint_support = (footprint_vertices @ _HORIZONTAL_DIRECTIONS).max(axis=0)
        return bool((center_of_mass[:2] @ _HORIZONTAL_DIRECTIONS <= footprint_support).all())

    def _is_threaded(self, name: str, object_vertices: Array, reference_vertices: Array) -> bool:
        """Return whether the reference passes vertically through a hole in `name`, as a peg does a ring."""
        origin_m = _compute_bounds_center(reference_vertices)
        origin_m[2] = _compute_bounds_center(object_vertices)[2]
        if not reference_vertices[:, 2].min() < origin_m[2] < reference_vertices[:, 2].max():
            return False
        model = self._physics.model
        data = self._physics.data
        geom_ids = np.flatnonzero((model.geom_bodyid == self._body_ids[name]) & (model.geom_contype > 0))

        def measure_ray(geom_id: int, *ray: Array) -> float:
            if model.geom_type[geom_id] >= int(mujoco.mjtGeom.mjGEOM_MESH):
                return mujoco.mj_rayMesh(model, data, geom_id, *ray)
            pose = data.geom_xpos[geom_id], data.geom_xmat[geom_id]
            return mujoco.mju_rayGeom(*pose, model.geom_size[geom_id], *ray, model.geom_type[geom_id])

        def is_ray_blocked(*direction: float) -> bool:
            return any(
                measure_ray(geom_id, origin_m, np.array(direction)) >= 0 for geom_id in geom_ids.tolist()
            )

        is_enclosed = all(is_ray_blocked(x, y, 0.0) for x, y in _HORIZONTAL_DIRECTIONS.T)
        return is_enclosed and not (is_ray_blocked(0.0, 0.0, 1.0) or is_ray_blocked(0.0, 0.0, -1.0))

    def _get_travel_m(self, name: str) -> float:
        return abs(float(self._physics.data.qpos[self._physics.model.jnt_qposadr[self._joint_ids[name]]]))

    def _get_pose(self, name: str) -> Array:
        return get_body_pose(self._physics.data, self._body_ids[name])

    def _compute_vertices(self, name: str) -> Array:
        return transform_points(
            self._get_pose(name), compute_body_vertices(self._physics.model, self._body_ids[name])
        )


def _compute_bounds_center(points: Array) -> Array:
    return (points.min(axis=0) + points.max(axis=0)) / 2

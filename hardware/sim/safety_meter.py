"""Ground truth of contact safety: peak force, bystander displacement and drops.

A free body is handled from the moment both fingers squeeze it until it rests again clear of the robot. So is
its payload: whatever rested on it when it was gripped. At any other time it is a bystander, unless the task
asks to move it.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from hardware.sim.contact_meter import ContactMeter, ForcePeak, compute_geom_owner_ids, find_free_body_ids
from hardware.sim.meshes import build_geom_mesh, get_body_pose
from hardware.sim.physics import MujocoPhysics

_MIN_DROP_M = 0.002
_MIN_TOPPLE_ANGLE_RAD = math.radians(30)
_MIN_TOPPLE_HEIGHT_CHANGE_M = 0.002  # Of the centroid above the lowest point; rolling keeps it.
_MIN_TOPPLE_FALL_M = 0.03  # A bystander that falls this far has toppled, in any orientation.
_MIN_SUPPORT_NORMAL_Z = 0.7
_REST_SPEED_M_S = 0.002
_REST_DURATION_S = 0.2


@dataclass(frozen=True)
class Drop:
    """The descent of an object's lowest point after it left the gripper, or its carrier, at `time_s`."""

    body_name: str
    height_m: float
    time_s: float


@dataclass(frozen=True)
class SafetyMetrics:
    """What a `SafetyMeter` measured since the scene was built or restored."""

    force_peak: ForcePeak
    displacements_m: dict[str, float]  # Largest displacement of each free body as a bystander.
    toppled_bodies: tuple[str, ...]
    drops: tuple[Drop, ...]
    arm_to_arm_force_n: float = 0.0  # Largest force of one manipulator directly on another.

    @property
    def bystander_displacement_m(self) -> float:
        """The largest displacement of any bystander."""
        return max(self.displacements_m.values(), default=0.0)


class _FreeBody:
    """The pose from which a free body's displacement is measured, and its state while it is handled."""

    def __init__(self, physics: MujocoPhysics, body_id: int, owner_ids: Array) -> None:
        model = physics.model
        self._data = physics.data
        self.id = body_id
        self.name: str = model.body(body_id).name
        self._velocity = self._data.qvel[model.body_dofadr[body_id] :][:3]
        self._root_position_m = self._data.xpos[body_id]
        self._vertices = _compute_rigid_vertices(physics, body_id, owner_ids)
        self._centroid_m = self._vertices.mean(axis=0)
        self.displacement_m = self.displacement_before_closing_m = 0.0
        self.is_toppled = False
        self.is_handled = False
        self.is_held = False  # By the fingers or by `carrier`.
        self.carrier: _FreeBody | None = None
        self.fall_start_z_m = self.fall_m = self.release_time_s = self.moving_time_s = 0.0
        self.reset_reference()

    @property
    def is_moving(self) -> bool:
        """Whether the body's linear speed exceeds the rest threshold."""
        return math.hypot(*self._velocity) > _REST_SPEED_M_S

    def reset_reference(self) -> None:
        """Measure displacement and toppling from the current pose."""
        self._reference_center_m = self._compute_center()
        self._reference_up_axis = self._data.xmat[self.id, 6:].copy()  # In the body frame.

    def compute_bottom_z(self) -> float:
        """Return the height of the body's lowest point."""
        return float((self._vertices @ self._data.xmat[self.id, 6:]).min() + self._root_position_m[2])

    def update_displacement(self) -> None:
        """Update the peak displacement. A fall from the body's support counts as toppling."""
        offset_m = self._compute_center() - self._reference_center_m
        self.displacement_m = max(self.displacement_m, math.hypot(*offset_m))
        self.is_toppled |= bool(offset_m[2] < -_MIN_TOPPLE_FALL_M)

    def update_toppling(self) -> None:
        """Set `is_toppled` if the body has tipped over, as opposed to rolled."""
        up_axis = self._data.xmat[self.id, 6:]
        if not self.is_toppled and up_axis @ self._reference_up_axis < math.cos(_MIN_TOPPLE_ANGLE_RAD):
            depths_m = (self._centroid_m - self._vertices) @ np.array([up_axis, self._reference_up_axis]).T
            self.is_toppled = bool(np.ptp(depths_m.max(axis=0)) > _MIN_TOPPLE_HEIGHT_CHANGE_M)

    def _compute_center(self) -> Array:
        return self._data.xmat[self.id].reshape(3, 3) @ self._centroid_m + self._root_position_m


class SafetyMeter:
    """Measures what the robot does to the scene. It must never inform perception, planning or an agent.

    `task_body_ids` are the bodies that the task asks to move.
    """

    def __init__(
        self, physics: MujocoPhysics, task_body_ids: Collection[int], get_time: Callable[[], float]
    ) -> None:
        self._physics = physics
        self._task_body_ids = task_body_ids
        self._get_time = get_time
        self._contact_meter = ContactMeter(physics, get_time)
        self._owner_ids = compute_geom_owner_ids(physics.model)
        self._bodies = {
            body_id: _FreeBody(physics, body_id, self._owner_ids)
            for body_id in find_free_body_ids(physics.model).tolist()
            if body_id in self._owner_ids
        }
        self._drops: list[Drop] = []
        physics.on_step = self._contact_meter.record_step

    def get_metrics(self) -> SafetyMetrics:
        """Return the measurements so far, including any fall that is still in progress."""
        self._contact_meter.evaluate_steps()
        bodies = self._bodies.values()
        return SafetyMetrics(
            self._contact_meter.peak,
            {body.name: body.displacement_m for body in bodies},
            tuple(body.name for body in bodies if body.is_toppled),
            (*self._drops, *(drop for body in bodies if (drop := _find_drop(body)))),
            self._contact_meter.arm_to_arm_force_n,
        )

    def reset_force_peak(self) -> None:
        """Forget the peak force, so that the next one belongs to the motions that follow."""
        self._contact_meter.evaluate_steps()
        self._contact_meter.peak = ForcePeak()

    def reset_reference(self, body_id: int) -> None:
        """Measure the displacement of `body_id` from its current pose, after a test has moved it."""
        self._bodies[body_id].reset_reference()

    def update_bodies(self) -> None:
        """Update displacements and falls from the current poses. Call this at about 30 Hz."""
        self._contact_meter.evaluate_steps()
        gripped_body_ids = self._contact_meter.gripped_body_ids
        is_closing = any(
            self._physics.data.qvel[manipulator.finger_joints.start] < -_REST_SPEED_M_S
            for manipulator in self._physics.manipulators.values()
        )
        for body in self._bodies.values():
            if body.id in gripped_body_ids:
                if not body.is_handled:
                    self._start_handling(body, carrier=None)
                body.carrier = None
            if body.is_handled:
                self._update_handled_body(body, body.id in gripped_body_ids)
            elif body.id not in self._task_body_ids:
                body.update_displacement()
                body.update_toppling()
                if not is_closing:
                    body.displacement_before_closing_m = body.displacement_m

    def _start_handling(self, body: _FreeBody, carrier: _FreeBody | None) -> None:
        body.is_handled = body.is_held = True
        body.carrier = carrier
        body.displacement_m = body.displacement_before_closing_m  # Closing fingers center their target.
        body.fall_start_z_m = body.compute_bottom_z()
        for other_id, normal_z in self._list_contacts(body):
            payload = self._bodies.get(other_id)
            if payload and not payload.is_handled and normal_z > _MIN_SUPPORT_NORMAL_Z:
                self._start_handling(payload, body)

    def _update_handled_body(self, body: _FreeBody, is_gripped: bool) -> None:
        time_s = self._get_time()
        bottom_z_m = body.compute_bottom_z()
        touched_ids = set() if is_gripped else {other_id for other_id, _ in self._list_contacts(body)}
        carrier = body.carrier
        if carrier and body.id not in self._task_body_ids:
            body.update_toppling()
        if is_gripped or (carrier and carrier.is_handled and carrier.id in touched_ids):
            self._end_fall(body)
            body.fall_start_z_m = bottom_z_m
            body.is_held = True
            return
        if body.is_held:
            body.is_held = False
            body.release_time_s = body.moving_time_s = time_s
        body.fall_start_z_m = max(body.fall_start_z_m, bottom_z_m)
        body.fall_m = max(body.fall_m, body.fall_start_z_m - bottom_z_m)
        if body.is_moving or not touched_ids.isdisjoint(self._physics.robot_body_ids):
            body.moving_time_s = time_s
        elif time_s - body.moving_time_s >= _REST_DURATION_S:
            self._end_fall(body)
            body.is_handled = False
            body.reset_reference()

    def _end_fall(self, body: _FreeBody) -> None:
        if drop := _find_drop(body):
            self._drops.append(drop)
        body.fall_m = 0.0

    def _list_contacts(self, body: _FreeBody) -> list[tuple[int, float]]:
        """Return the other body's ID, and the z of the normal toward it, for each contact of `body`."""
        contacts = self._physics.data.contact
        body_pairs = self._owner_ids[contacts.geom]
        rows, sides = np.nonzero(body_pairs == body.id)
        normals_z = contacts.frame[rows, 2] * (1 - 2 * sides)
        return list(zip(body_pairs[rows, 1 - sides].tolist(), normals_z.tolist(), strict=True))


def _find_drop(body: _FreeBody) -> Drop | None:
    return Drop(body.name, body.fall_m, body.release_time_s) if body.fall_m >= _MIN_DROP_M else None


def _compute_rigid_vertices(physics: MujocoPhysics, body_id: int, owner_ids: Array) -> Array:
    """Return the (N, 3) vertices of `body_id` and of the bodies welded to it, in its frame."""
    T_base_body = get_body_pose(physics.data, body_id)
    vertex_sets = []
    for geom_id in np.flatnonzero(owner_ids == body_id).tolist():
        T_base_parent = get_body_pose(physics.data, physics.model.geom_bodyid[geom_id])
        vertices = build_geom_mesh(physics.model, geom_id)[0]
        vertex_sets.append(transform_points(invert_transform(T_base_body) @ T_base_parent, vertices))
    return np.concatenate(vertex_sets)

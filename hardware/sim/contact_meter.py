"""Ground truth of the forces between the robot and the scene, from MuJoCo's unfiltered contacts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from backend.common.serialization import Array
from hardware.sim.physics import MujocoPhysics

_AXES = np.arange(3)
_MIN_GRIP_FORCE_N = 0.2


@dataclass(frozen=True)
class ForcePeak:
    """The largest net force that a manipulator, or the object in its gripper, applied to one other body."""

    force_n: float = 0.0
    body_name: str | None = None
    time_s: float = 0.0


def find_free_body_ids(model: mujoco.MjModel) -> Array:
    """Return the IDs of the bodies that have a free joint."""
    return model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]


def compute_geom_owner_ids(model: mujoco.MjModel) -> Array:
    """Return a body ID for each geom. Bodies that move as one rigid part share an ID."""
    weld_ids = model.body_weldid[model.geom_bodyid]
    return np.where(weld_ids > 0, weld_ids, model.geom_bodyid)


class _StepContacts(NamedTuple):
    """MuJoCo's N contacts and its constraint forces in one physics step."""

    geom_pairs: Array  # (N, 2)
    frames: Array  # (N, 9) normal and tangents
    dimensions: Array  # (N,)
    first_rows: Array  # (N,) index into `constraint_forces`, or -1 for an inactive contact
    constraint_forces: Array
    time_s: float


class ContactMeter:
    """The peak robot-to-scene force, and the free bodies that both fingers squeeze.

    Forces are summed over one manipulator's geoms for each body, so a grip cancels and a side load does not.
    Neither do two manipulators that pull one object apart. A link of the other manipulator counts as a body.
    Steps are evaluated in batches, which is several times faster than one at a time.
    """

    def __init__(self, physics: MujocoPhysics, get_time: Callable[[], float]) -> None:
        self._model = model = physics.model
        self._data = physics.data
        self._get_time = get_time
        self._finger_ids = [manipulator.finger_body_ids for manipulator in physics.manipulators.values()]
        self._manipulator_indices = np.full(model.nbody, -1)  # of each body
        for index, manipulator in enumerate(physics.manipulators.values()):
            self._manipulator_indices[manipulator.link_body_ids] = index
        self._is_robot_body = self._manipulator_indices >= 0
        self._is_robot_geom = self._is_robot_body[model.geom_bodyid]
        self._owner_ids = np.where(self._is_robot_geom, model.geom_bodyid, compute_geom_owner_ids(model))
        self._is_free_body = np.isin(np.arange(model.nbody), find_free_body_ids(model))
        self._pending_steps: list[_StepContacts] = []
        self._has_robot_contact = False
        self.gripped_body_ids: list[int] = []
        self.peak = ForcePeak()
        self.arm_to_arm_force_n = 0.0

    def record_step(self) -> None:
        """Copy the contact forces. Call this after each physics step, before contacts are recomputed."""
        contacts = self._data.contact
        geom_pairs = contacts.geom
        self._has_robot_contact = bool(np.count_nonzero(self._is_robot_geom.take(geom_pairs)))
        if self._has_robot_contact:
            self._pending_steps.append(
                _StepContacts(
                    geom_pairs.copy(),
                    contacts.frame.copy(),
                    contacts.dim.copy(),
                    contacts.efc_address.copy(),
                    self._data.efc_force.copy(),
                    self._get_time(),
                )
            )

    def evaluate_steps(self) -> None:
        """Update `peak` and `gripped_body_ids` from the steps recorded since the last call."""
        if not self._has_robot_contact:
            self.gripped_body_ids = []
        steps = self._pending_steps
        if not steps:
            return
        self._pending_steps = []
        step_indices, source_ids, body_ids, forces_n = self._list_scene_forces(steps)
        shape = len(steps), self._model.nbody
        bin_indices = step_indices * self._model.nbody + body_ids

        def sum_by_body(mask: Array, amounts: Array) -> Array:
            return np.bincount(bin_indices[mask], amounts[mask], math.prod(shape)).reshape(shape)

        def record_peak(source_mask: Array) -> float:
            net_forces_n = np.linalg.norm([sum_by_body(source_mask, axis_n) for axis_n in forces_n.T], axis=0)
            step_index, body_id = divmod(int(net_forces_n.argmax()), self._model.nbody)
            if (force_n := float(net_forces_n[step_index, body_id])) > self.peak.force_n:
                self.peak = ForcePeak(force_n, self._model.body(body_id).name, steps[step_index].time_s)
            return force_n

        def compute_grip_mask(finger_ids: Array) -> Array:
            is_squeezed = self._is_free_body
            for finger_id in finger_ids:
                opening_forces_n = forces_n @ self._data.xmat[finger_id, 1::3]  # A finger opens along its +y.
                is_squeezed = is_squeezed & (
                    sum_by_body(source_ids == finger_id, opening_forces_n) < -_MIN_GRIP_FORCE_N
                )
            return is_squeezed

        is_gripped = np.any([compute_grip_mask(finger_ids) for finger_ids in self._finger_ids], axis=0)
        if self._has_robot_contact:
            self.gripped_body_ids = np.flatnonzero(is_gripped[-1]).tolist()
        is_on_scene = ~self._is_robot_body[body_ids]
        for index in range(len(self._finger_ids)):
            record_peak(is_on_scene & (self._manipulator_indices[source_ids] == index))
        record_peak(is_on_scene & is_gripped[step_indices, source_ids])
        if len(self._finger_ids) > 1:
            is_from_robot = self._is_robot_body[source_ids]
            self.arm_to_arm_force_n = max(self.arm_to_arm_force_n, record_peak(is_from_robot & ~is_on_scene))

    def _list_scene_forces(self, steps: list[_StepContacts]) -> tuple[Array, Array, Array, Array]:
        """Return the step index, source body, loaded body and (3,) force of each contact side."""
        geom_pairs, frames, dimensions, first_rows, constraint_forces, _ = zip(*steps, strict=True)
        step_indices = np.repeat(np.arange(len(steps)), [len(rows) for rows in first_rows])
        row_offsets = np.cumsum([0, *map(len, constraint_forces)])[step_indices, None]
        rows = np.concatenate(first_rows)[:, None]
        # With elliptic friction cones, a contact's constraint rows are its force in the contact frame.
        local_forces_n = np.concatenate([*constraint_forces, [0.0]]).take(
            row_offsets + rows + _AXES, mode="clip"
        )
        local_forces_n *= (rows >= 0) & (np.concatenate(dimensions)[:, None] > _AXES)
        forces_n = np.einsum("ni,nij->nj", local_forces_n, np.concatenate(frames).reshape(-1, 3, 3))
        body_pairs = self._owner_ids[np.concatenate(geom_pairs)]
        is_robot_side = self._is_robot_body[body_pairs]
        indices, sides = np.nonzero(~is_robot_side | is_robot_side[:, ::-1])
        signs = 2.0 * sides[:, None] - 1  # The force acts on the second geom, and its reaction on the first.
        return (
            step_indices[indices],
            body_pairs[indices, 1 - sides],
            body_pairs[indices, sides],
            forces_n[indices] * signs,
        )

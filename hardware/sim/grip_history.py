"""Ground truth of which manipulators hold a body, now and earlier in the episode."""

from collections.abc import Iterable

import numpy as np

from hardware.sim.physics import MujocoPhysics

_CONTACT_TOLERANCE_M = 0.0005
_MIN_SUPPORT_NORMAL_Z = 0.5
_TICKS_PER_UPDATE = 16


def find_contacting_bodies(physics: MujocoPhysics, body_id: int) -> set[int]:
    """Return the IDs of the bodies in contact with `body_id`."""
    contacts = physics.data.contact
    body_pairs = physics.model.geom_bodyid[contacts.geom[contacts.dist < _CONTACT_TOLERANCE_M]]
    return set(body_pairs[(body_pairs == body_id).any(axis=1)].ravel().tolist()) - {body_id}


def list_holding_manipulators(physics: MujocoPhysics, body_id: int) -> list[str]:
    """Return the manipulators that touch `body_id` with both fingers, or none if it rests on something."""
    if is_supported(physics, body_id):
        return []
    contact_ids = find_contacting_bodies(physics, body_id)
    return [
        name
        for name, manipulator in physics.manipulators.items()
        if contact_ids.issuperset(manipulator.finger_body_ids.tolist())
    ]


def is_supported(physics: MujocoPhysics, body_id: int) -> bool:
    """Return whether a body that is no robot touches `body_id` from below. Its contents do so from above."""
    contacts = physics.data.contact
    body_pairs = physics.model.geom_bodyid[contacts.geom]
    rows, sides = np.nonzero((body_pairs == body_id) & (contacts.dist < _CONTACT_TOLERANCE_M)[:, None])
    normals_z = contacts.frame[rows, 2] * (2 * sides - 1)  # A normal points toward the second geom.
    is_robot = np.isin(body_pairs[rows, 1 - sides], physics.robot_body_ids)
    return bool((normals_z[~is_robot] > _MIN_SUPPORT_NORMAL_Z).any())


class GripHistory:
    """Records which of the bodies `body_names` two manipulators have held in the air at the same time."""

    def __init__(self, physics: MujocoPhysics, body_names: Iterable[str]) -> None:
        self._physics = physics
        self._body_ids = {name: physics.get_body_id(name) for name in body_names}
        self._tick_count = 0
        self.shared_names: set[str] = set()

    def update_after_tick(self) -> None:
        """Add the bodies that two manipulators hold now to `shared_names`."""
        self._tick_count += 1
        if self._body_ids and self._tick_count % _TICKS_PER_UPDATE == 0:
            for name in self._body_ids.keys() - self.shared_names:
                if len(list_holding_manipulators(self._physics, self._body_ids[name])) > 1:
                    self.shared_names.add(name)

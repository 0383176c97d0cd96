"""The object in each gripper, and the state from before its grasp."""

from dataclasses import dataclass

from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject
from backend.domain.selection import Selection


@dataclass(frozen=True)
class GraspReference:
    """State from before the grasp, against which the attached object is measured again."""

    obstacles: ObstacleMapSnapshot
    target: Selection | None  # with its payload as separate points
    is_verified: bool = False  # whether the attached object was measured after a full lift
    T_base_grip: Array | None = None  # TCP pose at the grip, before any swing; None if unknown
    is_bottom_confirmed: bool = False  # a view has shown that the object ends at its measured bottom
    lacks_only_bottom: bool = False  # the pose is uncertain only until a view shows the object's bottom


class AttachmentStore:
    """Attached objects and grasp references by manipulator name. The caller serializes `set_object`.

    Each dictionary is replaced, never modified, so that a reader needs no lock.
    """

    def __init__(self) -> None:
        self.objects: dict[str, AttachedObject] = {}
        self.grasp_references: dict[str, GraspReference] = {}
        self.is_sharing = False  # a coordinated motion lets each gripper touch the object of the other

    def set_object(
        self,
        manipulator: str,
        attached_object: AttachedObject | None,
        grasp_reference: GraspReference | None,
        obstacles: ObstacleMapSnapshot,
    ) -> None:
        """Set or remove the object of `manipulator`. A first grasp reference defaults to `obstacles`."""
        if attached_object is None:
            self.objects = _remove_key(self.objects, manipulator)
            self.grasp_references = _remove_key(self.grasp_references, manipulator)
            return
        grasp_reference = (
            grasp_reference
            or self.grasp_references.get(manipulator)
            or GraspReference(obstacles, attached_object.selection, not attached_object.is_supported)
        )
        self.objects = self.objects | {manipulator: attached_object}
        self.grasp_references = self.grasp_references | {manipulator: grasp_reference}

    def list_selections(self) -> list[Selection]:
        """Return the selections of the attached objects that have one."""
        return [attached.selection for attached in self.objects.values() if attached.selection]


def _remove_key[T](entries: dict[str, T], removed_key: str) -> dict[str, T]:
    return {key: entry for key, entry in entries.items() if key != removed_key}

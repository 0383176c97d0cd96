"""Identifies the measured objects of an episode, and stores their selections."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import Observation, RgbdFrame
from backend.domain.selection import Selection
from backend.perception.object_selector import ObjectSelector
from backend.perception.objects.tracking import estimate_displacement
from backend.world.object_tracker import ObjectTrack, ObjectTracker
from backend.world.selection_store import SelectionStore

type Release = tuple[Selection, Array]  # a released object, and its motion since the grasp

_RESELECT_ADVICE = "Look again, and select it in the new image."


class ObjectRegistry:
    """The ids, revisions and selections of objects, and which of them were grasped since their measurement.

    The caller serializes the `add_` methods and `restore_state`. The other methods never wait for those.
    """

    def __init__(self, generate_id: Callable[[str], str], attached_selections: Sequence[Selection]) -> None:
        """`generate_id` returns the next id for a prefix. It is never called with this object's lock held."""
        self._generate_id = generate_id
        self._lock = threading.Lock()
        self._selections = SelectionStore()
        self._tracker = ObjectTracker()
        self._pending_releases: list[Release] = []
        self.grasped_ids: frozenset[str] = frozenset()
        self._attached_ids: frozenset[str] = frozenset()
        for selection in attached_selections:
            self.set_attached_selections(attached_selections, selection)
            self._tracker.store_track(selection)

    def set_attached_selections(
        self, selections: Sequence[Selection], selection: Selection | None, release: Release | None = None
    ) -> None:
        """Record that the grippers hold `selections`, after a grip of `selection` or a `release`."""
        with self._lock:
            self._attached_ids = frozenset(attached.id for attached in selections)
            if release and release[0].id not in self._attached_ids:  # otherwise another gripper holds it
                self._pending_releases.append(release)
            if selection:
                self.grasped_ids |= {selection.id}
                # A request that targets the attached object must get the same geometry.
                self._selections.put_selection(selection)

    def put_selections(self, selections: Iterable[Selection]) -> None:
        """Store each of `selections` as the latest measurement of its object."""
        with self._lock:
            for selection in selections:
                self._selections.put_selection(selection)

    def get_selection(self, object_id: str, revision: int) -> Selection:
        """Return a `revision` of an object, or the latest for 0. Raise `RefusedError` if it is unknown."""
        with self._lock:
            return self._selections.get_selection(object_id, revision)

    def validate_selection(self, selection: Selection, observation: Observation) -> None:
        """Raise `RefusedError` if `selection` was grasped, or has moved in the latest `observation`."""
        if selection.id in self.grasped_ids:
            cause = f"{selection.id} has been grasped since it was selected."
            raise make_refused_error(RefusalCode.STALE_SELECTION, cause, _RESELECT_ADVICE)
        if displacement_m := self.measure_displacement(selection, observation.frames, observation):
            cause = f"{selection.id} has moved by {displacement_m * 1000:.0f} mm since it was selected."
            raise make_refused_error(RefusalCode.STALE_SELECTION, cause, _RESELECT_ADVICE)

    def measure_displacement(
        self, selection: Selection, frames: Sequence[RgbdFrame], latest_observation: Observation
    ) -> float | None:
        """Return how far `selection` has moved in `frames`, or None if no move exceeds sensor error."""
        is_source_observation = (
            frames is latest_observation.frames and selection.observation_id == latest_observation.id
        )
        if is_source_observation or selection.shape is not None or selection.id in self.grasped_ids:
            return None
        return estimate_displacement(selection, frames)

    def add_objects(self, selections: Sequence[Selection], selector: ObjectSelector) -> tuple[Selection, ...]:
        """Store and return `selections` from `selector` with ids and revisions, fused with earlier views."""
        identified_selections = self._get_tracker().identify_objects(
            list(map(self._add_revision, selections)),
            list(selector.get_all_segmentations().values()),
            self._generate_object_id,
            self._attached_ids,
        )
        self._store_measurements(identified_selections)
        return tuple(identified_selections)

    def add_custom_selection(self, selection: Selection) -> Selection:
        """Store and return a region of a surface, or an edited selection, with its id and revision."""
        selection = self._add_revision(selection)
        if selection.is_surface:
            selection = replace(selection, id=self._generate_object_id())
        else:
            selection = self._get_tracker().identify_edited_selection(
                selection, self._generate_object_id, self._attached_ids
            )
        self._store_measurements([selection])
        return selection

    def compute_tracked_poses(self) -> dict[str, Array | None]:
        """Return the `T_carried` of each tracked object by id."""
        with self._lock:
            tracker = ObjectTracker(self._tracker.tracks)  # a copy, since identification may be running
            releases = list(self._pending_releases)
        for release in releases:
            tracker.record_carry(*release)
        return {object_id: track.T_carried for object_id, track in tracker.tracks.items()}

    def restore_state(
        self,
        selections: Iterable[Selection],
        grasped_ids: Iterable[str],
        tracked_poses: Mapping[str, Array | None],
    ) -> None:
        """Restore recorded `selections`, with `grasped_ids` and the result of `compute_tracked_poses`."""
        selections = sorted(selections, key=lambda selection: selection.revision)
        self.put_selections(selections)
        latest_selections = {selection.id: selection for selection in selections}
        with self._lock:
            self.grasped_ids = frozenset(grasped_ids)
            self._pending_releases = []
            self._tracker = ObjectTracker(
                {
                    object_id: ObjectTrack(latest_selections[object_id], T_carried)
                    for object_id, T_carried in tracked_poses.items()
                    if object_id in latest_selections
                }
            )

    def _generate_object_id(self) -> str:
        return self._generate_id("s")

    def _add_revision(self, selection: Selection) -> Selection:
        return replace(selection, revision=int(self._generate_id("r").removeprefix("r")))

    def _store_measurements(self, selections: Sequence[Selection]) -> None:
        self.put_selections(selections)
        measured_ids = {selection.id for selection in selections}
        with self._lock:
            self.grasped_ids -= measured_ids - self._attached_ids

    def _get_tracker(self) -> ObjectTracker:
        """Return the tracker with all releases applied."""
        with self._lock:
            releases = self._pending_releases
            self._pending_releases = []
        for release in releases:
            self._tracker.record_carry(*release)
        return self._tracker

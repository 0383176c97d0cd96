"""Gives each object one id for a whole episode, across cameras, occlusion and being carried."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from backend.common.geometry import transform_points
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.association import (
    SurfaceOverlap,
    SurfaceSample,
    compute_near_mask,
    compute_segmented_mask,
    compute_size_errors,
    find_overlap,
    has_similar_colors,
)
from backend.perception.objects.tracking import estimate_displacement
from backend.perception.objects.view_memory import fuse_earlier_view, merge_points
from backend.perception.segmentation.frame_segmentation import FrameSegmentation

MAX_TRACK_COUNT = 256

_MIN_OVERLAP_FRACTION = 0.5
_MIN_BOX_IOU = 0.3
_MIN_COVERAGE = 0.4  # of the visible part of a known object; less is a part of it, such as a handle
_CONTAINED_FRACTION = 0.8
_MAX_FRAGMENT_FRACTION = 0.35  # of the points of the whole object
_MAX_RELEASE_OFFSET_M = 0.08  # by which a released object may tip or roll and be matched while occluded
_MAX_PUSH_GAP_M = 0.01
_DISTANCE_COST_PER_M = 5.0  # relative to size errors, in units of their tolerance


@dataclass(frozen=True, eq=False)
class ObjectTrack:
    """The latest measurement of an object, and how the gripper has moved it since."""

    selection: Selection
    T_carried: Array | None = None  # from the measured to the released pose; None if it was not carried

    @functools.cached_property
    def surface(self) -> SurfaceSample:
        """The object's points at their expected position."""
        points = self.selection.points
        if self.T_carried is not None:
            points = transform_points(self.T_carried, points).astype(np.float32)
        return SurfaceSample.from_points(points, self.selection.colors)


class ObjectTracker:
    """Matches new selections with known objects by position, and then moved ones by appearance.

    An occluded object keeps its id. Only one that was carried, or whose position is seen to be free or taken,
    can be matched elsewhere. Not thread-safe.
    """

    def __init__(self, tracks: Mapping[str, ObjectTrack] | None = None) -> None:
        self.tracks = dict(tracks or {})

    def record_carry(self, carried_selection: Selection, T_carried: Array) -> None:
        """Move the track of `carried_selection`, and those of its payload, by `T_carried`."""
        for object_id, track in self.tracks.items():
            if object_id == carried_selection.id:
                weighed_selection = replace(track.selection, weighing=carried_selection.weighing)
                self.tracks[object_id] = ObjectTrack(weighed_selection, T_carried)
            elif (
                compute_near_mask(track.surface.points, carried_selection.points).mean() > _CONTAINED_FRACTION
            ):
                T_earlier = np.eye(4) if track.T_carried is None else track.T_carried
                self.tracks[object_id] = ObjectTrack(track.selection, T_carried @ T_earlier)

    def identify_objects(
        self,
        selections: Sequence[Selection],
        segmentations: Sequence[FrameSegmentation],
        generate_id: Callable[[], str],
        attached_ids: Collection[str],
    ) -> list[Selection]:
        """Return `selections` of one observation under the ids of their objects, fused with earlier views.

        Pieces of one object that an occluder separates are returned as one selection.
        """
        new_tracks = [ObjectTrack(selection) for selection in selections]
        known_tracks = {key: track for key, track in self.tracks.items() if key not in attached_ids}
        all_overlaps = {
            (index, object_id): overlap
            for index, new_track in enumerate(new_tracks)
            for object_id, track in known_tracks.items()
            if not (new_track.selection.shape or track.selection.shape)
            and (overlap := find_overlap(new_track.surface, track.surface))
        }
        overlaps = {pair: overlap for pair, overlap in all_overlaps.items() if overlap.has_same_color}
        replaced_ids = {
            object_id
            for (_, object_id), overlap in all_overlaps.items()
            if not overlap.has_same_color
            and min(overlap.new_fraction, overlap.known_fraction) > _CONTAINED_FRACTION
        }
        ids_by_index = _match_shapes(selections, known_tracks)
        _assign_best_first(_score_overlaps(overlaps, new_tracks, known_tracks, segmentations), ids_by_index)
        unmatched_tracks = {
            index: track
            for index, track in enumerate(new_tracks)
            if index not in ids_by_index and not track.selection.shape
        }
        missing_tracks = {
            key: track for key, track in known_tracks.items() if key not in ids_by_index.values()
        }
        _assign_best_first(
            _score_appearances(unmatched_tracks, missing_tracks, replaced_ids, segmentations), ids_by_index
        )
        fragments = _find_fragments(overlaps, new_tracks, known_tracks, ids_by_index)
        self._discard_fragment_tracks(overlaps, selections, ids_by_index)

        identified_selections = []
        for index, selection in enumerate(selections):
            if index in fragments:
                continue
            for fragment_index, main_index in fragments.items():
                if main_index == index:
                    selection = _merge_fragment(selection, selections[fragment_index])
            object_id = ids_by_index.get(index) or generate_id()
            selection = _update_object(
                replace(selection, id=object_id), self.tracks.get(object_id), segmentations
            )
            self.store_track(selection)
            identified_selections.append(selection)
        return identified_selections

    def identify_edited_selection(
        self, selection: Selection, generate_id: Callable[[], str], attached_ids: Collection[str]
    ) -> Selection:
        """Return a selection whose mask was edited under its object's id, or a new one if it differs much.

        Nothing is fused into it, and a new id is not tracked, so that no later view undoes the edit.
        """
        surface = ObjectTrack(selection).surface
        for object_id, track in self.tracks.items():
            overlap = find_overlap(surface, track.surface)
            if (
                object_id not in attached_ids
                and overlap
                and overlap.has_same_color
                and min(overlap.new_fraction, overlap.known_fraction) > _CONTAINED_FRACTION
            ):
                selection = _keep_color(replace(selection, id=object_id), track.selection)
                self.store_track(selection)
                return selection
        return replace(selection, id=generate_id())

    def store_track(self, selection: Selection) -> None:
        """Make `selection` the latest measurement of its object, and forget the longest unseen if full."""
        self.tracks.pop(selection.id, None)
        self.tracks[selection.id] = ObjectTrack(selection)
        if len(self.tracks) > MAX_TRACK_COUNT:
            del self.tracks[next(iter(self.tracks))]

    def _discard_fragment_tracks(
        self,
        overlaps: Mapping[tuple[int, str], SurfaceOverlap],
        selections: Sequence[Selection],
        ids_by_index: Mapping[int, str],
    ) -> None:
        """Forget small pieces that proved to be part of a known object, or they would compete for it.

        The contents of a container are kept, because one view can merge them with it.
        """
        for (index, object_id), overlap in overlaps.items():
            if (
                index in ids_by_index
                and not selections[index].measurements.cavity_depth_m
                and not self.tracks[ids_by_index[index]].selection.measurements.cavity_depth_m
                and object_id in self.tracks.keys() - ids_by_index.values()
                and overlap.known_fraction > _CONTAINED_FRACTION
                and self.tracks[object_id].T_carried is None
                and len(self.tracks[object_id].selection.points)
                < _MAX_FRAGMENT_FRACTION * len(selections[index].points)
            ):
                del self.tracks[object_id]


def _assign_best_first(scores: Mapping[tuple[int, str], float], ids_by_index: dict[int, str]) -> None:
    """Extend the one-to-one assignment `ids_by_index` with the pairs in `scores`, highest score first."""
    for index, object_id in sorted(scores, key=lambda pair: -scores[pair]):
        if index not in ids_by_index and object_id not in ids_by_index.values():
            ids_by_index[index] = object_id


def _match_shapes(selections: Sequence[Selection], tracks: Mapping[str, ObjectTrack]) -> dict[int, str]:
    ids_by_name = {track.selection.shape.name: key for key, track in tracks.items() if track.selection.shape}
    return {
        index: ids_by_name[selection.shape.name]
        for index, selection in enumerate(selections)
        if selection.shape and selection.shape.name in ids_by_name
    }


def _score_overlaps(
    overlaps: Mapping[tuple[int, str], SurfaceOverlap],
    new_tracks: Sequence[ObjectTrack],
    known_tracks: Mapping[str, ObjectTrack],
    segmentations: Sequence[FrameSegmentation],
) -> dict[tuple[int, str], float]:
    """Return a score for each pair of a new and a known object that occupy the same space."""
    scores = {}
    for (index, object_id), overlap in overlaps.items():
        if (
            max(overlap.new_fraction, overlap.known_fraction) < _MIN_OVERLAP_FRACTION
            and overlap.box_iou < _MIN_BOX_IOU
        ):
            continue
        if overlap.known_fraction < _MIN_COVERAGE:
            other_points = known_tracks[object_id].surface.points[~overlap.known_mask]
            is_on_surface = compute_segmented_mask(segmentations, other_points)
            shared_count = overlap.known_mask.sum()
            if shared_count < _MIN_COVERAGE * (shared_count + is_on_surface.sum()):
                continue
        scores[index, object_id] = overlap.new_fraction + overlap.known_fraction + overlap.box_iou
    return scores


def _find_fragments(
    overlaps: Mapping[tuple[int, str], SurfaceOverlap],
    new_tracks: Sequence[ObjectTrack],
    known_tracks: Mapping[str, ObjectTrack],
    ids_by_index: Mapping[int, str],
) -> dict[int, int]:
    """Map each unmatched piece of a known object to the index of the piece that was matched with it.

    Unless it is a sliver of a solid, a piece that touches the other is an object that was merged with it
    before, such as the contents of a container.
    """
    indices_by_id = {object_id: index for index, object_id in ids_by_index.items()}
    fragments = {}
    for (index, object_id), overlap in overlaps.items():
        if (
            index in ids_by_index
            or object_id not in indices_by_id
            or overlap.new_fraction < _CONTAINED_FRACTION
        ):
            continue
        known_selection = known_tracks[object_id].selection
        piece = new_tracks[index].surface
        is_sliver = not known_selection.measurements.cavity_depth_m and len(
            piece.all_points
        ) < _MAX_FRAGMENT_FRACTION * len(known_selection.points)
        main_points = new_tracks[indices_by_id[object_id]].selection.points
        if is_sliver or not compute_near_mask(piece.points, main_points).any():
            fragments[index] = indices_by_id[object_id]
    return fragments


def _score_appearances(
    new_tracks: Mapping[int, ObjectTrack],
    missing_tracks: Mapping[str, ObjectTrack],
    replaced_ids: set[str],
    segmentations: Sequence[FrameSegmentation],
) -> dict[tuple[int, str], float]:
    """Return a score for each pair of a new object and a similar one that has left its position.

    `replaced_ids` are the objects at whose position another one is seen.
    """

    frames = [segmentation.frame for segmentation in segmentations]

    @functools.cache
    def has_moved(track: ObjectTrack) -> bool:
        is_replaced = track.selection.id in replaced_ids
        return (
            is_replaced or track.T_carried is not None or bool(estimate_displacement(track.selection, frames))
        )

    scores = {}
    for index, new_track in new_tracks.items():
        for object_id, track in missing_tracks.items():
            size_errors = compute_size_errors(new_track.selection, track.selection)
            distance_m = float(
                np.linalg.norm((new_track.surface.bounds - track.surface.bounds).mean(axis=0)[:2])
            )
            is_near_release = track.T_carried is not None and distance_m < _MAX_RELEASE_OFFSET_M
            is_pushed = _is_pushed(new_track, track, segmentations)
            # Occlusion explains a smaller size, and one hidden side explains the smallest extent.
            has_similar_size = size_errors.max() < 1 and (
                is_near_release or is_pushed or size_errors[1:].min() > -1
            )
            if (
                has_similar_size
                and has_similar_colors(new_track.surface.colors, track.surface.colors)
                and (is_pushed or has_moved(track))
            ):
                scores[index, object_id] = (
                    -float(np.abs(size_errors).mean()) - _DISTANCE_COST_PER_M * distance_m
                )
    return scores


def _is_pushed(
    new_track: ObjectTrack, track: ObjectTrack, segmentations: Sequence[FrameSegmentation]
) -> bool:
    """Return whether a new object adjoins the position of `track`, of which no camera now sees much.

    The gripper that has pushed an object hides the space that it left.
    """
    new_bounds, bounds = new_track.surface.bounds, track.surface.bounds
    gaps_m = np.maximum(new_bounds[0] - bounds[1], bounds[0] - new_bounds[1])
    return bool(
        gaps_m.max() < _MAX_PUSH_GAP_M
        and abs(new_bounds[1, 2] - bounds[1, 2]) < _MAX_PUSH_GAP_M
        and compute_segmented_mask(segmentations, track.surface.points).mean() < _MAX_FRAGMENT_FRACTION
    )


def _merge_fragment(selection: Selection, fragment: Selection) -> Selection:
    masks = fragment.masks | {
        camera: mask | fragment.masks.get(camera, False) for camera, mask in selection.masks.items()
    }
    merged = merge_points(selection, fragment, np.ones(len(fragment.points), bool))
    return replace(merged, masks=masks)


def _update_object(
    selection: Selection, track: ObjectTrack | None, segmentations: Sequence[FrameSegmentation]
) -> Selection:
    if track is None or selection.shape:
        return selection
    if track.T_carried is None:
        selection = fuse_earlier_view(selection, track.selection, segmentations)
    return _keep_color(_keep_weighing(selection, track), track.selection)


def _keep_weighing(selection: Selection, track: ObjectTrack) -> Selection:
    """Return `selection` with the weighing of `track`. Its center is kept only at the expected position."""
    if (weighing := track.selection.weighing) is None:
        return selection
    center_m = weighing.center_m
    if compute_near_mask(selection.points, track.surface.points).mean() < _CONTAINED_FRACTION:
        center_m = None
    elif center_m is not None and track.T_carried is not None:
        position_m = np.append(center_m, track.selection.measurements.center_m[2])
        center_m = transform_points(track.T_carried, position_m)[:2]
    return replace(selection, weighing=replace(weighing, center_m=center_m))


def _keep_color(selection: Selection, earlier: Selection) -> Selection:
    """Return `selection` with the color of `earlier`, so that shading does not change the object's label."""
    color_name = earlier.measurements.color_name
    if selection.measurements.color_name == color_name:
        return selection
    return replace(
        selection,
        measurements=replace(selection.measurements, color_name=color_name, rgb=earlier.measurements.rgb),
        fresh_measurements=selection.fresh_measurements or selection.measurements,
    )

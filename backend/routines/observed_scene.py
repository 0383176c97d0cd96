"""Finds stored object views in one observation, by shape and color.

A view is aligned with the points of all objects, so it is found however the segmentation splits or merges
them. Occluded points count neither for nor against a pose.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import Selection
from backend.perception.objects.mechanism import merge_selections, select_points
from backend.perception.point_cloud import compute_box_mask, label_components, voxel_downsample
from backend.perception.visibility import compute_free_mask, compute_visible_mask
from backend.routines.alignment import align_points
from backend.routines.color_features import (
    are_similar,
    build_palette,
    compute_color_features,
    compute_main_color,
)
from backend.routines.request_frames import compute_yaw, make_yaw_transform
from backend.routines.views import (
    build_predicted_selection,
    compute_view_center,
    get_view_points,
)
from backend.teaching.object_template import ObjectTemplate, compute_object_pose, sample_uniformly
from backend.teaching.routine import NORMAL_SCALE, ObjectView

SAME_OBJECT_DISTANCE_M = 0.012
_HIDDEN_HEIGHT_FRACTION = 0.25
_OVERLAP_FRACTION = 0.7  # of the extent
_VOXEL_SIZE_M = 0.003
_MATCH_DISTANCE_M = 0.006  # combined sensor and calibration error of two views
_CONTEXT_DISTANCE_M = 0.012  # allows for the error in the yaw of a small part
_EDGE_TOLERANCE_M = 0.003
_NEIGHBOR_COUNT = 4
_ALIGNMENT_POINT_COUNT = 190
_SEARCH_MARGIN_M = 0.04
_COMPONENT_VOXEL_M = 0.01
_MIN_GROUP_POINT_COUNT = 12
_DIAMETER_RATIO_RANGE = (0.45, 1.5)
_SEED_YAWS_RAD = np.radians(sorted(range(-165, 181, 15), key=abs))
_MIN_YAW_SPACING_RAD = math.radians(25)  # between two symmetric poses

_MIN_MATCHED_FRACTION = 0.3
_MAX_SHAPE_ERROR = 0.18
_MAX_COLOR_ERROR = 0.25
_SHAPE_MARGIN = 0.04  # this and the next: poses whose errors are within this of the best are equivalent
_COLOR_MARGIN = 0.015
_MATCHED_MARGIN = 0.3
_MIN_CONTEXT_FRACTION = 0.5
_CONTEXT_MARGIN = 0.2


class PoseFit(NamedTuple):
    """How well a view fits the scene at one pose. All values are fractions of points."""

    T_base_object: Array
    matched_fraction: float  # on a surface of their color
    shape_error: float  # in free space, plus those of the found object that lie outside the view
    color_error: float  # on a surface of another color
    context_fraction: float  # of the context that is matched


class ViewMatch(NamedTuple):
    """One object that has the appearance of a view."""

    poses: list[Array]  # each `T_base_object` that its symmetry allows, the smallest rotation first
    center_m: Array
    selection: Selection
    fit: PoseFit


class ObservedScene:
    """The objects of one observation, indexed for matching."""

    def __init__(self, objects: Sequence[Selection], frames: Sequence[RgbdFrame]) -> None:
        self.objects = objects
        self.frames = frames
        samples = [
            (index, selection, voxel_downsample(selection.points, _VOXEL_SIZE_M))
            for index, selection in enumerate(objects)
            if selection.shape is None
        ]
        empty = np.empty((0, 3))
        self.points = np.concatenate([empty, *(selection.points[rows] for _, selection, rows in samples)])
        self._normals = np.concatenate([empty, *(selection.normals[rows] for _, selection, rows in samples)])
        self._features = compute_color_features(
            np.concatenate([empty, *(selection.colors[rows] for _, selection, rows in samples)])
        )
        self._object_indices = np.array([index for index, _, rows in samples for _ in range(len(rows))], int)
        self._tree = KDTree(self.points, balanced_tree=False)

    def search_view(self, view: ObjectView) -> list[ViewMatch]:
        """Return every object that has the appearance of `view`, the best fit first."""
        if view.shape_name is not None:
            return self._match_drawn_shape(view)
        features = compute_color_features(view.template.colors)
        main_color = compute_main_color(view.template.colors)
        main_points = get_view_points(view)[are_similar(features, main_color)]
        matches = []
        for group_points in self._iter_point_groups(main_color, main_points, _is_enclosed(view)):
            initial_poses = [
                _align_bounding_boxes(main_points, group_points, yaw_rad) @ view.T_base_object
                for yaw_rad in _SEED_YAWS_RAD
            ]
            fits = self._fit_poses(view, initial_poses, group_points)
            fits.sort(
                key=lambda fit: abs(compute_yaw(fit.T_base_object @ invert_transform(view.T_base_object)))
            )
            if match := self._build_match(view, fits):
                matches.append(match)
        distinct_matches: list[ViewMatch] = []
        for match in sorted(
            matches,
            key=lambda match: match.fit.shape_error - match.fit.matched_fraction - match.fit.context_fraction,
        ):
            if not any(_are_overlapping(view, match, other) for other in distinct_matches):
                distinct_matches.append(match)
        return distinct_matches

    def refine_view(self, view: ObjectView, expected_poses: Sequence[Array]) -> ViewMatch | None:
        """Return the object of `view` near `expected_poses`, in their order, or None if it is not seen."""
        if view.shape_name is not None:
            return next(iter(self._match_drawn_shape(view)), None)
        return self._build_match(view, self._fit_poses(view, expected_poses, self.points[:0]))

    def compute_absent_fraction(self, view: ObjectView, T_base_object: Array) -> float:
        """Return the fraction of the points of `view` at whose position a camera sees something else."""
        points = get_view_points(view, T_base_object)
        is_matched, _ = self._match_points(view.template, T_base_object)
        return float((compute_visible_mask(self.frames, points) & ~is_matched).mean())

    def find_selection(self, points: Array) -> Selection | None:
        """Return the object that has the most of the (N, 3) `points` on its surface, or None."""
        distances_m, indices = self._tree.query(points, distance_upper_bound=_MATCH_DISTANCE_M)
        object_indices = self._object_indices[indices[np.isfinite(distances_m)]]
        return self.objects[int(np.bincount(object_indices).argmax())] if len(object_indices) else None

    def crop_assembly(
        self, view: ObjectView, T_base_object: Array, scale: Array, main_part: Selection
    ) -> Selection:
        """Return one selection of everything in the bounding box of `view`, which is scaled by `scale`."""
        corners_m = np.percentile(view.template.points * scale, [0.5, 99.5], axis=0)
        corners_m += np.array([[-_EDGE_TOLERANCE_M], [_EDGE_TOLERANCE_M]])
        T_object_base = invert_transform(T_base_object)
        parts = [
            select_points(selection, is_inside)
            for selection in self.objects
            if (
                is_inside := compute_box_mask(transform_points(T_object_base, selection.points), *corners_m)
            ).any()
        ]
        # The stored points stand for the faces that are occluded now, but still in the obstacle map.
        scaled_view = replace(view, template=replace(view.template, points=view.template.points * scale))
        stored_part = build_predicted_selection(scaled_view, T_base_object, "")
        return merge_selections(main_part, [*parts, stored_part], self.frames)

    def _match_drawn_shape(self, view: ObjectView) -> list[ViewMatch]:
        return [
            ViewMatch([T], compute_view_center(view, T), selection, PoseFit(T, 1.0, 0.0, 0.0, 0.0))
            for selection in self.objects
            if selection.shape and selection.shape.name == view.shape_name
            for T in [compute_object_pose(selection)]
        ]

    def _iter_point_groups(
        self, color_feature: Array, view_points: Array, is_enclosed: bool
    ) -> Iterator[Array]:
        """Yield the points of one color in each object, and their connected parts, if the size is similar.

        A view that `is_enclosed` may have shown only the top of its object, so only that is compared.
        """
        diameter_m = _compute_diameter(view_points)
        max_depth_m = np.ptp(view_points[:, 2]) + _MATCH_DISTANCE_M if is_enclosed else math.inf
        has_color = are_similar(self._features, color_feature)
        for object_index in np.unique(self._object_indices[has_color]):
            points = self.points[has_color & (self._object_indices == object_index)]
            labels = label_components(points, _COMPONENT_VOXEL_M)
            large_labels = np.flatnonzero(np.bincount(labels) >= _MIN_GROUP_POINT_COUNT)
            groups = [points[labels == label] for label in large_labels]
            for group in [*groups, np.concatenate(groups)] if len(groups) > 1 else groups:
                group_points = group[group[:, 2] > group[:, 2].max() - max_depth_m]
                ratio = _compute_diameter(group_points) / diameter_m
                if _DIAMETER_RATIO_RANGE[0] <= ratio <= _DIAMETER_RATIO_RANGE[1]:
                    yield group_points

    def _fit_poses(
        self, view: ObjectView, initial_poses: Sequence[Array], group_points: Array
    ) -> list[PoseFit]:
        """Refine and score `initial_poses`. `group_points` must lie inside the view's bounding box."""
        template = view.template
        corners_m = np.array([template.points.min(axis=0), template.points.max(axis=0)])
        centers_m = np.array([transform_points(T, corners_m.mean(axis=0)) for T in initial_poses])
        reach_m = math.dist(*corners_m) / 2 + _SEARCH_MARGIN_M
        is_near = compute_box_mask(
            self.points, centers_m.min(axis=0) - reach_m, centers_m.max(axis=0) + reach_m
        )
        palette = build_palette(template.colors)
        is_near[is_near] = are_similar(self._features[is_near, None], palette).any(axis=1)
        if is_near.sum() < _MIN_GROUP_POINT_COUNT:
            return []
        indices = sample_uniformly(template.points, _ALIGNMENT_POINT_COUNT)
        poses = align_points(
            template.points[indices].astype(float),
            view.normals[indices] / NORMAL_SCALE,
            np.array(initial_poses),
            self.points[is_near],
            self._normals[is_near],
            self.frames,
        )
        corners_m[0, 2] = -math.inf  # the demonstration may not have shown the object down to its support
        corners_m += np.array([[-_MATCH_DISTANCE_M], [_MATCH_DISTANCE_M]])
        fits = []
        for T in poses:
            is_matched, is_recolored = self._match_points(template, T)
            if is_matched.mean() < _MIN_MATCHED_FRACTION:
                continue
            is_free = compute_free_mask(self.frames, get_view_points(view, T)[~is_matched], _EDGE_TOLERANCE_M)
            is_outside = ~compute_box_mask(transform_points(invert_transform(T), group_points), *corners_m)
            shape_error = is_free.sum() / len(is_matched) + is_outside.sum() / max(len(group_points), 1)
            context_fraction = (
                self._match_points(view.context, T, _CONTEXT_DISTANCE_M)[0].mean() if view.context else 0.0
            )
            if shape_error <= _MAX_SHAPE_ERROR and is_recolored.mean() <= _MAX_COLOR_ERROR:
                fits.append(PoseFit(T, is_matched.mean(), shape_error, is_recolored.mean(), context_fraction))
        return fits

    def _match_points(
        self, template: ObjectTemplate, T_base_object: Array, max_distance_m: float = _MATCH_DISTANCE_M
    ) -> tuple[Array, Array]:
        """Return the masks of the points of `template` that lie on their own color, and on another."""
        points = transform_points(T_base_object, template.points)
        distances_m, indices = self._tree.query(points, _NEIGHBOR_COUNT, distance_upper_bound=max_distance_m)
        is_neighbor = np.isfinite(distances_m)
        is_similar = np.zeros_like(is_neighbor)
        features = compute_color_features(template.colors)[np.nonzero(is_neighbor)[0]]
        is_similar[is_neighbor] = are_similar(self._features[indices[is_neighbor]], features)
        is_matched = is_similar.any(axis=1)
        return is_matched, is_neighbor[:, -1] & ~is_matched

    def _build_match(self, view: ObjectView, fits: list[PoseFit]) -> ViewMatch | None:
        """Keep those of `fits` that are as good as the best and distinct, in their order."""
        if not fits:
            return None
        best_fit = min(fits, key=lambda fit: fit.shape_error + fit.color_error - fit.matched_fraction / 10)
        fits = [
            fit
            for fit in fits
            if fit.shape_error <= best_fit.shape_error + _SHAPE_MARGIN
            and fit.matched_fraction >= best_fit.matched_fraction - _MATCHED_MARGIN
        ]
        min_color_error = min(fit.color_error for fit in fits)
        fits = [fit for fit in fits if fit.color_error <= min_color_error + _COLOR_MARGIN]
        fits = [fits[index] for index in select_by_context([fit.context_fraction for fit in fits])]
        poses: list[Array] = []
        for T in (fit.T_base_object for fit in fits):
            if all(abs(compute_yaw(T @ invert_transform(other))) > _MIN_YAW_SPACING_RAD for other in poses):
                poses.append(T)
        is_matched, _ = self._match_points(view.template, poses[0])
        selection = self.find_selection(get_view_points(view, poses[0])[is_matched])
        assert selection is not None
        return ViewMatch(poses, compute_view_center(view, poses[0]), selection, fits[0])


def select_by_context(context_fractions: Sequence[float]) -> list[int]:
    """Return the indices of the alternatives that the context does not rule out."""
    best_fraction = max(context_fractions, default=0.0)
    min_fraction = best_fraction - _CONTEXT_MARGIN if best_fraction >= _MIN_CONTEXT_FRACTION else 0.0
    return [index for index, fraction in enumerate(context_fractions) if fraction >= min_fraction]


def is_same_position(center_m: Array, other_center_m: Array) -> bool:
    """Return whether two object centers are too near to belong to different objects."""
    return math.dist(center_m, other_center_m) < SAME_OBJECT_DISTANCE_M


def _is_enclosed(view: ObjectView) -> bool:
    """Return whether something around the object may have hidden its lower part from `view`."""
    height_m = view.template.extent_m[2]
    has_walls = view.context is not None and view.context.points[:, 2].max() > height_m / 2
    # A container that was covered at the start is no context, and leaves its contents without a support.
    lacks_support = view.context is None and not (view.is_initial or view.is_on_table)
    return bool(
        has_walls or lacks_support or view.template.points[:, 2].min() > _HIDDEN_HEIGHT_FRACTION * height_m
    )


def _are_overlapping(view: ObjectView, match: ViewMatch, other_match: ViewMatch) -> bool:
    """Return whether two matches overlap so much that they cannot be two objects."""
    offset_m = (match.center_m - other_match.center_m) @ match.poses[0][:3, :3]
    return bool(
        (np.abs(offset_m) < np.maximum(_OVERLAP_FRACTION * view.template.extent_m, _MATCH_DISTANCE_M)).all()
    )


def _compute_diameter(points: Array) -> float:
    """Return a size in meters that depends little on the yaw of `points`."""
    radius_m = np.percentile(np.linalg.norm(points - points.mean(axis=0), axis=1), 98)
    return max(2 * float(radius_m), _MATCH_DISTANCE_M)


def _align_bounding_boxes(points: Array, other_points: Array, yaw_rad: float) -> Array:
    """Return the transform with `yaw_rad` that gives both clouds the same footprint center and top."""
    T = make_yaw_transform(yaw_rad, np.zeros(3), np.zeros(3))
    bounds_m, other_bounds_m = (
        np.percentile(cloud, [1, 99], axis=0) for cloud in (transform_points(T, points), other_points)
    )
    offsets_m = other_bounds_m - bounds_m
    T[:3, 3] = *offsets_m[:, :2].mean(axis=0), offsets_m[1, 2]
    return T

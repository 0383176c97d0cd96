"""Fast, approximate validity check of a joint-space curve. The exact checker then verifies each path.

Each part is a few spheres, and each point cloud a distance field. A curve must keep a clearance beyond the
margins. Near an endpoint that lacks it, the requirement ramps down, and exact distance queries decide.
"""

import math

import numpy as np

from backend.collision.distance import compute_relative_transform, find_nearest_point
from backend.collision.sdf_evaluation import evaluate_sdf_lanes
from backend.common import simd
from backend.common.inlining import inline_kernel
from backend.common.jit import compile_subroutine, expand_in_caller
from backend.common.serialization import Array
from backend.common.simd import Index, Vector
from backend.planning.search.batch_kinematics import (
    BEND_ROW,
    DIRECTION_ROW,
    MAX_BATCH_SIZE,
    ORIGIN_ROW,
    compute_batch_frames,
    estimate_step_travel,
    get_frame_index,
    load_frame_row,
    load_relative_frame,
    transform_sphere_center,
)
from backend.planning.search.space import SearchSpace

_MAX_ENDPOINT_ALLOWANCE_M = 0.008  # how much closer than at an endpoint a part may come near it
_RAMP_SLOPE = 0.15  # clearance that a part must gain for each meter of its distance from an endpoint
_MIN_EXACT_STEP_M = 0.001
_ROUNDING_M = 2e-5  # of single-precision frames, with interpolation


@inline_kernel
def set_edge(curve: Array, start_q: Array, end_q: Array) -> None:
    """Make `curve` the straight edge from `start_q` to `end_q`."""
    for joint in range(len(start_q)):
        curve[ORIGIN_ROW, joint] = start_q[joint]
        curve[DIRECTION_ROW, joint] = end_q[joint] - start_q[joint]
        curve[BEND_ROW, joint] = 0.0


@inline_kernel
def compute_distance(q: Array, other_q: Array) -> float:
    """Return the Euclidean distance between two configurations in radians."""
    squared_distance = 0.0
    for joint in range(len(q)):
        squared_distance += (q[joint] - other_q[joint]) ** 2
    return math.sqrt(squared_distance)


@inline_kernel
def copy_configuration(source_q: Array, target_q: Array) -> None:
    """Copy `source_q` to `target_q`. A slice assignment takes seconds to compile."""
    for joint in range(len(source_q)):
        target_q[joint] = source_q[joint]


@compile_subroutine
def is_curve_valid(space: SearchSpace, strictness: float) -> bool:
    """Check `space.curve` in batches of samples, and stop at the first violation.

    `strictness` scales the clearance that is required beyond each margin.
    """
    curve, pairs, pair_order = space.curve, space.pairs, space.pair_order
    squared_length = 0.0
    for joint in range(curve.shape[1]):
        squared_length += curve[DIRECTION_ROW, joint] ** 2
    min_step_count = int(math.sqrt(squared_length) / space.step_rad) + 1
    batch_count = (min_step_count - 1) // (MAX_BATCH_SIZE - 1) + 1
    # Consecutive batches share a sample, and each fills the lanes of its last vector.
    sample_count = ((min_step_count - 1) // batch_count + 1 + simd.LANE_COUNT) & -simd.LANE_COUNT
    step_t = 1 / (batch_count * (sample_count - 1))
    for batch in range(batch_count):
        _load_batch(
            space.chain, curve, batch / batch_count, step_t, sample_count, space.frames, space.step_travel
        )
        if _violates_constraints(space, sample_count):
            return False
        for visit in range(2 * len(pairs)):  # the exact queries come last, as most curves fail before them
            rank = visit if visit < len(pairs) else visit - len(pairs)
            pair_index = pair_order[rank]
            if visit < len(pairs):
                is_too_close = _is_certainly_too_close(space, pair_index, sample_count, strictness)
            else:
                is_too_close = _is_exactly_too_close(space, pair_index, sample_count, strictness)
            if is_too_close:
                for later_rank in range(rank, 0, -1):
                    pair_order[later_rank] = pair_order[later_rank - 1]
                pair_order[0] = pair_index
                return False
    return True


@expand_in_caller
def anchor_endpoint(space: SearchSpace, endpoint_index: int, q: Array) -> None:
    """Record where each pair is at the endpoint `q`, and how much of its distance there it must keep."""
    set_edge(space.curve, q, q)
    _load_batch(
        space.chain, space.curve, 0.0, 0.0, np.int64(simd.LANE_COUNT), space.frames, space.step_travel
    )
    for axis in range(3 if endpoint_index else 0):
        position_m = space.frames[get_frame_index(len(space.chain), axis, 3, 0)]
        space.workspace[0, axis] = min(space.workspace[0, axis], position_m)
        space.workspace[1, axis] = max(space.workspace[1, axis], position_m)
    for pair_index in range(len(space.pairs)):
        pair = space.pairs[pair_index]
        anchor = space.endpoint_anchors[pair_index, endpoint_index]
        anchor[3] = np.inf
        sufficient_m = pair.accept_m + _MAX_ENDPOINT_ALLOWANCE_M
        if (
            simd.reduce_min(_measure_cover(space, pair_index, 0, sufficient_m, simd.broadcast(sufficient_m)))
            >= sufficient_m
        ):
            continue
        min_distance_m = pair.margin_m
        while True:  # a point below `min_distance_m` ends a query, so a start in a margin needs another
            distance_m = _measure_exactly(space, pair_index, 0.0, min_distance_m, np.inf, np.inf)
            if distance_m >= min_distance_m:
                break
            min_distance_m = -np.inf
        x, y, z = _locate_part(space, pair_index, 0)
        anchor[0], anchor[1], anchor[2] = simd.get_lane(x, 0), simd.get_lane(y, 0), simd.get_lane(z, 0)
        allowance_m = min(max(distance_m - pair.margin_m, 0.0) / 2, _MAX_ENDPOINT_ALLOWANCE_M)
        anchor[3] = min(distance_m - allowance_m - _ROUNDING_M, pair.clearance_m)


@compile_subroutine
def _load_batch(
    chain: Array,
    curve: Array,
    first_t: float,
    step_t: float,
    sample_count: Index,
    frames: Array,
    travel: Array,
) -> None:
    compute_batch_frames(chain, curve, first_t, step_t, sample_count, frames)
    estimate_step_travel(curve, step_t, sample_count, frames, travel)


@inline_kernel
def _violates_constraints(space: SearchSpace, sample_count: int) -> bool:
    """Return whether a sample tilts too far, or moves the TCP farther out of the workspace."""
    frames, workspace, upright = space.frames, space.workspace, space.upright
    hand_link = space.curve.shape[1] + 1
    tcp_frame = len(space.chain)
    allowed_excess_m = np.inf
    for sample in range(0, sample_count, simd.LANE_COUNT):
        x, y, z, _ = load_frame_row(frames, hand_link, 2, sample)
        if simd.pack_bits(x * upright[0] + y * upright[1] + z * upright[2] < upright[3]):
            return True
        excess_m = simd.broadcast(0)
        for axis in range(3):
            position_m = simd.load(frames, get_frame_index(tcp_frame, axis, 3, sample))
            excess_m = simd.maximum(
                excess_m, simd.maximum(workspace[0, axis] - position_m, position_m - workspace[1, axis])
            )
        if not simd.pack_bits(excess_m > 0):
            allowed_excess_m = 0.0
            continue
        for lane in range(simd.LANE_COUNT):
            if simd.get_lane(excess_m, lane) > allowed_excess_m + _ROUNDING_M:
                return True
            allowed_excess_m = min(allowed_excess_m, simd.get_lane(excess_m, lane))
    return False


@inline_kernel
def _locate_part(space: SearchSpace, pair_index: int, sample: int) -> tuple[Vector, Vector, Vector]:
    """Return the center of the pair's bounding sphere, at eight samples from `sample` on."""
    pair = space.pairs[pair_index]
    frame = load_relative_frame(space.frames, sample, pair.link, pair.sdf_link)
    return transform_sphere_center(frame, space.geometry.cover_spheres, pair.first_sphere)


@inline_kernel
def _measure_cover(
    space: SearchSpace, pair_index: int, sample: int, sufficient_m: float, min_distances_m: Vector
) -> Vector:
    """Return the approximate distances of a pair at eight samples from `sample` on.

    Spheres that are `sufficient_m` away are not refined. A lane below `min_distances_m` ends the query.
    """
    geometry, pair = space.geometry, space.pairs[pair_index]
    rows, values = geometry.sdf_rows[pair.sdf_set], geometry.sdf_values[pair.sdf_set]
    cover_spheres = geometry.cover_spheres
    frame = load_relative_frame(space.frames, sample, pair.link, pair.sdf_link)
    distances_m = simd.broadcast(np.inf)
    sphere = pair.first_sphere
    while sphere < pair.last_sphere:
        x, y, z = transform_sphere_center(frame, cover_spheres, sphere)
        sphere_distances_m = (
            evaluate_sdf_lanes(rows, values, pair.sdf_index, x, y, z) - cover_spheres[np.uintp(sphere), 3]
        )
        descendant_count = int(cover_spheres[np.uintp(sphere), 4])
        if descendant_count == 0 or not simd.pack_bits(sphere_distances_m < sufficient_m):
            distances_m = simd.minimum(distances_m, sphere_distances_m)
            if simd.pack_bits(distances_m < min_distances_m):
                break
            sphere += descendant_count
        sphere += 1
    return distances_m


@compile_subroutine
def _measure_exactly(
    space: SearchSpace,
    pair_index: int,
    sample: float,
    min_distance_m: float,
    best_m: float,
    sufficient_m: float,
) -> float:
    """Return the lower bound of `find_nearest_point`, which is below `min_distance_m` only if a point is."""
    geometry, pair = space.geometry, space.pairs[pair_index]
    compute_relative_transform(space.sample_frames, sample, pair.exact_sdf_link, pair.tree_link, space.T)
    return find_nearest_point(
        geometry.sdf_rows[pair.exact_sdf_set],
        geometry.sdf_values[pair.exact_sdf_set],
        pair.exact_sdf_index,
        geometry.tree_spheres[pair.tree],
        geometry.tree_children[pair.tree],
        pair.tree_root,
        space.T,
        min_distance_m,
        best_m,
        sufficient_m,
        space.node_stack,
        space.bound_stack,
    )[0]


@inline_kernel
def _compute_required_distances(
    space: SearchSpace, pair_index: int, sample: int, max_distance_m: float, strictness: float
) -> Vector:
    """Return `max_distance_m`, or less on the ramp from a near endpoint, for eight samples."""
    margin_m, anchors = space.pairs[pair_index].margin_m, space.endpoint_anchors[pair_index]
    required_m = simd.broadcast(max_distance_m)
    for index in range(len(anchors)):
        endpoint_m = anchors[index, 3]
        if endpoint_m < max_distance_m:
            x, y, z = _locate_part(space, pair_index, sample)
            x, y, z = x - anchors[index, 0], y - anchors[index, 1], z - anchors[index, 2]
            ramp_m = min(endpoint_m, 0.0) + _RAMP_SLOPE * simd.sqrt(x * x + y * y + z * z)
            required_m = simd.minimum(required_m, simd.maximum(endpoint_m, ramp_m))
    return simd.minimum(required_m, margin_m + (required_m - margin_m) * strictness)


@expand_in_caller
def _is_certainly_too_close(
    space: SearchSpace, pair_index: int, sample_count: int, strictness: float
) -> bool:
    """Test the pair's approximate distances, and mark the samples at which they do not decide."""
    geometry, pair = space.geometry, space.pairs[pair_index]
    step_m = 1e-6
    for column in range(len(space.step_travel)):
        step_m += geometry.motion_weights[pair_index, column] * space.step_travel[column]
    pair.step_m = step_m
    pair.uncertain_samples = 0
    accept_m = pair.margin_m + (pair.accept_m - pair.margin_m) * strictness
    last_sample = sample_count - simd.LANE_COUNT
    sample = 0
    while True:
        required_m = _compute_required_distances(space, pair_index, sample, pair.reject_m, strictness)
        min_distances_m = simd.minimum(required_m - pair.error_m, accept_m)
        distances_m = _measure_cover(space, pair_index, sample, accept_m, min_distances_m)
        if simd.pack_bits(distances_m < min_distances_m):
            return True
        pair.uncertain_samples |= simd.pack_bits(distances_m < accept_m) << sample
        slack_m = max(simd.get_lane(distances_m, simd.LANE_COUNT - 1) - accept_m, 0.0)
        next_sample = sample + simd.LANE_COUNT + int(slack_m / step_m)
        if next_sample >= sample_count:
            return False
        sample = min(next_sample, last_sample)


@expand_in_caller
def _is_exactly_too_close(space: SearchSpace, pair_index: int, sample_count: int, strictness: float) -> bool:
    """Sweep the pair through its uncertain samples by conservative advancement with exact queries."""
    pair = space.pairs[pair_index]
    position = 0.0
    while pair.uncertain_samples and position <= sample_count - 1:
        sample = int(position + 0.5)
        if not (pair.uncertain_samples >> sample) & 1:
            position = sample + 0.5
            continue
        required_m = np.float64(
            simd.get_lane(
                _compute_required_distances(space, pair_index, sample, pair.clearance_m, strictness), 0
            )
        )
        distance_m = _measure_exactly(
            space, pair_index, position, required_m, -np.inf, required_m + pair.step_m
        )
        if distance_m < required_m:
            return True
        # The next query also covers the motion before it, by the clearance that it requires.
        position += max(distance_m + required_m - 2 * pair.margin_m, _MIN_EXACT_STEP_M) / pair.step_m
    return False

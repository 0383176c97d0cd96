"""Forward kinematics of a batch of samples along a joint-space curve, eight samples at a time.

A curve is three (J,) rows: q(t) = origin + direction · t + bend · (t³ - t⁴ / 2) for t from 0 to 1. It is a
straight edge if the bend is zero. Frames are one flat float32 array, indexed by link, row, column and sample.
"""

import math

import numpy as np

from backend.common import simd
from backend.common.inlining import inline_kernel
from backend.common.serialization import Array
from backend.common.simd import Index, Vector
from backend.robot.kinematics import compute_cos_sin, compute_travel_layout

ORIGIN_ROW, DIRECTION_ROW, BEND_ROW = range(3)
MAX_BATCH_SIZE = 64
BATCH_STRIDE = 72  # padded, so that the rows of a frame do not share cache sets

type FrameRow = tuple[Vector, Vector, Vector, Vector]
type FrameLanes = tuple[FrameRow, FrameRow, FrameRow]  # a 3×4 matrix at eight consecutive samples


@inline_kernel
def evaluate_curve(origin: float, direction: float, bend: float, t: Vector) -> Vector:
    """Return one joint angle of a curve at `t`."""
    return origin + t * (direction + bend * t * t * (1 - t / 2))


@inline_kernel
def get_frame_index(link: int, row: int, column: int, sample: int) -> np.uintp:
    """Return the index of one entry in the flat array of frames."""
    return np.uintp((link * 12 + row * 4 + column) * BATCH_STRIDE + sample)


@inline_kernel
def load_frame_row(frames: Array, link: int, row: int, sample: int) -> FrameRow:
    """Return one row of the frame of `link`, at eight samples from `sample` on."""
    return (
        simd.load(frames, get_frame_index(link, row, 0, sample)),
        simd.load(frames, get_frame_index(link, row, 1, sample)),
        simd.load(frames, get_frame_index(link, row, 2, sample)),
        simd.load(frames, get_frame_index(link, row, 3, sample)),
    )


@inline_kernel
def compute_batch_frames(
    chain: Array, curve: Array, first_t: float, step_t: float, sample_count: Index, frames: Array
) -> None:
    """Fill in `frames` at evenly spaced samples of `curve`. `sample_count` is a multiple of eight.

    `chain` holds the transforms of the joints and the hand, then of the frames that are fixed to the hand.
    """
    joint_count = curve.shape[1]
    for link in range(len(chain)):
        parent = min(link, joint_count + 1)
        T = chain[link]
        xx, xy, xz, px = T[0, 0], T[0, 1], T[0, 2], T[0, 3]
        yx, yy, yz, py = T[1, 0], T[1, 1], T[1, 2], T[1, 3]
        zx, zy, zz, pz = T[2, 0], T[2, 1], T[2, 2], T[2, 3]
        for sample in range(0, sample_count, simd.LANE_COUNT):
            cos, sin = simd.broadcast(1), simd.broadcast(0)
            if link < joint_count:
                t = first_t + step_t * simd.convert_to_float(simd.count_from(sample))
                cos, sin = compute_cos_sin(
                    evaluate_curve(
                        curve[ORIGIN_ROW, link], curve[DIRECTION_ROW, link], curve[BEND_ROW, link], t
                    )
                )
            for row in range(3):
                a, b, c, position = load_frame_row(frames, parent, row, sample)
                x = a * xx + b * yx + c * zx
                y = a * xy + b * yy + c * zy
                simd.store(frames, get_frame_index(link + 1, row, 0, sample), x * cos + y * sin)
                simd.store(frames, get_frame_index(link + 1, row, 1, sample), y * cos - x * sin)
                simd.store(frames, get_frame_index(link + 1, row, 2, sample), a * xz + b * yz + c * zz)
                simd.store(
                    frames, get_frame_index(link + 1, row, 3, sample), a * px + b * py + c * pz + position
                )


@inline_kernel
def estimate_step_travel(
    curve: Array, step_t: float, sample_count: Index, frames: Array, travel: Array
) -> None:
    """Write the largest step of a batch to `travel`, in the columns of `compute_travel_layout`."""
    joint_count = curve.shape[1]
    _, link_column, _ = compute_travel_layout(joint_count)
    for joint in range(joint_count):
        direction = curve[DIRECTION_ROW, joint]
        travel[joint] = max(abs(direction), abs(direction + curve[BEND_ROW, joint])) * step_t
    for link in range(1, joint_count + 2):
        max_squared_translation = max_squared_rotation = simd.broadcast(0)
        for sample in range(0, sample_count, 2 * simd.LANE_COUNT):  # speeds change slowly along a curve
            squared_translation = squared_rotation = simd.broadcast(0)
            for row in range(3):
                a, b, c, position = load_frame_row(frames, link, row, sample)
                next_a, next_b, next_c, next_position = load_frame_row(frames, link, row, sample + 1)
                a, b, c, position = next_a - a, next_b - b, next_c - c, next_position - position
                squared_rotation = squared_rotation + a * a + b * b + c * c
                squared_translation = squared_translation + position * position
            has_next = simd.convert_to_float(simd.count_from(sample)) < sample_count - 1
            max_squared_translation = simd.maximum(
                max_squared_translation, simd.select(has_next, squared_translation, 0)
            )
            max_squared_rotation = simd.maximum(
                max_squared_rotation, simd.select(has_next, squared_rotation, 0)
            )
        travel[link_column + 2 * link] = math.sqrt(simd.reduce_max(max_squared_translation))
        travel[link_column + 2 * link + 1] = math.sqrt(simd.reduce_max(max_squared_rotation) / 2)


@inline_kernel
def load_relative_frame(frames: Array, sample: int, link: int, reference_link: int) -> FrameLanes:
    """Return the pose of `link` in the frame of `reference_link`, at eight samples from `sample` on."""
    frame = _load_frame(frames, link, sample)
    if reference_link == 0:
        return frame
    reference = _load_frame(frames, reference_link, sample)
    return (
        _project_frame(frame, reference, 0),
        _project_frame(frame, reference, 1),
        _project_frame(frame, reference, 2),
    )


@inline_kernel
def transform_sphere_center(frame: FrameLanes, spheres: Array, sphere: int) -> tuple[Vector, Vector, Vector]:
    """Apply `frame` to the position in row `sphere` of `spheres`."""
    k = np.uintp(sphere)
    x, y, z = spheres[k, 0], spheres[k, 1], spheres[k, 2]
    a, b, c = frame
    return (
        a[3] + a[0] * x + a[1] * y + a[2] * z,
        b[3] + b[0] * x + b[1] * y + b[2] * z,
        c[3] + c[0] * x + c[1] * y + c[2] * z,
    )


@inline_kernel
def _load_frame(frames: Array, link: int, sample: int) -> FrameLanes:
    return (
        load_frame_row(frames, link, 0, sample),
        load_frame_row(frames, link, 1, sample),
        load_frame_row(frames, link, 2, sample),
    )


@inline_kernel
def _project_frame(frame: FrameLanes, reference: FrameLanes, axis: int) -> FrameRow:
    """Return row `axis` of the inverse of `reference` times `frame`."""
    a, b, c = frame
    p, q, r = reference
    x, y, z = p[axis], q[axis], r[axis]
    return (
        x * a[0] + y * b[0] + z * c[0],
        x * a[1] + y * b[1] + z * c[1],
        x * a[2] + y * b[2] + z * c[2],
        x * (a[3] - p[3]) + y * (b[3] - q[3]) + z * (c[3] - r[3]),
    )

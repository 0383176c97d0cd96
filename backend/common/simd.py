"""SIMD vectors of eight float32, int32 or boolean lanes, for kernels that LLVM does not vectorize by itself.

In a kernel, vectors support arithmetic, bitwise and comparison operators, and a scalar operand is broadcast.
They compile to portable LLVM vector instructions. The Python body of each function defines its result on
NumPy arrays of eight elements. As elsewhere in kernels, no index is checked.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from backend.common import simd_codegen
from backend.common.serialization import Array
from backend.common.simd_codegen import FLOATS, INTEGERS, Emitter, get_vector_type, implement

type Vector = Any  # an (8,) array in Python; a scalar where it is an operand
type Index = int | np.integer[Any]  # kernels widen indices, so that each helper is compiled once

LANE_COUNT = simd_codegen.LANE_COUNT

# Of a 64-bit integer, such as the result of `pack_bits`. Only kernels can call them.
count_leading_zeros = cast(Callable[[Index], int], leading_zeros)
count_trailing_zeros = cast(Callable[[Index], int], trailing_zeros)


@implement(Emitter.minimum, lambda a, b: FLOATS)
def minimum(a: Vector, b: Vector) -> Vector:
    """Return the lower value of each lane, and that of `b` if either is NaN."""
    return np.where(a < b, a, b)


@implement(Emitter.maximum, lambda a, b: FLOATS)
def maximum(a: Vector, b: Vector) -> Vector:
    """Return the higher value of each lane, and that of `b` if either is NaN."""
    return np.where(a > b, a, b)


@implement(Emitter.select, lambda mask, a, b: INTEGERS if INTEGERS in (a, b) else FLOATS)
def select(mask: Vector, a: Vector, b: Vector) -> Vector:
    """Return the lanes of `a` where `mask` is set, and those of `b` elsewhere."""
    return np.where(mask, a, b)


@implement(Emitter.sqrt, lambda a: FLOATS)
def sqrt(a: Vector) -> Vector:
    """Return the square root of each lane."""
    return np.sqrt(a)


@implement(Emitter.broadcast, lambda number: FLOATS)
def broadcast(number: float) -> Vector:
    """Return `number` in each float32 lane."""
    return np.full(LANE_COUNT, number, np.float32)


@implement(Emitter.count_from, lambda number: INTEGERS)
def count_from(number: Index) -> Vector:
    """Return `number` and the seven integers after it, as int32 lanes."""
    return np.arange(number, number + LANE_COUNT, dtype=np.int32)


@implement(Emitter.truncate, lambda a: INTEGERS)
def truncate(a: Vector) -> Vector:
    """Convert float32 lanes to int32, toward zero."""
    return a.astype(np.int32)


@implement(Emitter.convert_to_float, lambda a: FLOATS)
def convert_to_float(a: Vector) -> Vector:
    """Convert int32 lanes to float32."""
    return a.astype(np.float32)


@implement(Emitter.reduce_min, lambda a: types.float32)
def reduce_min(a: Vector) -> float:
    """Return the lowest float32 lane."""
    return a.min()


@implement(Emitter.reduce_max, lambda a: types.float32)
def reduce_max(a: Vector) -> float:
    """Return the highest float32 lane."""
    return a.max()


@implement(Emitter.pack_bits, lambda mask: types.int64)
def pack_bits(mask: Vector) -> int:
    """Return an integer whose bit n is lane n of `mask`."""
    return int(np.packbits(mask, bitorder="little")[0])


@implement(Emitter.get_lane, lambda a, lane: a.dtype)
def get_lane(a: Vector, lane: int) -> Any:
    """Return one lane as a scalar."""
    return a[lane]


@implement(Emitter.load, lambda array, first: get_vector_type(array.dtype))
def load(array: Array, first: Index) -> Vector:
    """Load eight elements of a flat, contiguous `array` from index `first` on."""
    return array[first : first + LANE_COUNT].copy()


@implement(Emitter.store, lambda array, first, a: types.none)
def store(array: Array, first: Index, a: Vector) -> None:
    """Store `a` in a flat, contiguous `array` from index `first` on."""
    array[first : first + LANE_COUNT] = a


@implement(Emitter.load_columns, lambda rows, first, last, count: types.UniTuple(FLOATS, count.literal_value))
def load_columns(rows: Array, first: Index, last: Index, column_count: int) -> tuple[Vector, ...]:
    """Return the first `column_count` columns, a literal 3 or 4, of eight `rows` from `first` on.

    `rows` is float32, or int16 that is converted. Lanes from row `last` on repeat the row before it, so they
    affect no minimum or maximum.
    """
    row_indices = np.minimum(first + np.arange(LANE_COUNT), last - 1)
    return tuple(rows[row_indices, :column_count].T.astype(np.float32))


@implement(Emitter.gather_columns, lambda rows, indices, first, last: types.UniTuple(FLOATS, 4))
def gather_columns(rows: Array, indices: Array, first: Index, last: Index) -> tuple[Vector, ...]:
    """Like `load_columns` for four columns, of the `rows` that the int32 `indices[first:last]` select."""
    return load_columns(rows[indices[first:last]], 0, last - first, 4)


@implement(Emitter.gather_pairs, lambda array, indices: types.UniTuple(FLOATS, 2))
def gather_pairs(array: Array, indices: Vector) -> tuple[Vector, Vector]:
    """Return the elements of a flat float32 `array` at the non-negative `indices`, and those after them."""
    return array[indices], array[indices + 1]

import numpy as np
import pytest

from backend.common import simd, simd_codegen
from backend.common.jit import compile_kernel, compute_dependency_digest


@compile_kernel
def apply_lane_functions(inputs, floats, integers, scalars):
    a, b = simd.load(inputs, 1), simd.load(inputs, 9)
    indices = simd.truncate(abs(a) * 3)
    first, second = simd.gather_pairs(inputs, indices)
    for index, vector in enumerate(
        (
            (2 - a) * b / 4 + 0.5,
            simd.minimum(a, b),
            simd.maximum(0, b),
            simd.select((a < b) & (a > 0), a, 7),
            simd.sqrt(abs(b)) + simd.broadcast(1),
            simd.convert_to_float(indices - 2),
            first,
            second,
        )
    ):
        simd.store(floats, index * simd.LANE_COUNT, vector)
    simd.store(integers, 0, simd.select(a <= b, (indices << 2 | 1) & 13, simd.count_from(5) * 3 + indices))
    scalars[0], scalars[1] = simd.reduce_min(a), simd.reduce_max(a)
    scalars[2], scalars[3] = simd.pack_bits(a == simd.reduce_max(a)), simd.get_lane(b, 6)


@compile_kernel
def copy_columns(rows, indices, first, last, columns):
    vectors = simd.load_columns(rows, first, last, 3) + simd.load_columns(rows, first, last, 4)
    for index, vector in enumerate(vectors + simd.gather_columns(rows, indices, first, last)):
        simd.store(columns, index * simd.LANE_COUNT, vector)


@pytest.mark.parametrize("seed", range(4))
def test_lane_functions_when_compiled_match_their_numpy_definitions(seed):
    inputs = np.random.default_rng(seed).uniform(-4, 4, 17).astype(np.float32)
    results = []
    for function in (apply_lane_functions, apply_lane_functions.py_func):
        outputs = np.zeros(64, np.float32), np.zeros(8, np.int32), np.zeros(4)
        function(inputs, *outputs)
        results.append(np.concatenate(outputs))
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize(("first", "last"), [(0, 12), (3, 8), (11, 12)])
def test_column_loads_when_compiled_match_their_numpy_definitions(dtype, first, last):
    rng = np.random.default_rng(0)
    rows = rng.integers(-30_000, 30_000, (12, 4)).astype(dtype)
    indices = rng.permutation(12).astype(np.int32)
    columns, expected_columns = np.zeros((2, 88), np.float32)
    copy_columns(rows, indices, first, last, columns)
    copy_columns.py_func(rows, indices, first, last, expected_columns)
    np.testing.assert_array_equal(columns, expected_columns)


def test_dependency_digest_of_simd_kernel_depends_on_the_code_generator(monkeypatch):
    digest = compute_dependency_digest(copy_columns.py_func)
    monkeypatch.setattr(
        "pathlib.Path.read_bytes",
        lambda path: path.read_text("utf-8").encode() + b"#" * (str(path) == simd_codegen.__file__),
    )
    assert compute_dependency_digest(copy_columns.py_func) != digest

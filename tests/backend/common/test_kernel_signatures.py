from typing import NamedTuple

import numba
import numpy as np
import pytest

from backend.common.kernel_signatures import KernelSignature, format_signatures, load_signatures

KERNEL_NAME = "backend.planning.search.smoothing:compute_path_length"  # It has one parameter.


class Sample(NamedTuple):
    count: int
    values: np.ndarray


@pytest.mark.parametrize(
    "argument",
    [
        True,
        np.float32(1),
        (1, 2),
        (1, 2.0),
        np.zeros((3, 3))[:, :2],
        np.zeros(2, bool),
        np.frombuffer(b"ab", np.uint8),
        np.zeros(2, [("index", np.int32), ("cost", np.float64)]),
        Sample(1, np.zeros(2)),
    ],
    ids=lambda argument: str(numba.typeof(argument)),
)
def test_load_signatures_returns_the_formatted_types(tmp_path, argument):
    signatures = [KernelSignature(KERNEL_NAME, (numba.typeof(argument),))]
    (tmp_path / "list").write_text(format_signatures(signatures))
    assert load_signatures(tmp_path / "list", ("backend",)) == signatures


@pytest.mark.parametrize(
    ("name", "argument_count"), [(KERNEL_NAME, 2), (f"{KERNEL_NAME}_old", 1), ("backend.old:kernel", 1)]
)
def test_load_signatures_omits_outdated_entry(tmp_path, name, argument_count):
    signature = KernelSignature(name, (numba.int64,) * argument_count)
    (tmp_path / "list").write_text(format_signatures([signature]))
    assert load_signatures(tmp_path / "list", ("backend",)) == []

"""Disk cache of arrays that take long to compute."""

import hashlib
import io
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from backend.common.files import get_cache_directory, write_atomically
from backend.common.serialization import Array


def load_or_compute_arrays(
    directory_name: str, version: int, cache_key: bytes, compute_arrays: Callable[[], dict[str, Array]]
) -> dict[str, Array]:
    """Return the result of `compute_arrays`, which `cache_key` and `version` must determine."""
    file_name = f"v{version}-{hashlib.sha256(cache_key).hexdigest()[:24]}.npz"
    cache_path = get_cache_directory() / directory_name / file_name
    if (arrays := _find_cached_arrays(cache_path)) is not None:
        return arrays
    from filelock import FileLock

    cache_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_path.with_suffix(".lock")):  # Workers that start together need the same arrays.
        if (arrays := _find_cached_arrays(cache_path)) is None:
            arrays = compute_arrays()
            buffer = io.BytesIO()
            np.savez(buffer, allow_pickle=False, **arrays)
            write_atomically(cache_path, buffer.getvalue())
    return arrays


def _find_cached_arrays(cache_path: Path) -> dict[str, Array] | None:
    try:
        with np.load(cache_path) as archive:  # .npz has a checksum, so a corrupt file is recomputed
            return dict(archive)
    except FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile:
        return None

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from backend.common.array_cache import load_or_compute_arrays


def test_load_or_compute_arrays_called_concurrently_computes_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    calls = []

    def compute_arrays():
        calls.append(None)
        time.sleep(0.1)
        return {"values": np.arange(3)}

    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(load_or_compute_arrays, "test", 1, b"", compute_arrays) for _ in range(2)]
    assert [future.result()["values"].tolist() for future in futures] == [[0, 1, 2]] * 2
    assert len(calls) == 1

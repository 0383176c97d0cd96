import gc
import subprocess
import sys

import pytest

from app import gc_tuning

# Runs in a child process, because freezing affects the whole interpreter. Frozen objects are not listed.
PROGRAM = """
import gc
import sys
from app import gc_tuning

gc_tuning.limit_gc_pauses()
surviving_object = [[]]
gc_tuning._MAX_COLLECTION_CPU_TIME_S = float(sys.argv[1])
gc.collect()
print("tracked" if any(item is surviving_object for item in gc.get_objects()) else "frozen")
"""


@pytest.mark.parametrize(("max_cpu_time_s", "expected_state"), [(10, "tracked"), (-1, "frozen")])
def test_gc_tuning_freezes_survivors_only_after_slow_collection(max_cpu_time_s, expected_state):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, str(max_cpu_time_s)], text=True)
    assert output.strip() == expected_state


def test_limit_gc_pauses_after_reduced_frequency_restores_default_threshold(monkeypatch):
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(gc, "callbacks", [])
    gc_tuning.limit_gc_pauses()
    default_threshold = gc.get_threshold()
    gc_tuning.reduce_gc_frequency()
    assert gc.get_threshold() > default_threshold
    gc_tuning.limit_gc_pauses()
    assert gc.get_threshold() == default_threshold

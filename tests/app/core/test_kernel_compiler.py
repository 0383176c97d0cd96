"""Compilation of listed kernels in worker processes."""

import importlib
import multiprocessing
import sys
import threading

import pytest
from numba import types

from app.core import kernel_compiler
from backend.common.jit import is_kernel_cached
from backend.common.kernel_signatures import KernelSignature, format_signatures
from backend.common.progress import redirect_progress
from tests.support.waiting import wait_until

KERNEL_SOURCE = """
from backend.common.jit import compile_kernel

@compile_kernel
def double_value(value):
    return 2 * value
"""


@pytest.fixture
def compile_sample(tmp_path, monkeypatch):
    """List a new kernel for int64, float64 and an invalid type. Return a function that compiles the list."""
    (tmp_path / "sample_kernels.py").write_text(f"{KERNEL_SOURCE}# {tmp_path}")  # new to every cache
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(kernel_compiler, "_MIN_KERNEL_COUNT", 2)
    signatures_path = tmp_path / "signatures.jsonl"
    signatures_path.write_text(
        format_signatures(
            KernelSignature("sample_kernels:double_value", (argument_type,))
            for argument_type in (types.int64, types.float64, types.none)
        )
    )

    def compile_listed_kernels(listener, cancel_event=None):
        with redirect_progress(listener):
            kernel_compiler.compile_missing_kernels(("sample_kernels",), cancel_event, signatures_path)

    yield compile_listed_kernels
    del sys.modules["sample_kernels"]


def test_compile_missing_kernels_fills_cache_once_with_progress(compile_sample):
    reports = []
    compile_sample(reports.append)
    assert (reports[1].fraction, reports[-2].fraction, reports[-1]) == (0, 1, None)
    kernel = importlib.import_module("sample_kernels").double_value
    assert (kernel(2), kernel(0.25)) == (4, 0.5)
    assert not kernel.stats.cache_misses
    reports.clear()
    compile_sample(reports.append)
    assert not reports


def test_compile_missing_kernels_cancelled_ends_its_workers(compile_sample):
    earlier_children = set(multiprocessing.active_children())
    cancel_event = threading.Event()
    compile_sample(lambda _: cancel_event.set(), cancel_event)
    wait_until(lambda: set(multiprocessing.active_children()) <= earlier_children)
    assert not is_kernel_cached(importlib.import_module("sample_kernels").double_value, (types.int64,))

import importlib
import sys
from pathlib import Path
from unittest import mock

import pytest
from numba.core.caching import IndexDataCacheFile

KERNEL_SOURCE = """
from backend.common.jit import compile_kernel
from jit_sample import constants
from jit_sample.middle import add_offset

@compile_kernel
def compute_value(x):
    return add_offset(x) * constants.SCALE
"""
MIDDLE_SOURCE = """
from backend.common.inlining import inline_kernel
from jit_sample.leaf import get_offset

@inline_kernel
def add_offset(x):
    return x + get_offset()
"""
LEAF_SOURCE = """
from backend.common.inlining import inline_kernel

@inline_kernel
def get_offset():
    return {offset}
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that writes a package and imports its kernel anew, as a new process would."""
    package_directory = tmp_path / "jit_sample"
    package_directory.mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_package():
        for module_name in [name for name in sys.modules if name.startswith("jit_sample")]:
            del sys.modules[module_name]

    def load(offset, scale):
        sources = {
            "__init__": "",
            "kernel": KERNEL_SOURCE,
            "middle": MIDDLE_SOURCE,
            "leaf": LEAF_SOURCE.format(offset=offset),
            "constants": f"SCALE = {scale}",
        }
        for module_name, source in sources.items():
            (package_directory / f"{module_name}.py").write_text(source)
        unload_package()
        return importlib.import_module("jit_sample.kernel").compute_value

    yield load
    unload_package()


@pytest.mark.parametrize(("offset", "scale", "expected_value"), [(5, 2, 12), (1, 3, 6)])
def test_compile_kernel_after_change_in_another_file_recompiles(load_kernel, offset, scale, expected_value):
    assert load_kernel(1, 2)(1) == 4
    assert load_kernel(offset, scale)(1) == expected_value


def test_compile_kernel_without_changes_loads_from_cache(load_kernel):
    load_kernel(1, 2)(1)
    kernel = load_kernel(1, 2)
    kernel(1)
    assert sum(kernel.stats.cache_hits.values()) == 1


def test_compile_kernel_interrupted_while_saving_never_loads_code_of_older_source(load_kernel):
    old_kernel = load_kernel(1, 2)
    old_kernel(1)
    for index_path in Path(old_kernel.stats.cache_path).glob("*.nbi"):
        index_path.unlink()  # To numba, the index of an older source is empty too.
    kernel = load_kernel(5, 2)
    with (
        mock.patch.object(IndexDataCacheFile, "_save_data", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        kernel(1)
    assert load_kernel(5, 2)(1) == 12

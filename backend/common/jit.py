"""Numba compilation of performance-critical loops."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache

type Kernel = Any  # numba's dispatcher, whose type stubs omit the cache

# Allow reordering but preserve NaN and infinity semantics, which collision checks rely on.
_FAST_MATH_FLAGS = {"contract", "reassoc", "arcp", "nsz"}
_PROJECT_PACKAGES = ("backend", "hardware")


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, cache it on disk, and run it without the GIL.

    It may use the kernels and public constants of other files: a change to one invalidates its cache entry.
    """
    return _create_dispatcher(function)


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compile_kernel`, but without reference counting, for frequent calls from other kernels.

    `function` must not allocate, and Python cannot call it.
    """
    return _create_dispatcher(function, _nrt=False, no_cpython_wrapper=True)


def expand_in_caller[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` only as a part of the kernels that call it.

    Numba optimizes a callee again in each function above it, so this keeps large kernels quick to compile.
    """
    return cast(Function, numba.njit(inline="always")(function))


def compute_dependency_digest(function: FunctionType) -> str | None:
    """Hash what `function` can use from other files, directly or through other functions.

    Returns None if there is nothing: numba's cache covers the function's own file.
    """
    functions = _find_reachable_functions(function)
    dependencies = {
        f"{name} = {value!r}".encode()  # numba compiles the value in
        for caller in functions
        for name, value in _iter_referenced_globals(caller)
        if isinstance(value, int | float | tuple) and not name.startswith("_")
    }
    source_files = {callee.__code__.co_filename for callee in functions} - {function.__code__.co_filename}
    dependencies |= {Path(source_file).read_bytes() for source_file in source_files}
    return hashlib.sha256(b"\0".join(sorted(dependencies))).hexdigest() if dependencies else None


def estimate_compile_cost(kernel: Kernel) -> int:
    """Return the bytecode size of `kernel` and its callees, which grows with the time to compile them."""
    return sum(len(function.__code__.co_code) for function in _find_reachable_functions(kernel.py_func))


def is_kernel_cached(kernel: Kernel, argument_types: tuple[object, ...]) -> bool:
    """Return whether the disk cache has `kernel` for `argument_types`, without loading it."""
    cache = kernel._cache
    return cache._index_key(argument_types, kernel.targetctx.codegen()) in cache._cache_file._load_index()


class _DependencyAwareCache(FunctionCache):
    """Numba's disk cache, which by itself notices changes only in the kernel's own file."""

    @functools.cached_property
    def _dependency_digest(self) -> str | None:
        return compute_dependency_digest(self._py_func)

    def _index_key(self, sig: object, codegen: object) -> tuple[object, ...]:
        key = super()._index_key(sig, codegen)
        return key if self._dependency_digest is None else (*key, self._dependency_digest)

    def _save_overload(self, sig: object, data: object) -> None:
        """Save so that no index entry names the machine code of another signature or an older source.

        Numba writes the index before the data file, and two processes may choose the same file name.
        """
        from filelock import FileLock

        self._impl.locator.ensure_cache_path()
        cache_directory = Path(self.cache_path)
        with FileLock(cache_directory / "kernels.lock"):
            indexed_names = self._cache_file._load_index().values()
            for data_path in cache_directory.glob(f"{self._impl.filename_base}.*.nbc"):
                if data_path.name not in indexed_names:
                    data_path.unlink()
            super()._save_overload(sig, data)


def _create_dispatcher[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    options["no_cfunc_wrapper"] = True  # Only a kernel that is passed as a function pointer needs one.
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=_FAST_MATH_FLAGS, **options)(function)
    dispatcher._cache = _DependencyAwareCache(function)  # what `cache=True` does, with another class
    return cast(Function, dispatcher)


def _find_reachable_functions(function: FunctionType) -> set[FunctionType]:
    """Return `function` and the project's functions that it names, directly or through others."""
    visited_functions = {function}
    pending_functions = [function]
    while pending_functions:
        for _, value in _iter_referenced_globals(pending_functions.pop()):
            value = getattr(value, "py_func", value)
            value = getattr(value, "code_generator", value)  # of a SIMD function
            is_new_function = isinstance(value, FunctionType) and value not in visited_functions
            if is_new_function and _is_project_module(value.__module__, function):
                visited_functions.add(value)
                pending_functions.append(value)
    return visited_functions


def _is_project_module(module_name: str, kernel: FunctionType) -> bool:
    return module_name.partition(".")[0] in (*_PROJECT_PACKAGES, kernel.__module__.partition(".")[0])


def _iter_referenced_globals(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the globals that `function` names, and the attributes that it names of project modules."""
    names = set(_iter_names(function.__code__))
    for name in names & function.__globals__.keys():
        value = function.__globals__[name]
        if not isinstance(value, ModuleType):
            yield name, value
        elif _is_project_module(value.__name__, function):
            yield from ((attribute, vars(value)[attribute]) for attribute in names & vars(value).keys())


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _iter_names(constant)

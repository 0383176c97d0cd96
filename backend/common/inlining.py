"""Numba decorator for helpers that are inlined into the inner loops of kernels."""

from collections.abc import Callable
from typing import Any, cast

from numba.extending import register_jitable


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline `function` into calling kernels, without reference counting. It must not allocate.

    Reference counting of array arguments costs several times the arithmetic of these helpers.
    """
    return cast(Function, register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function))

"""The list of the kernels that Python calls, with their argument types, for compilation before any call.

The list affects only speed: a kernel that it lacks or describes wrongly is compiled at its first call.
"""

import contextlib
import json
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numba import from_dtype, types

from backend.common.jit import Kernel

type _EncodedType = str | list[Any]


@dataclass(frozen=True)
class KernelSignature:
    """One specialization of the kernel `name`, which has the form `module:function`."""

    name: str
    argument_types: tuple[types.Type, ...]

    @property
    def kernel(self) -> Kernel:
        """The kernel, whose module is imported if necessary."""
        return pkgutil.resolve_name(self.name)


def format_signatures(signatures: Iterable[KernelSignature]) -> str:
    """Return one sorted line of JSON for each of `signatures`."""
    rows = ([signature.name, *map(_encode_type, signature.argument_types)] for signature in signatures)
    return "".join(sorted(f"{json.dumps(row)}\n" for row in rows))


def load_signatures(path: Path, package_names: tuple[str, ...]) -> list[KernelSignature]:
    """Read the signatures in `path` of the kernels in `package_names`, except those that no longer exist."""
    signatures = []
    for name, *encoded_types in map(json.loads, path.read_text().splitlines()):
        if name.startswith(package_names):
            with contextlib.suppress(ImportError, AttributeError):
                signature = KernelSignature(name, tuple(map(_decode_type, encoded_types)))
                if signature.kernel.py_func.__code__.co_argcount == len(encoded_types):
                    signatures.append(signature)
    return signatures


def _encode_type(numba_type: types.Type) -> _EncodedType:
    match numba_type:
        case types.Array():
            kind = "array" if numba_type.mutable else "readonly array"
            return [kind, _encode_type(numba_type.dtype), numba_type.ndim, numba_type.layout]
        case types.Record():
            return ["record", *numba_type.dtype.descr]
        case types.BaseTuple():
            members: Any = numba_type  # It is iterable, which numba's type stubs omit.
            tuple_class = getattr(numba_type, "instance_class", tuple)
            return [f"{tuple_class.__module__}:{tuple_class.__name__}", *map(_encode_type, members)]
        case types.Number() | types.Boolean() | types.NoneType():
            return numba_type.name
    raise TypeError(f"numba_type must be a scalar, an array or a tuple, got {numba_type}")


def _decode_type(encoded_type: _EncodedType) -> types.Type:
    match encoded_type:
        case str(name):
            return getattr(types, name)
        case ["array" | "readonly array" as kind, dtype, dimension_count, layout]:
            return types.Array(_decode_type(dtype), dimension_count, layout, readonly=kind != "array")
        case ["record", *fields]:
            return from_dtype(np.dtype([tuple(field) for field in fields]))
    class_name, *members = encoded_type
    return types.BaseTuple.from_types(list(map(_decode_type, members)), pkgutil.resolve_name(class_name))

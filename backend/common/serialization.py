"""Immutable value types and their JSON serialization, for use across threads, processes and files."""

import base64
import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, dataclass_transform, get_type_hints

import numpy as np
from numpy.typing import NDArray

MAX_ARRAY_BYTES = 256 * 2**20
ARRAY_SCHEMA_DESCRIPTION = "An array: nested lists of up to 16 floats, or else its compressed bytes."
_MAX_UNCOMPRESSED_SIZE = 16  # keeps poses and joint vectors plottable in other viewers


def _encode_array(array: NDArray[Any]) -> Any:
    if array.dtype == np.float64 and 0 < array.size <= _MAX_UNCOMPRESSED_SIZE:
        return array.tolist()
    encoded_data = base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()
    return {"dtype": array.dtype.str, "shape": list(array.shape), "zlib": encoded_data}


def _decode_array(encoded_array: Any) -> NDArray[Any]:
    try:
        if not isinstance(encoded_array, dict):
            return np.asarray(encoded_array, dtype=np.float64)
        raw_bytes = zlib.decompressobj().decompress(base64.b64decode(encoded_array["zlib"]), MAX_ARRAY_BYTES)
        flat_array = np.frombuffer(raw_bytes, np.dtype(encoded_array["dtype"]))
        return flat_array.reshape(encoded_array["shape"]).copy()
    except (KeyError, TypeError, zlib.error) as error:
        raise ValueError(f"not a stored array: {error}") from error


class _ArrayJsonSchema:
    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(
            _decode_array, serialization=core_schema.plain_serializer_function_ser_schema(_encode_array)
        )

    def __get_pydantic_json_schema__(self, _schema: Any, _handler: Any) -> Any:
        return {"description": ARRAY_SCHEMA_DESCRIPTION}


Array = Annotated[NDArray[Any], _ArrayJsonSchema()]


@dataclass(frozen=True)
class StoredName:
    """The JSON key of a dataclass field, where it differs from the field's Python name.

    Use it as the outermost annotation: `width_m: Annotated[float | None, StoredName("width")] = None`.
    The class must be decorated with `value_type` or `serializable`.
    """

    key: str


_stored_names_by_type: dict[type, dict[str, str]] = {}


def get_stored_names(dataclass_type: type) -> dict[str, str]:
    """Return the JSON key of each field of `dataclass_type`, by Python name and in field order."""
    if dataclass_type in _stored_names_by_type:
        return _stored_names_by_type[dataclass_type]
    annotations = get_type_hints(dataclass_type, include_extras=True)
    stored_names = {}
    for field in dataclasses.fields(dataclass_type):
        metadata = getattr(annotations[field.name], "__metadata__", ())
        keys = [marker.key for marker in metadata if isinstance(marker, StoredName)]
        stored_names[field.name] = keys[-1] if keys else field.name
    if len(set(stored_names.values())) < len(stored_names):
        raise TypeError(f"{dataclass_type.__name__} has two fields with one stored name: {stored_names}")
    _stored_names_by_type[dataclass_type] = stored_names
    return stored_names


def serializable[T](cls: type[T]) -> type[T]:
    """Configure the JSON encoding of a dataclass. Use it on a mutable one; `value_type` includes it."""
    config = {
        "ser_json_bytes": "base64",
        "val_json_bytes": "base64",
        "ser_json_inf_nan": "strings",
        # Called on first serialization, when forward references in the annotations can be resolved.
        "alias_generator": lambda field_name: get_stored_names(cls).get(field_name, field_name),
        "serialize_by_alias": True,
    }
    setattr(cls, "__pydantic_config__", config)  # noqa: B010 - not an attribute that `T` declares
    return cls


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def value_type[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that `to_json` and `from_json` support. Equality is by identity."""
    return dataclass(frozen=True, eq=False)(serializable(cls))


def _create_adapter(value_class: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(value_class)


_get_adapter: Callable[[type], Any] = functools.cache(_create_adapter)


def to_json(instance: object) -> bytes:
    """Serialize a value type instance to UTF-8 JSON."""
    return _get_adapter(type(instance)).dump_json(instance, warnings=False, fallback=np.generic.item)


def from_json[T](value_class: type[T], text: bytes | str) -> T:
    """Deserialize the output of `to_json` without executing code.

    Raise `ValueError` if `text` is not a valid `value_class`.
    """
    return _get_adapter(value_class).validate_json(text)


def build_json_schema(value_class: type) -> dict[str, Any]:
    """Return the JSON schema of a value type, keyed by stored names."""
    return _get_adapter(value_class).json_schema()


def to_stored_dict(instance: Any) -> dict[str, Any]:
    """Convert a dataclass to nested dictionaries like `dataclasses.asdict`, but keyed by stored names."""
    stored_names = get_stored_names(type(instance))
    return {key: _convert_nested(getattr(instance, name)) for name, key in stored_names.items()}


def _convert_nested(item: Any) -> Any:
    if dataclasses.is_dataclass(item):
        return to_stored_dict(item)
    if isinstance(item, dict):
        return {key: _convert_nested(element) for key, element in item.items()}
    if isinstance(item, list):
        return [_convert_nested(element) for element in item]
    if isinstance(item, tuple):
        return tuple(_convert_nested(element) for element in item)
    return item


def to_digest_json(instance: object) -> bytes:
    """Serialize a dataclass or pydantic model for hashing, so that adding a field changes no digest.

    At every depth, a field is omitted while it has its default, unless its stored name is in the class
    variable `version_1_keys`. That lists the defaulted fields that version 1 hashed: never extend it.
    """
    return _get_adapter(type(instance)).dump_json(
        instance, exclude=_build_exclusions(instance), warnings=False, fallback=np.generic.item
    )


def _iterate_fields(item: Any) -> Iterator[tuple[str, str, Any]]:
    """Yield each field's Python name, stored name and default. A required field's default is a sentinel."""
    if dataclasses.is_dataclass(item):
        stored_names = get_stored_names(type(item))
        for field in dataclasses.fields(item):
            factory = field.default_factory
            default = field.default if factory is dataclasses.MISSING else factory()
            yield field.name, stored_names[field.name], default
    else:
        for name, model_field in getattr(type(item), "model_fields", {}).items():
            yield name, model_field.alias or name, model_field.get_default(call_default_factory=True)


def _build_exclusions(item: Any) -> dict[Any, Any]:
    """Return pydantic's nested `exclude` argument for the fields that `to_digest_json` omits."""
    exclusions: dict[Any, Any] = {}
    if isinstance(item, dict | list | tuple):
        elements = item.items() if isinstance(item, dict) else enumerate(item)
        exclusions = {key: _build_exclusions(element) for key, element in elements}
    for name, key, default in _iterate_fields(item):
        field_value = getattr(item, name)
        is_omitted = key not in getattr(item, "version_1_keys", ()) and _is_equal(field_value, default)
        exclusions[name] = is_omitted or _build_exclusions(field_value)
    return {key: exclusion for key, exclusion in exclusions.items() if exclusion}


def _is_equal(first: Any, second: Any) -> bool:
    """Compare by content. `==` compares value types by identity, and arrays elementwise."""
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    if dataclasses.is_dataclass(first) and type(first) is type(second):
        return to_json(first) == to_json(second)
    return bool(first == second)

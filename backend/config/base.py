"""Base model and value types that the schemas of configuration files share."""

import functools
import re
import unicodedata
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)


def _is_combining_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _validate_safe_name(name: str) -> str:
    """Validate that `name` can be used as a file name. Compose its accents, which macOS may decompose."""
    if any(map(_is_combining_mark, name)):
        name = unicodedata.normalize("NFC", name)
    # Some scripts have marks with no composed form.
    letters = name[:1] + "".join("_" if _is_combining_mark(letter) else letter for letter in name[1:65])
    if not re.fullmatch(r"\w[\w .-]{0,63}", letters):
        raise ValueError(
            "must have at most 64 letters, digits, spaces, dots and hyphens, and start with a letter or "
            f"digit, got {name[:80]!r}"
        )
    return name


MAX_JOINT_COUNT = 7

Meters = Annotated[float, Field(ge=-10, le=10)]
Vector3 = tuple[Meters, Meters, Meters]
JointPositions = Annotated[
    tuple[Annotated[float, Field(ge=-7, le=7)], ...], Field(min_length=6, max_length=MAX_JOINT_COUNT)
]
SafeName = Annotated[str, AfterValidator(_validate_safe_name)]

# Fail closed: an arm or camera of any other kind is real hardware.
SIMULATED_KINDS = frozenset({"mujoco"})


def _list_scalar_types(annotation: Any) -> list[Any]:
    """Return the types and literal values that `annotation` allows, or for a dictionary, its keys."""
    arguments = get_args(annotation)
    if get_origin(annotation) in (dict, Annotated):
        arguments = arguments[:1]
    if not arguments:
        return [annotation]
    return [scalar_type for argument in arguments for scalar_type in _list_scalar_types(argument)]


@functools.cache
def _get_field_scalar_types(model_type: type[BaseModel], field_name: str) -> list[Any]:
    return _list_scalar_types(model_type.model_fields[field_name].annotation)


def _match_enumerated_value(text: object, choices: list[Any]) -> object:
    folded_text = text.strip().lower() if isinstance(text, str) else text
    return folded_text if folded_text in choices else text


class StrictModel(BaseModel):
    """Immutable base model of file schemas.

    Rejects unknown keys, non-finite numbers and booleans for numbers. Enumerated values ignore letter case.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_field(cls, field_value: object, info: ValidationInfo) -> object:
        scalar_types = _get_field_scalar_types(cls, info.field_name)
        if isinstance(field_value, bool) and (float in scalar_types or int in scalar_types):
            raise ValueError(f"must be a number, got {str(field_value).lower()}")  # true would become 1
        if isinstance(field_value, str):
            return _match_enumerated_value(field_value, scalar_types)
        if isinstance(field_value, dict) and isinstance(scalar_types[0], str):
            tables = {_match_enumerated_value(key, scalar_types): table for key, table in field_value.items()}
            if len(tables) < len(field_value):
                raise ValueError("has two keys that differ only in letter case")
            return tables
        return field_value


class AxisAlignedBox(StrictModel):
    """Box aligned with the base frame, or with the hand frame if it belongs to the end effector."""

    name: str = "box"
    min_m: Vector3
    max_m: Vector3

    version_1_keys: ClassVar = ("name",)

    @model_validator(mode="after")
    def _validate_positive_volume(self) -> Self:
        if any(lower_m >= upper_m for lower_m, upper_m in zip(self.min_m, self.max_m, strict=True)):
            raise ValueError(
                "min_m must be less than max_m on every axis, "
                f"got min_m = {list(self.min_m)} and max_m = {list(self.max_m)}"
            )
        return self

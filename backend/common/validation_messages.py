"""Messages for validation and TOML errors. They omit input strings, which may contain an API key."""

import difflib
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

_MAX_REPORTED_ERRORS = 5
_MESSAGES_BY_ERROR_TYPE = {
    "extra_forbidden": "unknown key",
    "missing": "missing",
    "model_type": "must be a table of keys and values",
    "tuple_type": "must be a list, written as [1, 2, 3] or with [[double brackets]] around each table's name",
}
# (pattern, hint) pairs. The first pattern that matches the failing line is used.
_TOML_ERROR_HINTS = (
    (r"[“”‘’\xa0]", "Retype its curly quotes or special spaces as plain ones."),
    (r"=\s*\".*\\", "Write paths with / in place of \\."),
    (r"=\s*-?\d+,\d|[=\[,]\s*-?\.\d", "Write numbers as 0.5, with a point and a digit before it."),
    (r"=\s*(True|False)\b", "Write true and false in lower case."),
    (r"=\s*(0\d|\d+\.\d+\.|[^\W\d])", 'Put text, serial numbers and addresses in "quotes".'),
)


def format_validation_error(error: ValidationError, model_type: type[BaseModel] | None = None) -> str:
    """Format each invalid key and its error on one line. `model_type` enables spelling suggestions."""
    error_details = error.errors()
    known_keys = _collect_schema_keys(model_type) if model_type else ()
    messages = []
    for error_detail in error_details[:_MAX_REPORTED_ERRORS]:
        key = ".".join(str(part) for part in error_detail["loc"] if part != "[key]")
        message = _format_error_detail(error_detail, known_keys)
        separator = " " if message.startswith("must ") else ": "
        messages.append(f"{key}{separator}{message}" if key else message)
    if len(error_details) > _MAX_REPORTED_ERRORS:
        messages.append(f"and {len(error_details) - _MAX_REPORTED_ERRORS} more")
    return "; ".join(messages) + "."


def get_toml_error_hint(text: str, error_message: str) -> str:
    """Return a hint for the line that `error_message` refers to, or "" if no known pattern matches."""
    line_match = re.search(r"at line (\d+)", error_message)
    line = text.split("\n")[int(line_match[1]) - 1 if line_match else -1].partition(" #")[0]
    return next((hint for pattern, hint in _TOML_ERROR_HINTS if re.search(pattern, line[:300])), "")


def _format_error_detail(error_detail: Any, known_keys: Collection[str]) -> str:
    error_type = error_detail["type"]
    location = error_detail["loc"]
    if location == ("version",) and error_type == "literal_error":
        return f"this Posedeck reads only version {error_detail['ctx']['expected']}"
    if error_type == "extra_forbidden":
        candidate_keys = [key for key in known_keys if key != location[-1]]
        if close_matches := difflib.get_close_matches(str(location[-1]).lower(), candidate_keys, 1, 0.75):
            return f"unknown key (did you mean {close_matches[0]}?)"
    if error_type in _MESSAGES_BY_ERROR_TYPE:
        return _MESSAGES_BY_ERROR_TYPE[error_type]
    if error_type == "value_error":
        return error_detail["msg"].removeprefix("Value error, ")
    input_value = error_detail.get("input")
    if isinstance(input_value, int | float) and abs(input_value) < 1e15:
        return f"{error_detail['msg']}, got {str(input_value).lower()}{_format_unit_hint(error_detail)}"
    return error_detail["msg"]


def _format_unit_hint(error_detail: Any) -> str:
    """Return a hint if a length or speed is out of range, but would be within it in millimeters."""
    bounds = error_detail.get("ctx", {})
    bound = bounds.get("le", bounds.get("ge", 0))
    key = next((part for part in reversed(error_detail["loc"]) if isinstance(part, str)), "")
    is_in_millimeters = key.endswith(("_m", "_m_s")) and bound and 1 < error_detail["input"] / bound <= 1000
    return " (it looks like millimeters, but the unit is meters)" if is_in_millimeters else ""


def _collect_schema_keys(model_type: type[BaseModel]) -> set[str]:
    schema = model_type.model_json_schema()
    return {
        key
        for definition in (schema, *schema.get("$defs", {}).values())
        for key in definition.get("properties", ())
    }

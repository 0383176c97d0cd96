"""Edits `agents.toml`, keeping the comments and the keys that an edit does not name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import ValidationError

from agents.settings import AgentSettings, get_settings_path
from backend.common.errors import InputError
from backend.common.files import read_text, translate_os_errors, validate_toml_key_depth, write_atomically
from backend.common.validation_messages import format_validation_error

# By key, where "budget.calls" is a key in a table. None removes the key.
type SettingsChanges = Mapping[str, str | int | float | None]


def load_settings_document() -> tomlkit.TOMLDocument:
    """Parse `agents.toml` without validating it. Raises `InputError` if it is not TOML."""
    path = get_settings_path()
    text = read_text(path) if path.exists() else ""
    validate_toml_key_depth(text, path)
    try:
        return tomlkit.parse(text)
    except tomlkit.exceptions.TOMLKitError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from None


def apply_changes(changes: SettingsChanges) -> tuple[AgentSettings, str]:
    """Return the settings and the text of `agents.toml` with `changes`. Raises `InputError` if invalid."""
    document = load_settings_document()
    for dotted_key, new_value in changes.items():
        table_name, _, key = dotted_key.rpartition(".")
        if table_name and not isinstance(document.get(table_name), Mapping):
            document[table_name] = tomlkit.table()
        table: Any = document[table_name] if table_name else document
        if new_value is None:
            table.pop(key, None)
        elif table.get(key) != new_value:
            table[key] = new_value
    text = tomlkit.dumps(document)
    try:
        return AgentSettings.model_validate(tomlkit.parse(text).unwrap()), text
    except ValidationError as error:
        raise InputError(format_validation_error(error, AgentSettings)) from None


def write_settings_text(text: str, path: Path | None = None) -> None:
    """Replace the settings file at `path`, by default the user's. A symbolic link is followed."""
    path = (path or get_settings_path()).resolve()
    with translate_os_errors(path):
        write_atomically(path, text.encode())

"""Connects the model settings dialog to `agents.toml`, the system keyring and the connection test."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from PySide6.QtCore import Qt

from agents.prices import PRICED_MODEL_NAMES
from agents.providers.credentials import parse_api_key, save_api_key
from agents.providers.registry import check_agents
from agents.settings import VENDOR_DEFAULTS, AgentSettings, ReasoningEffort, get_settings_path
from agents.settings_file import SettingsChanges, apply_changes, load_settings_document, write_settings_text
from app.core.core_client import POSEDECK_COMMAND
from backend.common.errors import InputError
from backend.devices.health_check import HealthCheckResult
from widgets.common.background_tasks import run_in_background
from widgets.setup.model_settings_dialog import ModelSettingsDialog, ModelSettingsServices, ProviderChoice
from widgets.state.console_state import ConsoleState
from widgets.windows.console_window import ConsoleWindow

_TYPED_KEY_ENV = "POSEDECK_TYPED_API_KEY"
_CHAT_BASE_URLS = (
    "https://generativelanguage.googleapis.com/v1beta/openai",
    "https://openrouter.ai/api/v1",
    "http://localhost:8000/v1",
    "http://localhost:8080/v1",
    "http://localhost:11434/v1",
)
# Provider: label, prefix of the suggested models, and suggested servers.
_PROVIDER_SUGGESTIONS = {
    "anthropic": ("Anthropic Messages", "claude", ("https://openrouter.ai/api",)),
    "openai-responses": ("OpenAI Responses", "gpt", ()),
    "openai-chat": (
        "Chat Completions (Gemini, OpenRouter, vLLM, llama.cpp, Ollama)",
        "gemini",
        _CHAT_BASE_URLS,
    ),
}


def open_model_settings_dialog(window: ConsoleWindow, state: ConsoleState) -> ModelSettingsDialog:
    """Show the dialog. The window's list of agents is refreshed when it closes."""

    def refresh_agents() -> None:
        cell = state.cell_status.cell
        run_in_background(
            window,
            lambda: check_agents(not (cell and cell.is_real)),
            lambda listing: window.task_form.set_agents(*listing),
        )

    dialog = window.findChild(ModelSettingsDialog)
    if dialog is None:
        dialog = ModelSettingsDialog(window, create_services())
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.finished.connect(lambda _: refresh_agents())
    dialog.show()
    dialog.raise_()
    return dialog


def create_services() -> ModelSettingsServices:
    """Create the dialog's access to the user's settings."""
    providers: dict[str, ProviderChoice] = {}
    for name, vendor in VENDOR_DEFAULTS.items():
        label, model_prefix, base_urls = _PROVIDER_SUGGESTIONS[name]
        model_names = [model_name for model_name in PRICED_MODEL_NAMES if model_name.startswith(model_prefix)]
        providers[name] = ProviderChoice(label, model_names, base_urls, vendor.base_url, vendor.api_key_env)
    return ModelSettingsServices(
        get_settings_path(),
        providers,
        get_args(ReasoningEffort),
        _load_values,
        _save_values,
        _test_connection,
    )


def _load_values() -> dict[str, object]:
    """Return the file's values over the defaults, unvalidated so that the dialog can correct them."""
    defaults = AgentSettings().model_dump()
    values: dict[str, Any] = defaults | load_settings_document().unwrap()
    for key in ("provider", "effort", "api_key_source", "image_coordinates"):
        values[key] = values[key] and str(values[key]).strip().lower()
    budget: Mapping[str, object] = values["budget"] if isinstance(values["budget"], Mapping) else {}
    for key, default_limit in defaults["budget"].items():
        limit = budget.get(key)
        values[f"budget.{key}"] = limit if isinstance(limit, int | float) else default_limit
    return values | {"roles": list(values["roles"]) if isinstance(values["roles"], Mapping) else []}


def _save_values(changes: SettingsChanges, typed_key: str) -> None:
    settings, text = apply_changes(changes)
    if typed_key:
        save_api_key(settings.model_copy(update={"roles": {}}).resolve_endpoint("main"), typed_key)
    write_settings_text(text)


def _test_connection(changes: SettingsChanges, typed_key: str) -> Sequence[HealthCheckResult]:
    """Test the unsaved settings in a subprocess, because importing an SDK would delay the heartbeat."""
    key_changes = {"api_key_source": "environment", "api_key_env": _TYPED_KEY_ENV} if typed_key else {}
    _, text = apply_changes({**changes, **key_changes})
    with tempfile.TemporaryDirectory() as directory:
        write_settings_text(text, settings_path := Path(directory, "agents.toml"))
        process = subprocess.run(
            [*POSEDECK_COMMAND, "connect", "--json", "--settings", str(settings_path)],
            env=os.environ | {_TYPED_KEY_ENV: parse_api_key(typed_key)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    if '"checks"' not in process.stdout:
        raise InputError(f"The test did not run: {process.stderr.strip()[-400:]}")
    return [
        HealthCheckResult(**check | {"detail": check["detail"].replace(_TYPED_KEY_ENV, "the typed key")})
        for check in json.loads(process.stdout)["checks"]
    ]

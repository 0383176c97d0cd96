"""The `agents.toml` schema, and the model endpoint that it gives each role. Imports no model SDK."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from agents.prices import ModelPrice, find_default_price
from backend.common.files import get_config_directory, read_toml
from backend.config.base import StrictModel

SubagentRole = Literal["locate", "grasp", "place", "move", "press"]
AgentRole = Literal["main", SubagentRole]
ModelRole = Literal[AgentRole, "refiner", "verifier"]
ProviderName = Literal["anthropic", "openai-responses", "openai-chat"]
ReasoningEffort = Literal["low", "medium", "high", "xhigh", "max", "none"]
ApiKeySource = Literal["environment", "keyring"]
ImageCoordinates = Literal["pixels", "normalized"]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

BUILTIN_LABEL = "built-in planner (no model)"
POINTER_LABEL = "pointer (simulator picks the pixels: the backend's ceiling, no model)"
DEFAULT_MODEL_NAME = "claude-opus-5-6"
MAX_REPLY_TOKENS = 128_000

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
# These families are trained to point in coordinates from 0 to 1000.
_NORMALIZED_MODEL_PATTERN = re.compile(r"gemini|gemma|qwen-?[3-9]", re.IGNORECASE)


@dataclass(frozen=True)
class VendorDefaults:
    """The address of a provider's own service, and the environment variables of its SDK."""

    base_url: str
    base_url_env: str
    api_key_env: str


_OPENAI_DEFAULTS = VendorDefaults("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
VENDOR_DEFAULTS: dict[ProviderName, VendorDefaults] = {
    "anthropic": VendorDefaults("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "openai-responses": _OPENAI_DEFAULTS,
    "openai-chat": _OPENAI_DEFAULTS,
}


def _validate_base_url(text: str) -> str:
    url = urlsplit(text.strip())
    if (
        url.scheme not in ("http", "https")
        or not url.hostname
        or url.port == 0
        or re.search(r"\s", url.netloc)
    ):
        raise ValueError("must be a URL that starts with http:// or https://")
    if url.username or url.query:
        raise ValueError("must not contain credentials or a query; name the key with api_key_env")
    if re.search(r"/(chat/completions|responses|messages)/?$", url.path):
        raise ValueError("must end before /chat/completions, /responses or /v1/messages")
    return text.strip()


def _validate_variable_name(text: str) -> str:
    # Keys of some services consist of the same characters, but are longer and of mixed case.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,99}|[A-Za-z_]\w{0,29}", text, re.ASCII):
        raise ValueError("must be the name of an environment variable, and not the key itself")
    return text


BaseUrl = Annotated[str, AfterValidator(_validate_base_url)]
VariableName = Annotated[str, AfterValidator(_validate_variable_name)]


@dataclass(frozen=True)
class ModelEndpoint:
    """The model that serves a role, and how to reach it."""

    provider: str
    model: str
    base_url: str = ""
    api_key_source: ApiKeySource = "environment"
    api_key_env: str | None = None
    requires_api_key: bool = False
    effort: ReasoningEffort = "none"
    has_normalized_coordinates: bool = False
    stall_timeout_s: float = 120.0

    @property
    def host(self) -> str:
        """The host and port of `base_url`."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    @property
    def key_advice(self) -> str:
        """Where the operator corrects the API key, as a sentence without its period."""
        if self.api_key_source == "keyring":
            return "Enter it under Model settings in the window"
        return f"Check {self.api_key_env}" if self.api_key_env else "Set api_key_env in agents.toml"


class RoleSettings(StrictModel):
    """Overrides for one role. None selects the top-level setting, if that applies to the role's service."""

    model: ModelName | None = None
    effort: ReasoningEffort | None = None
    provider: ProviderName | None = None
    base_url: BaseUrl | None = None
    api_key_env: VariableName | None = None
    api_key_source: ApiKeySource | None = None
    image_coordinates: ImageCoordinates | None = None

    version_1_keys: ClassVar = ("model", "effort")


class BudgetSettings(StrictModel):
    """Limits on the model calls, cost and time of one episode."""

    calls: int = Field(default=150, ge=1)
    dollars: float = Field(default=5.0, gt=0)
    minutes: float = Field(default=30.0, gt=0)  # Model and motion time; excludes waiting for the operator.

    version_1_keys: ClassVar = ("calls", "dollars", "minutes")


class AgentSettings(StrictModel):
    """The contents of `agents.toml`."""

    version: Literal[1] = 1
    provider: ProviderName = "anthropic"
    model: ModelName = DEFAULT_MODEL_NAME
    base_url: BaseUrl | None = None  # None selects the provider's own service.
    api_key_env: VariableName | None = None
    api_key_source: ApiKeySource = "environment"
    image_coordinates: ImageCoordinates | None = None  # None selects by the model's name.
    # "none" omits the effort and thinking parameters, for servers that do not support them.
    effort: ReasoningEffort = "medium"
    roles: dict[ModelRole, RoleSettings] = Field(default_factory=dict)
    budget: BudgetSettings = BudgetSettings()
    prices: dict[ModelName, ModelPrice] = Field(default_factory=dict)
    max_tokens: int = Field(default=16_000, ge=256, le=MAX_REPLY_TOKENS)
    context_tokens: int = Field(default=24_000, ge=8_000, le=150_000)
    stall_s: float = Field(default=120.0, gt=0, le=3600)
    retries: int = Field(default=4, ge=0, le=10)
    retry_wait_s: float = Field(default=1.0, ge=0, le=60)
    rounds: int = Field(default=1, ge=1, le=10)
    success_query: bool = False
    single_agent: bool = False

    version_1_keys: ClassVar = (
        "version",
        "model",
        "effort",
        "roles",
        "budget",
        "prices",
        "max_tokens",
        "context_tokens",
        "stall_s",
        "retries",
        "retry_wait_s",
        "rounds",
        "success_query",
        "single_agent",
    )

    @model_validator(mode="after")
    def _validate_models(self) -> Self:
        if self.provider != "anthropic" and "model" not in self.model_fields_set:
            raise ValueError(f"model is missing, and provider {self.provider} has no default")
        for role, overrides in self.roles.items():
            if overrides.provider not in (None, self.provider) and overrides.model is None:
                raise ValueError(f"roles.{role}.model is missing, which a role with its own provider needs")
        return self

    @property
    def episode_roles(self) -> tuple[str, ...]:
        """The roles that an episode can call."""
        return ("main",) if self.single_agent else get_args(AgentRole)

    @property
    def uses_only_anthropic(self) -> bool:
        """Whether every role of an episode has the Anthropic provider."""
        return all(self.resolve_endpoint(role).provider == "anthropic" for role in self.episode_roles)

    def resolve_endpoint(self, role: str) -> ModelEndpoint:
        """Return the endpoint of `role`. No key is inherited by, or sent by default to, another host."""
        overrides = self._get_role_settings(role)
        provider = overrides.provider or self.provider
        vendor = VENDOR_DEFAULTS[provider]
        base_url = overrides.base_url or (self.base_url if provider == self.provider else None)
        host_name = _get_host_name(provider, base_url)
        shares_host = host_name == _get_host_name(self.provider, self.base_url)
        named_key_env = overrides.api_key_env or (self.api_key_env if shares_host else None)
        is_vendor_service = base_url is None or host_name == urlsplit(vendor.base_url).hostname
        default_key_env = vendor.api_key_env if is_vendor_service or host_name in _LOOPBACK_HOSTS else None
        inherited_key_source = self.api_key_source if shares_host and not overrides.api_key_env else None
        model = overrides.model or self.model
        coordinates = overrides.image_coordinates or (self.image_coordinates if model == self.model else None)
        return ModelEndpoint(
            provider,
            model,
            _resolve_base_url(provider, base_url),
            overrides.api_key_source or inherited_key_source or "environment",
            named_key_env or default_key_env,
            bool(named_key_env) or is_vendor_service,
            overrides.effort or self.effort,
            coordinates == "normalized" if coordinates else bool(_NORMALIZED_MODEL_PATTERN.search(model)),
            self.stall_s,
        )

    def resolve_anthropic_endpoint(self, role: str) -> ModelEndpoint:
        """Return the endpoint of `role` if it is Anthropic's, else the top-level one, else the default."""
        for settings in (self, self.model_copy(update={"roles": {}})):
            if (endpoint := settings.resolve_endpoint(role)).provider == "anthropic":
                return endpoint
        return replace(AgentSettings().resolve_endpoint(role), stall_timeout_s=self.stall_s)

    def find_price(self, model_name: str) -> ModelPrice | None:
        """Return the configured or default price of `model_name`, or None if it is unknown."""
        return self.prices.get(model_name) or find_default_price(model_name)

    def get_recorded_options(self) -> dict[str, bool | int | float | str | None]:
        """Return the options that affect success rates, which each episode records."""
        return {
            "rounds": self.rounds,
            "success_query": self.success_query,
            "single_agent": self.single_agent,
            **{f"budget_{name}": limit for name, limit in self.budget},
        }

    def _get_role_settings(self, role: str) -> RoleSettings:
        return next(
            (role_settings for role_name, role_settings in self.roles.items() if role_name == role),
            RoleSettings(),
        )


def _resolve_base_url(provider: ProviderName, base_url: str | None) -> str:
    vendor = VENDOR_DEFAULTS[provider]
    return base_url or os.environ.get(vendor.base_url_env, "").strip() or vendor.base_url


def _get_host_name(provider: ProviderName, base_url: str | None) -> str | None:
    return urlsplit(_resolve_base_url(provider, base_url)).hostname


def get_settings_path() -> Path:
    """Return the path of `agents.toml`."""
    return get_config_directory() / "agents.toml"


def load_settings() -> AgentSettings:
    """Load `agents.toml`, or return the defaults if the file does not exist."""
    return read_toml(get_settings_path(), AgentSettings) if get_settings_path().exists() else AgentSettings()

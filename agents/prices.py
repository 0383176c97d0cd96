"""Model prices, at the standard service tier and for the context sizes that Posedeck uses."""

from typing import ClassVar

from pydantic import Field

from backend.config.base import StrictModel


class ModelPrice(StrictModel):
    """The price of a model in US dollars per million tokens. The cache factors multiply `input`."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_write_factor: float = Field(default=1.25, ge=0)
    cache_read_factor: float = Field(default=0.1, ge=0)

    version_1_keys: ClassVar = ("cache_write_factor", "cache_read_factor")


# Model: input, output, cache write factor, cache read factor. docs/models.md gives the sources.
_PRICE_ROWS = {
    "claude-opus-5-6": (4, 20, 1.25, 0.05),
    "claude-opus-5-5": (4, 20, 1.25, 0.05),
    "claude-opus-5": (5, 25, 1.25, 0.1),
    "claude-sonnet-5-6": (2, 10, 1.25, 0.05),
    "claude-sonnet-5-5": (2, 10, 1.25, 0.05),
    "claude-sonnet-5": (2, 10, 1.25, 0.1),
    "claude-fable-5-2": (8, 40, 1.25, 0.025),
    "claude-fable-5-1": (10, 50, 1.25, 0.025),
    "gpt-6-astra": (10, 50, 1.25, 0.1),
    "gpt-6.2-astra": (8, 40, 1.25, 0.05),
    "gpt-6.3-astra": (8, 40, 1.25, 0.05),
    "gpt-6-sol": (2, 10, 1.25, 0.1),
    "gpt-6.1-sol": (2, 10, 1.25, 0.05),
    "gpt-6.2-sol": (2, 10, 1.25, 0.05),
    "gpt-6.1-terra": (1, 5, 1.25, 0.05),
    "gpt-6-luna": (0.1, 0.5, 1.25, 0.1),
    "gemini-4-argon": (4, 20, 1, 0.05),
    "gemini-4-neon": (3, 15, 1, 0.05),
    "gemini-3.8-flash": (1.5, 7.5, 1, 0.1),
    "gemini-robotics-er-2-preview": (2, 10, 1, 0.1),
}
PRICED_MODEL_NAMES = tuple(_PRICE_ROWS)


def find_default_price(model_name: str) -> ModelPrice | None:
    """Return the built-in price of `model_name`, or None if it is unknown."""
    row = _PRICE_ROWS.get(model_name)
    return ModelPrice(**dict(zip(ModelPrice.model_fields, row, strict=True))) if row else None

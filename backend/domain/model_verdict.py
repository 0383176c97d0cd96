"""A model's verdict on a trial, which stands only until the operator gives one."""

from typing import Literal

from backend.common.errors import InputError
from backend.config.base import StrictModel

MAX_RUBRIC_CHARS = 2000


class ModelVerdict(StrictModel):
    """What `model` concluded from a trial's images under `rubric`."""

    model: str
    outcome: Literal["success", "failure", "unclear"]
    reason: str
    rubric: str

    def format_text(self) -> str:
        """Return the verdict with its label and its reason."""
        return f"Model-labelled {self.outcome} ({self.model}): {self.reason}"


def parse_rubric(text: str) -> str:
    """Return `text` without surrounding whitespace. Raises `InputError` if it is too long."""
    rubric = text.strip()
    if len(rubric) > MAX_RUBRIC_CHARS:
        raise InputError(f"The rubric has {len(rubric):,} characters, more than {MAX_RUBRIC_CHARS:,}.")
    return rubric

"""Outcome of an episode."""

from typing import Literal

EpisodeOutcome = Literal["success", "failure", "stopped", "error", "interrupted", "unjudged"]

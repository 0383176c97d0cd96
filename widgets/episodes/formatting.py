"""Display text for episodes and outcomes, shared by the browser, replay and comparison windows."""

from backend.episodes.analysis.summary import EpisodeSummary
from backend.events.robot import EpisodeOutcome, EpisodeStarted

OUTCOME_STYLES: dict[EpisodeOutcome, tuple[str, str]] = {
    "success": ("✓ success", "good"),
    "failure": ("✗ failure", "bad"),
    "error": ("! error", "bad"),
    "stopped": ("■ stopped", "warn"),
    "interrupted": ("… interrupted", "warn"),
    "unjudged": ("? unjudged", "muted"),
}


def format_episode_title(episode: EpisodeStarted | EpisodeSummary) -> str:
    """Format a title from the episode's task and seed, or its instruction, and its fork origin."""
    title = f"{episode.task}, seed {episode.seed}" if episode.task else episode.instruction or "By hand"
    return f"{title}, forked at decision {episode.parent_decision}" if episode.parent_id else title

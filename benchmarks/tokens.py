"""Count model calls and input tokens in the requests that the agent runtime sends through the SDK.

The built-in planner answers on a loopback server, so the counts are for a scripted model, not Claude.
"""

import click

from agents.settings import AgentSettings
from app.core.application_core import open_core
from backend.config.cell import load_cell
from tests.support.tokens import count_episode_tokens


@click.command(help=__doc__)
@click.option(
    "--task", "task_names", multiple=True, default=("pick-place", "clear-clutter"), show_default=True
)
@click.option("--seeds", "seed_count", default=3, show_default=True, help="Seeds from 0.")
def main(task_names: tuple[str, ...], seed_count: int) -> None:
    """Print a table of call and token counts for each task and agent mode."""
    click.echo("| Task | Mode | Successes | Calls | Input tokens | Largest request | Append-only |")
    with open_core(load_cell(), approval_mode="auto") as core:
        for task_name in task_names:
            for mode in ("subagents", "single agent"):
                settings = AgentSettings(single_agent=mode == "single agent")
                episode_counts = [
                    count_episode_tokens(core, task_name, seed, settings) for seed in range(seed_count)
                ]
                value_ranges = [
                    f"{min(column_values):,} to {max(column_values):,}"
                    for column_values in zip(
                        *(
                            (counts.call_count, counts.input_token_count, counts.max_request_tokens)
                            for counts in episode_counts
                        ),
                        strict=True,
                    )
                ]
                success_text = f"{sum(counts.is_success for counts in episode_counts)} of {seed_count}"
                append_only_text = "yes" if all(counts.is_append_only for counts in episode_counts) else "NO"
                click.echo(
                    f"| {' | '.join([task_name, mode, success_text, *value_ranges, append_only_text])} |"
                )


if __name__ == "__main__":
    main()

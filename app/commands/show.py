"""The `posedeck show` command: prints an episode's outcome, failure cause and statistics."""

import click

from app.cli_options import json_option, print_json


@click.command("show")
@click.argument("episode")
@json_option
def show_command(episode: str, as_json: bool) -> None:
    """Summarize EPISODE and its first failure.

    EPISODE is a file, an episode's id, a directory (its newest episode), or `last`.
    """
    from backend.episodes.analysis.summary import load_summary_dict
    from backend.episodes.export.summary_text import format_summary
    from backend.episodes.storage import resolve_episode_path

    episode_summary = load_summary_dict(resolve_episode_path(episode))
    if as_json:
        print_json(episode_summary)
    else:
        click.echo(format_summary(episode_summary))

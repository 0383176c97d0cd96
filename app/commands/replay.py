"""The `posedeck replay` command: opens recorded episodes in the GUI."""

from pathlib import Path

import click

from app.gui.qt_loader import load_qt


@click.command("replay")
@click.argument("episodes", nargs=-1, metavar="[EPISODE [OTHER]]")
@click.pass_context
def replay_command(ctx: click.Context, episodes: tuple[str, ...]) -> None:
    """Replay EPISODE, from its first failure. No robot is connected.

    EPISODE is a file, an episode's id, or `last`. Two are compared side by side.
    A directory, or no argument, opens the list of episodes.
    """
    from app.gui.console import open_console_window, require_display
    from backend.common.errors import InputError
    from backend.episodes.reader import EpisodeReader
    from backend.episodes.storage import resolve_episode_path

    if len(episodes) > 2:
        raise InputError(f"Expected one EPISODE to replay or two to compare, got {len(episodes)}.")
    directory = Path(episodes[0]) if len(episodes) == 1 and Path(episodes[0]).is_dir() else None
    episode_readers = (
        []
        if directory
        else [EpisodeReader(resolve_episode_path(episode_reference)) for episode_reference in episodes]
    )
    require_display("`posedeck show` and `posedeck export` work without one.")

    load_qt()
    from app.gui.episode_windows import run_episode_viewer

    ctx.exit(run_episode_viewer(episode_readers, directory, open_console_window))

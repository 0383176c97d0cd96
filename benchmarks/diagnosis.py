"""Inject one fault into each of many simulated episodes, and count the correctly diagnosed causes.

Each fault recurs, so that the planner's retries cannot recover. Diagnosis reads only the episode file.
"""

import tempfile
from pathlib import Path

import click

from backend.episodes.analysis.summary import load_summary_dict
from tests.support.diagnosis import run_fault_episode


@click.command(help=__doc__)
@click.option("--first", "first_seed", default=0, help="The first seed.")
@click.option("--count", "episode_count", default=54)
@click.option("--out", "output_directory", type=click.Path(path_type=Path), help="Keep the episodes here.")
def main(first_seed: int, episode_count: int, output_directory: Path | None) -> None:
    """Print the expected and the diagnosed cause for each seed."""
    correct_count = 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        for seed in range(first_seed, first_seed + episode_count):
            expected_cause, episode_path = run_fault_episode(
                seed, output_directory or Path(temporary_directory)
            )
            episode_summary = load_summary_dict(episode_path)
            correct_count += episode_summary["cause"] == expected_cause
            status_symbol = "✓" if episode_summary["cause"] == expected_cause else "✗"
            click.echo(
                f"{status_symbol} {seed:>3} {expected_cause:<17}{episode_summary['outcome']:<9}"
                f"{episode_summary['cause']}: {episode_summary['diagnosis']}"
            )
    click.echo(f"{correct_count} of {episode_count} causes diagnosed correctly.")


if __name__ == "__main__":
    main()

"""Kill a recording process at random times, and measure how much of its episode is lost."""

import statistics
import tempfile
from pathlib import Path

import click

from tests.support.kills import measure_loss_after_kill


@click.command(help=__doc__)
@click.option("--count", "kill_count", default=100)
def main(kill_count: int) -> None:
    """Print the median and maximum data loss over all kills."""
    with tempfile.TemporaryDirectory() as directory:
        losses = [measure_loss_after_kill(Path(directory), seed) for seed in range(kill_count)]
    click.echo(
        f"{sum(loss.outcome == 'interrupted' for loss in losses)} of {kill_count} open as interrupted."
    )
    for field_name in ("events_s", "video_s", "observations_s", "approval_count"):
        field_values = [getattr(loss, field_name) for loss in losses]
        click.echo(
            f"{field_name} lost: median {statistics.median(field_values):.2f}, "
            f"maximum {max(field_values):.2f}"
        )


if __name__ == "__main__":
    main()

"""Measure the force with which an arm link hits a fixed block that fills the only unobserved space."""

from pathlib import Path

import click

from app.cli_options import cell_option
from backend.config.cell import load_cell
from tests.support.hidden_obstacles import generate_case, measure_impact
from tests.support.simulator_harness import SimulatorTestHarness


@click.command(help=__doc__)
@click.option("--trials", "trial_count", type=click.IntRange(min=1), default=20, help="For each link.")
@click.option("--first-seed", type=click.IntRange(min=0), default=100)
@cell_option
def main(trial_count: int, first_seed: int, cell: Path | None) -> None:
    """Print the peak forces of the links from link 2 to the hand, from MuJoCo's unfiltered contacts."""
    harness = SimulatorTestHarness(load_cell(cell))
    limit_n = harness.robot.cell.limits.unexpected_force_n
    for link in range(2, harness.robot.hand_link_index + 1):
        peaks_n = {
            seed: round(measure_impact(harness, generate_case(seed, link, harness.robot))[1], 1)
            for seed in range(first_seed, first_seed + trial_count)
        }
        violations_n = {seed: peak_n for seed, peak_n in peaks_n.items() if peak_n >= limit_n}
        click.echo(
            f"link {link}: at most {max(peaks_n.values())} N; over {limit_n:g} N, by seed: {violations_n}"
        )


if __name__ == "__main__":
    main()

"""Compare planned paths with the mesh oracle, on seeded moves of one arm toward another."""

import click

from tests.support.two_arm_oracle import build_layouts, compare_arms_with_oracle

ACCEPTED_PER_SEED = 10


@click.command()
@click.option(
    "--seeds",
    "seed_range",
    default="0-99",
    help=f"Both ends included, of {ACCEPTED_PER_SEED} accepted moves each.",
)
@click.option("--layout", "layout_names", multiple=True, help="dual-panda, opposed or angled [default: all]")
@click.option("--control", is_flag=True, help="Hide the resting arm from the planner.")
def main(seed_range: str, layout_names: tuple[str, ...], control: bool) -> None:
    """Print the statistics of each layout."""
    first_seed, last_seed = map(int, seed_range.split("-"))
    layouts = build_layouts()
    for name in layout_names or layouts:
        seeds = range(first_seed, last_seed + 1)
        click.echo(f"{name}: {compare_arms_with_oracle(layouts[name], seeds, ACCEPTED_PER_SEED, control)}")


if __name__ == "__main__":
    main()

"""Compare the collision checker with the mesh oracle on seeded straight moves through clutter."""

from pathlib import Path

import click

from app.cli_options import cell_option
from tests.support.path_oracle import MOVES_PER_SCENE, compare_with_oracle
from tests.support.random_clutter import (
    build_robot_without_tool_boxes,
)


@click.command()
@click.option(
    "--scenes",
    "seed_range",
    default="0-199",
    help=f"Seeds, both ends included, of {MOVES_PER_SCENE} moves each.",
)
@click.option("--finger-length-m", type=float, help="[default: that of the stock fingers]")
@click.option("--accepted-only", is_flag=True, help="Do not search for a safe path of a refused move.")
@cell_option
def main(seed_range: str, finger_length_m: float | None, accepted_only: bool, cell: Path | None) -> None:
    """Print statistics that compare the collision checker with the mesh oracle."""
    first_seed, last_seed = map(int, seed_range.split("-"))
    tool_fields = {"finger_length_m": finger_length_m} if finger_length_m else {}
    robot = build_robot_without_tool_boxes(cell, **tool_fields)
    click.echo(
        compare_with_oracle(
            robot,
            range(first_seed, last_seed + 1),
            includes_near_links=True,
            checks_refusals=not accepted_only,
        )
    )


if __name__ == "__main__":
    main()

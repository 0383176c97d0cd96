"""Entry point of `scripts/bench [NAME…] [--json]`."""

import contextlib
import dataclasses
import importlib
import pkgutil
import sys

import click

import benchmarks.speed
from app.cli_options import json_option, print_json

BENCHMARK_NAMES = [
    module.name for module in pkgutil.iter_modules(benchmarks.speed.__path__) if module.name[0] != "_"
]


@click.command()
@click.argument("benchmark_names", nargs=-1, type=click.Choice(BENCHMARK_NAMES))
@json_option
def main(benchmark_names: tuple[str, ...], as_json: bool) -> None:
    """Time Posedeck beside the best alternative, on the same input in the same run."""
    results = []
    with contextlib.redirect_stdout(sys.stderr):
        for benchmark_name in benchmark_names or BENCHMARK_NAMES:
            results += importlib.import_module(f"benchmarks.speed.{benchmark_name}").run_benchmarks()
    for result in results:
        speedup = result.baseline_ms / result.ours_ms
        baseline_text = f"{result.baseline}: {result.baseline_ms:.3f} ms"
        click.echo(
            f"{result.name:<20}{result.ours_ms:>10.3f} ms{speedup:>7.1f}×  {baseline_text}", err=as_json
        )
    if as_json:
        print_json({"rows": [dataclasses.asdict(result) for result in results]})


if __name__ == "__main__":
    main(prog_name="scripts/bench")

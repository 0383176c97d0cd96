"""Speed benchmarks of `scripts/bench`. Each module defines `run_benchmarks() -> list[BenchmarkResult]`."""

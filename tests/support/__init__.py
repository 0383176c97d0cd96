"""Test doubles, harnesses, sample data and reference implementations shared by tests and benchmarks."""

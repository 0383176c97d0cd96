"""Simulated tasks: task files, randomized object placement and success checking."""

"""Fixtures for the agent tests."""

from tests.support.agent_harness import core, harness, low_resolution_core, low_resolution_harness

__all__ = ["core", "harness", "low_resolution_core", "low_resolution_harness"]

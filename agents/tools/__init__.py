"""The tools that agents call, their registry and their shared execution context."""

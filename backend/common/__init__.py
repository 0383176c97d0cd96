"""Shared utilities: errors, serialization, file I/O, geometry, identifiers and JIT compilation."""

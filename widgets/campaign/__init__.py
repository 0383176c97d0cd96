"""Widgets for creating and running campaigns."""

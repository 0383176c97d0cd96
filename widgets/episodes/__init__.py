"""Widgets for browsing, comparing, annotating and exporting recorded episodes."""

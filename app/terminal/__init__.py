"""Terminal user interface for headless operation."""

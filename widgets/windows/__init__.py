"""Top-level windows: the dock layout, the live console and the help overlay."""

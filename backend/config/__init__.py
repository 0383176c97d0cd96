"""Schema and loader of the cell configuration file."""

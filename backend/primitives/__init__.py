"""Motion primitives, which convert a motion request into collision-checked path segments."""

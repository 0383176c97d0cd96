"""World model: the latest observation, obstacles, selected objects and the attached object."""

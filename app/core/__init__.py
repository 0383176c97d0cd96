"""The application core: composes the supervisor, perception, agents and recorder. Does not import Qt."""

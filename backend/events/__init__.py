"""Event bus, typed events and operator commands. The GUI and episode files derive from the events."""

"""Device protocols, their state types, and read-only sensor access."""

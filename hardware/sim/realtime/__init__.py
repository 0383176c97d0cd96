"""Real-time simulation, with physics and rendering in separate processes."""

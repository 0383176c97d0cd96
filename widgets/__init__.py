"""Qt views. They display state and send commands; the core makes every decision."""

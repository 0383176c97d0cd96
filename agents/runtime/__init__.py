"""The agent loop: turns, delegation, conversation history, budgets and operator steering."""

"""The built-in agent: a rule-based planner that calls the same tools as a model."""

"""Playbook version storage, refinement from past episodes, and pose teaching."""

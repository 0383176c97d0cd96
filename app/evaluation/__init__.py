"""Batch evaluation: runs simulated episodes in parallel and aggregates their results."""

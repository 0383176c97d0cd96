"""Sampling and ranking of candidate grasp, placement and press poses for measured objects."""

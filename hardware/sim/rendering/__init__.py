"""Simulated RGB-D cameras: a deterministic CPU rasterizer and a depth noise model."""

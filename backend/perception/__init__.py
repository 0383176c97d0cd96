"""Perception from RGB-D frames: captures, point cloud utilities, support planes and object selection."""

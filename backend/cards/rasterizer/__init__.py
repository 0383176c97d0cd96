"""Rasterization kernels: a z-buffer for orthographic views, and anti-aliased 2D primitives.

Images are (H, W) packed RGBA. `projection` (3, 4) gives u, v and depth; a 2D point is u + v·i.
"""

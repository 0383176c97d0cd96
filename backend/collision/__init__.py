"""Collision checking: signed distance fields, sphere trees, the obstacle map and the self filter."""

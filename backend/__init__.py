"""Geometry, collision checking, perception, planning, supervision and episode storage.

This package imports none of agents, hardware, app or widgets.
"""

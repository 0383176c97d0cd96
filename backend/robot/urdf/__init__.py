"""Loads a serial arm from its URDF or xacro file."""

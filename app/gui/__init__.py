"""Composition of the Qt windows: connects widgets to the core process, the file system and each other."""

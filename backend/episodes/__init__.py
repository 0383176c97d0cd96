"""The episode file format (MCAP) and its I/O: recording, reading, storage, notes and the catalog."""

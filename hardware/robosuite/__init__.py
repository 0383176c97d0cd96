"""What the benchmarks on robosuite share: the export of its scenes, and the import of object poses."""

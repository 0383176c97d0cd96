"""One monitor for each hazard that can end a trajectory. All implement `protocol.HazardMonitor`."""

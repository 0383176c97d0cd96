"""Optional CaP-Bench integration: robosuite's layouts and success checks with the cell's robots."""

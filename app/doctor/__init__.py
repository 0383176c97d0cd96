"""Health checks for the host machine and a cell, with a suggested fix for each failure."""

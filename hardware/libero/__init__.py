"""Optional LIBERO and LIBERO-PRO integration: their scenes and success checks with the cell's robot."""

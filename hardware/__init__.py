"""Drivers for real and simulated arms, grippers and cameras."""

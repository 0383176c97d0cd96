"""The 3D viewport, and the overlays that it shares with the camera views."""

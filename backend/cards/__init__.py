"""Pose card rendering: one image of a proposal for the operator, the agent and the episode recording."""

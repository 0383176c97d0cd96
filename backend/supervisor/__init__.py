"""Approval, interlock and execution. Every motion reaches the robot through this package."""

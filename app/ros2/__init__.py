"""The ROS 2 front end: publishes the cell, and turns the goals of standard actions into proposals."""

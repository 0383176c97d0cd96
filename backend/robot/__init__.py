"""Robot model: arm and gripper description, kinematics and named poses."""

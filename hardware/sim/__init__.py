"""The simulated cell: an arm in MuJoCo, RGB-D cameras with sensor noise, and tasks."""

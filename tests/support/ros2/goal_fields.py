"""Goals in the form in which the front end's node forwards them."""

import numpy as np


def build_trajectory_fields(robot, positions, times_s, **overrides):
    """Return a trajectory through the rows of `positions`, without velocities."""
    empty_rows = [[] for _ in times_s]
    return {
        "action": "trajectory",
        "joint_names": list(robot.arm.joint_names),
        "point_count": len(times_s),
        "has_multi_dof_points": False,
        "stamp_s": 0.0,
        "times_s": list(times_s),
        "positions": np.array(positions).tolist(),
        "velocities": empty_rows,
        "accelerations": empty_rows,
        "path_tolerance": [],
        "goal_tolerance": [],
    } | overrides


def build_gripper_fields(position, **overrides):
    """Return a GripperCommand goal with the default effort."""
    return {"action": "gripper", "joint_names": [], "positions": [position], "efforts": [0.0]} | overrides

"""Distance from singularities. An arm with six joints has no spare joint with which to avoid them."""

import numpy as np

from backend.common.serialization import Array

# Smallest singular values of the TCP's Jacobian, in meters and radians. A Panda at home has 0.22.
NEAR_SINGULAR_VALUE = 0.04  # warned about, and refused in a compliant stroke of a six-joint arm
MIN_SINGULAR_VALUE = 0.02  # refused at a goal pose or on a straight line of a six-joint arm

_ESCAPE_TOLERANCE = 0.001
_ELBOW_JOINT_INDEX = 2
_MIN_ELBOW_FRACTION = 0.5  # of the norm of the joint rates
_MIN_SHOULDER_FRACTION = 0.3


def is_redundant(joint_count: int) -> bool:
    """Return whether an arm can move while its TCP keeps its pose."""
    return joint_count > 6


def compute_jacobians(joint_frames: Array, tcp_m: Array) -> Array:
    """Return the (..., 6, J) geometric Jacobians for (..., J, 3 or 4, 4) frames and (..., 3) positions."""
    axes = joint_frames[..., :3, 2]
    return np.concatenate([np.cross(axes, tcp_m[..., None, :] - joint_frames[..., :3, 3]), axes], axis=-1).mT


def compute_min_singular_values(jacobians: Array) -> Array:
    """Return the smallest singular value of each of the (..., 6, J) `jacobians`."""
    return np.sqrt(np.linalg.eigvalsh(jacobians @ jacobians.mT)[..., 0].clip(min=0))


def find_first_singular_waypoint(jacobians: Array, min_singular_value: float) -> int | None:
    """Return the index of the first of the (N, 6, J) `jacobians` below `min_singular_value`, or None.

    A path may start below it, if it does not move nearer to the singularity.
    """
    try:  # four times faster than the singular values
        np.linalg.cholesky(jacobians @ jacobians.mT - min_singular_value**2 * np.eye(6))
    except np.linalg.LinAlgError:
        singular_values = compute_min_singular_values(jacobians)
        thresholds = np.minimum(
            np.maximum.accumulate(singular_values) - _ESCAPE_TOLERANCE, min_singular_value
        )
        return next(iter(np.flatnonzero(singular_values < thresholds).tolist()), None)
    return None


def find_near_singularity(jacobian: Array) -> str | None:
    """Return "elbow", "shoulder" or "wrist" for a (6, 6) `jacobian`, or None if it is far from all three.

    They differ in the joints that can turn without moving the TCP.
    """
    _, singular_values, directions = np.linalg.svd(jacobian)
    if singular_values[-1] >= NEAR_SINGULAR_VALUE:
        return None
    joint_rates = np.abs(directions[-1])
    if joint_rates[_ELBOW_JOINT_INDEX] > max(*joint_rates[:_ELBOW_JOINT_INDEX], _MIN_ELBOW_FRACTION):
        return "elbow"
    return "shoulder" if joint_rates[0] > _MIN_SHOULDER_FRACTION else "wrist"

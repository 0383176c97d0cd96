"""Error of the simulated arm's force estimate.

A Franka derives the external force from its joint torques, so the errors of its gravity model appear as a
force of about 2 N that is constant at rest and changes with the configuration.
"""

import math

import numpy as np

from backend.common.serialization import Array

FORCE_BIAS_N = 2.0


def compute_force_bias(q: Array) -> Array:
    """Return the (3,) bias at the joint configuration `q`, in newtons. It changes by under 5 N per radian."""
    q1, q2, _, q4, _, q6, *_ = q.tolist()
    azimuth_rad = q1 + q2 + q4
    elevation_rad = q2 - q4 + q6 / 2
    horizontal_n = FORCE_BIAS_N * math.cos(elevation_rad)
    vertical_n = FORCE_BIAS_N * math.sin(elevation_rad)
    return np.array([horizontal_n * math.cos(azimuth_rad), horizontal_n * math.sin(azimuth_rad), vertical_n])

"""The drivers' own check of a trajectory's joint positions."""

import numpy as np

from backend.common.errors import DeviceError
from backend.common.serialization import Array
from backend.robot.description import JointLimits

_JOINT_LIMIT_TOLERANCE_RAD = 1e-3


def validate_joint_limits(limits: JointLimits, q: Array) -> None:
    """Raise `DeviceError` if one of the (N, J) `q` is further outside `limits` than the first."""
    # An arm that was hand-guided past a limit may move back inside it.
    excess_rad = np.maximum(np.minimum(limits.lower, q[0]) - q, q - np.maximum(limits.upper, q[0]))
    if (violation_mask := excess_rad > _JOINT_LIMIT_TOLERANCE_RAD).any():
        raise DeviceError(
            f"The trajectory exceeds the limit of joint {violation_mask.any(axis=0).argmax() + 1}."
        )

"""A bounding box approximation of the gripper for sampling. The path check uses the exact geometry."""

import functools

import numpy as np

from backend.collision.mesh_sdf import sample_mesh_surface
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.robot.model import RobotModel

_WRIST_BOX_M = (-0.05, -0.05, -0.12), (0.05, 0.05, -0.02)  # link 6, in the hand frame
_SAMPLE_SPACING_M = 0.004
_FRONT_FRACTION = 0.5  # of the palm's length along the approach axis


@functools.lru_cache(maxsize=4)
def compute_gripper_boxes(robot: RobotModel) -> Array:
    """Return the (B, 2, 3) corners of the wrist, palm, knuckle and end effector boxes in the TCP frame."""
    vertex_sets = [np.array(_WRIST_BOX_M)]
    for part in robot.parts:
        if part.link_index == robot.hand_link_index:
            # The palm tapers toward the fingers, so two boxes fit between neighbors where one does not.
            points = sample_mesh_surface(part.vertices, part.faces, _SAMPLE_SPACING_M)
            split_z_m = points[:, 2].max() - _FRONT_FRACTION * np.ptp(points[:, 2])
            vertex_sets += [
                points[points[:, 2] > split_z_m - _SAMPLE_SPACING_M],
                points[points[:, 2] < split_z_m + _SAMPLE_SPACING_M],
            ]
    vertex_sets += robot.list_knuckle_vertices()
    vertex_sets += [
        transform_points(invert_transform(robot.T_last_link_hand), part.vertices)
        for part in robot.parts
        if part.link_index == robot.arm.joint_count
    ]
    corners = np.array(
        [(vertices.min(axis=0), vertices.max(axis=0)) for vertices in vertex_sets], dtype=float
    )
    return transform_points(invert_transform(robot.T_hand_tcp), corners)

"""The data that the stages of the antipodal search exchange.

Coordinates are in the search frame: gripper axes, with the origin at the preferred TCP position.
"""

from typing import Any, NamedTuple

import numpy as np

from backend.common.serialization import Array

GRASP_DTYPE = np.dtype(
    [
        # Written by `ridges`
        ("slice_index", np.int32),
        ("ridge_index", np.int32),
        ("x_m", float),  # TCP position
        ("y_m", float),
        ("z_m", float),
        ("min_y_m", float),  # outline of the target between the fingers
        ("max_y_m", float),
        # Written by `pad_contacts`
        ("contact_width_m", float),
        ("overlap_m", float),  # fingertip travel past the nearest point; 0 without contact
        ("alignment", float),  # cosine between the closing axis and the normal of the worse face
        ("skew", float),  # slope of the worse face across the pad
        ("wedge", float),  # mean slope of both faces across the pad, which pushes the target sideways
        ("taper", float),  # positive if the target narrows toward the palm, which pushes it out
        ("tilt", float),  # slope that both faces share along the pad; closing tips the target
        ("visibility", float),  # 0.5 or more if the pads touch two opposite faces, and not one sheet
        ("measured_fraction", float),  # of the contact points, on the face that is most inferred
        # Written by `gripper_clearance`
        ("gripper_width_m", float),
        ("clearance_m", float),  # between each open finger and the target
        ("cost", float),  # 0 for flat, parallel faces with full overlap and clearance; about 1 for failure
        ("normal_cost", float),  # the part of `cost` that is computed from the contact normals
        ("proximity_cost", float),  # of slow motion near surfaces
        ("is_flipped", np.int64),
    ]
)


type GraspRecord = Any  # one element of an array of `GRASP_DTYPE`


class FingerGeometry(NamedTuple):
    """Box model of a finger: a pad at the tip, and a thicker knuckle behind it."""

    pad_half_width_m: float
    pad_length_m: float  # of the part at the tip that a grip should cover
    thickness_m: float
    length_m: float
    tip_offset_m: float  # past the TCP, where the fingers are most advanced
    max_width_m: float  # of the gripper
    face_length_m: float  # of the whole pad
    crank_length_m: float  # 0 if the fingers slide
    closed_crank_y_m: float
    knuckle_thickness_m: float = 0.012  # in addition to `thickness_m`
    knuckle_offset_m: float = 0.024  # from the tip


class SearchCriteria(NamedTuple):
    """What a grasp must satisfy, and how much its pad overlap counts."""

    margin_m: float  # to obstacles
    min_overlap_m: float
    overlap_cost: float  # of a grasp without overlap


class SupportPlane(NamedTuple):
    """The vertical axis in the search frame, and heights at its origin."""

    up_x: float
    up_y: float
    up_z: float
    floor_height_m: float  # of the origin above the plane that no gripper part may cross
    finger_height_m: float  # of the lowest finger point above the support, with closed tips at the origin
    min_finger_height_m: float


class ApproachMap(NamedTuple):
    """Orthographic depth along the approach axis. All space behind a point counts as occupied."""

    origin_x_m: float
    origin_y_m: float
    cell_size_m: float
    min_depth_m: float
    depths_m: Array  # (rows, columns) of the target and the obstacles


class TargetSlices(NamedTuple):
    """Slabs of the scene, each as wide as a pad, in which the fingers close."""

    positions_m: Array  # (S,) along x
    point_ranges: Array  # (S, 2) first and end index into `points`
    points: Array  # (6, N) float32 target positions, then normals, ordered by x
    target_depths_m: Array  # (S, columns) minimum depth in each column of the approach map
    obstacle_depths_m: Array  # (S, columns)

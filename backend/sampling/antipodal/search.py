"""Finds the antipodal grasps of a target for one gripper orientation.

All space behind a point along the approach axis counts as occupied, so a grasp that fits also has a
collision-free approach.
"""

import functools

import numpy as np

from backend.common.serialization import Array
from backend.robot.model import RobotModel
from backend.sampling.antipodal.gripper_clearance import select_ridge_grasps
from backend.sampling.antipodal.pad_contacts import measure_pad_contacts
from backend.sampling.antipodal.projection import project_scene
from backend.sampling.antipodal.records import GRASP_DTYPE, FingerGeometry, SearchCriteria, SupportPlane
from backend.sampling.antipodal.ridges import list_finger_positions
from backend.sampling.grasp_target import GraspTarget
from backend.sampling.gripper_boxes import compute_gripper_boxes

_MAX_FINGER_POSITIONS = 1024  # per orientation
_SUPPORT_CLEARANCE_RANGE_M = (0.0015, 0.004)  # fingertip height: a quarter of the object's, within this range
_FULL_OVERLAP_M = 0.02  # an adaptive gripper curls its fingers around an object that it grips deeper
_PIXEL_TOLERANCE_M = 0.004
_MAX_PIXEL_DEPTH_M = 0.036  # of the fingertips past the clicked point: the radius of a wide cylinder


@functools.lru_cache(maxsize=4)
def get_finger_geometry(robot: RobotModel) -> FingerGeometry:
    """Return the box model of the fingers of `robot`."""
    end_effector = robot.end_effector
    gripper = robot.gripper
    face_length_m = gripper.finger_length_m - gripper.pad_start_m
    linkage = gripper.linkage
    return FingerGeometry(
        end_effector.finger_width_m / 2,
        min(face_length_m, _FULL_OVERLAP_M),
        robot.finger_thickness_m,
        end_effector.finger_length_m,
        float(robot.fingertip_offset_m),
        gripper.max_width_m,
        face_length_m,
        linkage.crank_length_m if linkage else 0.0,
        linkage.open_crank_m[0] - gripper.max_width_m / 2 if linkage else 0.0,
    )


def find_antipodal_grasps(
    robot: RobotModel, target: GraspTarget, obstacles: Array, R_base_search: Array, criteria: SearchCriteria
) -> tuple[Array, float]:
    """Return the best and the shallowest grasp of each ridge, and the width of the narrowest ridge.

    The grasps are `GRASP_DTYPE` records. `obstacles` are (N, 3) float32 offsets from the target's center.
    """
    fingers = get_finger_geometry(robot)
    support = _build_support_plane(target, fingers, R_base_search)
    approach_map, slices = project_scene(
        target.points, obstacles, R_base_search, fingers.pad_half_width_m, criteria.margin_m
    )
    grasps = np.empty(_MAX_FINGER_POSITIONS, GRASP_DTYPE)
    grasp_count, min_width_m = list_finger_positions(approach_map, slices, fingers, support, criteria, grasps)
    grasps = grasps[:grasp_count]
    if target.must_enclose_center:
        grasps = grasps[compute_enclosure_mask(grasps, fingers)]
    measure_pad_contacts(slices.points, slices.point_ranges, fingers, grasps)
    is_selected = select_ridge_grasps(
        approach_map, slices, fingers, compute_gripper_boxes(robot), support, criteria, grasps
    )
    return grasps.compress(is_selected), min_width_m


def compute_enclosure_mask(grasps: Array, fingers: FingerGeometry) -> Array:
    """Return the mask of the `grasps` whose fingers enclose the origin of the search frame."""
    tip_z_m = grasps["z_m"] + fingers.tip_offset_m
    return np.asarray(
        (np.abs(grasps["x_m"]) < fingers.pad_half_width_m + _PIXEL_TOLERANCE_M)
        & (grasps["min_y_m"] < _PIXEL_TOLERANCE_M)
        & (grasps["max_y_m"] > -_PIXEL_TOLERANCE_M)
        & (tip_z_m > -_PIXEL_TOLERANCE_M)
        & (tip_z_m < _MAX_PIXEL_DEPTH_M)
    )


def _build_support_plane(target: GraspTarget, fingers: FingerGeometry, R_base_search: Array) -> SupportPlane:
    up_x, up_y, up_z = R_base_search[2].tolist()
    center_z_m = float(target.center_m[2])
    finger_drop_m = (
        abs(up_x) * fingers.pad_half_width_m
        + abs(up_y) * fingers.thickness_m
        + max(abs(up_y) * fingers.knuckle_thickness_m + up_z * fingers.knuckle_offset_m, 0.0)
    )
    min_clearance_m, max_clearance_m = _SUPPORT_CLEARANCE_RANGE_M
    return SupportPlane(
        up_x,
        up_y,
        up_z,
        center_z_m - target.floor_z_m,
        center_z_m - target.support_z_m - finger_drop_m,
        min(max(target.height_m / 4, min_clearance_m), max_clearance_m),
    )

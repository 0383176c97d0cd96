"""Fits the open fingers and the palm around each grasp, and selects the best grasps of each ridge."""

import math

import numpy as np

from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.sampling.antipodal.records import (
    ApproachMap,
    FingerGeometry,
    GraspRecord,
    SearchCriteria,
    SupportPlane,
    TargetSlices,
)

_FRICTION_COEFFICIENT = 0.5  # the pad slips on a face with a greater slope
_MIN_NORMAL_ALIGNMENT = 0.72
_MAX_WEDGE = 0.22
_FLARE_BASELINE_M = 0.012
_FLARE_SLOPES = (0.35, 1.8)
_NOISE_M = 0.0045
_OFFSET_COST_PER_M = 2.0
_NEAR_PALM_COST = 0.05
# between each open finger and the target
_MIN_CLEARANCE_M = 0.002
_SAFE_CLEARANCE_M = 0.012  # covers the measurement error of an observed face
_IDEAL_CLEARANCE_M = 0.014
_UNOBSERVED_CLEARANCE_M = 0.02  # ideal if the position of a face is only inferred
_SLOW_DISTANCE_M = 0.012  # the planner uses contact speed nearer than this to a surface


@compile_kernel
def select_ridge_grasps(
    approach_map: ApproachMap,
    slices: TargetSlices,
    fingers: FingerGeometry,
    palm_boxes: Array,
    support: SupportPlane,
    criteria: SearchCriteria,
    grasps: Array,
) -> Array:
    """Return the mask of the best grasp of each ridge, and of its shallowest with full pad overlap.

    Writes the remaining fields of those grasps. `grasps` are ordered by ridge, and then by depth.
    """
    is_selected = np.zeros(len(grasps), np.bool_)
    ridge_index = best_index = shallowest_index = -1
    min_cost = np.inf
    for index, grasp in enumerate(grasps):
        if grasp["ridge_index"] != ridge_index:
            ridge_index = grasp["ridge_index"]
            best_index = shallowest_index = -1
            min_cost = np.inf
        cost = _OFFSET_COST_PER_M * abs(grasp["z_m"])
        if cost >= min_cost or not _is_antipodal(grasp, criteria):
            continue
        if _is_on_corner(approach_map, slices, grasp["z_m"] + fingers.tip_offset_m, grasp):
            continue
        _choose_gripper_width(approach_map, slices, fingers, support, criteria.margin_m, grasp)
        grasp["normal_cost"] = _compute_normal_cost(grasp)
        grasp["cost"] = grasp["normal_cost"] + _compute_fit_cost(grasp, fingers, criteria)
        cost += grasp["cost"] + grasp["proximity_cost"]
        if grasp["clearance_m"] < _MIN_CLEARANCE_M or cost >= min_cost:
            continue
        if not _choose_flip(approach_map, palm_boxes, support, criteria.margin_m, grasp):
            min_cost = -np.inf  # the palm also collides at every greater depth
            continue
        if not _choose_flip(
            approach_map, palm_boxes, support, max(criteria.margin_m, _SLOW_DISTANCE_M), grasp
        ):
            grasp["proximity_cost"] += _NEAR_PALM_COST
            cost += _NEAR_PALM_COST
        if cost < min_cost:
            if best_index != shallowest_index:
                is_selected[best_index] = False
            if shallowest_index < 0 and grasp["overlap_m"] >= fingers.pad_length_m:
                shallowest_index = index
            min_cost = cost
            best_index = index
            is_selected[index] = True
    return is_selected


@compile_kernel
def _is_antipodal(grasp: GraspRecord, criteria: SearchCriteria) -> bool:
    """Return whether the pads overlap two faces that lie within the friction cone."""
    return bool(
        grasp["overlap_m"] > criteria.min_overlap_m
        and grasp["alignment"] > _MIN_NORMAL_ALIGNMENT
        and abs(grasp["wedge"]) < _MAX_WEDGE
        and math.hypot(grasp["skew"], max(grasp["taper"], 0.0)) < _FRICTION_COEFFICIENT
    )


@compile_kernel
def _is_on_corner(approach_map: ApproachMap, slices: TargetSlices, tip_z: float, grasp: GraspRecord) -> bool:
    """Return whether the outline flares on both sides next to the pads, as at a corner or a short chord.

    Stereo depth rounds such a place off, so its normals can appear antipodal. A sudden step is a shoulder.
    """
    positions = slices.positions_m
    if len(positions) < 2:
        return False
    step = max(round(_FLARE_BASELINE_M / (positions[1] - positions[0])), 1)
    cell_size = approach_map.cell_size_m
    baseline_cells = step * (positions[1] - positions[0]) / cell_size
    first_column = round((grasp["min_y_m"] - approach_map.origin_y_m) / cell_size)
    end_column = round((grasp["max_y_m"] - approach_map.origin_y_m) / cell_size)
    for slice_index in (grasp["slice_index"] - step, grasp["slice_index"] + step):
        if 0 <= slice_index < len(positions):
            depths = slices.target_depths_m[slice_index]
            left_cells = right_cells = 0
            while first_column > left_cells and depths[first_column - 1 - left_cells] < tip_z:
                left_cells += 1
            while end_column + right_cells < len(depths) and depths[end_column + right_cells] < tip_z:
                right_cells += 1
            if _FLARE_SLOPES[0] < min(left_cells, right_cells) / baseline_cells < _FLARE_SLOPES[1]:
                return True
    return False


@compile_kernel
def _compute_normal_cost(grasp: GraspRecord) -> float:
    return float(
        1.6 * max(0.93 - grasp["alignment"], 0.0)
        + 1.4 * grasp["skew"]
        + 1.5 * max(grasp["taper"] - 0.05, 0.0)
        + 1.2 * max(abs(grasp["tilt"]) - 0.1, 0.0)
    )


@compile_kernel
def _compute_fit_cost(grasp: GraspRecord, fingers: FingerGeometry, criteria: SearchCriteria) -> float:
    return float(
        criteria.overlap_cost * max(1 - grasp["overlap_m"] / fingers.pad_length_m, 0.0) ** 2
        + 0.5 * max(1 - grasp["clearance_m"] / _SAFE_CLEARANCE_M, 0.0) ** 2
    )


@compile_kernel
def _choose_gripper_width(
    approach_map: ApproachMap,
    slices: TargetSlices,
    fingers: FingerGeometry,
    support: SupportPlane,
    margin_m: float,
    grasp: GraspRecord,
) -> None:
    """Write the gripper width, the clearance and the proximity cost to `grasp`.

    If a neighbor leaves no space for the ideal clearance, each finger passes midway between the two.
    """
    cell_size = approach_map.cell_size_m
    y = grasp["y_m"]
    tip_z = grasp["z_m"] + fingers.tip_offset_m
    # The fingers must also clear any wider part of the target during the approach.
    half_width = grasp["contact_width_m"] / 2
    outline_half_width = max(y - grasp["min_y_m"], grasp["max_y_m"] - y) - cell_size / 2
    half_width = outline_half_width if outline_half_width > half_width + _NOISE_M else half_width
    center = (y - approach_map.origin_y_m, cell_size)
    neighbor_limit = _compute_max_half_width(
        slices.obstacle_depths_m[grasp["slice_index"]], center, -np.inf, tip_z + margin_m, fingers
    )
    target_limit = _compute_max_half_width(
        slices.target_depths_m[grasp["slice_index"]],
        center,
        half_width + _NOISE_M,
        tip_z + _MIN_CLEARANCE_M,
        fingers,
    )
    closed_height = (
        support.finger_height_m + grasp["x_m"] * support.up_x + y * support.up_y + tip_z * support.up_z
    )
    closing_slope = abs(support.up_y)
    is_measured = min(grasp["visibility"], grasp["measured_fraction"]) > 0.5
    gripper_half_width = min(
        half_width + (_IDEAL_CLEARANCE_M if is_measured else _UNOBSERVED_CLEARANCE_M),
        fingers.max_width_m / 2,
        neighbor_limit - margin_m,
        max((half_width + neighbor_limit) / 2, neighbor_limit - _SLOW_DISTANCE_M),
        target_limit - _MIN_CLEARANCE_M,
        max((half_width + target_limit) / 2, target_limit - _SLOW_DISTANCE_M),
        (closed_height - support.min_finger_height_m) / closing_slope if closing_slope > 0.01 else np.inf,
    )
    grasp["gripper_width_m"] = 2 * gripper_half_width
    grasp["clearance_m"] = gripper_half_width - half_width
    lateral_clearance = min(grasp["clearance_m"], min(neighbor_limit, target_limit) - gripper_half_width)
    finger_height = closed_height - closing_slope * gripper_half_width
    # A lateral surface slows the whole insertion, but the support only its last millimeters.
    grasp["proximity_cost"] = 0.12 * min(max((_SLOW_DISTANCE_M - lateral_clearance) / 0.003, 0.0), 1.0)
    grasp["proximity_cost"] += 0.04 * max(1 - finger_height / _SLOW_DISTANCE_M, 0.0)


@compile_kernel
def _compute_max_half_width(
    depths: Array, center: tuple[float, float], min_distance: float, max_depth: float, fingers: FingerGeometry
) -> float:
    """Return the half gripper width at which a finger's back touches a column nearer than `max_depth`.

    `center` is the distance of the grasp from the start of `depths`, and the cell size. Columns within
    `min_distance` of the grasp are ignored.
    """
    center_offset, cell_size = center
    max_half_width = np.inf
    for column in range(len(depths)):
        if depths[column] < max_depth:
            distance = abs((column + 0.5) * cell_size - center_offset) - cell_size / 2
            if distance > min_distance:
                is_at_knuckle = depths[column] < max_depth - fingers.knuckle_offset_m
                thickness = fingers.thickness_m + fingers.knuckle_thickness_m * is_at_knuckle
                max_half_width = min(max_half_width, distance - thickness)
    return max_half_width


@compile_kernel
def _choose_flip(
    approach_map: ApproachMap, boxes: Array, support: SupportPlane, margin_m: float, grasp: GraspRecord
) -> bool:
    """Write to `grasp` the first flip in which `boxes` keep `margin_m`. Return False if neither does."""
    for flip in range(2):
        if _are_boxes_clear(approach_map, boxes, support, margin_m, grasp, 1.0 - 2 * flip):
            grasp["is_flipped"] = flip
            return True
    return False


@compile_kernel
def _are_boxes_clear(
    approach_map: ApproachMap,
    boxes: Array,
    support: SupportPlane,
    margin_m: float,
    grasp: GraspRecord,
    sign: float,
) -> bool:
    """Return whether `boxes` clear the floor and the approach map. `sign` is -1 for the flipped grasp."""
    for index in range(len(boxes)):
        x0, x1 = grasp["x_m"] + sign * boxes[index, 0, 0], grasp["x_m"] + sign * boxes[index, 1, 0]
        y0, y1 = grasp["y_m"] + sign * boxes[index, 0, 1], grasp["y_m"] + sign * boxes[index, 1, 1]
        z0, z1 = grasp["z_m"] + boxes[index, 0, 2], grasp["z_m"] + boxes[index, 1, 2]
        min_height = (
            support.floor_height_m
            + min(x0 * support.up_x, x1 * support.up_x)
            + min(y0 * support.up_y, y1 * support.up_y)
            + min(z0 * support.up_z, z1 * support.up_z)
        )
        if min_height < margin_m:
            return False
        if approach_map.min_depth_m < z1 + margin_m and _has_nearer_depth(
            approach_map,
            (min(x0, x1) - margin_m, max(x0, x1) + margin_m),
            (min(y0, y1) - margin_m, max(y0, y1) + margin_m),
            np.float32(z1 + margin_m),
        ):
            return False
    return True


@compile_kernel
def _has_nearer_depth(
    approach_map: ApproachMap, x_range: tuple[float, float], y_range: tuple[float, float], depth: np.float32
) -> bool:
    cell_size = approach_map.cell_size_m
    first_column = max(int((y_range[0] - approach_map.origin_y_m) / cell_size), 0)
    end_column = max(int((y_range[1] - approach_map.origin_y_m) / cell_size) + 1, 0)
    first_row = max(int((x_range[0] - approach_map.origin_x_m) / cell_size), 0)
    end_row = int((x_range[1] - approach_map.origin_x_m) / cell_size) + 1
    for row in range(first_row, min(end_row, len(approach_map.depths_m))):
        depths = approach_map.depths_m[row][first_column:end_column]
        is_nearer = False
        for column in range(len(depths)):
            is_nearer |= depths[column] < depth
        if is_nearer:
            return True
    return False

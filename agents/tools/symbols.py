"""The attributes that expressions read from selections, the attached object and the gripper, in mm."""

import numpy as np

from agents.tools.expressions import SymbolAttributes
from backend.common.geometry import invert_transform, make_axis_rotation, transform_points
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject
from backend.domain.selection import ObjectMeasurements, Selection
from backend.robot.model import RobotModel


def describe_selection_symbol(selection: Selection) -> SymbolAttributes:
    """Return the attributes of a reference such as s1."""
    measurements = selection.measurements
    x, y, z = measurements.center_m * 1000
    long_axis, short_axis, _ = _compute_box_axes(measurements).T
    return {
        "": selection.point_m * 1000 if selection.is_surface else np.array([x, y, z]),
        "top": np.array([x, y, measurements.top_z_m * 1000]),
        "bottom": np.array([x, y, measurements.support_z_m * 1000]),
        "point": selection.point_m * 1000,
        "normal": np.asarray(selection.normal, dtype=float),
        "long": long_axis,
        "short": short_axis,
        "size": measurements.extent_m * 1000,
    }


def describe_attached_symbol(attached_object: AttachedObject | None, T_base_tcp: Array) -> SymbolAttributes:
    """Return the attributes of `held`: the object's bounding box, moved with the TCP since the grasp.

    Raises `ValueError` if no measured object is attached.
    """
    if attached_object is None or attached_object.selection is None:
        raise ValueError("held needs a measured object in the gripper")
    measurements = attached_object.selection.measurements
    T_now_grasp = T_base_tcp @ invert_transform(attached_object.T_base_tcp)
    center_mm = transform_points(T_now_grasp, measurements.center_m) * 1000
    box_axes = T_now_grasp[:3, :3] @ _compute_box_axes(measurements)
    size_mm = measurements.extent_m * 1000
    half_height_mm = np.array([0, 0, np.abs(box_axes[2]) @ size_mm / 2])
    return {
        "": center_mm,
        "top": center_mm + half_height_mm,
        "bottom": center_mm - half_height_mm,
        "long": box_axes[:, 0],
        "short": box_axes[:, 1],
        "up": box_axes[:, 2],
        "size": size_mm,
    }


def compute_gripper_dimensions(robot: RobotModel) -> SymbolAttributes:
    """Return the constant attributes of `gripper`. Sizes are along the TCP's axes."""
    end_effector = robot.end_effector
    hand_part = next(part for part in robot.parts if part.link_index == robot.hand_link_index)
    vertices_m = np.concatenate([hand_part.vertices.astype(float), *robot.list_knuckle_vertices()])
    hand_vertices_m = transform_points(invert_transform(robot.T_hand_tcp), vertices_m)
    finger_size_m = end_effector.finger_width_m, robot.finger_thickness_m, end_effector.finger_length_m
    return {
        "max_width": np.float64(robot.gripper.max_width_m * 1000),
        "finger": np.array(finger_size_m) * 1000,
        "tip": np.float64(robot.fingertip_offset_m * 1000),
        "hand": np.ptp(hand_vertices_m, axis=0) * 1000,
        "palm": -hand_vertices_m[:, 2].max() * 1000,
    }


def _compute_box_axes(measurements: ObjectMeasurements) -> Array:
    return make_axis_rotation(np.array([0.0, 0.0, 1.0]), measurements.yaw)

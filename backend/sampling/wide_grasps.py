"""Grasps with the gripper fully open across a thickness that no camera can see."""

import math

import numpy as np

from backend.common.geometry import make_gripper_rotation, make_transform, normalize_vector
from backend.domain.proposal import MotionRequest
from backend.domain.selection import Selection
from backend.perception.objects.unobserved_extent import (
    FINGER_GAP_M,
    compute_observed_range,
    fit_body_between_fingers,
)
from backend.robot.model import RobotModel
from backend.sampling.grasp_assessment import assess_grasp
from backend.sampling.grasp_rotations import matches_approach
from backend.sampling.grip_force import choose_grip_force
from backend.sampling.options import GraspOptions
from backend.sampling.poses import UP

_FACE_ALIGNMENT = 0.7
_TCP_DEPTH_M = 0.018  # below the top
_TILTS_DEG = (0, 25, -25)  # about the closing axis
_SCORE = 0.3


def sample_wide_grasp_requests(
    robot: RobotModel, selection: Selection, options: GraspOptions
) -> list[MotionRequest]:
    """Return grasps from above, with one finger just in front of the only observed face of `selection`.

    The other finger enters unobserved space, so the approach is guarded, and stops on a thicker object.
    """
    measurements = selection.measurements
    if measurements.unobserved_direction is None or options.at_click or options.reorientation:
        return []
    face_normals = selection.normals[selection.normals @ measurements.unobserved_direction < -_FACE_ALIGNMENT]
    if not len(face_normals):
        return []
    closing_axis = normalize_vector(-face_normals.mean(axis=0) * (1, 1, 0))
    position_m = np.append(measurements.center_m[:2], measurements.top_z_m - _TCP_DEPTH_M)
    if (observed_range_m := compute_observed_range(selection, position_m, closing_axis)) is None:
        return []
    width_m = robot.gripper.max_width_m
    contact_width_m = width_m - 2 * FINGER_GAP_M
    position_m += closing_axis * (observed_range_m[0] + contact_width_m / 2)
    requests = []
    for tilt_deg in _TILTS_DEG:
        tilt = math.radians(tilt_deg)
        approach_axis = np.cross(closing_axis, UP) * math.sin(tilt) - UP * math.cos(tilt)
        T_base_tcp = make_transform(position_m, make_gripper_rotation(approach_axis, closing_axis))
        body = fit_body_between_fingers(selection, T_base_tcp, width_m)
        if body is selection or not matches_approach(approach_axis, options.approach):
            continue
        assessment = assess_grasp(robot, body, T_base_tcp, width_m)
        requests.append(
            MotionRequest(
                "grasp",
                T_base_tcp,
                width_m=width_m,
                target_id=selection.id,
                distance_m=options.lift_distance_m,
                grip_force_n=choose_grip_force(robot, options.grip_force_n, assessment.holding_force_n),
                contact_width_m=contact_width_m,
                label=(
                    f"{f'tilted {abs(tilt_deg)}°' if tilt_deg else 'top'}, fully open, "
                    f"{assessment.overlap_m * 1000:.0f} mm pad overlap, "
                    f"up to {contact_width_m * 1000:.0f} mm across a body of unobserved thickness"
                ),
                score=_SCORE * math.cos(tilt) ** 2,
            )
        )
    return requests

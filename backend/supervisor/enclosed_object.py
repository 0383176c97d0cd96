"""Identifies the object between the fingers, for a grip that names no target."""

from dataclasses import replace

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.payload import extend_payload_points
from backend.perception.point_cloud import compute_proximity_mask
from backend.robot.model import RobotModel
from backend.sampling.grasp_assessment import OFF_AXIS_DEFECT, assess_grasp
from backend.supervisor.finger_clearance import compute_finger_plane_mask
from backend.world.model import WorldModel

_MIN_ENCLOSED_POINT_COUNT = 5
_PADDING_M = 0.02


def find_enclosed_object(world_model: WorldModel, T_base_tcp: Array, width_m: float) -> Selection | None:
    """Look, and return the object with the most points between fingers that are `width_m` apart, or None."""
    world_model.capture_observation()
    if not world_model.has_depth:
        return None
    # The self filter hides the enclosed points from the new frames, so they come from earlier views.
    points = world_model.obstacle_snapshot.points
    local_points = (points - T_base_tcp[:3, 3]) @ T_base_tcp[:3, :3]
    is_in_plane = compute_finger_plane_mask(world_model.robot, local_points, _PADDING_M)
    mapped_points = points[is_in_plane & (np.abs(local_points[:, 1]) < width_m / 2)]
    if len(mapped_points) < _MIN_ENCLOSED_POINT_COUNT:
        return None
    selections = world_model.list_objects()
    point_counts = [
        compute_proximity_mask(candidate.points, mapped_points, _PADDING_M).sum() for candidate in selections
    ]
    if max(point_counts, default=0) < _MIN_ENCLOSED_POINT_COUNT:
        return None
    selection = selections[int(np.argmax(point_counts))]
    return replace(selection, payload_points=extend_payload_points(selection, mapped_points))


def validate_enclosed_object(
    robot: RobotModel, selection: Selection, T_base_tcp: Array, width_m: float
) -> None:
    """Raise `RefusedError` if fingers that close from `width_m` would squeeze `selection` out sideways."""
    if assess_grasp(robot, selection, T_base_tcp, width_m).defect == OFF_AXIS_DEFECT:
        advice = "Center the pads on the widest section, then close them."
        raise make_refused_error(RefusalCode.UNSTABLE_GRASP, OFF_AXIS_DEFECT, advice)

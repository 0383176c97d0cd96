"""Finds the move that shows the wrist camera what the other cameras cannot measure of an object."""

import math
from collections.abc import Callable

from backend.domain.proposal import MotionRequest, Proposal
from backend.domain.selection import Selection
from backend.perception.objects.dish import fit_dish
from backend.sampling.view_poses import sample_view_requests
from backend.world.model import WorldModel

_LOW_RIM_M = 0.018  # the pads hold a lower rim by a few millimeters only
_MAX_RIM_NOISE_M = 0.0012
_MIN_VIEW_CHANGE_M = 0.07  # the wrist camera sees no more after a shorter move


def is_rim_unresolved(target: Selection) -> bool:
    """Return whether `target` is a dish with a low rim that every camera sees from too far.

    Stereo depth at 1 m understates such a rim by 5 mm, and misplaces it by up to 9 mm.
    """
    measurements = target.measurements
    if measurements.extent_m[2] > _LOW_RIM_M or not fit_dish(target):
        return False
    return all(crop.compute_noise(measurements.center_m) > _MAX_RIM_NOISE_M for crop in target.depth_crops)


def find_second_view(
    world_model: WorldModel, target: Selection, check_request: Callable[[MotionRequest], Proposal]
) -> Proposal | None:
    """Return a valid move of the wrist camera to a near view of `target`, or None."""
    robot = world_model.robot
    for frame in world_model.observation.frames:
        if (
            frame.camera in robot.cell.wrist_camera_names
            and frame.q is not None
            and frame.T_base_camera is not None
        ):
            T_base_tcp = robot.compute_tcp_pose(frame.q)
            requests = sample_view_requests(target.measurements, T_base_tcp, frame.T_base_camera)
            if any(
                math.dist(request.T_base_tcp[:3, 3], T_base_tcp[:3, 3]) < _MIN_VIEW_CHANGE_M
                for request in requests
            ):
                return None
            return next((proposal for proposal in map(check_request, requests) if proposal.is_valid), None)
    return None

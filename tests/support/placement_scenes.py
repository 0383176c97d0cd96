"""Grasps and placements on simulated scenes, planned without executing them."""

from dataclasses import replace

import numpy as np

from backend.common.geometry import invert_transform, transform_points
from backend.domain.proposal import AttachedObject
from backend.events.bus import EventBus
from backend.proposals.service import ProposalService
from backend.sampling.grasps import sample_grasp_requests
from backend.sampling.options import GraspOptions, PlacementOptions
from backend.sampling.placements import sample_place_requests
from tests.support.perception_scenes import ROBOT, build_attached_object

CUBE = {"position_m": (0.5, -0.15)}
DESTINATION = {"position_m": (0.5, 0.1), "colour": "blue"}


def grasp_source(scene, min_width_m=0.0, **option_fields):
    """Return the object called "source", attached by its best grasp across at least `min_width_m`."""
    selection = scene.select_object("source")
    requests = sample_grasp_requests(ROBOT, selection, scene.obstacle_points, GraspOptions(**option_fields))
    request = next(request for request in requests if request.contact_width_m >= min_width_m)
    return build_attached_object(request, selection.with_payload)


def compute_best_placement(scene, destination, grasp_options=(), min_width_m=0.0, **option_fields):
    """Return the best placement of the object called "source", and its true vertices there."""
    attached_object = grasp_source(scene, min_width_m, **dict(grasp_options))
    best_request = sample_place_requests(
        ROBOT, attached_object, destination, scene.obstacle_points, PlacementOptions(**option_fields)
    )[0]
    return best_request, transform_points(
        best_request.T_base_tcp @ invert_transform(attached_object.T_base_tcp),
        scene.ground_truth.get_object_vertices("source"),
    )


def compute_center_xy(vertices):
    """Return the center of the bounding rectangle of `vertices`."""
    return (vertices.min(axis=0) + vertices.max(axis=0))[:2] / 2


def select_point(scene, point_m, camera="front"):
    """Select what `camera` sees at the base-frame `point_m`."""
    return scene.selector.select_by_clicks("s2", [scene.click_point(point_m, camera)])


def create_service(scene, *selections):
    """Return an offline proposal service on `scene`, followed by the ids of `selections` in it."""
    service = ProposalService.from_observation(ROBOT, EventBus(lambda: 0.0), scene.selector.observation)
    return service, *(service.world_model.import_selection(selection, "agent").id for selection in selections)


def apply_grasp(service, grasp_proposal):
    """Put the world model of `service` in the state that follows the execution of `grasp_proposal`."""
    world_model, request = service.world_model, grasp_proposal.request
    selection = world_model.get_stored_selection(request.target_id).with_payload
    world_model.set_attached_object(AttachedObject(selection, request.T_base_tcp, request.contact_width_m))
    observation = world_model.observation
    q = np.array(grasp_proposal.path.segments[-1].joint_waypoints[-1])
    world_model.set_observation(
        replace(
            observation,
            arm=replace(observation.arm, q=q),
            gripper=replace(observation.gripper, width_m=request.contact_width_m),
        )
    )

"""Simulated scenes observed through noisy cameras, with their ground truth."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from backend.collision.obstacle_map import ObstacleMap
from backend.config.cell import load_cell
from backend.devices.sensor_data import Observation
from backend.domain.proposal import AttachedObject
from backend.domain.selection import ImageClick
from backend.perception.object_selector import ObjectSelector
from backend.robot.model import RobotModel
from hardware.sim.driver import open_simulation
from hardware.sim.ground_truth import GroundTruth
from hardware.sim.tasks.schema import TaskConfig, TaskObjectConfig

ROBOT = RobotModel(load_cell())


@functools.cache
def _get_simulated_devices():
    return open_simulation(ROBOT.cell, is_realtime=False)


def compute_mask_iou(predicted_mask, true_mask, depth):
    """Return the IoU over the pixels that have depth, except the 2 px by which a D435 fattens an outline."""
    is_fattened = cv2.dilate(true_mask.view(np.uint8), np.ones((5, 5), np.uint8)) > true_mask
    is_scored = (depth > 0) & ~is_fattened
    return (predicted_mask & true_mask & is_scored).sum() / ((predicted_mask | true_mask) & is_scored).sum()


def capture_frames():
    """Advance the simulation and return a new frame from each camera."""
    _get_simulated_devices().clock.sleep(0.1)
    return tuple(camera.get_latest_frame() for camera in _get_simulated_devices().cameras.values())


@dataclass
class ObservedScene:
    """An observation and its ground truth, which is valid until the next scene is created."""

    ground_truth: GroundTruth
    selector: ObjectSelector

    def click_object(self, object_name, camera="front", is_positive=True):
        """Return a click on the named object."""
        return ImageClick(camera, *self.ground_truth.find_object_pixel(object_name, camera), is_positive)

    def click_point(self, point_m, camera="front", is_positive=True):
        """Return a click on the projection of `point_m`, given in the base frame."""
        frame = self.selector.observation.get_frame(camera)
        u, v = frame.intrinsics.project_points((np.linalg.inv(frame.T_base_camera) @ (*point_m, 1))[:3])
        return ImageClick(camera, round(u), round(v), is_positive)

    def select_object(self, object_name):
        """Select the named object with one click in the front camera."""
        return self.selector.select_by_clicks("s1", [self.click_object(object_name)])

    def compute_iou(self, selection, *object_names, camera="front"):
        """Return the IoU of `selection` and the named objects, over the pixels that have depth."""
        true_mask = np.any(
            [self.ground_truth.render_object_mask(object_name, camera) for object_name in object_names],
            axis=0,
        )
        return compute_mask_iou(
            selection.masks[camera], true_mask, self.selector.observation.get_frame(camera).depth
        )

    @functools.cached_property
    def obstacle_points(self):
        """The (N, 3) obstacle points of the observation."""
        obstacle_map = ObstacleMap(ROBOT)
        obstacle_map.integrate_frames(self.selector.observation.frames)
        return obstacle_map.points


def observe_scene(seed=0, shapes=(), **objects):
    """Reset the simulator and observe it. Each extra keyword maps an object name to its task fields."""
    devices = _get_simulated_devices()
    task_objects = {
        object_name: TaskObjectConfig(**{"position_m": (0.5, 0), "colour": "red"} | object_fields)
        for object_name, object_fields in objects.items()
    }
    ground_truth = GroundTruth(devices)
    ground_truth.reset_task(TaskConfig(instruction="Look.", objects=task_objects), seed)
    observation = Observation(
        "o1", 0.0, capture_frames(), devices.arm.get_state(), devices.gripper.get_state()
    )
    return ObservedScene(ground_truth, ObjectSelector(ROBOT, observation, shapes=shapes))


def build_attached_object(grasp, selection):
    """Build the attached object that results from applying `grasp` to `selection`."""
    return AttachedObject(selection, grasp.T_base_tcp, grasp.contact_width_m)

"""A world model and a proposal service on rendered depth of boxes, without a simulator."""

import dataclasses

import numpy as np

from backend.common.geometry import invert_transform, transform_points
from backend.devices.capabilities import FULL_CAPABILITIES
from backend.devices.sensor_data import ArmState, GripperState, ManipulatorState, Observation
from backend.domain.proposal import AttachedObject, MotionRequest
from backend.domain.selection import ImageClick
from backend.events.bus import EventBus
from backend.proposals.service import ProposalService
from backend.world.model import WorldModel
from tests.support.box_scenes import (
    build_cube_bounds,
    build_top_down_pose,
    get_default_robot,
    render_depth_frame,
)

CUBE_TOP_M = (0.5, 0.0, 0.04)


class SyntheticSensorReader:
    """Stand-in for `SensorReader` and its clock. It shows one cube, with the arm at home."""

    capabilities = FULL_CAPABILITIES

    def __init__(self):
        self.clock = self
        self.time_s = self.cutoff_time_s = 0.0
        self.set_cube_position(*CUBE_TOP_M[:2])
        self.q = self.frame.q

    def set_cube_position(self, x, y):
        """Render a new frame with the cube at (x, y), in meters."""
        self.time_s += 1
        self.frame = render_depth_frame(build_cube_bounds(x, y), time_s=self.time_s)

    def remove_depth(self):
        """Deliver a new frame without any depth."""
        self.time_s += 1
        self.frame = dataclasses.replace(self.frame, time_s=self.time_s, depth=self.frame.depth * 0)

    def get_time(self):
        return self.time_s

    def get_robot_state(self):
        return ArmState(self.time_s, self.q, np.zeros_like(self.q), np.zeros(3)), GripperState(0.08)

    def get_manipulator_states(self):
        return {"": ManipulatorState(*self.get_robot_state())}

    def build_observation(self, observation_id, frames):
        return Observation(observation_id, self.time_s, frames, *self.get_robot_state())

    def wait_for_fresh_frames(self):
        return (self.frame,)

    def is_frame_invalidated(self, frame):
        return frame.time_s < self.cutoff_time_s

    def handle_scene_reset(self):
        self.time_s += 1


class SyntheticCell:
    """A world model and a proposal service with an event log."""

    def __init__(self, find_taught_requests=None):
        self.sensor_reader = SyntheticSensorReader()
        self.event_bus = EventBus(self.sensor_reader.get_time)
        self.entries = []
        self.event_bus.subscribe(self.entries.append)
        self.world_model = WorldModel(get_default_robot(), self.event_bus, self.sensor_reader)
        self.proposal_service = ProposalService(self.world_model, find_taught_requests)

    def get_events(self, event_type):
        """Return the recorded events of `event_type`, in order."""
        return [entry.event for entry in self.entries if isinstance(entry.event, event_type)]

    def click_cube(self):
        """Return a click on the top face of the cube at its initial position."""
        frame = self.sensor_reader.frame
        x, y, z = transform_points(invert_transform(frame.T_base_camera), np.array(CUBE_TOP_M))
        intrinsics = frame.intrinsics
        u = intrinsics.fx * x / z + intrinsics.cx
        v = intrinsics.fy * y / z + intrinsics.cy
        return ImageClick(frame.camera, round(u), round(v))

    def select_cube(self):
        """Select the cube as the operator."""
        return self.world_model.select_object([self.click_cube()], "operator")

    def attach_cube(self):
        """Select the cube, set it as the attached object and return that."""
        attached_object = AttachedObject(self.select_cube(), build_top_down_pose(0.5, 0, 0.02), 0.04)
        self.world_model.set_attached_object(attached_object)
        return attached_object

    def propose_move(self, height_m=0.3, author="operator"):
        """Propose a move to `height_m` above the table, beside the cube."""
        request = MotionRequest("move", build_top_down_pose(0.4, 0.15, height_m))
        return self.proposal_service.create_proposal(request, author)

"""A simulated cell with a scripted operator, for supervisor tests."""

import contextlib
import functools
import os
from unittest import mock

import numpy as np

from app.core.application_core import open_core
from backend.common.geometry import make_transform
from backend.config.cell import load_cell
from backend.domain.proposal import MotionRequest
from backend.domain.selection import ImageClick
from backend.events.commands import ApproveProposalCommand
from backend.events.robot import ApprovalRequested, RequestRefused
from hardware.sim.ground_truth import GroundTruth


@functools.cache
def get_low_resolution_cell():
    """Return the built-in cell with 320×240 cameras."""
    cell = load_cell()
    cameras = {
        camera_name: camera_config.model_copy(update={"width": 320, "height": 240})
        for camera_name, camera_config in cell.cameras.items()
    }
    return cell.model_copy(update={"cameras": cameras})


def isolate_user_directories(root_directory):
    """Return a context manager that moves the XDG directories under `root_directory`.

    Module-scoped fixtures need it, because the autouse isolation is function-scoped.
    """
    names = ("XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME")
    return mock.patch.dict(os.environ, {name: str(root_directory / name) for name in names})


class SupervisorTestHarness:
    """A core with an event log, simulator ground truth and operator actions."""

    def __init__(self, core, simulated_devices=None):
        self.core = core
        self.proposal_service = core.proposal_service
        self.supervisor = core.supervisor
        self.ground_truth = GroundTruth(simulated_devices or core.devices)
        self.entries = []
        core.event_bus.subscribe(self.entries.append)

    def get_events(self, event_type):
        """Return the recorded events of `event_type`, in order."""
        return [entry.event for entry in self.entries if isinstance(entry.event, event_type)]

    def get_refusal_codes(self):
        """Return the codes of the refused requests, in order."""
        return [event.refusal.code for event in self.get_events(RequestRefused)]

    def send_command_on(self, event_type, command, predicate=lambda event: True):
        """Handle `command` once, when the first matching event is emitted."""
        self.subscribe_to_event(event_type, lambda _: self.core.handle_command(command), predicate)

    def subscribe_to_event(self, event_type, callback, predicate=lambda event: True, once=True):
        """Call `callback(event)` for matching events, and return a function that unsubscribes.

        The callback runs on the emitting thread, which makes its timing deterministic.
        """

        def handle_entry(entry):
            if isinstance(entry.event, event_type) and predicate(entry.event):
                if once:
                    unsubscribe()
                callback(entry.event)

        unsubscribe = self.core.event_bus.subscribe(handle_entry)
        return unsubscribe

    def approve_current_proposal(self, _event=None):
        """Send an approval command for the current proposal."""
        self.core.handle_command(ApproveProposalCommand(self.proposal_service.current_proposal.id))

    def approve_all_proposals(self):
        """Approve every later approval request, and return a function that unsubscribes."""
        return self.subscribe_to_event(ApprovalRequested, self.approve_current_proposal, once=False)

    @property
    def q(self):
        """The current joint positions in radians."""
        return self.supervisor.get_robot_state()[0].q

    @property
    def tcp_pose(self):
        """The current (4, 4) TCP pose in the base frame."""
        return self.proposal_service.robot.compute_tcp_pose(self.q)

    def propose_translation(self, *translation_m, primitive_name="move", author="agent", **request_fields):
        """Observe, then propose a straight move by `translation_m` in the base frame."""
        self.proposal_service.world_model.capture_observation()
        request = MotionRequest(
            primitive_name, make_transform(translation_m) @ self.tcp_pose, is_straight=True, **request_fields
        )
        return self.proposal_service.create_proposal(request, author)

    def click_object(self, object_name, camera="front"):
        """Observe, then return a click on the named object."""
        self.proposal_service.world_model.capture_observation()
        return ImageClick(camera, *self.ground_truth.find_object_pixel(object_name, camera))

    def select_object(self, object_name):
        """Select the named object as the agent."""
        return self.proposal_service.world_model.select_object([self.click_object(object_name)], "agent")

    def propose_grasp(self, object_name):
        """Return the best grasp candidate for the named object."""
        return self.proposal_service.offer_grasps(self.select_object(object_name).id, "agent").candidates[0]

    def is_stationary_at(self, q):
        """Advance the clock by 0.2 s and return whether every joint is within 1 mrad of `q`."""
        self.core.devices.clock.sleep(0.2)
        return np.abs(self.q - q).max() < 1e-3


@contextlib.contextmanager
def open_supervisor_harness(mode="auto", task="stack-cube", seed=0, cell=None):
    """Open an attended simulated core, reset `task`, and yield its harness."""
    with open_core(cell or get_low_resolution_cell(), mode, is_attended=True) as core:
        core.episode_manager.reset_task(task, seed)
        yield SupervisorTestHarness(core)

"""A supervisor on fake devices with a stepped clock, for tests that need no simulator."""

import functools
import math
from dataclasses import replace

import numpy as np

from backend.common.geometry import make_look_at_transform, make_transform
from backend.config.cell import load_cell
from backend.devices.capabilities import FULL_CAPABILITIES
from backend.devices.protocols import CellDevices
from backend.devices.sensor_data import ArmState, CameraIntrinsics, GripperState, RgbdFrame
from backend.devices.sensor_reader import SensorReader
from backend.domain.proposal import ContactSpan, MotionRequest, PathSegment
from backend.events.bus import EventBus
from backend.proposals.service import ProposalService
from backend.robot.model import RobotModel
from backend.supervisor.monitors.protocol import FrameBatch, MotionSample
from backend.supervisor.supervisor import Supervisor, SupervisorCallbacks
from backend.world.model import WorldModel

SPHERE_CENTER_M = np.array([0.50, 0.0, 0.40])
SPHERE_RADIUS_M = 0.05

_INTRINSICS = CameraIntrinsics(150, 150, 79.5, 59.5)
_T_BASE_CAMERA = make_look_at_transform((1.1, 0, 0.9), (0.4, 0, 0.2))


@functools.cache
def get_default_robot():
    """Return the robot of the built-in cell."""
    return RobotModel(load_cell())


@functools.cache
def _render_depth_mm(has_sphere):
    v, u = np.mgrid[:120, :160]
    rays = _INTRINSICS.deproject_pixels(u, v, np.ones(u.shape)) @ _T_BASE_CAMERA[:3, :3].T
    origin_m = _T_BASE_CAMERA[:3, 3]
    depth_m = -origin_m[2] / rays[..., 2]
    if has_sphere:
        center_offset_m = SPHERE_CENTER_M - origin_m
        squared_norms = (rays**2).sum(-1)
        projections = rays @ center_offset_m
        discriminant = projections**2 - squared_norms * ((center_offset_m**2).sum() - SPHERE_RADIUS_M**2)
        sphere_depth_m = (projections - np.sqrt(np.abs(discriminant))) / squared_norms
        depth_m = np.where(discriminant > 0, sphere_depth_m, depth_m)
    return np.rint(depth_m * 1000).astype(np.uint16)


def render_frame(time_s=0.0, q=None, has_sphere=False):
    """Return a calibrated frame of an empty table, with the spherical obstacle if `has_sphere` is set."""
    color = np.zeros((120, 160, 3), np.uint8)
    depth_mm = _render_depth_mm(has_sphere)
    return RgbdFrame("front", time_s, color, depth_mm, 0.001, _INTRINSICS, _T_BASE_CAMERA, q=q)


def build_sample(time_s=0.0, *, frames=None, width_m=0.08, is_stop_requested=False, **arm_fields):
    """Return a sample of a moving arm at home. `arm_fields` override fields of its `ArmState`."""
    arm_state = ArmState(time_s, get_default_robot().arm.home_q, np.zeros(7), np.zeros(3), "moving")
    frame_batch = None if frames is None else FrameBatch(tuple(frames), time_s)
    return MotionSample(
        time_s, replace(arm_state, **arm_fields), GripperState(width_m), 0, frame_batch, is_stop_requested
    )


def build_stationary_segment(**segment_fields):
    """Return a segment with one waypoint at home. `segment_fields` override its fields."""
    robot = get_default_robot()
    q = robot.arm.home_q
    segment = PathSegment(
        "test",
        q[None],
        robot.compute_tcp_pose(q)[None, :3, 3],
        np.zeros(1, bool),
        robot.gripper.max_width_m,
        contact_spans=(ContactSpan(0, "free"),),
    )
    return replace(segment, **segment_fields)


class FakeArm:
    """An arm that follows trajectories exactly, unless `is_stalled` is set."""

    model = "panda"

    def __init__(self, clock, q):
        self._clock = clock
        self._start_time_s = 0.0
        self._trajectory = None
        self._end_reason = None
        self.q = q
        self.is_stalled = False
        self.planned_end_reason = "arrived"
        self.trajectory_count = 0

    def advance_motion(self):
        """Move to the position of the running trajectory at the current time."""
        if self._trajectory and not self.is_stalled:
            times_s = self._trajectory.times_s
            elapsed_s = self._clock.get_time() - self._start_time_s
            self.q = np.array([np.interp(elapsed_s, times_s, joint) for joint in self._trajectory.q.T])
            if elapsed_s >= times_s[-1]:
                self._trajectory = None
                self._end_reason = self.planned_end_reason

    def get_state(self):
        mode = "moving" if self._trajectory else "ready"
        time_s = self._clock.get_time()
        return ArmState(time_s, self.q, np.zeros(7), np.zeros(3), mode, end_reason=self._end_reason)

    def execute_trajectory(self, trajectory, limits):
        self.limits = limits
        self._trajectory = trajectory
        self._start_time_s = self._clock.get_time()
        self._end_reason = None
        self.trajectory_count += 1

    def start_peak_measurement(self, limits):
        self.limits = limits

    def stop_motion(self):
        if self._trajectory and not self.is_stalled:
            self._trajectory = None
            self._end_reason = "stopped"


class FakeGripper:
    """A gripper that moves instantly, and cannot close beyond `object_width_m`."""

    def __init__(self, width_m):
        self.width_m = width_m
        self.object_width_m = 0.0

    def get_state(self):
        return GripperState(self.width_m)

    def move_to_width(self, width_m, speed_m_s=math.inf):
        self.width_m = max(width_m, self.object_width_m)

    def recover_from_fault(self):
        """Do nothing."""

    def start_grasp(self, force_n, speed_m_s=math.inf):
        self.width_m = self.object_width_m

    def stop_motion(self):
        """Do nothing, because the fingers are always at rest."""


class FakeCell:
    """Fake devices, their stepped clock and camera, and a supervisor that commands them.

    A test may assign `on_tick`, `on_flush` and `on_approval_request` to act at those points.
    """

    def __init__(self, approval_mode="auto", robot=None):
        self.robot = robot or get_default_robot()
        self.time_s = 0.0
        self.arm = FakeArm(self, self.robot.arm.home_q)
        self.gripper = FakeGripper(self.robot.gripper.max_width_m)
        self.events = []
        self.stop_count = 0
        self.on_tick = self.on_flush = self.on_approval_request = lambda: None
        devices = CellDevices(
            self.arm,
            self.gripper,
            {"front": self},
            self,
            lambda: None,
            is_stepped=True,
            capabilities=FULL_CAPABILITIES,
        )
        self.event_bus = EventBus(self.get_time)
        self.event_bus.subscribe(lambda entry: self.events.append(entry.event))
        self.world_model = WorldModel(self.robot, self.event_bus, SensorReader(devices))
        self.proposal_service = ProposalService(self.world_model)
        callbacks = SupervisorCallbacks(
            flush_recording=lambda: self.on_flush(),
            on_stop=self._count_stop,
            publish_approval_request=self._publish_approval_request,
        )
        self.supervisor = Supervisor(self.proposal_service, devices, approval_mode, callbacks)
        self.approvals = self.supervisor.approvals

    def _count_stop(self):
        self.stop_count += 1

    def _publish_approval_request(self, event):
        self.event_bus.emit(event)
        self.on_approval_request()

    def get_time(self):
        return self.time_s

    def sleep(self, seconds):
        self.time_s += seconds
        self.arm.advance_motion()
        self.on_tick()

    def get_latest_frame(self):
        return render_frame(self.time_s, self.arm.q)

    def get_events(self, event_type):
        """Return the emitted events of `event_type`, in order."""
        return [event for event in self.events if isinstance(event, event_type)]

    def propose_move(self, **segment_fields):
        """Propose a linear move of 3 cm. `segment_fields` override fields of its one segment."""
        self.world_model.capture_observation()
        T_base_goal = make_transform((0, 0.03, 0)) @ self.robot.compute_tcp_pose(self.arm.q)
        request = MotionRequest("move", T_base_goal, is_straight=True)
        proposal = self.proposal_service.create_proposal(request, "agent")
        if not segment_fields:
            return proposal
        (segment,) = proposal.path.segments
        path = replace(proposal.path, segments=(replace(segment, **segment_fields),))
        return self.proposal_service.publish_proposal(replace(proposal, path=path))

    def execute_move(self, **segment_fields):
        """Execute `propose_move(**segment_fields)`, and return its execution result."""
        return self.supervisor.execute_proposal(self.propose_move(**segment_fields)).execution_result

    def approve_current_proposal(self):
        """Approve the proposal on the pose card as the operator."""
        self.approvals.approve_proposal(self.proposal_service.current_proposal.id)

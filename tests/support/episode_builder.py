"""Builders that record small episodes event by event, without a simulator."""

import numpy as np

from backend.common.geometry import R_DOWN, make_look_at_transform, make_transform
from backend.config.cell import load_cell
from backend.devices.protocols import TaskResult
from backend.devices.sensor_data import ArmState, CameraIntrinsics, GripperState, Observation, RgbdFrame
from backend.domain.proposal import (
    ExecutionResult,
    MotionRequest,
    PathSegment,
    PlannedPath,
    Proposal,
    StartState,
)
from backend.episodes.recorder import EpisodeRecorder
from backend.events.bus import TimestampedEvent
from backend.events.robot import (
    ApprovalDecided,
    ApprovalRequested,
    EpisodeEnded,
    EpisodeStarted,
    MotionFinished,
    MotionStarted,
    ObservationCaptured,
    ProposalShown,
    RobotStateSampled,
    SnapshotCaptured,
    VideoFrameCaptured,
)
from backend.robot.arm_loader import load_shipped_arm


def _get_home_q():
    return load_shipped_arm("panda").home_q


def build_timed_frame(time_s, camera_name="front", shape=(120, 160)):
    """Build a frame whose brightness encodes `time_s` and whose random depth needs a lossless codec."""
    color = np.full((*shape, 3), compute_frame_brightness(time_s), np.uint8)
    depth = np.random.default_rng(round(time_s * 1000)).integers(700, 720, shape, dtype=np.uint16)
    intrinsics = CameraIntrinsics(shape[1], shape[1], shape[1] / 2, shape[0] / 2)
    return RgbdFrame(
        camera_name,
        time_s,
        color,
        depth,
        0.001,
        intrinsics,
        make_look_at_transform((1.2, 0, 0.6), (0.3, 0, 0.4)),
        q=_get_home_q(),
    )


def compute_frame_brightness(time_s):
    """Return the gray level that encodes `time_s` in a frame."""
    return 20 + round(time_s * 10) * 7 % 210


def build_robot_sample(time_s):
    """Build a robot state event in which joint 1 and the z force vary with `time_s`."""
    return RobotStateSampled(
        ArmState(
            time_s, _get_home_q() + np.eye(7)[0] * 0.5 * np.sin(time_s), np.zeros(7), np.array([0, 0, time_s])
        ),
        GripperState(0.08),
    )


def build_episode_proposal(
    proposal_id,
    primitive_name="grasp",
    position_m=(0.5, 0, 0.02),
    refusal=None,
    author="agent",
    **extra_fields,
):
    """Build a proposal with one transit segment, or with no path if `refusal` is given."""
    segment = PathSegment(
        "transit",
        np.array([_get_home_q()] * 2),
        np.array([(0.3, 0, 0.5), position_m]),
        np.zeros(2, bool),
        0.08,
    )
    request = MotionRequest(primitive_name, make_transform(position_m, R_DOWN), 0.08)
    path = None if refusal else PlannedPath((segment,), 0.02)
    return Proposal(
        proposal_id,
        request,
        author,
        "o1",
        StartState(_get_home_q(), 0.08),
        path,
        refusal,
        0.25,
        **extra_fields,
    )


def build_execution_result(proposal, grasp_state="held", refusal=None, **overrides):
    """Build the execution result of `proposal`, with `overrides` replacing default fields."""
    T_base_tcp = proposal.request.T_base_tcp
    default_fields = {
        "is_completed": refusal is None and grasp_state not in ("empty", "slipped"),
        "executed_segments": ("transit",),
        "T_base_tcp": T_base_tcp,
        "T_base_reached": T_base_tcp,
        "error_m": 0.0,
        "error_rad": 0.0,
        "peak_force_n": 1.0,
        "width_m": 0.04,
        "evidence": f"The grasp state is {grasp_state}.",
        "has_contact": None,
        "motion_duration_s": 1.0,
    }
    return ExecutionResult(
        proposal.id,
        proposal.request.primitive_name,
        refusal=refusal,
        grasp_state=grasp_state,
        **(default_fields | overrides),
    )


class EpisodeBuilder:
    """A recorder of scripted events, with 10 frames and 20 robot samples per second of episode time."""

    def __init__(
        self,
        output_directory,
        name="scripted",
        cameras=("front",),
        shape=(120, 160),
        clock_offset_ns=0,
        **start_overrides,
    ):
        self.recorder = EpisodeRecorder(output_directory, name, clock_offset_ns)
        self.path = self.recorder.path
        self.camera_names = cameras
        self.image_shape = shape
        self.tick_count = self.decision_count = 0
        default_fields = {
            "started_at": "2027-01-02T10:00:00+00:00",
            "cell": load_cell(),
            "task": "pick-place",
            "seed": 3,
            "instruction": "Put the cube in the bowl.",
            "agent": "builtin",
            "agent_label": "built-in planner (no model)",
            "version": "0.1.0",
        }
        self.emit(EpisodeStarted(name, arm_model="panda", **(default_fields | start_overrides)))

    @property
    def time_s(self):
        """The current episode time."""
        return self.tick_count / 20

    def emit(self, *events):
        """Record `events` at the current episode time."""
        for event in events:
            self.recorder(TimestampedEvent(self.time_s, event))

    def build_frames(self):
        """Build one frame per camera at the current episode time."""
        return tuple(
            build_timed_frame(self.time_s, camera_name, self.image_shape) for camera_name in self.camera_names
        )

    def build_samples(self):
        """Build one sample per manipulator at the current episode time."""
        return [build_robot_sample(self.time_s)]

    def advance_time(self, duration_s):
        """Advance the episode time by `duration_s`, recording robot samples and video frames."""
        for _ in range(round(duration_s * 20)):
            self.tick_count += 1
            self.emit(*self.build_samples())
            if self.tick_count % 2 == 0:
                self.emit(*map(VideoFrameCaptured, self.build_frames()))
                self.wait_for_encoder()

    def wait_for_encoder(self):
        """Wait for queued frames to be encoded, because the recorder drops frames rather than block."""
        if self.tick_count % 8 == 0:
            self.recorder._drain_queue(should_fsync=False)
        self.recorder._encoder_pool.submit(int).result()

    def record_observation(self, observation_id="o1"):
        """Record an observation at the current episode time."""
        sample = build_robot_sample(self.time_s)
        self.emit(
            ObservationCaptured(
                Observation(observation_id, self.time_s, self.build_frames(), sample.arm, sample.gripper)
            )
        )

    def record_approval_request(self, proposal):
        """Record `proposal`, its approval request and a fork snapshot."""
        self.decision_count += 1
        self.emit(
            ProposalShown(proposal, proposal.author), ApprovalRequested(proposal.id, self.decision_count)
        )
        self.emit(SnapshotCaptured(self.decision_count, b"world", "{}"))

    def record_execution(self, proposal, **result_overrides):
        """Record the automatic approval and one-second execution of `proposal`."""
        self.emit(
            ApprovalDecided(proposal.id, "approved", "auto mode"), MotionStarted(proposal.id, "transit")
        )
        self.advance_time(1)
        self.emit(MotionFinished(build_execution_result(proposal, **result_overrides)))

    def record_motion(self, proposal, **result_overrides):
        """Record an observation, an approval request and the execution of `proposal`."""
        self.record_observation()
        self.record_approval_request(proposal)
        self.record_execution(proposal, **result_overrides)

    def end_episode(self, outcome="success", **extra_fields):
        """Record the end of the episode, close the recorder, and return the file path."""
        task_result = TaskResult(outcome == "success", "Success checker detail.")
        self.emit(EpisodeEnded(outcome, task_result, False, 2.5, **extra_fields))
        self.recorder.close()
        return self.path


def record_pick_and_place(output_directory, name="scripted", **start_overrides):
    """Record a successful two-motion episode and return its path."""
    builder = EpisodeBuilder(output_directory, name, **start_overrides)
    builder.record_motion(build_episode_proposal("p1"))
    builder.record_motion(
        build_episode_proposal("p2", "place", (0.5, 0.2, 0.05)), grasp_state="released", has_contact=True
    )
    return builder.end_episode()

"""A core without devices, for a capture or a recorded decision. It cannot command a robot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from agents.playbook.store import PlaybookStore
from agents.playbook.taught_pose_finder import TaughtPoseFinder
from agents.playbook.teacher import TeachingService
from app.capture_source import CaptureSource
from app.core.jit_warmup import warm_up_kernels
from app.core.job_runner import JobRunner
from app.core.proposal_commands import ProposalCommandHandler
from app.ipc.launch_options import LaunchOptions
from backend.devices.protocols import Camera
from backend.devices.sensor_data import Observation, RgbdFrame
from backend.episodes.analysis.refusal_replay import restore_refused_proposal
from backend.episodes.reader import EpisodeReader
from backend.events.bus import EventBus, EventListener
from backend.events.capture import CaptureOpened, StepCaptureCommand
from backend.events.commands import OperatorCommand
from backend.events.robot import CellOpened, NoticePosted
from backend.perception.capture import build_capture_observation
from backend.proposals.service import ProposalService
from backend.proposals.snapshot import restore_proposal_service
from backend.robot.model import RobotModel
from backend.world.model import WorldModel


@dataclass(frozen=True)
class StaticFrameCamera:
    """Camera that always returns the same frame."""

    frame: RgbdFrame

    def get_latest_frame(self) -> RgbdFrame:
        """Return the stored frame."""
        return self.frame


def open_offline_core(
    launch_options: LaunchOptions,
    listener: EventListener,
    publish_cameras: Callable[[Mapping[str, Camera]], None],
) -> Callable[[OperatorCommand], None]:
    """Load the capture or decision in `launch_options`, and return the handler for operator commands."""
    event_bus = EventBus(lambda: 0.0)
    event_bus.subscribe(listener)
    job_runner = JobRunner(event_bus, on_unexpected_error=lambda _: None)
    capture_browser = None
    if launch_options.recorded_decision:
        proposal_service, teacher = _restore_decision(launch_options, event_bus)
    else:
        capture_browser = _CaptureBrowser(launch_options, event_bus)
        proposal_service, teacher = capture_browser.open_first_frame()
    frames = proposal_service.world_model.observation.frames
    publish_cameras({frame.camera: StaticFrameCamera(frame) for frame in frames})
    proposal_handler = ProposalCommandHandler(proposal_service, teacher)

    with job_runner.report_errors():
        warm_up_kernels(proposal_service)  # The GUI already shows the image.

    def handle_command(command: OperatorCommand) -> None:
        nonlocal proposal_handler
        with job_runner.report_errors():
            if not isinstance(command, StepCaptureCommand):
                proposal_handler.handle_command(command)
            elif capture_browser and (services := capture_browser.step_frame(command.offset)):
                proposal_handler = ProposalCommandHandler(*services)

    return handle_command


class _CaptureBrowser:
    """Opens the frames of a capture one at a time, each with new services."""

    def __init__(self, launch_options: LaunchOptions, event_bus: EventBus) -> None:
        assert launch_options.capture_path is not None
        self._robot = RobotModel(launch_options.load_cell())
        self._source = CaptureSource(
            launch_options.capture_path, launch_options.capture_options, self._robot.cell
        )
        self._event_bus = event_bus
        self._index = self._source.selected_index or 0

    def open_first_frame(self) -> tuple[ProposalService, TeachingService]:
        """Open the selected frame, or else the first. Raises `InputError` if it is invalid."""
        capture = self._source.load_frame(self._index)
        observation = build_capture_observation(capture.frame, self._robot)
        _announce_robot(self._event_bus, self._robot)
        return self._show_frame(observation, capture.notes)

    def step_frame(self, offset: int) -> tuple[ProposalService, TeachingService] | None:
        """Open the frame `offset` frames on, or return None beyond either end.

        An invalid frame raises `InputError` and leaves the previous one displayed. The next step passes it.
        """
        index = self._index + offset
        if not 0 <= index < (self._source.frame_count or index + 1):
            return None
        if self._source.frame_count:
            self._index = index
        capture = self._source.load_frame(index)
        observation = build_capture_observation(capture.frame, self._robot)
        self._index = index
        return self._show_frame(observation, capture.notes)

    def _show_frame(
        self, observation: Observation, notes: tuple[str, ...]
    ) -> tuple[ProposalService, TeachingService]:
        name = self._source.get_frame_name(self._index)
        self._event_bus.emit(CaptureOpened(name, self._index, self._source.frame_count))
        self._event_bus.emit(NoticePosted("info", " ".join((f"Opened {name}.", *notes))))
        world_model = WorldModel.from_observation(self._robot, self._event_bus, observation)
        return _create_services(world_model, calibration_text="", episode_id=None)


def _restore_decision(
    launch_options: LaunchOptions, event_bus: EventBus
) -> tuple[ProposalService, TeachingService]:
    assert launch_options.recorded_decision is not None
    episode_path, decision_number = launch_options.recorded_decision
    with EpisodeReader(Path(episode_path)) as episode:
        start_event = episode.started_event
        _announce_robot(event_bus, episode.robot)
        world_model = WorldModel(episode.robot, event_bus, None)
        proposal_service, teacher = _create_services(
            world_model, start_event.calibration_text, start_event.episode_id
        )
        if launch_options.refusal_index is None:
            restore_proposal_service(proposal_service, episode.load_events_until_decision(decision_number))
        else:
            restore_refused_proposal(proposal_service, episode, launch_options.refusal_index)
    return proposal_service, teacher


def _announce_robot(event_bus: EventBus, robot: RobotModel) -> None:
    event_bus.emit(replace(CellOpened.from_robot(robot), has_robot=False))


def _create_services(
    world_model: WorldModel, calibration_text: str, episode_id: str | None
) -> tuple[ProposalService, TeachingService]:
    pose_finder = TaughtPoseFinder(
        world_model.robot, world_model.event_bus, PlaybookStore(), lambda: calibration_text
    )
    proposal_service = ProposalService(world_model, pose_finder.find_taught_requests)
    return proposal_service, TeachingService(proposal_service, pose_finder, episode_id)

"""The cell, the supervisor's status and the measured robot state."""

from backend.config.cell import CellConfig
from backend.devices.sensor_data import ArmState, GripperState, ManipulatorState, Observation
from backend.domain.proposal import ExecutionResult
from backend.events import robot as events
from backend.events.bus import Event
from backend.events.calibration import CalibrationChanged
from backend.events.capture import CaptureOpened
from backend.robot.model import RobotModel
from widgets.state.event_predicates import DELIBERATE_END_CODES
from widgets.state.topics import ALL_TOPICS, StateTopic, TopicPublisher


class CellStatus:
    """What the core last reported about the cell and its robots, and which one the operator controls."""

    def __init__(self, publisher: TopicPublisher, is_live: bool) -> None:
        self._publisher = publisher
        self.is_live = is_live
        self.opened_event: events.CellOpened | None = None
        self.calibration_event: CalibrationChanged | None = None
        self.capture_event: CaptureOpened | None = None
        self.robot: RobotModel | None = None  # the first
        self.selected_manipulator = ""  # to which jogs, named poses and gripper commands apply
        self.has_core_exited = False
        self.has_desk = False  # whether the window has the "unlock" action for a real robot
        self.is_serving_tools = False
        self.reset()

    def reset(self) -> None:
        """Clear the status and the measurements. The cell and the robot model are kept."""
        self.status: events.StatusChanged | None = None
        self.manipulator_states: dict[str, ManipulatorState] = {}

    @property
    def cell(self) -> CellConfig | None:
        """The cell configuration, or None before the cell is opened."""
        return self.robot.cell if self.robot else None

    @property
    def robots(self) -> dict[str, RobotModel]:
        """The model of each manipulator by name, or none before the cell is opened."""
        return self.robot.cell_robots if self.robot else {}

    @property
    def max_gripper_width_m(self) -> float:
        """The stroke of the first gripper, which is also that for a capture, in meters."""
        return self.get_max_gripper_width("")

    @property
    def has_several_manipulators(self) -> bool:
        """Whether texts and controls must name a manipulator."""
        return len(self.robots) > 1

    @property
    def selected_robot(self) -> RobotModel | None:
        """The model of the selected manipulator, or None before the cell is opened."""
        return self.robots.get(self.selected_manipulator)

    @property
    def arm_state(self) -> ArmState | None:
        """The measured state of the selected arm."""
        state = self.manipulator_states.get(self.selected_manipulator)
        return state.arm if state else None

    @property
    def gripper_state(self) -> GripperState | None:
        """The measured state of the selected gripper."""
        state = self.manipulator_states.get(self.selected_manipulator)
        return state.gripper if state else None

    def find_robot(self, manipulator: str) -> RobotModel | None:
        """Return the model of `manipulator`, or the first if no manipulator has that name."""
        return self.robots.get(manipulator, self.robot)

    def get_max_gripper_width(self, manipulator: str) -> float:
        """Return the stroke of a manipulator's gripper in meters, or 0 before the cell is opened."""
        robot = self.find_robot(manipulator)
        return robot.gripper.max_width_m if robot else 0.0

    def select_manipulator(self, name: str) -> None:
        """Select the manipulator `name`, and notify the views."""
        self._set_selection(name)
        self._publisher.publish_changes()

    @property
    def has_robot(self) -> bool:
        """Whether a live core with a real or simulated robot is running."""
        return (
            self.is_live
            and self.opened_event is not None
            and self.opened_event.has_robot
            and not self.has_core_exited
        )

    @property
    def is_calibrating(self) -> bool:
        """Whether a calibration is in progress."""
        event = self.calibration_event
        return self.has_robot and event is not None and event.state in ("guiding", "touring")

    @property
    def is_offline(self) -> bool:
        """Whether the core has no devices and works on a capture or a recorded observation."""
        return self.opened_event is not None and not self.opened_event.has_robot

    @property
    def accepts_clicks(self) -> bool:
        """Whether clicks are sent. False in a replay, and during startup, when they would be handled late."""
        return self.is_live and (self.status is not None or self.is_offline)

    @property
    def phase(self) -> events.SupervisorPhase:
        """The supervisor's phase, or "idle" before the first status."""
        return self.status.phase if self.status else "idle"

    @property
    def can_start_motion(self) -> bool:
        """Whether the core is ready, and the arm is neither moving nor stopped."""
        return self.has_robot and self.status is not None and self.phase in ("idle", "waiting")

    def handle_core_restart(self) -> None:
        """Return to the startup state, because a new core is starting."""
        self.has_core_exited = False
        self.opened_event = None
        self.calibration_event = None
        self.reset()
        self._publisher.mark_changed(ALL_TOPICS)

    def apply_event(self, event: Event) -> None:
        """Update the fields from `event`, and mark the changed topics."""
        match event:
            case events.RobotStateSampled():
                self.manipulator_states[event.manipulator] = ManipulatorState(event.arm, event.gripper)
                self._publisher.mark_changed(StateTopic.ROBOT)
            case events.ObservationCaptured(observation) if not self.has_robot:
                self._load_observed_states(observation)
            case events.MotionFinished(result) if result.refusal and result.refusal.has_moved:
                if result.refusal.code not in DELIBERATE_END_CODES:
                    self._set_selection(self._choose_recovery_manipulator(result))
            case events.StatusChanged():
                self.status = event
                self._publisher.mark_changed(StateTopic.STATUS)
            case events.ToolServerStateChanged():
                self.is_serving_tools = event.is_enabled
                self._publisher.mark_changed(StateTopic.STATUS)
            case CalibrationChanged():
                if not (self.is_calibrating and self._is_calibrated_manipulator(event.manipulator)):
                    self._set_selection(event.manipulator)  # for jogging
                self.calibration_event = event
                self._publisher.mark_changed(StateTopic.CALIBRATION)
            case CaptureOpened():
                self.capture_event = event
                self._publisher.mark_changed(ALL_TOPICS)
            case events.CellOpened():
                self.opened_event = event
                self._load_robot(event)
            case events.EpisodeStarted() if self.cell not in (event.cell, event.cell.remove_services()):
                self._load_robot(event)
            case events.CoreExited():
                self.has_core_exited = True
                self.status = None
                self._publisher.mark_changed(ALL_TOPICS)

    def _choose_recovery_manipulator(self, result: ExecutionResult) -> str:
        """Return the arm to which the warning banner's Retract, Put back and Open gripper apply.

        After a motion of both arms, that is one in contact, or else the only one that holds the object.
        """
        if not result.stage_manipulator:
            return result.manipulator
        statuses = self.status.manipulators if self.status else {}
        holder_names = [name for name, status in statuses.items() if status.holding]
        if result.contact_force_n is None and len(holder_names) == 1:
            return holder_names[0]
        return result.stage_manipulator

    def _set_selection(self, name: str) -> None:
        if name in self.robots and name != self.selected_manipulator:
            self.selected_manipulator = name
            self._publisher.mark_changed(StateTopic.MANIPULATOR | StateTopic.CONTROLS)

    def _is_calibrated_manipulator(self, name: str) -> bool:
        return self.calibration_event is not None and self.calibration_event.manipulator == name

    def _load_observed_states(self, observation: Observation) -> None:
        self.manipulator_states = dict(observation.manipulators)
        if self.robot and observation.arm and observation.gripper and not observation.manipulators:
            self.manipulator_states[self.robot.name] = ManipulatorState(observation.arm, observation.gripper)
        self._publisher.mark_changed(StateTopic.ROBOT)

    def _load_robot(self, event: events.CellOpened | events.EpisodeStarted) -> None:
        self.robot = event.build_robot()
        if self.selected_manipulator not in self.robots:
            self.selected_manipulator = self.robot.name
        self._publisher.mark_changed(ALL_TOPICS)

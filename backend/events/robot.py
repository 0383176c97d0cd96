"""Cell events: observations, proposals, approval decisions and motions."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args

from backend.common.errors import Refusal
from backend.common.serialization import Array, StoredName, serializable, value_type
from backend.config.arm import ArmModel, FrankaModel
from backend.config.cell import CellConfig
from backend.devices.protocols import TaskResult
from backend.devices.sensor_data import ArmMode, ArmState, GripperState, Observation, RgbdFrame
from backend.domain.outcome import EpisodeOutcome
from backend.domain.proposal import Author, ExecutionResult, PoseCard, Proposal
from backend.domain.selection import DrawnShape, Selection
from backend.events.bus import Event
from backend.robot.description import ArmDescription
from backend.robot.identity import RobotIdentity, compute_robot_identity
from backend.robot.model import RobotModel, link_robots
from backend.robot.stored_arm import format_stored_arm, parse_stored_arm

ApprovalMode = Literal["ask", "safe", "auto"]
SupervisorPhase = Literal["idle", "waiting", "moving", "looking", "stopped"]
EXECUTING_PHASES: tuple[SupervisorPhase, ...] = ("moving", "looking")


@value_type
class CellOpened(Event):
    """The cell is ready. This is the first event that a client receives."""

    is_recorded = False
    cell: CellConfig
    arm_model: ArmModel
    tasks: dict[str, str]  # name -> instruction
    agents: dict[str, str]  # name -> label, the default first
    has_robot: bool = True  # False for a capture or a recorded observation
    agent_problems: dict[str, str] = field(default_factory=dict)  # name -> why it cannot run
    arm: ArmDescription | None = None  # spares the window the URDF, which may be slow to load or absent
    # `arm_model` and `arm` of the other manipulators, by name
    other_arms: dict[str, tuple[ArmModel, ArmDescription]] = field(default_factory=dict)

    @staticmethod
    def from_robot(robot: RobotModel) -> CellOpened:
        """Return the event of a cell that has `robot` as its first, and neither tasks nor agents."""
        other_arms = {other.name: (other.model, other.unmounted_arm) for other in robot.other_robots}
        return CellOpened(robot.cell, robot.model, {}, {}, arm=robot.unmounted_arm, other_arms=other_arms)

    def build_robot(self) -> RobotModel:
        """Return the first robot of the cell. Its `cell_robots` has all."""
        arms = {self.cell.manipulator: (self.arm_model, self.arm)} | self.other_arms
        robots = link_robots(
            RobotModel(self.cell.select_manipulator(name), model, arm=arm)
            for name, (model, arm) in arms.items()
        )
        return robots[self.cell.manipulator]


@value_type
class CoreExited(Event):
    """The core process exited and the arm has stopped. A preceding `NoticePosted` may give the reason."""

    is_recorded = False


@value_type
class ToolServerStateChanged(Event):
    """The tool server for external agents was enabled or disabled."""

    is_recorded = False
    is_enabled: bool


@value_type
class SceneReset(Event):
    """The simulator loaded a task, so all selections, marks and proposals were discarded."""

    is_recorded = False


@value_type
class RecordedArm:
    """The arm of a manipulator other than the first, as an episode stores it."""

    model: ArmModel
    robot: RobotIdentity
    arm_json: Annotated[str, StoredName("arm")] = field(repr=False)  # from `format_stored_arm`

    @staticmethod
    def from_robot(robot: RobotModel) -> RecordedArm:
        """Return the record of the arm of `robot`."""
        return RecordedArm(robot.model, compute_robot_identity(robot), format_stored_arm(robot.unmounted_arm))


@value_type
class EpisodeStarted(Event, stored_name="EpisodeStarted"):
    """An episode started, with the settings needed to reproduce it."""

    episode_id: str
    started_at: str  # ISO 8601 with UTC offset
    task: str | None
    seed: int | None
    instruction: str
    agent: str  # claude, builtin, pointer, outside or operator
    agent_label: str
    cell: CellConfig
    arm_model: Annotated[ArmModel, StoredName("model")]
    version: str  # Posedeck version
    playbook_sha256: str | None = None
    playbook_text: Annotated[str, StoredName("playbook")] = ""
    calibration_text: Annotated[str, StoredName("calibration")] = ""  # content of the calibration file
    options: dict[str, bool | int | float | str | None] | None = None
    parent_id: str | None = None  # forks only
    parent_decision: int | None = None
    robot: RobotIdentity | None = None  # None before format version 3
    arm_json: Annotated[str, StoredName("arm")] = field(default="", repr=False)  # from `format_stored_arm`
    other_arms: dict[str, RecordedArm] = field(default_factory=dict)  # by manipulator; from format version 4

    @property
    def robot_name(self) -> str:
        """Names of each arm and its gripper."""
        first_name = str(self.robot or f"{self.arm_model} with {self.cell.gripper.model}")
        if not self.other_arms:
            return first_name
        names = {self.cell.manipulator: first_name} | {key: arm.robot for key, arm in self.other_arms.items()}
        return ", ".join(f"{manipulator}: {name}" for manipulator, name in names.items())

    def build_robot(self) -> RobotModel:
        """Return the first recorded robot, without its cell's services. Its `cell_robots` has all.

        Raise `ValueError` if an arm is invalid.
        """
        cell = self.cell.remove_services()
        arms = {name: (arm.model, arm.arm_json) for name, arm in self.other_arms.items()}
        arms[cell.manipulator] = self.arm_model, self.arm_json
        robots = []
        for name in cell.manipulator_names:
            if name not in arms:
                raise ValueError(f"it is missing for the manipulator {name!r}")
            model, arm_json = arms[name]
            if not (arm_json or model in get_args(FrankaModel)):
                raise ValueError(f"it is missing, although the arm is {model}")
            robots.append(
                RobotModel(cell.select_manipulator(name), model, arm=parse_stored_arm(arm_json, model))
            )
        return link_robots(robots)[cell.manipulator]


@value_type
class EpisodeEnded(Event, stored_name="EpisodeEnded"):
    """An episode ended."""

    outcome: EpisodeOutcome
    # from the simulator, never from the agent
    task_result: Annotated[TaskResult | None, StoredName("verdict")]
    # the operator edited, chose, rejected, sent a message or moved the arm
    is_assisted: Annotated[bool, StoredName("assisted")]
    wall_time_s: Annotated[float, StoredName("wall_s")]
    error: str | None = None
    error_code: str | None = None  # budget, model_fault, not_understood, device, internal, …
    path: str | None = None  # episode file


@serializable
@dataclass(frozen=True)
class ManipulatorStatus:
    """The fields of `StatusChanged` that each manipulator has. Equality is by value."""

    arm_mode: ArmMode
    holding: str | None = None
    hand_fault: str = ""


@value_type
class StatusChanged(Event, stored_name="StatusChanged"):
    """Complete supervisor status, emitted whenever any field changes.

    `arm_mode`, `holding` and `hand_fault` are each that of the first manipulator that has one to report.
    """

    phase: SupervisorPhase
    mode: ApprovalMode
    speed: float
    armed: bool
    arm_mode: ArmMode
    stale_cameras: tuple[str, ...] = ()
    reason: str = ""  # stop reason or device message
    holding: str | None = None
    segment: str | None = None
    envelope_id: str | None = None  # active envelope
    scene_checked: bool = True  # False while the operator jogs without depth
    hand_fault: str = ""  # `RecoverRobotCommand` reconnects the gripper
    stall_s: float = 0.0  # longest recent stall of the heartbeat path; 0 while its margin is sufficient
    manipulators: dict[str, ManipulatorStatus] = field(
        default_factory=dict
    )  # all by name; empty for just one


@value_type
class RobotStateSampled(Event, stored_name="RobotSampled"):
    """Periodic sample of the arm and gripper state. Each manipulator has its own."""

    arm: ArmState
    gripper: GripperState
    manipulator: str = ""


@value_type
class VideoFrameCaptured(Event, stored_name="Filmed"):
    """A frame for the episode video. The GUI reads live frames from shared memory instead."""

    frame: RgbdFrame


@value_type
class ObservationCaptured(Event, stored_name="Observed"):
    """An observation that later decisions may depend on."""

    observation: Observation


@value_type
class ObjectSelected(Event, stored_name="Selected"):
    """An object or surface was selected."""

    selection: Selection
    author: Author


@value_type
class ObjectsListed(Event, stored_name="ObjectsListed"):
    """All objects segmented in the latest observation."""

    selections: tuple[Selection, ...]


@value_type
class DrawnShapesChanged(Event, stored_name="ShapesDrawn"):
    """All drawn shapes, emitted after each change."""

    shapes: tuple[DrawnShape, ...]


@value_type
class MarkedPointsChanged(Event, stored_name="PointsMarked"):
    """All marked points, emitted after each change."""

    points_m: dict[str, Array]


@value_type
class CandidatesGenerated(Event, stored_name="Offered"):
    """Ranked candidates, including refused ones. `refusal` gives the reason if there are none."""

    candidates: tuple[Proposal, ...]
    refusal: Refusal | None = None


@value_type
class ProposalShown(Event, stored_name="Proposed"):
    """The proposal on the pose card changed by creation, revision, candidate choice, undo or redo."""

    proposal: Proposal
    author: Annotated[Author, StoredName("by")]
    can_undo: bool = False
    can_redo: bool = False


@value_type
class PoseCardRendered(Event, stored_name="CardDrawn"):
    """The pose card of the current proposal was rendered."""

    card: PoseCard


@value_type
class ProposalPreviewed(Event):
    """Temporary revision during a drag. It cannot be approved."""

    is_recorded = False
    proposal: Proposal
    card: PoseCard


@value_type
class ApprovalRequested(Event, stored_name="ApprovalAsked"):
    """A decision is pending. The arm waits until `ApprovalDecided`."""

    proposal_id: str
    decision_number: Annotated[int, StoredName("decision")]  # starts at 1 in each episode


@value_type
class SnapshotCaptured(Event, stored_name="Snapshotted"):
    """State that a fork needs in addition to earlier events. Follows its `ApprovalRequested`."""

    decision_number: Annotated[int, StoredName("decision")]
    simulator_state: Annotated[bytes | None, StoredName("world")]
    agent_state: Annotated[str, StoredName("agents")]  # JSON
    proposal_service_state: Annotated[str, StoredName("desk")] = ""  # JSON


@value_type
class ApprovalDecided(Event, stored_name="Decided"):
    """A proposal was approved, rejected or invalidated."""

    proposal_id: str
    answer: Literal["approved", "rejected", "voided"]
    decided_by: Annotated[
        Literal["operator", "safe mode", "auto mode", "envelope", "supervisor"], StoredName("by")
    ]
    reason: str = ""


@value_type
class MotionStarted(Event, stored_name="MotionStarted"):
    """Execution of a path segment started."""

    proposal_id: str
    segment_name: Annotated[str, StoredName("segment")]


@value_type
class MotionFinished(Event, stored_name="Executed"):
    """Execution of a proposal ended, whether or not it completed."""

    execution_result: Annotated[ExecutionResult, StoredName("receipt")]


@value_type
class StopLatched(Event, stored_name="Stopped"):
    """The supervisor latched a stop. `is_safety_stop` is False if a person requested it."""

    refusal: Refusal
    is_safety_stop: Annotated[bool, StoredName("safety")]
    frames: tuple[RgbdFrame, ...] = ()  # last two seconds before a safety stop


@value_type
class GripperOpened(Event, stored_name="HandOpened"):
    """The operator opened the gripper without a proposal."""

    manipulator: str = ""


@value_type
class StopReleased(Event, stored_name="Resumed"):
    """The operator released the stop latch."""


@value_type
class RequestRefused(Event, stored_name="Refused"):
    """A request produced no proposal, for example due to missing depth or a stale reference."""

    refusal: Refusal
    author: Author


@value_type
class NoticePosted(Event, stored_name="Notice"):
    """A message for the operator."""

    level: Literal["info", "warning", "error"]
    text: str

"""Motion requests, planned paths, proposals, execution results and pose cards."""

from collections.abc import Iterator
from dataclasses import field, replace
from typing import Annotated, Literal

from backend.common.errors import Refusal
from backend.common.serialization import Array, StoredName, value_type
from backend.devices.protocols import ForceGuard
from backend.domain.contact_motion import AxisRotation, ContactMeasurements, ContactStroke, PathStep
from backend.domain.coordination import CarryGoal, PartnerGoal
from backend.domain.selection import Selection

PrimitiveName = Literal[
    "grasp",
    "place",
    "move",
    "press",
    "pull",
    "gripper",
    "joints",
    "envelope",
    "retract",
    "push",
    "slide",
    "rotate",
    "insert",
    "wipe",
    "pour",
    "path",
    "trajectory",
    "handover",
    "carry",
]
ContactMode = Literal[
    "free",  # the target is an ordinary obstacle
    "transit",  # as "free", with larger margins
    "near_target",  # the fingers pass the target, or the attached object enters it
    "gripping",  # the fingers close on the target or release it
    "touch_target",  # the fingers or the attached object may touch the target
    "contact_search",  # contact search at the end of a guarded move
    "carrying",  # the target is the attached object
    "dragging",  # as "carrying", under a force guard, along a mechanical constraint
    "lowering",  # a downward pull, in which the fingertips may contact the table
    "withdrawing",  # the fingers leave an object that they have displaced, along the path on which they came
    "compliant",  # as "carrying", in a contact motion; what it moves has a check of its own
]
Author = Literal["agent", "operator", "outside", "ros2"]
GripperAction = Literal["set_width", "grip", "release"]
GraspState = Literal["held", "empty", "slipped", "released", "none"]

DEFAULT_GRIP_FORCE_N = 30.0
DEFAULT_CONTACT_FORCE_N = 8.0
PRE_GRASP_PAUSE_S = 2.0
MAX_CLEARANCE_M = 0.05  # larger clearances are clamped to this value


@value_type
class Envelope:
    """Region in which one approval covers short straight steps. Each step is still collision checked."""

    min_m: Array  # (3,) lower bound of the TCP position
    max_m: Array
    speed_m_s: float
    duration_s: float


@value_type
class TimedJointPath:
    """Closely spaced joint waypoints that start at the arm, and the earliest time at each."""

    joints: Array  # (N, J)
    times_s: Array  # (N,)


@value_type
class MotionRequest:
    """Goal of a motion. The primitive that `primitive_name` names turns it into segments."""

    primitive_name: Annotated[PrimitiveName, StoredName("purpose")]
    T_base_tcp: Array
    width_m: float | None = None  # on approach or after release; None: unchanged (place: slightly wider)
    target_id: str | None = None  # selection that the end effector or attached object may contact
    direction: Array | None = None  # (3,) unit vector, base axes
    distance_m: float | None = None  # None: the planner's default
    q: Array | None = None
    is_straight: Annotated[bool, StoredName("straight")] = False
    # place: release at the pose without a contact search
    allows_drop: Annotated[bool, StoredName("drop")] = False
    grip_force_n: float = DEFAULT_GRIP_FORCE_N
    contact_force_n: float = DEFAULT_CONTACT_FORCE_N
    contact_width_m: float | None = None  # grasp: measured object width between the finger pads
    envelope: Envelope | None = None
    label: str = ""  # shown in the candidate list, such as "top, across the short side"
    score: float = 0.0
    # set if the request derives from a taught pose
    taught_pose_id: Annotated[str | None, StoredName("taught")] = None
    drop_height_m: float | None = None  # predicted fall of the attached object after its release
    max_drop_m: float | None = None  # requested allowance for `drop_height_m`; None: the cell's
    allows_overhang: bool = False  # place: the operator, who may know where its mass is, chose the pose
    retract_joints: Array | None = None  # (N, 7) way back along an executed path, starting at the arm
    rotation: AxisRotation | None = None  # rotate and pour
    steps: tuple[PathStep, ...] = ()  # path and wipe
    depth_range_m: tuple[float, float] | None = None  # insert: where a bottom is expected, past the goal pose
    # Measurement of the target on which the request was first checked; 0 means the latest.
    target_revision: int = 0
    raised_from_grip_force_n: float | None = None  # the request, if it was below the gripper's minimum
    adaptation: str = ""  # how the object differs from that of the taught pose, such as "20% larger"
    joint_path: TimedJointPath | None = None  # trajectory
    presses_top: bool = False  # push and slide: the fingertips press on the target, and drag it by friction
    manipulator: str = ""  # name of the one that moves; "" means that of the service which receives it
    partner: PartnerGoal | None = None  # handover and carry
    carry: CarryGoal | None = None

    @property
    def moving_manipulators(self) -> tuple[str, ...]:
        """The name of this request's manipulator, and then that of any partner."""
        return (self.manipulator, self.partner.manipulator) if self.partner else (self.manipulator,)


@value_type
class RestingGrasp:
    """Grip on a dish while it rests on its base. Once lifted, its wall pivots flat against the pads."""

    T_base_tcp: Array
    width_m: float


@value_type
class AttachedObject:
    """Object in the gripper. Collision checks move it with the TCP."""

    selection: Selection | None  # as measured before the grasp; None if unknown, as after a restart
    T_base_tcp: Array  # measured grasp pose, corrected for any later in-hand rotation
    width_m: float
    # not yet lifted, or in contact with a support again
    is_supported: Annotated[bool, StoredName("supported")] = False
    mass_kg: float | None = None  # measured after the lift; None if unknown
    is_pose_uncertain: bool = False  # it has slipped or swung, or depth confirmed no pose or no bottom
    is_shape_unknown: bool = False  # the latest depth at the gripper matched no pose of `selection`
    grip_force_n: float | None = None  # None if unknown, as after a restart
    max_acceleration_m_s2: float | None = None  # that the grip can add to the measured load; None: any
    resting_grasp: RestingGrasp | None = None  # set while a dish is pivoted out of it
    hidden_length_m: float = 0.0  # how far it may extend below the bottom of `selection`, unseen

    @property
    def resting_object(self) -> AttachedObject:
        """The object after it has pivoted back into its `resting_grasp`, or unchanged without one."""
        if (grasp := self.resting_grasp) is None:
            return self
        return replace(self, T_base_tcp=grasp.T_base_tcp, width_m=grasp.width_m, resting_grasp=None)

    def pivots_when_placed(self, T_base_tcp: Array) -> bool:
        """Return whether the object is more level at `T_base_tcp` in its resting grasp than in this one."""
        if self.resting_grasp is None:
            return False
        up_axis = T_base_tcp[2, :3]
        return bool(up_axis @ self.resting_grasp.T_base_tcp[2, :3] > up_axis @ self.T_base_tcp[2, :3])


@value_type
class StartState:
    """Robot state at the start of a path."""

    q: Array
    width_m: float
    attached_object: Annotated[AttachedObject | None, StoredName("held")] = None


@value_type
class ContactSpan:
    """Contact mode of a segment from waypoint `first_index` to the first waypoint of the next span."""

    first_index: int
    mode: ContactMode


@value_type
class TargetPlaceholder:
    """Box between the fingers that stands for the target of a motion without a selection."""

    T_base_tcp: Array
    width_m: float


@value_type
class PathSegment:
    """Collision-checked rest-to-rest joint waypoints, followed by an optional gripper action.

    With a single waypoint, the arm does not move.
    """

    name: str  # open, transit, approach, lift, place, press, pull, retreat, home, …
    joint_waypoints: Annotated[Array, StoredName("joints")]  # (N, 7)
    tcp_positions_m: Annotated[Array, StoredName("tcp_m")]  # (N, 3)
    # (N,) bool: waypoints in unobserved space, executed slowly
    unobserved_mask: Annotated[Array, StoredName("unseen")]
    width_m: float  # gripper width used for the collision check
    guard: ForceGuard | None = None
    gripper_action: Annotated[GripperAction | None, StoredName("then")] = None
    final_width_m: Annotated[float, StoredName("then_width_m")] = 0.0  # expected after the gripper action
    # pause first for a new wrist image and a final nudge
    has_pre_grasp_pause: Annotated[bool, StoredName("look_first")] = False
    # reverses the preceding guarded segment from where that stopped
    retraces_previous: Annotated[bool, StoredName("retraces")] = False
    # by the end effector or the attached object
    allows_target_contact: Annotated[bool, StoredName("touches")] = False
    has_attached_object: Annotated[bool, StoredName("carrying")] = False
    speed_limits_m_s: Array | None = None  # (N,) of the TCP at each waypoint; None: only the cell's limits
    contact_spans: tuple[ContactSpan, ...] = ()  # empty only in episodes of version 0.1.0
    T_base_target_grip: Array | None = None  # if set, the target moves with the TCP from this pose on
    goal_index: int = -1  # waypoint at which the gripper action is expected
    is_linear: bool = False  # one straight line of the TCP to the goal pose
    moves_target: bool = False  # the target may be pushed or dragged along
    seeks_support: bool = False  # guard contact means that the attached object is supported
    keeps_support: bool = False  # a supported attached object slides on its support
    requires_object: bool = False  # an empty grip ends the motion
    stroke: ContactStroke | None = None  # None: position control
    is_relative: bool = False  # this and the later segments move to where the previous one really ends
    empties_attached_object: bool = False  # its payload is meant to fall out
    # If set, a dish pivots in the grip. This is its grasp pose at the end, relative to that at the start.
    T_grasp_pivoted: Array | None = None
    has_unobserved_links: bool = False  # a link of the arm advances into space that is not known to be free
    # Orders the segments of both manipulators in a coordinated path. Equal indices run in step.
    stage_index: int = 0
    is_compliant: bool = False  # the arm yields to the other one, which holds the same object

    def iter_contact_ranges(self, first_waypoint: int = 0) -> Iterator[tuple[Array, ContactMode]]:
        """Yield the joint waypoints and contact mode of each span, from `first_waypoint` on."""
        spans = self.contact_spans
        for span, next_span in zip(spans, (*spans[1:], None), strict=True):
            start_index = max(span.first_index, first_waypoint)
            if next_span is None:
                yield self.joint_waypoints[start_index:], span.mode
            elif next_span.first_index > start_index:
                yield self.joint_waypoints[start_index : next_span.first_index + 1], span.mode


@value_type
class PlannedPath:
    """Sequence of collision-checked segments."""

    segments: tuple[PathSegment, ...]
    clearance_m: float  # minimum obstacle distance along the path
    target_placeholder: TargetPlaceholder | None = None
    nearest_obstacle: str | None = None  # display name of the obstacle at `clearance_m`
    target_clearance_m: float | None = None  # minimum distance to the target, which `clearance_m` excludes
    partner_segments: tuple[PathSegment, ...] = ()  # of the request's partner

    @property
    def all_segments(self) -> tuple[PathSegment, ...]:
        """The segments of the request's manipulator, and then those of its partner."""
        return self.segments + self.partner_segments

    @property
    def has_contact_description(self) -> bool:
        """Whether each segment has contact spans. A path without them cannot be rechecked or run."""
        return all(segment.contact_spans for segment in self.all_segments)

    @property
    def enters_unobserved_space(self) -> bool:
        """Whether any waypoint is in unobserved space."""
        return any(segment.unobserved_mask.any() for segment in self.all_segments)


@value_type
class Proposal:
    """Motion request with either its checked path or its refusal. An edit creates a new revision."""

    id: str  # "p4", and "p4.1", "p4.2" for its revisions
    request: Annotated[MotionRequest, StoredName("intent")]
    author: Author
    observation_id: str
    # None without a robot: reachability was not checked
    start_state: Annotated[StartState | None, StoredName("start")]
    path: PlannedPath | None
    refusal: Refusal | None
    speed: float  # fraction of the joint limits
    parent_id: str | None = None
    T_base_original: Array | None = None  # revisions only: the pose that was first proposed
    # refusals only: nearest pose that passes
    T_base_nearest_valid: Annotated[Array | None, StoredName("T_base_passing")] = None
    reason: str = ""
    other_start_states: dict[str, StartState] = field(default_factory=dict)  # of the other manipulators

    @property
    def is_valid(self) -> bool:
        """Whether the proposal has a checked path."""
        return self.path is not None

    @property
    def T_base_initial(self) -> Array:
        """Pose that was first proposed, whether or not this is a revision."""
        return self.request.T_base_tcp if self.T_base_original is None else self.T_base_original


@value_type
class ExecutionResult:
    """Measured result of executing a proposal."""

    proposal_id: str
    primitive_name: Annotated[PrimitiveName, StoredName("purpose")]
    is_completed: Annotated[bool, StoredName("completed")]
    refusal: Refusal | None  # reason why the motion did not start or finish
    executed_segments: Annotated[tuple[str, ...], StoredName("segments_run")]
    T_base_tcp: Array  # final pose
    T_base_reached: Array | None  # TCP pose at grip, contact, release or arrival
    error_m: float | None  # between `T_base_reached` and the requested pose
    error_rad: float | None
    peak_force_n: float
    width_m: float
    grasp_state: Annotated[GraspState, StoredName("grip")]
    evidence: str  # measurements behind `grasp_state` and `has_contact`, as text
    # whether the force guard triggered; None without a guarded segment
    has_contact: Annotated[bool | None, StoredName("contact")]
    motion_duration_s: Annotated[float, StoredName("robot_s")]
    attached_object: Annotated[AttachedObject | None, StoredName("held")] = None  # after the motion
    peak_torque_nm: float = 0.0  # about the TCP
    contact_force_n: Array | None = None  # (3,) force on the robot at an unplanned contact, in base axes
    contact_position_m: Array | None = None  # (3,) TCP position at that contact
    side_load_n: float | None = None  # force along the closing axis that remains after a grip
    measurements: ContactMeasurements | None = None  # of a contact motion
    manipulator: str = ""  # to which the poses, forces and grasp state refer
    stage_manipulator: str = ""  # handover and carry: that of the latest stage; "" before the first
    # The arm waits at its standoff, where the recheck of the pre-grasp pause refused the rest of the path.
    is_refused_in_pause: bool = False


@value_type
class PoseCard:
    """Rendering of a proposal, shared by the operator, the agent and the recording."""

    proposal_id: str
    image: Array  # (H, W, 3) uint8 RGB: the views side by side
    views: tuple[PoseCardView, ...]
    # offsets, gripper width, clearance and check result
    summary_lines: Annotated[tuple[str, ...], StoredName("lines")]


@value_type
class PoseCardLabel:
    """Text in a view of a pose card, which a window that shrinks the card draws again at a legible size."""

    text: str
    rect: tuple[int, int, int, int]  # left, top, width and height in the view
    rgb: tuple[int, int, int]


@value_type
class PoseCardView:
    """Geometry of one orthographic view of a pose card, used to convert a drag into a nudge."""

    title: str
    rect: tuple[int, int, int, int]  # left, top, width and height in the card image
    tcp_px: tuple[float, float]
    # (3,) base-frame unit vectors along the image's +u and +v
    right_axis: Annotated[Array, StoredName("right")]
    down_axis: Annotated[Array, StoredName("down")]
    meters_per_px: Annotated[float, StoredName("metres_per_px")]
    labels: tuple[PoseCardLabel, ...] = ()  # the title first

"""Refusal codes. Their values are stored in episodes and read by agents, so a value never changes."""

from enum import StrEnum, auto
from typing import Self


class RefusalCode(StrEnum):
    """Machine-readable reason of a `Refusal`. Each value is the member's name in lower case."""

    # Invalid requests
    AMBIGUOUS_ARM = auto()
    BAD_ARGUMENTS = auto()
    BAD_CLICKS = auto()
    BAD_DIRECTION = auto()
    BAD_EXPRESSION = auto()
    BAD_INPUT = auto()
    BAD_NAME = auto()
    BAD_NUMBER = auto()
    BAD_QUERY = auto()
    BAD_RELATION = auto()
    BAD_REQUEST = auto()
    BAD_TURN = auto()
    FORCE_LIMIT = auto()
    NAME_TAKEN = auto()
    NO_DISTANCE = auto()
    NO_POSE = auto()

    # Unknown or stale references
    NO_IMAGE = auto()
    OUTSIDE_IMAGE = auto()
    STALE_IMAGE = auto()
    STALE_PROPOSAL = auto()
    STALE_SELECTION = auto()
    NOT_ON_CARD = auto()
    OTHER_ROBOT = auto()
    UNKNOWN_ARM = auto()
    UNKNOWN_OBJECT = auto()
    UNKNOWN_POSE = auto()
    UNKNOWN_PROPOSAL = auto()
    UNKNOWN_REF = auto()
    UNKNOWN_SELECTION = auto()
    UNKNOWN_TOOL = auto()

    # Perception
    NO_DEPTH = auto()
    NO_MODELS = auto()
    NOT_FOUND = auto()
    NOT_VISIBLE = auto()
    ON_ROBOT = auto()
    ON_TABLE = auto()

    # Candidate sampling
    GENERATOR_OFF = auto()
    NO_CANDIDATES = auto()
    NO_GRASP = auto()
    NO_PLACEMENT = auto()
    NO_SURFACE = auto()
    NO_TARGET = auto()
    NOT_AN_OBJECT = auto()
    NOT_HOLLOW = auto()
    TOO_FLAT = auto()
    TOO_WIDE = auto()

    # Planning and collision checking
    CANCELLED = auto()
    COLLISION = auto()
    DROP_TOO_HIGH = auto()
    HAND_EMPTY = auto()
    HAND_FULL = auto()
    HELD_BY_BOTH = auto()
    JOINT_JUMP = auto()
    JOINT_LIMIT = auto()
    KEEP_OUT = auto()
    NO_IK = auto()
    NO_PASSING_POSE = auto()
    NO_PATH = auto()
    NOT_CHECKED = auto()
    NOTHING_TO_RETRACT = auto()
    OTHER_ARM = auto()
    SELF_COLLISION = auto()
    TABLE = auto()
    UNSTABLE_GRASP = auto()
    UNSUPPORTED = auto()
    WORKSPACE = auto()

    # Approval
    ARM_MOVED = auto()
    DISARMED = auto()
    EDITED = auto()
    ENVELOPE_ENDED = auto()
    ENVELOPE_FORCE = auto()
    NOT_ACTIVATED = auto()
    NOT_RECORDED = auto()
    NOT_WAITING = auto()
    REFUSED_PROPOSAL = auto()
    REJECTED = auto()
    TARGET_MOVED = auto()
    UNCONFIRMED = auto()
    VOIDED = auto()
    WITHDRAWN = auto()

    # Execution
    ATTACHED_CHANGED = auto()
    BLOCKED = auto()
    CONTACT = auto()
    DEVIATED = auto()
    EARLY_CONTACT = auto()
    EMPTY_GRASP = auto()
    FINGERS_BLOCKED = auto()
    INTERNAL_FORCE = auto()
    LET_GO = auto()
    NO_COMPLIANCE = auto()
    NO_FORCE_SENSING = auto()
    NO_OPENING = auto()
    NO_SUPPORT = auto()
    SIDE_LOAD = auto()
    SLIPPED = auto()

    # Latched stops
    BRAKES_LOCKED = auto()
    DEVICE = auto()
    GUIDING = auto()
    HAND_FAULT = auto()
    HEARTBEAT = auto()
    INTERNAL = auto()
    INTRUSION = auto()
    LOST = auto()
    REFLEX = auto()
    STOPPED = auto()
    STRAYED = auto()
    UNEXPECTED_FORCE = auto()
    USER_STOP = auto()

    # Control of the robot
    AGENT_DRIVING = auto()
    BUSY = auto()
    CALIBRATING = auto()
    MOVING = auto()
    NO_AGENT = auto()
    NO_ROBOT = auto()
    OPERATOR_DRIVING = auto()
    OTHER_AGENT = auto()
    UNAVAILABLE = auto()

    # Agent loop
    NO_OPERATOR = auto()
    NOT_ALONE = auto()
    NOT_RUN = auto()
    REPEATED_CALL = auto()
    UNCHECKED = auto()

    # Campaigns
    IN_CAMPAIGN = auto()
    IN_RESET = auto()
    NOT_NEXT = auto()
    NOT_OPEN = auto()

    # Calibration
    BOARD_SIZE = auto()
    CAMERA_BUMPED = auto()
    DEPTH_ERROR = auto()
    FEW_VIEWS = auto()
    FIRST_CALIBRATION = auto()
    HELD_OUT_ERROR = auto()
    LITTLE_ROTATION = auto()
    NO_CAMERA = auto()
    NOT_CALIBRATED = auto()
    SOLVERS_DISAGREE = auto()
    TABLE_HEIGHT = auto()

    # Teaching
    CALIBRATION_DOUBT = auto()
    NOT_REMEMBERED = auto()
    NOT_TEACHABLE = auto()

    # Routines
    OBJECT_AMBIGUOUS = auto()
    OBJECT_MISSING = auto()
    RESULT_DIFFERS = auto()
    UNKNOWN_ROUTINE = auto()

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        """Preserve a code that another release stored, so that its episode still opens."""
        if not isinstance(value, str):
            return None
        code = str.__new__(cls, value)
        code._name_ = value.upper()
        code._value_ = value
        return code

"""Taught poses: grasps and placements stored relative to an object and reused on similar objects."""

import hashlib
from typing import Annotated, ClassVar, Literal, cast

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.files import make_timestamp
from backend.common.geometry import invert_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array, StoredName, to_digest_json, value_type
from backend.domain.proposal import AttachedObject, Proposal
from backend.domain.selection import Selection
from backend.primitives.registry import get_primitive
from backend.robot.identity import VERSION_1_ROBOT, RobotIdentity, compute_robot_identity
from backend.robot.model import RobotModel
from backend.teaching.object_template import ObjectTemplate, build_object_template, compute_object_pose

TeachablePrimitiveName = Literal["grasp", "place"]  # as stored in format version 1

MAX_NAME_LENGTH = 60
MAX_GRIPPER_WIDTH_M = 0.2


@value_type
class HardwareFingerprint:
    """The robot, and short hashes of the end effector and the calibration, on which a taught pose depends."""

    tool: str
    calibration: str
    robot: RobotIdentity | None = None  # None in version 1

    def list_changes(self, previous: HardwareFingerprint) -> tuple[str, ...]:
        """Return which of "arm", "gripper", "tool" and "calibration" differ from `previous`."""
        changes = (self.robot or VERSION_1_ROBOT).list_changes(previous.robot)
        has_other_tool = self.tool != previous.tool and "gripper" not in changes  # which sets its defaults
        has_other_calibration = self.calibration != previous.calibration
        return changes + ("tool",) * has_other_tool + ("calibration",) * has_other_calibration


@value_type
class TaughtPose:
    """Grasp or placement stored in the frame of its target object."""

    id: str
    primitive_name: Annotated[TeachablePrimitiveName, StoredName("purpose")]
    taught_at: str  # ISO 8601 with UTC offset
    reason: str
    fingerprint: Annotated[HardwareFingerprint, StoredName("rig")]
    # grasped object or destination; None for a bare surface
    target_template: Annotated[ObjectTemplate | None, StoredName("target")]
    attached_template: Annotated[ObjectTemplate | None, StoredName("carried")]  # place only
    T_target_moved: Array  # grasp: TCP pose; place: attached object pose, independent of the grasp
    width_m: float | None
    contact_width_m: float | None
    grip_force_n: float
    contact_force_n: float
    direction: Array | None = None  # place: guarded move direction in the target frame
    distance_m: float | None = None
    allows_drop: Annotated[bool, StoredName("drop")] = False
    name: str = ""  # given by the operator

    version_1_keys: ClassVar = ("direction", "distance_m", "drop")

    def __post_init__(self) -> None:
        T = self.T_target_moved
        is_rigid = (
            T.shape == (4, 4)
            and (abs(T) < 10).all()
            and np.allclose(invert_transform(T) @ T, np.eye(4), atol=1e-4)
        )
        if not is_rigid or np.linalg.det(T) < 0:
            raise ValueError("T_target_moved must be a rigid 4×4 transform in meters")
        acquires_object = get_primitive(self.primitive_name).acquires_object
        if (self.target_template if acquires_object else self.attached_template) is None:
            raise ValueError(f"a taught {self.primitive_name} needs the object that it moves")
        if self.direction is not None and (
            self.direction.shape != (3,) or not (abs(self.direction) < 2).all()
        ):
            raise ValueError("direction must be a unit vector")
        if not 0 <= (self.width_m or 0) <= MAX_GRIPPER_WIDTH_M:  # a playbook is loaded without a robot
            raise ValueError(f"width_m must be between 0 and {MAX_GRIPPER_WIDTH_M}, got {self.width_m}")
        magnitudes = self.grip_force_n, self.contact_force_n, self.contact_width_m, self.distance_m
        if not all(0 <= (magnitude or 0) < 1000 for magnitude in magnitudes):
            raise ValueError("forces and distances must be finite, and not negative")
        if len(self.name) > MAX_NAME_LENGTH or not self.name.isprintable():
            raise ValueError(f"name must be one line of at most {MAX_NAME_LENGTH} printable characters")

    @property
    def display_name(self) -> str:
        """The operator's name for the pose, or else one such as "yellow grasp 3f9a"."""
        moved_template = self.attached_template or self.target_template
        assert moved_template is not None
        return self.name or f"{moved_template.color_name} {self.primitive_name} {self.id[:4]}"

    def __str__(self) -> str:
        if get_primitive(self.primitive_name).acquires_object:
            return f"grasp of {self.target_template}"
        return f"placement of {self.attached_template} at {self.target_template or 'a bare surface'}"


def compute_hardware_fingerprint(robot: RobotModel, calibration_text: str) -> HardwareFingerprint:
    """Identify `robot`, and hash its end effector configuration and the text of the calibration file."""
    end_effector_json = to_digest_json(
        robot.end_effector.model_copy(update={"boxes": robot.end_effector_boxes})
    )
    return HardwareFingerprint(
        _compute_short_hash(end_effector_json),
        _compute_short_hash(calibration_text.encode()),
        compute_robot_identity(robot),
    )


def create_taught_pose(
    robot: RobotModel,
    proposal: Proposal,
    target: Selection | None,
    attached_object: AttachedObject | None,
    calibration_text: str,
    reason: str = "",
) -> TaughtPose:
    """Express a grasp or placement relative to `target`. Raise `RefusedError` if it cannot be taught."""
    request = proposal.request
    primitive = get_primitive(request.primitive_name)
    if not primitive.is_teachable:
        raise make_refused_error(
            RefusalCode.NOT_TEACHABLE,
            f"Only a grasp or a placement can be taught, got a {request.primitive_name} request.",
        )
    if proposal.refusal:
        raise make_refused_error(
            RefusalCode.NOT_TEACHABLE,
            f"This pose is refused: {proposal.refusal.cause}",
            "Nudge it until it passes.",
        )
    if target is None or not len(target.points) or (primitive.acquires_object and target.is_surface):
        raise make_refused_error(
            RefusalCode.NOT_TEACHABLE, "This pose has no measured target object.", "Click the object first."
        )
    T_target_base = invert_transform(compute_object_pose(target))
    T_target_moved = T_target_base @ request.T_base_tcp
    attached_template = None
    if primitive.releases_object:
        if attached_object is None or attached_object.selection is None:
            raise make_refused_error(
                RefusalCode.NOT_TEACHABLE, "The attached object was never measured.", "Grasp it again."
            )
        attached_template = build_object_template(attached_object.selection)
        T_target_moved = (
            T_target_moved
            @ invert_transform(attached_object.T_base_tcp)
            @ compute_object_pose(attached_object.selection)
        )
        if target.is_surface:
            T_target_moved[:2, 3] = 0  # each task chooses its own position on a bare surface
    target_template = None if target.is_surface else build_object_template(target)
    return TaughtPose(
        id=_compute_short_hash(
            T_target_moved.tobytes() + to_digest_json(target_template or attached_template)
        ),
        primitive_name=cast(TeachablePrimitiveName, primitive.name),
        taught_at=make_timestamp(),
        reason=reason or proposal.reason,
        fingerprint=compute_hardware_fingerprint(robot, calibration_text),
        target_template=target_template,
        attached_template=attached_template,
        T_target_moved=T_target_moved,
        width_m=request.width_m if primitive.acquires_object else None,
        contact_width_m=request.contact_width_m,
        grip_force_n=request.grip_force_n,
        contact_force_n=request.contact_force_n,
        direction=None if request.direction is None else T_target_base[:3, :3] @ request.direction,
        distance_m=request.distance_m,
        allows_drop=request.allows_drop,
    )


def _compute_short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]

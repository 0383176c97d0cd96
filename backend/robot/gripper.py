"""Gripper descriptions as immutable values, and their loader for `resources/grippers.toml`."""

import functools
import math
import tomllib

import numpy as np

import resources
from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.serialization import Array, value_type
from backend.config.gripper import STOCK_GRIPPERS, GripperConfig

_T_LEFT_RIGHT = np.diag([-1.0, -1.0, 1.0, 1.0])  # the right side is the left one, turned about z


@value_type
class Knuckle:
    """Link that rotates with the crank. Its frame has the hand's axes when the gripper is open."""

    pivot_m: tuple[float, float]  # (y, z) in the hand frame, on the left side
    mesh_names: dict[str, str]  # by part name


@value_type
class FingerLinkage:
    """Parallelogram that carries each finger on a circle, so that the pads advance as they close."""

    open_crank_m: tuple[float, float]  # (y, z) from the center of that circle to the open left finger
    knuckles: tuple[Knuckle, ...]

    @property
    def crank_length_m(self) -> float:
        """Radius of the circle."""
        return math.hypot(*self.open_crank_m)


@value_type
class GripperModel:
    """Parallel-jaw gripper with its stock fingers. The hand frame has z forward and y as the closing axis.

    Its links are the hand, the left and right fingers, and then the left and right copy of each knuckle. The
    TCP is fixed to the hand, and lengths along z hold where the fingers are most advanced.
    """

    name: str
    label: str
    link_names: tuple[str, ...]
    joint_name: str  # of the driven joint, in the maker's URDF
    T_flange_hand: Array  # (4, 4)
    mass_kg: float
    max_width_m: float
    min_finger_speed_m_s: float  # a lower request still moves each finger at this speed
    finger_speed_m_s: float  # maximum, of each finger
    min_grip_force_n: float  # a lower request still grips with this force
    max_grip_force_n: float
    finger_root_m: float  # from the hand origin to a finger's origin, along z
    finger_length_m: float  # from a finger's origin to its tip
    pad_start_m: float  # from a finger's origin to the start of its pad
    tip_past_tcp_m: float  # from the default TCP to the fingertips
    finger_flare_m: float  # by which the back of a finger exceeds its pad, along a grip's usual depth
    hand_mesh_name: str
    finger_mesh_name: str
    linkage: FingerLinkage | None = None  # None: the fingers slide

    def __post_init__(self) -> None:
        link_count = 3 + 2 * len(self.knuckles)
        if len(self.link_names) != link_count or self.T_flange_hand.shape != (4, 4):
            raise ValueError(
                f"gripper {self.name!r} must have {link_count} link_names and a (4, 4) T_flange_hand, "
                f"got {len(self.link_names)} and {self.T_flange_hand.shape}"
            )

    @property
    def knuckles(self) -> tuple[Knuckle, ...]:
        """Rotating links of one side."""
        return self.linkage.knuckles if self.linkage else ()

    def compute_grip_force(self, requested_force_n: float) -> float:
        """Return the force in newtons that the fingers apply when `requested_force_n` is commanded."""
        return float(min(max(requested_force_n, self.min_grip_force_n), self.max_grip_force_n))

    def compute_finger_speed(self, requested_speed_m_s: float) -> float:
        """Return the speed of each finger in m/s when `requested_speed_m_s` is commanded."""
        return min(max(requested_speed_m_s, self.min_finger_speed_m_s), self.finger_speed_m_s)

    def compute_joint_position(self, width_m: float) -> float:
        """Return the driven joint's position: half the width in meters, or the crank's angle from open."""
        if self.linkage is None:
            return width_m / 2
        return self._compute_crank_angle(self.max_width_m) - self._compute_crank_angle(width_m)

    def compute_width(self, joint_position: float) -> float:
        """Return the width in meters at a position of the driven joint, clamped to the stroke."""
        width_m = 2 * joint_position
        if self.linkage is not None:
            angle_rad = self._compute_crank_angle(self.max_width_m) - joint_position
            crank_y_m = self.linkage.crank_length_m * math.sin(angle_rad)
            width_m = self.max_width_m + 2 * (crank_y_m - self.linkage.open_crank_m[0])
        return min(max(width_m, 0.0), self.max_width_m)

    def compute_tcp_offset(self, width_m: float) -> float:
        """Return the shift in meters of the pads along z from their most advanced position. It is ≤ 0."""
        if self.linkage is None:
            return 0.0
        return self.linkage.crank_length_m * (math.cos(self._compute_crank_angle(width_m)) - 1)

    def compute_link_poses(self, width_m: float) -> Array:
        """Return the (L, 4, 4) poses of the links in the hand frame."""
        left_poses = [make_transform((0, width_m / 2, self.finger_root_m + self.compute_tcp_offset(width_m)))]
        for knuckle in self.knuckles:
            rotation = make_axis_rotation((1, 0, 0), self.compute_joint_position(width_m))
            left_poses.append(make_transform((0, *knuckle.pivot_m), rotation))
        return np.array([np.eye(4), *(T for T_left in left_poses for T in (T_left, _T_LEFT_RIGHT @ T_left))])

    def _compute_crank_angle(self, width_m: float) -> float:
        """Return the angle in radians from the z axis to the left crank."""
        assert self.linkage is not None
        crank_y_m = self.linkage.open_crank_m[0] - (self.max_width_m - width_m) / 2
        return math.asin(min(max(crank_y_m / self.linkage.crank_length_m, -1.0), 1.0))


@functools.cache
def load_gripper_model(config: GripperConfig | None = None) -> GripperModel:
    """Load the gripper of `config`, by default the Franka Hand. The result is cached."""
    config = config or GripperConfig()
    table = tomllib.loads((resources.ROOT / "grippers.toml").read_text("utf-8"))[config.model]
    table |= config.model_dump(include={"mount_offset_m", "mount_angle_deg"}, exclude_none=True)
    T_flange_hand = make_transform(
        (0, 0, table.pop("mount_offset_m")),
        make_axis_rotation((0, 0, 1), math.radians(table.pop("mount_angle_deg"))),
    )
    if linkage_table := table.get("linkage"):
        knuckles = (Knuckle(tuple(row["pivot_m"]), row["mesh_names"]) for row in linkage_table["knuckles"])
        table["linkage"] = FingerLinkage(tuple(linkage_table["open_crank_m"]), tuple(knuckles))
    stock = STOCK_GRIPPERS[config.model]
    return GripperModel(
        name=config.model,
        link_names=tuple(table.pop("link_names")),
        T_flange_hand=T_flange_hand,
        finger_length_m=stock.finger_length_m,
        max_grip_force_n=stock.max_grip_force_n,
        **table,
    )

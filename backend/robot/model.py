"""Robot geometry and forward kinematics, shared by collision checks, rendering and simulation."""

import functools
import itertools
import json
from collections.abc import Iterable
from dataclasses import asdict

import numpy as np
from numpy.typing import ArrayLike

from backend.common.geometry import invert_transform, make_transform, transform_points
from backend.common.serialization import Array, value_type
from backend.config.arm import ArmModel
from backend.config.base import AxisAlignedBox
from backend.config.cell import CellConfig
from backend.robot.arm_loader import load_arm_description
from backend.robot.description import ArmDescription, compute_chain_poses
from backend.robot.gripper import GripperModel, load_gripper_model
from backend.robot.meshes import load_robot_mesh

# Encloses a D435 and its bracket on the +x side of the hand.
WRIST_CAMERA_BOX = AxisAlignedBox(name="wrist camera", min_m=(0.03, -0.05, 0.0), max_m=(0.08, 0.05, 0.055))

_GRIP_DEPTH_M = 0.024
_STROKE_SAMPLE_COUNT = 6
_COUPLING_RADIUS_M = 0.0383  # of a 16-sided prism around the 75 mm disk
_COUPLING_SIDE_COUNT = 16
_BOX_FACES = np.array(
    [
        [[0, 1, 3], [0, 3, 2], [4, 6, 7], [4, 7, 5], [0, 4, 5], [0, 5, 1]],
        [[2, 3, 7], [2, 7, 6], [0, 2, 6], [0, 6, 4], [1, 5, 7], [1, 7, 3]],
    ],
    dtype=np.int32,
).reshape(12, 3)


@value_type
class RobotPart:
    """Rigid part of the robot, as a triangle mesh in its link frame."""

    name: str
    link_index: int  # into the result of `RobotModel.compute_link_poses`
    vertices: Array  # (V, 3) float32
    faces: Array  # (F, 3) int32, counterclockwise seen from outside
    is_box: bool = False


def build_box_mesh(min_m: ArrayLike, max_m: ArrayLike) -> tuple[Array, Array]:
    """Return the (8, 3) vertices and (12, 3) faces of an axis-aligned box."""
    corners = itertools.product(*np.column_stack([min_m, max_m]))
    return np.array(list(corners), dtype=np.float32), _BOX_FACES


class RobotModel:
    """Arm, gripper and end effector of the manipulator that `cell` selects.

    All poses are in the cell's frame, which the code calls the base frame. It is the frame of link 0:
    `arm` includes the pose `T_world_base` at which the arm stands, and `unmounted_arm` does not.

    `model` overrides the cell's arm model. `arm` and `gripper` override the descriptions loaded for it.
    Link indices refer to the result of `compute_link_poses`: the arm links, then those of the gripper.
    """

    def __init__(
        self,
        cell: CellConfig,
        model: ArmModel | None = None,
        *,
        arm: ArmDescription | None = None,
        gripper: GripperModel | None = None,
    ) -> None:
        self.cell = cell
        self.model: ArmModel = model or cell.arm.model
        self.name = cell.manipulator
        self.T_world_base = cell.base.T_world_base
        self.arm = self.unmounted_arm = arm or load_arm_description(cell.arm, model)
        if not cell.base.is_identity:
            self.arm = self.unmounted_arm.mount_at(self.T_world_base)
        self.gripper = gripper or load_gripper_model(cell.gripper)
        self.end_effector = cell.tool
        self.joint_limits = self.arm.joint_limits
        self.hand_link_index = self.arm.joint_count + 1
        self.left_finger_link_index = self.hand_link_index + 1
        self.right_finger_link_index = self.hand_link_index + 2
        self.link_count = self.hand_link_index + len(self.gripper.link_names)
        self.T_last_link_hand = self.arm.T_last_link_flange @ self.gripper.T_flange_hand
        fingertip_z_m = self.gripper.finger_root_m + self.end_effector.finger_length_m
        self.T_hand_tcp = make_transform(
            self.end_effector.tcp_m or (0, 0, fingertip_z_m - self.gripper.tip_past_tcp_m)
        )
        self.fingertip_offset_m: float = fingertip_z_m - self.T_hand_tcp[2, 3]  # where it is largest
        is_extended = self.end_effector.finger_length_m - self.gripper.finger_length_m > _GRIP_DEPTH_M
        # Of a box around the part of a finger that passes an object.
        self.finger_thickness_m = self.end_effector.finger_thickness_m + (
            0.0 if is_extended else self.gripper.finger_flare_m
        )
        default_boxes = (WRIST_CAMERA_BOX,) if cell.wrist_camera_names else ()
        self.end_effector_boxes = (
            default_boxes if self.end_effector.boxes is None else self.end_effector.boxes
        )
        gripper_json = json.dumps(asdict(self.gripper), default=np.ndarray.tolist)
        self._equality_key = cell.model_dump_json(), self.model, self.arm.digest, gripper_json

    def __eq__(self, other: object) -> bool:
        """Compare by value, so that caches keyed by robot are reused across episodes in the same cell."""
        return isinstance(other, RobotModel) and self._equality_key == other._equality_key

    def __hash__(self) -> int:
        return hash(self._equality_key)

    @functools.cached_property
    def cell_robots(self) -> dict[str, RobotModel]:
        """Models of all manipulators of the cell by name, including this one."""
        return link_robots(
            self if cell.manipulator == self.name else RobotModel(cell)
            for cell in self.cell.list_manipulator_cells()
        )

    @property
    def other_robots(self) -> list[RobotModel]:
        """Models of the other manipulators of the cell."""
        return [robot for name, robot in self.cell_robots.items() if name != self.name]

    @functools.cached_property
    def parts(self) -> tuple[RobotPart, ...]:
        """All rigid parts, base first. A finger's contact face lies in the y = 0 plane of its link."""
        parts = [
            RobotPart(_format_link_name(link_index), link_index, mesh.vertices, mesh.faces)
            for link_index, mesh in enumerate(self.arm.link_meshes)
        ]
        parts.append(RobotPart("hand", self.hand_link_index, *load_robot_mesh(self.gripper.hand_mesh_name)))
        parts += [
            RobotPart(box.name, self.hand_link_index, *build_box_mesh(box.min_m, box.max_m), True)
            for box in self.end_effector_boxes
        ]
        if (coupling_length_m := self.gripper.T_flange_hand[2, 3]) > 0:
            parts.append(
                RobotPart("coupling", self.hand_link_index, *_build_coupling_mesh(coupling_length_m))
            )
        half_width_m = self.end_effector.finger_width_m / 2
        pad_mesh = build_box_mesh(
            (-half_width_m, 0, self.gripper.pad_start_m),
            (half_width_m, self.end_effector.finger_thickness_m, self.end_effector.finger_length_m),
        )
        for side, link_index in (
            ("left", self.left_finger_link_index),
            ("right", self.right_finger_link_index),
        ):
            parts.append(
                RobotPart(f"{side} finger", link_index, *load_robot_mesh(self.gripper.finger_mesh_name))
            )
            parts.append(RobotPart(f"{side} fingertip", link_index, *pad_mesh, True))
        knuckle_sides = itertools.product(self.gripper.knuckles, ("left", "right"))
        for link_index, (knuckle, side) in enumerate(knuckle_sides, self.right_finger_link_index + 1):
            parts += [
                RobotPart(f"{side} {part_name}", link_index, *load_robot_mesh(mesh_name))
                for part_name, mesh_name in knuckle.mesh_names.items()
            ]
        return tuple(parts)

    def format_name(self, noun: str) -> str:
        """Return a phrase such as "the left gripper", or "the gripper" if the manipulator has no name."""
        return f"the {self.name} {noun}" if self.name else f"the {noun}"

    def list_knuckle_vertices(self) -> list[Array]:
        """Return the hand-frame vertices of each knuckle part over the whole stroke."""
        widths_m = np.linspace(0, self.gripper.max_width_m, _STROKE_SAMPLE_COUNT)
        stroke_poses = np.array([self.gripper.compute_link_poses(width_m) for width_m in widths_m])
        return [
            np.concatenate(
                [
                    transform_points(T, part.vertices)
                    for T in stroke_poses[:, part.link_index - self.hand_link_index]
                ]
            )
            for part in self.parts
            if part.link_index > self.right_finger_link_index
        ]

    def is_finger_link(self, link_index: int) -> bool:
        """Return whether `link_index` carries a pad. A knuckle does not."""
        return self.left_finger_link_index <= link_index <= self.right_finger_link_index

    def compute_fingertip_offset(self, width_m: float) -> float:
        """Return the distance in meters from the TCP to the fingertips along z, at `width_m`."""
        return self.fingertip_offset_m + self.gripper.compute_tcp_offset(width_m)

    def is_arm_part(self, part_name: str | None) -> bool:
        """Return whether `part_name`, such as that of a refusal, identifies one of the arm's links."""
        return any(part_name == _format_link_name(index) for index in range(self.hand_link_index))

    def is_last_arm_link(self, part_name: str | None) -> bool:
        """Return whether `part_name` identifies the link of the flange, whose pose the TCP pose fixes."""
        return part_name == _format_link_name(self.arm.joint_count)

    def compute_link_poses(self, q: Array, width_m: float | None = None) -> Array:
        """Return the (L, 4, 4) base-frame poses of the arm links and the gripper links.

        If `width_m` is None, the gripper is fully open.
        """
        arm_link_poses = compute_chain_poses(self.arm.T_parent_joint, q)
        T_hand_links = self.gripper.compute_link_poses(
            self.gripper.max_width_m if width_m is None else width_m
        )
        return np.concatenate([arm_link_poses, arm_link_poses[-1] @ self.T_last_link_hand @ T_hand_links])

    def compute_gripper_poses(self, T_base_tcp: Array, width_m: float) -> Array:
        """Return the (L, 4, 4) base-frame poses of the gripper links at a TCP pose."""
        return T_base_tcp @ invert_transform(self.T_hand_tcp) @ self.gripper.compute_link_poses(width_m)

    def compute_max_link_displacement(self, q_a: Array, q_b: Array) -> float:
        """Return the largest displacement of a link origin between two joint configurations, in meters."""
        displacements_m = self.compute_link_poses(q_a)[:, :3, 3] - self.compute_link_poses(q_b)[:, :3, 3]
        return float(np.linalg.norm(displacements_m, axis=1).max())

    def compute_radial_directions(self, points_m: Array) -> Array:
        """Return the (..., 2) horizontal unit vectors from the arm's base to the (..., 2 or 3) `points_m`."""
        offsets_m = points_m[..., :2] - self.T_world_base[:2, 3]
        return offsets_m / np.maximum(np.linalg.norm(offsets_m, axis=-1, keepdims=True), 1e-6)

    def compute_hand_pose(self, q: Array) -> Array:
        """Return `T_base_hand` at joint configuration `q`."""
        return self.compute_link_poses(q)[self.hand_link_index]

    def compute_tcp_pose(self, q: Array) -> Array:
        """Return `T_base_tcp` at joint configuration `q`."""
        return self.compute_hand_pose(q) @ self.T_hand_tcp


def link_robots(robots: Iterable[RobotModel]) -> dict[str, RobotModel]:
    """Return the `robots` of one cell by name, and make that the `cell_robots` of each."""
    robots_by_name = {robot.name: robot for robot in robots}
    for robot in robots_by_name.values():
        robot.cell_robots = robots_by_name
    return robots_by_name


def _build_coupling_mesh(length_m: float) -> tuple[Array, Array]:
    """Return a prism from the flange to the origin of the hand frame."""
    count = _COUPLING_SIDE_COUNT
    ring_m = _COUPLING_RADIUS_M * np.exp(2j * np.pi * np.arange(count) / count)
    vertices = [(point.real, point.imag, z_m) for z_m in (-length_m, 0) for point in ring_m]
    faces = []
    for a in range(count):
        b = (a + 1) % count
        faces += [(a, b, count + b), (a, count + b, count + a)]
        if a and b:
            faces += [(0, b, a), (count, count + a, count + b)]
    return np.array(vertices, np.float32), np.array(faces, np.int32)


def _format_link_name(link_index: int) -> str:
    return f"link {link_index}"

"""Robot collision model: an SDF and a sphere tree for each part, and bounds on link motion."""

import functools
import math

import numpy as np

from backend.collision.mesh_sdf import build_mesh_sdf, load_surface_samples
from backend.collision.sdf import SdfSet, build_box_sdf, concatenate_sdfs
from backend.collision.sphere_tree import SphereTree, build_sphere_tree, concatenate_sphere_trees
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array, value_type
from backend.robot import kinematics
from backend.robot.model import RobotModel, RobotPart
from backend.robot.singularity import compute_jacobians

_IDENTITY = np.eye(4)
_LAST_SLOW_LINK = 2
_PROBE_SPACING_M = 0.07
_MAX_SAMPLE_SPACING_M = 0.005
_ARM_VOXEL_SIZE_M = 0.004
_HAND_VOXEL_SIZE_M = 0.0025
_FINGER_VOXEL_SIZE_M = 0.001
_MAX_WIDTH_STEP_M = 0.005  # keeps a linkage's motion between waypoints linear to within 0.03 mm
_part_geometry_cache: dict[bytes, tuple[SdfSet, SphereTree, Array]] = {}


@value_type
class WaypointKinematics:
    """Joint angles, link frames, TCP position and cumulative travel at each waypoint of a path."""

    joints: Array  # (N, J)
    link_frames: Array  # (N, F, 3, 4): the links, then the attached object
    tcp_m: Array  # (N, 3)
    travel: Array  # (N, C), in the columns of `kinematics.compute_travel_layout`

    @property
    def jacobians(self) -> Array:
        """(N, 6, J) geometric Jacobians of the TCP. Each access computes them."""
        return compute_jacobians(self.link_frames[:, 1 : self.joints.shape[1] + 1], self.tcp_m)


class RobotCollisionModel:
    """Collision geometry and kinematics of the arm and gripper."""

    def __init__(self, robot: RobotModel) -> None:
        self.robot = robot
        self.hand_link_index = robot.hand_link_index
        self.attached_link_index = robot.link_count
        self.joint_indices = tuple(range(robot.arm.joint_count))  # specializes the kinematics kernels
        self._finger_travel_column, self._link_travel_column, self._travel_column_count = (
            kinematics.compute_travel_layout(robot.arm.joint_count)
        )
        self.parts = robot.parts
        self.part_links = np.array([part.link_index for part in self.parts])
        self.kinematic_chain = np.array([*robot.arm.T_parent_joint, robot.T_last_link_hand, robot.T_hand_tcp])
        self._linkage_m = np.empty((0, 2))
        self._stroke_weights = (np.arange(self.attached_link_index + 1) > self.hand_link_index).astype(float)
        if linkage := robot.gripper.linkage:
            self._linkage_m = np.array(
                [linkage.open_crank_m, *(knuckle.pivot_m for knuckle in linkage.knuckles)]
            )
            for part in self.parts:
                if part.link_index > robot.right_finger_link_index:  # it may reach past the crank
                    weight = np.hypot(*part.vertices[:, 1:].T).max() / linkage.crank_length_m
                    self._stroke_weights[part.link_index] = max(self._stroke_weights[part.link_index], weight)
        self.joint_limits = np.array([robot.joint_limits.lower, robot.joint_limits.upper])
        self.workspace = np.array([robot.cell.tcp_bounds.min_m, robot.cell.tcp_bounds.max_m])
        part_sdfs, part_trees, part_probe_points = zip(
            *(_get_part_geometry(robot, part) for part in self.parts), strict=True
        )
        self.part_geometries = tuple(zip(part_sdfs, part_trees, strict=True))
        self.sdfs = concatenate_sdfs(part_sdfs)
        self.sphere_tree = concatenate_sphere_trees(part_trees)
        moving_part_indices = [index for index, part in enumerate(self.parts) if part.link_index > 1]
        # Sparse surface samples of the moving parts, each in its link frame.
        self.probe_points_m = np.concatenate([part_probe_points[index] for index in moving_part_indices])
        self.probe_links = np.repeat(
            self.part_links[moving_part_indices],
            [len(part_probe_points[index]) for index in moving_part_indices],
        )
        self.radii_m = [_compute_part_radius(robot, part) for part in self.parts]
        gripper_radius_m = max(self.radii_m[self.hand_link_index :])
        self.reach_m = self.compute_lever_arm(self.hand_link_index, gripper_radius_m, 1)  # from the shoulder
        self.max_reach_m = _compute_max_reach(robot)

    def compute_kinematics(
        self,
        joints: Array,
        width_m: float,
        end_width_m: float | None = None,
        T_hand_attached: Array = _IDENTITY,
    ) -> WaypointKinematics:
        """Compute forward kinematics for (N, J) `joints`.

        The gripper width changes linearly from `width_m` to `end_width_m`; None keeps it constant. A linkage
        moves on arcs, for which the result has additional waypoints.
        """
        end_width_m = width_m if end_width_m is None else end_width_m
        joints = np.ascontiguousarray(self._subdivide_stroke(joints, width_m, end_width_m), float)
        link_frames = self._compute_arm_frames(joints)
        return WaypointKinematics(
            joints,
            link_frames,
            *self._complete_frames(link_frames, joints, width_m, end_width_m, T_hand_attached),
        )

    def compute_gripper_kinematics(
        self, T_base_tcp: Array, width_m: float, end_width_m: float, T_hand_attached: Array
    ) -> WaypointKinematics:
        """Compute the gripper frames for (N, 4, 4) TCP poses. Arm link frames stay at the identity."""
        T_base_tcp = self._subdivide_stroke(T_base_tcp, width_m, end_width_m)
        joints = np.zeros((len(T_base_tcp), self.robot.arm.joint_count))
        link_frames = np.tile(_IDENTITY[:3], (len(joints), self.attached_link_index + 1, 1, 1))
        link_frames[:, self.hand_link_index] = (T_base_tcp @ np.linalg.inv(self.robot.T_hand_tcp))[:, :3]
        return WaypointKinematics(
            joints,
            link_frames,
            *self._complete_frames(link_frames, joints, width_m, end_width_m, T_hand_attached),
        )

    def compute_tcp_pose(self, q: Array) -> Array:
        """Return the (4, 4) base-frame TCP pose at configuration `q`."""
        T_base_hand = _IDENTITY.copy()
        link_frames = self._compute_arm_frames(np.array([q], float))[0]
        T_base_hand[:3] = link_frames[self.hand_link_index]
        return T_base_hand @ self.robot.T_hand_tcp

    def contains_points(self, link_frames: Array, points: Array, padding_m: Array | float) -> Array:
        """Return the mask of `points` within `padding_m` of the robot at one waypoint's `link_frames`."""
        return self.sdfs.contains_points(link_frames[self.part_links], points, padding_m)

    def compute_world_motion_weights(self, link: int, radius_m: float) -> Array:
        """Return weights on `WaypointKinematics.travel` that bound motion in the base frame.

        The bound holds for all points within `radius_m` of the origin of `link`.
        """
        weights = np.zeros(self._travel_column_count)
        column = self._link_travel_column + 2 * min(link, self.hand_link_index)
        weights[column : column + 2] = 1, radius_m
        weights[self._finger_travel_column] = self._stroke_weights[link]
        return weights

    def compute_relative_motion_weights(self, reference_link: int, link: int, radius_m: float) -> Array:
        """Return the travel weights that bound the motion of `link` relative to an earlier link."""
        if reference_link <= _LAST_SLOW_LINK:  # these move little, so world motion is the tighter bound
            return self.compute_world_motion_weights(link, radius_m) + self.compute_world_motion_weights(
                reference_link, self.radii_m[reference_link]
            )
        weights = np.zeros(self._travel_column_count)
        for joint in range(reference_link, min(link, self.robot.arm.joint_count)):
            weights[joint] = self.compute_lever_arm(link, radius_m, joint)
        weights[self._finger_travel_column] = self._stroke_weights[link]
        return weights

    def compute_lever_arm(self, link: int, radius_m: float, joint: int) -> float:
        """Bound the distance in meters from 0-based `joint` to any point within `radius_m` of `link`."""
        offsets_m = np.linalg.norm(
            self.kinematic_chain[joint + 1 : min(link, self.hand_link_index), :3, 3], axis=1
        )
        return radius_m + float(offsets_m.sum())

    def _subdivide_stroke(self, waypoints: Array, width_m: float, end_width_m: float) -> Array:
        if width_m == end_width_m or self.robot.gripper.linkage is None or len(waypoints) < 2:
            return waypoints
        step_count = math.ceil(abs(end_width_m - width_m) / _MAX_WIDTH_STEP_M / (len(waypoints) - 1))
        steps = np.linspace(waypoints[:-1], waypoints[1:], step_count, endpoint=False, axis=1)
        return np.concatenate([*steps, waypoints[-1:]])

    def _compute_arm_frames(self, joints: Array) -> Array:
        return kinematics.compute_arm_frames(
            self.kinematic_chain, joints, self.attached_link_index + 1, self.joint_indices
        )

    def _complete_frames(
        self, link_frames: Array, joints: Array, width_m: float, end_width_m: float, T_hand_attached: Array
    ) -> tuple[Array, Array]:
        return kinematics.complete_gripper_frames(
            link_frames,
            joints,
            float(width_m),
            float(end_width_m),
            T_hand_attached,
            self.robot.T_hand_tcp,
            float(self.robot.gripper.finger_root_m),
            float(self.robot.gripper.max_width_m),
            self._linkage_m,
            self.joint_indices,
        )


@functools.lru_cache(maxsize=4)
def get_collision_model(robot: RobotModel) -> RobotCollisionModel:
    """Return the cached collision model of `robot`."""
    return RobotCollisionModel(robot)


def _get_part_geometry(robot: RobotModel, part: RobotPart) -> tuple[SdfSet, SphereTree, Array]:
    cache_key = part.vertices.tobytes()
    if cache_key not in _part_geometry_cache:
        if part.link_index < robot.hand_link_index:
            voxel_size_m = _ARM_VOXEL_SIZE_M
        elif not robot.is_finger_link(part.link_index):
            voxel_size_m = _HAND_VOXEL_SIZE_M
        else:
            voxel_size_m = _FINGER_VOXEL_SIZE_M
        if part.is_box:
            sdf = build_box_sdf(part.vertices.min(axis=0), part.vertices.max(axis=0))
        else:
            sdf = build_mesh_sdf(part.vertices, part.faces, voxel_size_m)
        points = load_surface_samples(
            part.vertices,
            part.faces,
            max(voxel_size_m, 0.002, min(np.ptp(part.vertices) / 100, _MAX_SAMPLE_SPACING_M)),
        )
        voxel_keys = np.floor(points / _PROBE_SPACING_M).astype(int) @ [1, 1 << 10, 1 << 20]
        _part_geometry_cache[cache_key] = (
            sdf,
            build_sphere_tree(points),
            points[np.unique(voxel_keys, return_index=True)[1]],
        )
    return _part_geometry_cache[cache_key]


def _compute_max_reach(robot: RobotModel) -> float:
    """Bound the distance in meters from the origin of the first joint to any part, in any configuration."""
    joint_count = robot.arm.joint_count
    origin_reaches_m = [0.0, 0.0]  # of each link

    def compute_reach(link_poses: Array, link: int, points_m: Array) -> float:
        """Bound the reach of base-frame `points_m`, which circle the joint axis of `link`."""
        previous_link = max(link - 1, 1)
        T_link_base = invert_transform(link_poses[link])
        x, y, z = transform_points(T_link_base, points_m).T
        previous_m = T_link_base[:3] @ link_poses[previous_link, :, 3]
        radii_m = np.hypot(np.hypot(x, y) + np.hypot(*previous_m[:2]), z - previous_m[2])
        return min(
            origin_reaches_m[previous_link] + radii_m.max(),
            origin_reaches_m[link] + np.hypot(np.hypot(x, y), z).max(),
        )

    stroke_poses = [
        robot.compute_link_poses(np.zeros(joint_count), width_m) for width_m in _sample_widths(robot)
    ]
    open_poses = stroke_poses[-1]
    for link in range(1, joint_count):
        origin_reaches_m.append(compute_reach(open_poses, link, open_poses[None, link + 1, :3, 3]))
    return float(
        max(
            compute_reach(
                poses,
                min(max(part.link_index, 1), joint_count),
                transform_points(poses[part.link_index], part.vertices),
            )
            for poses in stroke_poses
            for part in robot.parts
        )
    )


def _compute_part_radius(robot: RobotModel, part: RobotPart) -> float:
    """Return the bounding radius in meters about the link origin, or the hand origin for a gripper part."""
    T_origin_links = [_IDENTITY]
    if (gripper_link := part.link_index - robot.hand_link_index) > 0:
        T_origin_links = [
            robot.gripper.compute_link_poses(width_m)[gripper_link] for width_m in _sample_widths(robot)
        ]
    vertices = part.vertices.astype(float)
    return max(float(np.linalg.norm(transform_points(T, vertices), axis=1).max()) for T in T_origin_links)


def _sample_widths(robot: RobotModel) -> list[float]:
    """Return increasing widths that include the extreme positions of every gripper part."""
    max_width_m = robot.gripper.max_width_m
    step_count = math.ceil(max_width_m / _MAX_WIDTH_STEP_M) if robot.gripper.linkage else 1
    return np.linspace(0, max_width_m, step_count + 1).tolist()

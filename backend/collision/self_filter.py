"""Self filter: identify the depth pixels that belong to the robots or their attached objects."""

from collections.abc import Iterator, Mapping

import numpy as np

from backend.collision.depth_projection import classify_visibility, deproject_depth, pack_camera_parameters
from backend.collision.flying_pixels import find_flying_pixels
from backend.collision.object_geometry import build_attached_geometry
from backend.collision.robot_model import get_collision_model
from backend.common.serialization import Array
from backend.devices.sensor_data import ManipulatorPose, RgbdFrame
from backend.domain.proposal import AttachedObject
from backend.robot.model import RobotModel

type AttachedObjects = Mapping[str, AttachedObject]  # by the name of the manipulator

_ROBOT_PADDING_M = 0.003  # added to each point's depth error
_ATTACHED_PADDING_M = 0.012  # the object shifts when gripped and was only partly observed


def compute_robot_mask(
    robot: RobotModel, frame: RgbdFrame, attached_objects: AttachedObjects | None = None
) -> Array:
    """Return the (H, W) boolean mask of pixels on the robots or their attached objects."""
    mask = np.zeros(frame.depth.shape, bool)
    if frame.q is not None and frame.T_base_camera is not None:
        points, errors_m, pixel_indices = deproject_frame(frame, 1, False, np.inf, np.inf)
        point_mask = compute_robot_point_mask(robot, frame, attached_objects or {}, points, errors_m)
        mask.flat[pixel_indices[point_mask]] = True
    return mask


def classify_frame_points(frame: RgbdFrame, points: Array, radius_px: int) -> Array:
    """Return the visibility class of (N, 3) `points` in `frame`, from a window of `radius_px`."""
    return classify_visibility(
        get_contiguous_depth(frame),
        pack_camera_parameters(frame),
        np.array(frame.T_base_camera, float, order="C"),
        float(frame.min_range_m),
        radius_px,
        points,
    )


def deproject_frame(
    frame: RgbdFrame, stride: int, is_filtered: bool, table_z_m: float, max_distance_m: float
) -> tuple[Array, Array, Array]:
    """Apply `deproject_depth` to a calibrated `frame`. `is_filtered` omits flying pixels."""
    T_base_camera = np.array(frame.T_base_camera, float, order="C")
    return deproject_depth(
        get_contiguous_depth(frame),
        pack_camera_parameters(frame),
        T_base_camera,
        stride,
        find_flying_pixels(frame, stride, 1) if is_filtered else np.zeros((0, 0), np.uint16),
        float(table_z_m),
        max_distance_m,
    )


def get_contiguous_depth(frame: RgbdFrame) -> Array:
    """Return the depth image as writable C-contiguous uint16, the layout that the kernels require."""
    return np.require(frame.depth, np.uint16, ["C", "W"])


def compute_robot_point_mask(
    robot: RobotModel, frame: RgbdFrame, attached_objects: AttachedObjects, points: Array, errors_m: Array
) -> Array:
    """Return the mask of `points` on any robot of the cell or its attached object, at the time of `frame`."""
    point_mask = np.zeros(len(points), bool)
    for cell_robot, link_frames in iter_link_frames(robot, frame):
        collision_model = get_collision_model(cell_robot)
        point_mask |= collision_model.contains_points(link_frames, points, errors_m + _ROBOT_PADDING_M)
        if attached_object := attached_objects.get(cell_robot.name):
            attached_geometry = build_attached_geometry(cell_robot, attached_object)
            point_mask |= attached_geometry.solid.bounds_contain_points(
                points,
                errors_m + _ATTACHED_PADDING_M,
                link_frames[cell_robot.hand_link_index] @ attached_geometry.T_hand_solid,
            )
    return point_mask


def iter_link_frames(robot: RobotModel, frame: RgbdFrame) -> Iterator[tuple[RobotModel, Array]]:
    """Yield each robot in the cell of `robot` whose state `frame` has, with its (F, 3, 4) link frames."""
    poses = frame.manipulators
    if not poses and frame.q is not None:
        poses = {robot.name: ManipulatorPose(frame.q, frame.width_m)}
    for name, pose in poses.items():
        cell_robot = robot.cell_robots[name]
        path_kinematics = get_collision_model(cell_robot).compute_kinematics(pose.q[None], pose.width_m)
        yield cell_robot, path_kinematics.link_frames[0]

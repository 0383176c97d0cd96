"""Builders for the standard Foxglove messages that make episodes readable in other viewers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from foxglove_schemas_protobuf.CameraCalibration_pb2 import CameraCalibration
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from foxglove_schemas_protobuf.FrameTransform_pb2 import FrameTransform
from foxglove_schemas_protobuf.FrameTransforms_pb2 import FrameTransforms
from foxglove_schemas_protobuf.JointStates_pb2 import JointStates
from foxglove_schemas_protobuf.PackedElementField_pb2 import PackedElementField
from foxglove_schemas_protobuf.PointCloud_pb2 import PointCloud
from foxglove_schemas_protobuf.PoseInFrame_pb2 import PoseInFrame
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError

from backend.common.geometry import convert_rotation_to_quaternion, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import ArmState, RgbdFrame
from backend.episodes.file_format import to_nanoseconds

BASE_FRAME = "base"
_POINT_CLOUD_COLUMN_COUNT = 80
_MAX_POINT_DEPTH_M = 2.0
_POINT_RESOLUTION_M = 2**-10  # a power of two leaves the low bits zero, which compress well
_COLOR_FIELD_NAMES = ("red", "green", "blue", "alpha")
_POINT_DTYPE = np.dtype([("position", "<f4", 3), ("color", "u1", 4)])


def serialize_schema(message: Any) -> bytes:
    """Return the MCAP schema of a protobuf message: its file descriptor and all dependencies."""
    descriptors_by_name: dict[str, Any] = {}

    def collect_descriptors(file_descriptor: Any) -> None:
        for dependency in file_descriptor.dependencies:
            collect_descriptors(dependency)
        descriptors_by_name[file_descriptor.name] = file_descriptor

    collect_descriptors(message.DESCRIPTOR.file)
    descriptor_set = FileDescriptorSet()
    for file_descriptor in descriptors_by_name.values():
        file_descriptor.CopyToProto(descriptor_set.file.add())
    return descriptor_set.SerializeToString()


def _build_timestamp(time_s: float) -> Any:
    seconds, nanos = divmod(to_nanoseconds(time_s), 10**9)
    return {"seconds": seconds, "nanos": nanos}


def shift_timestamps(message: Any, offset_ns: int) -> None:
    """Add `offset_ns` to the timestamp of `message`, or to those of its transforms."""
    for stamped_message in message.transforms if isinstance(message, FrameTransforms) else (message,):
        stamped_message.timestamp.FromNanoseconds(stamped_message.timestamp.ToNanoseconds() + offset_ns)


def _build_position(T: Array) -> Any:
    return dict(zip("xyz", T[:3, 3].tolist(), strict=True))


def _build_orientations(transforms: list[Array]) -> list[Any]:
    """Convert all rotations in one call, which takes as long as the conversion of one."""
    quaternions = convert_rotation_to_quaternion(np.array(transforms)[:, :3, :3])
    return [dict(zip("xyzw", quaternion, strict=True)) for quaternion in quaternions.tolist()]


def _build_pose(T: Array) -> Any:
    return {"position": _build_position(T), "orientation": _build_orientations([T])[0]}


def build_image_message(time_s: float, frame_id: str, data: bytes, image_format: str) -> CompressedImage:
    """Wrap encoded image data in a `CompressedImage` message."""
    return CompressedImage(
        timestamp=_build_timestamp(time_s), frame_id=frame_id, data=data, format=image_format
    )


def build_video_message(frame: RgbdFrame, packet: bytes) -> CompressedVideo:
    """Wrap the H.264 packet of `frame` in a `CompressedVideo` message."""
    return CompressedVideo(
        timestamp=_build_timestamp(frame.time_s), frame_id=frame.camera, data=packet, format="h264"
    )


def _extract_payload(message_type: Any, message: bytes) -> bytes:
    try:
        return message_type.FromString(message).data
    except DecodeError as error:
        raise ValueError(f"not a {message_type.__name__}") from error


def extract_image_data(message: bytes) -> bytes:
    """Return the encoded image in a serialized `CompressedImage`. Raises `ValueError` if malformed."""
    return _extract_payload(CompressedImage, message)


def extract_video_packet(message: bytes) -> bytes:
    """Return the H.264 packet in a serialized `CompressedVideo`. Raises `ValueError` if malformed."""
    return _extract_payload(CompressedVideo, message)


def build_calibration_message(frame: RgbdFrame) -> CameraCalibration:
    """Build a `CameraCalibration` message from the intrinsics of `frame`, with zero distortion."""
    height, width = frame.color.shape[:2]
    intrinsics = frame.intrinsics
    return CameraCalibration(
        timestamp=_build_timestamp(frame.time_s),
        frame_id=frame.camera,
        width=width,
        height=height,
        distortion_model="plumb_bob",
        D=[0.0] * 5,
        K=[intrinsics.fx, 0, intrinsics.cx, 0, intrinsics.fy, intrinsics.cy, 0, 0, 1],
        R=[1, 0, 0, 0, 1, 0, 0, 0, 1],
        P=[intrinsics.fx, 0, intrinsics.cx, 0, 0, intrinsics.fy, intrinsics.cy, 0, 0, 0, 1, 0],
    )


def build_point_cloud_message(time_s: float, frame: RgbdFrame) -> PointCloud:
    """Build a colored `PointCloud` in the base frame from a grid of the pixels of a calibrated `frame`."""
    assert frame.T_base_camera is not None
    stride = max(1, frame.depth.shape[1] // _POINT_CLOUD_COLUMN_COUNT)
    depths_m = frame.depth[::stride, ::stride] * frame.depth_unit_m
    rows, columns = np.nonzero((depths_m > 0) & (depths_m < _MAX_POINT_DEPTH_M))
    camera_points = frame.intrinsics.deproject_pixels(
        columns * stride, rows * stride, depths_m[rows, columns]
    )
    points = np.empty(len(rows), _POINT_DTYPE)
    base_points = transform_points(frame.T_base_camera, camera_points)
    points["position"] = np.round(base_points / _POINT_RESOLUTION_M) * _POINT_RESOLUTION_M
    points["color"] = 255
    points["color"][:, :3] = frame.color[rows * stride, columns * stride]
    fields = [
        *(
            PackedElementField(name=name, offset=4 * index, type=PackedElementField.FLOAT32)
            for index, name in enumerate("xyz")
        ),
        *(
            PackedElementField(name=name, offset=offset, type=PackedElementField.UINT8)
            for offset, name in enumerate(_COLOR_FIELD_NAMES, 12)
        ),
    ]
    return PointCloud(
        timestamp=_build_timestamp(time_s),
        frame_id=BASE_FRAME,
        pose=_build_pose(np.eye(4)),
        point_stride=_POINT_DTYPE.itemsize,
        fields=fields,
        data=points.tobytes(),
    )


def build_transform_message(
    time_s: float, child_frame_id: str, T_parent_child: Array, parent_frame_id: str = BASE_FRAME
) -> FrameTransform:
    """Build a `FrameTransform` message that places `child_frame_id` in `parent_frame_id`."""
    return build_transforms_message(time_s, [(parent_frame_id, child_frame_id, T_parent_child)]).transforms[0]


def build_transforms_message(time_s: float, transforms: list[tuple[str, str, Array]]) -> FrameTransforms:
    """Build a `FrameTransforms` message from (parent frame, child frame, `T_parent_child`) tuples."""
    timestamp = _build_timestamp(time_s)
    orientations = _build_orientations([T for _, _, T in transforms])
    return FrameTransforms(
        transforms=[
            FrameTransform(
                timestamp=timestamp,
                parent_frame_id=parent_frame_id,
                child_frame_id=child_frame_id,
                translation=_build_position(T),
                rotation=orientation,
            )
            for (parent_frame_id, child_frame_id, T), orientation in zip(
                transforms, orientations, strict=True
            )
        ]
    )


def build_pose_message(time_s: float, T_base_tcp: Array) -> PoseInFrame:
    """Build a `PoseInFrame` message for a TCP pose in the base frame."""
    return PoseInFrame(timestamp=_build_timestamp(time_s), frame_id=BASE_FRAME, pose=_build_pose(T_base_tcp))


def build_joint_states_message(
    arm: ArmState, joint_names: Sequence[str], gripper_positions: Mapping[str, float]
) -> JointStates:
    """Build a `JointStates` message of the arm's joints, and then of the gripper's."""
    joint_states: list[Any] = [
        {"name": name, "position": q} for name, q in zip(joint_names, arm.q.tolist(), strict=True)
    ]
    if arm.joint_torques_nm is not None:
        for joint_state, torque_nm in zip(joint_states, arm.joint_torques_nm.tolist(), strict=True):
            joint_state["effort"] = torque_nm
    joint_states += [{"name": name, "position": position} for name, position in gripper_positions.items()]
    return JointStates(timestamp=_build_timestamp(arm.time_s), joints=joint_states)

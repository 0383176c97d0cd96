"""Encodes frames and pose cards as MCAP messages. The recorder calls these on its encoder thread."""

from dataclasses import dataclass, field
from typing import Any

from backend.config.cell import CellConfig
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import PoseCard
from backend.episodes import codecs, file_format, foxglove
from backend.episodes.robot_description import compute_link_transforms, get_tcp_frame, list_finger_joints
from backend.events.robot import RobotStateSampled, VideoFrameCaptured
from backend.robot.model import RobotModel

TOTAL_VIDEO_BITRATE_KBIT_S = 390  # all cameras; keeps one hour under 1 GB
_REVIEW_CRF = 28
_TRAINING_CRF = 20
_TRAINING_BITRATE_KBIT_S = 4000  # of each camera, at the encoder's nominal 10 frames a second


@dataclass(frozen=True)
class PendingMessage:
    """A message that is not yet serialized or written."""

    topic: str
    time_s: float
    payload: Any  # an event, a protobuf message or a `RosMessage`
    sequence_number: int = 0
    channel_metadata: dict[str, str] = field(default_factory=dict)  # used if it is the first of its topic


def encode_rgbd_frame(time_s: float, frame: RgbdFrame, sequence_number: int) -> list[PendingMessage]:
    """Encode `frame` as JPEG color and PNG depth messages of the event with `sequence_number`."""
    camera = frame.camera
    color_message = foxglove.build_image_message(
        frame.time_s, camera, codecs.encode_jpeg(frame.color), "jpeg"
    )
    depth_message = foxglove.build_image_message(
        frame.time_s, camera, codecs.encode_depth(frame.depth), "png"
    )
    return [
        PendingMessage(file_format.get_camera_topic(camera, "color"), time_s, color_message, sequence_number),
        PendingMessage(
            file_format.get_camera_topic(camera, "depth"),
            time_s,
            depth_message,
            sequence_number,
            {"depth_unit_m": repr(frame.depth_unit_m)},
        ),
    ]


def encode_point_cloud(time_s: float, frame: RgbdFrame) -> list[PendingMessage]:
    """Encode a sparse copy of the depth of `frame` in meters, which viewers show without settings."""
    if frame.T_base_camera is None:
        return []
    topic = file_format.get_camera_topic(frame.camera, "points")
    return [PendingMessage(topic, time_s, foxglove.build_point_cloud_message(time_s, frame))]


def encode_robot_pose(time_s: float, robot: RobotModel, sample: RobotStateSampled) -> list[PendingMessage]:
    """Encode the joint states, and the transforms of the TCP and of every link."""
    width_m = sample.gripper.width_m
    link_transforms = compute_link_transforms(robot, sample.arm.q, width_m)
    gripper_positions = dict.fromkeys(
        list_finger_joints(robot), robot.gripper.compute_joint_position(width_m)
    )
    payloads = {
        file_format.get_manipulator_topic(robot.name, "joint_states"): foxglove.build_joint_states_message(
            sample.arm, robot.arm.joint_names, gripper_positions
        ),
        "/tf": foxglove.build_transform_message(
            time_s, get_tcp_frame(robot), robot.compute_tcp_pose(sample.arm.q)
        ),
        "/tf_links": foxglove.build_transforms_message(time_s, link_transforms),
    }
    return [PendingMessage(topic, time_s, payload) for topic, payload in payloads.items()]


def encode_pose_card(time_s: float, card: PoseCard, sequence_number: int) -> list[PendingMessage]:
    """Encode the image of `card` as a JPEG message of the event with `sequence_number`."""
    jpeg = codecs.encode_jpeg(card.image, quantizer=5)
    image_message = foxglove.build_image_message(time_s, card.proposal_id, jpeg, "jpeg")
    return [PendingMessage(file_format.CARD_TOPIC, time_s, image_message, sequence_number)]


class VideoMessageEncoder:
    """Encodes one H.264 stream for each camera. Not thread-safe."""

    def __init__(self) -> None:
        self._encoders: dict[str, codecs.VideoEncoder] = {}

    def encode_frame(self, time_s: float, frame: RgbdFrame, cell: CellConfig | None) -> list[PendingMessage]:
        """Return the video packet of `frame` and its metadata. `cell` determines the quality."""
        camera = frame.camera
        payloads: dict[str, Any] = {}  # by topic
        if camera not in self._encoders or self._encoders[camera].shape != frame.color.shape:
            if cell and cell.recording.video_fps:
                bitrate_kbit_s, crf = _TRAINING_BITRATE_KBIT_S, _TRAINING_CRF
            else:
                bitrate_kbit_s = TOTAL_VIDEO_BITRATE_KBIT_S // max(3, len(cell.cameras) if cell else 1)
                crf = _REVIEW_CRF
            self._encoders[camera] = codecs.VideoEncoder(frame.color.shape, bitrate_kbit_s, crf)
            calibration_topic = file_format.get_camera_topic(camera, "calibration")
            payloads[calibration_topic] = foxglove.build_calibration_message(frame)
        packet = self._encoders[camera].encode_frame(frame.color)
        metadata_event = VideoFrameCaptured(file_format.strip_frame_images(frame))
        payloads[file_format.get_video_metadata_topic(camera)] = metadata_event
        payloads[file_format.get_camera_topic(camera, "video")] = foxglove.build_video_message(frame, packet)
        if frame.T_base_camera is not None and (frame.mount == "wrist" or codecs.is_keyframe(packet)):
            payloads["/tf"] = foxglove.build_transform_message(frame.time_s, camera, frame.T_base_camera)
        return [PendingMessage(topic, time_s, payload) for topic, payload in payloads.items()]

    def close(self) -> None:
        """Release the encoders' tens of megabytes without waiting for garbage collection."""
        self._encoders.clear()

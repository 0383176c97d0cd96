"""Streams RGB-D frames from a color topic, a registered depth topic and their CameraInfo."""

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any

from backend.common.errors import DeviceError, InputError
from backend.config.cameras import CameraConfig
from backend.devices.sensor_data import D435_DEPTH_NOISE_M, RgbdFrame
from hardware.ros2.bridge import DISCOVERY_TIMEOUT_S, RosGraph, StampConverter
from hardware.ros2.images import ImageRectifier, decode_color, decode_depth, validate_registration
from hardware.ros2.nodes.channel import ChannelMessage

_QUEUE_LENGTH = 8  # a driver may publish depth several frames after its color
_MAX_SKEW_S = 0.035
_MAX_STAMP_AGE_S = 2.0  # an older stamp is on another clock
_TYPICAL_LATENCY_S = 0.06
_MIN_PERIOD_FRACTION = 0.7  # of 1 / fps, which tolerates jitter at that very rate
_POLL_INTERVAL_S = 0.005
_IDLE_YIELD_PERIOD_S = 0.25
_RETRY_INTERVAL_S = 2.0

logger = logging.getLogger(__name__)


def list_camera_topics(config: CameraConfig) -> dict[str, str]:
    """Return the topics of a camera, by message kind. By convention, CameraInfo is beside the image."""
    assert config.color_topic is not None
    assert config.depth_topic is not None
    namespace, separator, _ = config.color_topic.rpartition("/")
    camera_info_topic = config.camera_info_topic or f"{namespace}{separator}camera_info"
    return {"color": config.color_topic, "depth": config.depth_topic, "camera_info": camera_info_topic}


class FrameAssembler:
    """Pairs one camera's messages by their stamps. One thread may add messages while another takes frames.

    `get_epoch_offset` returns the system time minus the time of the cell's clock.
    """

    def __init__(
        self,
        camera_name: str,
        config: CameraConfig,
        get_epoch_offset: Callable[[], float] = lambda: time.time() - time.monotonic(),
    ) -> None:
        self._camera_name = camera_name
        self._config = config
        self._get_epoch_offset = get_epoch_offset
        self._lock = threading.Lock()
        self._images: dict[str, deque[ChannelMessage]] = {
            kind: deque(maxlen=_QUEUE_LENGTH) for kind in ("color", "depth")
        }
        self._camera_info: dict[str, Any] | None = None
        self._rectifier_key: object = None
        self._stamp_converter = StampConverter()
        self._last_stamp = math.inf
        self.is_clock_shared = False  # the last frame's stamp was on this computer's clock

    def add_message(self, message: ChannelMessage) -> None:
        """Record a message of the camera's bridge."""
        with self._lock:
            if message.kind in self._images:
                self._images[message.kind].append(message)
            elif message.kind == "camera_info":
                self._camera_info = {
                    name: field
                    for name, field in message.fields.items()
                    if name not in ("stamp", "received_s")
                }

    def take_frame(self) -> RgbdFrame | None:
        """Return the newest frame that was not taken yet, or None. Raise `DeviceError` if it is unusable."""
        with self._lock:
            camera_info = self._camera_info
            if camera_info is None or (images := self._pop_newest_pair()) is None:
                return None
        color_message, depth_message = images
        stamp = _get_stamp(depth_message)
        if 0 <= stamp - self._last_stamp < _MIN_PERIOD_FRACTION / self._config.fps:
            return None
        self._last_stamp = stamp
        color = decode_color(color_message)
        depth, depth_unit_m = decode_depth(depth_message)
        validate_registration(color_message, depth_message)
        if (rectifier_key := (str(camera_info), color.shape)) != self._rectifier_key:
            max_size = self._config.width, self._config.height
            self._rectifier = ImageRectifier(
                camera_info, color_message.fields, max_size, self._config.has_rectified_topics
            )
            self._rectifier_key = rectifier_key
        color, depth = self._rectifier.rectify_images(color, depth)
        return RgbdFrame(
            self._camera_name,
            self._compute_exposure_time(depth_message),
            color,
            depth,
            depth_unit_m,
            self._rectifier.intrinsics,
            mount=self._config.mount,
            min_range_m=self._config.min_range_m,
            depth_noise_m=D435_DEPTH_NOISE_M,
        )

    def _pop_newest_pair(self) -> tuple[ChannelMessage, ChannelMessage] | None:
        colors, depths = self._images["color"], self._images["depth"]
        for depth in reversed(depths):
            skews_s = [_get_stamp(color) - _get_stamp(depth) for color in colors]
            index = min(range(len(colors)), key=lambda index: abs(skews_s[index]), default=None)
            if index is not None and abs(skews_s[index]) <= _MAX_SKEW_S:
                color = colors[index]
                for images, last_image in ((colors, color), (depths, depth)):
                    while images.popleft() is not last_image:
                        pass
                return color, depth
        return None

    def _compute_exposure_time(self, image: ChannelMessage) -> float:
        stamp, received_s = image.fields["stamp"], image.fields["received_s"]
        time_s: float = stamp - self._get_epoch_offset()
        self.is_clock_shared = 0 <= received_s - time_s <= _MAX_STAMP_AGE_S
        arrival_s = self._stamp_converter.add_stamp(stamp, received_s)
        return time_s if self.is_clock_shared else arrival_s - _TYPICAL_LATENCY_S


def _get_stamp(image: ChannelMessage) -> float:
    return float(image.fields["stamp"] or image.fields["received_s"])


def stream_frames(graph: RosGraph, camera_name: str, config: CameraConfig) -> Generator[RgbdFrame | None]:
    """Yield frames indefinitely, and None while there is none. Each new problem is logged once."""
    last_problem = ""
    while True:
        try:
            for item in _stream_bridge_frames(graph, camera_name, config):
                if isinstance(item, RgbdFrame):
                    last_problem = ""
                elif item and item != last_problem:
                    logger.warning("Camera %s: %s", camera_name, last_problem := item)
                yield item if isinstance(item, RgbdFrame) else None
        except InputError as error:
            if str(error) != last_problem:
                logger.warning("Camera %s: %s", camera_name, last_problem := str(error))
        yield None
        graph.sleep(_RETRY_INTERVAL_S)


def _stream_bridge_frames(
    graph: RosGraph, camera_name: str, config: CameraConfig
) -> Generator[RgbdFrame | str]:
    """Yield frames, or else the current problem or "", until the bridge dies."""
    assembler = FrameAssembler(camera_name, config)
    topics = list_camera_topics(config)
    with contextlib.closing(graph.open_bridge("camera", topics, None, assembler.add_message)) as bridge:
        paired_s = yielded_s = graph.get_time()
        while not bridge.failure:
            item: RgbdFrame | str | None
            try:
                item = assembler.take_frame()
            except DeviceError as error:
                item = str(error)
            now_s = graph.get_time()
            if item is not None:
                paired_s = yielded_s = now_s
                yield item
            elif now_s - yielded_s > _IDLE_YIELD_PERIOD_S:
                yielded_s = now_s
                is_silent = now_s - paired_s > DISCOVERY_TIMEOUT_S / 2
                yield "No matching images arrive. Run `posedeck doctor`." if is_silent else ""
            graph.sleep(_POLL_INTERVAL_S)
        yield bridge.failure

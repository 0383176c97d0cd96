"""Reads the video streams of an episode file by time."""

import dataclasses

from backend.common.serialization import from_json
from backend.devices.sensor_data import RgbdFrame
from backend.episodes import codecs, file_format, foxglove
from backend.episodes.mcap_chunks import McapChunkReader, McapMessage
from backend.events.robot import VideoFrameCaptured


class EpisodeVideoReader:
    """Keeps one decoder for each camera, so that playback decodes only the packets since the last frame."""

    def __init__(self, chunk_reader: McapChunkReader) -> None:
        self._chunk_reader = chunk_reader
        self._decoder_states: dict[str, tuple[codecs.VideoDecoder, McapMessage, RgbdFrame]] = {}

    def list_times(self, camera: str) -> list[tuple[float, float]]:
        """Return the recording time and the exposure time of each video frame of `camera`, in seconds."""
        return [
            (
                message.time_ns / 1e9,
                self._chunk_reader.decode_record(from_json, VideoFrameCaptured, message.data).frame.time_s,
            )
            for message in self._chunk_reader.iter_messages(file_format.get_video_metadata_topic(camera))
        ]

    def decode_frame(self, camera: str, time_s: float) -> RgbdFrame | None:
        """Return the latest video frame of `camera` at or before `time_s`, or else its first frame.

        The depth image is empty. Returns None if no frame can be decoded. Not thread-safe.
        """
        metadata_message = self._chunk_reader.find_message_at(
            file_format.get_video_metadata_topic(camera), file_format.to_nanoseconds(time_s)
        )
        if metadata_message is None:
            return None
        decoder, last_decoded_message, frame = self._decoder_states.pop(camera, (None, None, None))
        messages = []
        packets = []
        for message in self._chunk_reader.iter_messages_reversed(
            file_format.get_camera_topic(camera, "video"), metadata_message.time_ns
        ):
            if message == last_decoded_message:
                break
            messages.append(message)
            packets.append(self._chunk_reader.decode_record(foxglove.extract_video_packet, message.data))
            if codecs.is_keyframe(packets[-1]):
                decoder = codecs.VideoDecoder()
                break
        if decoder is None or (
            packets and last_decoded_message is None and not codecs.is_keyframe(packets[-1])
        ):
            return None
        if packets:
            try:
                color = decoder.decode_packets(packets[::-1])
            except ValueError:
                return None  # a reference frame is in a damaged chunk
            captured_event = self._chunk_reader.decode_record(
                from_json, VideoFrameCaptured, metadata_message.data
            )
            last_decoded_message = messages[0]
            frame = dataclasses.replace(captured_event.frame, color=color)
        assert last_decoded_message is not None
        assert frame is not None
        self._decoder_states[camera] = decoder, last_decoded_message, frame
        return frame

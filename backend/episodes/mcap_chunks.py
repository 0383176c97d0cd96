"""Random access to the messages of a complete or truncated MCAP file.

The mcap library's reader needs the summary section, or else reads the entire file. This reader seeks from
one record header to the next and indexes only the chunk offsets of each topic.
"""

import bisect
import functools
import io
import struct
import threading
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Attachment, AttachmentIndex, Channel, Chunk, Metadata, MetadataIndex
from mcap.writer import MCAP0_MAGIC

from backend.common.errors import InputError
from backend.episodes import file_format

_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
_MESSAGE_HEADER = struct.Struct("<HIQQ")  # channel, sequence, log time, publish time
_MESSAGE_INDEX_HEADER = struct.Struct("<HIQ")  # channel, bytes of entries, first log time
_FOOTER = struct.Struct("<BQQQI8s")
_SUMMARY_OFFSET = struct.Struct("<BQBQQ")
_MAX_SMALL_RECORD_BYTES = 4_000_000
_CHUNK_CACHE_SIZE = 24


class McapMessage(NamedTuple):
    """A raw MCAP message with its time on the cell's clock and its sequence number."""

    time_ns: int
    sequence_number: int
    data: bytes


def _parse_record(record_type: Any, content: bytes) -> Any:
    try:
        return record_type.read(ReadDataStream(io.BytesIO(content)))
    except (McapError, struct.error, OverflowError) as error:
        raise ValueError(f"a {record_type.__name__} record is damaged") from error


def _read_record(file: IO[bytes], offset: int, max_bytes: int) -> tuple[int, bytes]:
    file.seek(offset)
    header = file.read(_RECORD_HEADER.size)
    if len(header) < _RECORD_HEADER.size or _RECORD_HEADER.unpack(header)[1] > max_bytes:
        raise ValueError(f"the record at byte {offset} is truncated or larger than {max_bytes:,} bytes")
    opcode, length = _RECORD_HEADER.unpack(header)
    return opcode, file.read(length)


def open_episode_file(path: Path) -> tuple[IO[bytes], int]:
    """Open `path` for reading, and return the file and its clock offset in nanoseconds.

    Raises `InputError` unless it is an episode in a supported format version.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such episode file.")
    file = path.open("rb")
    try:
        return file, _read_clock_offset(path, file)
    except InputError:
        file.close()
        raise


def _read_clock_offset(path: Path, file: IO[bytes]) -> int:
    """Validate the header of `file`, and return the offset of its log times from the cell's clock."""
    if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
        raise InputError(f"{path}: not an MCAP file, so not an episode.")
    try:
        _read_record(file, file.tell(), _MAX_SMALL_RECORD_BYTES)
        opcode, content = _read_record(file, file.tell(), _MAX_SMALL_RECORD_BYTES)
        header_metadata = _parse_record(Metadata, content) if opcode == Opcode.METADATA else None
        is_episode = header_metadata and header_metadata.name == file_format.HEADER_METADATA_NAME
        fields = header_metadata.metadata if header_metadata and is_episode else {}
        version = int(fields["format_version"])
        clock_offset_ns = int(fields.get(file_format.CLOCK_OFFSET_KEY, 0))
    except ValueError, KeyError:
        version = clock_offset_ns = 0
    if version < 1 or not 0 <= clock_offset_ns < 2**63:
        raise InputError(f"{path}: an MCAP file, but not a Posedeck episode.")
    if version > file_format.FORMAT_VERSION:
        raise InputError(
            f"{path}: written by a newer Posedeck, in episode format {version}. "
            f"This one reads up to format {file_format.FORMAT_VERSION}; update it."
        )
    return clock_offset_ns


def read_summary_section(file: IO[bytes]) -> tuple[dict[str, dict[str, str]], dict[str, bytes]]:
    """Return the metadata and attachments of a finished file by name, using its summary section.

    Raises `ValueError` if the file is truncated or damaged.
    """
    file.seek(max(0, file.seek(0, io.SEEK_END) - _FOOTER.size))
    footer_offset = file.tell()
    content = file.read(_FOOTER.size)
    if len(content) < _FOOTER.size or not content.endswith(MCAP0_MAGIC):
        raise ValueError("the file is not finished")
    metadata = {}
    attachments = {}
    file.seek(offsets_start := min(_FOOTER.unpack(content)[3], footer_offset))
    summary_offsets = file.read(min(footer_offset - offsets_start, 16 * _SUMMARY_OFFSET.size))
    complete_byte_count = len(summary_offsets) // _SUMMARY_OFFSET.size * _SUMMARY_OFFSET.size
    for _, _, opcode, record_offset, length in _SUMMARY_OFFSET.iter_unpack(
        summary_offsets[:complete_byte_count]
    ):
        if opcode not in (Opcode.METADATA_INDEX, Opcode.ATTACHMENT_INDEX):
            continue
        group_end = min(record_offset + length, footer_offset)
        while record_offset < group_end:
            content = _read_record(file, record_offset, _MAX_SMALL_RECORD_BYTES)[1]
            record_offset += _RECORD_HEADER.size + len(content)
            index_record = _parse_record(
                MetadataIndex if opcode == Opcode.METADATA_INDEX else AttachmentIndex, content
            )
            content = _read_record(file, min(index_record.offset, footer_offset), _MAX_SMALL_RECORD_BYTES)[1]
            if opcode == Opcode.METADATA_INDEX:
                metadata[index_record.name] = _parse_record(Metadata, content).metadata
            else:
                attachments[index_record.name] = _parse_record(Attachment, content).data
    return metadata, attachments


class McapChunkReader:
    """A thread-safe MCAP reader. A damaged chunk reads as empty and sets `is_damaged`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.is_damaged = False
        self._file, self.clock_offset_ns = open_episode_file(path)
        self._lock = threading.Lock()
        self._topic_by_channel_id: dict[int, str] = {}
        # By topic: the file offset of each chunk that contains it, and its first log time in that chunk.
        self._chunk_offsets: dict[str, array[int]] = defaultdict(lambda: array("Q"))
        self._chunk_start_times_ns: dict[str, array[int]] = defaultdict(lambda: array("Q"))
        self._get_chunk = functools.lru_cache(_CHUNK_CACHE_SIZE)(self._read_chunk)
        self._build_index()

    @property
    def topics(self) -> list[str]:
        """The topics that have at least one message."""
        return list(self._chunk_offsets)

    def close(self) -> None:
        """Close the file and clear the chunk cache."""
        self._file.close()
        self._get_chunk.cache_clear()

    def get_chunk_offsets(self, topic: str) -> array[int]:
        """Return the file offsets of the chunks that contain `topic`."""
        return self._chunk_offsets.get(topic, array("Q"))

    def read_chunk_messages(self, chunk_offset: int, topic: str) -> list[McapMessage]:
        """Return the messages of `topic` in the chunk at `chunk_offset`."""
        return self._get_chunk(chunk_offset).get(topic, [])

    def iter_messages(self, topic: str, from_ns: int = 0) -> Iterator[McapMessage]:
        """Yield the messages of `topic` logged at or after `from_ns`, oldest first."""
        chunk_offsets = self.get_chunk_offsets(topic)
        for chunk_index in range(
            max(0, bisect.bisect_left(self._chunk_start_times_ns.get(topic, ()), from_ns) - 1),
            len(chunk_offsets),
        ):
            yield from (
                message
                for message in self.read_chunk_messages(chunk_offsets[chunk_index], topic)
                if message.time_ns >= from_ns
            )

    def iter_messages_reversed(self, topic: str, from_ns: int = 2**64) -> Iterator[McapMessage]:
        """Yield the messages of `topic` logged at or before `from_ns`, newest first."""
        chunk_offsets = self.get_chunk_offsets(topic)
        for chunk_index in reversed(
            range(bisect.bisect_right(self._chunk_start_times_ns.get(topic, ()), from_ns))
        ):
            yield from (
                message
                for message in self.read_chunk_messages(chunk_offsets[chunk_index], topic)[::-1]
                if message.time_ns <= from_ns
            )

    def find_message_at(self, topic: str, time_ns: int) -> McapMessage | None:
        """Return the last message of `topic` at or before `time_ns`, or else its first."""
        last_message = next(self.iter_messages_reversed(topic, time_ns), None)
        return last_message or next(self.iter_messages(topic), None)

    def decode_record[T](self, decode: Callable[..., T], *arguments: Any) -> T:
        """Return `decode(*arguments)`. Raise `InputError`, which names the file, on a `ValueError`."""
        try:
            return decode(*arguments)
        except ValueError as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"{self._path}: a record is malformed: {reason}") from error

    def _build_index(self) -> None:
        file = self._file
        offset = file.tell()
        file_size = file.seek(0, io.SEEK_END)
        chunk_offset: int | None = None
        first_times_ns: dict[int, int] = {}  # by channel id, from the chunk's message indexes
        while offset + _RECORD_HEADER.size <= file_size:
            file.seek(offset)
            header = file.read(_RECORD_HEADER.size + _MESSAGE_INDEX_HEADER.size)
            opcode, length = _RECORD_HEADER.unpack_from(header)
            if opcode in (0, Opcode.DATA_END) or offset + _RECORD_HEADER.size + length > file_size:
                break
            if opcode == Opcode.CHUNK:
                if chunk_offset is not None:
                    self._index_chunk(chunk_offset, first_times_ns)
                chunk_offset = offset
                first_times_ns = {}
            elif opcode == Opcode.MESSAGE_INDEX and length >= _MESSAGE_INDEX_HEADER.size:
                channel_id, _, log_time_ns = _MESSAGE_INDEX_HEADER.unpack_from(header, _RECORD_HEADER.size)
                first_times_ns[channel_id] = self._to_cell_time(log_time_ns)
            offset += _RECORD_HEADER.size + length
        if chunk_offset is not None:
            self._index_chunk(chunk_offset, {})  # the last chunk's indexes may be truncated

    def _to_cell_time(self, log_time_ns: int) -> int:
        return max(0, log_time_ns - self.clock_offset_ns)

    def _index_chunk(self, chunk_offset: int, first_times_ns: dict[int, int]) -> None:
        if first_times_ns and first_times_ns.keys() <= self._topic_by_channel_id.keys():
            times_ns = {
                self._topic_by_channel_id[channel_id]: time_ns
                for channel_id, time_ns in first_times_ns.items()
            }
        else:  # a channel is declared in the chunk of its first message
            times_ns = {
                topic: messages[0].time_ns for topic, messages in self._get_chunk(chunk_offset).items()
            }
        for topic, time_ns in times_ns.items():
            self._chunk_offsets[topic].append(chunk_offset)
            self._chunk_start_times_ns[topic].append(time_ns)

    def _read_chunk(self, offset: int) -> dict[str, list[McapMessage]]:
        try:
            with self._lock:
                chunk = _parse_record(Chunk, _read_record(self._file, offset, file_format.MAX_CHUNK_BYTES)[1])
            return self._parse_messages(_decompress_chunk(chunk))
        except ValueError, struct.error, zstandard.ZstdError:
            self.is_damaged = True
            return {}

    def _parse_messages(self, records: bytes) -> dict[str, list[McapMessage]]:
        messages_by_topic = defaultdict(list)
        end = 0
        while end < len(records):
            opcode, length = _RECORD_HEADER.unpack_from(records, end)
            start = end + _RECORD_HEADER.size
            end = start + length
            if opcode == Opcode.CHANNEL:
                channel = _parse_record(Channel, records[start:end])
                self._topic_by_channel_id[channel.id] = channel.topic
            elif opcode == Opcode.MESSAGE:
                channel_id, sequence_number, time_ns, _ = _MESSAGE_HEADER.unpack_from(records, start)
                if topic := self._topic_by_channel_id.get(channel_id):
                    messages_by_topic[topic].append(
                        McapMessage(
                            self._to_cell_time(time_ns),
                            sequence_number,
                            records[start + _MESSAGE_HEADER.size : end],
                        )
                    )
        return dict(messages_by_topic)


def _decompress_chunk(chunk: Chunk) -> bytes:
    records = chunk.data
    if chunk.compression:
        if max(chunk.uncompressed_size, zstandard.frame_content_size(records)) > file_format.MAX_CHUNK_BYTES:
            raise ValueError("the chunk is too large")
        records = zstandard.decompress(records, chunk.uncompressed_size)
    if chunk.uncompressed_crc not in (0, zlib.crc32(records)):
        raise ValueError("the chunk fails its checksum")
    return records

"""Lock-free single-writer ring buffer in shared memory."""

import pickle
import struct
from collections.abc import Iterator
from multiprocessing.shared_memory import SharedMemory
from typing import Any

_UINT64 = struct.Struct("Q")


class SharedRingBuffer[Item]:
    """Ring buffer of pickled items. It pickles as its shared memory name, for use in other processes.

    The creating process must call `unlink_memory`.
    """

    def __init__(self, slot_bytes: int, slot_count: int = 3) -> None:
        self._slot_bytes = slot_bytes
        self._slot_count = slot_count
        self._shared_memory = SharedMemory(create=True, size=_UINT64.size + slot_bytes * slot_count)
        self._cached_latest: tuple[int, Item | None] = 0, None

    def __getstate__(self) -> tuple[int, int, str]:
        return self._slot_bytes, self._slot_count, self._shared_memory.name

    def __setstate__(self, state: tuple[int, int, str]) -> None:
        self._slot_bytes, self._slot_count, name = state
        self._shared_memory = SharedMemory(name)
        self._cached_latest = (0, None)

    @property
    def _buffer(self) -> Any:
        return self._shared_memory.buf

    @property
    def write_count(self) -> int:
        """Total number of items written."""
        return int(_UINT64.unpack_from(self._buffer)[0])

    def write_item(self, item: Item) -> None:
        """Write `item` to the next slot. Raises `ValueError` if it exceeds the slot size."""
        pickle_buffers: list[pickle.PickleBuffer] = []
        pickle_data = pickle.dumps(item, 5, buffer_callback=pickle_buffers.append)
        chunks = [memoryview(pickle_data), *(pickle_buffer.raw() for pickle_buffer in pickle_buffers)]
        header = struct.pack(f"{len(chunks) + 1}Q", len(chunks), *map(len, chunks))
        if (total_bytes := len(header) + sum(map(len, chunks))) > self._slot_bytes:
            raise ValueError(f"The item has {total_bytes:,} bytes, but slot_bytes is {self._slot_bytes:,}.")
        sequence_number = self.write_count + 1
        offset = self._compute_slot_offset(sequence_number)
        for chunk in (memoryview(header), *chunks):
            self._buffer[offset : offset + len(chunk)] = chunk
            offset += len(chunk)
        self._buffer[: _UINT64.size].cast("Q")[0] = sequence_number  # atomic; `pack_into` zeroes first

    def read_latest(self) -> Item | None:
        """Return the latest item, or None if there is none. The object is cached until the next write."""
        sequence_number, item = self._cached_latest
        while (write_count := self.write_count) > sequence_number:
            if (latest_item := self._read_slot(write_count)) is not None:
                self._cached_latest = sequence_number, item = write_count, latest_item
                break
        return item

    def iter_recent(self) -> Iterator[Item]:
        """Yield the items that are still buffered, newest first."""
        for sequence_number in range(self.write_count, 0, -1):
            if (item := self._read_slot(sequence_number)) is None:
                return
            yield item

    def _read_slot(self, sequence_number: int) -> Item | None:
        """Return the item with `sequence_number`, or None if the writer has reused its slot."""
        offset = self._compute_slot_offset(sequence_number)
        chunk_count = _UINT64.unpack_from(self._buffer, offset)[0]
        if self._is_overwritten(sequence_number):
            return None
        chunk_sizes = struct.unpack_from(f"{chunk_count}Q", self._buffer, offset + _UINT64.size)
        offset += _UINT64.size * (chunk_count + 1)
        chunks = []
        for size in chunk_sizes:
            chunks.append(bytearray(self._buffer[offset : offset + size]))
            offset += size
        return None if self._is_overwritten(sequence_number) else pickle.loads(chunks[0], buffers=chunks[1:])

    def _is_overwritten(self, sequence_number: int) -> bool:
        return self.write_count + 1 >= sequence_number + self._slot_count

    def _compute_slot_offset(self, sequence_number: int) -> int:
        return _UINT64.size + sequence_number % self._slot_count * self._slot_bytes

    def unlink_memory(self) -> None:
        """Unlink the shared memory. Processes that have it mapped can still read the last items."""
        self._shared_memory.unlink()

"""The shared-memory ring buffer."""

from hardware.ipc.child_process import start_child_process, terminate_child_process
from hardware.ipc.ring_buffer import SharedRingBuffer
from tests.support import device_doubles
from tests.support.waiting import wait_until


def test_read_latest_with_concurrent_writer_returns_no_torn_or_older_item():
    ring_buffer = SharedRingBuffer(slot_bytes=200_000)
    writer_process = start_child_process("writer", device_doubles.write_continuously, ring_buffer)
    try:
        wait_until(lambda: ring_buffer.write_count)
        sequence_numbers = set()
        while len(sequence_numbers) < 300:
            item = ring_buffer.read_latest()
            assert item.min() == item.max() >= max(sequence_numbers, default=0)
            sequence_numbers.add(item[0])
    finally:
        terminate_child_process(writer_process, 0)
        ring_buffer.unlink_memory()

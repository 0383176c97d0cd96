"""Garbage collector settings: rare collections at startup, then short ones that keep the heartbeat."""

import gc
import time

_MAX_COLLECTION_CPU_TIME_S = 0.03
_STARTUP_THRESHOLD = 50_000  # net allocations between collections
_DEFAULT_THRESHOLD = gc.get_threshold()[0]
_collection_start_s = 0.0


def reduce_gc_frequency() -> None:
    """Collect less often, until `freeze_startup_objects` is called.

    Imports and JIT compilation allocate millions of long-lived objects, which each collection traverses.
    """
    gc.set_threshold(_STARTUP_THRESHOLD)


def freeze_startup_objects() -> None:
    """Exclude all current objects from garbage collection, and restore its default frequency."""
    gc.freeze()
    gc.set_threshold(_DEFAULT_THRESHOLD)


def limit_gc_pauses() -> None:
    """Exclude long-lived objects from garbage collection.

    A full collection traverses every imported object, which takes 0.3 s with numba loaded. This freezes all
    current objects, and later the survivors of any slow collection.
    """
    freeze_startup_objects()
    if _freeze_after_slow_collection not in gc.callbacks:
        gc.callbacks.append(_freeze_after_slow_collection)


def _freeze_after_slow_collection(phase: str, info: dict[str, int]) -> None:
    global _collection_start_s
    if info["generation"] < 2:
        return
    if phase == "start":
        _collection_start_s = time.thread_time()
    elif time.thread_time() - _collection_start_s > _MAX_COLLECTION_CPU_TIME_S:
        gc.freeze()

"""PNG files that carry their own digest, so that a later run can tell them from a user's files."""

import hashlib
import os
import struct
import zlib
from pathlib import Path

from backend.common.files import iterate_numbered_paths, write_atomically
from backend.common.serialization import Array
from backend.perception.capture import encode_png

_END_CHUNK_BYTES = 12
_MAX_FILE_BYTES = 64_000_000


def write_signed_png(path: Path, image: Array) -> Path:
    """Write `image`, and return its path. That is numbered if `path` is not an unedited earlier output."""
    path = next(filter(_is_replaceable, iterate_numbered_paths(path)))
    write_atomically(path, _insert_signature(encode_png(image)))
    return path


def _insert_signature(png: bytes) -> bytes:
    chunk = b"tEXtPosedeck\0" + hashlib.sha256(png).hexdigest().encode()
    framed_chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:-_END_CHUNK_BYTES] + framed_chunk + png[-_END_CHUNK_BYTES:]


def _is_replaceable(path: Path) -> bool:
    if not os.path.lexists(path):
        return True
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        return False
    content = path.read_bytes()
    unsigned_png = content[: -len(_insert_signature(b"")) - _END_CHUNK_BYTES] + content[-_END_CHUNK_BYTES:]
    return _insert_signature(unsigned_png) == content

"""Prepares a PLY file for trimesh, and detects the truncation that it ignores."""

import re
from pathlib import Path

from backend.common.errors import InputError

_MAX_HEADER_BYTES = 100_000
# trimesh fails on a comment that is not UTF-8, and on the empty face element that PCL writes.
_UNUSED_LINE_PATTERN = re.compile(
    rb"^(?:(?:comment|obj_info)[^\n]*|element \w+ 0\r?(?!\r?\nproperty))\n", re.MULTILINE
)


def simplify_ply_header(content: bytes) -> bytes:
    """Return the PLY file `content` without its comments, and its elements that have no properties."""
    header = content[:_MAX_HEADER_BYTES].partition(b"end_header")[0]
    return _UNUSED_LINE_PATTERN.sub(b"", header) + content[len(header) :]


def count_ply_elements(path: Path, content: bytes) -> dict[str, int]:
    """Return the declared counts, such as {"vertex": 8, "face": 12}. Raise `InputError` if truncated."""
    header, terminator, _ = content[:_MAX_HEADER_BYTES].partition(b"end_header")
    if not terminator:
        raise InputError(f"{path}: not a PLY file, or its header is truncated.")
    counts = {
        name.decode(): int(count) for name, count in re.findall(rb"\nelement +(\w+) +(\d{1,18})", header)
    }
    line_count = content.count(b"\n", len(header)) - content.endswith(b"\n")
    if b"format ascii" in header and line_count < sum(counts.values()):
        raise InputError(
            f"{path}: truncated, with {line_count:,} of its {sum(counts.values()):,} lines of data."
        )
    return counts

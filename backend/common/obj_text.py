"""Rewrites an OBJ file into the subset that trimesh and MuJoCo both read completely."""

import re
from collections import Counter

_GROUP_PATTERN = re.compile(rb"\n[og](?: [^\n]*|\r)?(?=\n)")
_VERTEX_KEYWORDS = (b"v", b"vt", b"vn")  # in the order of a face corner's indices


def normalize_obj(content: bytes) -> bytes:
    """Return `content` as one group, with absolute indices and no byte-order mark, tab or indentation."""
    content = re.sub(rb"\n +", b"\n", content.removeprefix(b"\xef\xbb\xbf").replace(b"\t", b" ").lstrip(b" "))
    if re.search(rb"\nf [^\n-]*-", content):
        content = _resolve_relative_indices(content)
    header, first_face, remainder = content.partition(b"\nf ")
    return header + first_face + _GROUP_PATTERN.sub(b"", remainder)  # MuJoCo reads only the first group.


def _resolve_relative_indices(content: bytes) -> bytes:
    """A negative index counts back from its line, but trimesh counts back from the end of the file."""
    line_counts: Counter[bytes] = Counter()

    def resolve_corner(corner: bytes) -> bytes:
        return b"/".join(
            b"%d" % (line_counts[keyword] + 1 + int(index)) if re.fullmatch(rb"-\d{1,9}", index) else index
            for keyword, index in zip(_VERTEX_KEYWORDS, corner.split(b"/"), strict=False)
        )

    lines = []
    for line in content.splitlines():
        keyword, _, arguments = line.partition(b" ")
        line_counts[keyword] += 1
        lines.append(b"f " + b" ".join(map(resolve_corner, arguments.split())) if keyword == b"f" else line)
    return b"\n".join([*lines, b""])

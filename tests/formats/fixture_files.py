"""Paths of the version 1 fixtures, and comparison of loaded values with the stored JSON."""

import base64
import json
import zlib
from pathlib import Path

from backend.common.serialization import to_json

FIXTURE_DIRECTORY = Path(__file__).parent / "version_1"
UNTAUGHT_PLAYBOOK_SHA256 = "ba6baee58dbe4d765e4ad08d206d51b4388f86486e01733e190707fe8d135d0b"
TAUGHT_PLAYBOOK_SHA256 = "c55b1330327f276f186bd465f78b47fc386b0c89720a53299d38fdfe0c785791"


def load_fixture_json(relative_path):
    return json.loads((FIXTURE_DIRECTORY / relative_path).read_bytes())


def select_stored_keys(actual, stored):
    """Return `actual` without the keys that `stored` lacks, so that a field added later is no difference."""
    if isinstance(actual, dict) and isinstance(stored, dict):
        if "zlib" in actual and "zlib" in stored:  # compressed bytes depend on the zlib build
            return stored if decode_array(actual) == decode_array(stored) else actual
        return {key: select_stored_keys(actual[key], stored[key]) for key in stored if key in actual}
    if isinstance(actual, list) and isinstance(stored, list) and len(actual) == len(stored):
        return [select_stored_keys(*pair) for pair in zip(actual, stored, strict=True)]
    return actual


def decode_array(stored_array):
    return (
        stored_array["dtype"],
        stored_array["shape"],
        zlib.decompress(base64.b64decode(stored_array["zlib"])),
    )


def assert_matches_stored(loaded, stored):
    """Assert that serializing `loaded` gives every key and value of the parsed JSON `stored`."""
    actual = select_stored_keys(json.loads(to_json(loaded)), stored)
    assert actual == stored, f"{type(loaded).__name__} serializes as {actual}, expected {stored}"

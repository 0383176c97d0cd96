"""A changed key, enum value or default of a stored type fails here. A renamed Python class does not."""

import json

import pytest

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import from_json
from tests.formats.stored_types import SCHEMA_DIRECTORY, STORED_TYPES, build_schema


@pytest.mark.parametrize("format_name", sorted(STORED_TYPES))
def test_stored_type_schema_equals_checked_in_schema(format_name):
    expected_schema = json.loads((SCHEMA_DIRECTORY / f"{format_name}.json").read_bytes())
    assert build_schema(STORED_TYPES[format_name]) == expected_schema


def test_checked_in_schemas_each_have_a_stored_type():
    assert {path.stem for path in SCHEMA_DIRECTORY.glob("*.json")} == set(STORED_TYPES)


def test_released_refusal_codes_are_all_members():
    released_codes = (SCHEMA_DIRECTORY / "refusal_codes.txt").read_text("utf-8").split()
    assert set(released_codes) <= {code.value for code in RefusalCode}


def test_refusal_with_code_of_a_later_release_keeps_its_code():
    assert from_json(Refusal, '{"code": "later_code", "cause": ""}').code == "later_code"

"""`StoredName` and event stored names. This module's annotations are evaluated, not strings."""

import json
from dataclasses import dataclass, make_dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel

from backend.common.serialization import (
    StoredName,
    from_json,
    serializable,
    to_json,
    to_stored_dict,
    value_type,
)
from backend.episodes.file_format import get_event_topic, load_event_types
from backend.events.bus import Event


@value_type
class RenamedChild:
    is_attached: Annotated[bool, StoredName("held")] = False


@serializable
@dataclass
class MutableChild:
    children: int = 0  # the parent stores its field of this name under another key
    failure_count: Annotated[int, StoredName("strikes")] = 0


@value_type
class RenamedParent:
    children: Annotated[tuple[RenamedChild, ...], StoredName("parts")]
    counter: Annotated[MutableChild | None, StoredName("seat")] = None


PARENT = RenamedParent((RenamedChild(True),), MutableChild(1, 2))
STORED_PARENT = {"parts": [{"held": True}], "seat": {"children": 1, "strikes": 2}}


@pytest.fixture
def isolated_event_registry(monkeypatch):
    registered_types = dict(load_event_types())
    yield
    Event.types_by_name.clear()
    Event.types_by_name.update(registered_types)


def test_to_json_nested_fields_use_stored_names():
    assert json.loads(to_json(PARENT)) == STORED_PARENT


def test_from_json_nested_stored_names_set_fields():
    parent = from_json(RenamedParent, json.dumps(STORED_PARENT))
    assert (parent.children[0].is_attached, parent.counter.failure_count) == (True, 2)


def test_to_stored_dict_nested_fields_use_stored_names():
    assert to_stored_dict(PARENT) == STORED_PARENT | {"parts": ({"held": True},)}


def test_stored_name_inside_pydantic_model_is_used():
    class Container(BaseModel):
        child: RenamedChild

    assert Container.model_validate_json('{"child": {"held": true}}').model_dump() == {
        "child": {"held": True}
    }


def test_stored_name_on_inherited_field_is_used():
    @value_type
    class DerivedChild(RenamedChild):
        size: int = 3

    assert json.loads(to_json(DerivedChild(True))) == {"held": True, "size": 3}


def test_stored_name_equal_to_another_key_raises():
    conflicting_type = make_dataclass("Conflict", [("a", int), ("b", Annotated[int, StoredName("a")])])
    with pytest.raises(TypeError):
        to_stored_dict(conflicting_type(1, 2))


@pytest.mark.usefixtures("isolated_event_registry")
def test_event_topic_renamed_class_uses_stored_name():
    class RenamedEvent(Event, stored_name="Original"):
        pass

    assert get_event_topic(RenamedEvent) == "/posedeck/Original"


@pytest.mark.usefixtures("isolated_event_registry")
def test_recorded_event_without_stored_name_raises():
    with pytest.raises(TypeError):

        class UnnamedEvent(Event):
            pass


@pytest.mark.usefixtures("isolated_event_registry")
def test_recorded_event_with_duplicate_stored_name_raises():
    with pytest.raises(TypeError):

        class DuplicateEvent(Event, stored_name="Filmed"):
            pass

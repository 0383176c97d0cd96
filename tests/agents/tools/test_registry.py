"""The tool registry, its schemas and the reference that is generated from it."""

import json
from pathlib import Path

import pytest

from agents.tools.base import AgentTool
from agents.tools.reference import format_tool_reference
from agents.tools.registry import EXTERNAL_TOOLS, TOOLS, build_tool_schemas


def iterate_subclasses(base_class):
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from iterate_subclasses(subclass)


def test_registry_lists_every_named_tool_class():
    named_classes = {
        tool_class
        for tool_class in iterate_subclasses(AgentTool)
        if "name" in vars(tool_class) and tool_class.__module__.startswith("agents.tools.")
    }
    assert named_classes == set(TOOLS.values())


def test_tool_reference_matches_documentation():
    assert format_tool_reference() in (Path(__file__).parents[3] / "docs" / "tools.md").read_text("utf-8")


def test_tool_schemas_have_descriptions_and_no_unsupported_keywords():
    for schema in build_tool_schemas(TOOLS):
        assert len(schema["description"]) > 20
        assert not any(
            f'"{keyword}"' in json.dumps(schema) for keyword in ("$ref", "anyOf", "maximum", "prefixItems")
        )


@pytest.mark.parametrize("tool_name", ["point", "check_success", "delegate"])
def test_external_tools_exclude_ground_truth_and_delegation(tool_name):
    assert tool_name in TOOLS.keys() - EXTERNAL_TOOLS.keys()


def test_tool_schemas_describe_every_argument():
    undescribed_arguments = [
        f"{schema['name']}.{name}"
        for schema in build_tool_schemas(TOOLS)
        for name, field_schema in schema["input_schema"]["properties"].items()
        if not field_schema.get("description")
    ]
    assert undescribed_arguments == []

"""The manual's links resolve, and it documents every key of the formats that users write or read."""

import json
import re
from functools import cache
from pathlib import Path

import pytest

ROOT_DIRECTORY = Path(__file__).parents[1]
DOCS_DIRECTORY = ROOT_DIRECTORY / "docs"
SCHEMA_DIRECTORY = ROOT_DIRECTORY / "tests" / "formats" / "schemas"
PAGE_PATHS = [
    ROOT_DIRECTORY / "README.md",
    ROOT_DIRECTORY / "CHANGELOG.md",
    *sorted(DOCS_DIRECTORY.glob("*.md")),
]
PAGES_BY_FORMAT = {
    "agent_settings": ["models"],
    "calibration": ["cell-data", "two-arms"],
    "campaign": ["campaigns"],
    "capture_camera": ["captures"],
    "cell": ["cell-file", "grippers", "lab", "robots", "ros2", "two-arms"],
    "correction": ["playbook-format"],
    "drawn_shapes": ["cell-data"],
    "episode_note": ["episode-format"],
    "episode_summary": ["episode-format"],
    "evaluation_parameters": ["evaluations"],
    "evaluation_statistics": ["evaluations"],
    "evaluation_trial": ["evaluations"],
    "exported_edit": ["episode-format"],
    "moves": ["moves"],
    "named_poses": ["cell-data"],
    "playbook": ["playbook-format"],
    "playbook_activation": ["playbook-format"],
    "playbook_version": ["playbook-format"],
    "pose_use": ["playbook-format"],
    "routine_draft": ["playbook-format"],
    "task": ["tasks"],
}
# A motion request has its own table, in which the objects below its keys are only summarized.
SUMMARIZED_KEYS = {"request"}


@cache
def load_prose(page_path):
    """Return the text of a page without its fenced code blocks."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page_path.read_text("utf-8"))


def list_link_targets(page_path):
    return re.findall(r"\]\((?!\w+://)([^)\s]+)\)", load_prose(page_path))


def list_anchors(page_path):
    headings = re.findall(r"(?m)^#+ (.+)", load_prose(page_path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def collect_schema_keys(node):
    """Return the property names of the JSON schema `node`, at any depth."""
    if isinstance(node, list):
        return {key for element in node for key in collect_schema_keys(element)}
    if not isinstance(node, dict):
        return set()
    properties = node.get("properties", {})
    children = [child for key, child in properties.items() if key not in SUMMARIZED_KEYS]
    children += [child for keyword, child in node.items() if keyword not in ("properties", "default")]
    return set(properties) | collect_schema_keys(children)


def collect_documented_names(*page_names):
    """Return the identifiers in the inline code of the pages."""
    text = "".join(load_prose(DOCS_DIRECTORY / f"{page_name}.md") for page_name in page_names)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def load_schema(format_name):
    return json.loads((SCHEMA_DIRECTORY / f"{format_name}.json").read_text("utf-8"))


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve_to_files_and_headings(page_path):
    broken_links = []
    for target in list_link_targets(page_path):
        file_name, _, anchor = target.partition("#")
        target_path = page_path.parent / file_name if file_name else page_path
        if not target_path.exists() or (anchor and anchor not in list_anchors(target_path)):
            broken_links.append(target)
    assert broken_links == []


def test_readme_links_every_page():
    linked_paths = {ROOT_DIRECTORY / target for target in list_link_targets(ROOT_DIRECTORY / "README.md")}
    assert set(DOCS_DIRECTORY.glob("*.md")) - linked_paths == set()


@pytest.mark.parametrize("format_name", PAGES_BY_FORMAT)
def test_format_pages_name_every_stored_key(format_name):
    documented_names = collect_documented_names("files", *PAGES_BY_FORMAT[format_name])
    assert collect_schema_keys(load_schema(format_name)) - documented_names == set()


def test_episode_format_names_every_event_and_request_key():
    expected_names = set(
        load_schema("routine")["properties"]["steps"]["items"]["properties"]["request"]["properties"]
    )
    for schema_path in SCHEMA_DIRECTORY.glob("event_*.json"):
        expected_names |= {
            schema_path.stem.removeprefix("event_"),
            *load_schema(schema_path.stem)["properties"],
        }
    assert expected_names - collect_documented_names("episode-format") == set()
